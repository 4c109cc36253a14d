package packets

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestCountsLastAsLongAsTheirResources(t *testing.T) {
	noMail := FirewallRules("name: no-mail, direction: egress, action: drop, protocol: tcp, ports: 25")
	media := &pb.Forward{Name: "media", PublicPort: "7000-7009", PrivateIp: "10.77.0.20"}
	gw, a, b, x := TwoHosts(t, noMail, media)
	flow := x.UDPFlow("198.51.100.7:4000", "203.0.113.10:7000")
	for _, p := range []Probe{flow.Send(), flow.Send(), x.Send(TCP, "203.0.113.10:7009"), x.ControlToA()} {
		a.Receives(p)
	}
	mail := a.Send(TCP, "198.51.100.7:25")
	x.ReceivesOnly(a.ControlOutward(), mail)
	want := map[string]uint64{"forwards[media]": 2, "forwards[ssh]": 1, "firewall_rules[no-mail]": 1, "FIREWALL_RULE": 1}
	Equal(t, "the counts", gw.Counts(), want)

	gw.Apply(SSHToA, media, noMail, listRule(20), LateNetwork, ThreeMore, StaticToA, GameTo("10.77.0.21"))
	Equal(t, "the counts after other changes", gw.Counts(), want)
	media.PrivateIp = "10.77.0.21"
	noMail.FirewallRules[0].Ports = []string{"25", "465"}
	gw.Apply(SSHToA, media, noMail)
	Equal(t, "the counts after a retarget and an edit", gw.Counts(), want)
	gw.Agent.Kill()
	b.Receives(x.Send(TCP, "203.0.113.10:7001"))
	want["forwards[media]"]++
	gw.Start()
	Equal(t, "the counts after a crash", gw.Counts(), want)

	gw.Apply(SSHToA)
	gw.Apply(SSHToA, media, noMail)
	Equal(t, "the counts once deleted and made again", gw.Counts(), map[string]uint64{"forwards[ssh]": 1, "FIREWALL_RULE": 1})
}

func TestEachDropIsCountedUnderItsCause(t *testing.T) {
	gw := Start(t, SSHToA, GameTo("10.77.0.20", "192.0.2.0/24"), ThreeMore, StaticToA, LateNetwork,
		&pb.Forward{Name: "away", PublicPort: "80", PrivateIp: "10.78.0.20"},
		NATOf(&pb.NetworkNat{Sources: []string{"10.77.0.21"}}),
		&pb.Firewall{DefaultIngress: "drop", DefaultEgress: "drop"},
		FirewallRules("name: open, direction: ingress, protocol: udp"))
	a, x, other := gw.Host(MacA).At("10.77.0.20"), gw.Outside, gw.UnnamedHost("other0", "02:77:ff:00:01:01", "10.88.1.5")
	stray := lab.Packet{Protocol: TCP, Flags: lab.FIN, From: netip.MustParseAddrPort("10.77.0.20:1"), To: netip.MustParseAddrPort("198.51.100.7:1")}
	outward := []Probe{
		a.SendFrom("10.99.0.1", UDP, "198.51.100.7:9"), a.SendFrom("10.77.0.22", UDP, "198.51.100.7:9"),
		a.ControlOutward(), a.Send(UDP, "169.254.77.1:9"), a.SendPacket(stray),
	}
	inward := []Probe{
		x.Send(UDP, "203.0.113.11:9"), x.Send(UDP, "203.0.113.10:5300"), x.Send(UDP, "203.0.113.10:80"),
		x.Send(TCP, "203.0.113.10:2023"), other.Send(UDP, "10.77.0.20:9"),
	}
	control := x.ControlToA()
	a.ReceivesOnly(control, inward...)
	x.ReceivesOnly(a.Answering(a.Receives(control)).Send(), outward...)

	Equal(t, "the counts", gw.Counts(), map[string]uint64{
		"SPOOFED": 1, "NO_OUTBOUND": 1, "EGRESS_DEFAULT": 1, "LINK_LOCAL": 1, "INVALID": 1,
		"UNSOLICITED": 1, "SOURCE_NOT_LISTED": 1, "NO_TARGET": 1, "INGRESS_DEFAULT": 1, "INTERNAL_DEFAULT": 1,
		"firewall_rules[open]": 2, "forwards[ssh]": 1,
	})
	Mentions(t, gw.CLI("status").Exits(0), "dropped: 1 SPOOFED, 1 INVALID,", "flows: ")
}

func TestTheStatusSaysHowFullConntrackIs(t *testing.T) {
	gw := Start(t, CrowdedForward)
	gw.OpenFlows(50, 5400)
	conntrack := gw.Status().GetConntrack()
	Equal(t, "the flows", int(conntrack.GetFlows()), gw.FlowCount())
	Reads(t, "the most flows", conntrack.GetMaxFlows(), strings.TrimSpace(gw.Run("cat", "/proc/sys/net/netfilter/nf_conntrack_max")))
}
