package dns

import (
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestClientsAreAnsweredOnAnyLinkButTheUplink(t *testing.T) {
	clients := &pb.Network{Dns: &pb.NetworkDns{Clients: []string{"10.8.0.2", "fd08::/64", "203.0.113.0/24", "2001:db8::/64"}}}
	gw := Start6(t, Masqueraded, clients, Reserved("db", MacA, "10.77.0.20"), FromYAML("firewall: {default_local: drop}"))
	user := gw.UnnamedHost("vpn0", LateMAC, "10.8.0.2").At("fd08::2")
	Check(t, gw.Lab.Gateway.AddAddress("vpn0", netip.MustParsePrefix("fd08::1/64")))
	a, x := gw.Host(MacA).At("10.77.0.20").At("fd77::20"), gw.Outside
	x.IP("route replace 10.77.0.1 via 203.0.113.10\nroute replace fd77::1 via 2001:db8::10")

	for _, server := range []netip.Addr{GatewayIP, IP("fd77::1")} {
		for _, protocol := range []lab.Protocol{UDP, TCP} {
			for _, h := range []*Host{user, a} {
				Equal(t, "a host's name", h.LookUp(protocol, server, "db.priv", dns.TypeA), []string{"10.77.0.20"})
				Equal(t, "an outside name", h.LookUp(protocol, server, "example.org", dns.TypeA), []string{lab.Peer.String()})
			}
		}
	}

	// With the gateway open, it is the server that has to tell the links apart.
	gw.Apply(Masqueraded, clients)
	query := new(dns.Msg).SetQuestion("gateway.priv.", dns.TypeA)
	for _, server := range []string{"10.77.0.1:53", "[fd77::1]:53"} {
		for _, network := range []string{"udp", "tcp"} {
			conn, err := x.Dial(Patiently(t), network, server)
			Check(t, err)
			defer conn.Close()
			_ = (&dns.Conn{Conn: conn}).WriteMsg(query) // it may have been closed already
			Equal(t, "the gateway's name", a.LookUp(UDP, netip.MustParseAddrPort(server).Addr(), "gateway.priv", dns.TypeA), []string{"10.77.0.1"})
		}
	}
	x.NeverSaw("an answer", func(f lab.Frame) bool { return f.From.Port() == 53 && f.From.Addr().IsPrivate() && len(f.Payload) > 0 }, a.ControlOutward())
}

func TestNamesAndRecordsFollowAHostOfAnotherNetwork(t *testing.T) {
	site := func(address string) *pb.Spec {
		return FromYAML(`
reservations: [{name: db, mac: "` + MacB + `", ip: ` + address + `}]
dns_records: [{name: sql, host: sql.example.org, reservation: db}]`)
	}
	sees := &pb.Network{Dns: &pb.NetworkDns{Sees: []string{"late"}}}
	gw := Start(t, sees, LateNetwork, site("10.78.0.20"))
	db := gw.HostOn(gw.AddLink("lan1", LateMAC), MacB).Script()
	a := gw.Host(MacA).At("10.77.0.20")
	db.Lease()
	resolveTo := func(want string) {
		t.Helper()
		for _, name := range []string{"db.priv", "db", "sql.example.org"} {
			Equal(t, name, a.Resolve(GatewayIP, name), []string{want})
		}
		Equal(t, "the record's status", gw.Status().GetDnsRecords()[0].GetAnswers(), []string{"A " + want})
	}

	gw.Apply(sees, LateNetwork, site("10.78.0.21"))
	resolveTo("10.78.0.20")
	db.Lease()
	resolveTo("10.78.0.21")
}

func TestTheStatusSaysWhenHostsAreSentToAServerThatIsOff(t *testing.T) {
	gw := Start(t, &pb.Network{Dns: &pb.NetworkDns{Enabled: new(false)}})
	Mentions(t, gw.WarnsOf("DHCP_DNS_UNREACHABLE"), "dns.enabled is false")
	Serve(t, gw.Lab.Gateway, "another program", UDP, ":53")
	gw.StopsWarning()
	gw.Converges()
}
