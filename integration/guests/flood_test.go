package guests

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/mdlayher/arp"
	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	limit     = 100
	floodSize = 20_000
	// slack is what the kernel lets a count overshoot by, and the lab's own few flows.
	slack = 40
)

var limited = NATOf(&pb.NetworkNat{MaxConnectionsPerHost: limit})

// The floods run one after another, since each takes a core.
func TestANeighbourIsServedDuringEveryFlood(t *testing.T) {
	for name, flood := range Floods {
		t.Run(name, func(t *testing.T) {
			gw := NewLab(t)
			Check(t, gw.Lab.AddIPv6())
			gw.Start()
			n := gw.Neighbour(noRelay, limited)
			stop := gw.Guest(MacB).Flood(flood, floodSize)
			for range 10 {
				n.IsServed()
			}
			t.Log("frames:", stop())
			n.IsServed()

			s := gw.Status()
			Equal(t, "converged", s.GetConverged(), true)
			if used := s.GetNetworks()[0].GetPool().GetUsed(); used > 1 {
				t.Errorf("the guest holds %d addresses", used)
			}
			if lines := strings.Count(gw.Agent.Output(), "\n"); lines > 50 {
				t.Errorf("the log has %d lines", lines)
			}
		})
	}
}

func TestWithoutAnyLimitADNSFloodSilencesNobody(t *testing.T) {
	gw := NewGateway(t)
	Check(t, gw.Lab.AddIPv6())
	gw.Start()
	n := gw.Neighbour()
	guest := gw.Guest(MacB)
	for _, name := range []string{"DNS for local names", "DNS for slow names", "DNS in a neighbour's name"} {
		for round := range 10 {
			for i := range 500 { // within what the socket holds
				Floods[name](guest, 500*round+i)
			}
			Equal(t, "a local name", n.Resolve(GatewayIP, "db.priv"), []string{"10.77.0.20"})
			Equal(t, "a name outside", n.Resolve(GatewayIP, "example.org"), []string{lab.Peer.String()})
		}
	}

	// The gateway has yet to resolve this address.
	n.IP("address add 10.77.0.30/24 dev eth0\nroute add 10.77.0.1 dev eth0 src 10.77.0.30")
	Equal(t, "a name, from a secondary address", n.Resolve(GatewayIP, "db.priv"), []string{"10.77.0.20"})
}

func TestAGuestsConnectionsCountAgainstItsOwnMAC(t *testing.T) {
	gw := NewGateway(t)
	Check(t, gw.Lab.AddIPv6())
	gw.Start()
	n := gw.Neighbour()
	b := gw.Host(MacB).At("10.77.0.21")
	// The gateway's cache says that B has A's MAC, as one ARP packet can have it say. B reads the replies all the same.
	gw.IP("neighbour replace 10.77.0.21 dev lan0 lladdr " + MacA)
	Check(t, n.SetSysctl("net/ipv4/ip_forward", "1"))
	refused := 0
	for range 40 {
		conn, err := b.Dial(Patiently(t), "tcp", "10.77.0.1:53")
		Check(t, err)
		defer conn.Close()
		client := dns.Client{Timeout: *Patience}
		if _, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion("db.priv.", dns.TypeA), &dns.Conn{Conn: conn}); err != nil {
			refused++
		}
	}
	Equal(t, "whether B has reached its limit", refused > 0, true)
	Equal(t, "A's name over TCP", n.LookUp(TCP, GatewayIP, "db.priv", dns.TypeA), []string{"10.77.0.20"})
}

func TestQueriesThatTheAgentNeverReadsAreCounted(t *testing.T) {
	gw := Start(t, limited, FromYAML("nat: {timeouts: {udp: 1h}}"))
	guest := gw.Guest(MacB)
	defer gw.Agent.Freeze()()
	sent := 0
	Eventually(t, "the count is reached", func() bool {
		for range 100 {
			Floods["DNS for local names"](guest, sent)
			sent++
		}
		return sent > 6000 && gw.FlowCount() >= 4096
	})
	if flows := gw.FlowCount(); flows > 4096+slack {
		t.Errorf("the guest has made %d entries", flows)
	}
}

func TestEveryKindOfFlowCountsAgainstItsHost(t *testing.T) {
	t.Parallel()
	const neighbour, gateway = "10.77.0.20:9", "10.77.0.1:7000"
	for name, c := range map[string]struct {
		protocol     lab.Protocol
		destinations []string
		want         int
	}{
		"hairpin":             {UDP, []string{PublicSSH}, limit},
		"IPv6":                {UDP, []string{Peer6 + ":9"}, limit},
		"to the gateway":      {UDP, []string{gateway}, limit},
		"to another network":  {UDP, []string{"10.78.0.20:9"}, limit},
		"back into its own":   {UDP, []string{neighbour}, limit},
		"all of those":        {UDP, []string{PublicSSH, Peer6 + ":9", gateway, neighbour}, limit},
		"those and outbound":  {UDP, []string{PublicSSH, "198.51.100.7:9"}, 2 * limit},
		"DHCP, unread":        {UDP, []string{"10.77.0.1:67"}, 1024},
		"DNS, half-connected": {TCP, []string{"10.77.0.1:53"}, 1024},
	} {
		t.Run(name, func(t *testing.T) {
			gw := Start6(t, Masqueraded, limited, SSHToA, LateNetwork, FirewallRules("name: open, direction: internal"), FromYAML("nat: {timeouts: {udp: 1h}}"))
			gw.HostOn(gw.AddLink("lan1", LateMAC), MacC).At("10.78.0.20")
			gw.Converges()
			a := gw.Host(MacA).At("10.77.0.20")
			socket, err := gw.Lab.Gateway.ListenPacket("udp", gateway)
			Check(t, err)
			defer socket.Close()

			guest := gw.Guest(MacB)
			for n := range floodSize {
				to := netip.MustParseAddrPort(c.destinations[n%len(c.destinations)])
				from := IP("10.77.0.21")
				if to.Addr().Is6() {
					from = IP(fmt.Sprintf("fd77::2:%x", n%50))
				}
				guest.Send(lab.Packet{Protocol: c.protocol, Flags: lab.SYN, From: netip.AddrPortFrom(from, uint16(1024+n)), To: to})
			}
			Eventually(t, "the guest's packets are dropped", func() bool { return gw.Counts()["CONNECTION_LIMIT"] > 0 })
			gw.Outside.Receives(a.ControlOutward())
			a.Receives(a.ControlToA())
			if flows := gw.FlowCount(); flows < c.want || flows > c.want+slack {
				t.Errorf("the guest has made %d entries, want %d", flows, c.want)
			}
			Equal(t, "whether the status names it", len(gw.Status().GetNetworks()[0].GetOverLimit()) > 0, true)
		})
	}
}

func TestAHostAtItsLimitStillRenewsAndResolves(t *testing.T) {
	gw := Start(t, db, SSHToA, noRelay, NATOf(&pb.NetworkNat{MaxConnectionsPerHost: 2}))
	a := gw.Host(MacA).Script()
	a.Lease()
	a.At(dbIP.String())
	for range 3 {
		a.ControlOutward()
		a.ControlToA()
	}
	EventuallyEqual(t, "the drops", func() (got, want uint64) { return gw.Counts()["CONNECTION_LIMIT"], 2 })

	for range 5000 {
		Equal(t, "a name", a.Resolve(GatewayIP, "db.priv"), []string{dbIP.String()})
	}
	Equal(t, "a name over TCP", a.LookUp(TCP, GatewayIP, "db.priv", dns.TypeA), []string{dbIP.String()})
	a.Acked(lab.Renew(dbIP, GatewayIP))
	Equal(t, "the drops afterwards", gw.Counts()["CONNECTION_LIMIT"], 2)
}

func TestAListedRelayHasACountForEachAddress(t *testing.T) {
	gw := Start(t, &pb.Dhcp{Relays: []string{MacA}}, NATOf(&pb.NetworkNat{MaxConnectionsPerHost: 1}))
	router, b, x := gw.Host(MacA).At("10.77.0.20"), gw.Host(MacB).At("10.77.0.21"), gw.Outside
	x.Receives(b.ControlOutward())
	forged := b.SendFrom("10.77.0.22", UDP, "198.51.100.7:9")
	x.Receives(router.ControlOutward())
	x.ReceivesOnly(router.SendFrom("10.77.0.22", UDP, "198.51.100.7:9"), forged)
}

func TestWithoutDHCPEachAddressHasItsOwnCount(t *testing.T) {
	gw, a, b, _ := TwoHosts(t, &pb.Dhcp{Enabled: new(false)}, noRelay, NATOf(&pb.NetworkNat{MaxConnectionsPerHost: 1}))
	b.Receives(a.ControlToB())
	second := a.ControlToB()
	b.ReceivesOnly(a.SendFrom("10.77.0.22", UDP, "203.0.113.10:2024"), second)
	Equal(t, "the drops", gw.Counts()["CONNECTION_LIMIT"], 1)
}

func TestAGuestMaySendFromANeighboursAddressAtItsOwnCost(t *testing.T) {
	gw, a, b, x := TwoHosts(t, noRelay, NATOf(&pb.NetworkNat{MaxConnectionsPerHost: 1}))
	x.Receives(b.SendFrom("10.77.0.20", UDP, "198.51.100.7:9"))
	guests := b.SendFrom("10.77.0.20", UDP, "198.51.100.7:9")
	x.ReceivesOnly(a.ControlOutward(), guests)
	Equal(t, "who is over its limit", gw.Status().GetNetworks()[0].GetOverLimit(), []*pb.HostOverLimit{{Ip: "10.77.0.20", Mac: MacB, Drops: 1}})
	Mentions(t, gw.CLI("status").Exits(0), "10.77.0.20 from "+MacB)
}

func TestAGuestCannotFillTheNeighbourTable(t *testing.T) {
	gw := Start6(t, Masqueraded, noRelay, NATOf(&pb.NetworkNat{MaxConnectionsPerHost: 4096}))
	guest := gw.Guest(MacB)
	// A solicitation behind a destination options header of nothing but padding.
	hidden := lab.Packet{Protocol: lab.ICMPv6, From: netip.MustParseAddrPort("[fd77::20]:0"), To: netip.MustParseAddrPort("[fd77::1]:0"), Payload: []byte{135, 23: 0}}
	hidden.Payload = append([]byte{byte(lab.ICMPv6), 0, 1, 4, 7: 0}, hidden.Marshal()[40:]...)
	hidden.Protocol = 60
	guest.Send(hidden)
	EventuallyEqual(t, "the hidden messages that are dropped", func() (got, want uint64) { return gw.Counts()["INVALID"], 1 })

	for n := range 400 {
		guest.SendARP(arp.OperationRequest, netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)}), GatewayIP)
		solicitation := append(append([]byte{135, 7: 0}, IP("fd77::1").AsSlice()...), append([]byte{1, 1}, MAC(MacB)...)...)
		from := netip.AddrPortFrom(IP(fmt.Sprintf("fd77::2:%x", n)), 0)
		guest.Send(lab.Packet{Protocol: lab.ICMPv6, From: from, To: netip.MustParseAddrPort("[fd77::1]:0"), Payload: solicitation})
		from = netip.AddrPortFrom(IP(fmt.Sprintf("fd77::3:%x", n)), 0)
		guest.Send(lab.Packet{Protocol: lab.ICMPv6, From: from, To: netip.MustParseAddrPort("[fd77::1]:0"), Payload: []byte{128, 7: 0}})
	}
	gw.Outside.Receives(gw.Host(MacA).At("10.77.0.20").ControlOutward())
	if entries := strings.Count(gw.Run("ip", "neighbour", "show", "dev", "lan0"), "\n"); entries < 50 || entries > 200 {
		t.Errorf("the guest has %d neighbour entries", entries)
	}
	gw.Run("sh", "-ec", "nft list ruleset | sed '1i flush ruleset' | nft --check --file -")
}
