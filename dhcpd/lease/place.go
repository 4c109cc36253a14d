package lease

import "net/netip"

// place returns the address that a host should have now, and sets it aside. It
// may not be ready, and there may be none. hint is one that the host would like.
func (b *Book) place(now Instant, s *scope, host Host, hint netip.Addr) (addr netip.Addr, ready bool) {
	if addr, ok := b.claims[host]; ok && b.holds[addr].storing {
		return addr, false // it is about to become the host's lease
	}
	l := b.leases[host]
	if target, reserved := s.Reserved[host.MAC]; reserved {
		if b.free(target, host) {
			return target, b.claim(now, s, host, target)
		}
		if b.aboutToFree(now, target) {
			return target, false
		}
	}
	if l != nil && s.mayStay(host.MAC, l.Addr) {
		return l.Addr, true
	}
	if !s.serves(host.MAC) {
		return netip.Addr{}, true
	}

	// So that a flood of strangers cannot keep out a host that is known.
	roomy := s.holds < maxHolds && s.claims < maxClaims || l != nil || s.Reserved[host.MAC].IsValid()
	if addr := b.claims[host]; s.dynamic(addr) && (addr == hint || !s.dynamic(hint) || !b.free(hint, host)) {
		return addr, b.claim(now, s, host, addr)
	}
	for _, addr := range []netip.Addr{hint, b.former[host]} {
		if !roomy || !s.dynamic(addr) {
			continue
		}
		if b.free(addr, host) {
			return addr, b.claim(now, s, host, addr)
		}
		if b.holds[addr].host == host && b.aboutToFree(now, addr) {
			return addr, false
		}
	}
	if roomy {
		if addr := b.nextFree(s); addr.IsValid() {
			return addr, b.claim(now, s, host, addr)
		}
	}

	// A client that is told to leave drops its address at once. With nowhere to go, it stays.
	if l != nil && s.Usable(l.Addr) {
		return l.Addr, true
	}
	return netip.Addr{}, true
}

// free reports whether host could take addr.
func (b *Book) free(addr netip.Addr, host Host) bool {
	h := b.holds[addr]
	return h == nil || h.host == host && h.kind != declined && h.kind != vacant
}

// aboutToFree reports whether it is worth keeping a client waiting for addr.
func (b *Book) aboutToFree(now Instant, addr netip.Addr) bool {
	h := b.holds[addr]
	return h.kind == vacant && now < h.until || h.kind != claimed && h.probing
}

// claim sets a free address aside for a host, and reports whether it can be handed out yet.
func (b *Book) claim(now Instant, s *scope, host Host, addr netip.Addr) bool {
	h := b.holds[addr]
	switch {
	case h != nil && h.kind == leased:
		return true
	case h != nil && h.kind == claimed:
		b.claims[host], h.until = addr, now.Add(offerTime)
		return !h.probing
	}

	// An earlier claim that was offered stays until it lapses: the host may yet ask for it.
	if earlier, ok := b.claims[host]; ok && b.holds[earlier].promised <= now {
		b.dropClaim(host, addr)
	}
	known := h != nil // the host itself has answered a probe
	h = &hold{kind: claimed, host: host, until: now.Add(offerTime)}
	b.setHold(addr, h)
	if s.Probe && !known {
		b.probe(now, s, addr, h)
	}
	return !h.probing
}

// nextFree goes round the pool, so that an address rests as long as it can before it is used again.
func (b *Book) nextFree(s *scope) netip.Addr {
	for start := s.cursor; !s.full; {
		addr := s.cursor
		if s.cursor = addr.Next(); !s.Pool.Contains(s.cursor) {
			s.cursor = s.Pool.From()
		}
		if b.holds[addr] == nil && s.dynamic(addr) {
			return addr
		}
		if s.full = s.cursor == start; s.full {
			b.work.Changed = true
		}
	}
	return netip.Addr{}
}
