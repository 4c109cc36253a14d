package dhcpd

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// lease has a host take an address.
func (r *rig) lease(mac spec.MAC, addr string, modifiers ...dhcpv4.Modifier) {
	r.deliver(message(dhcpv4.MessageTypeRequest, mac, append(modifiers, asking(addr))...))
}

func TestTheViewShowsALeaseBeforeItsACKIsSent(t *testing.T) {
	r := newRig(t, specWith())
	directory := r.Directory(r.gateway.Network("app"))
	var atTheACK []netip.Addr
	r.onSend = func([]byte) { atTheACK = directory.Addresses("web") }
	r.lease(macA, "10.77.0.101", dhcpv4.WithOption(dhcpv4.OptHostName("web")))
	equal(t, "the answer for its name", fmt.Sprint(atTheACK), "[10.77.0.101]")
}

func TestARoutineRenewalPublishesNothing(t *testing.T) {
	r := newRig(t, specWith(reserve("db", macA, "10.77.0.20")))
	r.lease(macA, "10.77.0.20")
	before := r.Hosts()
	r.pass(time.Minute)
	only(t, r.deliver(message(dhcpv4.MessageTypeRequest, macA, holding("10.77.0.20"))))

	equal(t, "the view", r.Hosts(), before)
	leases, _ := before.Leases(Filter{}, 1)
	equal(t, "the renewal that it lists", leases[0].Renewed, r.clock.instant())
}

func TestReadersNeedNoLock(t *testing.T) {
	r := newRig(t, specWith(reserve("db", macA, "10.77.0.20")))
	r.lease(macA, "10.77.0.20")
	r.responder.mu.Lock()
	defer r.responder.mu.Unlock()

	hosts := r.Hosts()
	db := r.gateway.Reservations().Get("db")
	equal(t, "its target", hosts.Locate(db, spec.IPv4), ip("10.77.0.20"))
	equal(t, "its address", hosts.Whereabouts(db, spec.IPv4).Current, ip("10.77.0.20"))
	equal(t, "the pool's size", hosts.Health().Pools[scopeOf(db.Network, spec.IPv4)].Size, 4)
	equal(t, "the ACKs", hosts.Tallies()[scopeOf(db.Network, spec.IPv4)].Sent["ack"], 1)
	leases, _ := hosts.Leases(Filter{}, 10)
	equal(t, "the number of leases", len(leases), 1)
	name, _ := r.Directory(db.Network).Name(ip("10.77.0.20"))
	equal(t, "its name", name, "db")
}

// It is for the race detector, and for views that would show half of a change.
func TestReadersSeeWholeChangesWhileHostsSwap(t *testing.T) {
	swaps := []*pb.Spec{
		specWith(reserve("a", macA, "10.77.0.20"), reserve("b", macB, "10.77.0.21")),
		specWith(reserve("a", macA, "10.77.0.21"), reserve("b", macB, "10.77.0.20")),
	}
	r := newRig(t, swaps[0])
	a, b := r.gateway.Reservations().Get("a"), r.gateway.Reservations().Get("b")
	var readers sync.WaitGroup
	for i := range wire.MessagesPerSecond {
		older := r.Hosts()
		readers.Go(func() {
			hosts := r.Hosts()
			hosts.ReroutedSince(older)
			hosts.Leases(Filter{}, 10)
			if target := hosts.Locate(a, spec.IPv4); target.IsValid() && target == hosts.Locate(b, spec.IPv4) {
				t.Errorf("both reservations lead to %s", target)
			}
		})
		r.apply(swaps[i%2])
		r.lease(macA, swaps[i%2].Reservations[0].Ip, dhcpv4.WithOption(dhcpv4.OptHostName(fmt.Sprint("name-", i))))
	}
	readers.Wait()
}

func TestAMoveShowsInTheViewUntilItIsOver(t *testing.T) {
	r := newRig(t, specWith())
	r.lease(macA, "10.77.0.100")
	r.apply(specWith(reserve("DB", macA, "10.77.0.20")))
	db := r.gateway.Reservations().Get("db")
	during := r.Hosts()
	r.lease(macA, "10.77.0.20")
	after := r.Hosts()

	equal(t, "the reason", during.Whereabouts(db, spec.IPv4).Move.Reason, problem.AwaitingRenewal)
	equal(t, "the target meanwhile", during.Locate(db, spec.IPv4), ip("10.77.0.100"))
	equal(t, "that it is the one that moves", slices.Equal(slices.Collect(during.MovingReservations()), []*spec.Reservation{db}), true)
	equal(t, "the target afterwards", after.Locate(db, spec.IPv4), ip("10.77.0.20"))
	equal(t, "that a host moves afterwards", after.Moving(), false)
	equal(t, "what was rerouted", fmt.Sprint(after.ReroutedSince(during)), "[db] false")
}

func TestAViewThatIsTooFarBehindIsToldThatAllMayHaveChanged(t *testing.T) {
	r := newRig(t, specWith())
	first := r.Hosts()
	var previous *Hosts
	for i := range keptReroutes + 1 {
		previous = r.Hosts()
		r.apply(specWith(reserve("db", macA, fmt.Sprint("10.77.0.", 20+i%2))))
	}
	equal(t, "the change since no view", fmt.Sprint(r.Hosts().ReroutedSince(nil)), "[] true")
	equal(t, "the change since the first", fmt.Sprint(r.Hosts().ReroutedSince(first)), "[] true")
	equal(t, "the change since the last", fmt.Sprint(r.Hosts().ReroutedSince(previous)), "[db] false")
}

func TestLeasesComeInPages(t *testing.T) {
	r := newRig(t, specWith())
	r.lease(macC, "10.77.0.102")
	r.lease(macA, "10.77.0.100")
	r.lease(macB, "10.77.0.101")
	r.apply(specWith(reserve("db", macB, "10.77.0.20")))
	for _, c := range []struct {
		filter Filter
		want   string
	}{
		{Filter{}, "[10.77.0.100 10.77.0.101] true"},
		{Filter{After: ip("10.77.0.100")}, "[10.77.0.101 10.77.0.102] false"},
		{Filter{Network: "APP", MAC: macC}, "[10.77.0.102] false"},
		{Filter{Network: "other"}, "[] false"},
		{Filter{Within: netip.MustParsePrefix("10.77.0.100/31")}, "[10.77.0.100 10.77.0.101] false"},
		{Filter{MovingOnly: true}, "[10.77.0.101] false"},
	} {
		page, more := r.Hosts().Leases(c.filter, 2)
		var addrs []netip.Addr
		for _, l := range page {
			addrs = append(addrs, l.Addr)
		}
		equal(t, fmt.Sprintf("the page for %+v", c.filter), fmt.Sprint(addrs, more), c.want)
	}
}

func TestAnotherServerIsAWarningForAWhile(t *testing.T) {
	r := newRig(t, specWith())
	r.lease(macA, "10.77.0.100", dhcpv4.WithOption(dhcpv4.OptServerIdentifier(ip("10.77.0.2").AsSlice())))
	warned := r.Hosts()
	r.pass(noticeMemory + time.Second)

	equal(t, "the warning", warned.Health().Warnings[0].Reason, problem.ForeignDHCPServer)
	equal(t, "the number of warnings later", len(r.Hosts().Health().Warnings), 0)
}
