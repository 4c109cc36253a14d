package dhcpd

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"net/netip"
	"time"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/sorted"
	"github.com/gwagent/gwagent/internal/spec"
)

// Hosts is where the hosts were at one moment, under the gateway that was then in
// force. It is what DNS, the status and the dataplane read, and it needs no lock.
//
// It does not change, but for what runs on with every packet: the renewal times
// of leases, the counts of messages, and whether a move is overdue.
type Hosts struct {
	version  uint64
	gateway  *spec.Gateway
	leases   *lease.View
	reroutes rerouteLog

	fileLoss error // why the stored leases were lost
	storeErr error // why leases cannot be stored
	notices  map[noticeKey]*problem.Problem
	former   sorted.Map[netip.Addr, formerHolder]
	refusals sorted.Map[spec.Name, []Refusal]

	clock clock
	links *linkSet
}

// Epoch returns the time of day from which the instants of leases and moves count.
func (h *Hosts) Epoch() time.Time { return h.clock.epoch() }

func (h *Hosts) reservationOf(host lease.Host) *spec.Reservation {
	return h.gateway.ReservationOf(host.Network, host.MAC)
}

// reservedAddress returns the address that is reserved for a host, if one is.
func (h *Hosts) reservedAddress(host lease.Host) netip.Addr {
	if r := h.reservationOf(host); r != nil {
		return h.gateway.Address(r, host.Family)
	}
	return netip.Addr{}
}

// isAnothers reports whether an address is the gateway's, or is leased to or reserved for another host.
func (h *Hosts) isAnothers(addr netip.Addr, host lease.Host) bool {
	if l, leased := h.leases.LeaseAt(addr); leased {
		return l.Host != host
	}
	if r := h.gateway.ReservationAt(addr); r != nil {
		return r.MAC != host.MAC
	}
	n := h.gateway.Network(host.Network)
	return addr == neighbour.Router || n != nil && addr == n.Addressing(host.Family).Gateway
}

// Locate returns where traffic for a reservation's host should go: the address that
// it holds or, failing that, its reserved one, unless another machine has that.
func (h *Hosts) Locate(r *spec.Reservation, family spec.Family) netip.Addr {
	located := h.locate(hostOf(r, family))
	if located.IsValid() && !r.Network.Contains(located) { // under a previewed gateway that renumbers the network
		return h.gateway.Address(r, family)
	}
	return located
}

func (h *Hosts) locate(host lease.Host) netip.Addr {
	return h.leases.Locate(host, h.reservedAddress(host))
}

// AddressesOf returns, sorted, all that a firewall rule which names the reservation applies to.
func (h *Hosts) AddressesOf(r *spec.Reservation) (addresses []netip.Addr) {
	for _, family := range r.Network.Families() {
		host := hostOf(r, family)
		addresses = append(addresses, h.leases.AddressesOf(host, h.reservedAddress(host))...)
	}
	return addresses
}

// Leased returns the address that a reservation's host holds, if it has a lease.
func (h *Hosts) Leased(r *spec.Reservation, family spec.Family) netip.Addr {
	l, _ := h.leases.LeaseOf(hostOf(r, family))
	return l.Addr
}

// Under returns the same hosts under a gateway that is not yet in force.
func (h *Hosts) Under(g *spec.Gateway) *Hosts {
	next := *h
	next.gateway = g
	return &next
}

// IsUnder reports whether g is the gateway that was in force.
func (h *Hosts) IsUnder(g *spec.Gateway) bool { return h.gateway == g }

// Whereabouts is where a reservation's host is, and where it should be.
type Whereabouts struct {
	Reserved, Current netip.Addr
	Blocker           spec.MAC // another machine that is on the reserved address
	Move              *Move    // nil unless it has to move
}

// Whereabouts describes one family of a reservation.
func (h *Hosts) Whereabouts(r *spec.Reservation, family spec.Family) Whereabouts {
	host := hostOf(r, family)
	w := Whereabouts{Reserved: h.gateway.Address(r, family), Move: h.leases.MoveOf(h.clock.instant(), host)}
	w.Blocker = h.leases.Blocker(w.Reserved)
	w.Current = h.Leased(r, family)
	return w
}

// Moving reports whether any host has to move.
func (h *Hosts) Moving() bool { return h.leases.Moving() }

// MovingReservations yields the reservations whose hosts have to move, once for each family in which they do.
func (h *Hosts) MovingReservations() iter.Seq[*spec.Reservation] {
	return func(yield func(*spec.Reservation) bool) {
		for host := range h.leases.Movers() {
			if r := h.reservationOf(host); r != nil && !yield(r) {
				return
			}
		}
	}
}

// Health is the state of the pools, and what an operator should know.
type Health struct {
	Pools    map[Scope]*Usage
	Warnings []*problem.Problem
}

// Health returns the server's health.
func (h *Hosts) Health() Health {
	health := Health{Pools: h.leases.Usages()}
	warn := func(reason problem.Reason, format string, args ...any) {
		health.Warnings = append(health.Warnings, problem.Warning(reason, format, args...))
	}
	if errors.Is(h.fileLoss, fs.ErrNotExist) {
		warn(problem.LeasesLost, "leases.db is missing, and with it every lease; hosts are adopted as they renew, provided that leases can be stored")
	} else if h.fileLoss != nil {
		warn(problem.LeasesLost, "%v; every lease in it is lost, and hosts are adopted as they renew, provided that leases can be stored", h.fileLoss)
	}
	if h.storeErr != nil {
		warn(problem.LeaseStoreFailing, "new hosts and moves wait, because leases cannot be stored: %v", h.storeErr)
	}
	for _, n := range h.gateway.Networks() {
		for _, family := range n.Families() {
			if pool := health.Pools[scopeOf(n, family)]; pool != nil && pool.Exhausted { // a gateway that is only previewed has no pools yet
				warn(problem.PoolExhausted, "network %s has no free IPv%d address for a new host%s", n.Name, family, blameFor(pool))
			}
		}
		for _, reason := range noticeReasons {
			if notice := h.notices[noticeKey{n.Name.Key(), reason}]; notice != nil {
				health.Warnings = append(health.Warnings, notice)
			}
		}
	}
	return health
}

// blameFor names a machine that answers for most of a pool, as one with proxy ARP does.
func blameFor(pool *Usage) string {
	answered := map[spec.MAC]int{}
	for _, c := range pool.Conflicts {
		answered[c.MAC]++
		if c.Reason == problem.AnswersProbe && answered[c.MAC] > pool.Size/2 {
			return fmt.Sprintf("; %s answers for most of the pool", c.MAC)
		}
	}
	return ""
}
