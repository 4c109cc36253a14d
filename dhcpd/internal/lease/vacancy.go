package lease

import "net/netip"

// Vacancy is an address that goes to nobody until the dataplane has stopped leading to its last host.
type Vacancy struct {
	Addr     netip.Addr
	Departed bool // a host has left it, so its conntrack entries have to go too

	hold *hold
}

// Vacancies lists the vacancies that the dataplane can clear. Ask for them before
// taking the view that it works from, so that the view knows why they are vacant.
func (b *Book) Vacancies() []Vacancy {
	found := make([]Vacancy, 0, len(b.vacancies))
	for addr, h := range b.vacancies {
		if !h.maybeInUse {
			found = append(found, Vacancy{Addr: addr, Departed: h.departed, hold: h})
		}
	}
	return found
}

// Cleared frees vacancies that the dataplane has dealt with.
func (b *Book) Cleared(vacancies []Vacancy) {
	for _, v := range vacancies {
		h := v.hold
		if b.vacancies[v.Addr] != h {
			continue
		}
		if h.ended != nil {
			b.erase(v.Addr)
		}
		if h.kind == declined { // its quarantine goes on
			delete(b.vacancies, v.Addr)
			h.departed = false
			h.ended = nil
			continue
		}
		b.freeAddress(v.Addr)
		b.wakeOwner(v.Addr)
		b.wake(h.host)
	}
}

// requireClearing keeps an address that has ceased to be reserved or withheld from
// the next host, because forwards still lead there. last is its owner, if it had one.
func (b *Book) requireClearing(now Instant, last Host, addr netip.Addr) {
	s := b.scopeOf(addr)
	if s == nil {
		return
	}
	h := b.holds[addr]
	if h == nil {
		b.setHold(addr, vacancy(now, Host{s.Scope, last.MAC}))
	} else if h.kind == claimed {
		h.clearBeforeReuse = true
	}
}
