package ruleset

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// This file asks whether a whole kind of traffic is dropped. A warning
// hangs on the answer, so wherever it is in doubt, the answer is no.

// maxForwardsSearched keeps a question about one network from costing every forward of the gateway.
const maxForwardsSearched = 1024

// Traffic is the flows from some hosts of a network to addresses that all lie the same way.
type Traffic struct {
	From                  *Network
	Sources, Destinations spec.Ranges // of one family, and not empty
	UDPPort               uint16      // 0 for any protocol and port
}

// Judge gives the verdict on one of the flows, and reports whether the table drops every one of them.
func (t Traffic) Judge(p *Policy, routes Routes) (v Verdict, allDropped bool) {
	v = p.Judge(t.sample(), routes)
	switch {
	case !v.Denies():
		return v, false
	case v.Cause == problem.NoOutbound:
		return v, !p.anyMayLeave(t.From, t.Sources) && !t.From.NAT.Exempt.Overlaps(t.Destinations)
	case v.Cause == problem.SourceNotListed:
		return v, !v.Forward.Sources.Overlaps(t.Sources)
	case v.Cause == problem.NoTarget || v.Direction == 0:
		return v, false // a link, a route or a host is missing, which the status says already
	default:
		return v, p.firewall.dropsAll(v.class, t.asRule())
	}
}

// sample avoids the first two addresses of a range, where a subnet has its own address and its router.
func (t Traffic) sample() Packet {
	const anyPort = 40000
	pick := func(rs spec.Ranges, port uint16) netip.AddrPort {
		addr := rs[0].From()
		for i := 0; i < 2 && addr != rs[0].To(); i++ {
			addr = addr.Next()
		}
		return netip.AddrPortFrom(addr, port)
	}
	return Packet{In: t.From.Link, Packet: spec.Packet{
		Protocol: spec.UDP, Source: pick(t.Sources, anyPort), Destination: pick(t.Destinations, cmp.Or(t.UDPPort, anyPort)),
	}}
}

// asRule returns a rule that matches exactly these flows.
func (t Traffic) asRule() *spec.Rule {
	r := &spec.Rule{Sources: spec.SideOf(t.Sources), Destinations: spec.SideOf(t.Destinations)}
	if t.UDPPort != 0 {
		r.Protocols = []spec.Protocol{spec.UDP}
		r.Ports = spec.Ports{{First: t.UDPPort, Last: t.UDPPort}}
	}
	return r
}

// anyMayLeave reports whether one of these hosts may go out, given that another may not.
func (p *Policy) anyMayLeave(n *Network, sources spec.Ranges) bool {
	if sources[0].From().Is6() || !n.Masquerade {
		return false
	}
	return n.NAT.Sources.Overlaps(sources) || p.hasStaticNATTo(sources)
}

func (p *Policy) hasStaticNATTo(hosts spec.Ranges) bool {
	for _, r := range hosts {
		for range p.staticByPrivate.Between(r.From(), r.To()) {
			return true
		}
	}
	return false
}

// dropsAll reports whether one rule of the class, or its default, drops all that flows matches, with no allow before it.
func (f *firewall) dropsAll(c class, flows *spec.Rule) bool {
	for _, r := range f.byClass[c] {
		if r.Action == spec.Allow && overlaps(r.views[c], flows) {
			return false
		}
		if r.Action != spec.Allow && c.covers(r.views[c], flows) {
			return true
		}
	}
	return f.fallbacks[c].Outcome != Allow
}

// overlaps reports whether a rule matches any of the flows, which name their addresses and no ICMP type.
func overlaps(r, flows *spec.Rule) bool {
	sharesProtocol := r.Protocols == nil || flows.Protocols == nil ||
		slices.ContainsFunc(flows.Protocols, func(p spec.Protocol) bool { return slices.Contains(r.Protocols, p) })
	sharesPort := r.Ports == nil || flows.Ports == nil || slices.ContainsFunc(flows.Ports, r.Ports.Overlaps)
	return sharesProtocol && sharesPort && admits(r.Sources, flows.Sources.Listed) && admits(r.Destinations, flows.Destinations.Listed)
}

// MayBeReplies reports whether an internal rule lets the destinations open flows to the sources.
func (t Traffic) MayBeReplies(p *Policy) bool {
	return !p.firewall.dropsAll(internal, &spec.Rule{Sources: spec.SideOf(t.Destinations), Destinations: spec.SideOf(t.Sources)})
}

// MayBeTranslatedReplies reports whether a forward or a static NAT may lead the destinations to the sources.
func (t Traffic) MayBeTranslatedReplies(p *Policy) bool {
	if p.forwards.Len() > maxForwardsSearched || p.hasStaticNATTo(t.Sources) {
		return true
	}
	for f := range p.forwards.Values() {
		if t.Sources.Contains(f.To) && f.admitted().Overlaps(t.Destinations) {
			return true
		}
	}
	return false
}
