package integration

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestAnIngressRuleNamesThePublicPort(t *testing.T) {
	_, a, b, x := twoHosts(t, &pb.Firewall{DefaultIngress: "drop"}, firewallRules(
		"name: a, direction: ingress, protocol: tcp, ports: 2023",
		"name: private-port, direction: ingress, protocol: tcp, ports: 22",
		"name: control, direction: ingress, protocol: udp"))
	a.receives(x.send(tcp, "203.0.113.10:2023"))
	outside, hairpin := x.send(tcp, "203.0.113.10:2024"), a.send(tcp, "203.0.113.10:2024")
	b.receivesOnly(x.controlToB(), outside, hairpin)
}

func TestNoRuleWidensAForwardOrOpensAPrivateAddress(t *testing.T) {
	_, a, _, x := twoHosts(t, gameTo("10.77.0.20", "192.0.2.0/24"), firewallRules("name: all, direction: ingress, destinations: 0.0.0.0/0"))
	x.run("ip", "route", "add", "10.77.0.0/24", "via", "203.0.113.10")
	unlisted, straight := x.send(udp, "203.0.113.10:5300"), x.send(udp, "10.77.0.20:22")
	a.receivesOnly(x.controlToA(), unlisted, straight)
}

func TestPriorityThenActionDecidesAndListOrderDoesNot(t *testing.T) {
	rules := firewallRules(
		"name: a-first, direction: egress, protocol: tcp, ports: 1, priority: 0",
		"name: b-allow, direction: egress, protocol: tcp, ports: 1-4",
		"name: c-reject, direction: egress, protocol: tcp, ports: 1-3, action: reject",
		"name: d-drop, direction: egress, protocol: tcp, ports: 1-2, action: drop",
		"name: e-last, direction: egress, protocol: tcp, action: drop, priority: 1001")
	gw := start(t, rules)
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	to := func(port int) probe { return a.send(tcp, fmt.Sprint("198.51.100.7:", port)) }
	dropped, rejected, late := to(2), to(3), to(5)
	x.receivesOnly(to(1), dropped, rejected, late)
	x.receives(to(4))
	a.sees("a reset", rejected.refusal)
	a.neverSaw("an answer to a drop", dropped.refusal, x.answering(x.receives(a.controlOutward())).send())
	for _, r := range gw.status().GetFirewallRules() {
		equal(t, "the hits of "+r.GetName(), r.GetHits(), 1)
	}

	transactions := gw.rulesetGeneration()
	slices.Reverse(rules.FirewallRules)
	gw.apply(rules)
	equal(t, "the kernel's count of transactions", gw.rulesetGeneration(), transactions)
}

func TestARejectTellsTheSenderInEveryDirection(t *testing.T) {
	gw, a, b, x := twoHosts(t, gameTo("10.77.0.20"), firewallRules(
		"name: in, direction: ingress, action: reject, protocol: both, ports: 5300",
		"name: out, direction: egress, action: reject, protocol: both, ports: 5300",
		"name: across, direction: internal, action: reject, protocol: both, ports: 5300",
		"name: control, direction: internal, priority: 2000"))
	other := gw.unnamedHost("other0", lateMAC, "10.88.1.5")
	for _, way := range []struct {
		from, to       *host
		denied, passes string
	}{
		{x, a, "203.0.113.10:5300", "203.0.113.10:2023"},
		{b, a, "203.0.113.10:5300", "203.0.113.10:2023"},
		{a, x, "198.51.100.7:5300", "198.51.100.7:9"},
		{other, a, "10.77.0.20:5300", "10.77.0.20:9"},
	} {
		for _, protocol := range []lab.Protocol{tcp, udp} {
			p := way.from.send(protocol, way.denied)
			way.from.sees("the refusal of "+p.String(), p.refusal)
			way.to.receivesOnly(way.from.send(protocol, way.passes), p)
		}
	}
}

func TestARuleTellsICMPTypesApart(t *testing.T) {
	gw := start(t, &pb.Firewall{DefaultEgress: "drop"}, firewallRules("name: ping, direction: egress, protocol: icmp, icmp_type: 8, icmp_code: 0"))
	a := gw.host(macA).at("10.77.0.20")
	otherType, otherCode, datagram := a.sendICMP(timestampRequest, 0, "198.51.100.7"), a.sendICMP(echoRequest4, 1, "198.51.100.7"), a.controlOutward()
	gw.outside.receivesOnly(a.sendICMP(echoRequest4, 0, "198.51.100.7"), otherType, otherCode, datagram)
	mentions(t, a.run("ping", "-c", "1", "198.51.100.7"), "1 received")
}

func TestPortsWithoutTheirProtocolAreRefused(t *testing.T) {
	gw := start(t)
	for _, protocol := range []string{"all", "", "icmp", "47"} {
		refusal := gw.refuses(codes.InvalidArgument, &pb.FirewallRule{Name: "r", Direction: "ingress", Protocol: protocol, Ports: []string{"22"}})
		mentions(t, refusal.Message(), "firewall_rules[r].ports", "firewall_rules[r].protocol")
	}
}

func TestOnlyARuleInsideTheLinkLocalRangeOpensIt(t *testing.T) {
	gw := start(t, firewallRules(
		"name: any, direction: egress",
		"name: around, direction: egress, destinations: [169.0.0.0/8, 0.0.0.0/0]",
		"name: inside, direction: egress, destinations: [169.254.77.2, 169.254.77.3], protocol: tcp, ports: 80"))
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	check(t, x.AddAddress("lo", netip.MustParsePrefix("169.254.77.1/24")))
	otherHost, otherPort := a.send(tcp, "169.254.77.1:80"), a.send(tcp, "169.254.77.2:81")
	x.receivesOnly(a.send(tcp, "169.254.77.2:80"), otherHost, otherPort)
	equal(t, "the drops", gw.counts()["LINK_LOCAL"], 2)
}

func TestAnAllowThatAlsoNamesEverywhereStillOpensItsLinkLocalAddress(t *testing.T) {
	gw := start(t, firewallRules("name: both, direction: egress, destinations: [0.0.0.0/0, 169.254.77.2]"))
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	check(t, x.AddAddress("lo", netip.MustParsePrefix("169.254.77.1/24")))
	unnamed := a.send(tcp, "169.254.77.1:80")
	x.receivesOnly(a.send(tcp, "169.254.77.2:80"), unnamed)
}

func TestAnInternalRuleOpensOneWay(t *testing.T) {
	gw := newGateway(t)
	a, b := gw.host(macA).at("10.77.0.20"), gw.hostOn(gw.addLink("lan1", lateMAC), macB).at("10.78.0.20")
	c := gw.unnamedHost("other0", "02:77:ff:00:01:01", "10.88.1.5")
	gw.start()
	gw.apply(lateNetwork, firewallRules(
		"name: a-to-b, direction: internal, sources: 10.77.0.0/24, destinations: 10.78.0.20, protocol: udp, ports: 53",
		"name: c-to-a, direction: internal, sources: 10.88.1.5, destinations: 10.77.0.0/24"))

	otherPort, fromC := a.send(udp, "10.78.0.20:54"), c.send(udp, "10.78.0.20:53")
	query := a.send(udp, "10.78.0.20:53")
	b.receivesOnly(query, otherPort, fromC)
	reads(t, "the source as B sees it", b.receives(query).From, query.From.String())
	reverse := b.send(udp, "10.77.0.20:53")
	a.receivesOnly(b.answering(b.receives(query)).send(), reverse)

	toC := a.send(udp, "10.88.1.5:9")
	c.receivesOnly(a.answering(a.receives(c.send(udp, "10.77.0.20:9"))).send(), toC)
}

func TestANewRuleCutsJustTheFlowsThatItDeniesUntilItIsDeleted(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"drop", "reject"} {
		t.Run(action, func(t *testing.T) {
			gw, a, b, x := twoHosts(t)
			near, far := a.session("198.51.100.7:80", x, ":80")
			out, in := a.udpFlow("10.77.0.20:4000", "198.51.100.7:9"), x.udpFlow("198.51.100.7:4001", "203.0.113.10:2023")
			outBack, inBack := x.answering(x.receives(out.send())), a.answering(a.receives(in.send()))
			bystander, _ := b.session("198.51.100.7:81", x, ":81")
			stream := b.countedStream("198.51.100.7:82", x, ":82")
			defer gw.keepsEntry("--proto", "tcp", "--dport", "81")()

			gw.update(&pb.UpdateRequest{Upsert: firewallRules(
				"name: out, direction: egress, sources: 10.77.0.20, action: "+action,
				"name: in, direction: ingress, sources: 198.51.100.7, action: "+action)})
			segment := near.send()
			outward, inward := []probe{segment, out.send(), inBack.send()}, []probe{far.send(), outBack.send(), in.send()}
			x.receivesOnly(bystander.send(), outward...)
			a.receivesOnly(x.controlToA(), inward...)

			gw.update(&pb.UpdateRequest{Delete: &pb.ResourceNames{FirewallRules: []string{"out", "in"}}})
			a.receives(outBack.send())
			x.receives(inBack.send())
			x.receives(segment) // sent again by TCP
			stream.lostNothing()
		})
	}
}

func TestARuleCutsALivePingByItsType(t *testing.T) {
	gw, a, _, x := twoHosts(t)
	ping := a.sendICMP(echoRequest4, 0, "198.51.100.7")
	x.receives(ping)
	gw.apply(firewallRules("name: no-ping, direction: egress, action: drop, protocol: icmp, icmp_type: 8"))
	x.forget()
	check(t, a.Send(ping.Packet))
	x.receivesOnly(a.controlOutward(), ping)
	equal(t, "the counts", gw.counts(), map[string]uint64{"FLOW_CUT": 1})
}

func TestRulesThatCannotWorkDrawAWarning(t *testing.T) {
	gw := start(t, sshToA, firewallRules(
		"name: private-port, direction: ingress, protocol: tcp, ports: 22",
		"name: no-mail, direction: egress, action: drop, protocol: tcp, ports: 20-30",
		"name: relay, direction: egress, protocol: tcp, ports: 25, sources: 10.77.0.20"))
	mentions(t, gw.warnsOf("ALLOW_OPENS_NOTHING"), "firewall_rules[private-port]")
	mentions(t, gw.warnsOf("RULE_HIDDEN"), "firewall_rules[relay] never decides", "firewall_rules[no-mail]")
	equal(t, "converged", gw.status().GetConverged(), true)

	gw.update(&pb.UpdateRequest{Upsert: firewallRules(
		"name: private-port, direction: ingress, protocol: tcp, ports: 2023",
		"name: relay, direction: egress, protocol: tcp, ports: 25, sources: 10.77.0.20, priority: 1")})
	equal(t, "the warnings", reasonsOf(gw.status().GetWarnings()), nil)
}
