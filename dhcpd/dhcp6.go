package dhcpd

import (
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
)

// A DHCPv6 host is the sender of the frame, so nobody can speak for another.
func (*request6) admit(*responder, Instant) bool { return true }
func (*request6) isDirect() bool                 { return true }

// answer is RFC 8415, section 18.3.
func (req *request6) answer(r *responder, now Instant) (_ reply, wait bool) {
	n := r.networks[req.host.Network]
	if n == nil || n.IPv6 == nil || !n.DHCP.Enabled {
		return nil, false
	}
	if !r.book.Serves(req.host) && r.book.LeaseOf(req.host) == nil {
		return nil, false // it may be another server's
	}

	switch req.MessageType {
	case dhcpv6.MessageTypeInformationRequest:
		return information6{req, n}, false
	case dhcpv6.MessageTypeConfirm:
		return req.confirm(r.book, n), false
	case dhcpv6.MessageTypeRelease:
		for _, addr := range req.asked {
			r.book.Release(now, req.host, addr)
		}
		return status6{req, iana.StatusSuccess}, false
	case dhcpv6.MessageTypeDecline:
		for _, addr := range req.asked {
			r.book.Decline(now, req.host, addr)
		}
		return status6{req, iana.StatusSuccess}, false
	}

	if req.MessageType == dhcpv6.MessageTypeRequest && !req.isForUs() {
		r.book.CancelOffer(req.host)
		return nil, false
	}
	answer := req.assign(r.book, now)
	if answer.Verdict == lease.Wait {
		return nil, true
	}
	return assignment6{req, n, answer}, false
}

// confirm also turns away an address that has gone to another host while this one was off.
func (req *request6) confirm(book *lease.Book, n *network) reply {
	if len(req.asked) == 0 {
		return nil
	}
	isAnothers := func(addr netip.Addr) bool {
		if l := book.LeaseAt(addr); l != nil {
			return l.Host != req.host
		}
		owner, reserved := book.Owner(addr)
		return reserved && owner != req.host
	}
	for _, addr := range req.asked {
		if !n.IsOnLink(addr) || isAnothers(addr) {
			return status6{req, iana.StatusNotOnLink}
		}
	}
	return status6{req, iana.StatusSuccess}
}

// assign puts a message to the book in DHCPv4's terms. Where that would NAK and
// have the client start over, DHCPv6 can hand out the next address in the same reply.
func (req *request6) assign(book *lease.Book, now Instant) lease.Answer {
	if req.Options.OneIANA() == nil {
		return lease.Answer{Verdict: lease.Ignore}
	}
	ask := lease.Ask{Host: req.host, Client: req.client, Addr: req.wantedAddress(book)}

	if req.MessageType != dhcpv6.MessageTypeSolicit && ask.Addr.IsValid() {
		var answer lease.Answer
		if req.isRenewal() {
			ask.InUse = true
			answer = book.Renew(now, ask)
		} else {
			answer = book.Select(now, ask)
		}
		if answer.Verdict != lease.Refuse {
			return answer
		}
	}
	offer := book.Offer(now, ask)
	if offer.Verdict != lease.Grant || req.wantsOnlyAnOffer() {
		return offer
	}
	ask.Addr = offer.Addr
	return book.Select(now, ask)
}

// wantedAddress picks one of the addresses that the client lists: the one that it holds, or else the first.
func (req *request6) wantedAddress(book *lease.Book) netip.Addr {
	if l := book.LeaseOf(req.host); l != nil && slices.Contains(req.asked, l.Addr) {
		return l.Addr
	}
	if len(req.asked) > 0 {
		return req.asked[0]
	}
	return netip.Addr{}
}
