package integration

import (
	"net/netip"
	"strings"
	"testing"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// These tests share the gateway with others: more tables, links and routing rules.

func TestARestartLeavesAFlowThatAnotherTableTranslates(t *testing.T) {
	gw, a, _, x := twoHosts(t)
	gw.run("nft", "add table ip other; add chain ip other pre { type nat hook prerouting priority -100; };"+
		"add rule ip other pre udp dport 7000 dnat to 10.77.0.20")
	flow := x.udpFlow("198.51.100.7:4000", "203.0.113.10:7000")
	a.receives(flow.send())
	gw.stop()
	gw.start()
	a.receives(flow.send())
}

// besideAVPN returns a host of the network, and one on an unnamed link that a rule lets in.
func besideAVPN(t *testing.T) (gw *gateway, a, peer *host) {
	gw = newGateway(t)
	segment := gw.addLink("vpn0", "02:77:ff:00:00:02")
	check(t, gw.lab.Gateway.SetUp("vpn0"))
	gw.start()
	gw.apply(firewallRules("name: vpn, direction: internal"))
	return gw, gw.host(macA).at("10.77.0.20"), gw.hostOn(segment, macB).at("10.90.0.20")
}

func TestARestartLeavesAFlowThatARoutingRuleCarries(t *testing.T) {
	gw, a, peer := besideAVPN(t)
	gw.run("sh", "-c", "ip addr add 10.90.0.1/32 dev vpn0; ip route add 10.90.0.0/24 dev vpn0 table 52; ip rule add lookup 52")
	flow := peer.udpFlow("10.90.0.20:4000", "10.77.0.20:9")
	a.receives(flow.send())
	gw.stop()
	gw.start()
	a.receives(flow.send())
}

func TestAFlowThatWasCutWhileItsRouteWasAwayGoesOn(t *testing.T) {
	gw, a, peer := besideAVPN(t)
	gw.run("ip", "addr", "add", "10.90.0.1/24", "dev", "vpn0")
	flow := peer.udpFlow("10.90.0.20:4000", "10.77.0.20:9")
	a.receives(flow.send())
	gw.run("ip", "link", "set", "vpn0", "down")
	gw.apply(firewallRules("name: vpn, direction: internal", "name: smtp, direction: egress, action: drop, protocol: tcp, ports: 25"))
	gw.run("ip", "link", "set", "vpn0", "up")
	eventually(t, "the flow passes", func() bool { return len(a.seen(flow.send().is)) > 0 })
}

func TestNoInternalRuleOpensAnUplinkThatHasBeenRenamed(t *testing.T) {
	gw, a, b, x := twoHosts(t, firewallRules("name: peers, direction: internal, protocol: udp"))
	x.run("ip", "route", "add", "10.77.0.0/24", "via", "203.0.113.10")
	gw.run("sh", "-c", "ip link set wan0 down; ip link set wan0 name wan1; ip link set wan1 up; ip route replace default via 203.0.113.1")
	gw.awaitStatus("the uplink is absent", func(s *pb.Status) bool { return s.GetUplink().GetReason() == "LINK_ABSENT" })

	in, out := x.udpFlow("203.0.113.1:4000", "10.77.0.20:9").send(), a.send(udp, "198.51.100.7:9")
	gw.awaitStatus("both are dropped", func(s *pb.Status) bool {
		for _, d := range s.GetDrops() {
			if d.GetCause() == "INTERNAL_DEFAULT" {
				return d.GetPackets() >= 2
			}
		}
		return false
	})
	a.receivesOnly(b.send(udp, "10.77.0.20:9"), in)
	equal(t, "the packets that got out", len(x.seen(out.is)), 0)
}

func TestARemovedNetworkLosesItsFlowsThoughTheSystemKeepsItsAddress(t *testing.T) {
	gw := newGateway(t)
	segment := gw.addLink("lan1", "02:77:ff:00:00:02")
	check(t, gw.lab.Gateway.AddAddress("lan1", netip.MustParsePrefix("10.78.0.1/24")))
	gw.start()
	gw.apply(&pb.Network{Name: "old", Interface: "lan1", Subnet: "10.78.0.0/24"})
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	flow := gw.hostOn(segment, macB).at("10.78.0.20").udpFlow("10.78.0.20:4000", "198.51.100.7:9")
	x.receives(flow.send())

	gw.apply()
	cut := flow.send()
	x.receivesOnly(a.controlOutward(), cut)
}

func TestADeletedRouteIsPutBackAndADownUplinkShowsInItsForwards(t *testing.T) {
	gw, a, _, x := twoHosts(t)
	gw.run("ip", "route", "del", "10.77.0.0/24")
	gw.awaitStatus("the repair", func(s *pb.Status) bool { return strings.Contains(s.GetActivity().GetLastDrift(), "route 10.77.0.0/24") })
	a.receives(x.controlToA())

	gw.run("ip", "link", "set", "wan0", "down")
	gw.awaitStatus("the forward is pending", func(s *pb.Status) bool { return s.GetForwards()[0].GetReason() == "LINK_DOWN" })
}

func TestAForwardComesBackThoughOnlyADryRunSawTheListenerGo(t *testing.T) {
	gw := start(t, sshToA)
	listener, err := gw.lab.Gateway.Listen("tcp", ":2023")
	check(t, err)
	gw.awaitStatus("the forward yields", func(s *pb.Status) bool { return s.GetForwards()[0].GetReason() == "SHADOWS_LISTENER" })
	check(t, listener.Close())
	dryRun := upserting(sshToB)
	dryRun.ValidateOnly = true
	gw.update(dryRun)
	gw.converges()
}

func TestAFlowDrainsThoughNoOtherAddressIsThereYet(t *testing.T) {
	gw, a, _, x := twoHosts(t)
	flow := a.udpFlow("10.77.0.20:4000", "198.51.100.7:9")
	x.receives(flow.send())
	gw.apply(natOf(&pb.NetworkNat{Addresses: []string{"203.0.113.12"}, Draining: []string{"203.0.113.10"}}))
	fresh := a.controlOutward()
	x.receivesOnly(flow.send(), fresh)
	equal(t, "the draining flows", gw.status().GetNetworks()[0].GetDraining()[0].GetFlows(), 1)
}

func TestARetargetTakesAFlowThatTheOldTargetOpenedFromTheForwardedPort(t *testing.T) {
	gw, a, b, x := twoHosts(t, gameTo("10.77.0.20"))
	reads(t, "the source", x.receives(a.udpFlow("10.77.0.20:5300", "198.51.100.7:4000").send()).From, "203.0.113.10:5300")
	inbound := x.udpFlow("198.51.100.7:4000", "203.0.113.10:5300")
	a.receives(inbound.send())

	gw.update(upserting(gameTo("10.77.0.21")))
	moved := inbound.send()
	b.receives(moved)
	a.receivesOnly(x.controlToA(), moved)
}

func TestTheAgentListensOnAnAddressThatItHasYetToAdd(t *testing.T) {
	gw := newGateway(t)
	gw.start("--metrics-listen", "10.77.0.1:9100")
	gw.apply()
	conn, err := gw.host(macA).at("10.77.0.20").Dial(patiently(t), "tcp", "10.77.0.1:9100")
	check(t, err)
	check(t, conn.Close())
}
