package lease

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

// The standby of a pair keeps a mirror of the active's book. It hears no host, so it ends no lease and moves nobody by itself.

// Follow makes the book a mirror, or its own again.
func (b *Book) Follow(now Instant, follows bool) {
	if follows == b.follows {
		return
	}
	b.follows = follows
	if follows {
		for addr, h := range b.vacancies {
			b.setDoubt(addr, h, false) // no probe could settle it
		}
		b.work.NeedsDataplane = true
		return
	}
	// As after a restart, nobody knows when each host last renewed.
	for l := range b.draft.byHost.Values() {
		l.extend(now.Add(l.Term))
		l.renewed.set(0)
		l.renewAt = now.Add(l.Term)
		l.phase = bound
		b.holds[l.Addr].heard = now
		b.estimateRenewal(now, l)
		if m := b.moving[l.Host]; m != nil {
			*m = move{lease: l, began: m.began}
			b.draft.touchLease(l)
		}
	}
}

// Share returns all that a mirror needs. From then on, the book notes what changes.
func (b *Book) Share() []Record {
	b.unshared = map[netip.Addr]bool{}
	return b.Current()
}

// Unshare stops noting changes.
func (b *Book) Unshare() { b.unshared = nil }

// Current is Records without the leases that have ended.
func (b *Book) Current() []Record {
	return slices.DeleteFunc(b.Records(), func(r Record) bool { return r.Addr.IsValid() && b.LeaseAt(r.Addr) == nil })
}

func (b *Book) noteChange(addr netip.Addr) {
	if b.unshared != nil {
		b.unshared[addr] = true
		b.work.NeedsSharing = true
	}
}

// Unshared returns how many changes TakeChanges has.
func (b *Book) Unshared() int { return len(b.unshared) }

// TakeChanges returns what has changed since it or Share was last called.
func (b *Book) TakeChanges() (changes []Write) {
	for _, addr := range slices.SortedFunc(maps.Keys(b.unshared), netip.Addr.Compare) {
		if l := b.LeaseAt(addr); l != nil {
			changes = append(changes, Write{Record: b.recordOf(l)})
		} else {
			changes = append(changes, Write{Record: Record{Addr: addr}, Delete: true})
		}
	}
	clear(b.unshared)
	return changes
}

// Mirror takes some changes. With whole, they are all the leases, and the others end. It reports whether the book is a mirror.
func (b *Book) Mirror(now Instant, changes []Write, whole bool) bool {
	if !b.follows {
		return false
	}
	ended := map[netip.Addr]bool{}
	if whole {
		for l := range b.draft.byAddr.Values() {
			ended[l.Addr] = true
		}
	}
	for _, w := range changes {
		ended[w.Addr] = w.Delete
	}
	// Ends come first, since a lease may take the name of one.
	for addr, isEnded := range ended {
		if l := b.LeaseAt(addr); isEnded && l != nil {
			b.end(now, l)
		}
	}
	for _, w := range changes {
		if !w.Delete {
			b.adopt(now, w.Record)
		}
	}
	b.work.Events = nil // the active has logged them
	return true
}

// Merge takes those of another book's leases that are news: for each host and each address, the later lease stands.
func (b *Book) Merge(now Instant, others []Write) {
	for _, other := range others {
		r := other.Record
		isOlder := func(l *Lease) bool { return l != nil && (l.Since >= r.Since || l.Host == r.Host && l.Addr == r.Addr) }
		hasEndedHere := r.Addr.IsValid() && b.former[r.Host].addr == r.Addr && b.former[r.Host].at >= r.Since
		if !isOlder(b.LeaseOf(r.Host)) && !isOlder(b.LeaseAt(r.Addr)) && !hasEndedHere && !other.Delete {
			b.adopt(now, r)
		}
	}
}

// adopt makes another book's record this one's, in place of any lease of that host or on that address.
func (b *Book) adopt(now Instant, r Record) {
	if r.Direct || !r.Addr.IsValid() {
		b.setDirect(r.In(spec.IPv4), b.reserved[r.In(spec.IPv4)].IsValid())
	}
	if !r.Addr.IsValid() {
		return
	}
	l := b.LeaseAt(r.Addr)
	if l != nil && l.Host == r.Host {
		b.update(now, l, r)
		return
	}
	if l != nil {
		b.end(now, l)
	}
	b.serial++
	r.Serial = b.serial
	r.Since = min(r.Since, now)
	b.bind(now, r, now.Add(r.Term))
	b.save(b.LeaseOf(r.Host))
}

// update writes nothing for a routine renewal, which changes only the transaction id.
func (b *Book) update(now Instant, l *Lease, r Record) {
	l.XID = r.XID
	r.Serial = l.Serial
	r.Since = l.Since
	if r != b.recordOf(l) {
		l = b.amend(l, r)
		b.save(l)
		b.reviewMove(now, l)
	}
}
