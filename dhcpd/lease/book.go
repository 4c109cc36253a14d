package lease

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

// Book holds the leases of every network. One goroutine may use it at a time.
type Book struct {
	scopes map[Scope]*scope
	holds  map[netip.Addr]*hold
	leases map[Host]*Lease
	claims map[Host]netip.Addr // each host's latest
	former map[Host]netip.Addr // where a host was when its lease ended
	names  map[name]spec.MAC

	// Subsets of the above, which spare each tick a walk of every lease.
	moving    map[Host]*Lease
	contested map[netip.Addr]bool
	vacancies map[netip.Addr]*hold
	resting   map[netip.Addr]*hold // declined or occupied
	declines  map[Host]int
	nextLapse Instant

	serial       uint64
	storeFailing bool
	work         Work
}

// NewBook returns a book that holds the given leases and has no plans.
func NewBook(now Instant, records []Record) *Book {
	b := &Book{
		holds: map[netip.Addr]*hold{}, leases: map[Host]*Lease{}, claims: map[Host]netip.Addr{},
		former: map[Host]netip.Addr{}, names: map[name]spec.MAC{}, moving: map[Host]*Lease{},
		contested: map[netip.Addr]bool{}, vacancies: map[netip.Addr]*hold{}, resting: map[netip.Addr]*hold{}, declines: map[Host]int{},
	}
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.Serial, b.Serial) })
	for _, r := range records {
		r.Since, b.serial = min(r.Since, now), r.Serial
		b.bind(now, r)
	}
	b.work = Work{}
	return b
}

// TakeWork returns the work that has come up since it was last called.
func (b *Book) TakeWork() Work {
	work := b.work
	b.work = Work{}
	return work
}

// Configure replaces the plans. Leases of a scope that has none stay until they
// expire, so that a network that comes back finds its hosts.
func (b *Book) Configure(now Instant, plans []Plan) {
	old := b.scopes
	b.scopes = make(map[Scope]*scope, len(plans))
	for _, plan := range plans {
		s := newScope(plan)
		if previous := old[plan.Scope]; previous != nil && s.Pool.Contains(previous.cursor) {
			s.cursor = previous.cursor
		}
		b.scopes[plan.Scope] = s
	}

	for addr, h := range b.holds {
		if s := b.scopeOf(addr); s != nil && s.Scope != h.host.Scope && h.kind == leased {
			b.rehome(now, b.leases[h.host], s.Scope)
		}
	}
	for _, s := range b.scopes {
		s.holds, s.claims, s.used = 0, 0, 0
	}
	for addr, h := range b.holds {
		b.tally(addr, h, +1)
		b.noteContest(addr)
	}
	for _, l := range b.leases {
		b.noteMove(now, l)
		if s := b.scopes[l.Scope]; s != nil && l.Renewed == 0 {
			l.renewAt = min(l.renewAt, now.Add(l.renewsAfter(s.Timers)))
		}
	}
	for _, s := range old {
		b.guardFreed(now, s)
	}
	b.work.Changed = true
}

// guardFreed makes vacancies of the addresses that the old plan kept for
// somebody and the new one does not: forwards still lead there.
func (b *Book) guardFreed(now Instant, old *scope) {
	for addr, mac := range old.owners {
		if s := b.scopeOf(addr); s != nil && s.owners[addr] != mac {
			b.guard(now, Host{old.Scope, mac}, addr)
		}
	}
	for addr := range old.Withheld {
		if s := b.scopeOf(addr); s != nil && !s.Withheld[addr] {
			b.guard(now, Host{Scope: old.Scope}, addr)
		}
	}
}

func (b *Book) guard(now Instant, last Host, addr netip.Addr) {
	if h := b.holds[addr]; h == nil {
		b.setHold(addr, &hold{kind: vacant, host: last, until: now.Add(vacancyWait)})
	} else if h.kind == claimed {
		h.fenced = true
	}
}

// Withhold changes one entry of a plan's Withheld, which costs far less than a new plan.
func (b *Book) Withhold(now Instant, addr netip.Addr, withheld bool) {
	s := b.scopeOf(addr)
	if s == nil || s.Withheld[addr] == withheld {
		return
	}
	count := func(n int) {
		if s.dynamic(addr) {
			if s.size += n; b.holds[addr] != nil {
				s.used += n
			}
		}
	}
	count(-1)
	if s.Withheld[addr] = true; !withheld {
		delete(s.Withheld, addr)
	}
	count(+1)
	if b.work.Changed = true; !withheld {
		b.guard(now, Host{Scope: s.Scope}, addr)
	}
}

// rehome follows a network that has been renamed.
func (b *Book) rehome(now Instant, l *Lease, to Scope) {
	host := Host{to, l.MAC}
	if b.leases[host] != nil {
		b.end(now, l)
		return
	}
	b.unlist(l)
	l.Host, b.holds[l.Addr].host = host, host
	b.leases[host] = l
	b.takeName(l)
	b.work.Writes = append(b.work.Writes, Write{Record: l.Record, hold: b.holds[l.Addr]})
}

func (b *Book) scopeOf(addr netip.Addr) *scope {
	for _, s := range b.scopes {
		if s.Hosts.Contains(addr) {
			return s
		}
	}
	return nil
}

// setHold replaces the hold on addr; nil frees the address.
func (b *Book) setHold(addr netip.Addr, h *hold) {
	if old := b.holds[addr]; old != nil {
		if h == nil && old.fenced {
			h = &hold{kind: vacant, host: old.host}
		}
		b.tally(addr, old, -1)
		delete(b.vacancies, addr)
		delete(b.resting, addr)
		if b.claims[old.host] == addr {
			delete(b.claims, old.host)
		}
		if old.kind == declined {
			if b.declines[old.host]--; b.declines[old.host] == 0 {
				delete(b.declines, old.host)
			}
		}
	}
	b.work.Changed = true
	if h == nil {
		delete(b.holds, addr)
		if s := b.scopeOf(addr); s != nil {
			s.full = false
		}
		b.noteContest(addr)
		return
	}

	b.holds[addr] = h
	b.tally(addr, h, +1)
	b.noteContest(addr)
	switch h.kind {
	case claimed:
		b.claims[h.host] = addr
	case declined:
		b.resting[addr] = h
		b.declines[h.host]++
	case occupied:
		b.resting[addr] = h
	case vacant:
		b.vacancies[addr], b.work.Vacated = h, true
	}
	if h.kind != leased && h.kind != vacant {
		b.nextLapse = min(b.nextLapse, h.until)
	}
}

func (b *Book) tally(addr netip.Addr, h *hold, n int) {
	if s := b.scopes[h.host.Scope]; s != nil {
		if s.holds += n; s.dynamic(addr) {
			s.used += n
		}
		if h.kind == claimed {
			s.claims += n
		}
	}
}

func (b *Book) noteContest(addr netip.Addr) {
	s := b.scopeOf(addr)
	if contested := s != nil && s.contested(addr, b.holds[addr]); contested != b.contested[addr] {
		b.work.Rerouted = true
		if delete(b.contested, addr); contested {
			b.contested[addr] = true
		}
	}
}

// bind makes a stored record its host's lease.
func (b *Book) bind(now Instant, r Record) {
	event := Event{Kind: Granted, Host: r.Host, Addr: r.Addr}
	l := &Lease{Record: r, Expires: now.Add(r.Term), renewAt: now.Add(r.Term)}
	if old := b.leases[r.Host]; old != nil {
		event.Kind, event.From = Moved, old.Addr
		if b.moving[r.Host] != nil {
			event.Took, l.move.began = old.move.age(now), old.move.began
		}
		b.end(now, old)
		if r.Family == spec.IPv6 {
			// A DHCPv4 client drops one address before it asks for the next. This one
			// does so on our reply, which may be lost, so only a probe can tell.
			h := b.holds[old.Addr]
			h.lingers, h.heard = true, now
			b.noteContest(old.Addr)
		}
	}
	b.dropClaim(r.Host, r.Addr)
	b.setHold(r.Addr, &hold{kind: leased, host: r.Host, heard: now})
	b.leases[r.Host] = l
	delete(b.former, r.Host)
	b.takeName(l)
	b.noteMove(now, l)
	b.nextLapse = min(b.nextLapse, l.Expires)

	b.work.Events = append(b.work.Events, event)
	b.work.Rerouted = b.work.Rerouted || b.moving[r.Host] != nil
}

// end takes a lease away. Its record stays on disk until its vacancy is cleared.
func (b *Book) end(now Instant, l *Lease) {
	b.unlist(l)
	b.setHold(l.Addr, &hold{kind: vacant, host: l.Host, until: now.Add(vacancyWait), departed: true})
	if s := b.scopes[l.Scope]; s != nil && s.Reserved[l.MAC].IsValid() {
		b.work.Rerouted = true
	}
	if len(b.former) >= maxFormer {
		clear(b.former)
	}
	b.former[l.Host] = l.Addr
}

func (b *Book) unlist(l *Lease) {
	delete(b.leases, l.Host)
	delete(b.moving, l.Host)
	b.dropName(l)
}

// dropClaim frees the address set aside for a host, unless that is keep.
func (b *Book) dropClaim(host Host, keep netip.Addr) {
	if addr, ok := b.claims[host]; ok && addr != keep && !b.holds[addr].storing {
		b.setHold(addr, nil)
	}
}

func (b *Book) tell(kind EventKind, host Host, addr netip.Addr) {
	b.work.Events = append(b.work.Events, Event{Kind: kind, Host: host, Addr: addr})
}

func (b *Book) wakeOwner(addr netip.Addr) {
	if s := b.scopeOf(addr); s != nil && !s.owners[addr].IsZero() {
		b.work.Wake = append(b.work.Wake, Host{s.Scope, s.owners[addr]})
	}
}
