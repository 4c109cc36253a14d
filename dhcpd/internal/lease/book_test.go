package lease

import (
	"net/netip"
	"testing"
	"time"

	"go4.org/netipx"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

func v4(n byte) netip.Addr { return at(spec.IPv4, n) }

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s is %v, want %v", what, got, wanted)
	}
}

// boot takes whatever is offered.
func (w *world) boot(host Host, client Client) Answer {
	offer := w.ask((*Book).Offer, Ask{Host: host, Client: client})
	if offer.Verdict != Grant {
		return offer
	}
	return w.ask((*Book).Select, Ask{Host: host, Client: client, Addr: offer.Addr})
}

func (w *world) reserve(host Host, addr netip.Addr) {
	w.plan.Reserved[host.MAC] = addr
	w.configure()
}

func (w *world) reason(host Host) problem.Reason { return w.view().MoveOf(w.now, host).Reason }

func TestTimersAreShortWhileAHostSettlesOrHasToMove(t *testing.T) {
	w := newWorld(spec.IPv4)
	a, b, udhcpc := w.host(1), w.host(2), Client{IgnoresT1: true}
	timers := func(lease, renew, rebind int) spec.Timers {
		return spec.Timers{Lease: time.Duration(lease) * time.Second, Renew: time.Duration(renew) * time.Second, Rebind: time.Duration(rebind) * time.Second, Settle: hour.Settle}
	}
	want(t, "a young lease", w.boot(a, Client{}).Timers, timers(3600, 5, 120))
	want(t, "udhcpc's young lease", w.boot(b, udhcpc).Timers, timers(60, 5, 52))

	for range 21 {
		w.pass(30 * time.Second)
		w.ask((*Book).Renew, Ask{Host: b, Client: udhcpc, Addr: v4(101)})
	}
	want(t, "a settled lease", w.ask((*Book).Renew, Ask{Host: a, Addr: v4(100)}).Timers, hour)
	want(t, "udhcpc's settled lease", w.ask((*Book).Renew, Ask{Host: b, Client: udhcpc, Addr: v4(101)}).Timers, hour)

	w.onLink = func(netip.Addr) spec.MAC { return b.MAC }
	w.reserve(a, v4(101))
	want(t, "the lease of a host that waits", w.ask((*Book).Renew, Ask{Host: a, Addr: v4(100)}).Timers, timers(3600, 5, 120))
}

func TestARoutineRenewalWritesAndPublishesNothing(t *testing.T) {
	w := newWorld(spec.IPv4)
	ask := Ask{Host: w.host(1), Client: Client{Hostname: "web"}, Addr: w.boot(w.host(1), Client{Hostname: "web"}).Addr}
	before := w.view()
	for range 10 {
		w.pass(50 * time.Minute)
		ask.XID++
		want(t, "the verdict", w.book.Renew(w.now, ask).Verdict, Grant)
		want(t, "the number of writes", len(w.book.TakeWork().Writes), 0)
		want(t, "the view", w.view(), before)
		shown, _ := before.LeaseAt(ask.Addr)
		want(t, "the expiry that it shows", shown.Expires, w.now.Add(time.Hour))
	}
}

func TestAHostIsNotSentAwayWhileItsNextLeaseCannotBeStored(t *testing.T) {
	w := newWorld(spec.IPv4)
	a := Ask{Host: w.host(1), Addr: w.boot(w.host(1), Client{}).Addr}
	w.diskFull = true
	w.reserve(a.Host, v4(20))
	want(t, "the verdict on a full disk", w.ask((*Book).Renew, a).Verdict, Grant)
	want(t, "the reason", w.reason(a.Host), problem.LeaseStoreFailing)

	w.diskFull = false
	w.sync()
	want(t, "the verdict afterwards", w.ask((*Book).Renew, a).Verdict, Refuse)
}

func TestAHostWithNowhereToGoStays(t *testing.T) {
	w := newWorld(spec.IPv4)
	w.plan.Pool = netipx.IPRangeFrom(v4(100), v4(101))
	w.configure()
	a, b := w.host(1), w.host(2)
	w.boot(a, Client{})
	w.boot(b, Client{})
	w.onLink = func(addr netip.Addr) spec.MAC { return map[netip.Addr]spec.MAC{v4(100): a.MAC, v4(101): b.MAC}[addr] }
	w.reserve(a, v4(101))
	w.reserve(b, v4(100))

	want(t, "the verdict", w.ask((*Book).Renew, Ask{Host: a, Addr: v4(100)}).Verdict, Grant)
	want(t, "the reason", w.reason(a), problem.PoolExhausted)
}

func TestNudgesBackOffAndEnd(t *testing.T) {
	w := newWorld(spec.IPv4)
	a := w.host(1)
	w.boot(a, Client{XID: 7})
	w.plan.Probe = false
	w.reserve(a, v4(20))
	var seconds []int
	for second := 1; second <= 600; second++ {
		w.pass(time.Second)
		if len(w.nudges) > len(seconds) {
			seconds = append(seconds, second)
		}
	}
	want(t, "the number of nudges", len(seconds), maxNudges)
	want(t, "their times", [maxNudges]int(seconds), [maxNudges]int{9, 10, 12, 16, 24, 40, 72})
	want(t, "the xid", w.nudges[0].XID, 7)
	want(t, "the reason", w.reason(a), problem.MoveOverdue)
}

func TestARenamedNetworkKeepsItsLeases(t *testing.T) {
	w := newWorld(spec.IPv4)
	w.boot(w.host(1), Client{})
	w.plan.Network = "renamed"
	w.configure()
	w.sync()
	want(t, "the lease", w.book.LeaseOf(w.host(1)).Addr, v4(100))
	want(t, "the stored network", w.disk[v4(100)].Network, "renamed")
}

func TestARenamedNetworkKeepsItsOffersAndTheLeasesOnTheirWayToDisk(t *testing.T) {
	w := newWorld(spec.IPv4)
	offered := w.ask((*Book).Offer, Ask{Host: w.host(1)}).Addr
	selected := w.ask((*Book).Offer, Ask{Host: w.host(2)}).Addr
	want(t, "the verdict before the sync", w.book.Select(w.now, Ask{Host: w.host(2), Addr: selected}).Verdict, Wait)
	w.plan.Network = "renamed"
	w.configure()

	want(t, "the verdict on the offer", w.ask((*Book).Select, Ask{Host: w.host(1), Addr: offered}).Verdict, Grant)
	want(t, "the holder of the other", w.book.LeaseAt(selected).Host, w.host(2))
}

func TestOneHostCannotDeclineThePoolAway(t *testing.T) {
	w := newWorld(spec.IPv4)
	for range 50 {
		w.book.Decline(w.now, w.host(1), w.boot(w.host(1), Client{}).Addr)
	}
	w.settle()
	want(t, "the number of quarantined addresses", w.usage().Used, maxDeclines)
}

func TestAFloodOfStrangersIsBoundedAndKeepsNoReservedHostOut(t *testing.T) {
	w := newWorld(spec.IPv4)
	w.plan.Hosts = netipx.MustParseIPRange("10.0.0.1-10.255.255.254")
	w.plan.Pool = w.plan.Hosts
	w.plan.Probe = false
	w.reserve(w.host(1), v4(20))
	for i := range 5 * maxClaims {
		w.book.Offer(w.now, Ask{Host: Host{w.plan.Scope, spec.MAC{6, 0, 0, byte(i >> 16), byte(i >> 8), byte(i)}}})
	}
	want(t, "the number of holds", len(w.book.holds), maxClaims)
	want(t, "the reserved host's address", w.boot(w.host(1), Client{}).Addr, v4(20))

	w.pass(offerTime)
	want(t, "what is left of the flood", len(w.book.holds)+len(w.book.claims), 1)
}
