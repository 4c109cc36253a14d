package lease

import (
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

func asWrites(records []Record) (writes []Write) {
	for _, r := range records {
		writes = append(writes, Write{Record: r})
	}
	return writes
}

func TestAMirrorHasTheSameLeasesAndEndsNoneByItself(t *testing.T) {
	active, standby := newWorld(spec.IPv4), newWorld(spec.IPv4)
	a, b, stale := active.host(1), active.host(2), active.host(3)
	standby.boot(stale, Client{})
	active.boot(a, Client{})
	want(t, "whether an active's book takes a copy", standby.book.Mirror(standby.now, nil, true), false)

	standby.book.Follow(standby.now, true)
	standby.book.Mirror(standby.now, asWrites(active.book.Share()), true)
	want(t, "the holder of the first address", standby.book.LeaseAt(v4(100)).Host, a)
	want(t, "a lease that the active lacks", standby.book.LeaseOf(stale), nil)

	active.boot(b, Client{})
	standby.book.Mirror(standby.now, active.book.TakeChanges(), false)
	standby.pass(3 * time.Hour)
	want(t, "a lease long after its term", standby.book.LeaseOf(b).Addr, v4(101))

	standby.book.Follow(standby.now, false)
	standby.pass(59 * time.Minute)
	want(t, "a renewal after the takeover", standby.ask((*Book).Renew, Ask{Host: b, Addr: v4(101)}).Verdict, Grant)
}

func TestAfterASplitTheLaterLeaseStandsForEachAddress(t *testing.T) {
	ours, theirs := newWorld(spec.IPv4), newWorld(spec.IPv4)
	early, late, other := ours.host(1), ours.host(2), ours.host(3)
	ours.boot(early, Client{})
	ours.pass(time.Minute)
	theirs.pass(time.Minute)
	theirs.boot(late, Client{})
	theirs.boot(other, Client{})
	before := asWrites(ours.book.Current())

	ours.book.Merge(ours.now, asWrites(theirs.book.Current()))
	theirs.book.Merge(theirs.now, before)
	for _, w := range []*world{ours, theirs} {
		want(t, "the holder of the contested address", w.book.LeaseAt(v4(100)).Host, late)
		want(t, "the holder of the other", w.book.LeaseAt(v4(101)).Host, other)
		want(t, "the earlier lease", w.book.LeaseOf(early), nil)
	}
}

func TestAMergeBringsBackNoEndedLeaseButTakesALaterOneOnTheSameAddress(t *testing.T) {
	ours, theirs := newWorld(spec.IPv4), newWorld(spec.IPv4)
	h := ours.host(1)
	ours.boot(h, Client{})
	stale := asWrites(ours.book.Current())
	ours.book.end(ours.now, ours.book.LeaseOf(h))
	ours.book.Merge(ours.now, stale)
	want(t, "the lease that has ended", ours.book.LeaseOf(h), nil)

	ours.pass(time.Hour)
	theirs.pass(time.Hour)
	theirs.boot(h, Client{})
	ours.book.Merge(ours.now, asWrites(theirs.book.Current()))
	want(t, "whether the later one stands", ours.book.LeaseOf(h) != nil, true)
}
