package dhcpd

import (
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

// sightedAddress is where a host without a lease has been seen. Of several addresses it prefers the
// one that is reserved for it already, and then the latest. One that the spec names, which may float, comes last.
func (p *pinner) sightedAddress(r pinRequest) netip.Addr {
	host := lease.Host{Scope: r.plan.Scope, MAC: r.MAC}
	seen := inspect(p.responder, func(b *lease.Book) []netip.Addr { return b.SightingsOf(host) })
	if p.links.get(host.Scope) == nil {
		seen = append(seen, p.neighbours()[r.MAC]...)
	}
	var best netip.Addr
	for _, addr := range slices.Backward(seen) {
		_, isLeased := p.leases.LeaseAt(addr)
		isNamed := p.delta.New.NamesHostAt(addr)
		switch {
		case isLeased || !p.isAvailable(r, addr):
		case addr == p.earlierAddress(r):
			return addr
		case isNamed && inspect(p.responder, func(b *lease.Book) bool { return b.SightedOthersAt(addr, host) }):
			// One frame must not win a guest the target of another's forward.
		case !best.IsValid() || p.delta.New.NamesHostAt(best) && !isNamed:
			best = addr
		}
	}
	return best
}
