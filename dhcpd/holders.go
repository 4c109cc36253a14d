package dhcpd

import (
	"net/netip"
	"time"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/sorted"
	"github.com/gwagent/gwagent/internal/spec"
)

// A host's flows are deleted once it has left its address, and the flow log must then still name that host.
// So an address's last holder is remembered for a while.
const (
	formerMemory = 10 * time.Minute
	maxFormer    = 1 << 17
)

// Holder is who has an address. Any part may be unknown.
type Holder struct {
	MAC         spec.MAC
	Reservation spec.Name
	Name        string // in DNS
}

type formerHolder struct {
	Holder
	until Instant
}

// HolderOf returns who has an address now: by a lease, or else by a reservation whose host is nowhere else.
func (h *Hosts) HolderOf(addr netip.Addr) Holder {
	if l, leased := h.leases.LeaseAt(addr); leased {
		holder := h.holderWith(l.Host)
		if holder.Name == "" {
			holder.Name = h.hostnameOf(l)
		}
		return holder
	}
	if r := h.gateway.ReservationAt(addr); r != nil && h.Locate(r, spec.FamilyOf(addr)) == addr {
		return h.holderWith(hostOf(r, spec.FamilyOf(addr)))
	}
	return Holder{}
}

// HolderAt returns who had an address when a flow began. That time may be unknown.
func (h *Hosts) HolderAt(addr netip.Addr, began time.Time) Holder {
	if former, known := h.former.Lookup(addr); known && !began.IsZero() && began.Before(h.Epoch().Add(time.Duration(former.until))) {
		return former.Holder
	}
	return h.HolderOf(addr)
}

func (h *Hosts) holderWith(host lease.Host) Holder {
	if r := h.reservationOf(host); r != nil {
		return Holder{MAC: host.MAC, Reservation: r.Name, Name: string(r.Name.Key())}
	}
	return Holder{MAC: host.MAC}
}

// noteDeparture takes any event, and remembers one that ends a lease.
func (r *responder) noteDeparture(now Instant, e lease.Event) {
	left := e.Addr
	switch e.Kind {
	case lease.Granted, lease.Occupied:
		return
	case lease.Moved:
		left = e.From
	default:
	}
	r.noteFormer(now, left, r.latestHosts().holderWith(e.Host))
}

// noteUnreserved remembers who a reservation stood for. Call it before the gateway without that is in force.
func (r *responder) noteUnreserved(now Instant, gone lease.Reservation) {
	hosts := r.latestHosts()
	if at := hosts.locate(gone.Host); at.IsValid() {
		r.noteFormer(now, at, hosts.holderWith(gone.Host))
	}
}

func (r *responder) noteFormer(now Instant, addr netip.Addr, holder Holder) {
	hosts := r.editHosts()
	hosts.former = hosts.former.Fork()
	if now > r.lastDeparture.Add(formerMemory) || hosts.former.Len() == maxFormer {
		hosts.former = sorted.Map[netip.Addr, formerHolder]{}
	}
	if earlier := hosts.former.Get(addr); earlier.MAC == holder.MAC && holder.Reservation == "" {
		holder = earlier.Holder // it leaves because its reservation has gone
	}
	hosts.former.Set(addr, formerHolder{holder, now})
	r.lastDeparture = now
}
