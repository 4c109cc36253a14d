package ruleset

import (
	"slices"

	"github.com/google/nftables/expr"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// Transit sees every packet that the gateway routes. It checks the source,
// passes the packets of known flows, and sends each new flow to its class of rules.

var (
	stepNoRoute       = Step{Drop, problem.NoRoute, "the gateway has no route to it", byNothing}
	stepNetworkFailed = Step{Drop, problem.NetworkFailed, "the link belongs to a network that has failed", byNothing}
	stepUnjudged      = Step{Unjudged, "", "it involves no network, so the agent does not filter it", byNothing}
	stepSpoofed       = Step{Drop, problem.Spoofed, "its source does not belong on the link that it arrives on", bySendersNetwork}
	stepTooBig        = Step{Allow, "", "packet-too-big always passes to and from a routed prefix", byNothing}
	stepInvalid       = Step{Drop, problem.Invalid, "an ICMP message of this type cannot start a flow", byNothing}
	stepUnsolicited   = Step{Drop, problem.Unsolicited, "no forward, static NAT or rule lets it in from the uplink", byNothing}
	stepSameNetwork   = Step{Allow, "", "it stays within its network", bySendersNetwork}
)

// transit's first rules pass the usual packets without a lookup.
func (c *compiler) transit() {
	var rules []Rule
	for _, link := range slices.Sorted(slices.Values(c.Closed)) {
		rules = append(rules,
			rule(iif.is(link.bytes()...), drop(problem.NetworkFailed)),
			rule(oif.is(link.bytes()...), drop(problem.NetworkFailed)))
	}
	rules = append(rules, c.ownSources(goTo("flows"))...)
	rules = append(rules, c.bridged()...)
	outside := spec.Everywhere.Without(c.inside)
	for _, f := range c.families {
		rules = append(rules, rule(c.isUplink(iif), f.only(), c.among(f.saddr, outside.Of(f.version)), goTo("flows")))
	}
	rules = append(rules,
		rule(iif.notIn(namedLinks), oif.notIn(namedLinks), accept))
	for _, n := range c.present() {
		rules = append(rules, c.fromGuarded(n).then(drop(problem.Spoofed))...)
		// The source may be behind a second router. One that is routed elsewhere is forged, and
		// would leave a conntrack entry that lets its sender "reply" to another network.
		rules = append(rules, rule(n.toItself(), routedBack, jump("same_link")))
	}
	c.chain("transit", hookTransit, append(rules, jump("antispoof"), goTo("flows"))...)

	// Replies may go direct, so conntrack can find these packets invalid. Such a packet has no status, and matches no test of it.
	c.chain("same_link", Hook{}, rule(ctStatus.has(statusDNAT), back), goTo("limits"))
}

func (c *compiler) flows() {
	rules := []Rule{
		clampMSS,
		rule(ctMark.has(DeniedMark), drop(problem.FlowCut)),
		rule(ctStatus.has(statusConfirmed), accept),
		rule(ctState.has(expr.CtStateBitRELATED), accept),
		rule(c.isUplink(oif), iif.notIn(namedLinks), goTo("from_unnamed")),
	}
	var inbound []Rule
	for _, n := range c.present() {
		rules = append(rules, rule(n.toItself(), jump("same_link")))
		// Conntrack finds one invalid if it has forgotten the flow, but IPv6 cannot do without them.
		tooBig := rule(protocol(spec.ICMPv6), icmpType.is(packetTooBig))
		rules = append(rules, c.toAny(n.untranslated()).then(tooBig, c.isUplink(iif), accept)...)
		rules = append(rules, c.fromAny(n.untranslated()).then(tooBig, c.isUplink(oif), accept)...)
		inbound = append(inbound, c.toAny(n.untranslated()).then(goTo("to_routed"))...)
		inbound = append(inbound, c.between(n.NAT.Exempt, n.Ranges).then(goTo("from_exempt"))...)
	}
	c.chain("from_uplink", Hook{}, append(inbound, drop(problem.Unsolicited))...)
	c.chain("to_routed", Hook{}, jump(classes[toHost].chain), refuseMidStream, accept)
	c.chain("from_exempt", Hook{}, jump(classes[fromExempt].chain), refuseMidStream, accept)

	rules = append(rules,
		rule(ctState.lacks(expr.CtStateBitNEW), drop(problem.Invalid)),
		rule(c.isUplink(iif), ctStatus.lacks(statusDNAT), goTo("from_uplink")),
		refuseMidStream,
		rule(ctStatus.has(statusDNAT), jump("foreign_dnat")),
		rule(c.isUplink(iif), accept),
		rule(c.isUplink(oif), goTo("egress")),
		rule(ctStatus.has(statusDNAT), iif.in(networkLinks), oif.in(networkLinks), goTo("limits")), // hairpin, judged as ingress
	)
	if c.Uplink == 0 {
		// Any unnamed link may be the uplink, which no internal rule must open.
		rules = append(rules,
			rule(iif.notIn(networkLinks), drop(problem.InternalDefault)),
			rule(oif.notIn(networkLinks), drop(problem.InternalDefault)))
	}
	c.chain("flows", Hook{}, append(rules, goTo(classes[internal].chain))...)

	// The hosts of a removed network keep sending, from what is now an unnamed
	// link, until their ARP entries lapse. Their route has gone with the network.
	c.chain("from_unnamed", Hook{}, rule(noRouteBack, drop(problem.Spoofed)), accept)
}

func (j *judgement) transit() Step {
	step, decided := j.checkPath()
	if decided {
		return step
	}
	return j.newFlow()
}

// checkPath routes the packet, and decides it if its links and its source are enough for that.
func (j *judgement) checkPath() (step Step, decided bool) {
	in := j.packet.In
	out, local := j.routeTo(j.packet.Destination.Addr())
	if local {
		return j.toGateway(), true
	}
	j.Out = out

	switch {
	case out == 0:
		return stepNoRoute, true
	case slices.Contains(j.Closed, in) || slices.Contains(j.Closed, out):
		return stepNetworkFailed, true
	case !j.names(in) && !j.names(out):
		return stepUnjudged, true
	case out == in && j.From != nil && !j.DNAT.IsValid() && (!j.spoofed() || j.isRoutedBack()):
		return stepSameNetwork, true
	case j.spoofed():
		return stepSpoofed, true
	case out == j.Uplink && !j.names(in):
		return j.fromUnnamed(), true
	default:
		return Step{}, false
	}
}

// newFlow judges a packet that has passed checkPath.
func (j *judgement) newFlow() Step {
	in := j.packet.In
	out := j.Out
	switch {
	case j.isTooBigOfRoutedPrefix():
		return stepTooBig
	case !j.packet.opensFlow():
		return stepInvalid
	case in == j.Uplink && j.toRoutedPrefix():
		return j.filter(toHost)
	case in == j.Uplink && j.isFromExempt():
		return j.filter(fromExempt)
	case in == j.Uplink:
		return stepUnsolicited
	case out == j.Uplink:
		return j.egress()
	case j.Uplink == 0 && (j.From == nil || j.NetworkOn(out) == nil):
		return stepInternalDefault
	default:
		return j.orDetour(j.filter(internal))
	}
}

func (j *judgement) fromUnnamed() Step {
	if !j.isRoutedBack() {
		return stepSpoofed
	}
	return stepUnjudged
}

func (j *judgement) isRoutedBack() bool {
	back, _ := j.routes.Route(j.packet.Source.Addr())
	return back == j.packet.In
}

func (j *judgement) toRoutedPrefix() bool {
	return slices.ContainsFunc(j.Networks, func(n Network) bool { return n.Link != 0 && n.routes(j.packet.Destination.Addr()) })
}

func (j *judgement) isFromExempt() bool {
	return slices.ContainsFunc(j.Networks, func(n Network) bool {
		return n.Link != 0 && n.Contains(j.packet.Destination.Addr()) && n.NAT.Exempt.Contains(j.packet.Source.Addr())
	})
}

func (j *judgement) isTooBigOfRoutedPrefix() bool {
	if j.packet.Protocol != spec.ICMPv6 || j.packet.ICMPType != packetTooBig {
		return false
	}
	inbound := j.packet.In == j.Uplink && j.toRoutedPrefix()
	outbound := j.Out == j.Uplink && j.From != nil && j.From.routes(j.packet.Source.Addr())
	return inbound || outbound
}

func (n Network) toItself() Rule { return rule(n.isIn(), oif.is(n.Link.bytes()...)) }
