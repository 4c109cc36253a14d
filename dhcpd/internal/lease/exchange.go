package lease

import (
	"net/netip"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// Ask is a client's message about one address.
type Ask struct {
	Host
	Client
	Addr netip.Addr
	// InUse is set if the host has Addr on its interface.
	InUse bool
}

// Answer is the book's reply to a client.
type Answer struct {
	Verdict Verdict

	// Of a Grant:
	Addr   netip.Addr
	Timers spec.Timers
	Nonce  Nonce // to pass on, unless it is zero
}

// Verdict is the kind of an answer.
type Verdict uint8

// The verdicts.
const (
	Ignore Verdict = iota
	Wait           // ask again when the book wakes this host
	Grant          // an offer, or an acknowledgement
	Refuse         // the host must give the address up and start again
)

// Offer answers a host that looks for an address; ask.Addr is only a hint.
func (b *Book) Offer(now Instant, ask Ask) Answer {
	s := b.servedScope(ask.Host)
	if s == nil {
		return Answer{Verdict: Ignore}
	}
	l := b.LeaseOf(ask.Host)
	if l != nil {
		l.phase = discovering
		b.draft.touchLease(l)
	}
	addr, ready := b.place(now, s, ask.Host, ask.Addr)
	if !ready {
		return Answer{Verdict: Wait}
	}
	if !addr.IsValid() {
		return Answer{Verdict: Ignore}
	}

	h := b.holds[addr]
	h.promised = now.Add(offerTime)
	h.heard = now
	record := Record{Host: ask.Host, Client: ask.Client, Addr: addr, Since: now, Term: s.Timers.Lease}
	if l != nil && l.Addr == addr {
		record.Since = l.Since
		l.extend(h.promised)
	}
	return Answer{Verdict: Grant, Addr: addr, Timers: b.timers(now, s, record)}
}

// Select answers a host that takes up an offer. What was offered is granted even
// if the spec has changed since: refused now, a client backs off for minutes.
func (b *Book) Select(now Instant, ask Ask) Answer {
	s := b.servedScope(ask.Host)
	if s == nil {
		return Answer{Verdict: Ignore}
	}
	if h := b.holds[ask.Addr]; h != nil && h.host == ask.Host && s.Usable(ask.Addr) {
		onOffer := now < h.promised
		lostItsAck := h.kind == leased && b.LeaseOf(ask.Host).phase == selected
		if onOffer || lostItsAck {
			return b.grant(now, s, ask, selected)
		}
	}
	return b.grantOrRefuse(now, s, ask, selected)
}

// Renew answers a host that believes it holds ask.Addr. One that the book does
// not know is adopted if the address is free, so that losing the lease file
// renumbers nobody.
func (b *Book) Renew(now Instant, ask Ask) Answer {
	s := b.servedScope(ask.Host)
	if s == nil {
		return Answer{Verdict: Ignore}
	}
	return b.grantOrRefuse(now, s, ask, bound)
}

// grantOrRefuse grants ask.Addr if that is the address that the host should have now.
func (b *Book) grantOrRefuse(now Instant, s *scope, ask Ask, next phase) Answer {
	l := b.LeaseOf(ask.Host)
	if l == nil && !b.Serves(ask.Host) {
		return Answer{Verdict: Ignore} // it may be another server's
	}
	holdsIt := l != nil && l.Addr == ask.Addr
	if holdsIt {
		b.setXID(l, ask.XID)
		b.holds[l.Addr].heard = now
		b.holds[l.Addr].promised = 0
	}

	addr, ready := b.placeOrAdopt(now, s, ask)
	switch {
	case !ready:
		return Answer{Verdict: Wait}
	case addr == ask.Addr && addr.IsValid():
		return b.grant(now, s, ask, next)
	case !holdsIt:
		return Answer{Verdict: Refuse}
	case b.draft.storeFailing && s.Usable(l.Addr):
		return b.grant(now, s, ask, next) // it could not be given another
	case !b.draft.storeFailing && !b.diskTested(l.Host):
		b.testDisk(l)
		return Answer{Verdict: Wait}
	}

	// The lease stands until the host takes another: it may not hear this.
	if !l.isLeaving() {
		l.phase = refused
		l.renewAt = now
		b.draft.touchLease(l)
		b.work.Changed = true
	}
	return Answer{Verdict: Refuse}
}

// placeOrAdopt is place, except that an unknown host may keep a withheld address
// that it is already using: it is the machine that the spec names by that address.
func (b *Book) placeOrAdopt(now Instant, s *scope, ask Ask) (addr netip.Addr, ready bool) {
	usesWithheld := ask.InUse && b.withheld[ask.Addr] && b.LeaseOf(ask.Host) == nil
	if usesWithheld && b.belongsAt(s, ask.Host, ask.Addr) && b.isFreeFor(ask.Host, ask.Addr) {
		return ask.Addr, b.claim(now, s, ask.Host, ask.Addr)
	}
	return b.place(now, s, ask.Host, ask.Addr)
}

// grant acknowledges an address that is set aside for the host, once that is on disk.
func (b *Book) grant(now Instant, s *scope, ask Ask, next phase) Answer {
	h := b.holds[ask.Addr]
	if h.kind == claimed {
		b.setLatestClaim(ask.Host, ask.Addr)
		b.store(h, b.newRecord(now, s, ask))
		return Answer{Verdict: Wait}
	}

	l := b.LeaseOf(ask.Host)
	oldNonce := l.Nonce
	l = b.updateClient(l, ask.Client)
	b.draft.touchLease(l)
	if l.Term < s.Timers.Lease && !b.draft.storeFailing {
		longer := b.recordOf(l)
		longer.Term = s.Timers.Lease
		b.store(h, longer)
		return Answer{Verdict: Wait}
	}

	isRenewal := next == bound && ask.InUse // the host is on the address, whether or not it is answered
	if b.arrivals[l.Addr] != nil && !isRenewal {
		return Answer{Verdict: Wait}
	}

	answer := Answer{Verdict: Grant, Addr: l.Addr, Timers: b.timers(now, s, l.Record)}
	mayLackNonce := l.Nonce != oldNonce || next == selected || l.renewed.get() == 0
	if mayLackNonce {
		answer.Nonce = l.Nonce
	}
	l.extend(now.Add(answer.Timers.Lease))
	l.renewed.set(now)
	l.renewAt = now.Add(l.renewsAfter(answer.Timers))
	l.phase = next
	h.heard = now
	h.promised = 0
	if m := b.moving[l.Host]; m != nil {
		*m = move{lease: l, began: m.began}
		b.work.Changed = true
	}
	return answer
}

func (b *Book) newRecord(now Instant, s *scope, ask Ask) Record {
	b.serial++
	r := Record{Host: ask.Host, Client: ask.Client, Addr: ask.Addr, Since: now, Term: s.Timers.Lease, Serial: b.serial}
	r.Direct = r.Direct || b.heardDirectly(r.Host)
	if old := b.LeaseOf(r.Host); old != nil && r.Hostname == "" {
		r.Hostname = old.Hostname
	}
	if !b.mayHaveName(r.Host, r.Hostname) {
		r.Hostname = ""
	}
	return r
}

// updateClient takes in what a host now says about itself, and returns its lease. Nothing waits for that to reach the disk.
func (b *Book) updateClient(l *Lease, c Client) *Lease {
	if !c.Nonce.IsZero() && !l.Nonce.IsZero() {
		c.Nonce = l.Nonce // the host already has that one
	}
	if c.Hostname == "" {
		c.Hostname = l.Hostname // some clients name themselves only at first
	}
	c.Direct = c.Direct || l.Direct
	b.setXID(l, c.XID)
	changed := c != l.Client
	if changed {
		updated := l.Record
		updated.Client = c
		l = b.amend(l, updated)
	}
	b.takeName(l) // its first holder may have left
	if changed || l.nameStored != b.ownsName(l) {
		b.save(l)
	}
	return l
}

// setXID tells a mirror only if the host takes a FORCERENEW, which needs it.
func (b *Book) setXID(l *Lease, xid uint32) {
	if l.XID != xid && !l.Nonce.IsZero() {
		b.noteChange(l.Addr)
	}
	l.XID = xid
}

// timers are short while the host has to move, or is so new that it is likely to.
func (b *Book) timers(now Instant, s *scope, r Record) spec.Timers {
	isNew := now < r.Since.Add(s.Timers.Settle)
	return s.timers(r, isNew || !b.belongsAt(s, r.Host, r.Addr))
}

func (p *Plan) timers(r Record, short bool) spec.Timers {
	t := p.Timers
	t.Lease = min(t.Lease, r.Term)
	if short {
		t.Renew = min(t.Renew, shortRenew)
	}
	if short && r.IgnoresT1 {
		t.Lease = min(t.Lease, shortLease)
	}
	if t.Lease < p.Timers.Lease {
		// T1 and T2 must stay below the lease time. These are RFC 2131's fractions.
		t.Renew = min(t.Renew, (t.Lease / 2).Truncate(time.Second))
		t.Rebind = min(t.Rebind, (t.Lease * 7 / 8).Truncate(time.Second))
	}
	return t
}

// Release ends the host's lease on addr.
func (b *Book) Release(now Instant, host Host, addr netip.Addr) {
	if l := b.LeaseOf(host); l != nil && l.Addr == addr {
		b.end(now, l)
		b.report(Released, host, addr)
	}
}

// CancelOffer frees what was offered to a host that has chosen another server.
func (b *Book) CancelOffer(host Host) { b.dropClaim(host, netip.Addr{}) }

// Decline quarantines an address that the host was given and found in use.
func (b *Book) Decline(now Instant, host Host, addr netip.Addr) {
	h := b.holds[addr]
	if h == nil || h.host != host {
		return
	}
	// Without a limit, one host could empty the pool.
	withinLimit := b.declines[host] < maxDeclines
	quarantine := &hold{kind: declined, host: host, until: now.Add(quarantineTime)}
	switch {
	case h.kind == leased:
		l := b.LeaseOf(host)
		b.end(now, l)
		delete(b.former, host)
		if withinLimit && b.holds[addr].departed {
			// It is a vacancy too, until the dataplane has forgotten the host's flows.
			quarantine.departed = true
			quarantine.ended = l
			b.setHold(addr, quarantine)
			b.report(Declined, host, addr)
		}
	case h.kind == claimed && !h.storing && h.promised != 0: // or it could name any address, and decline it before the probe is back
		if withinLimit {
			b.setHold(addr, quarantine)
		} else {
			b.freeAddress(addr)
		}
		b.report(Declined, host, addr)
	}
}
