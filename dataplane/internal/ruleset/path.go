package ruleset

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"

	"github.com/gwagent/gwagent/internal/spec"
)

// The packet's path:
//
//	hook         chain         sees          does                                         file
//	prerouting   ingress       first packet  judge a flow to a public port, then DNAT it  ingress.go
//	prerouting   translated    first packet  judge it only now, if a rule names a target  ingress.go
//	input        to_gateway    every packet  judge flows to the gateway itself, if asked  to_gateway.go
//	input        local         every packet  keep invalid TCP from the gateway's stack    local.go
//	input        no_socket     every packet  refuse new flows that nothing listens for    local.go
//	output       from_gateway  every packet  drop the gateway's side of a cut local flow  to_gateway.go
//	forward      transit       every packet  check the source; judge all other new flows  transit.go, egress.go, bridged.go
//	postrouting  outbound      first packet  SNAT                                         snat.go, exits.go
//	postrouting  last_look     every packet  let no private source out                    snat.go
//
// A host's accepted flows end in the chains of limits.go.
//
// Four more chains only count, to show what other tables drop: see checkpoints.go.
//
// Rules match a flow as its sender addressed it. That is why a flow to a public
// port is judged before it is routed. Every other flow keeps its destination, so it is
// judged in transit, where the links that it really uses are known. For those
// that another table translates, see foreign_dnat.go.
//
// A flow is judged once. If a later policy denies it, the agent sets DeniedMark
// on its conntrack entry, and transit drops it both ways. Deleting the entry
// would not do: the inside host's next packet would reopen it as its own.
//
// Forwards are elements of hash sets, so their number costs a packet nothing.
// Firewall rules are first-match chains, which only a flow's first packet runs.

// DeniedMark is the bit of the conntrack mark that cuts a live flow.
const DeniedMark uint32 = 0x80000000

// The NAT chains run before the usual priorities, so that another table does not take our flows; ingress has
// the first that a NAT chain can. Transit runs before other filters, so that a checkpoint can count their drops.
var (
	hookIngress     = Hook{nftables.ChainTypeNAT, *nftables.ChainHookPrerouting, *nftables.ChainPriorityConntrack + 1}
	hookTranslated  = Hook{nftables.ChainTypeFilter, *nftables.ChainHookPrerouting, *nftables.ChainPriorityNATDest + 1}
	hookToGateway   = Hook{nftables.ChainTypeFilter, *nftables.ChainHookInput, *nftables.ChainPriorityRaw - 1}
	hookFromGateway = Hook{nftables.ChainTypeFilter, *nftables.ChainHookOutput, *nftables.ChainPriorityFilter}
	hookLocal       = Hook{nftables.ChainTypeFilter, *nftables.ChainHookInput, *nftables.ChainPriorityFilter}
	hookNoSocket    = Hook{nftables.ChainTypeFilter, *nftables.ChainHookInput, *nftables.ChainPriorityNATSource + 100}
	hookTransit     = Hook{nftables.ChainTypeFilter, *nftables.ChainHookForward, *nftables.ChainPriorityRaw}
	hookOutbound    = Hook{nftables.ChainTypeNAT, *nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource - 10}
	hookLastLook    = Hook{nftables.ChainTypeFilter, *nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource + 10}
)

// SNATPriority is where the agent's table chooses a flow's source. A NAT chain that comes earlier has the first say.
var SNATPriority = hookOutbound.Priority

// Sets of links.
const (
	networkLinks = "networks"
	namedLinks   = "named" // those and the uplink
)

// compiler renders a frame: every chain but those of the firewall's rules and the forwards' sources.
type compiler struct {
	builder
	*Frame
	networks []Network // in the order of their subnets, so that reordering a spec changes nothing
	families []*family
	inside   spec.Ranges // the addresses of all networks
}

func compileFrame(frame *Frame) *Layout {
	c := &compiler{Frame: frame, networks: slices.Clone(frame.Networks), families: []*family{ipv4}}
	slices.SortFunc(c.networks, func(a, b Network) int { return a.Subnet.Addr().Compare(b.Subnet.Addr()) })
	if frame.IPv6 {
		c.families = bothFamilies
	}
	for _, n := range c.networks {
		c.inside = spec.Union(c.inside, n.Ranges)
	}

	for _, cause := range Causes {
		c.Counters = append(c.Counters, DropCounter(cause))
	}
	for _, f := range c.families {
		c.forwardSets(f)
	}
	c.linkSets()
	c.staticSets()

	c.ingress()
	c.toGateway()
	c.local()
	c.noSocket()
	c.transit()
	c.flows()
	c.foreignDNAT()
	c.antispoof()
	c.detours()
	c.egress()
	c.limits()
	c.queries()
	c.addresses()
	c.outbound()
	c.lastLook()
	c.checkpoints()
	return &c.Layout
}

// Judge follows a flow's first packet through the chains. It cannot know
// whether the sender is over its connection limit.
func (p *Policy) Judge(packet Packet, routes Routes) Verdict {
	j := p.begin(packet, routes)
	j.Forward, j.StaticNAT = p.translationOf(packet)
	switch {
	case j.Forward != nil || j.StaticNAT != nil:
		j.Step = j.ingress()
	case packet.ForeignDNAT.IsValid():
		j.Step = j.foreignDNAT()
	default:
		j.Step = j.transit()
	}
	return j.Verdict
}

// judgement is a verdict in the making. Each stage fills in what it learns, and returns the step that decides.
type judgement struct {
	*Policy
	packet Packet
	routes Routes
	Verdict
}

func (p *Policy) begin(packet Packet, routes Routes) *judgement {
	return &judgement{Policy: p, packet: packet, routes: routes, Verdict: Verdict{From: p.NetworkOn(packet.In)}}
}

// routeTo routes the packet to its destination, as it is after any translation.
func (j *judgement) routeTo(destination netip.Addr) (link Link, local bool) {
	return j.routes.Forward(j.packet.In, j.packet.Source.Addr(), destination)
}

// present returns the networks that have a link.
func (c *compiler) present() []Network {
	return slices.DeleteFunc(slices.Clone(c.networks), func(n Network) bool { return n.Link == 0 })
}

func (n Network) isIn() Rule { return iif.is(n.Link.bytes()...) }

func (c *compiler) isUplink(link field) Rule { return link.is(c.Uplink.bytes()...) }

func (c *compiler) linkSets() {
	for _, name := range []string{networkLinks, namedLinks} {
		c.set(nftables.Set{Name: name, KeyType: iif.kind, KeyByteOrder: binaryutil.NativeEndian, Size: 128})
	}
}

func (c Contents) addLinks(frame *Frame) {
	for _, n := range frame.Networks {
		if n.Link != 0 {
			c.add(networkLinks, Key(n.Link.bytes()), "")
			c.add(namedLinks, Key(n.Link.bytes()), "")
		}
	}
	if frame.Uplink != 0 {
		c.add(namedLinks, Key(frame.Uplink.bytes()), "")
	}
}
