package ruleset

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"

	"github.com/gwagent/gwagent/internal/spec"
)

// The packet's path:
//
//	prerouting   ingress    first packet  judge a flow to a public port, then DNAT it
//	input        local      every packet  keep invalid TCP from the gateway's own stack
//	forward      transit    every packet  check the source; judge all other new flows
//	postrouting  outbound   first packet  SNAT
//	postrouting  last_look  every packet  let no private source out
//
// Rules match a flow as its sender addressed it. That is why a flow to a public
// port is judged before DNAT. Every other flow keeps its destination, so it is
// judged in transit, where the links that it really uses are known.
//
// A flow is judged once. If a later policy denies it, the agent sets DeniedMark
// on its conntrack entry, and transit drops it both ways. Deleting the entry
// would not do: the inside host's next packet would reopen it as its own.
//
// Forwards are elements of hash sets, so their number costs a packet nothing.

// DeniedMark is the bit of the conntrack mark that cuts a live flow.
const DeniedMark uint32 = 0x80000000

// The NAT chains run just before the usual priorities, so that a catch-all
// masquerade in another table does not take our flows.
var (
	hookIngress  = Hook{nftables.ChainTypeNAT, *nftables.ChainHookPrerouting, *nftables.ChainPriorityNATDest - 10}
	hookLocal    = Hook{nftables.ChainTypeFilter, *nftables.ChainHookInput, *nftables.ChainPriorityFilter}
	hookTransit  = Hook{nftables.ChainTypeFilter, *nftables.ChainHookForward, *nftables.ChainPriorityFilter}
	hookOutbound = Hook{nftables.ChainTypeNAT, *nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource - 10}
	hookLastLook = Hook{nftables.ChainTypeFilter, *nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource + 10}
)

// Sets of links.
const (
	uplink   = "uplink"
	networks = "networks"
	named    = "named" // both of the above
)

// linkLocal holds the cloud's metadata service, which trusts the gateway's address.
var linkLocal = netip.MustParsePrefix("169.254.0.0/16")

// Compile renders the whole table.
func Compile(p *Policy) *Table { return compile(p, p.Forwards) }

// CompileChange renders the tables of two policies, leaving out the elements of
// forwards that both have. What remains differs just as the whole tables do, at
// a cost that follows the size of the change.
func CompileChange(old, next *Policy) (before, after *Table) {
	gone, come := old.Forwards, next.Forwards
	for len(gone) > 0 && len(come) > 0 && gone[len(gone)-1].sameOnTheWire(come[len(come)-1]) {
		gone, come = gone[:len(gone)-1], come[:len(come)-1]
	}
	unmatched := func(these, those []Forward) (rest []Forward) {
		for i, f := range these {
			if i >= len(those) || !f.sameOnTheWire(those[i]) {
				rest = append(rest, f)
			}
		}
		return rest
	}
	return compile(old, unmatched(gone, come)), compile(next, unmatched(come, gone))
}

type compiler struct {
	*Policy
	table    Table
	families []*family
}

func compile(p *Policy, forwards []Forward) *Table {
	// In the order of their subnets, so that reordering a spec changes nothing.
	sorted := slices.SortedFunc(slices.Values(p.Networks), func(a, b Network) int {
		return cmp.Compare(a.Subnet.String(), b.Subnet.String())
	})
	c := &compiler{
		Policy:   &Policy{Uplink: p.Uplink, Primary: p.Primary, Networks: sorted},
		families: []*family{ipv4},
	}
	for _, cause := range Causes {
		c.table.Counters = append(c.table.Counters, cause.counter())
	}
	c.linkSets()
	for _, f := range c.families {
		c.forwardSets(f, forwards)
	}

	c.ingress()
	c.local()
	c.transit()
	c.antispoof()
	c.egress()
	c.outbound()
	c.lastLook()
	return &c.table
}

func (c *compiler) chain(name string, hook Hook, rules ...Rule) {
	c.table.Chains = append(c.table.Chains, Chain{name, hook, rules})
}

func (c *compiler) set(definition nftables.Set) Elements {
	s := &Set{Set: definition, Elements: Elements{}}
	c.table.Sets = append(c.table.Sets, s)
	return s.Elements
}

func (c *compiler) linkSets() {
	add := func(name string, links ...Link) {
		set := c.set(nftables.Set{Name: name, KeyType: iif.kind, KeyByteOrder: binaryutil.NativeEndian, Size: 128})
		for _, link := range links {
			if link != 0 {
				set[Key(link.bytes())] = ""
			}
		}
	}
	var private []Link
	for _, n := range c.Networks {
		private = append(private, n.Link)
	}
	add(uplink, c.Uplink)
	add(networks, private...)
	add(named, append(private, c.Uplink)...)
}

// ingress takes flows to public ports from any named link: from a network, that is hairpin.
func (c *compiler) ingress() {
	entry := []Rule{rule(iif.notIn(named), accept)}
	admit := []Rule{jump("antispoof")}
	var sources, translate []Rule
	for _, f := range c.families {
		entry = append(entry, rule(f.only(), f.publicPort().in(f.forwarded()), goTo("to_forward")))
		admit = append(admit, rule(f.only(), f.publicPort().in(f.restricted()), jump("check_sources")))
		for _, p := range portProtocols {
			sources = append(sources, rule(f.only(), protocol(p), f.sourceKey().in(f.sources(p)), back))
			translate = append(translate,
				rule(f.only(), protocol(p), f.publicPort().load(), mappedBy(f.targets()), f.dnatWithPort()))
		}
	}
	c.chain("ingress", hookIngress, entry...)
	c.chain("to_forward", Hook{}, append(admit, goTo("translate"))...)
	c.chain("check_sources", Hook{}, append(sources, drop(SourceNotListed))...)
	c.chain("translate", Hook{}, append(translate, drop(NoTarget))...)
}

// local exists because an out-of-window segment is not translated, so it
// reaches the gateway's own stack, which would reset a good connection.
func (c *compiler) local() {
	c.chain("local", hookLocal,
		rule(ctState.has(expr.CtStateBitINVALID), protocol(spec.TCP), iif.in(named), drop(Invalid)))
}

func (c *compiler) transit() {
	rules := []Rule{
		rule(iif.notIn(named), oif.notIn(named), accept),
		jump("antispoof"),
		clampMSS,
		rule(ctMark.has(DeniedMark), drop(FlowCut)),
		rule(ctStatus.has(statusConfirmed), accept),
		rule(ctState.has(expr.CtStateBitRELATED), accept),
		rule(iif.notIn(named), oif.in(uplink), goTo("from_unnamed")),
		rule(ctState.lacks(expr.CtStateBitNEW), drop(Invalid)),
		rule(iif.in(uplink), ctStatus.lacks(statusDNAT), drop(Unsolicited)),
		// Picking up a connection in mid-stream would judge it by whichever end spoke first.
		rule(midStream, count(Invalid.counter()), reset),
		rule(iif.in(uplink), accept),
		rule(oif.in(uplink), goTo("egress")),
		rule(ctStatus.has(statusDNAT), iif.in(networks), oif.in(networks), accept), // hairpin, judged as ingress
	}
	for _, n := range c.present() {
		rules = append(rules, rule(n.toItself(), accept))
	}
	c.chain("transit", hookTransit, append(rules, drop(InternalDefault))...)

	// The hosts of a removed network keep sending, from what is now an unnamed
	// link, until their ARP entries lapse. Their route has gone with the network.
	c.chain("from_unnamed", Hook{}, rule(noRouteBack, drop(Spoofed)), accept)
}

func (n Network) toItself() Rule { return rule(iif.is(n.Link.bytes()...), oif.is(n.Link.bytes()...)) }

// antispoof lets a network use only its own addresses, and nobody else use them.
func (c *compiler) antispoof() {
	var rules []Rule
	for _, n := range c.present() {
		rules = append(rules, rule(iif.is(n.Link.bytes()...), from(n.Subnet), back))
	}
	rules = append(rules, rule(iif.in(networks), drop(Spoofed)))
	for _, n := range c.Networks {
		rules = append(rules, rule(from(n.Subnet), drop(Spoofed)))
	}
	c.chain("antispoof", Hook{}, rules...)
}

func (c *compiler) egress() {
	var rules []Rule
	for _, n := range c.Networks {
		// While a network's link is away, the default route would take its traffic.
		rules = append(rules, rule(to(n.Subnet), drop(NoTarget)))
		if !c.goesOut(n) {
			rules = append(rules, rule(from(n.Subnet), drop(NoOutbound)))
		}
	}
	c.chain("egress", Hook{}, append(rules, rule(to(linkLocal), drop(LinkLocal)), accept)...)
}

func (p *Policy) goesOut(n Network) bool { return n.Masquerade && p.Primary.IsValid() }

// outbound names its addresses: "masquerade" could pick one that the agent
// added, and forgets every flow when the link flaps.
func (c *compiler) outbound() {
	var rules []Rule
	for _, n := range c.present() {
		// Within one network, a hairpin's reply has to come back through the gateway.
		rules = append(rules, rule(ctStatus.has(statusDNAT), n.toItself(), from(n.Subnet), snatTo(n.Address)))
	}
	rules = append(rules, rule(oif.notIn(uplink), accept), rule(iif.notIn(networks), accept))
	for _, n := range c.Networks {
		if c.goesOut(n) {
			rules = append(rules, rule(from(n.Subnet), snatTo(c.Primary)))
		}
	}
	c.chain("outbound", hookOutbound, rules...)
}

// lastLook catches flows that were judged for one link and are now routed to
// the uplink, and flows that began while the table was missing.
func (c *compiler) lastLook() {
	rules := []Rule{
		rule(oif.notIn(uplink), accept),
		rule(iif.in(uplink), drop(Unsolicited)),
	}
	for _, n := range c.Networks {
		rules = append(rules, rule(from(n.Subnet), iif.in(networks), drop(NoOutbound)))
	}
	c.chain("last_look", hookLastLook, rules...)
}
