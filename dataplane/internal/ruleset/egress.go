package ruleset

import (
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// Egress judges new flows from a network to the uplink.

var stepNoOutbound = Step{
	Drop, problem.NoOutbound, "the sender may not go out (masquerade, nat.sources), or has no public address to leave from", bySendersNetwork,
}

func (c *compiler) egress() {
	// While a network's link is away, the default route would take its traffic.
	rules := c.toAny(c.inside).then(drop(problem.NoTarget))
	rules = append(rules, jump("may_leave"))
	rules = append(rules, c.toMetadata(goTo(classes[toLinkLocal].chain))...)
	c.chain("egress", Hook{}, append(rules, goTo(classes[toUplink].chain))...)

	mayLeave := c.ifStaticNATs(ipv4.saddr.in(staticPrivate), back)
	for _, n := range c.networks {
		if len(n.Pool) > 0 {
			mayLeave = append(mayLeave, rule(ipv4.only(), c.among(ipv4.saddr, n.NAT.Sources), back))
		}
		if c.CanLeaveOverIPv6(n.Network) {
			mayLeave = append(mayLeave, c.fromAny(n.Ranges.Of(spec.IPv6)).then(back)...)
		}
		mayLeave = append(mayLeave, c.toExempt(n).then(back)...)
	}
	c.chain("may_leave", Hook{}, append(mayLeave, drop(problem.NoOutbound))...)
}

// CanLeaveOverIPv6 reports whether the network's prefix is routed, or has an address to be masqueraded to.
func (f *Frame) CanLeaveOverIPv6(n *spec.Network) bool {
	return n.IPv6 != nil && (n.IPv6.Routed || f.Primary6.IsValid())
}

// toExempt matches what a network's hosts send to the peers that see their own addresses.
func (c *compiler) toExempt(n Network) tests { return c.between(n.Ranges, n.NAT.Exempt) }

func (j *judgement) egress() Step {
	source := j.packet.Source.Addr()
	destination := j.packet.Destination.Addr()
	isExempt := j.From.NAT.Exempt.Contains(destination)
	if j.From.Masquerade && !isExempt {
		j.StaticNAT = j.StaticNATTo(source)
	}
	class := toUplink
	if j.packet.isToMetadata() {
		class = toLinkLocal
	}

	if j.Inside(destination) {
		return stepNoTarget
	}
	if isExempt || j.From.routes(source) {
		return j.filter(class)
	}
	public := j.publicSource()
	if !public.IsValid() {
		return stepNoOutbound
	}
	step := j.filter(class)
	if step.Outcome == Allow {
		j.SNAT = public
	}
	return step
}
