package lease

import (
	"net/netip"

	"github.com/gwagent/gwagent/internal/spec"
)

// This file is the book's dealings with the disk, the probes and the dataplane.

func (b *Book) write(h *hold, r Record) {
	if !h.storing {
		h.storing = true
		b.work.Writes = append(b.work.Writes, Write{Record: r, hold: h})
	}
}

func (b *Book) erase(addr netip.Addr) {
	b.work.Writes = append(b.work.Writes, Write{Record: Record{Addr: addr}, Delete: true})
}

// rehearsed reports whether the disk has taken a write for this move. A host
// that is sent away when its next lease cannot be stored would have no address.
func (b *Book) rehearsed(l *Lease) bool {
	if !l.move.rehearsed {
		b.write(b.holds[l.Addr], l.Record)
	}
	return l.move.rehearsed
}

// Stored takes the outcome of one batch of writes, which may be empty.
func (b *Book) Stored(now Instant, writes []Write, ok bool) {
	if b.storeFailing == ok {
		b.storeFailing, b.work.Changed = !ok, true
	}
	for _, w := range writes {
		h := w.hold
		if w.Delete || b.holds[w.Addr] != h {
			continue
		}
		h.storing = false
		switch {
		case h.kind == claimed && !ok:
			continue // the client asks again
		case h.kind == claimed:
			b.bind(now, w.Record)
			// Its request is answered next. Until then, nothing longer has been promised.
			b.holds[w.Addr].promised = now.Add(offerTime)
			b.leases[w.Host].Expires = now.Add(min(w.Term, offerTime))
			b.nextLapse = min(b.nextLapse, b.leases[w.Host].Expires)
		case ok:
			l := b.leases[h.host]
			l.Term, l.move.rehearsed = max(l.Term, w.Term), b.moving[h.host] != nil
		}
		b.work.Wake = append(b.work.Wake, h.host)
	}
}

func (b *Book) probe(now Instant, s *scope, addr netip.Addr, h *hold) {
	h.probing = true
	p := Probe{Scope: s.Scope, Addr: addr, Patient: h.kind == leased || h.kind == occupied, hold: h, started: now}
	if p.Patient {
		p.Ignore = s.owners[addr] // it may have its address by hand already
	}
	b.work.Probes = append(b.work.Probes, p)
}

// Probed takes the outcome of a probe: the machine that answered, if any did.
// If it could not be sent, its silence proves nothing.
func (b *Book) Probed(now Instant, p Probe, answer spec.MAC, sent bool) {
	h := p.hold
	if b.holds[p.Addr] != h {
		return
	}
	h.probing = false
	if h.kind == claimed && !sent {
		b.setHold(p.Addr, nil) // and wake nobody: to ask again at once would spin
		return
	}
	b.wakeOwner(p.Addr)

	switch answerer := (Host{p.Scope, answer}); {
	case h.kind == claimed:
		if !answer.IsZero() && answerer != h.host {
			b.setHold(p.Addr, &hold{kind: occupied, host: answerer, heard: now, until: now.Add(restTime)})
			b.tell(Occupied, answerer, p.Addr)
		}
		b.work.Wake = append(b.work.Wake, h.host)
	case h.kind == vacant:
		if h.heard, h.lingers = now, answer == h.host.MAC; !h.lingers {
			b.noteContest(p.Addr)
			b.work.Vacated = true
		}
	case !sent || !answer.IsZero() || h.heard >= p.started:
		h.heard, h.until = now, now.Add(restTime)
	case !b.contested[p.Addr]:
	case h.kind == leased:
		b.end(now, b.leases[h.host])
		b.tell(Reclaimed, h.host, p.Addr)
	default:
		b.setHold(p.Addr, &hold{kind: vacant, host: h.host, until: now.Add(vacancyWait), departed: true})
	}
}

// Overheard takes note of a machine that uses addr. If that is reserved for
// another, as when a host returns whose lease was reclaimed, its forwards must stop.
func (b *Book) Overheard(now Instant, user Host, addr netip.Addr) {
	s := b.serving(user)
	if s == nil || !s.Probe || b.holds[addr] != nil {
		return
	}
	if owner, reserved := s.owners[addr]; reserved && owner != user.MAC {
		b.setHold(addr, &hold{kind: occupied, host: user, heard: now, until: now.Add(restTime)})
		b.tell(Occupied, user, addr)
	}
}

// Flush writes what renewals keep only in memory, where a restart would miss it:
// a FORCERENEW is ignored unless it has the client's latest xid.
func (b *Book) Flush() {
	for _, l := range b.leases {
		if l.Nonce != [16]byte{} && l.Renewed != 0 {
			b.write(b.holds[l.Addr], l.Record)
		}
	}
}

// Vacancy is an address that goes to nobody until the dataplane has stopped leading to its last host.
type Vacancy struct {
	Addr     netip.Addr
	Departed bool // a host has left it, so its flows have to go too

	hold *hold
}

// Vacancies lists the vacancies. Ask for them before asking Locate.
func (b *Book) Vacancies() []Vacancy {
	found := make([]Vacancy, 0, len(b.vacancies))
	for addr, h := range b.vacancies {
		if !h.lingers {
			found = append(found, Vacancy{addr, h.departed, h})
		}
	}
	return found
}

// Cleared frees vacancies that the dataplane has dealt with.
func (b *Book) Cleared(vacancies []Vacancy) {
	for _, v := range vacancies {
		if b.holds[v.Addr] != v.hold {
			continue
		}
		b.setHold(v.Addr, nil)
		if v.Departed {
			b.erase(v.Addr)
		}
		b.wakeOwner(v.Addr)
		b.work.Wake = append(b.work.Wake, v.hold.host)
	}
}

// Locate returns where traffic for a reserved host should go: the address that
// it holds or, failing that, its reserved one, unless another machine has that.
func (b *Book) Locate(host Host) netip.Addr {
	s := b.scopes[host.Scope]
	if s == nil {
		return netip.Addr{}
	}
	if l := b.leases[host]; l != nil && s.Usable(l.Addr) {
		return l.Addr
	}
	if target := s.Reserved[host.MAC]; !b.contested[target] {
		return target
	}
	return netip.Addr{}
}
