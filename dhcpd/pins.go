package dhcpd

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// Pins are the addresses that the agent chose for reservations that declare none.
type Pins map[Pin]netip.Addr

// Pin names one family of one reservation.
type Pin struct {
	Reservation spec.Name // in lower case
	Family      spec.Family
}

// Address returns a reservation's address: declared or else pinned.
func (p Pins) Address(r *spec.Reservation, family spec.Family) netip.Addr {
	if addr := r.Declared(family); addr.IsValid() {
		return addr
	}
	return p[Pin{r.Name.Key(), family}]
}

// Pin chooses the pins that a gateway would have, and changes nothing.
func (s *Server) Pin(g *spec.Gateway) (Pins, spec.Violations) {
	if g.SameButForForwards(s.config.gateway) {
		return s.config.pins, nil
	}
	p := pinner{Server: s, pins: Pins{}, taken: map[netip.Addr]bool{}, cursors: map[lease.Scope]netip.Addr{}}
	var open []unpinned
	for _, r := range g.Reservations {
		for _, family := range r.Network.Families() {
			if addr := r.Declared(family); addr.IsValid() {
				p.taken[addr] = true
			} else {
				open = append(open, unpinned{r, family})
			}
		}
	}
	if len(open) == 0 {
		return p.pins, nil
	}
	p.withheld = withheldBy(g)

	s.mu.Lock()
	defer s.mu.Unlock()
	// Each kind of claim is served for all before the next, weaker one for any.
	for _, candidate := range []func(unpinned) netip.Addr{p.kept, p.held, p.earlier, p.spare} {
		open = slices.DeleteFunc(open, func(u unpinned) bool {
			addr, plan := candidate(u), planOf(u.Network, u.family)
			if !plan.Usable(addr) || p.taken[addr] {
				return false
			}
			p.pins[Pin{u.Name.Key(), u.family}], p.taken[addr] = addr, true
			return true
		})
	}

	var violations spec.Violations
	for _, u := range open {
		violations = append(violations, spec.Violation{
			Reason: spec.Conflict, Path: spec.Path("reservations", u.Name) + map[spec.Family]string{spec.IPv4: ".ip", spec.IPv6: ".ipv6"}[u.family],
			Message: fmt.Sprintf("the pool of network %s has no free address to pin; declare one, or widen the pool", u.Network.Name),
		})
	}
	return p.pins, violations
}

type unpinned struct {
	*spec.Reservation
	family spec.Family
}

type pinner struct {
	*Server
	pins     Pins
	taken    map[netip.Addr]bool
	withheld withheld
	cursors  map[lease.Scope]netip.Addr
}

func (p *pinner) kept(u unpinned) netip.Addr { return p.config.pins[Pin{u.Name.Key(), u.family}] }

// held looks under the network's old names too, since the same write may rename it.
func (p *pinner) held(u unpinned) netip.Addr {
	host, plan := hostOf(u.Reservation, u.family), planOf(u.Network, u.family)
	if l := p.book.LeaseOf(host); l != nil {
		return l.Addr
	}
	for host.Network = range p.config.networks {
		if l := p.book.LeaseOf(host); l != nil && plan.Usable(l.Addr) {
			return l.Addr
		}
	}
	return netip.Addr{}
}

// earlier is the address of the reservation before it was cleared, or renamed.
func (p *pinner) earlier(u unpinned) netip.Addr {
	if n := p.config.networks[u.Network.Name.Key()]; n != nil {
		if r := cmp.Or(n.byName[u.Name.Key()], n.byMAC[u.MAC]); r != nil {
			return p.config.pins.Address(r, u.family)
		}
	}
	return netip.Addr{}
}

// spare searches down from the top of the pool, away from where new hosts are being served.
func (p *pinner) spare(u unpinned) netip.Addr {
	plan := planOf(u.Network, u.family)
	for addr := cmp.Or(p.cursors[plan.Scope], plan.Pool.To()); plan.Pool.Contains(addr); addr = addr.Prev() {
		p.cursors[plan.Scope] = addr
		if plan.Usable(addr) && !p.taken[addr] && p.withheld[addr] == 0 && !p.book.Taken(addr) {
			return addr
		}
	}
	return netip.Addr{}
}
