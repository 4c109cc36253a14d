package ruleset

import (
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// Ingress takes flows to forwards and static NATs, from any named link. From a network, that is hairpin.

var (
	stepSourceNotListed = Step{Drop, problem.SourceNotListed, "the sender is not among the forward's sources", byTranslation}
	stepNoTarget        = Step{Drop, problem.NoTarget, "its target is held by another machine, or its network is not ready", byTranslation}
)

// Picking a connection up in mid-stream would judge it by whichever end spoke first.
var refuseMidStream = rule(midStream, count(DropCounter(problem.Invalid)), reset)

func (c *compiler) ingress() {
	entry := []Rule{rule(iif.notIn(namedLinks), accept)}
	for _, f := range c.families {
		entry = append(entry, rule(f.only(), f.publicPort().in(f.forwardedSet), translatedByUs.set(), goTo("to_forward")))
	}
	entry = append(entry, c.ifStaticNATs(ipv4.daddr.in(staticPublic), translatedByUs.set(), goTo("to_static"))...)
	entry = append(entry, rule(iif.in(networkLinks), toLocalAddress, toGatewayAddress.set()))
	c.chain("ingress", hookIngress, entry...)

	c.toForward()
	c.toStatic()
	if c.namesTargets {
		c.translated()
	}

	c.chain("refuse", Hook{},
		count(DropCounter(problem.DeniedByRule)),
		rule(protocol(spec.TCP), reset),
		Rule{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}})
}

// A name among an ingress rule's destinations stands for the flow's target, which a packet shows only once it is
// translated. So if any rule has one, the rules run after DNAT, in the chain translated, with the same outcome.

func (c *compiler) toForward() {
	c.chain("admit_forward", Hook{}, jump(classes[toForward].chain), refuseMidStream)

	rules := []Rule{jump("antispoof")}
	for _, f := range c.families {
		rules = append(rules, rule(f.only(), f.publicPort().in(f.restrictedSet), jump(sourcesChain)))
	}
	if !c.namesTargets {
		rules = append(rules, jump("admit_forward"))
	}
	for _, f := range c.families {
		port := f.publicPort()
		if !c.namesTargets {
			rules = append(rules,
				rule(f.only(), port.in(f.heldSet), drop(problem.NoTarget)),
				rule(f.only(), port.tally(f.connectionsSet)))
		}
		for _, p := range portProtocols {
			rules = append(rules, rule(f.only(), protocol(p), port.load(), mappedBy(f.targetsMap), f.dnatWithPort()))
		}
	}
	if c.namesTargets {
		rules = append(rules, jump("admit_forward")) // it has no target
	}
	c.chain("to_forward", Hook{}, append(rules, drop(problem.NoTarget))...)
}

func (c *compiler) toStatic() {
	admit := jump(classes[toHost].chain)
	translate := rule(ipv4.only(), fields{ipv4.daddr}.load(), mappedBy(staticIn), Rule{ipv4.translate(expr.NATTypeDestNAT)})
	steps := []Rule{admit, translate}
	if c.namesTargets {
		slices.Reverse(steps)
	}
	c.chain("to_static", Hook{}, jump("antispoof"), steps[0], steps[1], drop(problem.NoTarget))
}

func (c *compiler) translated() {
	rules := []Rule{rule(ctStatus.has(statusConfirmed), accept), rule(translatedByUs.isSet(), goTo("admit_translated"))}
	c.chain("translated", hookTranslated, rules...)

	var isForward, tally []Rule
	for _, f := range c.families {
		port := fields{f.originalDaddr, l4proto, originalDport}
		for _, p := range portProtocols {
			isForward = append(isForward, rule(f.only(), protocol(p), port.in(f.forwardedSet), goTo("translated_forward")))
			tally = append(tally, rule(f.only(), protocol(p), port.tally(f.connectionsSet)))
		}
	}
	c.chain("admit_translated", Hook{}, append(isForward, goTo(classes[toHost].chain))...)
	c.chain("translated_forward", Hook{}, append([]Rule{jump("admit_forward")}, tally...)...)
}

func (j *judgement) ingress() Step {
	if j.spoofed() {
		return stepSpoofed
	}
	port := j.packet.Destination.Port()
	f := j.Forward
	if f == nil {
		return j.translate(toHost, netip.AddrPortFrom(j.StaticNAT.To, port))
	}
	if f.Sources != nil && !f.Sources.Contains(j.packet.Source.Addr()) {
		return stepSourceNotListed
	}
	return j.translate(toForward, netip.AddrPortFrom(f.To, f.PrivatePort(port)))
}

// translate sends the flow to its target, if the class's rules allow it.
func (j *judgement) translate(c class, target netip.AddrPort) Step {
	step := j.filterTo(target.Addr(), c)
	if step.Outcome != Allow {
		return step
	}
	if !target.Addr().IsValid() {
		return stepNoTarget
	}
	out, _ := j.routeTo(target.Addr())
	if out == 0 {
		return stepNoRoute
	}
	j.DNAT = target
	j.Out = out
	if j.From != nil && j.NetworkOn(out) == nil { // a stray route takes the hairpin out of the networks, where other rules apply too
		j.packet.Destination = target
		return j.newFlow()
	}
	j.SNAT = j.hairpinSource()
	return step
}

// Translates reports whether the policy claims the packet's destination as a public one.
func (p *Policy) Translates(packet Packet) bool {
	forward, static := p.translationOf(packet)
	return forward != nil || static != nil
}

// translationOf returns what takes the packet, if anything does. A forward comes before a static NAT.
func (p *Policy) translationOf(packet Packet) (*Forward, *StaticNAT) {
	if !p.names(packet.In) || !packet.opensFlow() {
		return nil, nil
	}
	public := packet.Destination
	if f := p.ForwardOn(spec.PublicPort{Addr: public.Addr(), Protocol: packet.Protocol, Port: public.Port()}); f != nil {
		return f, nil
	}
	return nil, p.StaticNATOn(public.Addr())
}
