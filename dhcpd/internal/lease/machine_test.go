package lease

import (
	"net/netip"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/gwagent/gwagent/internal/spec"
)

// machine is a DHCP client that follows the protocol, and knows only what it has heard.
type machine struct {
	plan   *network
	mac    spec.MAC
	client Client
	off    bool

	addr           netip.Addr // on its interface
	last           netip.Addr // in its lease file
	renew, expires Instant

	offered   netip.Addr
	offeredAt Instant
	promised  bool   // this process made the offer, so it must honour it
	waiting   func() // its message, while the server keeps it
}

func (m *machine) host() Host { return Host{m.plan.Scope, m.mac} }

// forget drops the machine's address, and any exchange that it had begun.
func (m *machine) forget() {
	m.addr = netip.Addr{}
	m.offered = netip.Addr{}
	m.waiting = nil
}

// simulation is a world whose links have machines on them.
type simulation struct {
	*world
	machines []*machine
	reached  map[milestone]bool

	quarantined map[netip.Addr]Instant // declined addresses, and until when nobody may get them

	relays  spec.Relays
	guestAt map[netip.Addr]Host // the addresses that the guest has been given, and in whose name
}

func (s *simulation) machineAt(addr netip.Addr) spec.MAC {
	for _, m := range s.machines {
		if m.addr == addr {
			return m.mac
		}
	}
	return spec.MAC{}
}

// speak sends the machine's next message. The reply is lost unless it hears.
func (s *simulation) speak(t *rapid.T, m *machine, hears bool) {
	if m.off {
		return
	}
	m.client.XID++
	ask := Ask{Host: m.host(), Client: m.client, Addr: m.last}
	message := (*Book).Offer
	switch {
	case m.addr.IsValid():
		message = (*Book).Renew
		ask.Addr = m.addr
		ask.InUse = true
	case m.offered.IsValid():
		message = (*Book).Select
		ask.Addr = m.offered
	}
	discovering := !m.addr.IsValid() && !m.offered.IsValid()
	asked := s.now

	m.waiting = func() {
		answer := message(s.book, s.now, ask)
		s.book.NoteDirect(ask.Host)
		if answer.Verdict == Wait {
			return
		}
		m.waiting = nil
		if discovering {
			s.checkOffer(t, m, answer)
		} else {
			s.checkAck(t, m, ask.Addr, answer)
		}
		switch {
		case !hears:
		case answer.Verdict == Grant && discovering:
			m.offered = answer.Addr
			m.offeredAt = s.now
			m.promised = true
		case answer.Verdict == Grant:
			m.forget()
			m.addr = answer.Addr
			m.last = answer.Addr
			m.renew = asked.Add(m.client.renewsAfter(answer.Timers))
			m.expires = asked.Add(answer.Timers.Lease)
		case answer.Verdict == Refuse:
			m.forget()
		default:
			m.offered = netip.Addr{}
		}
	}
	m.waiting()
}

// exchange is speak with no loss, and with all the work done that the answer waits for.
func (s *simulation) exchange(t *rapid.T, m *machine) {
	s.speak(t, m, true)
	s.collect()
	for m.waiting != nil && len(s.probes)+len(s.writes) > 0 {
		s.settle()
		s.wake()
	}
}

// checkOffer fails on the offer of an address that is not the machine's to have.
func (s *simulation) checkOffer(t *rapid.T, m *machine, answer Answer) {
	addr := answer.Addr
	if answer.Verdict != Grant {
		return
	}
	if !m.plan.Usable(addr) {
		t.Fatalf("%v is offered %s, which is not of its network", m.host(), addr)
	}
	if s.now < s.quarantined[addr] {
		t.Fatalf("%v is offered %s, which was declined", m.host(), addr)
	}
	itsOwn := addr == m.plan.Reserved[m.mac] || s.disk[addr].MAC == m.mac
	if m.plan.Withheld[addr] && !itsOwn {
		t.Fatalf("%v is offered %s, which is withheld", m.host(), addr)
	}
	if m.plan.Withheld[m.last] && addr != m.last {
		s.reached[keptOffWithheld] = true
	}
	if s.now < s.quarantined[m.last] {
		s.reached[keptOffDeclined] = true
	}
}

// checkAck fails if an offer is not honoured, or an ACK precedes its record.
func (s *simulation) checkAck(t *rapid.T, m *machine, asked netip.Addr, answer Answer) {
	if answer.Verdict != Grant {
		if m.offered.IsValid() && m.promised && s.now < m.offeredAt.Add(offerTime) {
			t.Fatalf("%v was offered %s, and then not given it", m.host(), asked)
		}
		return
	}
	m.promised = false
	stored := s.disk[asked]
	if answer.Addr != asked || stored.MAC != m.mac || stored.Term < answer.Timers.Lease {
		t.Fatalf("%v asked for %s and got %+v, while the disk has %+v", m.host(), asked, answer, stored)
	}
}

// wake puts the waiting messages of the hosts that the book has woken to it again.
func (s *simulation) wake() {
	s.collect()
	for len(s.woken) > 0 {
		woken := s.woken
		s.woken = nil
		for _, m := range s.machines {
			if m.waiting != nil && slices.Contains(woken, m.host()) {
				m.waiting()
			}
		}
		s.collect()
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
