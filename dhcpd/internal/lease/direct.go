package lease

import (
	"github.com/gwagent/gwagent/internal/spec"
)

// In DHCPv4 a message names its client, and whoever sends it may be a relay. This file knows
// which hosts need none, so that a neighbour cannot decline, release or move their addresses.

// MaySpeakFor reports whether a message about a host counts, given the MAC that its frame came from.
func (b *Book) MaySpeakFor(sender spec.MAC, host Host, relays spec.Relays) bool {
	return sender == host.MAC || relays.Lists(sender) || !relays.Restricted && !b.heardDirectly(host)
}

// heardDirectly reports whether a DHCPv4 host has spoken from its own MAC. In DHCPv6 every host does.
// That is remembered for as long as it has an offer, a lease or a reservation.
func (b *Book) heardDirectly(host Host) bool {
	if l := b.LeaseOf(host); l != nil && l.Direct {
		return true
	}
	if offered, ok := b.claims[host]; ok && b.holds[offered].direct {
		return true
	}
	return b.direct[host] || b.LeaseOf(host.In(spec.IPv6)) != nil
}

// NoteDirect takes note that a host has just spoken from its own MAC. Call it after the book has had its message.
func (b *Book) NoteDirect(host Host) {
	host = host.In(spec.IPv4)
	if offered, ok := b.claims[host]; ok {
		b.holds[offered].direct = true
	}
	if l := b.LeaseOf(host); l != nil && !l.Direct {
		direct := l.Record
		direct.Direct = true
		b.save(b.amend(l, direct))
	}
	b.setDirect(host, b.reserved[host].IsValid())
}

func (b *Book) setDirect(host Host, direct bool) {
	if b.direct[host] == direct {
		return
	}
	if direct {
		b.direct[host] = true
	} else {
		delete(b.direct, host)
	}
	b.work.Writes = append(b.work.Writes, Write{Record: Record{Host: host}, Delete: !direct})
}

// followDirect keeps b.direct to the hosts that are reserved once a change is in force.
func (b *Book) followDirect(c Change) {
	unreserved := map[spec.MAC]bool{} // it may be reserved again, as when its network is renamed
	for _, r := range c.Unreserve {
		if b.direct[r.Host] && !b.reserved[r.Host].IsValid() {
			unreserved[r.MAC] = true
			b.setDirect(r.Host, false)
		}
	}
	for _, r := range c.Reserve {
		if r.Family == spec.IPv4 && (unreserved[r.MAC] || b.heardDirectly(r.Host)) {
			b.setDirect(r.Host, true)
		}
	}
	if c.Plans == nil {
		return
	}
	for host := range b.direct { // a crash may have come between a write and the deletion of a record
		b.setDirect(host, b.reserved[host].IsValid())
	}
}
