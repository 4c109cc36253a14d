package ruleset

import (
	"slices"

	"github.com/google/nftables/expr"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// The chain to_gateway judges flows to the gateway itself. It exists only if the spec has something to say about them.

var (
	stepLocal     = Step{Local, "", "it is for the gateway itself: no forward or static NAT takes it", byNothing}
	stepEssential = Step{Local, "", "the gateway cannot do without it, so no local rule applies", byNothing}
)

// An essential is a kind of packet that passes whatever the local rules say.
type essential struct {
	family      spec.Family
	protocol    spec.Protocol
	first, last uint16 // destination ports, or ICMP types
}

var essentials = []essential{
	{spec.IPv4, spec.UDP, 67, 68},      // DHCP, to the agent and to the machine's own client
	{spec.IPv6, spec.UDP, 546, 547},    // likewise
	{spec.IPv4, spec.ICMP, 3, 3},       // destination unreachable
	{spec.IPv4, spec.ICMP, 11, 12},     // time exceeded, and parameter problem
	{spec.IPv6, spec.ICMPv6, 1, 4},     // errors
	{spec.IPv6, spec.ICMPv6, 130, 137}, // MLD, and neighbour discovery
	{spec.IPv6, spec.ICMPv6, 143, 143}, // MLDv2
}

func (e essential) test() Rule {
	detail := icmpType.between([]byte{byte(e.first)}, []byte{byte(e.last)})
	if e.protocol == spec.UDP {
		detail = dport.inPorts(spec.PortRange{First: e.first, Last: e.last})
	}
	return rule(families[e.family].only(), protocol(e.protocol), detail)
}

func (e essential) matches(p Packet) bool {
	detail := uint16(p.ICMPType)
	if e.protocol == spec.UDP {
		detail = p.Destination.Port()
	}
	return spec.FamilyOf(p.Destination.Addr()) == e.family && p.Protocol == e.protocol && e.first <= detail && detail <= e.last
}

func (c *compiler) toGateway() {
	rules := c.fromPeer()
	for _, n := range c.present() {
		rules = append(rules, c.fromGuarded(n).then(jump("claimed_sources"))...)
	}
	if c.filtersLocal {
		rules = append(rules, c.localFilter()...)
		c.chain("from_gateway", hookFromGateway, rule(ctMark.has(DeniedMark), drop(problem.FlowCut)))
		// Or a host could send from an address outside, and pass the rules that are meant for that.
		c.chain("routed_sources", Hook{}, append(c.ownSources(back), rule(noRouteBack, drop(problem.Spoofed)))...)
	}
	if rules == nil {
		return
	}
	c.chain("to_gateway", hookToGateway, rules...)

	// Unlike antispoof, it passes a source that is no network's: a link-local one, or one that the system has on the link.
	c.chain("claimed_sources", Hook{}, append(c.ownSources(back), c.fromAny(c.inside).then(drop(problem.Spoofed))...)...)
}

// loopback has this index in every network namespace.
const loopback Link = 1

func (c *compiler) localFilter() []Rule {
	rules := []Rule{
		rule(iif.is(loopback.bytes()...), accept),
		rule(ctMark.has(DeniedMark), drop(problem.FlowCut)),
		rule(ctStatus.has(statusConfirmed), jump("claimed_sources")),
		rule(ctStatus.has(statusConfirmed), accept),
		rule(ctState.has(expr.CtStateBitRELATED), accept),
	}
	for _, e := range essentials {
		rules = append(rules, rule(e.test(), accept))
	}
	for _, n := range c.present() {
		queries := c.toAny(n.dnsServers()).after(n.isIn())
		queries = append(queries, c.between(n.DNS.Clients, n.dnsServers()).after(iif.compare(expr.CmpOpNeq, c.Uplink.bytes()))...)
		for _, p := range portProtocols {
			rules = append(rules, queries.after(protocol(p), dport.is(0, DNSPort)).then(accept)...)
		}
	}
	return append(rules, jump("claimed_sources"), rule(iif.in(networkLinks), jump("routed_sources")), goTo(classes[local].chain))
}

// JudgeLocal is Judge for a live flow that ends on the gateway, even if a new one would be translated.
func (p *Policy) JudgeLocal(packet Packet) Verdict {
	j := p.begin(packet, nil)
	j.Step = j.toGateway()
	return j.Verdict
}

func (j *judgement) toGateway() Step {
	if step, decided := j.fromPeer(); decided {
		return step
	}
	isEssential := func(e essential) bool { return e.matches(j.packet) }
	switch {
	case !j.filtersLocal:
		return stepLocal
	case slices.ContainsFunc(essentials, isEssential), slices.ContainsFunc(j.Networks, j.isQueryTo):
		return stepEssential
	case j.spoofed() && (j.Inside(j.packet.Source.Addr()) || j.isRoutedElsewhere()):
		return stepSpoofed
	}
	step := j.filter(local)
	if step.Outcome == Allow {
		step.Outcome = Local
	}
	return step
}

// isRoutedElsewhere is false for a live flow, whose link is only known by its source.
func (j *judgement) isRoutedElsewhere() bool {
	if j.routes == nil {
		return false
	}
	link, isLocal := j.routes.Route(j.packet.Source.Addr())
	return !isLocal && link != j.packet.In
}

// isQueryTo reports whether the packet is for the agent's DNS of a network, on a link where that is served.
func (j *judgement) isQueryTo(n Network) bool {
	p := j.packet
	isQuery := slices.Contains(portProtocols, p.Protocol) && p.Destination.Port() == DNSPort && n.dnsServers().Contains(p.Destination.Addr())
	isClient := p.In != j.Uplink && n.DNS.Clients.Contains(p.Source.Addr())
	return isQuery && n.Link != 0 && (p.In == n.Link || isClient)
}
