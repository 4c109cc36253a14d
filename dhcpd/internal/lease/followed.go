package lease

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

// A host that a firewall rule names is followed: the rule has to cover each of its addresses for as long as it may use
// that. So a new lease is acknowledged only once the dataplane knows of it, and an address that it has left counts as its
// own until a probe shows that it has gone.

// Arrival is a followed host's new lease, which the dataplane has yet to learn of.
type Arrival struct {
	addr netip.Addr
	hold *hold
}

// Arrivals lists the leases that wait for the dataplane.
// Ask for them before taking the view that the dataplane works from, so that the view has them.
func (b *Book) Arrivals() (found []Arrival) {
	for addr, h := range b.arrivals {
		found = append(found, Arrival{addr, h})
	}
	return found
}

// Admitted lets the hosts have the addresses that the dataplane now knows of.
func (b *Book) Admitted(arrivals []Arrival) {
	for _, a := range arrivals {
		if b.arrivals[a.addr] == a.hold {
			delete(b.arrivals, a.addr)
			b.wake(a.hold.host)
		}
	}
}

func (b *Book) isFollowed(host Host) bool { return b.followed[host] > 0 }

// doubtFollowed is for the leases that ended before their hosts were followed, as at a restart in the middle of a move.
func (b *Book) doubtFollowed(now Instant) {
	for addr, h := range b.vacancies {
		if h.kind == vacant && h.ended != nil && !h.maybeInUse && b.isFollowed(h.host) && addr != b.reserved[h.host] {
			b.doubtDeparture(now, addr)
		}
	}
}

func (b *Book) awaitDataplane(l *Lease) {
	b.arrivals[l.Addr] = b.holds[l.Addr]
	b.work.NeedsDataplane = true
}

// hostAddress is an address that a host may still be on, though its lease there has ended.
type hostAddress struct {
	Host
	addr netip.Addr
}

func (a hostAddress) Compare(other hostAddress) int {
	return cmp.Or(a.Host.Compare(other.Host), a.addr.Compare(other.addr))
}

// setDoubt says whether the last host of a vacancy may still be on its address.
func (b *Book) setDoubt(addr netip.Addr, h *hold, maybeInUse bool) {
	h.maybeInUse = maybeInUse
	b.showDoubt(addr, h.host, maybeInUse)
}

func (b *Book) showDoubt(addr netip.Addr, host Host, maybeInUse bool) {
	var shown netip.Addr
	if maybeInUse {
		shown = addr
	}
	update(&b.draft, &b.draft.lingering, hostAddress{host, addr}, shown)
	if b.isFollowed(host) {
		b.reroute(host)
	}
}

// AddressesOf returns, sorted, the addresses that a reserved host holds or may still be on, and its reserved one unless another machine has that.
func (v *View) AddressesOf(host Host, reserved netip.Addr) (addresses []netip.Addr) {
	if l, ok := v.LeaseOf(host); ok {
		addresses = append(addresses, l.Addr)
	}
	last := netip.AddrFrom16([16]byte{0: math.MaxUint8})
	addresses = slices.AppendSeq(addresses, v.lingering.Between(hostAddress{Host: host}, hostAddress{host, last}))

	_, isLeased := v.LeaseAt(reserved)
	if reserved.IsValid() && !isLeased && !v.isBlocked(reserved, host.MAC) {
		addresses = append(addresses, reserved)
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

// isBlocked goes by the MAC: the view may be older than the reservation, and a host that has declined its address may use it all the same.
func (v *View) isBlocked(reserved netip.Addr, owner spec.MAC) bool {
	b, found := v.blockers.Lookup(reserved)
	return found && b.mac != owner
}
