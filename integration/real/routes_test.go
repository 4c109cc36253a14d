package real

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// addManagementLink gives the gateway a link that the spec does not name, with a router at 10.99.0.5.
func addManagementLink(gw *Gateway) (router *Host) {
	return gw.UnnamedHost("mgmt0", LateMAC, "10.99.0.5")
}

func TestARouteThatLeadsPastTheUplinkIsNamed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ commands, route string }{
		"a better default route": {
			"route VERB default via 10.99.0.5 metric 10", "default via 10.99.0.5 dev mgmt0",
		},
		"a VPN's two halves": {
			"route VERB 0.0.0.0/1 via 10.99.0.5\nroute VERB 128.0.0.0/1 via 10.99.0.5", "128.0.0.0/1 via 10.99.0.5 dev mgmt0",
		},
		"a routing rule": {
			"route VERB default via 10.99.0.5 table 9\nrule VERB from 10.77.0.0/24 to 192.0.0.0/2 lookup 9", "default via 10.99.0.5 dev mgmt0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			gw, a, _, x := TwoHosts(t)
			router := addManagementLink(gw)
			gw.IP(`
				route add default via 203.0.113.1 metric 100
				route delete default via 203.0.113.1 metric 0`)

			gw.IP(strings.ReplaceAll(c.commands, "VERB", "add"))
			Eventually(t, "the last route is named", func() bool { return strings.Contains(gw.WarnsOf("DEFAULT_ROUTE_ELSEWHERE"), c.route) })
			Mentions(t, gw.WarnsOf("DEFAULT_ROUTE_ELSEWHERE"), "wan0")
			e := gw.Explain("udp", "10.77.0.20", "198.51.100.7:9")
			Equal(t, "the explained cause", e.GetReason(), "DEFAULT_ROUTE_ELSEWHERE")
			Mentions(t, e.GetObstacles()[0].GetMessage(), c.route)
			inbound := gw.ExplainOn("wan0", "udp", "198.51.100.7", PublicSSH)
			Equal(t, "the obstacles to a forward", ReasonsOf(inbound.GetObstacles()), []string{"REPLIES_ROUTED_ELSEWHERE"})

			// The link's own subnet is still the firewall's to answer for.
			lost := []Probe{a.ControlOutward(), a.Send(UDP, "10.99.0.5:9")}
			EventuallyEqual(t, "the drops", func() (got, want map[string]uint64) {
				return gw.Counts(), map[string]uint64{"DEFAULT_ROUTE_ELSEWHERE": 1, "INTERNAL_DEFAULT": 1}
			})
			Equal(t, "the packets that left", len(router.Seen(lost[0].Is))+len(router.Seen(lost[1].Is)), 0)

			gw.IP(strings.ReplaceAll(c.commands, "VERB", "delete"))
			gw.StopsWarning()
			x.Receives(a.ControlOutward())
		})
	}
}

func TestTheMainJobWithTheDefaultRouteOnAManagementLink(t *testing.T) {
	gw := NewGateway(t)
	addManagementLink(gw)
	gw.IP(`
		route replace default via 10.99.0.5
		route add 198.51.100.53 via 203.0.113.1`)
	gw.Start()
	m := machine{Gateway: gw}
	Equal(t, "the warnings", ReasonsOf(m.apply().GetStatus().GetWarnings()), []string{"DEFAULT_ROUTE_ELSEWHERE"})

	gw.Run("sh", "-ec", InManual(t, "machines.md", "### A default route on another link", "sh"))
	a := m.mainJob()
	Equal(t, "the explained link", gw.Explain("tcp", reservedAddress, peerService).GetOutInterface(), "wan0")

	// Live flows are judged by the same rules.
	conn, _ := a.Connect(TCP, peerService)
	m.apply(Reserved("db", MacA, reservedAddress), FirewallRules("name: no-smtp, direction: egress, action: drop, protocol: tcp, ports: 25"))
	Echoes(t, conn, 1000)
}

func TestAFirstWriteUnderRoutingRulesDrawsNoWarning(t *testing.T) {
	gw := NewGateway(t)
	addManagementLink(gw)
	gw.IP("route replace default via 10.99.0.5")
	gw.Run("sh", "-ec", InManual(t, "machines.md", "### A default route on another link", "sh"))
	gw.Start()
	Equal(t, "the warnings", ReasonsOf(gw.Apply().GetStatus().GetWarnings()), nil)
}

func TestAMissingDefaultRouteIsNamedInEachFamily(t *testing.T) {
	gw := Start6(t, Masqueraded)
	for _, c := range []struct{ family, route string }{{"IPv4", "default via 203.0.113.1"}, {"IPv6", "default via 2001:db8::1"}} {
		gw.IP("route delete " + c.route)
		Mentions(t, gw.WarnsOf("NO_DEFAULT_ROUTE"), c.family, "wan0")
		gw.IP("route add " + c.route)
		gw.StopsWarning()
	}
}

func TestARouteThatTakesHostsAwayFromTheirLinkIsNamed(t *testing.T) {
	gw := Start(t)
	addManagementLink(gw)
	for route, commands := range map[string]string{
		"10.77.0.128/25 via 10.99.0.5 dev mgmt0": "route VERB 10.77.0.128/25 via 10.99.0.5",
		"unreachable 10.77.0.20/32":              "route VERB blackhole 10.77.0.20",
		"10.0.0.0/8 via 10.99.0.5 dev mgmt0":     "route VERB 10.0.0.0/8 via 10.99.0.5 table 52\nrule VERB lookup 52",
		"default via 203.0.113.1 dev wan0":       "route VERB default via 203.0.113.1 table 8\nrule VERB iif wan0 lookup 8",
		"a routing rule":                         "rule VERB to 10.77.0.0/24 prohibit",
	} {
		gw.IP(strings.ReplaceAll(commands, "VERB", "add"))
		Mentions(t, gw.WarnsOf("SUBNET_ROUTED_ELSEWHERE"), route, "app")
		gw.IP(strings.ReplaceAll(commands, "VERB", "delete"))
		gw.StopsWarning()
	}
}

func TestNoSpecBreaksARouteOfTheGateway(t *testing.T) {
	gw := NewGateway(t)
	addManagementLink(gw)
	gw.IP(`
		route replace default via 172.31.1.1 dev wan0 onlink
		route add 10.88.0.0/24 via 10.99.0.5 metric 100`)
	gw.Start()
	before := gw.Run("ip", "route")

	for _, c := range []struct{ spec, path, route string }{
		{"networks: {name: x, interface: x0, subnet: 172.31.1.0/24}", "networks[x].address", "default via 172.31.1.1"},
		{"networks: {name: x, interface: x0, subnet: 172.31.0.0/16}", "networks[x].subnet", "default via 172.31.1.1"},
		{"networks: {name: x, interface: x0, subnet: 10.88.0.0/24}", "networks[x].subnet", "10.88.0.0/24 via 10.99.0.5"},
		{"uplink: {addresses: 172.31.1.1}", "uplink.addresses", "default via 172.31.1.1"},
		{"uplink: {addresses: 10.99.0.9/25}", "uplink.addresses", "10.88.0.0/24 via 10.99.0.5"},
		{"uplink: {addresses: 10.88.0.9/24}", "uplink.addresses", "10.88.0.0/24 via 10.99.0.5"},
	} {
		Mentions(t, gw.Refuses(codes.FailedPrecondition, FromYAML(c.spec)).Message(), c.path, c.route)
	}
	Equal(t, "the routes", gw.Run("ip", "route"), before)
}

func TestASubnetMayContainARouterThatStaysInReach(t *testing.T) {
	t.Parallel()
	for name, commands := range map[string]string{
		"by a route of its own": "route add 10.77.0.254 dev wan0\nroute add 10.88.0.0/24 via 10.77.0.254 dev wan0",
		"on a second link in the uplink's subnet": `
			link add mgmt0 up type veth peer name peer0
			link set peer0 up
			address add 203.0.113.11/24 dev mgmt0 metric 200
			route add default via 203.0.113.1 dev mgmt0 metric 200`,
	} {
		t.Run(name, func(t *testing.T) {
			gw := NewGateway(t)
			gw.IP(commands)
			gw.Start()
			gw.Apply(ExtraAddresses("203.0.113.20/24"))
			gw.Converges()
			gw.Outside.Receives(gw.Host(MacA).At("10.77.0.20").ControlOutward())
		})
	}
}

func TestANamedLinkThatIsABridgesPortDrawsAWarning(t *testing.T) {
	gw := Start(t)
	gw.IP("link add br0 up type bridge\nlink set lan0 master br0")
	Mentions(t, gw.WarnsOf("LINK_IS_PORT"), "lan0", "br0")
	gw.IP("link set lan0 nomaster")
	gw.StopsWarning()
}

func TestOneHalfOfAVPNsRoutesIsNamed(t *testing.T) {
	gw := Start(t)
	addManagementLink(gw)
	gw.IP("route add 0.0.0.0/1 via 10.99.0.5")
	Mentions(t, gw.WarnsOf("DEFAULT_ROUTE_ELSEWHERE"), "0.0.0.0/1 via 10.99.0.5 dev mgmt0")
	gw.IP("route delete 0.0.0.0/1")
	gw.StopsWarning()
}

func TestAWriteSparesFlowsThatAMarkRoutesToTheUplink(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	addManagementLink(gw)
	gw.IP(`
		route replace default via 10.99.0.5
		route add default via 203.0.113.1 table 100
		rule add fwmark 7 lookup 100`)
	gw.Run("iptables-nft", "-t", "mangle", "-A", "PREROUTING", "-i", "lan0", "-j", "MARK", "--set-mark", "7")
	x.Serve("peer", TCP, peerService)
	spared, _ := a.Connect(TCP, peerService)
	denied := a.UDPFlow("10.77.0.20:4000", "198.51.100.7:25")
	x.Receives(denied.Send())

	gw.Apply(FirewallRules("name: no-smtp, direction: egress, action: drop, protocol: udp, ports: 25"))
	Echoes(t, spared, 1000)
	forbidden := denied.Send()
	x.ReceivesOnly(a.ControlOutward(), forbidden)
}

func TestARuleForAMarkSparesNoFlowThatAWriteDenies(t *testing.T) {
	gw, a, _, x := TwoHosts(t, FirewallRules("name: open, direction: internal"))
	router := addManagementLink(gw)
	gw.IP("route add default via 203.0.113.1 table 100\nrule add fwmark 7 lookup 100")
	inward := router.UDPFlow("10.99.0.5:4000", "10.77.0.20:4000")
	outward := a.UDPFlow("10.77.0.20:4001", "10.99.0.5:4001")
	a.Receives(inward.Send())
	router.Receives(outward.Send())

	gw.Apply(SSHToA)
	forbidden := []Probe{inward.Send(), outward.Send()}
	a.ReceivesOnly(x.ControlToA(), forbidden[0])
	Equal(t, "the packets that left", len(router.Seen(forbidden[1].Is)), 0)
	Equal(t, "the drops", gw.Counts()["FLOW_CUT"], 2)
}

func TestAnUplinkRouterThatStopsAnsweringIsNamedUntilItIsBack(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	gw.IP("route replace default via 203.0.113.99")
	lost := a.ControlOutward()
	stop := a.Repeat(10*time.Millisecond, func() error { return a.Namespace.Send(lab.Packet{Protocol: UDP, From: lost.From, To: lost.To}) })
	Mentions(t, gw.WarnsOf("NO_ARP_REPLY"), "wan0", "203.0.113.99")
	stop()

	x.IP("address add 203.0.113.99/24 dev eth0")
	gw.StopsWarning()
	x.ReceivesOnly(a.ControlOutward(), lost)
}

func TestExplainNamesAnUplinkRouterThatDoesNotAnswer(t *testing.T) {
	gw := Start(t)
	gw.IP("route replace default via 203.0.113.99")
	obstacles := gw.Explain("tcp", "10.77.0.20", peerService).GetObstacles()
	Equal(t, "the obstacles", ReasonsOf(obstacles), []string{"NO_ARP_REPLY"})
	Mentions(t, obstacles[0].GetMessage(), "wan0", "203.0.113.99")
}

func TestADefaultRouteByANextHopObjectIsFollowed(t *testing.T) {
	gw := NewGateway(t)
	Check(t, gw.Lab.Gateway.SetSysctl("net/ipv4/nexthop_compat_mode", "0")) // so that a route names only the object
	gw.IP("nexthop add id 7 via 203.0.113.1 dev wan0\nroute replace default nhid 7")
	gw.Start()
	Equal(t, "the warnings", ReasonsOf(gw.Apply().GetStatus().GetWarnings()), nil)
	Equal(t, "the explained link", gw.Explain("tcp", "10.77.0.20", peerService).GetOutInterface(), "wan0")
}

func TestANetworkGivesWayToARouterThatComesLater(t *testing.T) {
	gw := Start(t)
	gw.IP(`
		address add 10.77.0.2/32 dev lan0
		route add 10.77.0.1 dev lan0
		route add 10.88.0.0/16 via 10.77.0.1`)
	status := gw.AwaitStatus("the network fails", func(s *pb.Status) bool { return s.GetNetworks()[0].GetReason() == "ROUTE_CONFLICT" })
	Mentions(t, status.GetNetworks()[0].GetMessage(), "10.88.0.0/16 via 10.77.0.1 dev lan0")
	Equal(t, "the addresses", gw.AddressLines(), []string{"lan0 10.77.0.2/32", "wan0 203.0.113.10/24"})
}
