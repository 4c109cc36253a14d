package lease

import (
	"maps"
	"net/netip"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gwagent/gwagent/internal/sorted"
	"github.com/gwagent/gwagent/internal/spec"
)

// checkIndexes fails unless all that the book and its view keep up piece by piece is what a fresh count gives.
func (w *world) checkIndexes(t *rapid.T) {
	b, v := w.book, w.view()

	byAddr := map[netip.Addr]*Lease{}
	byHost := map[hostKey]*Lease{}
	movers := map[Host]mover{}
	for addr, h := range b.holds {
		if h.kind != leased {
			continue
		}
		host := h.host
		l := b.LeaseOf(host)
		if m := b.moving[host]; l.Addr != addr || m != nil && m.lease != l {
			t.Fatalf("%v holds %s, but its lease is %+v and its move %+v", host, addr, l, m)
		}
		byAddr[l.Addr] = l
		byHost[keyOf(l.Host)] = l
		if !b.belongsAt(b.scopes[host.Scope], host, l.Addr) {
			movers[host] = b.moverOf(host)
		}
	}
	sameEntries(t, "leases by address", v.byAddr, byAddr)
	sameEntries(t, "leases by host", v.byHost, byHost)
	sameEntries(t, "movers", v.movers, movers)

	blockers := map[netip.Addr]blocker{}
	quarantined := map[netip.Addr]quarantine{}
	expiring := 0
	for addr, h := range b.holds {
		if owner, reserved := b.owners[addr]; reserved && h.keepsOut(owner) {
			blockers[addr] = b.blockerOf(addr)
		}
		if h.kind == declined || h.kind == occupied {
			quarantined[addr] = b.quarantineOf(addr)
		}
		if h.kind == vacant {
			continue
		}
		expiring++
		if e := b.expiries[h.queued]; e.hold != h || e.addr != addr || e.at > max(b.endOf(h), w.now.Add(time.Second)) {
			t.Fatalf("the hold on %s ends at %d, but is queued as %+v", addr, b.endOf(h), e)
		}
	}
	sameEntries(t, "blockers", v.blockers, blockers)
	sameEntries(t, "quarantined addresses", v.quarantined, quarantined)
	departures := map[Host]int{}
	for _, h := range b.vacancies {
		if h.isDeparture() {
			departures[h.host]++
		}
	}
	if !maps.Equal(b.departures, departures) {
		t.Fatalf("the departures are counted as %v, want %v", b.departures, departures)
	}
	if len(b.expiries) != expiring {
		t.Fatalf("%d expiries are queued for %d holds", len(b.expiries), expiring)
	}

	for _, p := range w.plans {
		w.checkPool(t, p)
	}
}

func (w *world) checkPool(t *rapid.T, p *network) {
	var size, used, free int
	for addr := p.Pool.From(); p.Pool.Contains(addr); addr = addr.Next() {
		_, reserved := w.book.owners[addr]
		kept := reserved || p.Withheld[addr]
		if spare := w.book.HighestSpare(addr) == addr; spare == (kept || w.book.Held(addr)) {
			t.Fatalf("%s counts as spare: %t", addr, spare)
		}
		if kept {
			continue
		}
		size++
		if w.book.holds[addr] == nil {
			free++
		} else {
			used++
		}
	}
	if got := w.view().Usages()[p.Scope]; got.Size != size || got.Used != used || got.Exhausted && free > 0 {
		t.Fatalf("the pool of %v shows as %+v, but has %d addresses, %d used and %d free", p.Scope, got, size, used, free)
	}
}

func sameEntries[K interface {
	comparable
	sorted.Key[K]
}, V comparable](t *rapid.T, what string, got sorted.Map[K, V], want map[K]V) {
	if entries := maps.Collect(got.All()); !maps.Equal(entries, want) {
		t.Fatalf("the %s are %+v, want %+v", what, entries, want)
	}
}

func TestAnAddressSetFindsTheNearestGaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set addressSet
		var model [32]bool
		for range 60 {
			n := rapid.ByteRange(1, 30).Draw(t, "address")
			model[n] = !oneIn(t, 3, "remove")
			if model[n] {
				set.add(at(spec.IPv4, n))
			} else {
				set.remove(at(spec.IPv4, n))
			}
		}
		for n := range byte(len(model)) {
			above, below := n, n
			for model[above] {
				above++
			}
			for model[below] {
				below--
			}
			if set.gapAtOrAbove(v4(n)) != v4(above) || set.gapAtOrBelow(v4(n)) != v4(below) {
				t.Fatalf("the gaps around %d are %s and %s, want %d and %d", n, set.gapAtOrBelow(v4(n)), set.gapAtOrAbove(v4(n)), below, above)
			}
		}
	})
}
