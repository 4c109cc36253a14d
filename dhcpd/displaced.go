package dhcpd

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// Displaced is a running host that a write sends to another address.
type Displaced struct {
	MAC         spec.MAC
	Reservation *spec.Reservation // afterwards, if it has one
	From, To    netip.Addr        // To is zero if it has no reservation
}

// DisplacedBy returns the hosts that a write displaces, in address order.
// Unless the write touches a network, it costs what the write changes.
func (h *Hosts) DisplacedBy(delta *spec.Delta) (all []Displaced) {
	for l := range h.concernedBy(delta) {
		to, stays := destinationIn(delta.New, l)
		if earlier, stayed := destinationIn(delta.Old, l); !stays && (stayed || earlier != to) {
			all = append(all, Displaced{MAC: l.MAC, Reservation: delta.New.ReservationAt(to), From: l.Addr, To: to})
		}
	}
	slices.SortFunc(all, func(a, b Displaced) int { return a.From.Compare(b.From) })
	return slices.Compact(all)
}

func (h *Hosts) concernedBy(delta *spec.Delta) iter.Seq[lease.Binding] {
	if delta.Touches(spec.KindNetwork) {
		return h.leases.LeasesFrom(netip.Addr{})
	}
	var found []lease.Binding
	change := changeOf(delta)
	for _, r := range slices.Concat(change.Reserve, change.Unreserve) {
		if own, has := h.leases.LeaseOf(r.Host); has {
			found = append(found, own)
		}
		if holder, held := h.leases.LeaseAt(r.Addr); held {
			found = append(found, holder)
		}
	}
	return slices.Values(found)
}

// destinationIn returns the address that a gateway reserves for a lease's host, if any, and whether the host may stay where it is.
func destinationIn(g *spec.Gateway, l lease.Binding) (reserved netip.Addr, stays bool) {
	n := g.Network(l.Network)
	if n == nil {
		n = g.NetworkOf(l.Addr) // it may have been renamed
	}
	if n == nil || !n.DHCP.Enabled {
		return reserved, true // nothing tells it otherwise
	}
	if r := g.ReservationOf(n.Name, l.MAC); r != nil {
		reserved = g.Address(r, l.Family)
		return reserved, reserved == l.Addr
	}
	return reserved, n.DHCP.Dynamic && n.Addressing(l.Family).Pool.Contains(l.Addr) && g.ReservationAt(l.Addr) == nil
}
