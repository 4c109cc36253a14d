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

	"github.com/gwagent/gwagent/internal/spec"
)

// The same stories every run. For others: go test -rapid.seed=0 -rapid.checks=100000
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "77", "rapid.checks": "300", "rapid.steps": "120", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// machine is a DHCP client that follows the protocol, and knows only what it has heard.
type machine struct {
	Host
	client Client
	off    bool

	addr           netip.Addr // on its interface
	last           netip.Addr // in its lease file
	renew, expires Instant

	offered   netip.Addr
	promised  bool // by this process, and not yet lapsed
	offeredAt Instant
	waiting   func() // its message, while the server keeps it
}

type simulation struct {
	*world
	machines []*machine
}

// speak sends the machine's next message. The reply may be lost.
func (s *simulation) speak(t *rapid.T, m *machine, hears bool) {
	message, addr := (*Book).Offer, m.last
	switch {
	case m.off:
		return
	case m.addr.IsValid():
		message, addr = (*Book).Renew, m.addr
	case m.offered.IsValid():
		message, addr = (*Book).Select, m.offered
	}
	m.client.XID++
	discovering, asked := !m.addr.IsValid() && !m.offered.IsValid(), s.now

	m.waiting = func() {
		answer := message(s.book, s.now, Ask{Host: m.Host, Client: m.client, Addr: addr})
		if answer.Verdict == Wait {
			return
		}
		m.waiting = nil
		if answer.Verdict != Grant && m.offered.IsValid() && m.promised && s.now < m.offeredAt.Add(offerTime) {
			t.Fatalf("%s was offered %s, and then not given it", m.MAC, addr)
		}
		if !discovering && answer.Verdict == Grant {
			m.promised = false
			if stored := s.disk[addr]; answer.Addr != addr || stored.Host != m.Host || stored.Term < answer.Timers.Lease {
				t.Fatalf("%s asked for %s and got %+v, while the disk has %+v", m.MAC, addr, answer, stored)
			}
		}
		switch {
		case !hears:
		case answer.Verdict == Grant && discovering:
			m.offered, m.offeredAt, m.promised = answer.Addr, s.now, true
		case answer.Verdict == Grant:
			m.addr, m.last, m.offered = addr, addr, netip.Addr{}
			m.renew, m.expires = asked.Add(m.client.renewsAfter(answer.Timers)), asked.Add(answer.Timers.Lease)
		case answer.Verdict == Refuse:
			m.addr, m.offered = netip.Addr{}, netip.Addr{}
		default:
			m.offered = netip.Addr{}
		}
	}
	m.waiting()
}

func (s *simulation) wake() {
	for s.collect(); len(s.woken) > 0; s.collect() {
		woken := s.woken
		s.woken = nil
		for _, m := range s.machines {
			if m.waiting != nil && slices.Contains(woken, m.Host) {
				m.waiting()
			}
		}
	}
}

func (s *simulation) advance(d time.Duration) {
	s.now = s.now.Add(d)
	for _, m := range s.machines {
		if s.now >= m.expires {
			m.addr = netip.Addr{}
		}
		if d > 5*time.Second {
			m.waiting = nil
		}
	}
	s.book.Tick(s.now)
}

func (s *simulation) actions() map[string]func(*rapid.T) {
	family := s.plan.Family
	someone := func(t *rapid.T) *machine { return s.machines[rapid.IntRange(0, len(s.machines)-1).Draw(t, "machine")] }
	speak := func(t *rapid.T) { s.speak(t, someone(t), rapid.IntRange(0, 4).Draw(t, "loss") > 0) }
	// With all the work done, so that stories get far.
	talk := func(t *rapid.T) {
		m := someone(t)
		for range 3 {
			for s.speak(t, m, true); m.waiting != nil && len(s.probes)+len(s.writes)+len(s.book.work.Probes)+len(s.book.work.Writes) > 0; s.wake() {
				s.settle()
			}
		}
	}
	return map[string]func(*rapid.T){
		"speak": speak, "speak again": speak, "talk": talk, "talk again": talk,
		"probe":     func(*rapid.T) { s.answerProbes() },
		"sync":      func(*rapid.T) { s.sync() },
		"reconcile": func(*rapid.T) { s.reconcile() },
		"wait": func(t *rapid.T) {
			s.advance(rapid.SampledFrom([]time.Duration{time.Second, 3 * time.Second, 31 * time.Second, 20 * time.Minute}).Draw(t, "for"))
		},
		"reserve": func(t *rapid.T) {
			m, addr := someone(t), at(family, rapid.SampledFrom([]byte{20, 21, 22, 100, 101, 102}).Draw(t, "address"))
			for other, theirs := range maps.Clone(s.plan.Reserved) {
				if theirs != addr {
					continue
				}
				if s.plan.Reserved[other] = s.plan.Reserved[m.MAC]; !s.plan.Reserved[other].IsValid() { // a swap, or a theft
					delete(s.plan.Reserved, other)
				}
			}
			s.plan.Reserved[m.MAC] = addr
			s.configure()
		},
		"unreserve": func(t *rapid.T) {
			delete(s.plan.Reserved, someone(t).MAC)
			s.configure()
		},
		"replan": func(t *rapid.T) {
			low := rapid.SampledFrom([]byte{100, 104}).Draw(t, "pool")
			s.plan.Pool = netipx.IPRangeFrom(at(family, low), at(family, low+rapid.SampledFrom([]byte{1, 11}).Draw(t, "size")))
			s.plan.Dynamic, s.plan.Probe = rapid.Bool().Draw(t, "dynamic"), rapid.Bool().Draw(t, "probe")
			s.plan.Timers.Lease = rapid.SampledFrom([]time.Duration{10 * time.Minute, time.Hour}).Draw(t, "lease")
			s.configure()
		},
		"power": func(t *rapid.T) {
			m := someone(t)
			if !m.off && m.addr.IsValid() && rapid.Bool().Draw(t, "release") {
				s.book.Release(s.now, m.Host, m.addr)
			}
			m.off, m.addr, m.offered, m.waiting = !m.off, netip.Addr{}, netip.Addr{}, nil
		},
		"disk": func(t *rapid.T) { s.diskFull = rapid.IntRange(0, 3).Draw(t, "full") == 0 },
		"restart": func(*rapid.T) {
			s.restart()
			for _, m := range s.machines {
				m.promised, m.waiting = false, nil
			}
		},
		"": s.check,
	}
}

func (s *simulation) check(t *rapid.T) {
	s.wake()
	holders := map[netip.Addr]spec.MAC{}
	for _, m := range s.machines {
		if other, taken := holders[m.addr]; taken && m.addr.IsValid() {
			t.Fatalf("%s and %s both hold %s", m.MAC, other, m.addr)
		}
		holders[m.addr] = m.MAC
	}
	for mac, target := range s.forwards {
		if holder, held := holders[target]; held && target.IsValid() && holder != mac {
			t.Fatalf("the forward to %s leads to %s, which %s holds", mac, target, holder)
		}
	}
}

// Whatever happens, no address has two holders, no forward reaches the wrong
// machine, every offer is honoured, and no ACK precedes its record. Once the
// losses stop, every live host ends where it belongs.
func TestAnyStoryIsSafeAndEndsWell(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		family := rapid.SampledFrom([]spec.Family{spec.IPv4, spec.IPv6}).Draw(t, "family")
		s := &simulation{world: newWorld(family)}
		for i := range byte(4) {
			s.machines = append(s.machines, &machine{Host: s.host(i + 1), client: Client{IgnoresT1: i == 3}})
		}
		s.onLink = func(addr netip.Addr) spec.MAC {
			if i := slices.IndexFunc(s.machines, func(m *machine) bool { return m.addr == addr }); i >= 0 {
				return s.machines[i].MAC
			}
			return spec.MAC{}
		}
		t.Repeat(s.actions())

		s.diskFull, s.plan.Dynamic, s.plan.Pool = false, true, netipx.IPRangeFrom(at(family, 100), at(family, 120))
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
		for _, m := range s.machines {
			want, reserved := s.plan.Reserved[m.MAC]
			if !m.off && (reserved && m.addr != want || !reserved && !s.plan.Pool.Contains(m.addr)) {
				t.Fatalf("%s ends on %s; its reservation is %s", m.MAC, m.addr, want)
			}
		}
	})
}
