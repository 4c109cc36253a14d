package ruleset

import (
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

// Change is two policies, each cut down to the forwards that the other lacks.
// Forwards never overlap, so these differ just as the whole ones do, in the table
// and for any flow to those forwards, at a cost that follows the size of the change.
type Change struct {
	Before, After *Policy
	// OnlyForwards is set if all else is known to be the same.
	OnlyForwards bool
}

// Compare returns the change from old to next.
func Compare(old, next *Policy) Change {
	s := spec.SpliceOf(old.Forwards, next.Forwards)
	gone, come := old.Forwards[s.Start:s.OldEnd], next.Forwards[s.Start:s.NextEnd]
	for len(gone) > 0 && len(come) > 0 && gone[len(gone)-1].sameOnTheWire(come[len(come)-1]) {
		gone, come = gone[:len(gone)-1], come[:len(come)-1]
	}
	return Change{old.with(unmatched(gone, come)), next.with(unmatched(come, gone)), old.sameButForForwards(next)}
}

func unmatched(these, those []*Forward) (rest []*Forward) {
	for i, f := range these {
		if f != nil && (i >= len(those) || !f.sameOnTheWire(those[i])) {
			rest = append(rest, f)
		}
	}
	return rest
}

func (f *Forward) sameOnTheWire(g *Forward) bool {
	if f == nil || g == nil {
		return f == g
	}
	return f.Public == g.Public && f.To == g.To && f.PublicPorts == g.PublicPorts && f.PrivatePorts == g.PrivatePorts &&
		slices.Equal(f.Protocols, g.Protocols) && slices.Equal(f.Sources, g.Sources)
}

func (p *Policy) with(forwards []*Forward) *Policy {
	return &Policy{Frame: p.Frame, Forwards: forwards}
}

func (p *Policy) sameButForForwards(q *Policy) bool {
	sameNetwork := func(a, b Network) bool {
		return a.Network == b.Network && a.Link == b.Link && slices.Equal(a.Pool, b.Pool) && slices.Equal(a.Draining, b.Draining)
	}
	return p.Uplink == q.Uplink && p.Primary6 == q.Primary6 && p.IPv6 == q.IPv6 && p.Firewall == q.Firewall &&
		slices.EqualFunc(p.Networks, q.Networks, sameNetwork) &&
		slices.Equal(p.Closed, q.Closed) && slices.Equal(p.StaticNATs, q.StaticNATs) && slices.Equal(p.Rules, q.Rules)
}

// Concerns reports whether one of the changed forwards takes, or took, the given public port.
func (c Change) Concerns(protocol spec.Protocol, public netip.AddrPort) bool {
	return c.Before.forwardAt(protocol, public) != nil || c.After.forwardAt(protocol, public) != nil
}

// OnePort returns the protocol and public port of the changed forwards, if they have just one between them, and else zeros.
func (c Change) OnePort() (protocol spec.Protocol, public netip.AddrPort) {
	for _, f := range slices.Concat(c.Before.Forwards, c.After.Forwards) {
		port := netip.AddrPortFrom(f.Public, f.PublicPorts.First)
		if len(f.Protocols) > 1 || f.PublicPorts.Len() > 1 || protocol != 0 && (f.Protocols[0] != protocol || port != public) {
			return 0, netip.AddrPort{}
		}
		protocol, public = f.Protocols[0], port
	}
	return protocol, public
}
