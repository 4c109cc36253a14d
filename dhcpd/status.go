package dhcpd

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	rivalMemory = 10 * time.Minute
	// A reader takes the lock afresh for every so many items, to hold up no client.
	itemsPerLock = 512
)

// rival is another DHCP server, which a client has chosen over us.
type rival struct {
	addr netip.Addr
	seen lease.Instant
}

func (s *Server) noteRival(now lease.Instant, host lease.Host, addr netip.Addr) {
	if s.rivals[host.Network].addr != addr && s.chatter.Allow() {
		s.outbox = append(s.outbox, func() {
			s.log.Warn("a client chose another DHCP server", "network", host.Network, "mac", host.MAC, "server", addr)
		})
	}
	s.rivals[host.Network] = rival{addr, now}
	s.events.Changed()
}

// Whereabouts is where a reservation's host is, and where it should be.
type Whereabouts struct {
	Reserved, Current netip.Addr
	Blocker           spec.MAC
	Move              *lease.Move
}

// Whereabouts describes one family of each reservation.
func (s *Server) Whereabouts(reservations []*spec.Reservation, pins Pins, family spec.Family) []Whereabouts {
	found := make([]Whereabouts, 0, len(reservations))
	for chunk := range slices.Chunk(reservations, itemsPerLock) {
		s.mu.Lock()
		now := s.clock.Now()
		for _, r := range chunk {
			host := hostOf(r, family)
			w := Whereabouts{Reserved: pins.Address(r, family), Blocker: s.book.Blocker(host), Move: s.moveOf(now, host)}
			if l := s.book.LeaseOf(host); l != nil {
				w.Current = l.Addr
			}
			found = append(found, w)
		}
		s.mu.Unlock()
	}
	return found
}

func (s *Server) moveOf(now lease.Instant, host lease.Host) *lease.Move {
	if move, ok := s.book.MoveOf(now, host); ok {
		return &move
	}
	return nil
}

// Moving reports whether any host has to move.
func (s *Server) Moving() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.book.Moving() > 0
}

// Health is the state of the pools, and what an operator should know.
type Health struct {
	Pools    map[lease.Scope]*lease.Usage
	Warnings []Warning
}

// Warning is a problem with a stable reason.
type Warning struct{ Reason, Message string }

// Health returns the server's health.
func (s *Server) Health() Health {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := Health{Pools: s.book.Usages()}
	warn := func(reason, format string, args ...any) {
		h.Warnings = append(h.Warnings, Warning{reason, fmt.Sprintf(format, args...)})
	}
	if damage := s.writer.store.Damage; damage != nil {
		warn("LEASES_LOST", "%v; it is set aside, and hosts are adopted as they renew", damage)
	}
	if s.storeErr != nil {
		warn(string(lease.StoreFailing), "new hosts and moves wait, because leases cannot be stored: %v", s.storeErr)
	}
	if s.config.gateway == nil {
		return h
	}
	for _, n := range s.config.gateway.Networks {
		for _, family := range n.Families() {
			if h.Pools[scopeOf(n, family)].Exhausted {
				warn(string(lease.PoolExhausted), "network %s has no free IPv%d address for a new host", n.Name, family)
			}
		}
		if r, ok := s.rivals[n.Name.Key()]; ok {
			warn("FOREIGN_DHCP_SERVER", "a client on network %s chose another DHCP server, %s", n.Name, r.addr)
		}
	}
	return h
}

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
		if f.After.Less(l.Addr) && (network == "" || l.Network == network) && (f.MAC.IsZero() || l.MAC == f.MAC) &&
			(!f.Within.IsValid() || f.Within.Contains(l.Addr)) && (!f.MovingOnly || s.moveOf(now, l.Host) != nil) {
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

// Epoch returns the time of day from which the instants of leases and moves count.
func (s *Server) Epoch() time.Time { return s.clock.Epoch() }
