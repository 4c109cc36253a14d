package dhcpd

import (
	"slices"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// maxRefusals is how many a network remembers.
const maxRefusals = 32

// Refusal is a host that asked for an address and got none.
type Refusal struct {
	MAC    spec.MAC
	Reason problem.Reason
	At     Instant
}

// Refused returns a network's recent refusals that may still hold, the latest first.
func (h *Hosts) Refused(n *spec.Network) []Refusal {
	now := h.clock.instant()
	return slices.DeleteFunc(slices.Clone(h.refusals.Get(n.Name.Key())), func(r Refusal) bool {
		_, hasLease := h.leases.LeaseOf(lease.Host{Scope: scopeOf(n, spec.IPv4), MAC: r.MAC})
		isServed := n.DHCP.Dynamic || h.gateway.ReservationOf(n.Name, r.MAC) != nil
		mended := hasLease && r.Reason == problem.PoolExhausted || isServed && r.Reason == problem.NotReserved ||
			!n.DHCP.Ignores(r.MAC) && r.Reason == problem.Ignored
		return mended || now > r.At.Add(noticeMemory)
	})
}

// noteRefusal wakes no watcher, since clients decide how often it is called.
func (r *responder) noteRefusal(now Instant, host lease.Host, reason problem.Reason) {
	hosts := r.editHosts()
	others := slices.DeleteFunc(slices.Clone(hosts.refusals.Get(host.Network)), func(old Refusal) bool { return old.MAC == host.MAC })
	hosts.refusals = hosts.refusals.Fork()
	hosts.refusals.Set(host.Network, slices.Insert(others[:min(len(others), maxRefusals-1)], 0, Refusal{host.MAC, reason, now}))
}
