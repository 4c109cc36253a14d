package lease

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

// A host that was set up by hand, or has an endless lease from an earlier server, never speaks
// DHCP. This file remembers where such hosts have been seen, for their reservations' sake.

const (
	maxSighted      = 1 << 14 // hosts without a reservation
	maxSightings    = 4       // of one host
	sightingRecheck = 30 * time.Second
)

// Sighted takes note that a machine uses addr, unless it has a lease.
func (b *Book) Sighted(now Instant, host Host, addr netip.Addr) {
	s := b.servedScope(host)
	seen := b.sightings[host]
	if s == nil || !s.Usable(addr) || b.LeaseOf(host) != nil {
		return
	}
	if i := slices.Index(seen, addr); i >= 0 {
		b.sightings[host] = append(slices.Delete(seen, i, i+1), addr)
		return
	}
	reserved := b.reserved[host]
	if len(seen) == maxSightings {
		oldest := slices.IndexFunc(seen, func(a netip.Addr) bool { return a != reserved })
		seen = slices.Delete(seen, oldest, oldest+1)
	}
	if len(b.sightings) >= maxSighted+len(b.reserved) {
		maps.DeleteFunc(b.sightings, func(other Host, _ []netip.Addr) bool { return !b.reserved[other].IsValid() })
	}
	b.sightings[host] = append(seen, addr)
	b.reviewSightings(now, host)
}

// SightingsOf returns the addresses at which a host without a lease has been seen, the oldest first.
func (b *Book) SightingsOf(host Host) []netip.Addr { return slices.Clone(b.sightings[host]) }

// SightedOthersAt reports whether a machine other than host has been seen at addr too. It looks at every sighting.
func (b *Book) SightedOthersAt(addr netip.Addr, host Host) bool {
	for other, seen := range b.sightings {
		if other != host && slices.Contains(seen, addr) {
			return true
		}
	}
	return false
}

// reviewSightings follows a change in where a host is seen, or should be.
func (b *Book) reviewSightings(now Instant, host Host) {
	reserved, isReserved := b.reserved[host]
	isElsewhere := func(addr netip.Addr) bool { return addr != reserved }
	if isReserved && slices.ContainsFunc(b.sightings[host], isElsewhere) {
		b.rechecks[host] = now
	}
	if isReserved {
		b.draft.touchHost(host)
		b.work.Changed = true
	}
}

// strayOf says where a reserved host is, if it is seen only at other addresses.
func (b *Book) strayOf(host Host) stray {
	reserved, isReserved := b.reserved[host]
	seen := b.sightings[host]
	if !isReserved || len(seen) == 0 || slices.Contains(seen, reserved) {
		return stray{}
	}
	return stray{at: slices.MinFunc(seen, netip.Addr.Compare), to: reserved}
}

// recheckSightings asks the hosts that are due whether they are still where they were seen, and on their reserved addresses.
func (b *Book) recheckSightings(now Instant) {
	for host, due := range b.rechecks {
		if now < due {
			continue
		}
		delete(b.rechecks, host)
		seen := b.SightingsOf(host)
		reserved, isReserved := b.reserved[host]
		if !isReserved || len(seen) == 0 {
			continue
		}
		if !slices.Contains(seen, reserved) {
			seen = append(seen, reserved)
		}
		for _, addr := range seen {
			b.work.Probes = append(b.work.Probes, Probe{Scope: host.Scope, Addr: addr, Expected: host.MAC, asker: recheck{host}})
		}
	}
}

type recheck struct{ host Host }

func (r recheck) probed(b *Book, now Instant, p Probe, answers Answers) {
	if answers.Expected {
		b.Sighted(now, r.host, p.Addr)
	} else if answers.Sent {
		b.forgetSightings(r.host, func(addr netip.Addr) bool { return addr == p.Addr })
	}
	if _, isDue := b.rechecks[r.host]; !isDue && b.strayOf(r.host) != (stray{}) {
		b.rechecks[r.host] = now.Add(sightingRecheck)
	}
}

func (b *Book) forgetSightings(host Host, isWrong func(netip.Addr) bool) {
	if !slices.ContainsFunc(b.sightings[host], isWrong) {
		return
	}
	b.sightings[host] = slices.DeleteFunc(b.sightings[host], isWrong)
	if len(b.sightings[host]) == 0 {
		delete(b.sightings, host)
	}
	b.draft.touchHost(host)
	b.work.Changed = true
}

// refileSightings keeps those that still lie in a network that is served, under the name that it now has.
func (b *Book) refileSightings(now Instant) {
	earlier := b.sightings
	b.sightings = map[Host][]netip.Addr{}
	for host, seen := range earlier {
		b.draft.touchHost(host)
		for _, addr := range seen {
			if s := b.scopeOf(addr); s != nil {
				b.Sighted(now, Host{s.Scope, host.MAC}, addr)
			}
		}
	}
}
