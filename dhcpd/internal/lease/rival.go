package lease

import (
	"net/netip"
	"time"
)

// This file looks into a machine that is overheard on another host's address. It may be that host's
// second card, the address's last holder, or a guest that is after the host's traffic.

const (
	inquiryGap   = 10 * time.Second // between two inquiries about the same machine and address
	maxInquiries = 1 << 12
)

// Hearing is what ARP or neighbour discovery has said of a machine and an address.
type Hearing struct {
	Addr netip.Addr
	// Tentative is set if the machine only asks whether the address is free.
	Tentative bool
	// Answer is set if it seems to reply to a question. Otherwise it volunteers that it has the address.
	Answer bool
}

// Overheard takes note of a frame of ARP or neighbour discovery.
func (b *Book) Overheard(now Instant, user Host, heard Hearing) {
	s := b.servedScope(user)
	h := b.holds[heard.Addr]
	switch {
	case s == nil || !s.Hosts.Contains(heard.Addr):
	case heard.Tentative:
		// While it checks its new address, a client answers no probe.
		if h != nil && h.kind == leased && h.host == user {
			h.heard = now
		}
	case heard.Addr == s.Gateway:
		b.work.Impostors = append(b.work.Impostors, Impostor{Host: user, Addr: heard.Addr})
	default:
		b.Sighted(now, user, heard.Addr)
		b.inquire(now, rivalry{user, heard.Addr}, heard.Answer)
	}
}

// rivalry is a machine on an address that is not its own.
type rivalry struct {
	rival Host
	addr  netip.Addr
}

// inquiry probes a rivalry, to tell a second card from an impostor.
type inquiry struct {
	rivalry
	rightful     Host
	onlyAnswered bool
}

// rightfulUser returns the host whose traffic goes to addr: the one that has a lease on it or, if it is free, the reservation.
func (b *Book) rightfulUser(addr netip.Addr) (_ Host, found bool) {
	h := b.holds[addr]
	if h != nil {
		return h.host, h.kind == leased
	}
	return b.Owner(addr)
}

func (b *Book) inquire(now Instant, r rivalry, onlyAnswered bool) {
	rightful, found := b.rightfulUser(r.addr)
	if !found || rightful == r.rival || now < b.inquiries[r] || len(b.inquiries) >= maxInquiries {
		return
	}
	b.inquiries[r] = now.Add(inquiryGap)
	b.askRightful(&inquiry{r, rightful, onlyAnswered}, r.addr)
}

func (b *Book) askRightful(q *inquiry, addr netip.Addr) {
	b.work.Probes = append(b.work.Probes, Probe{Scope: q.rival.Scope, Addr: addr, Expected: q.rightful.MAC, asker: q})
}

// probed tells a second card from an impostor. A machine answers for all of its addresses on each of its cards, so the rightful
// host then answers for the rival's own address too, which no impostor can make it do. A card without an address only ever answers.
func (q *inquiry) probed(b *Book, now Instant, p Probe, answers Answers) {
	s := b.servedScope(q.rival)
	rightful, found := b.rightfulUser(q.addr)
	if s == nil || !answers.Sent || !found || rightful != q.rightful {
		return
	}
	rivalsOwn := b.reserved[q.rival]
	if l := b.LeaseOf(q.rival); l != nil {
		rivalsOwn = l.Addr
	}

	var isSecondCard bool
	switch {
	case p.Addr != q.addr:
		isSecondCard = answers.Expected
	case b.holds[q.addr] == nil && !answers.Expected && s.Probe:
		// The reservation's forwards must stop, as when a host returns whose lease was reclaimed.
		delete(b.inquiries, q.rivalry)
		b.occupy(now, q.addr, q.rival)
		return
	case rivalsOwn.IsValid() && rivalsOwn != q.addr:
		b.askRightful(q, rivalsOwn)
		return
	default:
		isSecondCard = q.onlyAnswered && answers.Expected && !answers.Other.IsZero()
	}
	if !isSecondCard {
		b.work.Impostors = append(b.work.Impostors, Impostor{q.rival, q.addr, rightful.MAC})
	}
}
