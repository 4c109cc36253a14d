package ruleset

import (
	"encoding/binary"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

var linkLocalRanges = spec.RangesOf(spec.LinkLocal)

// A class is a kind of flow that has its own list of rules, and its own outcome when none matches.
type class int

const (
	toForward class = iota
	toHost          // static NAT, or a routed prefix
	toUplink
	toLinkLocal
	internal
	classes
)

func (c class) direction() spec.Direction {
	return [classes]spec.Direction{spec.Ingress, spec.Ingress, spec.Egress, spec.Egress, spec.Internal}[c]
}

// view returns the rule as it applies to the class, or nil if it does not.
func (c class) view(r *spec.Rule) *spec.Rule {
	switch allows := r.Action == spec.Allow; {
	case r.Direction != c.direction():
		return nil
	case c == toHost && allows && r.Destinations == nil:
		return nil
	case c == toLinkLocal && !admits(r.Destinations, linkLocalRanges):
		return nil
	case c == toLinkLocal && allows:
		// A wide allow must not open the metadata service in passing.
		if r.OpensLinkLocal == nil {
			return nil
		}
		narrow := *r
		narrow.Destinations = r.OpensLinkLocal
		return &narrow
	default:
		return r
	}
}

// fallback returns why a flow that no rule matches is dropped, or nothing if it is allowed.
func (c class) fallback(defaults spec.Firewall) Cause {
	if c == toForward && defaults.Ingress == spec.Allow || c == toUplink && defaults.Egress == spec.Allow {
		return ""
	}
	return [classes]Cause{IngressDefault, Unsolicited, EgressDefault, LinkLocal, InternalDefault}[c]
}

// rulesOf returns the class's rules in the order in which they are tried.
func (p *Policy) rulesOf(c class) []*spec.Rule {
	p.rulesOnce.Do(func() {
		for _, r := range slices.SortedFunc(slices.Values(p.Rules), spec.CompareRules) {
			for c := range classes {
				if view := c.view(r); view != nil {
					p.byClass[c] = append(p.byClass[c], view)
				}
			}
		}
	})
	return p.byClass[c]
}

// admits reports whether a rule's addresses, of which none means any, include some of these.
func admits(listed, these spec.Ranges) bool { return listed == nil || listed.Overlaps(these) }

func matches(r *spec.Rule, p Packet) bool {
	byteMatches := func(b spec.OptionalByte, value uint8) bool { return !b.Given || b.Value == value }
	return (r.Protocols == nil || slices.Contains(r.Protocols, p.Protocol)) &&
		(r.Sources == nil || r.Sources.Contains(p.Source.Addr())) &&
		(r.Destinations == nil || r.Destinations.Contains(p.Destination.Addr())) &&
		(r.Ports == nil || slices.ContainsFunc(r.Ports, func(ports spec.PortRange) bool { return ports.Contains(p.Destination.Port()) })) &&
		byteMatches(r.ICMPType, p.ICMPType) && byteMatches(r.ICMPCode, p.ICMPCode)
}

// RuleCounter names the counter of a rule's hits. It is by name, so it outlasts every change but the rule's deletion.
func RuleCounter(r *spec.Rule) string { return "rule_" + string(r.Name.Key()) }

// firewallChain renders a class's rules. allow is what an allowed flow does next.
func (c *compiler) firewallChain(name string, class class, allow Rule) {
	verdicts := map[spec.Action]Rule{spec.Allow: allow, spec.Drop: drop(DeniedByRule), spec.Reject: goTo("refuse")}
	var rules []Rule
	for _, r := range c.rulesOf(class) {
		for _, match := range c.matchRule(r) {
			rules = append(rules, rule(match, count(RuleCounter(r)), verdicts[r.Action]))
		}
	}
	if cause := class.fallback(c.Firewall); cause != "" {
		allow = drop(cause)
	}
	c.chain(name, Hook{}, append(rules, allow)...)
}

// matchRule returns matches of which any one means that the rule applies.
func (c *compiler) matchRule(r *spec.Rule) []Rule {
	addresses := []Rule{nil}
	if r.Sources != nil || r.Destinations != nil {
		addresses = nil
		for _, f := range []*family{ipv4, ipv6} {
			sources, destinations := r.Sources.Of(f.version), r.Destinations.Of(f.version)
			if (r.Sources == nil || len(sources) > 0) && (r.Destinations == nil || len(destinations) > 0) {
				addresses = append(addresses, rule(f.only(), c.among(f.saddr, sources), c.among(f.daddr, destinations)))
			}
		}
	}
	if r.Protocols == nil {
		return addresses
	}

	var ports []span
	for _, p := range r.Ports {
		ports = append(ports, span{binary.BigEndian.AppendUint16(nil, p.First), binary.BigEndian.AppendUint16(nil, p.Last)})
	}
	details := rule(icmpType.isGiven(r.ICMPType), icmpCode.isGiven(r.ICMPCode), c.amongSpans(dport, ports))
	var matches []Rule
	for _, match := range addresses {
		for _, p := range r.Protocols {
			matches = append(matches, rule(match, protocol(p), details))
		}
	}
	return matches
}

func (f field) isGiven(b spec.OptionalByte) Rule {
	if !b.Given {
		return nil
	}
	return f.is(b.Value)
}
