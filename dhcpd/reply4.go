package dhcpd

import (
	"encoding/binary"
	"maps"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

// usualOptions is room for a reply's options, since growing their map is a tenth of its cost.
const usualOptions = 14

// echoedOptions are those that RFC 6842 and RFC 3046 want back.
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

func (g grant4) encode() encoded4 {
	isDiscover := g.MessageType() == dhcpv4.MessageTypeDiscover
	kind := dhcpv4.MessageTypeAck
	if isDiscover && !g.wantsRapidCommit() {
		kind = dhcpv4.MessageTypeOffer
	}
	m := g.newReply(g.network.Address, kind)
	if g.hasAddress() {
		m.ClientIPAddr = g.ClientIPAddr
	}
	if g.granted.Addr.IsValid() {
		m.YourIPAddr = g.granted.Addr.AsSlice()
		// T1 and T2 go unasked: few clients request them, but most obey.
		m.UpdateOption(dhcpv4.OptIPAddressLeaseTime(g.granted.Timers.Lease))
		m.UpdateOption(dhcpv4.OptRenewTimeValue(g.granted.Timers.Renew))
		m.UpdateOption(dhcpv4.OptRebindingTimeValue(g.granted.Timers.Rebind))
	}
	if g.wantsRapidCommit() {
		m.Options[dhcpv4.OptionRapidCommit.Code()] = nil
	}
	if isDiscover && !g.client.Nonce.IsZero() {
		m.Options[optionNonceCapable.Code()] = []byte{algorithmHMACMD5}
	}
	if !g.granted.Nonce.IsZero() {
		m.UpdateOption(authentication(carriesNonce, g.granted.Nonce))
	}
	m.ServerIPAddr = g.settings.boot.server.AsSlice()
	m.BootFileName = g.settings.boot.name
	maps.Copy(m.Options, g.settings.options)
	return encoded4{kind, g.network.Address, m.ToBytes()}
}

// nak4 refuses a request.
type nak4 struct {
	*request4
	server netip.Addr
}

// frames may be two. RFC 2131 has a NAK broadcast, but a renewing systemd-networkd,
// NetworkManager or dhcpcd hears only a unicast one, and udhcpc can miss that.
func (n nak4) frames() []frame {
	nak := n.newReply(n.server, dhcpv4.MessageTypeNak)
	if n.relay.IsValid() {
		nak.SetBroadcast() // for the relay to pass it on so
	}
	m := encoded4{dhcpv4.MessageTypeNak, n.server, nak.ToBytes()}
	switch {
	case n.relay.IsValid():
		return []frame{m.toRelay(n.sender, n.relay)}
	case n.isRenewal():
		return []frame{m.toClient(n.sender, n.clientAddr), m.toClient(neighbour.Broadcast, broadcast4)}
	default:
		return []frame{m.toClient(neighbour.Broadcast, broadcast4)}
	}
}

func (req *request4) newReply(server netip.Addr, kind dhcpv4.MessageType) *dhcpv4.DHCPv4 {
	m := newMessage4(server, kind, req.host.MAC, req.client.XID)
	m.Flags = req.Flags
	m.GatewayIPAddr = req.GatewayIPAddr
	for _, code := range echoedOptions {
		if value := req.Options.Get(code); len(value) > 0 {
			m.Options[code.Code()] = value
		}
	}
	return m
}

func newMessage4(server netip.Addr, kind dhcpv4.MessageType, mac spec.MAC, xid uint32) *dhcpv4.DHCPv4 {
	m := &dhcpv4.DHCPv4{
		OpCode:       dhcpv4.OpcodeBootReply,
		HWType:       iana.HWTypeEthernet,
		ClientHWAddr: mac[:],
		Options:      make(dhcpv4.Options, usualOptions),
	}
	binary.BigEndian.PutUint32(m.TransactionID[:], xid)
	m.UpdateOption(dhcpv4.OptMessageType(kind))
	m.UpdateOption(dhcpv4.OptServerIdentifier(server.AsSlice()))
	return m
}

// encoded4 is a message of the server's that has yet to be addressed.
type encoded4 struct {
	kind    dhcpv4.MessageType
	server  netip.Addr
	payload []byte
}

func (m encoded4) toClient(mac spec.MAC, addr netip.Addr) frame {
	return m.to(mac, netip.AddrPortFrom(addr, wire.ClientPort4))
}

func (m encoded4) toRelay(mac spec.MAC, addr netip.Addr) frame {
	return m.to(mac, netip.AddrPortFrom(addr, wire.ServerPort4))
}

func (m encoded4) to(mac spec.MAC, to netip.AddrPort) frame {
	from := netip.AddrPortFrom(m.server, wire.ServerPort4)
	return frame{uint8(m.kind), mac, wire.Datagram{From: from, To: to, Payload: m.payload}}
}
