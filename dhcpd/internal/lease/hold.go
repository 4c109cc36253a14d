package lease

import (
	"net/netip"

	"github.com/gwagent/gwagent/internal/problem"
)

// A hold keeps an address from everybody but its host.
type hold struct {
	host Host

	// until is when a claim or a quarantine ends, or when clients stop waiting
	// for a vacancy. A lease has its own expiry.
	until    Instant
	promised Instant // until when an offer of the address must be honoured
	heard    Instant // when its host last showed a sign of life

	ended *Lease // of a vacancy: the lease whose record is still on disk

	queued int32 // its index in Book.expiries, unless it is a vacancy

	kind    holdKind
	probing bool // a Probe is under way
	storing bool // a Write is under way
	direct  bool // of a claim: its host has spoken from its own MAC

	// Set on a claim if the address ceased to be reserved or withheld while it was on offer.
	// Forwards may still point there, so the dataplane must clear it before another host gets it.
	clearBeforeReuse bool
	// Set on a vacancy that a host has left, whose conntrack entries have to go too.
	departed bool
	// Set on a vacancy until a probe shows that its last host has really left.
	maybeInUse bool
}

type holdKind uint8

const (
	claimed  holdKind = iota // set aside for a host that has not yet taken it
	leased                   // bound to its host
	declined                 // quarantined, because its host found it in use
	occupied                 // quarantined, because its host uses it without a lease
	vacant                   // the dataplane may still lead to its last host
)

// vacancy is the hold on an address that the dataplane may still lead to for the sake of its last host.
func vacancy(now Instant, last Host) *hold {
	return &hold{kind: vacant, host: last, until: now.Add(vacancyWait)}
}

// departure is the vacancy of an address that a host has left.
func departure(now Instant, host Host) *hold {
	h := vacancy(now, host)
	h.departed = true
	return h
}

func (h *hold) isDeparture() bool { return h.kind == vacant && h.departed }

// occupation is the hold on an address that a machine uses without a lease.
func occupation(now Instant, user Host) *hold {
	return &hold{kind: occupied, host: user, heard: now, until: now.Add(quarantineTime)}
}

// setHold puts a hold on addr, in place of any other.
func (b *Book) setHold(addr netip.Addr, h *hold) {
	b.removeHold(addr)
	b.holds[addr] = h
	b.countHold(addr, h, +1)
	if h.maybeInUse {
		b.showDoubt(addr, h.host, true)
	}
	switch h.kind {
	case claimed:
		b.setLatestClaim(h.host, addr)
	case declined:
		b.declines[h.host]++
	}
	if h.kind == vacant || h.departed {
		b.vacancies[addr] = h
		b.work.NeedsDataplane = true
	}
	if h.isDeparture() {
		b.departures[h.host]++
	}
	if h.kind != vacant {
		b.expiries.add(expiry{b.endOf(h), addr, h})
	}
	b.reviewAddress(addr)
}

// freeAddress ends the hold on addr.
func (b *Book) freeAddress(addr netip.Addr) {
	if h := b.holds[addr]; h.clearBeforeReuse {
		b.setHold(addr, &hold{kind: vacant, host: h.host})
		return
	}
	b.removeHold(addr)
	b.reviewAddress(addr)
	if s := b.scopeOf(addr); s != nil {
		b.setPoolFull(s, false)
	}
}

// removeHold takes the hold on addr, if there is one, out of the book and its indexes.
func (b *Book) removeHold(addr netip.Addr) {
	h := b.holds[addr]
	if h == nil {
		return
	}
	delete(b.holds, addr)
	delete(b.vacancies, addr)
	delete(b.arrivals, addr)
	if h.maybeInUse {
		b.showDoubt(addr, h.host, false)
	}
	if h.kind != vacant {
		b.expiries.remove(h)
	}
	b.countHold(addr, h, -1)
	if b.claims[h.host] == addr {
		delete(b.claims, h.host)
		b.draft.touchHost(h.host)
	}
	if h.kind == declined {
		countDown(b.declines, h.host)
	}
	if h.isDeparture() {
		countDown(b.departures, h.host)
	}
}

func countDown(counts map[Host]int, host Host) {
	counts[host]--
	if counts[host] == 0 {
		delete(counts, host)
	}
}

func (b *Book) setLatestClaim(host Host, addr netip.Addr) {
	b.claims[host] = addr
	b.draft.touchHost(host)
}

// dropClaim frees the address that is set aside for a host, unless that is keep or is becoming a lease.
func (b *Book) dropClaim(host Host, keep netip.Addr) {
	addr, ok := b.claims[host]
	if ok && addr != keep && !b.holds[addr].storing {
		b.freeAddress(addr)
	}
}

// countHold adds a hold to its scope's counts, or with -1 takes it out.
func (b *Book) countHold(addr netip.Addr, h *hold, n int) {
	s := b.scopes[h.host.Scope]
	if s == nil {
		return
	}
	s.holds += n
	if h.kind == claimed {
		s.claims += n
	}
	if b.isDynamic(s, addr) {
		s.poolUsed += n
	}
	b.draft.touchScope(s)
}

// reviewAddress brings the indexes up to date after a change to an address's hold, or to what the spec says of it.
func (b *Book) reviewAddress(addr netip.Addr) {
	owner, reserved := b.owners[addr]
	if reserved || b.withheld[addr] || b.Held(addr) {
		b.taken.add(addr)
	} else {
		b.taken.remove(addr)
	}

	h := b.holds[addr]
	wasContested := b.contested[addr] != nil
	isContested := reserved && h != nil && h.keepsOut(owner)
	if isContested {
		b.contested[addr] = h
	} else {
		delete(b.contested, addr)
	}
	if reserved && isContested != wasContested {
		b.reroute(owner)
	}
	b.draft.touchAddress(addr)
	b.work.Changed = true
}

// keepsOut reports whether the hold keeps its address from the host that it is reserved for.
func (h *hold) keepsOut(owner Host) bool {
	switch {
	case h.kind == declined:
		return true
	case h.kind == vacant && !h.maybeInUse:
		return false
	default:
		return h.host != owner
	}
}

// quarantineReason is empty unless the hold is a quarantine.
func (h *hold) quarantineReason() problem.Reason {
	switch h.kind {
	case declined:
		return problem.Declined
	case occupied:
		return problem.AnswersProbe
	default:
		return ""
	}
}
