package lease

import (
	"container/heap"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// expiry is when to look at the hold on an address. It may be earlier than the
// hold's end: a renewal leaves it alone, and the look then schedules another.
type expiry struct {
	at   Instant
	addr netip.Addr
	hold *hold
}

// expiryQueue is a heap, with the earliest expiry first. Each hold knows its place in it.
type expiryQueue []expiry

func (q *expiryQueue) add(e expiry)   { heap.Push(q, e) }
func (q *expiryQueue) remove(h *hold) { heap.Remove(q, int(h.queued)) }

func (q *expiryQueue) postpone(h *hold, until Instant) {
	(*q)[h.queued].at = until
	heap.Fix(q, int(h.queued))
}

// These are for package heap.

func (q *expiryQueue) Len() int           { return len(*q) }
func (q *expiryQueue) Less(i, j int) bool { return (*q)[i].at < (*q)[j].at }

func (q *expiryQueue) Swap(i, j int) {
	entries := *q
	entries[i], entries[j] = entries[j], entries[i]
	entries[i].hold.queued = int32(i)
	entries[j].hold.queued = int32(j)
}

func (q *expiryQueue) Push(entry any) {
	e := entry.(expiry)
	e.hold.queued = int32(len(*q))
	*q = append(*q, e)
}

func (q *expiryQueue) Pop() any {
	*q = slices.Delete(*q, len(*q)-1, len(*q))
	return nil // nobody wants it
}

// endOf returns when a hold ends, unless it is extended.
func (b *Book) endOf(h *hold) Instant {
	if h.kind == leased {
		return b.LeaseOf(h.host).expires.get()
	}
	return h.until
}

// Tick does what is due: it ends holds that have expired, probes machines that
// may have left their addresses, and nudges hosts that have to move.
func (b *Book) Tick(now Instant) {
	if b.follows {
		return
	}
	for len(b.expiries) > 0 && b.expiries[0].at <= now {
		b.expire(now, b.expiries[0].addr)
	}
	for addr := range b.contested {
		b.probeBlocker(now, addr)
	}
	for addr, h := range b.vacancies {
		b.probeDeparted(now, addr, h)
	}
	for _, m := range b.moving {
		b.urgeMove(now, m)
	}
	b.recheckSightings(now)
	maps.DeleteFunc(b.inquiries, func(_ rivalry, until Instant) bool { return until <= now })
}

// expire ends the hold on addr, or puts its expiry off.
func (b *Book) expire(now Instant, addr netip.Addr) {
	h := b.holds[addr]
	switch {
	case now < b.endOf(h):
		b.expiries.postpone(h, b.endOf(h))
	case h.storing || h.departed:
		b.expiries.postpone(h, now.Add(time.Second))
	case h.kind == declined || h.kind == occupied:
		b.expiries.postpone(h, now.Add(time.Second))
		if !h.probing {
			b.startProbe(now, h.host.Scope, addr, h)
		}
	case h.kind == leased:
		b.end(now, b.LeaseOf(h.host))
		b.report(Expired, h.host, addr)
	default:
		b.freeAddress(addr)
		b.wakeOwner(addr)
	}
}
