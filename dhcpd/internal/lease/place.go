package lease

import (
	"net/netip"

	"github.com/gwagent/gwagent/internal/problem"
)

// place returns the address that a host should have now, and sets it aside. It
// may not be ready, and there may be none. hint is one that the host would like.
func (b *Book) place(now Instant, s *scope, host Host, hint netip.Addr) (addr netip.Addr, ready bool) {
	if addr, ok := b.claims[host]; ok && b.holds[addr].storing {
		return addr, false // it is about to become the host's lease
	}
	if target, reserved := b.reserved[host]; reserved {
		if b.isFreeFor(host, target) {
			return target, b.claim(now, s, host, target)
		}
		if b.mayBeFreeSoon(now, target) {
			return target, false
		}
	}
	l := b.LeaseOf(host)
	if l != nil && b.mayStay(s, host, l.Addr) {
		return l.Addr, true
	}
	if !b.Serves(host) {
		return netip.Addr{}, true
	}
	addr, ready = b.placeInPool(now, s, host, hint)
	if addr.IsValid() || !ready && l == nil {
		return addr, ready
	}

	// A client that is told to leave drops its address at once. With nowhere to go, it stays.
	if l != nil && s.Usable(l.Addr) && !b.isRevoked(host, l.Addr) {
		return l.Addr, true
	}
	return netip.Addr{}, true
}

// placeInPool is place among the dynamic addresses: the hint, the one already on
// offer to the host, the one that it last had, or the next that is free.
func (b *Book) placeInPool(now Instant, s *scope, host Host, hint netip.Addr) (addr netip.Addr, ready bool) {
	offered := b.claims[host]
	prefersHint := hint != offered && b.isDynamic(s, hint) && b.isFreeFor(host, hint)
	if b.isDynamic(s, offered) && !prefersHint {
		return offered, b.claim(now, s, host, offered)
	}

	// Otherwise a host could take and release addresses faster than they are cleared, and so empty the pool.
	if b.departures[host] >= maxDepartures {
		return netip.Addr{}, false
	}
	// The limits stop only strangers, so that a flood of them cannot keep out a host that is known.
	known := b.LeaseOf(host) != nil || b.reserved[host].IsValid()
	if s.atLimit() && !known {
		return netip.Addr{}, true
	}
	for _, wanted := range []netip.Addr{hint, b.former[host].addr} {
		if !b.isDynamic(s, wanted) {
			continue
		}
		if b.isFreeFor(host, wanted) {
			return wanted, b.claim(now, s, host, wanted)
		}
		if b.holds[wanted].host == host && b.mayBeFreeSoon(now, wanted) {
			return wanted, false
		}
	}
	if next := b.nextFree(s); next.IsValid() {
		return next, b.claim(now, s, host, next)
	}
	return netip.Addr{}, true
}

// isFreeFor reports whether host could take addr.
func (b *Book) isFreeFor(host Host, addr netip.Addr) bool {
	h := b.holds[addr]
	return h == nil || h.host == host && h.kind != declined && h.kind != vacant && !b.isRevoked(host, addr)
}

// mayBeFreeSoon reports whether it is worth keeping a client waiting for a held address.
func (b *Book) mayBeFreeSoon(now Instant, addr netip.Addr) bool {
	h := b.holds[addr]
	beingCleared := h.kind == vacant && now < h.until
	holderMayBeGone := h.kind != claimed && h.probing
	return beingCleared || holderMayBeGone
}

// claim sets an address that is free for a host aside for it, and reports whether it can be handed out yet.
func (b *Book) claim(now Instant, s *scope, host Host, addr netip.Addr) (ready bool) {
	h := b.holds[addr]
	switch {
	case h != nil && h.kind == leased:
		return true
	case h != nil && h.kind == claimed:
		h.until = now.Add(offerTime)
		b.draft.touchAddress(addr)
		b.setLatestClaim(host, addr)
		return !h.probing
	}

	// A host has one offer. Only if its reservation overtakes that does it keep both, as it may yet ask for the first.
	isReserved := addr == b.reserved[host]
	direct := b.heardDirectly(host)
	if earlier, ok := b.claims[host]; ok && (!isReserved || b.holds[earlier].promised <= now) {
		b.dropClaim(host, addr)
	}
	wasOccupied := h != nil // by this very host
	h = &hold{kind: claimed, host: host, until: now.Add(offerTime), direct: direct, clearBeforeReuse: wasOccupied}
	b.setHold(addr, h)
	// Whoever had a lease on a withheld address could, by releasing it, end the flows of the machine that is really there.
	if s.Probe || b.withheld[addr] && !isReserved {
		b.startProbe(now, s.Scope, addr, h)
	}
	return !h.probing
}

// nextFree goes round the pool, so that an address stays unused for as long as it can.
func (b *Book) nextFree(s *scope) netip.Addr {
	if s.poolFull {
		return netip.Addr{}
	}
	addr := b.lowestFree(s, s.cursor)
	if !addr.IsValid() {
		addr = b.lowestFree(s, s.Pool.From())
	}
	if !addr.IsValid() {
		b.setPoolFull(s, true)
		return addr
	}
	s.cursor = addr.Next()
	if !s.Pool.Contains(s.cursor) {
		s.cursor = s.Pool.From()
	}
	return addr
}

// lowestFree returns the lowest dynamic address without a hold, from start to the end of the pool.
func (b *Book) lowestFree(s *scope, start netip.Addr) netip.Addr {
	for addr := b.taken.gapAtOrAbove(start); s.Pool.Contains(addr); addr = b.taken.gapAtOrAbove(addr.Next()) {
		if addr != s.Gateway && b.vacancies[addr] == nil {
			return addr
		}
	}
	return netip.Addr{}
}

func (b *Book) setPoolFull(s *scope, full bool) {
	if s.poolFull != full {
		s.poolFull = full
		b.draft.touchScope(s)
		b.work.Changed = true
	}
}

// WhyNoAddress says why a host that has just asked has neither a lease nor an offer, if the book is the cause.
func (b *Book) WhyNoAddress(host Host) problem.Reason {
	s := b.servedScope(host)
	switch {
	case s == nil || b.LeaseOf(host) != nil || b.claims[host].IsValid():
		return ""
	case !b.Serves(host):
		return problem.NotReserved
	case s.poolFull:
		return problem.PoolExhausted
	default:
		return ""
	}
}
