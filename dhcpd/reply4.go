package dhcpd

import (
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/neighbour"
)

// echoedOptions are those that RFC 6842 and RFC 3046 want back. The second has to be the last of a reply.
var echoedOptions = []dhcpv4.OptionCode{dhcpv4.OptionClientIdentifier, dhcpv4.OptionRelayAgentInformation}

func (req *request4) scope() Scope { return req.host.Scope }

// grant4 is an OFFER or an ACK. The answer to an INFORM has no address.
type grant4 struct {
	*request4
	network  *network
	granted  lease.Answer
	settings hostSettings
}

func (g grant4) frames() []frame {
	m := g.encode()
	switch {
	case g.relay.IsValid():
		return []frame{m.toRelay(g.sender, g.relay)}
	case g.hasAddress():
		return []frame{m.toClient(g.sender, g.clientAddr)}
	case g.IsBroadcast():
		return []frame{m.toClient(neighbour.Broadcast, broadcast4)}
	default:
		return []frame{m.toClient(g.host.MAC, g.granted.Addr)}
	}
}

// hasAddress reports whether the client is using its ciaddr: it renews, or it sent an INFORM.
func (g grant4) hasAddress() bool { return g.isRenewal() || !g.granted.Addr.IsValid() }

func (g grant4) encode() *message4 {
	isDiscover := g.kind == dhcpv4.MessageTypeDiscover
	kind := dhcpv4.MessageTypeAck
	if isDiscover && !g.wantsRapidCommit() {
		kind = dhcpv4.MessageTypeOffer
	}
	m := g.beginReply(g.network.Address, kind)
	if g.hasAddress() {
		m.setAddress(ciaddrOffset, g.clientAddr)
	}
	if g.granted.Addr.IsValid() {
		m.setAddress(yiaddrOffset, g.granted.Addr)
		// T1 and T2 go unasked: few clients request them, but most obey.
		m.addTime(dhcpv4.OptionIPAddressLeaseTime, g.granted.Timers.Lease)
		m.addTime(dhcpv4.OptionRenewTimeValue, g.granted.Timers.Renew)
		m.addTime(dhcpv4.OptionRebindingTimeValue, g.granted.Timers.Rebind)
	}
	m.setAddress(siaddrOffset, g.settings.boot.server)
	copy(m.payload[fileOffset:cookieOffset], g.settings.boot.name)
	m.payload = append(m.payload, g.settings.options.encoded...)

	if g.wantsRapidCommit() {
		m.add(dhcpv4.OptionRapidCommit, nil)
	}
	if isDiscover && !g.client.Nonce.IsZero() {
		m.add(optionNonceCapable, []byte{algorithmHMACMD5})
	}
	if !g.granted.Nonce.IsZero() {
		m.add(dhcpv4.OptionAuthentication, authentication(carriesNonce, g.granted.Nonce))
	}
	g.endReply(m)
	return m
}

// nak4 refuses a request.
type nak4 struct {
	*request4
	server netip.Addr
}

// frames may be two. RFC 2131 has a NAK broadcast, but a renewing systemd-networkd,
// NetworkManager or dhcpcd hears only a unicast one, and udhcpc can miss that.
func (n nak4) frames() []frame {
	m := n.beginReply(n.server, dhcpv4.MessageTypeNak)
	if n.relay.IsValid() {
		m.setFlags(n.Flags | flagBroadcast) // for the relay to pass it on so
	}
	n.endReply(m)
	switch {
	case n.relay.IsValid():
		return []frame{m.toRelay(n.sender, n.relay)}
	case n.isRenewal():
		return []frame{m.toClient(n.sender, n.clientAddr), m.toClient(neighbour.Broadcast, broadcast4)}
	default:
		return []frame{m.toClient(neighbour.Broadcast, broadcast4)}
	}
}

func (req *request4) beginReply(server netip.Addr, kind dhcpv4.MessageType) *message4 {
	m := newMessage4(server, kind, req.host.MAC, req.client.XID)
	m.setFlags(req.Flags)
	m.setAddress(giaddrOffset, req.relay)
	return m
}

func (req *request4) endReply(m *message4) {
	for _, code := range echoedOptions {
		if value := req.Options.Get(code); len(value) > 0 {
			m.add(code, value)
		}
	}
	m.end()
}
