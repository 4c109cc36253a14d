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

// Epoch returns the time of day from which the instants of leases and moves count.
func (s *Server) Epoch() time.Time { return s.clock.Epoch() }
