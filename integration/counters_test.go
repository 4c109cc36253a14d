package integration

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestCountsLastAsLongAsTheirResources(t *testing.T) {
	noMail := firewallRules("name: no-mail, direction: egress, action: drop, protocol: tcp, ports: 25")
	media := &pb.Forward{Name: "media", PublicPort: "7000-7009", PrivateIp: "10.77.0.20"}
	gw, a, b, x := twoHosts(t, noMail, media)
	flow := x.udpFlow("198.51.100.7:4000", "203.0.113.10:7000")
	for _, p := range []probe{flow.send(), flow.send(), x.send(tcp, "203.0.113.10:7009"), x.controlToA()} {
		a.receives(p)
	}
	mail := a.send(tcp, "198.51.100.7:25")
	x.receivesOnly(a.controlOutward(), mail)
	want := map[string]uint64{"forwards[media]": 2, "forwards[ssh]": 1, "firewall_rules[no-mail]": 1, "FIREWALL_RULE": 1}
	equal(t, "the counts", gw.counts(), want)

	gw.apply(sshToA, media, noMail, listRule(20), lateNetwork, threeMore, staticToA, gameTo("10.77.0.21"))
	equal(t, "the counts after other changes", gw.counts(), want)
	media.PrivateIp, noMail.FirewallRules[0].Ports = "10.77.0.21", []string{"25", "465"}
	gw.apply(sshToA, media, noMail)
	equal(t, "the counts after a retarget and an edit", gw.counts(), want)
	gw.agent.kill()
	b.receives(x.send(tcp, "203.0.113.10:7001"))
	want["forwards[media]"]++
	gw.start()
	equal(t, "the counts after a crash", gw.counts(), want)

	gw.apply(sshToA)
	gw.apply(sshToA, media, noMail)
	equal(t, "the counts once deleted and made again", gw.counts(), map[string]uint64{"forwards[ssh]": 1, "FIREWALL_RULE": 1})
}

func TestEachDropIsCountedUnderItsCause(t *testing.T) {
	gw := start(t, sshToA, gameTo("10.77.0.20", "192.0.2.0/24"), threeMore, staticToA, lateNetwork,
		&pb.Forward{Name: "away", PublicPort: "80", PrivateIp: "10.78.0.20"},
		natOf(&pb.NetworkNat{Sources: []string{"10.77.0.21"}}),
		&pb.Firewall{DefaultIngress: "drop", DefaultEgress: "drop"},
		firewallRules("name: open, direction: ingress, protocol: udp"))
	a, x, other := gw.host(macA).at("10.77.0.20"), gw.outside, gw.unnamedHost("other0", "02:77:ff:00:01:01", "10.88.1.5")
	stray := lab.Packet{Protocol: tcp, Flags: lab.FIN, From: netip.MustParseAddrPort("10.77.0.20:1"), To: netip.MustParseAddrPort("198.51.100.7:1")}
	outward := []probe{
		a.sendFrom("10.99.0.1", udp, "198.51.100.7:9"), a.sendFrom("10.77.0.22", udp, "198.51.100.7:9"),
		a.controlOutward(), a.send(udp, "169.254.77.1:9"), a.sendPacket(stray),
	}
	inward := []probe{
		x.send(udp, "203.0.113.11:9"), x.send(udp, "203.0.113.10:5300"), x.send(udp, "203.0.113.10:80"),
		x.send(tcp, "203.0.113.10:2023"), other.send(udp, "10.77.0.20:9"),
	}
	control := x.controlToA()
	a.receivesOnly(control, inward...)
	x.receivesOnly(a.answering(a.receives(control)).send(), outward...)

	equal(t, "the counts", gw.counts(), map[string]uint64{
		"SPOOFED": 1, "NO_OUTBOUND": 1, "EGRESS_DEFAULT": 1, "LINK_LOCAL": 1, "INVALID": 1,
		"UNSOLICITED": 1, "SOURCE_NOT_LISTED": 1, "NO_TARGET": 1, "INGRESS_DEFAULT": 1, "INTERNAL_DEFAULT": 1,
		"firewall_rules[open]": 2, "forwards[ssh]": 1,
	})
	mentions(t, gw.cli("status").exits(0), "dropped: 1 SPOOFED, 1 INVALID,", "flows: ")
}

func TestTheStatusSaysHowFullConntrackIs(t *testing.T) {
	gw := start(t, crowdedForward)
	gw.openFlows(50, 5400)
	conntrack := gw.status().GetConntrack()
	equal(t, "the flows", int(conntrack.GetFlows()), gw.flowCount())
	reads(t, "the most flows", conntrack.GetMaxFlows(), strings.TrimSpace(gw.run("cat", "/proc/sys/net/netfilter/nf_conntrack_max")))
}
