package lease

import (
	"cmp"
	"math"
	"net/netip"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

const (
	// renewSlack is how late a renewal may be. systemd-networkd adds up to a second to T1.
	renewSlack = 2 * time.Second
	// maxNudges go out 1, 2, 4... seconds apart.
	maxNudges = 7
)

// progress is how far a move has come since its host was last acknowledged.
type progress struct {
	began     Instant
	rehearsed bool
	overdue   bool
	nudges    uint8
	nudgeAt   Instant
}

func (p progress) age(now Instant) time.Duration { return time.Duration(now - p.began) }

func (b *Book) noteMove(now Instant, l *Lease) {
	if s := b.scopes[l.Scope]; s == nil || s.settled(l.MAC, l.Addr) {
		delete(b.moving, l.Host)
		l.move = progress{}
	} else if b.moving[l.Host] = l; l.move.began == 0 {
		l.move.began = now
	}
}

// deadline is when the host should be on its next address, if that is free.
func (l *Lease) deadline() Instant {
	restart := time.Second
	switch {
	case l.Nonce != [16]byte{}:
		restart = 7 * time.Second // dhcpcd checks an address with ARP before it uses it
	case l.IgnoresT1:
		restart = 4 * time.Second // udhcpc pauses after a NAK
	}
	return l.renewAt.Add(renewSlack + restart)
}

// Tick does what is due: it ends holds that have lapsed, checks on machines that
// keep a reservation from its owner, and prods hosts that have to move.
func (b *Book) Tick(now Instant) {
	if now >= b.nextLapse {
		b.sweep(now)
	}
	for addr := range b.contested {
		h, s := b.holds[addr], b.scopeOf(addr)
		quiet := !h.probing && now >= h.promised && now >= h.heard.Add(probeEvery)
		if quiet && s.Enabled && (h.kind == leased || h.kind == occupied) {
			b.probe(now, s, addr, h)
		}
	}
	for addr, h := range b.vacancies {
		if h.lingers && !h.probing && now >= h.heard.Add(lingerProbeEvery) {
			b.probe(now, cmp.Or(b.scopes[h.host.Scope], &scope{}), addr, h)
		}
	}
	for _, l := range b.moving {
		if !l.move.overdue && now > l.deadline() {
			l.move.overdue, b.work.Changed = true, true
		}
		b.nudge(now, l)
	}
}

func (b *Book) sweep(now Instant) {
	b.nextLapse = math.MaxInt64
	for addr, h := range b.holds {
		until := h.until
		if h.kind == leased {
			until = b.leases[h.host].Expires
		}
		switch {
		case h.kind == vacant:
		case now < until || h.storing:
			b.nextLapse = min(b.nextLapse, until)
		case h.kind == leased:
			b.end(now, b.leases[h.host])
			b.tell(Expired, h.host, addr)
		default:
			b.setHold(addr, nil)
			b.wakeOwner(addr)
		}
	}
	b.nextLapse = max(b.nextLapse, now.Add(time.Second))
}

func (b *Book) nudge(now Instant, l *Lease) {
	s, m := b.serving(l.Host), &l.move
	late := now > l.renewAt.Add(renewSlack)
	listens := late || l.Nonce != [16]byte{} && l.phase != told
	if s == nil || b.storeFailing || !listens || l.phase == discovering || m.nudges == maxNudges || now < m.nudgeAt {
		return
	}
	if addr, ready := b.place(now, s, l.Host, netip.Addr{}); !ready || addr == l.Addr || !b.rehearsed(l) {
		return
	}
	if l.Nonce != [16]byte{} && l.phase != told {
		b.work.Nudges = append(b.work.Nudges, Nudge{Record: l.Record})
	}
	if late {
		b.work.Nudges = append(b.work.Nudges, Nudge{Record: l.Record, Overdue: true})
	}
	m.nudgeAt = now.Add(time.Second << m.nudges)
	m.nudges++
}

// Move is why a host is not yet where it should be.
type Move struct {
	To       netip.Addr // its reserved address, if it has one
	Reason   Reason
	Deadline Instant // an estimate; zero if there is none
	Blocker  spec.MAC
}

// Reason is what a move waits for, under its name in the API.
type Reason string

// The reasons.
const (
	AwaitingRenewal Reason = "AWAITING_RENEWAL"    // the host is told at its next renewal
	AwaitingRequest Reason = "AWAITING_REQUEST"    // it has been told, and has yet to ask for its new address
	Overdue         Reason = "MOVE_OVERDUE"        // it should have been heard from by now
	AddressHeld     Reason = "ADDRESS_HELD"        // another host has to move first
	AddressInUse    Reason = "ADDRESS_IN_USE"      // a machine without a lease is on the address
	AddressDeclined Reason = "ADDRESS_DECLINED"    // a host found the address in use
	PoolExhausted   Reason = "POOL_EXHAUSTED"      // there is no address to move to
	NotServing      Reason = "DHCP_DISABLED"       // nothing can tell the host
	StoreFailing    Reason = "LEASE_STORE_FAILING" // its next lease could not be stored
)

// MoveOf returns the host's pending move, if it has one.
func (b *Book) MoveOf(now Instant, host Host) (Move, bool) {
	l := b.moving[host]
	if l == nil {
		return Move{}, false
	}
	s := b.scopes[host.Scope]
	m := Move{To: s.Reserved[host.MAC], Blocker: b.Blocker(host)}
	blocked := b.contested[m.To]
	needsSpare := (blocked || !m.To.IsValid()) && !s.mayStay(l.MAC, l.Addr) && s.serves(l.MAC)

	switch h := b.holds[m.To]; {
	case !s.Enabled:
		m.Reason = NotServing
	case b.storeFailing:
		m.Reason = StoreFailing
	case needsSpare && s.full && !b.claims[host].IsValid():
		m.Reason = PoolExhausted
	case blocked && h.kind == declined:
		m.Reason, m.Deadline = AddressDeclined, h.until.Add(hurriedRenew+renewSlack)
	case blocked && h.kind == occupied:
		m.Reason = AddressInUse
	case blocked:
		vacated := h.until
		if h.kind == leased {
			vacated = b.leases[h.host].deadline()
		}
		// Then comes one more round of the host's own, at the hurried pace.
		round := l.renewsAfter(s.timers(now, l.Record)) + time.Duration(l.deadline()-l.renewAt)
		m.Reason, m.Deadline = AddressHeld, max(vacated, l.deadline()).Add(round)
	case now > l.deadline():
		m.Reason, m.Deadline = Overdue, l.deadline()
	case l.phase == told || l.phase == discovering:
		m.Reason, m.Deadline = AwaitingRequest, l.deadline()
	default:
		m.Reason, m.Deadline = AwaitingRenewal, l.deadline()
	}
	return m, true
}

// Blocker returns the other machine that has the host's reserved address, if one is known.
func (b *Book) Blocker(host Host) spec.MAC {
	if s := b.scopes[host.Scope]; s != nil {
		if target := s.Reserved[host.MAC]; b.contested[target] && b.holds[target].kind != declined {
			return b.holds[target].host.MAC
		}
	}
	return spec.MAC{}
}
