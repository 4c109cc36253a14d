package lease

import (
	"net/netip"
	"time"
)

const (
	blockerProbeGap  = 2 * time.Second        // between probes of a machine on another's reserved address
	departedProbeGap = 500 * time.Millisecond // between probes of an address that its host should have left
)

// startProbe asks who is on a held address. A second answer is no conflict while the reserved
// host answers too: it may have two cards on the link, and each then answers for both.
func (b *Book) startProbe(now Instant, scope Scope, addr netip.Addr, h *hold) {
	h.probing = true
	p := Probe{Scope: scope, Addr: addr, asker: h, started: now}
	owner := b.owners[addr]
	switch {
	case h.kind == claimed && h.host != owner:
		p.Ignore = h.host.MAC // or it could hide another's answer by being quicker
	case h.kind == leased:
		p.Patient = true
		p.Ignore = owner.MAC // somebody may have given the owner its address by hand
	case h.kind == vacant:
		p.Expected = h.host.MAC
	default:
		p.Patient = h.kind == occupied
		p.Expected = owner.MAC
	}
	b.work.Probes = append(b.work.Probes, p)
}

// probeBlocker checks, if that is due, whether a machine that is on another's reserved address is still there.
func (b *Book) probeBlocker(now Instant, addr netip.Addr) {
	h := b.contested[addr]
	if h == nil || h.kind != leased && h.kind != occupied {
		return
	}
	due := !h.probing && now >= h.promised && now >= h.heard.Add(blockerProbeGap)
	if s := b.servedScope(b.owners[addr]); s != nil && due {
		b.startProbe(now, s.Scope, addr, h)
	}
}

// doubtDeparture keeps a vacancy from being cleared until a probe shows that its host has left.
func (b *Book) doubtDeparture(now Instant, addr netip.Addr) {
	h := b.holds[addr]
	b.setDoubt(addr, h, !b.follows)
	h.heard = now
	b.reviewAddress(addr)
}

// probeDeparted checks, if that is due, whether the last host of a vacancy has left it.
func (b *Book) probeDeparted(now Instant, addr netip.Addr, h *hold) {
	if h.maybeInUse && !h.probing && now >= h.heard.Add(departedProbeGap) {
		b.startProbe(now, h.host.Scope, addr, h)
	}
}

// Probed takes the outcome of a probe.
func (b *Book) Probed(now Instant, p Probe, answers Answers) { p.asker.probed(b, now, p, answers) }

func (h *hold) probed(b *Book, now Instant, p Probe, answers Answers) {
	if b.holds[p.Addr] != h {
		return
	}
	h.probing = false
	if h.kind == claimed && !answers.Sent {
		b.freeAddress(p.Addr) // and wake nobody: to ask again at once would spin
		return
	}
	b.wakeOwner(p.Addr)
	switch h.kind {
	case claimed:
		b.probedClaim(now, p.Addr, h, answers)
	case vacant:
		b.probedVacancy(now, p.Addr, h, answers)
	case leased:
		b.probedLease(now, p, h, answers)
	case declined, occupied:
		b.probedQuarantine(now, p.Addr, h, answers)
	}
}

func (b *Book) probedClaim(now Instant, addr netip.Addr, h *hold, answers Answers) {
	if !answers.Other.IsZero() && !answers.Expected {
		b.occupy(now, addr, Host{h.host.Scope, answers.Other})
	}
	b.wake(h.host)
}

func (b *Book) occupy(now Instant, addr netip.Addr, user Host) {
	b.setHold(addr, occupation(now, user))
	b.report(Occupied, user, addr)
}

func (b *Book) probedVacancy(now Instant, addr netip.Addr, h *hold, answers Answers) {
	h.heard = now
	if !answers.Expected {
		b.setDoubt(addr, h, false)
		b.reviewAddress(addr)
		b.work.NeedsDataplane = true
	}
}

func (b *Book) probedLease(now Instant, p Probe, h *hold, answers Answers) {
	provedGone := answers.Sent && answers.Other.IsZero() && h.heard < p.started
	switch {
	case !provedGone:
		h.heard = now
	case b.contested[p.Addr] == nil && !b.isRevoked(h.host, p.Addr):
		// The reservation went while the probe was out, so nobody needs the address.
	default:
		b.end(now, b.LeaseOf(h.host))
		b.report(Reclaimed, h.host, p.Addr)
	}
}

// probedQuarantine ends one through a vacancy, unless the address is still in use. Only silence ends
// the flows on it: otherwise they may be those of a machine that has every right to be there.
func (b *Book) probedQuarantine(now Instant, addr netip.Addr, h *hold, answers Answers) {
	switch {
	case answers.Expected, !answers.Sent && now >= h.until:
		b.setHold(addr, vacancy(now, h.host))
	case !answers.Sent:
		h.heard = now
	case answers.Other.IsZero():
		b.setHold(addr, departure(now, h.host))
	case h.kind == declined || answers.Other != h.host.MAC:
		b.occupy(now, addr, Host{h.host.Scope, answers.Other})
	default:
		h.heard = now
		h.until = now.Add(quarantineTime)
		b.draft.touchAddress(addr)
	}
}
