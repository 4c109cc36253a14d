package lease

import (
	"net/netip"
	"time"
)

const (
	// renewSlack is how late a renewal may be. systemd-networkd adds up to a second to T1.
	renewSlack = 2 * time.Second
	// maxNudges go out 1, 2, 4... seconds apart.
	maxNudges = 7
)

// move is a host that has to leave its address.
type move struct {
	lease *Lease
	began Instant // when that became necessary

	// Since the host was last acknowledged:
	nextNudge  Instant
	nudges     uint8
	diskTested bool // see testDisk
	overdue    bool // and that has been announced
}

// Moving reports whether any host has to move.
func (b *Book) Moving() bool { return len(b.moving) > 0 }

// reviewMove works out again whether a lease's host has to move. If that is new, the move began at the given time.
func (b *Book) reviewMove(began Instant, l *Lease) {
	b.draft.touchHost(l.Host)
	if s := b.scopes[l.Scope]; s == nil || b.belongsAt(s, l.Host, l.Addr) {
		delete(b.moving, l.Host)
	} else if b.moving[l.Host] == nil {
		b.moving[l.Host] = &move{lease: l, began: began}
	}
}

// estimateRenewal goes by the timers in force for a lease that this process has not acknowledged, such as a restored one.
func (b *Book) estimateRenewal(now Instant, l *Lease) {
	if s := b.scopes[l.Scope]; s != nil && l.renewed.get() == 0 {
		l.renewAt = min(l.renewAt, now.Add(l.renewsAfter(s.Timers)))
	}
}

// restartTime is how long after its renewal is due the host may take to be on another address.
func (c Client) restartTime() time.Duration {
	switch {
	case !c.Nonce.IsZero():
		return renewSlack + 7*time.Second // dhcpcd checks an address with ARP before it uses it
	case c.IgnoresT1:
		return renewSlack + 4*time.Second // udhcpc pauses after a NAK
	default:
		return renewSlack + time.Second
	}
}

// moveDeadline is when the host should be on its next address, if that is free.
func (l *Lease) moveDeadline() Instant { return l.renewAt.Add(l.restartTime()) }

// urgeMove does what is due for a host that has to move.
func (b *Book) urgeMove(now Instant, m *move) {
	if !m.overdue && now > m.lease.moveDeadline() {
		m.overdue = true
		b.work.Changed = true
	}
	b.probeRevoked(now, m.lease)
	b.nudge(now, m)
}

// nudge prompts a host to ask again, if it would listen and its next address is ready.
func (b *Book) nudge(now Instant, m *move) {
	l := m.lease
	takesForceRenew := !l.Nonce.IsZero() && l.phase != refused
	missedRenewal := now > l.renewAt.Add(renewSlack)
	wouldListen := (takesForceRenew || missedRenewal) && l.phase != discovering
	due := m.nudges < maxNudges && now >= m.nextNudge
	if !wouldListen || !due || b.draft.storeFailing {
		return
	}
	s := b.servedScope(l.Host)
	if s == nil {
		return
	}
	next, ready := b.place(now, s, l.Host, netip.Addr{})
	if !ready || next == l.Addr {
		return
	}
	if !m.diskTested {
		b.testDisk(l)
		return
	}

	if takesForceRenew {
		b.work.Nudges = append(b.work.Nudges, Nudge{Record: l.Record})
	}
	if missedRenewal {
		b.work.Nudges = append(b.work.Nudges, Nudge{Record: l.Record, Overdue: true})
	}
	m.nextNudge = now.Add(time.Second << m.nudges)
	m.nudges++
}
