package plan

import (
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// joinPair has masqueraded prefixes leave from a floating address, which both gateways choose alike.
func (l *Links) joinPair(pair ruleset.Pair) {
	l.frame.Pair = pair
	if !pair.Exists() {
		return
	}
	var floating []Assigned
	for _, prefix := range l.gateway.Uplink().Addresses {
		if prefix.Addr().Is6() && l.onUplink[prefix.Addr()] {
			floating = append(floating, Assigned{Address: Address{Prefix: prefix}})
		}
	}
	if len(floating) > 0 {
		l.frame.Primary6 = slices.MinFunc(floating, compareAsPrimary6).Prefix.Addr()
	}
}

// FloatingConflicts returns a violation for each address that is to float, but is one of the two machines' own.
func FloatingConflicts(g *spec.Gateway, m *Machine, pair ruleset.Pair) (found spec.Violations) {
	if !pair.Exists() {
		return nil
	}
	own := slices.Clone(pair.Peers)
	for _, a := range m.systems {
		own = append(own, a.Prefix.Addr())
	}
	refuse := func(r spec.Resource, field string, addr netip.Addr) {
		found = append(found, spec.Violation{
			Reason: problem.Conflict, Path: r.Info().Path() + "." + field, Value: addr.String(),
			Message: addr.String() + " is one machine's own, and so cannot float",
		})
	}
	for _, addr := range own {
		if g.Uplink().Lists(addr) {
			refuse(g.Uplink(), "addresses", addr)
		}
		family := spec.FamilyOf(addr)
		if n := g.NetworkOf(addr); n != nil && n.Addressing(family).Gateway == addr {
			refuse(n, fieldsOf[family].address, addr)
		}
	}
	return found
}

// WithoutMisordered leaves out the floating addresses that came before the machine's own in the same subnet, as they
// do if DHCP is slow. The kernel sends from a subnet's first address, so those have to be added again.
func (m *Machine) WithoutMisordered(floating []Address, pair ruleset.Pair) []Address {
	if !pair.Exists() {
		return floating
	}
	hasOwnLater := map[Address]bool{} // by subnet
	isAhead := map[Address]bool{}
	for _, a := range slices.Backward(m.Addresses) {
		subnet := Address{a.Link, a.Prefix.Masked()}
		if a.Ours {
			isAhead[a.Address] = hasOwnLater[subnet]
		} else {
			hasOwnLater[subnet] = a.Prefix.Addr().Is4()
		}
	}
	return slices.DeleteFunc(slices.Clone(floating), func(a Address) bool { return isAhead[a] })
}
