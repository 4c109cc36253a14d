package lease

import (
	"net/netip"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// only puts one machine on the link, at one address.
func (w *world) only(host Host, addr netip.Addr) {
	w.onLink = func(asked netip.Addr) spec.MAC { return map[netip.Addr]spec.MAC{addr: host.MAC}[asked] }
}

func TestAnIPv6AddressWaitsUntilItsLastHostHasReallyLeft(t *testing.T) {
	w := newWorld(spec.IPv6)
	a, b, old := w.host(1), w.host(2), at(spec.IPv6, 20)
	w.reserve(a, old)
	w.boot(a, Client{})
	w.only(a, old)
	w.reserve(a, at(spec.IPv6, 21))
	w.reserve(b, old)
	want(t, "the address in the reply that is lost", w.boot(a, Client{}).Addr, at(spec.IPv6, 21))

	for range 20 {
		w.pass(time.Second)
		want(t, "the target of b's forwards", w.forwards[b], netip.Addr{})
	}
	w.only(a, at(spec.IPv6, 21))
	w.pass(time.Second)
	want(t, "the target once a has left", w.forwards[b], old)
	want(t, "b's address", w.boot(b, Client{}).Addr, old)
}

// contest gives a's leased address to b.
func contest() (w *world, a, b Host) {
	w = newWorld(spec.IPv4)
	a, b = w.host(1), w.host(2)
	w.reserve(a, v4(20))
	w.boot(a, Client{})
	delete(w.plan.Reserved, a.MAC)
	w.plan.Dynamic = false
	w.reserve(b, v4(20))
	return w, a, b
}

func TestForwardsStopWhenAReclaimedHostReturns(t *testing.T) {
	w, a, b := contest()
	w.pass(3 * time.Second)
	want(t, "the target after the reclaim", w.forwards[b], v4(20))

	w.only(a, v4(20))
	w.book.Overheard(w.now, a, Hearing{Addr: v4(20)})
	w.settle()
	w.pass(time.Minute)
	want(t, "the target while a is back", w.forwards[b], netip.Addr{})
	want(t, "the blocker", w.view().Blocker(v4(20)), a.MAC)
}

func TestTheNewOwnersOwnAnswerKeepsNoDeadLeaseAlive(t *testing.T) {
	w, _, b := contest()
	w.only(b, v4(20))
	w.pass(3 * time.Second)
	want(t, "b's address", w.boot(b, Client{}).Addr, v4(20))
}

func TestAnEvictedHostCannotBlockItsSuccessorByAsking(t *testing.T) {
	w, a, b := contest()
	for range 3 {
		want(t, "a's verdict", w.ask((*Book).Offer, Ask{Host: a}).Verdict, Ignore)
		w.pass(time.Second)
	}
	want(t, "the target of b's forwards", w.forwards[b], v4(20))
}

func TestAHostThatTheSpecNamesByAddressIsAdoptedThere(t *testing.T) {
	w := newWorld(spec.IPv4)
	w.plan.Withheld = map[netip.Addr]bool{v4(105): true}
	w.configure()
	want(t, "the verdict on a mere memory of it", w.ask((*Book).Renew, Ask{Host: w.host(2), Addr: v4(105)}).Verdict, Refuse)
	want(t, "the verdict on a renewal", w.ask((*Book).Renew, Ask{Host: w.host(1), Addr: v4(105), InUse: true}).Verdict, Grant)
}

func TestANameOutlastsOneOfItsHostsTwoLeases(t *testing.T) {
	mac, box := spec.MAC{2, 0, 0, 0, 0, 1}, Client{Hostname: "box"}
	v6 := Record{Host: Host{Scope{"app", spec.IPv6}, mac}, Client: box, Addr: at(spec.IPv6, 20), Term: time.Hour}
	book := NewBook(1, []Record{v6, {Host: Host{Scope{"app", spec.IPv4}, mac}, Client: box, Addr: v4(20), Term: time.Hour}})
	book.Release(1, v6.Host, v6.Addr)
	named, _ := book.Publish().Named("app", "box")
	want(t, "the host called box", named, mac)
}

func TestFlushStoresTheXIDThatAForceRenewNeeds(t *testing.T) {
	w, client := newWorld(spec.IPv4), Client{XID: 1, Nonce: Nonce{1}}
	addr := w.boot(w.host(1), client).Addr
	client.XID = 2
	w.ask((*Book).Renew, Ask{Host: w.host(1), Client: client, Addr: addr})
	w.book.Flush()
	w.sync()
	want(t, "the stored xid", w.disk[addr].XID, 2)
}

func TestAWithheldAddressLeavesThePoolAndReturnsThroughAVacancy(t *testing.T) {
	w := newWorld(spec.IPv4)
	usage := func() [2]int { return [2]int{w.usage().Size, w.usage().Used} }
	w.boot(w.host(1), Client{})
	for _, n := range []byte{20, 100, 101} {
		w.plan.Withheld[v4(n)] = true
	}
	w.configure()
	want(t, "the pool's size and use", usage(), [2]int{10, 0})
	want(t, "the next address", w.boot(w.host(2), Client{}).Addr, v4(102))

	delete(w.plan.Withheld, v4(100))
	delete(w.plan.Withheld, v4(101))
	w.configure()
	want(t, "the addresses that wait for the dataplane", len(w.book.Vacancies()), 1)
	w.settle()
	want(t, "the pool's size and use afterwards", usage(), [2]int{12, 2})
}
