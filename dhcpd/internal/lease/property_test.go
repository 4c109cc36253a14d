package lease

import (
	"flag"
	"maps"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"go4.org/netipx"
	"pgregory.net/rapid"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// The same stories every run. For others: go test -rapid.seed=0 -rapid.checks=100000
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "77", "rapid.checks": "300", "rapid.steps": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// A milestone is a situation that the stories must reach, or they prove too little.
type milestone string

const (
	declinedLease     milestone = "a host declines its lease"
	declinedOffer     milestone = "a host declines an offer"
	keptOffDeclined   milestone = "a host is offered another address than the one it declined"
	keptOffWithheld   milestone = "a host is offered another address than the withheld one that it asks for"
	releasedWithheld  milestone = "an address ceases to be withheld"
	adopted           milestone = "a host is adopted after the lease file is lost"
	adoptedWithheld   milestone = "a host is adopted on a withheld address"
	inTwoNetworks     milestone = "one MAC holds addresses in two networks"
	guestServed       milestone = "the guest is given an address"
	guestRelays       milestone = "the guest is given an address in an invented name"
	guestRefused      milestone = "the guest speaks for a host that holds an address"
	followedElsewhere milestone = "a rule follows a host on another address than its reserved one"
	movedOffRevoked   milestone = "a host leaves a lease that is taken back"
	changedInFlight   milestone = "a lease changes while it is being written"
)

var milestones = []milestone{
	declinedLease, declinedOffer, keptOffDeclined, keptOffWithheld, releasedWithheld, adopted, adoptedWithheld, inTwoNetworks,
	guestServed, guestRelays, guestRefused, changedInFlight, followedElsewhere, movedOffRevoked,
}

// Whatever happens, no address has two holders, no forward reaches the wrong
// machine, every offer is honoured, no ACK precedes its record, and no declined or
// withheld address is handed out. A rule covers the host that it names, and no other. A hostile guest takes nothing from its neighbours.
// Once the losses stop, every live host ends where it belongs, and the disk agrees with the book.
func TestAnyStoryIsSafeAndEndsWell(t *testing.T) {
	reached := map[milestone]bool{}
	rapid.Check(t, func(t *rapid.T) {
		s := newSimulation(t, reached)
		t.Repeat(s.actions())
		s.calmDown(t)
		s.checkDisk(t)
		for _, m := range s.machines {
			target, reserved := m.plan.Reserved[m.mac]
			belongs := m.addr == target || !reserved && m.plan.Pool.Contains(m.addr)
			if !m.off && (!m.addr.IsValid() || !belongs || s.book.isRevoked(m.host(), m.addr)) {
				t.Fatalf("%v ends on %s; its reservation is %s", m.host(), m.addr, target)
			}
		}
	})
	for _, m := range milestones {
		if !reached[m] {
			t.Errorf("in no story did it happen that %s", m)
		}
	}
}

// newSimulation has two networks. Two MACs are on both.
func newSimulation(t *rapid.T, reached map[milestone]bool) *simulation {
	family := rapid.SampledFrom([]spec.Family{spec.IPv4, spec.IPv6})
	db := newPlan(Scope{"db", family.Draw(t, "db's family")}, 1)
	s := &simulation{
		world:       newWorld(family.Draw(t, "app's family"), db),
		reached:     reached,
		quarantined: map[netip.Addr]Instant{},
		relays:      spec.Relays{Restricted: rapid.Bool().Draw(t, "relays restricted")},
		guestAt:     map[netip.Addr]Host{},
	}
	for i := range byte(4) {
		s.machines = append(s.machines, &machine{plan: s.plan, mac: s.host(i + 1).MAC, client: Client{IgnoresT1: i == 3, Direct: true}})
	}
	for i := range byte(2) {
		s.machines = append(s.machines, &machine{plan: db, mac: s.host(i + 1).MAC, client: Client{Direct: true}})
	}
	s.onLink = s.machineAt
	return s
}

func (s *simulation) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		// Those that are listed twice happen twice as often.
		"speak": s.speakOnce, "speak again": s.speakOnce,
		"talk": s.talk, "talk again": s.talk,
		"decline": s.decline,
		"power":   s.switchPower,
		"guest":   s.guestSpeaks, "guest again": s.guestSpeaks,

		"reserve":   s.reserveSome,
		"unreserve": s.unreserveSome,
		"withhold":  s.withholdSome,
		"follow":    s.followSome,
		"revoke":    s.revokeSome,
		"replan":    s.replan,
		"rename":    s.rename,

		"probe":     func(*rapid.T) { s.answerProbes() },
		"sync":      func(*rapid.T) { s.sync() },
		"slow sync": s.renameDuringSync,
		"reconcile": func(*rapid.T) { s.reconcile() },
		"wait":      s.wait,
		"disk":      func(t *rapid.T) { s.diskFull = oneIn(t, 4, "full") },
		"restart":   s.crash,

		"": func(t *rapid.T) {
			s.check(t)
			s.checkIndexes(t)
		},
	}
}

func oneIn(t *rapid.T, n int, label string) bool { return rapid.IntRange(1, n).Draw(t, label) == n }

func (s *simulation) someone(t *rapid.T) *machine {
	return s.machines[rapid.IntRange(0, len(s.machines)-1).Draw(t, "machine")]
}

// someAddress is one of a few, so that stories collide. The last three are in the first pool.
func someAddress(t *rapid.T, p *network) netip.Addr {
	return p.addr(rapid.SampledFrom([]byte{20, 21, 22, 100, 101, 102}).Draw(t, "address"))
}

func (s *simulation) speakOnce(t *rapid.T) { s.speak(t, s.someone(t), !oneIn(t, 5, "loss")) }

// talk is enough exchanges for a NAK, an offer and an ACK, so that stories get far.
func (s *simulation) talk(t *rapid.T) { s.talkAs(t, s.someone(t)) }

func (s *simulation) talkAs(t *rapid.T, m *machine) {
	for range 3 {
		s.exchange(t, m)
	}
}

func (s *simulation) decline(t *rapid.T) {
	m := s.someone(t)
	addr, kind := m.addr, declinedLease
	if !addr.IsValid() {
		addr, kind = m.offered, declinedOffer
	}
	m.forget()
	s.book.Decline(s.now, m.host(), addr)
	for _, conflict := range s.view().Usages()[m.plan.Scope].Conflicts {
		if conflict.Addr == addr && conflict.Reason == problem.Declined {
			s.quarantined[addr] = conflict.Until
			s.reached[kind] = true
		}
	}
}

func (s *simulation) switchPower(t *rapid.T) {
	m := s.someone(t)
	if m.addr.IsValid() && rapid.Bool().Draw(t, "release") {
		s.book.Release(s.now, m.host(), m.addr)
	}
	m.off = !m.off
	m.forget()
}

// reserveSome may take the address from another reservation, which gets this one's or is deleted.
func (s *simulation) reserveSome(t *rapid.T) {
	m := s.someone(t)
	reserved := m.plan.Reserved
	addr := someAddress(t, m.plan)
	before, hadOne := reserved[m.mac]
	for other, theirs := range maps.Clone(reserved) {
		if theirs == addr && hadOne {
			reserved[other] = before
		} else if theirs == addr {
			delete(reserved, other)
		}
	}
	reserved[m.mac] = addr
	s.configure()
}

func (s *simulation) unreserveSome(t *rapid.T) {
	m := s.someone(t)
	delete(m.plan.Reserved, m.mac)
	s.configure()
}

func (s *simulation) followSome(t *rapid.T) {
	m := s.someone(t)
	m.plan.Followed[m.mac] = !oneIn(t, 4, "no longer")
	s.configure()
}

func (s *simulation) revokeSome(t *rapid.T) {
	m := s.someone(t)
	s.book.Revoke(s.now, m.addr)
	s.collect()
	if held := m.addr; s.book.isRevoked(m.host(), held) && !oneIn(t, 2, "later") {
		s.talkAs(t, m)
		s.reached[movedOffRevoked] = s.reached[movedOffRevoked] || m.addr.IsValid() && m.addr != held
	}
}

func (s *simulation) withholdSome(t *rapid.T) {
	p := s.someone(t).plan
	addr := someAddress(t, p)
	if p.Withheld[addr] {
		delete(p.Withheld, addr)
		s.reached[releasedWithheld] = true
	} else {
		p.Withheld[addr] = true
	}
	s.configure()
}

func (s *simulation) replan(t *rapid.T) {
	p := s.someone(t).plan
	first := rapid.SampledFrom([]byte{100, 104}).Draw(t, "pool")
	size := rapid.SampledFrom([]byte{2, 12}).Draw(t, "size")
	p.Pool = netipx.IPRangeFrom(p.addr(first), p.addr(first+size-1))
	p.Dynamic = rapid.Bool().Draw(t, "dynamic")
	p.Probe = rapid.Bool().Draw(t, "probe")
	p.Timers.Lease = rapid.SampledFrom([]time.Duration{10 * time.Minute, time.Hour}).Draw(t, "lease")
	s.configure()
}

// rename gives a network another name. Its leases and offers follow; messages that were waiting are lost.
func (s *simulation) rename(t *rapid.T) {
	p := s.someone(t).plan
	if !oneIn(t, 4, "rename") {
		return
	}
	p.Network += "x"
	s.configure()
	for _, m := range s.machines {
		m.waiting = nil
	}
}

// renameDuringSync has a host renew under two names, the second while the first is being written.
func (s *simulation) renameDuringSync(t *rapid.T) {
	m := s.someone(t)
	m.client.Hostname = someName(t)
	s.speak(t, m, true)
	finish := s.startSync()
	m.client.Hostname = someName(t)
	s.speak(t, m, true)
	if l := s.book.LeaseOf(m.host()); l != nil && s.book.holds[l.Addr].storing && l.Hostname != s.disk[l.Addr].Hostname {
		s.reached[changedInFlight] = true
	}
	finish()
}

func someName(t *rapid.T) string {
	return rapid.SampledFrom([]string{"web", "db", "mail", ""}).Draw(t, "name")
}

// checkDisk fails unless a restart would find the leases and names that the book has. A renewal's xid is not written.
func (s *simulation) checkDisk(t *rapid.T) {
	s.settle()
	withoutXIDs := func(records []Record) map[Record]bool {
		set := map[Record]bool{}
		for _, r := range records {
			r.XID = 0
			set[r] = true
		}
		return set
	}
	if stored, want := withoutXIDs(s.stored()), withoutXIDs(s.book.Records()); !maps.Equal(stored, want) {
		t.Fatalf("the disk has\n%+v, and the book\n%+v", stored, want)
	}
	names := maps.Collect(s.view().names.All())
	s.restart()
	sameEntries(t, "names after a restart", s.view().names, names)
}

func (s *simulation) wait(t *rapid.T) {
	s.advance(rapid.SampledFrom([]time.Duration{time.Second, 3 * time.Second, 31 * time.Second, 20 * time.Minute}).Draw(t, "for"))
}

// crash restarts the agent, now and then without its lease file.
func (s *simulation) crash(t *rapid.T) {
	fileLost := oneIn(t, 3, "file lost")
	if fileLost {
		clear(s.disk)
		clear(s.heard)
		clear(s.guestAt)
	}
	s.restart()
	clear(s.quarantined)
	for _, m := range s.machines {
		m.promised = false
		m.waiting = nil
	}
	if fileLost {
		s.adoptAll(t)
	}
}

// adoptAll has every machine renew at once: until it has, a book without records cannot keep its address for it.
func (s *simulation) adoptAll(t *rapid.T) {
	s.diskFull = false
	for _, m := range s.machines {
		addr := m.addr
		if !addr.IsValid() {
			continue
		}
		deserved := s.book.belongsAt(s.book.scopes[m.plan.Scope], m.host(), addr) && !s.book.Held(addr)
		s.exchange(t, m)
		if s.disk[addr].Host != m.host() {
			m.forget()
		}
		switch {
		case m.addr != addr && deserved:
			t.Fatalf("%v was not adopted on %s", m.host(), addr)
		case m.addr != addr:
		case m.plan.Withheld[addr] && m.plan.Reserved[m.mac] != addr:
			s.reached[adoptedWithheld] = true
		default:
			s.reached[adopted] = true
		}
	}
}

// check fails if an address has two holders, or a forward leads to the wrong machine.
func (s *simulation) check(t *rapid.T) {
	s.wake()
	holders := map[netip.Addr]Host{}
	networks := map[spec.MAC]int{}
	for _, m := range s.machines {
		if !m.addr.IsValid() {
			continue
		}
		if other, taken := holders[m.addr]; taken {
			t.Fatalf("%v and %v both hold %s", m.host(), other, m.addr)
		}
		holders[m.addr] = m.host()
		networks[m.mac]++
		if networks[m.mac] > 1 {
			s.reached[inTwoNetworks] = true
		}
	}
	for host, target := range s.forwards {
		if holder, held := holders[target]; held && holder.MAC != host.MAC {
			t.Fatalf("the forward to %v leads to %s, which %v holds", host, target, holder)
		}
	}
	s.checkRules(t, holders)
	s.checkGuest(t, holders)
}

// checkRules fails if a rule that names a host misses it, or takes another machine for it.
func (s *simulation) checkRules(t *rapid.T, holders map[netip.Addr]Host) {
	for addr, holder := range holders {
		for host, addresses := range s.ruled {
			covered := slices.Contains(addresses, addr)
			if covered != (host == holder) && host.Scope == holder.Scope {
				t.Fatalf("%v holds %s, and the rules take %v to be on %v", holder, addr, host, addresses)
			}
			s.reached[followedElsewhere] = s.reached[followedElsewhere] || covered && addr != s.book.reserved[host]
		}
	}
}

// calmDown gives every host room, a working disk and time to get where it belongs.
func (s *simulation) calmDown(t *rapid.T) {
	s.diskFull = false
	for _, p := range s.plans {
		p.Dynamic = true
		p.Pool = netipx.IPRangeFrom(p.addr(100), p.addr(130))
	}
	s.configure()
	for range 500 {
		s.advance(5 * time.Second)
		for _, m := range s.machines {
			if !m.addr.IsValid() || s.now >= m.renew {
				s.speak(t, m, true)
			}
		}
		for range 3 {
			s.settle()
			s.check(t)
		}
	}
}
