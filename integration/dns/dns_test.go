package dns

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func question(name string, kind uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), kind)
}

// askGateway puts a question to the gateway's DNS server.
func askGateway(h *Host, protocol lab.Protocol, query *dns.Msg) *dns.Msg {
	h.T.Helper()
	conn, err := h.Dial(Patiently(h.T), protocol.String(), "10.77.0.1:53")
	Check(h.T, err)
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: *Patience}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
	Check(h.T, err)
	return reply
}

// looksUp asserts a reply's code and data, over UDP and TCP.
func looksUp(h *Host, name string, kind uint16, want string) {
	h.T.Helper()
	for _, protocol := range []lab.Protocol{UDP, TCP} {
		reply := askGateway(h, protocol, question(name, kind))
		got := dns.RcodeToString[reply.Rcode]
		for _, record := range reply.Answer {
			got += " " + dns.Field(record, 1)
			Equal(h.T, "the TTL", record.Header().Ttl, 5)
		}
		Reads(h.T, fmt.Sprint(dns.TypeToString[kind], " ", name, " over ", protocol), got, want)
	}
}

func TestAReservedHostResolvesWhileItIsOff(t *testing.T) {
	b := Start(t, Reserved("db", MacA, "10.77.0.20")).Host(MacB).At("10.77.0.50")

	looksUp(b, "Db.PRIV", dns.TypeA, "NOERROR 10.77.0.20")
	looksUp(b, "20.0.77.10.in-addr.arpa", dns.TypePTR, "NOERROR db.priv.")
	looksUp(b, "dB.Priv", dns.TypeAAAA, "NOERROR")
	looksUp(b, "dB.Priv", dns.TypeHTTPS, "NOERROR")
	looksUp(b, "nobody.priv", dns.TypeA, "NXDOMAIN")
	looksUp(b, "21.0.77.10.in-addr.arpa", dns.TypePTR, "NXDOMAIN")
}

func TestNamesFollowAMove(t *testing.T) {
	gw := Start(t)
	a, b := gw.Host(MacA).Script(), gw.Host(MacB).At("10.77.0.50")
	a.Lease(dhcpv4.WithOption(dhcpv4.OptHostName("ubuntu")))
	looksUp(b, "100.0.77.10.in-addr.arpa", dns.TypePTR, "NOERROR ubuntu.priv.")

	gw.Apply(Reserved("db", MacA, "10.77.0.20"))
	looksUp(b, "db.priv", dns.TypeA, "NOERROR 10.77.0.100")
	looksUp(b, "100.0.77.10.in-addr.arpa", dns.TypePTR, "NOERROR db.priv.")

	a.Lease(dhcpv4.WithOption(dhcpv4.OptHostName("ubuntu")))
	looksUp(b, "db.priv", dns.TypeA, "NOERROR 10.77.0.20")
	looksUp(b, "ubuntu.priv", dns.TypeA, "NOERROR 10.77.0.20")
	looksUp(b, "100.0.77.10.in-addr.arpa", dns.TypePTR, "NXDOMAIN")
}

func TestHostNamesAreCleanedAndNeverStolen(t *testing.T) {
	gw := Start(t, Reserved("db", MacA, "10.77.0.20"))
	b := gw.Host(MacB).At("10.77.0.50").Script()
	for i, name := range []string{"web_01", "Build Box", "node\x00", "DB", "ubuntu", "ubuntu"} {
		b.Lease(AsStranger(i), dhcpv4.WithOption(dhcpv4.OptHostName(name)))
	}

	leases, err := gw.API.ListLeases(Patiently(t), &pb.ListLeasesRequest{})
	Check(t, err)
	var names []string
	for _, lease := range leases.GetLeases() {
		names = append(names, lease.GetHostname())
	}
	Equal(t, "the names", names, []string{"web-01", "build-box", "node", "", "ubuntu", ""})
	looksUp(b.Host, "build-box.priv", dns.TypeA, "NOERROR 10.77.0.101")
	looksUp(b.Host, "db.priv", dns.TypeA, "NOERROR 10.77.0.20")
	looksUp(b.Host, "ubuntu.priv", dns.TypeA, "NOERROR 10.77.0.104")
	looksUp(b.Host, "103.0.77.10.in-addr.arpa", dns.TypePTR, "NXDOMAIN")
}

func TestOtherNamesGoToTheGatewaysOwnResolver(t *testing.T) {
	a := Start(t).Host(MacA).At("10.77.0.50")
	Equal(t, "the addresses", a.Resolve(GatewayIP, "example.com"), []string{"198.51.100.7"})
}

func TestALargeAnswerIsFlaggedWhenCutAndWholeOverTCP(t *testing.T) {
	// Nothing listens at the first upstream.
	gw := Start(t, &pb.Spec{Dns: &pb.Dns{Upstreams: []string{"198.51.100.53:5300", "198.51.100.53:5353"}}})
	forty := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		for i := range byte(40) {
			header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET}
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: net.IP{192, 0, 2, i}})
		}
		if w.LocalAddr().Network() == "udp" {
			reply.Truncate(dns.MinMsgSize)
		}
		_ = w.WriteMsg(reply) // the asker notices
	})
	serveUpstream(gw, "198.51.100.53:5353", forty)

	a := gw.Host(MacA).At("10.77.0.50")
	shape := func(reply *dns.Msg) string {
		return fmt.Sprint("cut=", reply.Truncated, " whole=", len(reply.Answer) == 40)
	}
	Reads(t, "plain UDP", shape(askGateway(a, UDP, question("big.example", dns.TypeA))), "cut=true whole=false")
	Reads(t, "EDNS", shape(askGateway(a, UDP, question("big.example", dns.TypeA).SetEdns0(1232, false))), "cut=false whole=true")
	Reads(t, "TCP", shape(askGateway(a, TCP, question("big.example", dns.TypeA))), "cut=false whole=true")
}

func TestDNSIgnoresTheUplink(t *testing.T) {
	gw := Start(t, Reserved("db", MacB, "10.77.0.20"))
	a, x := gw.Host(MacA).At("10.77.0.50"), gw.Outside
	x.Run("ip", "route", "add", "10.77.0.0/24", "via", "203.0.113.10")
	query, err := question("db.priv", dns.TypeA).Pack()
	Check(t, err)

	const port = 5000
	for _, to := range []string{"203.0.113.10:53", "10.77.0.1:53"} {
		x.Send(TCP, to)
		for _, from := range []netip.Addr{lab.Router, IP("10.77.0.50")} {
			Check(t, x.Namespace.Send(lab.Packet{Protocol: UDP, From: netip.AddrPortFrom(from, port), To: netip.MustParseAddrPort(to), Payload: query}))
		}
	}
	looksUp(a, "db.priv", dns.TypeA, "NOERROR 10.77.0.20")
	x.NeverSaw("an answer", func(f lab.Frame) bool {
		return f.From.Port() == 53 && (f.Protocol == UDP || f.Flags&lab.SYN != 0)
	}, a.Send(UDP, "198.51.100.7:9"))
	Equal(t, "answers to the forged source", len(a.Seen(func(f lab.Frame) bool { return f.To.Port() == port })), 0)
}

func TestATakenPortStopsOnlyItsOwnService(t *testing.T) {
	t.Parallel()
	works := map[string]func(*Host){
		"DNS":  func(a *Host) { looksUp(a, "db.priv", dns.TypeA, "NOERROR 10.77.0.20") },
		"DHCP": func(a *Host) { Reads(a.T, "the lease", a.Script().Lease().Address(), "10.77.0.20") },
	}
	for _, c := range []struct{ port, stopped, other string }{{":53", "DNS", "DHCP"}, {":67", "DHCP", "DNS"}} {
		t.Run(c.stopped, func(t *testing.T) {
			gw := NewGateway(t)
			rival, err := gw.Lab.Gateway.ListenPacket("udp4", c.port)
			Check(t, err)
			defer rival.Close()
			gw.Start()
			gw.Apply(Reserved("db", MacA, "10.77.0.20"), SSHToDB)
			a := gw.Host(MacA).At("10.77.0.20")

			network := gw.Status().GetNetworks()[0]
			Reads(t, "the network", fmt.Sprint(network.GetState(), " ", network.GetReason()), "STATE_FAILED PORT_IN_USE")
			Mentions(t, network.GetMessage(), c.stopped, strings.TrimPrefix(c.port, ":"))
			a.Receives(gw.Outside.Send(TCP, "203.0.113.10:2023"))
			works[c.other](a)

			Check(t, rival.Close())
			gw.Converges()
			works[c.stopped](a)
		})
	}
}
