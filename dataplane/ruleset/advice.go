package ruleset

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/gwagent/gwagent/internal/spec"
)

// Advice is about a rule that cannot do what its author meant.
type Advice struct {
	Rule     *spec.Rule
	HiddenBy *spec.Rule // nil for an allow that opens nothing
}

// Review finds the allows that open nothing, and the rules that one earlier rule wholly hides.
func (p *Policy) Review() (advice []Advice) {
	type finding struct {
		reached, decides bool // in a class where there is something to judge
		hiddenBy         *spec.Rule
	}
	findings := map[spec.Name]finding{}
	for c := range classes {
		rules := p.rulesOf(c)
		for i, r := range rules {
			f, reached := findings[r.Name], p.reaches(c, r)
			var earlier *spec.Rule
			if at := slices.IndexFunc(rules[:i], func(e *spec.Rule) bool { return covers(e, r) }); at >= 0 {
				earlier = rules[at]
			}
			if earlier != nil && (f.hiddenBy == nil || reached && !f.reached) {
				f.hiddenBy = earlier
			}
			f.reached, f.decides = f.reached || reached, f.decides || reached && earlier == nil
			findings[r.Name] = f
		}
	}

	for _, r := range p.Rules {
		switch f := findings[r.Name]; {
		case f.decides:
		case f.hiddenBy != nil:
			advice = append(advice, Advice{r, f.hiddenBy})
		case r.Action == spec.Allow:
			advice = append(advice, Advice{Rule: r})
		}
	}
	return advice
}

// covers reports whether a matches every packet that b does.
func covers(a, b *spec.Rule) bool {
	addresses := func(a, b spec.Ranges) bool {
		return a == nil || b != nil && a.Covers(b) || b == nil && a.Covers(spec.Everywhere)
	}
	icmp := func(a, b spec.OptionalByte) bool { return !a.Given || a == b }
	return listCovers(a.Ports, b.Ports, func(a, b spec.PortRange) bool { return a.Contains(b.First) && a.Contains(b.Last) }) &&
		listCovers(a.Protocols, b.Protocols, func(a, b spec.Protocol) bool { return a == b }) &&
		addresses(a.Sources, b.Sources) && addresses(a.Destinations, b.Destinations) &&
		icmp(a.ICMPType, b.ICMPType) && icmp(a.ICMPCode, b.ICMPCode)
}

// listCovers compares two lists, either of which means everything if it is empty.
func listCovers[T any](a, b []T, includes func(a, b T) bool) bool {
	if a == nil || b == nil {
		return a == nil
	}
	return !slices.ContainsFunc(b, func(inner T) bool {
		return !slices.ContainsFunc(a, func(outer T) bool { return includes(outer, inner) })
	})
}

// reaches reports whether the gateway carries any flow of the class that the rule matches.
func (p *Policy) reaches(c class, r *spec.Rule) bool {
	between := func(sources, destinations spec.Ranges) bool {
		return admits(r.Sources, sources) && admits(r.Destinations, destinations)
	}
	anyNetwork := func(holds func(Network, spec.Ranges) bool) bool {
		return slices.ContainsFunc(p.Networks, func(n Network) bool {
			return slices.ContainsFunc(n.Prefixes(), func(prefix netip.Prefix) bool { return holds(n, spec.RangesOf(prefix)) })
		})
	}
	switch c {
	case toForward:
		return p.reachesForward(r)
	case toHost:
		return slices.ContainsFunc(p.StaticNATs, func(s StaticNAT) bool { return between(spec.Everywhere.Of(spec.IPv4), only(s.PublicIP)) }) ||
			anyNetwork(func(n Network, own spec.Ranges) bool {
				return n.routes(own[0].From()) && between(spec.Everywhere.Of(spec.IPv6), own)
			})
	case toUplink:
		outside := r.Destinations == nil || !linkLocalRanges.Covers(r.Destinations)
		return outside && anyNetwork(func(n Network, own spec.Ranges) bool {
			return (n.Masquerade || own[0].From().Is6()) && between(own, sameFamily(own[0].From()))
		})
	case toLinkLocal:
		return anyNetwork(func(n Network, own spec.Ranges) bool {
			return n.Masquerade && own[0].From().Is4() && between(own, linkLocalRanges)
		})
	default:
		return anyNetwork(func(_ Network, own spec.Ranges) bool {
			return between(own, sameFamily(own[0].From())) || between(sameFamily(own[0].From()), own)
		})
	}
}

func (p *Policy) reachesForward(r *spec.Rule) bool {
	ports := r.Ports
	if ports == nil {
		ports = []spec.PortRange{{First: 1, Last: 65535}}
	}
	for protocol, byAddress := range p.index().forwards {
		for public, forwards := range byAddress {
			if r.Protocols != nil && !slices.Contains(r.Protocols, protocol) || !admits(r.Destinations, only(public)) {
				continue
			}
			for _, wanted := range ports {
				for _, f := range endingFrom(forwards, wanted.First) {
					if !f.PublicPorts.Overlaps(wanted) {
						break
					}
					if admits(r.Sources, sameFamily(public)) && (f.Sources == nil || admits(r.Sources, f.Sources)) {
						return true
					}
				}
			}
		}
	}
	return false
}

func only(addr netip.Addr) spec.Ranges { return spec.Ranges{netipx.IPRangeFrom(addr, addr)} }

func sameFamily(addr netip.Addr) spec.Ranges { return spec.Everywhere.Of(spec.FamilyOf(addr)) }
