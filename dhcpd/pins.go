package dhcpd

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// ChoosePins chooses an address for each reservation that a write leaves without
// one. It changes nothing: pass the pins to delta.WithPins, and that to Configure.
func (s *Server) ChoosePins(delta *spec.Delta) (spec.Pins, spec.Violations) {
	var unpinned []pinRequest
	for r, family := range delta.Unpinned() {
		unpinned = append(unpinned, pinRequest{r, planOf(r.Network, family)})
	}
	if len(unpinned) == 0 {
		return nil, nil
	}

	p := &pinner{
		delta:      delta,
		responder:  s.responder,
		links:      s.links,
		neighbours: sync.OnceValue(s.neighboursByMAC),
		leases:     s.Hosts().leases,
		freed:      freedBy(delta),
		pins:       spec.Pins{},
		chosen:     map[netip.Addr]bool{},
		cursors:    map[Scope]netip.Addr{},
	}
	// Every reservation gets its turn at one source before any tries the next, weaker one.
	unpinned = p.pinFrom(p.leasedAddress, unpinned)
	unpinned = p.pinFrom(p.sightedAddress, unpinned)
	unpinned = p.pinFrom(p.earlierAddress, unpinned)
	unpinned = p.pinFrom(p.spareAddress, unpinned)

	var violations spec.Violations
	for _, r := range unpinned {
		violations = append(violations, r.poolIsFull())
	}
	return p.pins, violations
}

// pinRequest is a reservation that needs an address in one scope.
type pinRequest struct {
	*spec.Reservation
	plan lease.Plan
}

func (r pinRequest) poolIsFull() spec.Violation {
	field := ".ip"
	if r.plan.Family == spec.IPv6 {
		field = ".ipv6"
	}
	return spec.Violation{
		Reason:  problem.Conflict,
		Path:    r.Path() + field,
		Message: fmt.Sprintf("the pool of network %s has no free address to pin; declare one, or widen the pool", r.Network.Name),
	}
}

// pinner chooses the pins of one write. It takes the responder's lock for one question at a time.
type pinner struct {
	delta      *spec.Delta
	responder  *responder
	links      *linkSet
	neighbours func() map[spec.MAC][]netip.Addr
	leases     *lease.View
	freed      []netip.Addr

	pins    spec.Pins
	chosen  map[netip.Addr]bool
	cursors map[Scope]netip.Addr // where the search for a spare address resumes
}

// freedBy returns, in order, the addresses that a write ceases to reserve or to withhold.
func freedBy(delta *spec.Delta) []netip.Addr {
	change := changeOf(delta)
	freed := change.Unwithhold
	for _, r := range change.Unreserve {
		freed = append(freed, r.Addr)
	}
	slices.SortFunc(freed, netip.Addr.Compare)
	return freed
}

// pinFrom pins the address that source proposes for each request, if it is available, and returns the other requests.
func (p *pinner) pinFrom(source func(pinRequest) netip.Addr, requests []pinRequest) (unpinned []pinRequest) {
	for _, r := range requests {
		addr := source(r)
		if !p.isAvailable(r, addr) {
			unpinned = append(unpinned, r)
			continue
		}
		p.pins[r.Pin(r.plan.Family)] = addr
		p.chosen[addr] = true
	}
	return unpinned
}

func (p *pinner) isAvailable(r pinRequest, addr netip.Addr) bool {
	return r.plan.Usable(addr) && !p.chosen[addr] && p.delta.New.ReservationAt(addr) == nil
}

// leasedAddress is the address that the host holds. It looks under the networks'
// old names too, since the same write may rename the host's network.
func (p *pinner) leasedAddress(r pinRequest) netip.Addr {
	if l, ok := p.leases.LeaseOf(lease.Host{Scope: r.plan.Scope, MAC: r.MAC}); ok {
		return l.Addr
	}
	for _, n := range p.delta.Old.Networks() {
		l, ok := p.leases.LeaseOf(lease.Host{Scope: scopeOf(n, r.plan.Family), MAC: r.MAC})
		if ok && r.plan.Usable(l.Addr) {
			return l.Addr
		}
	}
	return netip.Addr{}
}

// earlierAddress is the address that the reservation had before the write cleared it, or renamed the reservation.
func (p *pinner) earlierAddress(r pinRequest) netip.Addr {
	old := p.delta.Old
	earlier := old.Reservations().Get(r.Name)
	if earlier == nil || earlier.Network.Name.Key() != r.plan.Network {
		earlier = old.ReservationOf(r.plan.Network, r.MAC)
	}
	if earlier == nil {
		return netip.Addr{}
	}
	return old.Address(earlier, r.plan.Family)
}

// spareAddress searches down from the top of the pool, away from where new hosts are being served.
func (p *pinner) spareAddress(r pinRequest) netip.Addr {
	pool := r.plan.Pool
	start := cmp.Or(p.cursors[r.plan.Scope], pool.To())
	for addr := p.highestCandidate(start); pool.Contains(addr); addr = p.highestCandidate(addr.Prev()) {
		p.cursors[r.plan.Scope] = addr
		if p.isAvailable(r, addr) && !p.delta.New.NamesHostAt(addr) && !p.isHeld(addr) {
			return addr
		}
	}
	return netip.Addr{}
}

// highestCandidate returns the highest address, up to limit, that is spare now or that the write frees.
func (p *pinner) highestCandidate(limit netip.Addr) netip.Addr {
	spare := inspect(p.responder, func(b *lease.Book) netip.Addr { return b.HighestSpare(limit) })
	above, _ := slices.BinarySearchFunc(p.freed, limit.Next(), netip.Addr.Compare)
	if above > 0 && spare.Less(p.freed[above-1]) {
		return p.freed[above-1]
	}
	return spare
}

func (p *pinner) isHeld(addr netip.Addr) bool {
	return inspect(p.responder, func(b *lease.Book) bool { return b.Held(addr) })
}
