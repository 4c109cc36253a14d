package dhcpd

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

// The server overhears where hosts without a lease are. For the time before it listened on a link, it goes by the kernel's cache.

func kernelNeighbours() []neighbour.Entry {
	var cache neighbour.Cache
	defer cache.Close()
	return cache.All()
}

func (s *Server) sightAll(l *link, neighbours []neighbour.Entry) {
	s.update(func(now Instant) {
		for _, e := range neighbours {
			if e.Link == l.index && e.MAC.IsHost() {
				s.responder.book.Sighted(now, lease.Host{Scope: l.scope, MAC: e.MAC}, e.Addr)
			}
		}
	})
}

func (s *Server) neighboursByMAC() map[spec.MAC][]netip.Addr {
	byMAC := map[spec.MAC][]netip.Addr{}
	for _, e := range s.neighbours() {
		byMAC[e.MAC] = append(byMAC[e.MAC], e.Addr)
	}
	return byMAC
}

// sightedAddress is where a host without a lease has been seen. Of several addresses it prefers
// the one that is reserved for it already, then one of the pool, and last one that may be floating.
func (p *pinner) sightedAddress(r pinRequest) netip.Addr {
	host := lease.Host{Scope: r.plan.Scope, MAC: r.MAC}
	seen := inspect(p.responder, func(b *lease.Book) []netip.Addr { return b.SightingsOf(host) })
	if p.links.get(host.Scope) == nil {
		seen = append(seen, p.neighbours()[r.MAC]...)
	}
	seen = slices.DeleteFunc(seen, func(addr netip.Addr) bool {
		_, isLeased := p.leases.LeaseAt(addr)
		return isLeased || !p.isAvailable(r, addr)
	})
	if len(seen) == 0 {
		return netip.Addr{}
	}

	earlier := p.earlierAddress(r)
	rank := func(addr netip.Addr) int {
		switch {
		case addr == earlier:
			return 0
		case p.delta.New.NamesHostAt(addr):
			return 3
		case r.plan.Pool.Contains(addr):
			return 1
		default:
			return 2
		}
	}
	return slices.MinFunc(seen, func(a, b netip.Addr) int { return cmp.Compare(rank(a), rank(b)) })
}
