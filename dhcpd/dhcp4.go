package dhcpd

import (
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/problem"
)

var broadcast4 = netip.AddrFrom4([4]byte{255, 255, 255, 255})

func (req *request4) isDirect() bool { return req.client.Direct }

func (req *request4) admit(r *responder, now Instant) bool {
	n := r.networks[req.host.Network]
	if n == nil || !req.isForUs(r.book, n) {
		return false
	}
	if r.book.MaySpeakFor(req.sender, req.host, n.DHCP.Relays) {
		return true
	}
	// A host with two cards on the link may send one card's renewal out of the other. It rebinds at T2, from the right one.
	l := r.book.LeaseOf(req.host)
	mayBeSecondCard := l != nil && l.Addr == req.clientAddr && req.sentTo != broadcast4 && !req.relay.IsValid()
	if !mayBeSecondCard {
		r.notice(now, n, problem.Warning(problem.DHCPRelayRefused,
			"on network %s, %s has sent DHCP in another host's name, and is ignored; if it is a relay, list it in dhcp.relays", n.Name, req.sender))
	}
	return false
}

// answer is RFC 2131, section 4.3.
func (req *request4) answer(r *responder, now Instant) (_ reply, wait bool) {
	n := r.networks[req.host.Network]
	if n == nil || !n.DHCP.Enabled {
		return nil, false
	}
	server := req.knownServer(r.book, n)
	ask := lease.Ask{Host: req.host, Client: req.client, Addr: req.requested}
	ask.Server = server.As4()

	var answer lease.Answer
	switch req.kind {
	case dhcpv4.MessageTypeDiscover:
		answer = req.answerDiscover(r, now, ask)
	case dhcpv4.MessageTypeRequest:
		answer = req.answerRequest(r, now, n, ask)
		if answer.Verdict == lease.Grant && server != n.Address {
			// The gateway's address has changed. dhclient takes a new router
			// only with a new lease, which will be for the same address.
			answer.Verdict = lease.Refuse
		}
	case dhcpv4.MessageTypeDecline:
		r.book.Decline(now, req.host, req.requested)
	case dhcpv4.MessageTypeRelease:
		r.book.Release(now, req.host, req.clientAddr)
	case dhcpv4.MessageTypeInform:
		if n.Subnet.Contains(req.clientAddr) && r.book.Serves(req.host) {
			answer.Verdict = lease.Grant
		}
	}

	switch answer.Verdict {
	case lease.Grant:
		settings := req.settingsOf(n, r.latestHosts().gateway.ReservationOf(req.host.Network, req.host.MAC))
		fitting, whole := req.settingsFrom(settings.options)
		if !whole {
			r.notice(now, n, problem.Warning(problem.DHCPReplyTooLarge,
				"a client on network %s takes no reply over %d bytes, so it gets only some of dhcp.dns_servers, routes, dns_search and the other options", n.Name, req.maxReply()))
		}
		return grant4{req, n, answer, hostSettings{fitting, settings.boot}}, false
	case lease.Refuse:
		r.pauseAfterNAK(now, req.host)
		return nak4{req, server}, false
	default:
		return nil, answer.Verdict == lease.Wait
	}
}

// isForUs sorts out messages that only pass through the gateway.
func (req *request4) isForUs(book *lease.Book, n *network) bool {
	if req.relay.IsValid() && !n.Subnet.Contains(req.relay) {
		return false
	}
	subnetBroadcast := n.Hosts().To().Next()
	if req.sentTo == broadcast4 || req.sentTo == n.Address || req.sentTo == subnetBroadcast {
		return true
	}
	// A host of ours may still send its renewal to an address that the gateway no longer has.
	l := book.LeaseOf(req.host)
	return l != nil && l.Addr == req.clientAddr
}

// knownServer is the address to answer from. After the gateway's address has changed,
// a renewing NetworkManager or udhcpc hears only the server that gave it its lease.
func (req *request4) knownServer(book *lease.Book, n *network) netip.Addr {
	if l := book.LeaseOf(req.host); l != nil && req.isRenewal() && l.Addr == req.clientAddr {
		return netip.AddrFrom4(l.Server)
	}
	return n.Address
}

func (req *request4) answerDiscover(r *responder, now Instant, ask lease.Ask) lease.Answer {
	if _, paused := r.paused[req.host]; paused {
		return lease.Answer{Verdict: lease.Wait}
	}
	offer := r.book.Offer(now, ask)
	if offer.Verdict != lease.Grant || !req.wantsRapidCommit() {
		return offer
	}
	ask.Addr = offer.Addr
	return r.book.Select(now, ask)
}

// answerRequest tells the kinds of REQUEST apart by their options, not by ciaddr:
// after a NAK, NetworkManager leaves its old address there.
func (req *request4) answerRequest(r *responder, now Instant, n *network, ask lease.Ask) lease.Answer {
	switch {
	case req.isRenewal():
		ask.Addr = req.clientAddr
		ask.InUse = true
		return r.book.Renew(now, ask)
	case !req.requested.IsValid():
		return lease.Answer{Verdict: lease.Ignore}
	case !req.serverID.IsValid(): // INIT-REBOOT
		answer := r.book.Renew(now, ask)
		if answer.Verdict == lease.Grant {
			answer.Nonce = r.book.LeaseOf(req.host).Nonce // it has forgotten the one that it had
		}
		return answer
	case req.serverID == n.Address: // SELECTING our offer
		return r.book.Select(now, ask)
	default: // SELECTING another server's
		r.book.CancelOffer(req.host)
		r.notice(now, n, problem.Warning(problem.ForeignDHCPServer, "a client on network %s chose another DHCP server, %s", n.Name, req.serverID))
		return lease.Answer{Verdict: lease.Ignore}
	}
}
