package ruleset

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

// This file compares rules with each other and with what the gateway carries.
// It reasons about all flows at once, where Judge takes them one at a time.

var allPorts = spec.Ports{{First: 1, Last: 65535}}

// covers reports whether a matches every packet that b does.
func (c class) covers(a, b *spec.Rule) bool {
	icmp := func(a, b spec.OptionalByte) bool { return !a.Given || a == b }
	if !icmp(a.ICMPType, b.ICMPType) || !icmp(a.ICMPCode, b.ICMPCode) || !coversProtocols(a.Protocols, b.Protocols) {
		return false
	}
	isTranslated := c == toForward || c == toHost
	return coversSide(&a.Sources, &b.Sources, false) && coversSide(&a.Destinations, &b.Destinations, isTranslated) &&
		(a.Ports == nil || b.Ports != nil && a.Ports.Covers(b.Ports))
}

// coversSide holds wherever the hosts are. If flows are translated, a listed address and a name say nothing of each other.
func coversSide(a, b *spec.Side, isTranslated bool) bool {
	if a.IsAny() || a.Listed.Covers(spec.Everywhere) {
		return true
	}
	among := func(same, other, these spec.Ranges) bool {
		return same.Covers(these) || !isTranslated && other.Covers(these)
	}
	isLeftOut := func(r *spec.Reservation) bool {
		return !a.NamesHost(r.Name.Key()) && !among(a.Named, a.Listed, spec.RangesOf(r.Network.Prefixes()...))
	}
	return !b.IsAny() && among(a.Listed, a.Named, b.Listed) && among(a.Named, a.Listed, b.Named) && !slices.ContainsFunc(b.Hosts, isLeftOut)
}

func coversProtocols(a, b []spec.Protocol) bool {
	if a == nil || b == nil {
		return a == nil
	}
	return !slices.ContainsFunc(b, func(p spec.Protocol) bool { return !slices.Contains(a, p) })
}

// reaches reports whether the gateway carries any flow of a class, other than toForward, that the rule matches.
func (p *Policy) reaches(c class, r *spec.Rule) bool {
	if c == toHost && p.reachesStaticNAT(r) {
		return true
	}
	if c == local {
		// The machine may have any address, but for a host's.
		return r.Destinations.Hosts == nil || r.Destinations.Listed != nil || r.Destinations.Named != nil
	}
	for _, n := range p.Networks {
		for _, family := range n.Families() {
			if n.reaches(family, c, r) {
				return true
			}
		}
	}
	return false
}

func (n Network) reaches(family spec.Family, c class, r *spec.Rule) bool {
	between := func(sources, destinations spec.Ranges) bool {
		return admits(r.Sources, sources) && admits(r.Destinations, destinations)
	}
	own := n.Ranges.Of(family)
	anywhere := spec.Everywhere.Of(family)
	exempt := n.NAT.Exempt.Of(family)
	goesOut := n.Masquerade || family == spec.IPv6
	switch c {
	case toHost:
		return n.routes(n.Addressing(family).Gateway) && between(anywhere, own)
	case fromExempt:
		return len(exempt) > 0 && between(exempt, own)
	case toUplink:
		beyondLinkLocal := r.Destinations.IsAny() || !linkLocalRanges.Covers(r.Destinations.Likely)
		return beyondLinkLocal && (goesOut && between(own, anywhere) || len(exempt) > 0 && between(own, exempt))
	case toLinkLocal:
		return (goesOut || len(exempt) > 0) && admits(r.Sources, own) && matchesMetadata(r, family)
	default:
		return between(own, anywhere) || between(anywhere, own)
	}
}

func (p *Policy) reachesStaticNAT(r *spec.Rule) bool {
	if p.staticByPublic.Len() == 0 || !admits(r.Sources, spec.Everywhere.Of(spec.IPv4)) {
		return false
	}
	for _, destinations := range r.Destinations.Listed {
		for range p.staticByPublic.Between(destinations.From(), destinations.To()) {
			return true
		}
	}
	if r.Destinations.HasNames() {
		for s := range p.staticByPublic.Values() {
			if namesTarget(&r.Destinations, s.Target) {
				return true
			}
		}
	}
	return r.Destinations.IsAny()
}

// namesTarget reports whether a side names the host or the network that a translation leads to.
func namesTarget(side *spec.Side, t spec.Target) bool {
	if t.Reservation != nil {
		return side.NamesHost(t.Reservation.Name.Key()) || side.Named.Contains(t.Network.Address)
	}
	return side.Likely.Contains(t.IP) && (side.Named.Contains(t.IP) || side.Hosts != nil)
}

// listsPublic reports whether a rule's destinations take all that comes to a public address.
func listsPublic(r *spec.Rule, public netip.Addr) bool {
	return r.Destinations.IsAny() || r.Destinations.Listed.Contains(public)
}

// forwardSearch finds, for one rule after another, a forward that admits some flow that the rule matches.
type forwardSearch struct {
	policy *Policy
	// Once the searches have tried as many forwards without a match as there are, it pays to
	// merge all of their sources. A rule that shares none of those then needs no search.
	misses   int
	admitted spec.Ranges
}

func (s *forwardSearch) matching(r *spec.Rule) *Forward {
	p := s.policy
	if s.admitted == nil && s.misses > p.forwards.Len() {
		s.admitted = p.admittedSources()
	}
	if s.admitted != nil && !admits(r.Sources, s.admitted) {
		return nil
	}
	ports := r.Ports
	if ports == nil {
		ports = allPorts
	}
	for public, protocol := range p.forwardedAddresses() {
		if r.Protocols != nil && !slices.Contains(r.Protocols, protocol) || !listsPublic(r, public) && !r.Destinations.HasNames() {
			continue
		}
		for _, wanted := range ports {
			for last, f := range p.forwards.From(spec.PublicPort{Addr: public, Protocol: protocol, Port: wanted.First}) {
				if last.Addr != public || last.Protocol != protocol || !f.PublicPorts.Overlaps(wanted) {
					break
				}
				if matchesForward(r, f) {
					return f
				}
				s.misses++
			}
		}
	}
	return nil
}

// admittedSources returns the addresses that any forward admits.
func (p *Policy) admittedSources() spec.Ranges {
	var all spec.Ranges
	for f := range p.forwards.Values() {
		all = append(all, f.admitted()...)
	}
	return all.Without(nil) // which merges them
}

func (f *Forward) admitted() spec.Ranges {
	if f.Sources == nil {
		return spec.Everywhere.Of(spec.FamilyOf(f.Public))
	}
	return f.Sources
}

// forwardedAddresses yields each public address and protocol that has a forward, without visiting the forwards.
func (p *Policy) forwardedAddresses() iter.Seq2[netip.Addr, spec.Protocol] {
	return func(yield func(netip.Addr, spec.Protocol) bool) {
		port, _, found := p.forwards.Ceiling(spec.PublicPort{})
		for found && yield(port.Addr, port.Protocol) {
			port, _, found = p.forwards.Ceiling(spec.PublicPort{Addr: port.Addr, Protocol: port.Protocol + 1})
		}
	}
}

// Forwards reports whether any port of a family and protocol is forwarded.
func (p *Policy) Forwards(family spec.Family, protocol spec.Protocol) bool {
	for public, forwarded := range p.forwardedAddresses() {
		if spec.FamilyOf(public) == family && forwarded == protocol {
			return true
		}
	}
	return false
}

func matchesForward(r *spec.Rule, f *Forward) bool {
	sharesProtocol := slices.ContainsFunc(f.Protocols, func(p spec.Protocol) bool { return slices.Contains(r.Protocols, p) })
	return (r.Protocols == nil || sharesProtocol) &&
		(r.Ports == nil || r.Ports.Overlaps(f.PublicPorts)) &&
		(listsPublic(r, f.Public) || namesTarget(&r.Destinations, f.Target)) &&
		admits(r.Sources, f.admitted())
}

// has reports whether f itself is among the policy's forwards.
func (p *Policy) has(f *Forward) bool { return p.forwards.Get(f.lastPort(f.Protocols[0])) == f }
