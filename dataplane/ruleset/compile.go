package ruleset

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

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
// Firewall rules are first-match chains, which only a flow's first packet runs.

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
	networks = "networks"
	named    = "named" // those and the uplink
)

type compiler struct {
	*Policy
	networks []Network // in the order of their subnets, so that reordering a spec changes nothing
	families []*family

	table   Table
	defined map[string]bool // the names of its sets
}

func newCompiler(p *Policy) *compiler {
	c := &compiler{Policy: p, families: []*family{ipv4}, defined: map[string]bool{}}
	c.networks = slices.SortedFunc(slices.Values(p.Networks), func(a, b Network) int { return a.Subnet.Addr().Compare(b.Subnet.Addr()) })
	if p.IPv6 {
		c.families = append(c.families, ipv6)
	}
	for _, f := range c.families {
		c.forwardSets(f)
	}
	return c
}

// CompileForwards renders just the sets that hold the forwards.
func CompileForwards(p *Policy) *Table { return &newCompiler(p).table }

// Compile renders the whole table.
func Compile(p *Policy) *Table {
	c := newCompiler(p)
	for _, cause := range Causes {
		c.table.Counters = append(c.table.Counters, cause.Counter())
	}
	for _, r := range p.Rules {
		c.table.Counters = append(c.table.Counters, RuleCounter(r))
	}
	c.linkSets()
	c.staticSets()

	c.ingress()
	c.local()
	c.transit()
	c.flows()
	c.antispoof()
	c.egress()
	c.outbound()
	c.lastLook()
	return &c.table
}

func (c *compiler) chain(name string, hook Hook, rules ...Rule) {
	c.table.Chains = append(c.table.Chains, Chain{name, hook, rules})
}

func (c *compiler) set(definition nftables.Set) Elements { return c.roomySet(definition, 0) }

func (c *compiler) roomySet(definition nftables.Set, room int) Elements {
	s := &Set{Set: definition, Elements: make(Elements, room)}
	c.table.Sets, c.defined[s.Name] = append(c.table.Sets, s), true
	return s.Elements
}

// present returns the networks that have a link.
func (c *compiler) present() []Network {
	return slices.DeleteFunc(slices.Clone(c.networks), func(n Network) bool { return n.Link == 0 })
}

func (c *compiler) prefixes() (all []netip.Prefix) {
	for _, n := range c.networks {
		all = append(all, n.Prefixes()...)
	}
	return all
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
	add(networks, private...)
	add(named, append(private, c.Uplink)...)
}

func (c *compiler) isUplink(link field) Rule { return link.is(c.Uplink.bytes()...) }

// ingress takes flows to public ports from any named link: from a network, that is hairpin.
func (c *compiler) ingress() {
	entry := []Rule{rule(iif.notIn(named), accept)}
	admit := []Rule{jump("antispoof")}
	translate := []Rule{refuseMidStream}
	var sources []Rule
	for _, f := range c.families {
		port := f.publicPort()
		entry = append(entry, rule(f.only(), port.in(f.forwarded()), goTo("to_forward")))
		admit = append(admit, rule(f.only(), port.in(f.restricted()), jump("check_sources")))
		translate = append(translate, rule(f.only(), port.in(f.held()), drop(NoTarget)), rule(f.only(), port.tally(f.connections())))
		for _, p := range portProtocols {
			sources = append(sources, rule(f.only(), protocol(p), f.sourceKey().in(f.sources(p)), back))
			translate = append(translate, rule(f.only(), protocol(p), port.load(), mappedBy(f.targets()), f.dnatWithPort()))
		}
	}
	c.chain("ingress", hookIngress, append(entry, c.ifStaticNATs(ipv4.daddr.in(staticPublic), goTo("to_static"))...)...)

	c.chain("to_forward", Hook{}, append(admit, goTo("forward_rules"))...)
	c.chain("check_sources", Hook{}, append(sources, drop(SourceNotListed))...)
	c.firewallChain("forward_rules", toForward, goTo("translate"))
	c.chain("translate", Hook{}, append(translate, drop(NoTarget))...)

	c.chain("to_static", Hook{},
		jump("antispoof"),
		jump("host_rules"),
		rule(ipv4.only(), fields{ipv4.daddr}.load(), mappedBy(staticIn), Rule{ipv4.translate(expr.NATTypeDestNAT)}),
		drop(NoTarget))
	c.firewallChain("host_rules", toHost, back)

	c.chain("refuse", Hook{},
		count(DeniedByRule.Counter()),
		rule(protocol(spec.TCP), reset),
		Rule{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}})
}

// Picking a connection up in mid-stream would judge it by whichever end spoke first.
var refuseMidStream = rule(midStream, count(Invalid.Counter()), reset)

// local exists because an out-of-window segment is not translated, so it
// reaches the gateway's own stack, which would reset a good connection.
func (c *compiler) local() {
	c.chain("local", hookLocal,
		rule(ctState.has(expr.CtStateBitINVALID), protocol(spec.TCP), iif.in(named), drop(Invalid)))
}

// transit checks every packet's source. Its first rules pass the usual ones without a lookup.
func (c *compiler) transit() {
	var rules []Rule
	for _, link := range slices.Sorted(slices.Values(c.Closed)) {
		rules = append(rules, rule(iif.is(link.bytes()...), drop(NetworkFailed)), rule(oif.is(link.bytes()...), drop(NetworkFailed)))
	}
	rules = append(rules, c.ownSources(goTo("flows"))...)
	outside := spec.Everywhere.Without(spec.RangesOf(c.prefixes()...))
	for _, f := range c.families {
		rules = append(rules, rule(c.isUplink(iif), f.only(), c.among(f.saddr, outside.Of(f.version)), goTo("flows")))
	}
	c.chain("transit", hookTransit, append(rules, rule(iif.notIn(named), oif.notIn(named), accept), jump("antispoof"), goTo("flows"))...)
}

// flows passes the packets of known flows, and sends new ones to be judged.
func (c *compiler) flows() {
	rules := []Rule{
		clampMSS,
		rule(ctMark.has(DeniedMark), drop(FlowCut)),
		rule(ctStatus.has(statusConfirmed), accept),
		rule(ctState.has(expr.CtStateBitRELATED), accept),
		rule(c.isUplink(oif), iif.notIn(named), goTo("from_unnamed")),
	}
	var inbound []Rule
	for _, n := range c.present() {
		if n.IPv6 != nil && n.IPv6.Routed {
			// Conntrack finds one invalid if it has forgotten the flow, but IPv6 cannot do without them.
			tooBig := rule(protocol(spec.ICMPv6), icmpType.is(packetTooBig))
			rules = append(rules,
				rule(to(n.IPv6.Prefix), tooBig, c.isUplink(iif), accept), rule(from(n.IPv6.Prefix), tooBig, c.isUplink(oif), accept))
			inbound = append(inbound, rule(to(n.IPv6.Prefix), goTo("to_routed")))
		}
	}
	c.chain("from_uplink", Hook{}, append(inbound, drop(Unsolicited))...)
	c.chain("to_routed", Hook{}, jump("host_rules"), refuseMidStream, accept)

	rules = append(rules,
		rule(ctState.lacks(expr.CtStateBitNEW), drop(Invalid)),
		rule(c.isUplink(iif), ctStatus.lacks(statusDNAT), goTo("from_uplink")),
		refuseMidStream,
		rule(c.isUplink(iif), accept),
		rule(c.isUplink(oif), goTo("egress")),
		rule(ctStatus.has(statusDNAT), iif.in(networks), oif.in(networks), accept), // hairpin, judged as ingress
	)
	for _, n := range c.present() {
		rules = append(rules, rule(n.toItself(), accept))
	}
	if c.Uplink == 0 {
		// Any unnamed link may be the uplink, which no internal rule must open.
		rules = append(rules, rule(iif.notIn(networks), drop(InternalDefault)), rule(oif.notIn(networks), drop(InternalDefault)))
	}
	c.chain("flows", Hook{}, append(rules, goTo("internal_rules"))...)
	c.firewallChain("internal_rules", internal, accept)

	// The hosts of a removed network keep sending, from what is now an unnamed
	// link, until their ARP entries lapse. Their route has gone with the network.
	c.chain("from_unnamed", Hook{}, rule(noRouteBack, drop(Spoofed)), accept)
}

func (n Network) toItself() Rule { return rule(iif.is(n.Link.bytes()...), oif.is(n.Link.bytes()...)) }

func (c *compiler) ownSources(verdict Rule) (rules []Rule) {
	for _, n := range c.present() {
		for _, prefix := range n.Prefixes() {
			rules = append(rules, rule(iif.is(n.Link.bytes()...), from(prefix), verdict))
		}
	}
	return rules
}

// antispoof lets a network use only its own addresses, and nobody else use them.
func (c *compiler) antispoof() {
	rules := append(c.ownSources(back), rule(iif.in(networks), drop(Spoofed)))
	for _, prefix := range c.prefixes() {
		rules = append(rules, rule(from(prefix), drop(Spoofed)))
	}
	c.chain("antispoof", Hook{}, rules...)
}
