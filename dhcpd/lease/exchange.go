package lease

import (
	"net/netip"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// Answer is the book's reply to a client.
type Answer struct {
	Verdict Verdict

	// Of a Grant:
	Addr   netip.Addr
	Timers spec.Timers
	Nonce  [16]byte // to pass on, unless it is zero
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

// Ask is a client's message about one address.
type Ask struct {
	Host
	Client
	Addr netip.Addr
	// InUse is set if the host has Addr on its interface.
	InUse bool
}

func (b *Book) serving(host Host) *scope {
	if s := b.scopes[host.Scope]; s != nil && s.Enabled {
		return s
	}
	return nil
}

// Offer answers a host that looks for an address; ask.Addr is only a hint.
func (b *Book) Offer(now Instant, ask Ask) Answer {
	s := b.serving(ask.Host)
	if s == nil {
		return Answer{}
	}
	l := b.leases[ask.Host]
	if l != nil {
		l.phase = discovering
	}
	addr, ready := b.place(now, s, ask.Host, ask.Addr)
	switch {
	case !ready:
		return Answer{Verdict: Wait}
	case !addr.IsValid():
		return Answer{}
	}

	b.holds[addr].promised, b.holds[addr].heard = now.Add(offerTime), now
	record := Record{Host: ask.Host, Client: ask.Client, Addr: addr, Since: now, Term: s.Timers.Lease}
	if l != nil && l.Addr == addr {
		record.Since, l.Expires = l.Since, max(l.Expires, now.Add(offerTime))
	}
	return Answer{Verdict: Grant, Addr: addr, Timers: s.timers(now, record)}
}

// Select answers a host that takes up an offer. What was offered is granted even
// if the plan has changed since: refused now, a client backs off for minutes.
func (b *Book) Select(now Instant, ask Ask) Answer {
	s := b.serving(ask.Host)
	if s == nil {
		return Answer{}
	}
	if h := b.holds[ask.Addr]; h != nil && h.host == ask.Host && s.Usable(ask.Addr) {
		if now < h.promised || h.kind == leased && b.leases[ask.Host].phase == selected {
			return b.grant(now, s, ask, selected)
		}
	}
	return b.reconsider(now, s, ask, selected)
}

// Renew answers a host that believes it holds ask.Addr. One that the book does
// not know is taken at its word if the address is free, so that losing the
// lease file renumbers nobody.
func (b *Book) Renew(now Instant, ask Ask) Answer {
	s := b.serving(ask.Host)
	if s == nil {
		return Answer{}
	}
	return b.reconsider(now, s, ask, bound)
}

func (b *Book) reconsider(now Instant, s *scope, ask Ask, next phase) Answer {
	l := b.leases[ask.Host]
	if l == nil && !s.serves(ask.MAC) {
		return Answer{} // it may be another server's
	}
	current := l != nil && l.Addr == ask.Addr
	if current {
		h := b.holds[l.Addr]
		l.XID, h.heard, h.promised = ask.XID, now, 0
	}

	var addr netip.Addr
	var ready bool
	if l == nil && ask.InUse && s.Withheld[ask.Addr] && s.settled(ask.MAC, ask.Addr) && b.free(ask.Addr, ask.Host) {
		addr, ready = ask.Addr, b.claim(now, s, ask.Host, ask.Addr) // it is the machine that the spec names
	} else {
		addr, ready = b.place(now, s, ask.Host, ask.Addr)
	}
	switch {
	case !ready:
		return Answer{Verdict: Wait}
	case addr == ask.Addr:
		return b.grant(now, s, ask, next)
	case !current:
		return Answer{Verdict: Refuse}
	case b.storeFailing && s.Usable(l.Addr):
		return b.grant(now, s, ask, next) // it could not be given another
	case !b.storeFailing && !b.rehearsed(l):
		return Answer{Verdict: Wait}
	}

	// The lease stands until the host takes another: it may not have heard.
	if l.phase != told && l.phase != discovering {
		l.phase, l.renewAt = told, now
		b.work.Changed = true
	}
	return Answer{Verdict: Refuse}
}

// grant acknowledges an address that is set aside for the host, once that is on disk.
func (b *Book) grant(now Instant, s *scope, ask Ask, next phase) Answer {
	h := b.holds[ask.Addr]
	if h.kind == claimed {
		b.serial, b.claims[ask.Host] = b.serial+1, ask.Addr
		b.write(h, Record{Host: ask.Host, Client: ask.Client, Addr: ask.Addr, Since: now, Term: s.Timers.Lease, Serial: b.serial})
		return Answer{Verdict: Wait}
	}

	l := b.leases[ask.Host]
	newNonce := b.updateClient(l, ask.Client)
	if l.Term < s.Timers.Lease && !b.storeFailing {
		longer := l.Record
		longer.Term = s.Timers.Lease
		b.write(h, longer)
		return Answer{Verdict: Wait}
	}

	answer := Answer{Verdict: Grant, Addr: l.Addr, Timers: s.timers(now, l.Record)}
	if newNonce || next == selected || l.Renewed == 0 {
		answer.Nonce = l.Nonce
	}
	// An earlier, longer promise stands: this answer may be lost.
	l.Expires = max(l.Expires, now.Add(answer.Timers.Lease))
	l.Renewed, l.renewAt, l.phase = now, now.Add(l.renewsAfter(answer.Timers)), next
	h.heard, h.promised = now, 0
	if b.moving[l.Host] != nil {
		l.move = progress{began: l.move.began}
		b.work.Changed = true
	}
	return answer
}

// updateClient takes in what a host now says about itself. Nothing waits for that to reach the disk.
func (b *Book) updateClient(l *Lease, c Client) (newNonce bool) {
	var none [16]byte
	if c.Nonce != none && l.Nonce != none {
		c.Nonce = l.Nonce
	}
	if c.Hostname == "" {
		c.Hostname = l.Hostname // some clients name themselves only at first
	}
	newNonce, l.XID = c.Nonce != l.Nonce, c.XID
	if c != l.Client {
		b.dropName(l)
		l.Client = c
		b.write(b.holds[l.Addr], l.Record)
	}
	b.takeName(l)
	return newNonce
}

// timers are short while the host is likely to be moved, or has to be.
func (s *scope) timers(now Instant, r Record) spec.Timers {
	t := s.Timers
	t.Lease = min(t.Lease, r.Term)
	if now < r.Since.Add(t.Settle) || !s.settled(r.MAC, r.Addr) {
		t.Renew = min(t.Renew, hurriedRenew)
		if r.IgnoresT1 {
			t.Lease = min(t.Lease, hurriedLease)
		}
	}
	if t.Lease < s.Timers.Lease {
		t.Rebind = min(t.Rebind, (t.Lease * 7 / 8).Truncate(time.Second))
		t.Renew = min(t.Renew, (t.Lease / 2).Truncate(time.Second))
	}
	return t
}

func (c Client) renewsAfter(t spec.Timers) time.Duration {
	if c.IgnoresT1 {
		return t.Lease / 2
	}
	return t.Renew
}

// Release ends the host's lease on addr.
func (b *Book) Release(now Instant, host Host, addr netip.Addr) {
	if l := b.leases[host]; l != nil && l.Addr == addr {
		b.end(now, l)
		b.tell(Released, host, addr)
	}
}

// Withdraw frees what was offered to a host that has chosen another server.
func (b *Book) Withdraw(host Host) { b.dropClaim(host, netip.Addr{}) }

// Decline rests an address that the host was given and found in use.
func (b *Book) Decline(now Instant, host Host, addr netip.Addr) {
	h := b.holds[addr]
	if h == nil || h.host != host || h.kind != leased && (h.kind != claimed || h.storing) {
		return
	}
	var rest *hold
	if b.declines[host] < maxDeclines { // or one host could empty the pool
		rest = &hold{kind: declined, host: host, until: now.Add(restTime)}
	}
	if h.kind == leased {
		b.end(now, b.leases[host])
		delete(b.former, host)
		if rest == nil {
			return
		}
		b.erase(addr)
	}
	b.setHold(addr, rest)
	b.tell(Declined, host, addr)
}
