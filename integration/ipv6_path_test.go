package integration

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const peer6 = "[2001:db8:ffff::7]"

// mode6 is one way to carry a prefix, with A on ::20 and B on ::21.
type mode6 struct {
	network    *pb.Network
	prefix     string
	leavesFrom string
}

func inEachMode(t *testing.T, test func(*testing.T, mode6)) {
	t.Parallel()
	t.Run("masqueraded", func(t *testing.T) { test(t, mode6{masqueraded, "fd77::", "2001:db8::10"}) })
	t.Run("routed", func(t *testing.T) { test(t, mode6{routed, "2001:db8:77::", "2001:db8:77::20"}) })
}

func (m mode6) start(t *testing.T, parts ...proto.Message) (gw *gateway, a, b, x *host) {
	t.Helper()
	gw = start6(t, append(parts, m.network)...)
	return gw, gw.host(macA).at(m.prefix + "20"), gw.host(macB).at(m.prefix + "21"), gw.outside
}

// forward leads a port of the public address to port 22 of a host.
func (m mode6) forward(port, host string, sources ...string) *pb.Forward {
	return &pb.Forward{Name: "to" + port, PublicIp: "2001:db8::10", PublicPort: port, PrivateIp: m.prefix + host, PrivatePort: "22", Sources: sources}
}

func (m mode6) of(host, port string) string { return "[" + m.prefix + host + "]:" + port }

func ruled6(rules ...*pb.FirewallRule) *pb.Spec { return &pb.Spec{FirewallRules: rules} }

var shutBothWays = &pb.Spec{Firewall: &pb.Firewall{DefaultIngress: "drop", DefaultEgress: "drop"}}

func TestIPv6GoesOutAndInboundIsClosedUntilOpened(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode6) {
		gw, a, b, x := m.start(t)
		for _, protocol := range []lab.Protocol{tcp, udp} {
			x.serve("X", protocol, peer6+":443")
			reads(t, "the source outside", a.call(protocol, peer6+":443").From.Addr(), m.leavesFrom)
		}
		a.run("ping", "-c1", "2001:db8:ffff::7")
		control := x.answering(x.receives(a.send(udp, peer6+":9")))
		forbidden := []probe{x.send(tcp, m.of("20", "22")), x.send(udp, m.of("20", "22"))}
		a.receivesOnly(control.send(), forbidden...)

		spoofed := a.sendFrom("fd99::20", udp, peer6+":9")
		x.receivesOnly(a.send(udp, peer6+":9"), spoofed)
		x.neverSaw("a private source", fromPrivateAddress, a.send(udp, peer6+":9"))

		gw.apply(m.network, m.forward("9", "21"), ruled6(
			&pb.FirewallRule{Name: "everybody", Direction: "ingress"},
			&pb.FirewallRule{Name: "ssh", Direction: "ingress", Protocol: "tcp", Destinations: []string{m.prefix + "20"}, Ports: []string{"22"}}))
		otherHost, otherPort, named := x.send(tcp, m.of("21", "22")), x.send(tcp, m.of("20", "23")), x.send(tcp, m.of("20", "22"))
		b.receivesOnly(x.send(udp, "[2001:db8::10]:9"), otherHost)
		a.receivesOnly(control.send(), otherPort)
		if m.network == routed {
			a.receives(named)
		} else {
			a.receivesOnly(control.send(), named) // no rule opens a masqueraded prefix
		}
	})
}

func TestIPv6ForwardsKeepTheSenderHairpinAndHeedSources(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode6) {
		extra := &pb.Forward{Name: "extra", PublicIp: "2001:db8::11", PublicPort: "8000-8009", PrivateIp: m.prefix + "20", PrivatePort: "9000-9009"}
		gw, a, b, x := m.start(t, m.forward("2023", "20"), m.forward("2024", "20", "2001:db8:ffff::/48"), extra, &pb.Uplink{Addresses: []string{"2001:db8::11"}})
		x.sees("the extra address announced", func(f lab.Frame) bool { return isICMPv6(f, 136) && f.From.Addr() == ip("2001:db8::11") })
		for _, protocol := range []lab.Protocol{tcp, udp} {
			a.serve("A", protocol, m.of("20", "22"))
			reads(t, "the sender", x.call(protocol, "[2001:db8::10]:2023").From.Addr(), "2001:db8::1")
			reads(t, "a neighbour", b.call(protocol, "[2001:db8::10]:2023").From.Addr(), m.prefix+"1")
			reads(t, "the target itself", a.call(protocol, "[2001:db8::10]:2023").From.Addr(), m.prefix+"1")
		}
		reads(t, "a port of a range", a.receives(x.send(tcp, "[2001:db8::11]:8007")).To, m.of("20", "9007"))
		unlisted := x.send(tcp, "[2001:db8::10]:2024")
		a.receivesOnly(x.sendFrom("2001:db8:ffff::7", tcp, "[2001:db8::10]:2024"), unlisted)
		gw.awaitStatus("the connections are counted", func(s *pb.Status) bool { return s.GetForwards()[0].GetConnections() == 6 })
		x.neverSaw("a private source", fromPrivateAddress, a.send(udp, peer6+":9"))
	})
}

func TestRulesJudgeIPv6AsExplainSays(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode6) {
		gw, a, _, x := m.start(t, m.forward("2023", "20"), ruled6(
			&pb.FirewallRule{Name: "smtp", Direction: "egress", Action: "reject", Protocol: "tcp", Ports: []string{"25"}},
			&pb.FirewallRule{Name: "ping", Direction: "egress", Action: "drop", Protocol: "icmp"},
			&pb.FirewallRule{Name: "peer", Direction: "ingress", Action: "drop", Sources: []string{"192.0.2.0/24", "2001:db8:ffff::/48"}}))
		explains := func(protocol, from, to string, words ...string) string {
			t.Helper()
			explanation := gw.cli("explain", "--json", "--protocol", protocol, "--from", from, "--to", to).exits(0)
			mentions(t, explanation, words...)
			return explanation
		}

		x.serve("X", tcp, ":25")
		if _, err := a.Dial(patiently(t), "tcp", peer6+":25"); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a rejected connection ended with %v", err)
		}
		explains("tcp", m.prefix+"20", peer6+":25", "VERDICT_REJECT", "firewall_rules[smtp]")

		a.run("sh", "-c", "! ping -c1 -W0.1 2001:db8:ffff::7")
		x.neverSaw("an echo request", func(f lab.Frame) bool { return isICMPv6(f, 128) }, a.send(udp, peer6+":9"))
		explains("icmp", m.prefix+"20", "2001:db8:ffff::7", "VERDICT_DROP", "firewall_rules[ping]")
		translated := strings.Contains(explains("udp", m.prefix+"20", peer6+":9", "VERDICT_ALLOW"), "2001:db8::10")
		equal(t, "whether it leaves from the public address", translated, m.network == masqueraded)

		forbidden := x.sendFrom("2001:db8:ffff::7", tcp, "[2001:db8::10]:2023")
		a.receivesOnly(x.send(tcp, "[2001:db8::10]:2023"), forbidden)
		explains("tcp", "2001:db8:ffff::7", "[2001:db8::10]:2023", "VERDICT_DROP", "firewall_rules[peer]")
		omits(t, explains("tcp", "2001:db8::1", "[2001:db8::10]:2023", "VERDICT_ALLOW", m.of("20", "22")), "NO_ARP_REPLY")
		explains("tcp", "2001:db8::1", m.of("20", "22"), "VERDICT_DROP")

		gw.apply(m.network, m.forward("2023", "99"))
		explains("tcp", "2001:db8::1", "[2001:db8::10]:2023", "NO_ARP_REPLY")
	})
}

func TestAChangeReachesExactlyTheLiveIPv6FlowsItConcerns(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode6) {
		gw, a, b, x := m.start(t, m.forward("5300", "20"))
		bystander := a.countedStream(peer6+":7", x, ":7")
		in := x.udpFlow(peer6+":4000", "[2001:db8::10]:5300")
		a.receives(in.send())
		out := a.udpFlow(m.of("20", "4001"), peer6+":53")
		back := x.answering(x.receives(out.send()))
		near, far := a.session(peer6+":80", x, ":80")

		gw.apply(m.network, m.forward("5300", "21"), ruled6(
			&pb.FirewallRule{Name: "no", Direction: "egress", Action: "drop", Protocol: "both", Ports: []string{"53", "80"}}))
		moved := in.send()
		b.receives(moved)
		forbidden := []probe{out.send(), near.send()}
		control := a.send(udp, peer6+":9")
		x.receivesOnly(control, forbidden...)
		forbidden = []probe{moved, back.send(), far.send()}
		a.receivesOnly(x.answering(x.receives(control)).send(), forbidden...)

		gw.apply(m.network)
		x.receives(out.send())
		deleted := in.send()
		b.receivesOnly(x.answering(x.receives(b.send(udp, peer6+":9"))).send(), deleted)
		bystander.lostNothing()
	})
}

func TestLiveFlowsFollowAPrefixBetweenRoutedAndMasqueraded(t *testing.T) {
	gw := start6(t, routed)
	a, x := gw.host(macA).at("2001:db8:77::20"), gw.outside
	out := a.udpFlow("[2001:db8:77::20]:4000", peer6+":9")
	straightBack := x.answering(x.receives(out.send()))

	gw.apply(routed, &pb.Network{Ipv6: &pb.Ipv6{Routed: new(false)}})
	left := x.receives(out.send())
	reads(t, "the masqueraded source", left.From.Addr(), "2001:db8::10")
	forbidden := straightBack.send()
	a.receivesOnly(x.answering(left).send(), forbidden)

	gw.apply(routed)
	reads(t, "the routed source", x.receives(out.send()).From.Addr(), "2001:db8:77::20")

	gw.apply()
	forbidden = out.send()
	x.receivesOnly(a.at("10.77.0.20").controlOutward(), forbidden)
}

func TestIPv6BetweenNetworksNeedsARule(t *testing.T) {
	second := &pb.Network{Name: "second", Interface: "lan1", Subnet: "10.78.0.0/24", Ipv6: &pb.Ipv6{Prefix: "fd78::/64"}}
	gw := start6(t)
	b := gw.hostOn(gw.addLink("lan1", lateMAC), macB).at("fd78::20")
	gw.apply(masqueraded, second, ruled6(&pb.FirewallRule{Name: "vault", Direction: "internal", Protocol: "tcp", Destinations: []string{"fd78::/64"}, Ports: []string{"8200"}}))
	a := gw.host(macA).at("fd77::20")
	b.serve("B", tcp, ":8200")
	reads(t, "the source", a.call(tcp, "[fd78::20]:8200").From.Addr(), "fd77::20")
	forbidden := a.send(tcp, "[fd78::20]:22")
	b.receivesOnly(a.send(tcp, "[fd78::20]:8200"), forbidden)
}

func TestNeighbourDiscoveryAndPacketTooBigPassAClosedFirewall(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode6) {
		gw, a, _, x := m.start(t, shutBothWays, m.forward("2023", "20"), ruled6(
			&pb.FirewallRule{Name: "no-icmp-in", Direction: "ingress", Action: "drop", Protocol: "icmp"},
			&pb.FirewallRule{Name: "no-icmp-out", Direction: "egress", Action: "drop", Protocol: "icmp"},
			&pb.FirewallRule{Name: "in", Direction: "ingress", Protocol: "udp", Ports: []string{"2023"}},
			&pb.FirewallRule{Name: "out", Direction: "egress", Protocol: "udp", Ports: []string{"9"}}))

		// The gateway has to find each neighbour, and each the gateway.
		outward := a.udpFlow(m.of("20", "4000"), peer6+":9")
		left := x.receives(outward.send())
		x.sees("the gateway look for its router", func(f lab.Frame) bool { return isICMPv6(f, 135) && f.To.Addr() == ip("ff02::1:ff00:1") })
		gw.run("ip", "neighbour", "flush", "all")
		x.run("ip", "neighbour", "flush", "all")
		inward := x.udpFlow(peer6+":4001", "[2001:db8::10]:2023")
		arrived := a.receives(inward.send())

		// From a router further on, in each direction.
		x.tellsTooBig("2001:db8::1", left)
		a.hearsTooBig(m.prefix + "20")
		a.tellsTooBig(m.prefix+"20", arrived)
		x.hearsTooBig("2001:db8::10")

		// From the gateway itself, when one of its links is the narrow one.
		for link, flow := range map[string]udpFlow{"wan0": outward, "lan0": inward} {
			gw.run("ip", "link", "set", link, "mtu", "1300")
			flow.host.run("ip", "-6", "route", "flush", "cache")
			flow.host.forget()
			flow.packet.Payload = make([]byte, 1400)
			check(t, flow.host.Send(flow.packet))
			flow.host.hearsTooBig(map[string]string{"wan0": m.prefix + "20", "lan0": "2001:db8::10"}[link])
			gw.run("ip", "link", "set", link, "mtu", "1500")
		}
		x.neverSaw("a private source", fromPrivateAddress, outward.send())
	})
}

func TestPacketTooBigReachesARoutedHostWithoutItsFlow(t *testing.T) {
	gw := start6(t, routed, shutBothWays)
	a, x := gw.host(macA).at("2001:db8:77::20"), gw.outside
	forgotten := a.udpFlow("[2001:db8:77::20]:4000", peer6+":9")
	forbidden := x.answering(forgotten.packet).send()
	x.tellsTooBig("2001:db8::1", forgotten.packet)
	a.hearsTooBig("2001:db8:77::20")
	equal(t, "the count of other packets let in", len(a.seen(forbidden.is)), 0)
}

// tellsTooBig reports to a packet's sender that the path takes only 1,480 bytes.
func (h *host) tellsTooBig(from string, about lab.Packet) {
	h.t.Helper()
	check(h.t, h.Send(lab.Packet{
		Protocol: lab.ICMPv6, From: netip.AddrPortFrom(ip(from), 0), To: about.From,
		Payload: slices.Concat([]byte{2, 0, 0, 0, 0, 0, 0x05, 0xc8}, about.Marshal()),
	}))
}

// hearsTooBig waits for such a report, which must quote a packet from or to the address.
func (h *host) hearsTooBig(address string) {
	h.t.Helper()
	h.sees("packet too big, about "+address, func(f lab.Frame) bool {
		return isICMPv6(f, 2) && !bytes.Equal(f.FromMAC, h.MAC) && bytes.Contains(f.Payload, ip(address).AsSlice())
	})
}
