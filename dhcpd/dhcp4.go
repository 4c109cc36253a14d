package dhcpd

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	serverPort4, clientPort4 = 67, 68
	chaddrOffset             = 28
)

var broadcast4 = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// request4 is a client's DHCPv4 message.
type request4 struct {
	*dhcpv4.DHCPv4
	host   lease.Host
	client lease.Client
	sender spec.MAC   // of the frame: the client's, or a relay's
	sentTo netip.Addr // of the packet

	// Each is unset if the message leaves it out or zero.
	clientAddr, relay, requested, server netip.Addr
}

// frame is a packet to send, and the MAC to send it to.
type frame struct {
	to spec.MAC
	datagram
}

func (s *Server) receive4(l *link, limit *senderLimit, sender spec.MAC, packet []byte) {
	d, ok := parseUDP4(packet)
	if !ok || len(d.payload) < chaddrOffset+len(spec.MAC{}) ||
		!limit.allow(spec.MAC(d.payload[chaddrOffset:]), time.Duration(s.clock.Now())) {
		return
	}
	r, ok := parseRequest4(l.scope.Network, sender, d)
	if !ok {
		return
	}
	l.received[r.MessageType()].Add(1)
	s.handle(r.host, func(now lease.Instant) bool {
		reply, done := s.answer4(now, r)
		if reply != nil {
			s.outbox = append(s.outbox, func() { l.sendAll(reply()) })
		}
		return done
	})
}

func (l *link) sendAll(frames []frame) {
	for _, f := range frames {
		l.sent[messageType(l.scope.Family, f.payload)].Add(1)
		_ = l.dhcp.send(f.to, f.packet()) // the client asks again
	}
}

func parseRequest4(network spec.Name, sender spec.MAC, d datagram) (*request4, bool) {
	m, err := dhcpv4.FromBytes(d.payload)
	if err != nil || m.OpCode != dhcpv4.OpcodeBootRequest || m.HWType != iana.HWTypeEthernet ||
		len(m.ClientHWAddr) != len(spec.MAC{}) || !spec.MAC(m.ClientHWAddr).IsHost() {
		return nil, false
	}
	r := &request4{
		DHCPv4: m, sender: sender, sentTo: d.to.Addr(),
		host: lease.Host{Scope: lease.Scope{Network: network, Family: spec.IPv4}, MAC: spec.MAC(m.ClientHWAddr)},
		client: lease.Client{
			Hostname:  cleanHostname(string(m.Options.Get(dhcpv4.OptionHostName))),
			XID:       binary.BigEndian.Uint32(m.TransactionID[:]),
			IgnoresT1: bytes.HasPrefix(m.Options.Get(dhcpv4.OptionClassIdentifier), []byte("udhcp")),
		},
		clientAddr: addr4(m.ClientIPAddr), relay: addr4(m.GatewayIPAddr),
		requested: addr4(m.Options.Get(dhcpv4.OptionRequestedIPAddress)),
		server:    addr4(m.Options.Get(dhcpv4.OptionServerIdentifier)),
	}
	if slices.Contains(m.Options.Get(optionNonceCapable), algorithmHMACMD5) {
		rand.Read(r.client.Nonce[:]) // kept only if its lease has none
	}
	return r, true
}

func addr4(ip net.IP) netip.Addr {
	if addr, _ := netip.AddrFromSlice(ip.To4()); !addr.IsUnspecified() {
		return addr
	}
	return netip.Addr{}
}

// cleanHostname makes one DNS label of whatever a client calls itself.
func cleanHostname(raw string) string {
	raw, _, _ = strings.Cut(raw, "\x00")
	raw, _, _ = strings.Cut(raw, ".")
	words := strings.FieldsFunc(strings.ToLower(raw), func(r rune) bool {
		return r != '-' && (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
	label := strings.Join(words, "-")
	if label = strings.Trim(label[:min(len(label), 63)], "-"); label == "localhost" {
		return ""
	}
	return label
}

// answer4 is RFC 2131, section 4.3. It runs under the server's lock, and returns
// a function, if there is a reply, that builds it afterwards.
func (s *Server) answer4(now lease.Instant, r *request4) (reply func() []frame, done bool) {
	n := s.config.networks[r.host.Network]
	if n == nil || !n.DHCP.Enabled || !s.isForUs(n, r) {
		return nil, true
	}
	ask := lease.Ask{Host: r.host, Client: r.client, Addr: r.requested}
	knownAs := s.knownAs(n, r)
	ask.Server = knownAs.As4()
	kind := dhcpv4.MessageTypeAck
	var answer lease.Answer

	switch r.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		if _, pausing := s.pausing[r.host]; pausing {
			return nil, false
		}
		if answer = s.book.Offer(now, ask); !r.wantsRapidCommit() {
			kind = dhcpv4.MessageTypeOffer
		} else if answer.Verdict == lease.Grant {
			ask.Addr = answer.Addr
			answer = s.book.Select(now, ask)
		}
	case dhcpv4.MessageTypeRequest:
		answer = s.request4(now, n, r, ask)
		if answer.Verdict == lease.Grant && knownAs != n.Address {
			// dhclient takes a new router only with a new lease, which will be for the same address.
			answer.Verdict = lease.Refuse
		}
	case dhcpv4.MessageTypeDecline:
		s.book.Decline(now, r.host, r.requested)
	case dhcpv4.MessageTypeRelease:
		s.book.Release(now, r.host, r.clientAddr)
	case dhcpv4.MessageTypeInform:
		if n.Subnet.Contains(r.clientAddr) && (n.DHCP.Dynamic || n.byMAC[r.host.MAC] != nil) {
			answer.Verdict = lease.Grant
		}
	}

	switch answer.Verdict {
	case lease.Grant:
		return func() []frame { return r.grant(n, kind, answer) }, true
	case lease.Refuse:
		s.pause(r.host)
		return func() []frame { return r.refuse(knownAs) }, true
	default:
		return nil, answer.Verdict != lease.Wait
	}
}

// isForUs sorts out messages that only pass through the gateway. A host of ours
// may still send its renewal to an address that the gateway no longer has.
func (s *Server) isForUs(n *network, r *request4) bool {
	if r.relay.IsValid() && !n.Subnet.Contains(r.relay) {
		return false
	}
	if r.sentTo == broadcast4 || r.sentTo == n.Address || r.sentTo == n.Hosts().To().Next() {
		return true
	}
	l := s.book.LeaseOf(r.host)
	return l != nil && l.Addr == r.clientAddr
}

// knownAs is the address to answer from. After renumbering, a renewing
// NetworkManager or udhcpc hears only the server that gave it its lease.
func (s *Server) knownAs(n *network, r *request4) netip.Addr {
	if l := s.book.LeaseOf(r.host); l != nil && r.isRenewal() && l.Addr == r.clientAddr {
		return netip.AddrFrom4(l.Server)
	}
	return n.Address
}

// request4 tells the kinds of REQUEST apart by their options, not by ciaddr:
// after a NAK, NetworkManager leaves its old address there.
func (s *Server) request4(now lease.Instant, n *network, r *request4, ask lease.Ask) lease.Answer {
	switch {
	case r.isRenewal():
		ask.Addr, ask.InUse = r.clientAddr, true
		return s.book.Renew(now, ask)
	case !r.requested.IsValid():
		return lease.Answer{}
	case !r.server.IsValid(): // INIT-REBOOT
		answer := s.book.Renew(now, ask)
		if answer.Verdict == lease.Grant {
			answer.Nonce = s.book.LeaseOf(r.host).Nonce // it has forgotten the one it had
		}
		return answer
	case r.server == n.Address:
		return s.book.Select(now, ask)
	default:
		s.book.Withdraw(r.host)
		s.noteRival(now, r.host, r.server)
		return lease.Answer{}
	}
}

// isRenewal covers RENEWING and REBINDING, which differ only in how they are sent.
func (r *request4) isRenewal() bool {
	return r.MessageType() == dhcpv4.MessageTypeRequest && !r.requested.IsValid() && r.clientAddr.IsValid()
}

func (r *request4) wantsRapidCommit() bool {
	return r.MessageType() == dhcpv4.MessageTypeDiscover && r.Options.Has(dhcpv4.OptionRapidCommit)
}
