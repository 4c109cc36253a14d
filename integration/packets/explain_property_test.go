package packets

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var explainedSpecs = flag.Int("specs", 20, "the least number of random specs that Explain is held to")

// A packetFamily is what random packets of one IP version are made of.
type packetFamily struct {
	network                  string   // as package net calls raw sockets
	outside, public, unnamed []string // the addresses beyond the uplink, on it, and beyond the unnamed link
	nowhere                  string   // an address that only the default route leads to

	// hostsOf returns the addresses of a network's hosts, given the first three octets of its subnet.
	hostsOf func(subnet string) []string

	icmp        lab.Protocol
	icmpTypes   []uint8
	icmpMessage func(kind, code uint8) []byte
}

var packetFamilies = []packetFamily{{
	network: "ip4",
	outside: []string{"198.51.100.7", "198.51.101.9", "203.0.113.1", "169.254.77.1"},
	public:  []string{"203.0.113.10", "203.0.113.11", "192.0.2.1", "192.0.2.2"},
	unnamed: []string{"10.88.1.5"},
	nowhere: "100.64.0.1",
	hostsOf: func(subnet string) []string {
		routed, _ := RoutedStems(subnet)
		return []string{subnet + "20", subnet + "21", subnet + "22", subnet + "30", subnet + "31", routed + "30"}
	},
	icmp: ICMP4, icmpTypes: []uint8{EchoRequest4, EchoRequest4, TimestampRequest, 0}, icmpMessage: ICMPMessage,
}, {
	network: "ip6",
	outside: []string{"2001:db8:ffff::7", "2001:db8:eeee::9", "2001:db8::1"},
	public:  []string{"2001:db8::10", "2001:db8::11"},
	unnamed: []string{"2001:db8:88::5"},
	nowhere: "3fff::1",
	hostsOf: func(subnet string) []string {
		stem := Stem6(subnet)
		_, routed := RoutedStems(subnet)
		return []string{stem + "20", stem + "21", stem + "22", stem + "30", stem + "31", routed + "30"}
	},
	// An echo request twice, a node information query, an echo reply and packet too big. The lab mends the checksum.
	icmp: lab.ICMPv6, icmpTypes: []uint8{128, 128, 139, 129, 2}, icmpMessage: ICMPMessage,
}}

// witness is a gateway with a mute host on each link. They answer for every
// address that a packet may be sent to, and send only what the test writes.
type witness struct {
	*Gateway
	hosts map[string]*Host // by the gateway's link
	taps  map[string]*lab.Tap
	port  uint16

	counted map[string]uint64 // after the last packet
	failed  *pb.Network       // the network that upset has made fail, if any
}

func newWitness(t *testing.T) *witness {
	gw := NewGateway(t)
	w := &witness{Gateway: gw, taps: map[string]*lab.Tap{}, hosts: map[string]*Host{
		"wan0":   gw.Outside,
		"lan0":   gw.Host(MacA),
		"lan1":   gw.HostOn(gw.AddLink("lan1", LateMAC), MacA),
		"lan2":   gw.HostOn(gw.AddLink("lan2", "02:77:ff:00:00:03"), MacA),
		"other0": gw.UnnamedHost("other0", "02:77:ff:00:01:01", "10.88.1.5"),
	}}
	Check(t, gw.Lab.AddIPv6())
	Check(t, gw.Lab.Gateway.SetSysctl("net/ipv6/icmp/ratelimit", "0"))
	for _, address := range []string{"2001:db8:88::1/64", "fe80::10/64"} {
		Check(t, gw.Lab.Gateway.AddAddress("other0", netip.MustParsePrefix(address)))
	}
	for link, h := range w.hosts {
		for _, f := range packetFamilies {
			addresses := slices.Concat(f.outside, f.public[1:], f.unnamed, []string{f.nowhere})
			for _, subnet := range DrawnSubnets {
				addresses = append(addresses, f.hostsOf(subnet)...)
			}
			for _, address := range addresses {
				_ = h.AddAddress(lab.HostLink, netip.PrefixFrom(IP(address), IP(address).BitLen())) // it may have it already
			}
		}
		Check(t, h.SetSysctl("net/ipv4/conf/all/accept_local", "1")) // the gateway may ask from one of them
		h.Run("nft", "add table inet mute; add chain inet mute in { type filter hook prerouting priority 0; policy drop; };"+
			"add rule inet mute in icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept")
		// Its check on an address that the gateway has since given up would be routed, and counted as a drop.
		h.Run("nft", "add chain inet mute out { type filter hook output priority 0; }; add rule inet mute out icmpv6 type nd-neighbor-solicit drop")
		tap, err := h.Tap()
		Check(t, err)
		t.Cleanup(func() { tap.Close() })
		w.taps[link] = tap
		Check(t, gw.Lab.Gateway.SetUp(link))
	}
	Check(t, gw.Lab.Gateway.SetSysctl("net/ipv4/icmp_ratemask", "0"))
	gw.Start()
	return w
}

// trial is one packet, and the question about it.
type trial struct {
	Probe
	family  packetFamily
	request *pb.ExplainRequest
}

// draw favours packets that the spec has something to say about.
func (w *witness) draw(d *SpecDraw) trial {
	f := packetFamilies[0]
	// Without a prefix on a link, the kernel forwards no IPv6 for the table to count.
	servesIPv6 := func(n *pb.Network) bool {
		return n.GetIpv6() != nil && w.hosts[n.GetInterface()] != nil && n != w.failed
	}
	if slices.ContainsFunc(d.Spec.GetNetworks(), servesIPv6) {
		f = OneOf(d, packetFamilies...)
	}
	senders := map[string][]string{"wan0": f.outside, "other0": f.unnamed}
	links := []string{"wan0", "wan0", "other0", OneOf(d, "lan0", "wan0")}
	private := f.hostsOf(OneOf(d, DrawnSubnets...))
	for i, n := range d.Spec.GetNetworks() {
		private = append(private, f.hostsOf(d.Subnets[i])...)
		if link := n.GetInterface(); w.hosts[link] != nil {
			senders[link] = f.hostsOf(d.Subnets[i])
			links = append(links, link, link)
		}
	}
	link := OneOf(d, links...)
	if senders[link] == nil || d.IntN(12) == 0 {
		senders[link] = slices.Concat(f.outside, f.unnamed, private)
	}
	from, to := IP(OneOf(d, senders[link]...)), IP(OneOf(d, OneOf(d, f.public, f.public, f.outside, f.outside, private, f.unnamed)...))
	if d.IntN(12) == 0 {
		to = IP(f.nowhere)
	}
	port := OneOf(d, 22, 23, 443, 65535, 1000+d.IntN(80))
	protocol := OneOf(d, TCP, TCP, TCP, UDP, UDP, UDP, f.icmp, f.icmp, Unassigned)
	publicIP := func(forward *pb.Forward) netip.Addr { return IP(cmp.Or(forward.GetPublicIp(), lab.Public.String())) }
	forwards := slices.DeleteFunc(slices.Clone(d.Spec.GetForwards()), func(forward *pb.Forward) bool { return publicIP(forward).Is4() != from.Is4() })
	if len(forwards) > 0 && d.IntN(3) == 0 {
		forward := OneOf(d, forwards...)
		first, _, _ := strings.Cut(forward.GetPublicPort(), "-")
		port, _ = strconv.Atoi(first)
		port += OneOf(d, 0, 0, 0, 4)
		to = publicIP(forward)
		protocol = OneOf(d, protocol, TCP, UDP)
	}

	p := lab.Packet{Protocol: protocol, Flags: lab.SYN, Payload: []byte(rand.Text())}
	p.From, p.To = netip.AddrPortFrom(from, 0), netip.AddrPortFrom(to, 0)
	request := &pb.ExplainRequest{Protocol: fmt.Sprint(uint8(p.Protocol)), Interface: link}
	switch p.Protocol {
	case TCP, UDP:
		w.port++
		p.From, p.To = netip.AddrPortFrom(from, 10_000+w.port), netip.AddrPortFrom(to, uint16(port))
	case f.icmp:
		kind, code := OneOf(d, f.icmpTypes...), OneOf[uint8](d, 0, 0, 1)
		p.Payload = f.icmpMessage(kind, code)
		request.IcmpType = new(uint32(kind))
		request.IcmpCode = uint32(code)
	}
	request.From, request.To = endpoint(p.From), endpoint(p.To)
	return trial{Probe{Packet: p}, f, request}
}

func endpoint(a netip.AddrPort) string {
	if a.Port() == 0 {
		return a.Addr().String()
	}
	return a.String()
}

// arrival returns the first frame that the gateway sent and that matches, and its link.
func (w *witness) arrival(match func(lab.Frame) bool) (string, lab.Frame) {
	for link, h := range w.hosts {
		if frames := h.Seen(func(f lab.Frame) bool { return !bytes.Equal(f.FromMAC, h.MAC) && match(f) }); len(frames) > 0 {
			return link, frames[0]
		}
	}
	return "", lab.Frame{}
}

// carries skips the bytes where ICMP has its checksum and identifier, which a translation may change.
func (c trial) carries(f lab.Frame) bool {
	return f.Protocol == c.Protocol && bytes.HasPrefix(f.Payload, c.Payload[:2]) && bytes.HasSuffix(f.Payload, c.Payload[8:])
}

func (w *witness) write(c trial) {
	if c.Protocol == Unassigned { // without ports, an earlier packet's flow would be its own
		Check(w.T, w.Lab.Gateway.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
	}
	link, err := w.Lab.Gateway.Netlink.LinkByName(c.request.GetInterface())
	Check(w.T, err)
	Check(w.T, w.taps[c.request.GetInterface()].Write(link.Attrs().HardwareAddr, c.Packet))
}

// writeToGateway returns once the gateway's own stack has the packet.
func (w *witness) writeToGateway(c trial) {
	if c.Protocol == TCP || c.Protocol == UDP { // a packet for a closed port may end in the table
		service, err := w.Lab.Gateway.Serve("gateway", c.Protocol.String(), c.To.String())
		Check(w.T, err)
		defer service.Close()
	}
	conn, err := w.Lab.Gateway.ListenPacket(fmt.Sprint(c.family.network, ":", uint8(c.Protocol)), "")
	Check(w.T, err)
	defer conn.Close()
	Check(w.T, conn.SetDeadline(time.Now().Add(*Patience)))
	w.write(c)
	for buffer := make([]byte, 1500); !bytes.Contains(buffer, c.Payload[8:]); {
		_, _, err := conn.ReadFrom(buffer)
		Check(w.T, err)
	}
}

// verify sends the packet, and holds the wire and the counters to the explanation.
func (w *witness) verify(c trial, e *pb.ExplainResponse) {
	t := w.T
	before := w.counted
	// The counters of the rule and of the forward can also move when something later drops the packet.
	isDrop := func(name string) bool { return !strings.Contains(name, "[") }
	moved := func(keep func(string) bool) (names []string) {
		for name, n := range w.counted {
			if keep(name) {
				names = append(names, slices.Repeat([]string{name}, int(n-before[name]))...)
			}
		}
		return names
	}
	if e.GetVerdict() == pb.Verdict_VERDICT_LOCAL {
		w.writeToGateway(c)
		w.counted = w.countsAndNoRoutes()
	} else {
		w.write(c)
		Eventually(t, "the packet arrives or is counted", func() bool {
			link, _ := w.arrival(c.carries)
			w.counted = w.countsAndNoRoutes()
			return link != "" || moved(isDrop) != nil
		})
	}

	link, frame := w.arrival(c.carries)
	Equal(t, "the cause", strings.Join(moved(isDrop), " "), e.GetReason())
	Equal(t, "the link that it left by", link, e.GetOutInterface())
	if e.GetVerdict() == pb.Verdict_VERDICT_ALLOW {
		Reads(t, "the source", frame.From.Addr(), cmp.Or(e.GetTranslatedSource(), c.From.Addr().String()))
		Reads(t, "the destination", endpoint(frame.To), cmp.Or(e.GetTranslatedDestination(), endpoint(c.To)))
	}
	for _, resource := range []string{e.GetResource(), e.GetTranslatedBy()} {
		if strings.HasPrefix(resource, "firewall_rules") || strings.HasPrefix(resource, "forwards") && link != "" {
			Equal(t, "the count of "+resource, len(moved(func(name string) bool { return name == resource })), 1)
		}
	}
	// The kernel answers only a packet whose checksum it can verify, and whose sender it has a route to.
	_, noWayBack := w.Lab.Gateway.Netlink.RouteGet(c.From.Addr().AsSlice())
	if e.GetVerdict() == pb.Verdict_VERDICT_REJECT && c.Protocol != Unassigned && noWayBack == nil {
		Eventually(t, "the sender is told", func() bool {
			link, _ := w.arrival(c.Refusal)
			return link != ""
		})
	}
}

// noRoutes finds InNoRoutes, which is the first number of its line in either file.
var noRoutes = regexp.MustCompile(`(?m)^(?:IpExt:|Ip6InNoRoutes)\s+(\d+)`)

// countsAndNoRoutes adds the kernel's own count of packets that had no route, which the table never sees.
func (w *witness) countsAndNoRoutes() map[string]uint64 {
	counts := w.Counts()
	Check(w.T, w.Lab.Gateway.Do(func() error {
		v4, err4 := os.ReadFile("/proc/thread-self/net/netstat")
		v6, err6 := os.ReadFile("/proc/thread-self/net/snmp6")
		for _, match := range noRoutes.FindAllSubmatch(slices.Concat(v4, v6), -1) {
			n, _ := strconv.ParseUint(string(match[1]), 10, 64) // it is all digits
			counts["NO_ROUTE"] += n
		}
		return errors.Join(err4, err6)
	}))
	return counts
}

// oddRoutes are what an operator may add. Each is a line of ip commands, with VERB for add or delete.
// Of the IPv4 routes that discard a packet, only throw has the kernel count it.
var oddRoutes = []string{
	"route VERB 198.51.101.0/24 via 10.88.1.5",
	"route VERB 2001:db8:eeee::/48 via 2001:db8:88::5",
	"route VERB 10.88.1.5/32 via 203.0.113.1",
	"route VERB throw 198.51.100.7/32",
	"route VERB unreachable 2001:db8:ffff::7/128",
	"route VERB throw 10.77.0.16/28\nroute VERB throw 10.79.0.16/28\nroute VERB throw 172.16.0.16/28",
	"route VERB unreachable fd77::20/123\nroute VERB unreachable fd78::20/123\nroute VERB unreachable 2001:db8:79::20/123",
	"route VERB 10.78.0.31/32 via 10.88.1.5",
	"route VERB 203.0.113.1/32 dev wan0 metric 1\nroute VERB 203.0.113.1/32 dev other0 metric 2",
	"route VERB 100.64.0.0/10 nexthop via 203.0.113.1 nexthop via 10.88.1.5",
	"route VERB 0.0.0.0/1 via 10.88.1.5\nroute VERB 128.0.0.0/1 via 10.88.1.5",
	"route VERB 2000::/3 via 2001:db8:88::5",
	"route VERB 198.51.100.0/24 via 10.88.1.5 table 9\nrule VERB iif lan0 lookup 9",
	"route VERB 198.51.100.0/23 via 10.88.1.5 table 8\nrule VERB from 10.79.0.0/24 lookup 8",
}

// upset sometimes changes the routes or makes a network fail, which no spec can do.
func (w *witness) upset(d *SpecDraw) (mend func()) {
	switch d.IntN(6) {
	case 0:
		// All but the family's nowhere can still be reached.
		const narrow = "route VERB 128.0.0.0/1 via 203.0.113.1\nroute VERB 10.0.0.0/8 via 203.0.113.1\n" +
			"route VERB 2001:db8::/32 via 2001:db8::1\nroute VERB fc00::/7 via 2001:db8::1\n"
		const defaults = "route VERB 0.0.0.0/0 via 203.0.113.1\nroute VERB ::/0 via 2001:db8::1\n"
		w.IP(strings.ReplaceAll(narrow, "VERB", "add") + strings.ReplaceAll(defaults, "VERB", "delete"))
		return func() {
			w.IP(strings.ReplaceAll(defaults, "VERB", "add") + strings.ReplaceAll(narrow, "VERB", "delete"))
		}
	case 2, 3:
		routes := strings.Join(SomeOf(d, slices.Clone(oddRoutes)...), "\n")
		w.IP(strings.ReplaceAll(routes, "VERB", "add"))
		return func() { w.IP(strings.ReplaceAll(routes, "VERB", "delete")) }
	case 1:
		i := slices.IndexFunc(d.Spec.GetNetworks(), func(n *pb.Network) bool { return w.hosts[n.GetInterface()] != nil })
		if i < 0 {
			return func() {}
		}
		overlap := d.Subnets[i] + "99/32 dev other0\n"
		failsIs := func(want bool) func(*pb.Status) bool {
			return func(s *pb.Status) bool { return (s.GetNetworks()[i].GetReason() == "SUBNET_OVERLAP") == want }
		}
		w.IP("address add " + overlap)
		w.AwaitStatus("the network fails", failsIs(true))
		w.failed = d.Spec.GetNetworks()[i]
		return func() {
			w.IP("address delete " + overlap)
			w.AwaitStatus("the network recovers", failsIs(false))
			w.failed = nil
		}
	default:
		return func() {}
	}
}

// everyOutcome lists what Explain can answer, as "family verdict direction cause". FLOW_CUT and
// CONNECTION_LIMIT are not among them, since they depend on earlier packets.
func everyOutcome() []string {
	outcomes := []string{"ip4 DROP egress LINK_LOCAL"}
	for _, outcome := range []string{
		"LOCAL", "ALLOW", "ALLOW ingress", "ALLOW egress", "ALLOW internal",
		"DROP SPOOFED", "DROP INVALID", "DROP NO_ROUTE", "DROP NETWORK_FAILED", "DROP NO_OUTBOUND",
		"DROP UNSOLICITED", "DROP ingress UNSOLICITED", "DROP SOURCE_NOT_LISTED", "DROP NO_TARGET", "DROP ingress NO_TARGET",
		"DROP ingress INGRESS_DEFAULT", "DROP egress EGRESS_DEFAULT", "DROP internal INTERNAL_DEFAULT",
		"DROP internal DEFAULT_ROUTE_ELSEWHERE", "DROP ingress NO_ROUTE",
		"DROP ingress FIREWALL_RULE", "DROP egress FIREWALL_RULE", "DROP internal FIREWALL_RULE",
		"REJECT ingress FIREWALL_RULE", "REJECT egress FIREWALL_RULE", "REJECT internal FIREWALL_RULE",
		"LOCAL local", "DROP local LOCAL_DEFAULT", "DROP local FIREWALL_RULE", "REJECT local FIREWALL_RULE",
	} {
		outcomes = append(outcomes, "ip4 "+outcome)
		if outcome != "DROP NO_OUTBOUND" { // the lab's uplink always has an IPv6 address to leave from
			outcomes = append(outcomes, "ip6 "+outcome)
		}
	}
	return outcomes
}

func outcomeOf(c trial, e *pb.ExplainResponse) string {
	verdict := strings.TrimPrefix(e.GetVerdict().String(), "VERDICT_")
	return strings.Join(strings.Fields(fmt.Sprintln(c.family.network, verdict, e.GetDirection(), e.GetReason())), " ")
}

func TestExplainAgreesWithTheKernel(t *testing.T) {
	w := newWitness(t)
	random := Seeded(t)
	unreached := everyOutcome()
	specs := 0
	for ; specs < *explainedSpecs || len(unreached) > 0; specs++ {
		if specs > *explainedSpecs+300 {
			t.Fatalf("%d specs never led to %q", specs, unreached)
		}
		for _, outcome := range w.try(DrawSpec(random), unreached, specs < *explainedSpecs) {
			if !slices.Contains(everyOutcome(), outcome) {
				t.Fatalf("everyOutcome lacks %q", outcome)
			}
			unreached = slices.DeleteFunc(unreached, func(other string) bool { return other == outcome })
		}
	}
	t.Logf("%d specs reached every outcome", specs)
}

// try applies a spec and sends random packets, and returns their outcomes. Unless
// it is to send all, it sends only those for which Explain foretells a wanted outcome.
func (w *witness) try(d *SpecDraw, wanted []string, sendAll bool) (outcomes []string) {
	for _, n := range d.Spec.GetNetworks() {
		// Or the agent would find the mute hosts on reserved addresses, and close forwards between a question and its packet.
		n.Dhcp.Probe = new(false)
	}
	for _, r := range d.Spec.GetReservations() {
		// Explain takes a routed subnet's packet to come from its router.
		isRouter := func(routed *pb.RoutedSubnet) bool { return routed.GetReservation() == r.GetName() }
		if slices.ContainsFunc(d.Spec.GetNetworks(), func(n *pb.Network) bool { return slices.ContainsFunc(n.GetRoutedSubnets(), isRouter) }) {
			r.Mac = MacA
		}
	}
	w.ApplySpec(d.Spec)
	mend := w.upset(d)
	w.Update(&pb.UpdateRequest{}) // whose pass has seen all of that
	w.counted = w.countsAndNoRoutes()

	var dropped []trial
	for range 60 {
		c := w.draw(d)
		e, err := w.API.Explain(Patiently(w.T), c.request)
		Check(w.T, err)
		if !sendAll && !slices.Contains(wanted, outcomeOf(c, e)) {
			continue
		}
		w.mustVerify(d, c, e)
		outcomes = append(outcomes, outcomeOf(c, e))
		if e.GetVerdict() == pb.Verdict_VERDICT_DROP {
			dropped = append(dropped, c)
		}
	}
	for _, c := range dropped {
		link, frame := w.arrival(func(f lab.Frame) bool { return c.carries(f) || c.Refusal(f) })
		if link != "" {
			w.T.Fatalf("%v was dropped, yet %s sent %v\nthe spec: %v", c.request, link, frame.Packet, d.Spec)
		}
	}
	for _, h := range w.hosts {
		h.Forget()
	}
	mend()
	return outcomes
}

// mustVerify ends the test at the first disagreement, and says what it was about.
func (w *witness) mustVerify(d *SpecDraw, c trial, e *pb.ExplainResponse) {
	defer func() {
		if w.T.Failed() {
			w.T.Fatalf("the packet: %v\nits explanation: %v\nthe spec: %v\nthe routes:\n%s%s", c.request, e, d.Spec,
				w.Run("ip", "route", "show", "table", "all"), w.Run("ip", "rule"))
		}
	}()
	w.verify(c, e)
}
