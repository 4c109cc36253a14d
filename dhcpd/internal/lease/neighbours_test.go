package lease

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// place puts machines on the link, in place of any others.
func (w *world) place(machines map[netip.Addr]Host) {
	w.onLink = func(addr netip.Addr) spec.MAC { return machines[addr].MAC }
}

func (w *world) overhear(user Host, heard Hearing) {
	w.book.Overheard(w.now, user, heard)
	w.settle()
	w.settle()
}

func TestOneHostHoldsOneOffer(t *testing.T) {
	w := newWorld(spec.IPv4)
	for n := range byte(12) {
		want(t, "the offer", w.ask((*Book).Offer, Ask{Host: w.host(1), Addr: v4(100 + n)}).Addr, v4(100+n))
	}
	want(t, "the addresses in use", w.usage().Used, 1)
}

func TestOneHostCannotReleaseThePoolAway(t *testing.T) {
	w := newWorld(spec.IPv4)
	w.plan.Probe = false
	w.configure()
	for n := range byte(12) { // while the dataplane is busy
		ask := Ask{Host: w.host(1), Addr: v4(100 + n)}
		w.book.Select(w.now, ask)
		w.sync()
		w.book.Release(w.now, ask.Host, ask.Addr)
	}
	want(t, "the addresses in use", w.usage().Used, maxDepartures)
	w.settle()
	want(t, "the verdict once they are cleared", w.boot(w.host(1), Client{}).Verdict, Grant)
}

func TestWhoMaySpeakForAHost(t *testing.T) {
	w := newWorld(spec.IPv4)
	relay, guest := w.host(8).MAC, w.host(9).MAC
	direct, relayed, off := w.host(1), w.host(2), w.host(3)
	w.reserve(off, v4(20))
	w.boot(direct, Client{Direct: true})
	w.boot(relayed, Client{})
	w.boot(off, Client{Direct: true})
	w.book.NoteDirect(off)
	w.book.Release(w.now, off, v4(20))
	w.settle()

	listed := spec.Relays{Restricted: true, MACs: []spec.MAC{relay}}
	for _, when := range []string{"at first", "after a restart", "after a rename"} {
		for _, c := range []struct {
			sender spec.MAC
			relays spec.Relays
			want   string // for the three hosts
		}{
			{guest, spec.Relays{}, "false true false"},
			{guest, listed, "false false false"},
			{relay, listed, "true true true"},
			{relay, spec.Relays{Restricted: true}, "false false false"},
			{direct.MAC, spec.Relays{Restricted: true}, "true false false"},
		} {
			may := func(n byte) bool { return w.book.MaySpeakFor(c.sender, w.host(n), c.relays) }
			want(t, fmt.Sprint(when, " ", c.sender, c.relays), fmt.Sprint(may(1), may(2), may(3)), c.want)
		}
		if when == "after a restart" {
			w.plan.Network = "renamed"
			w.configure()
			w.settle()
		}
		w.restart()
	}

	delete(w.plan.Reserved, off.MAC)
	w.configure()
	w.settle()
	want(t, "the hosts that are remembered without a lease", len(w.heard), 0)
}

func TestANameKeepsItsOwnerAcrossARestartAndAMove(t *testing.T) {
	w := newWorld(spec.IPv4)
	a, b, web := w.host(1), w.host(2), Client{Hostname: "web"}
	older := w.boot(b, Client{}).Addr
	w.boot(a, web)
	owner := func() spec.MAC {
		w.ask((*Book).Renew, Ask{Host: b, Client: web, Addr: older})
		w.settle()
		w.restart()
		mac, _ := w.view().Named("app", "web")
		return mac
	}
	want(t, "the owner", owner(), a.MAC)

	w.reserve(a, v4(20))
	want(t, "a's new address", w.boot(a, Client{}).Addr, v4(20))
	want(t, "the owner after its move", owner(), a.MAC)

	w.book.Release(w.now, a, v4(20))
	want(t, "the owner once a has left", owner(), b.MAC)
}

func TestNoHostGetsANameThatClientsTrust(t *testing.T) {
	w := newWorld(spec.IPv4)
	for i, name := range []string{"wpad", "isatap", "autodiscover", "autoconfig"} {
		want(t, "the verdict", w.boot(w.host(byte(1+i)), Client{Hostname: name}).Verdict, Grant)
	}
	want(t, "the names taken", w.view().names.Len(), 0)

	stored := Record{Host: w.host(1), Client: Client{Hostname: "wpad"}, Addr: v4(100), Term: time.Hour}
	want(t, "the names in an earlier release's file", NewBook(1, []Record{stored}).Publish().names.Len(), 0)
}

func TestEveryQuarantineEndsInAVacancy(t *testing.T) {
	w := newWorld(spec.IPv4)
	departed := func() (addresses []netip.Addr) {
		for _, v := range w.book.Vacancies() {
			if v.Departed {
				addresses = append(addresses, v.Addr)
			}
		}
		return addresses
	}
	w.book.Decline(w.now, w.host(1), w.boot(w.host(1), Client{}).Addr)
	want(t, "the flows to end after a decline", fmt.Sprint(departed()), "[10.77.0.100]")
	w.settle()
	want(t, "the reason for the quarantine", w.usage().Conflicts[0].Reason, problem.Declined)
	w.sync()
	want(t, "the leases on disk", len(w.disk), 0)

	squatter := w.host(9)
	w.only(squatter, v4(100))
	for range 3 {
		w.now = w.now.Add(quarantineTime)
		w.book.Tick(w.now)
		w.answerProbes()
		want(t, "the flows to end while a machine is there", len(departed()), 0)
		want(t, "that machine", w.usage().Conflicts[0].MAC, squatter.MAC)
	}
	w.place(nil)
	w.now = w.now.Add(quarantineTime)
	w.book.Tick(w.now)
	w.answerProbes()
	want(t, "the flows to end once it has gone", fmt.Sprint(departed()), "[10.77.0.100]")
	w.settle()
	want(t, "the addresses in use", w.usage().Used, 0)
}

func TestAGuestCannotLeaseAStaticHostsAddressByAnsweringToo(t *testing.T) {
	w := newWorld(spec.IPv4)
	static, guest := w.host(1), w.host(2)
	w.plan.Probe = false
	w.plan.Withheld[v4(30)] = true
	w.configure()
	w.only(guest, v4(30))
	w.alsoOnLink = map[netip.Addr]spec.MAC{v4(30): static.MAC}
	want(t, "the verdict", w.ask((*Book).Renew, Ask{Host: guest, Addr: v4(30), InUse: true}).Verdict, Refuse)
}

func TestAGuestCannotDeclineWhatItWasNeverOffered(t *testing.T) {
	w := newWorld(spec.IPv4)
	earlier, guest := w.host(1), w.host(2)
	w.only(earlier, v4(105))
	w.book.Renew(w.now, Ask{Host: guest, Addr: v4(105), InUse: true})
	w.book.Decline(w.now, guest, v4(105))
	w.settle()
	want(t, "the verdict on the host that is there", w.ask((*Book).Renew, Ask{Host: earlier, Addr: v4(105), InUse: true}).Verdict, Grant)
}

func TestAGuestThatLeasesAStaticHostsAddressCannotEndItsFlows(t *testing.T) {
	for name, leave := range map[string]func(*Book, Instant, Host, netip.Addr){"release": (*Book).Release, "decline": (*Book).Decline} {
		w := newWorld(spec.IPv4)
		w.plan.Withheld[v4(105)] = true
		w.configure()
		want(t, "the verdict while the host is off", w.ask((*Book).Renew, Ask{Host: w.host(2), Addr: v4(105), InUse: true}).Verdict, Grant)
		leave(w.book, w.now, w.host(2), v4(105))
		want(t, "whether flows end at a "+name, w.book.Vacancies()[0].Departed, false)
		w.settle()
		w.sync()
		want(t, "the leases on disk", len(w.disk), 0)
	}
}

func TestAskingIsNotUsing(t *testing.T) {
	w := newWorld(spec.IPv4)
	w.reserve(w.host(1), v4(20))
	w.overhear(w.host(2), Hearing{Addr: v4(20), Tentative: true})
	want(t, "the target", w.forwards[w.host(1)], v4(20))
	want(t, "the impostors", len(w.impostors), 0)
}

func TestAHostThatChecksItsNewAddressIsNotTakenForDead(t *testing.T) {
	w, a, _ := contest()
	w.now = w.now.Add(3 * time.Second)
	w.book.Tick(w.now)
	w.book.Overheard(w.now, a, Hearing{Addr: v4(20), Tentative: true})
	w.settle()
	want(t, "the holder", w.book.LeaseAt(v4(20)).Host, a)
}

func TestASecondCardIsNeitherAConflictNorAnImpostor(t *testing.T) {
	w := newWorld(spec.IPv4)
	first, second := w.host(1), w.host(2)
	w.reserve(first, v4(20))
	w.only(first, v4(20))
	w.alsoOnLink = map[netip.Addr]spec.MAC{v4(20): second.MAC}

	w.overhear(second, Hearing{Addr: v4(20), Answer: true})
	want(t, "the target before it has a lease", w.forwards[first], v4(20))
	want(t, "its address", w.boot(first, Client{}).Addr, v4(20))

	// With an address of its own, the second card may also speak first.
	own := w.boot(second, Client{}).Addr
	w.place(map[netip.Addr]Host{v4(20): first, own: second})
	w.alsoOnLink[own] = first.MAC
	w.pass(inquiryGap)
	w.overhear(second, Hearing{Addr: v4(20)})
	w.overhear(first, Hearing{Addr: own})
	want(t, "the impostors", len(w.impostors), 0)
}

func TestAnImpostorIsNamedAndStopsNoForward(t *testing.T) {
	for name, c := range map[string]struct{ victimLeases, guestLeases, guestAnswers, looksLikeAnswer bool }{
		"it announces the address":         {victimLeases: true, guestAnswers: true},
		"it forges replies":                {victimLeases: true, looksLikeAnswer: true},
		"it has a lease, and only answers": {victimLeases: true, guestLeases: true, guestAnswers: true, looksLikeAnswer: true},
		"its victim has no lease":          {guestAnswers: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(spec.IPv4)
			victim, guest := w.host(1), w.host(2)
			w.reserve(victim, v4(20))
			if c.victimLeases {
				w.boot(victim, Client{})
			}
			if c.guestLeases {
				w.boot(guest, Client{})
			}
			w.place(map[netip.Addr]Host{v4(20): victim, v4(100): guest})
			if c.guestAnswers {
				w.alsoOnLink = map[netip.Addr]spec.MAC{v4(20): guest.MAC}
			}
			for range 100 {
				w.overhear(guest, Hearing{Addr: v4(20), Answer: c.looksLikeAnswer})
			}
			want(t, "the impostors", fmt.Sprint(w.impostors), fmt.Sprint([]Impostor{{guest, v4(20), victim.MAC}}))
			want(t, "the target", w.forwards[victim], v4(20))
		})
	}
}

func TestAnOccupationEndsWithoutLossOnceTheReservedHostAnswers(t *testing.T) {
	w := newWorld(spec.IPv4)
	owner, guest := w.host(1), w.host(2)
	w.reserve(owner, v4(20))
	w.only(guest, v4(20))
	w.overhear(guest, Hearing{Addr: v4(20)})
	want(t, "the target", w.forwards[owner], netip.Addr{})

	w.alsoOnLink = map[netip.Addr]spec.MAC{v4(20): owner.MAC}
	w.now = w.now.Add(blockerProbeGap)
	w.book.Tick(w.now)
	w.answerProbes()
	want(t, "whether its flows end", w.book.Vacancies()[0].Departed, false)
	w.settle()
	want(t, "the target afterwards", w.forwards[owner], v4(20))
}

func TestAReservedHostThatIsSeenOnlyElsewhereIsPending(t *testing.T) {
	w := newWorld(spec.IPv4)
	a := w.host(1)
	pending := func() bool { return w.view().MoveOf(w.now, a) != nil }
	w.only(a, v4(50))
	w.overhear(a, Hearing{Addr: v4(50)})
	w.reserve(a, v4(20))
	want(t, "the move", *w.view().MoveOf(w.now, a), Move{From: v4(50), To: v4(20), Reason: problem.HostElsewhere})
	for range 5 {
		w.pass(sightingRecheck)
		want(t, "pending while it stays", pending(), true)
	}

	w.place(map[netip.Addr]Host{v4(20): a, v4(50): a})
	w.pass(sightingRecheck)
	want(t, "pending with a secondary address", pending(), false)

	w.only(a, v4(51))
	w.overhear(a, Hearing{Addr: v4(51)})
	w.pass(time.Second)
	want(t, "where it has gone", w.view().MoveOf(w.now, a).From, v4(51))

	w.place(nil)
	w.pass(sightingRecheck)
	want(t, "pending once it is off", pending(), false)

	w.overhear(a, Hearing{Addr: v4(52)})
	w.boot(a, Client{})
	want(t, "pending once it has a lease", pending(), false)
}

func TestWhatNeighbourDiscoveryMakesTheBookRememberIsBounded(t *testing.T) {
	w := newWorld(spec.IPv4)
	w.reserve(w.host(1), v4(20))
	for i := range 3 * maxSighted {
		stranger := Host{w.plan.Scope, spec.MAC{6, 0, 0, byte(i >> 16), byte(i >> 8), byte(i)}}
		w.book.Overheard(w.now, stranger, Hearing{Addr: v4(20)})
		w.book.Overheard(w.now, w.host(2), Hearing{Addr: v4(byte(i))})
	}
	want(t, "whether the sightings are bounded", len(w.book.sightings) <= maxSighted+1, true)
	want(t, "the sightings of one host", len(w.book.sightings[w.host(2)]) <= maxSightings, true)
	want(t, "the inquiries", len(w.book.inquiries), maxInquiries)
}
