package dhcpd

import (
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/insomniacslk/dhcp/rfc1035label"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	serverPort6, clientPort6 = 547, 546

	// maxIAs bounds a reply. A host gets one address, however many it asks for.
	maxIAs = 8
	// infoRefresh is RFC 8415's least.
	infoRefresh = 10 * time.Minute
)

var allServers6 = netip.MustParseAddr("ff02::1:2")

// request6 is a client's DHCPv6 message. Its host is the frame's MAC: a DUID
// need hold none, and one machine may use several.
type request6 struct {
	*dhcpv6.Message
	host   lease.Host
	client lease.Client
	from   netip.Addr
	server dhcpv6.DUID  // ours
	asked  []netip.Addr // in its first IA_NA
}

func (s *Server) receiveDHCP6(l *link, sender spec.MAC, d datagram) {
	r, ok := parseRequest6(l, sender, d)
	if !ok {
		return
	}
	l.received[r.MessageType].Add(1)
	s.handle(r.host, func(now lease.Instant) bool {
		reply, done := s.answer6(now, r)
		if reply != nil {
			s.outbox = append(s.outbox, func() {
				from, to := netip.AddrPortFrom(neighbour.Router, serverPort6), netip.AddrPortFrom(r.from, clientPort6)
				l.sendAll([]frame{{sender, datagram{from, to, reply.ToBytes()}}})
			})
		}
		return done
	})
}

// parseRequest6 discards what RFC 8415, section 16, says to.
func parseRequest6(l *link, sender spec.MAC, d datagram) (*request6, bool) {
	m, err := decode6(d.payload)
	if err != nil || d.to.Addr() != allServers6 || d.from.Addr().IsUnspecified() || d.from.Addr().IsMulticast() {
		return nil, false
	}
	r := &request6{
		Message: m, host: lease.Host{Scope: l.scope, MAC: sender}, client: lease.Client{Hostname: hostname6(m)}, from: d.from.Addr(),
		server: &dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: l.MAC[:]},
	}
	if ia := m.Options.OneIANA(); ia != nil {
		r.asked = addressesIn(ia)
	}

	identified, addressed := m.Options.ClientID() != nil, m.Options.ServerID() != nil
	switch m.MessageType {
	case dhcpv6.MessageTypeSolicit, dhcpv6.MessageTypeConfirm, dhcpv6.MessageTypeRebind:
		return r, identified && !addressed
	case dhcpv6.MessageTypeRequest:
		return r, identified && addressed // to another server, it frees our offer
	case dhcpv6.MessageTypeRenew, dhcpv6.MessageTypeRelease, dhcpv6.MessageTypeDecline:
		return r, identified && r.isForUs()
	case dhcpv6.MessageTypeInformationRequest:
		return r, (!addressed || r.isForUs()) && m.Options.OneIANA() == nil
	default:
		return nil, false
	}
}

func (r *request6) isForUs() bool { return r.server.Equal(r.Options.ServerID()) }

func addressesIn(ia *dhcpv6.OptIANA) (addrs []netip.Addr) {
	for _, option := range ia.Options.Addresses() {
		if addr, ok := netip.AddrFromSlice(option.IPv6Addr); ok && !addr.IsUnspecified() && len(addrs) < maxIAs {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// answer6 is RFC 8415, section 18.3. It runs under the server's lock.
func (s *Server) answer6(now lease.Instant, r *request6) (reply *dhcpv6.Message, done bool) {
	n := s.config.networks[r.host.Network]
	if n == nil || n.IPv6 == nil || !n.DHCP.Enabled {
		return nil, true
	}
	if !n.DHCP.Dynamic && n.byMAC[r.host.MAC] == nil && s.book.LeaseOf(r.host) == nil {
		return nil, true // it may be another server's
	}

	reply = r.newReply()
	switch r.MessageType {
	case dhcpv6.MessageTypeInformationRequest:
		reply.AddOption(dhcpv6.OptInformationRefreshTime(infoRefresh))
	case dhcpv6.MessageTypeConfirm:
		if len(r.asked) == 0 {
			return nil, true
		}
		reply.AddOption(s.confirm6(n, r))
		return reply, true
	case dhcpv6.MessageTypeRelease, dhcpv6.MessageTypeDecline:
		for _, addr := range r.asked {
			if r.MessageType == dhcpv6.MessageTypeRelease {
				s.book.Release(now, r.host, addr)
			} else {
				s.book.Decline(now, r.host, addr)
			}
		}
		reply.AddOption(&dhcpv6.OptStatusCode{StatusCode: iana.StatusSuccess})
		return reply, true
	default:
		if r.MessageType == dhcpv6.MessageTypeRequest && !r.isForUs() {
			s.book.Withdraw(r.host)
			return nil, true
		}
		answer := s.assign6(now, r)
		if answer.Verdict == lease.Wait {
			return nil, false
		}
		r.addAssignments(reply, answer)
	}

	if n.DHCP.PushDNS {
		if servers := dnsServers(n.Network, spec.IPv6); len(servers) > 0 {
			reply.AddOption(dhcpv6.OptDNS(servers...))
		}
		reply.AddOption(dhcpv6.OptDomainSearchList(&rfc1035label.Labels{Labels: n.DHCP.DNSSearch}))
	}
	return reply, true
}

func (r *request6) onlySolicits() bool {
	return r.MessageType == dhcpv6.MessageTypeSolicit && r.GetOneOption(dhcpv6.OptionRapidCommit) == nil
}

func (r *request6) newReply() *dhcpv6.Message {
	reply := &dhcpv6.Message{MessageType: dhcpv6.MessageTypeReply, TransactionID: r.TransactionID}
	if id := r.GetOneOption(dhcpv6.OptionClientID); id != nil {
		reply.AddOption(id)
	}
	reply.AddOption(dhcpv6.OptServerID(r.server))
	if r.onlySolicits() {
		reply.MessageType = dhcpv6.MessageTypeAdvertise
		reply.AddOption(dhcpv6.OptPreference(255)) // so that the client waits for no other
	} else if r.MessageType == dhcpv6.MessageTypeSolicit {
		reply.AddOption(&dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionRapidCommit})
	}
	return reply
}

// confirm6 also turns away an address that has gone to another host while this one was off.
func (s *Server) confirm6(n *network, r *request6) dhcpv6.Option {
	unfit := func(addr netip.Addr) bool {
		if l := s.book.LeaseAt(addr); l != nil {
			return l.Host != r.host || !n.Contains(addr)
		}
		return !n.Contains(addr) || n.byAddr[addr] != nil && n.byAddr[addr].MAC != r.host.MAC
	}
	if slices.ContainsFunc(r.asked, unfit) {
		return &dhcpv6.OptStatusCode{StatusCode: iana.StatusNotOnLink}
	}
	return &dhcpv6.OptStatusCode{StatusCode: iana.StatusSuccess}
}

// assign6 puts a message to the book in DHCPv4's terms. Where that would NAK and
// have the client start over, DHCPv6 can hand out the next address in the same reply.
func (s *Server) assign6(now lease.Instant, r *request6) lease.Answer {
	if r.Options.OneIANA() == nil {
		return lease.Answer{}
	}
	ask := lease.Ask{Host: r.host, Client: r.client}
	if l := s.book.LeaseOf(r.host); l != nil && slices.Contains(r.asked, l.Addr) {
		ask.Addr = l.Addr
	} else if len(r.asked) > 0 {
		ask.Addr = r.asked[0]
	}

	if r.MessageType != dhcpv6.MessageTypeSolicit && ask.Addr.IsValid() {
		put := s.book.Renew
		ask.InUse = r.MessageType != dhcpv6.MessageTypeRequest
		if r.MessageType == dhcpv6.MessageTypeRequest {
			put = s.book.Select
		}
		if answer := put(now, ask); answer.Verdict != lease.Refuse {
			return answer
		}
	}
	offer := s.book.Offer(now, ask)
	if offer.Verdict != lease.Grant || r.onlySolicits() {
		return offer
	}
	ask.Addr = offer.Addr
	return s.book.Select(now, ask)
}

// addAssignments answers every IA: the first with the host's address, the rest with none.
func (r *request6) addAssignments(reply *dhcpv6.Message, answer lease.Answer) {
	renewing := r.MessageType == dhcpv6.MessageTypeRenew || r.MessageType == dhcpv6.MessageTypeRebind
	ias := r.Options.IANA()
	for i, asked := range ias[:min(len(ias), maxIAs)] {
		ia := &dhcpv6.OptIANA{IaId: asked.IaId}
		granted := i == 0 && answer.Verdict == lease.Grant
		for _, addr := range addressesIn(asked) {
			if renewing && addr != answer.Addr {
				ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: addr.AsSlice()}) // with no lifetime left
			}
		}
		if t := answer.Timers; granted {
			ia.T1, ia.T2 = t.Renew, t.Rebind
			ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: answer.Addr.AsSlice(), PreferredLifetime: t.Lease, ValidLifetime: t.Lease})
		} else if len(ia.Options.Options) == 0 {
			ia.Options.Add(&dhcpv6.OptStatusCode{StatusCode: iana.StatusNoAddrsAvail})
		}
		reply.AddOption(ia)
	}

	delegations := r.Options.IAPD()
	for _, asked := range delegations[:min(len(delegations), maxIAs)] {
		ia := &dhcpv6.OptIAPD{IaId: asked.IaId}
		ia.Options.Add(&dhcpv6.OptStatusCode{StatusCode: iana.StatusNoPrefixAvail})
		reply.AddOption(ia)
	}
}
