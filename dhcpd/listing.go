package dhcpd

import (
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// Filter selects leases. A zero field matches all.
type Filter struct {
	After      netip.Addr
	Network    spec.Name
	MAC        spec.MAC
	Within     netip.Prefix
	MovingOnly bool
}

// Lease is a lease as an operator sees it.
type Lease struct {
	Network, Reservation    spec.Name
	MAC                     spec.MAC
	Addr                    netip.Addr
	Hostname                string
	Since, Renewed, Expires lease.Instant
	Move                    *lease.Move
}

// Leases returns up to limit leases of the configured networks, in address order, and whether more follow.
func (s *Server) Leases(f Filter, limit int) (page []Lease, more bool) {
	addrs := s.matching(f)
	slices.SortFunc(addrs, netip.Addr.Compare)
	for chunk := range slices.Chunk(addrs, itemsPerLock) {
		if page = append(page, s.describe(chunk)...); len(page) > limit {
			return page[:limit], true
		}
	}
	return page, false
}

func (s *Server) matching(f Filter) (addrs []netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, network := s.clock.Now(), f.Network.Key()
	for l := range s.book.Leases() {
		switch {
		case !f.After.Less(l.Addr):
		case network != "" && l.Network != network:
		case !f.MAC.IsZero() && l.MAC != f.MAC:
		case f.Within.IsValid() && !f.Within.Contains(l.Addr):
		case f.MovingOnly && s.moveOf(now, l.Host) == nil:
		default:
			addrs = append(addrs, l.Addr)
		}
	}
	return addrs
}

func (s *Server) describe(addrs []netip.Addr) (leases []Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now()
	for _, addr := range addrs {
		l := s.book.LeaseAt(addr)
		if l == nil || s.config.networks[l.Network] == nil {
			continue
		}
		n := s.config.networks[l.Network]
		described := Lease{
			Network: n.Name, MAC: l.MAC, Addr: addr, Hostname: s.hostname(n, l),
			Since: l.Since, Renewed: l.Renewed, Expires: l.Expires, Move: s.moveOf(now, l.Host),
		}
		if r := n.byMAC[l.MAC]; r != nil {
			described.Reservation = r.Name
		}
		leases = append(leases, described)
	}
	return leases
}
