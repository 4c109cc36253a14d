package dhcpd

import (
	"io"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/spec"
)

// maxIAs bounds the identity associations in a reply, and the addresses read from each.
// A host gets one address, however many it asks for.
const maxIAs = 8

// The lengths of the fixed parts, which options may follow.
const message6Len, iaLen, iaAddressLen = 4, 12, 24

// request6 is a client's DHCPv6 message. Its host is the frame's MAC: a DUID
// need hold none, and one machine may use several.
type request6 struct {
	*dhcpv6.Message
	host    lease.Host
	client  lease.Client
	from    netip.Addr
	ourDUID dhcpv6.DUID
	asked   []netip.Addr // in its first IA_NA
}

func parseRequest6(l *link, sender spec.MAC, d wire.Datagram) (*request6, bool) {
	from := d.From.Addr()
	if d.To.Addr() != wire.AllServers6 || from.IsUnspecified() || from.IsMulticast() {
		return nil, false
	}
	m, err := decode6(d.Payload)
	if err != nil {
		return nil, false
	}
	req := &request6{
		Message: m,
		host:    lease.Host{Scope: l.scope, MAC: sender},
		client:  lease.Client{Hostname: hostname6(m)},
		from:    from,
		ourDUID: l.serverID(m.Options.ServerID()),
	}
	if ia := m.Options.OneIANA(); ia != nil {
		req.asked = addressesIn(ia)
	}
	return req, req.isValid()
}

// pairDUID is the server id of both gateways of any pair. A link has only one pair.
var pairDUID = &dhcpv6.DUIDUUID{UUID: [16]byte{0x9d, 0x1b, 0x6e, 0x52, 0x0c, 0x47, 0x4a, 0x83, 0xb5, 0x2e, 0x71, 0xf0, 0x3a, 0xd8, 0x64, 0xc9}}

// serverID returns the id to answer by. A client keeps the one that it knows, from before a pair was made or parted.
func (e endpoint) serverID(known dhcpv6.DUID) dhcpv6.DUID {
	own := &dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: e.mac[:]}
	if pairDUID.Equal(known) || e.isPaired && !own.Equal(known) {
		return pairDUID
	}
	return own
}

// isValid is false for what RFC 8415, section 16, says to discard.
func (req *request6) isValid() bool {
	hasClientID := req.Options.ClientID() != nil
	hasServerID := req.Options.ServerID() != nil
	switch req.MessageType {
	case dhcpv6.MessageTypeSolicit, dhcpv6.MessageTypeConfirm, dhcpv6.MessageTypeRebind:
		return hasClientID && !hasServerID
	case dhcpv6.MessageTypeRequest:
		return hasClientID && hasServerID // to another server, it cancels our offer
	case dhcpv6.MessageTypeRenew, dhcpv6.MessageTypeRelease, dhcpv6.MessageTypeDecline:
		return hasClientID && req.isForUs()
	case dhcpv6.MessageTypeInformationRequest:
		return (!hasServerID || req.isForUs()) && req.Options.OneIANA() == nil
	default:
		return false
	}
}

func (req *request6) isForUs() bool { return req.ourDUID.Equal(req.Options.ServerID()) }

// isRenewal covers Renew and Rebind. NetworkManager 1.52 sends the second for the first.
func (req *request6) isRenewal() bool {
	return req.MessageType == dhcpv6.MessageTypeRenew || req.MessageType == dhcpv6.MessageTypeRebind
}

// wantsOnlyAnOffer is true of a Solicit without rapid commit.
func (req *request6) wantsOnlyAnOffer() bool {
	return req.MessageType == dhcpv6.MessageTypeSolicit && req.GetOneOption(dhcpv6.OptionRapidCommit) == nil
}

func addressesIn(ia *dhcpv6.OptIANA) (addrs []netip.Addr) {
	for _, option := range ia.Options.Addresses() {
		if addr, ok := netip.AddrFromSlice(option.IPv6Addr); ok && !addr.IsUnspecified() && len(addrs) < maxIAs {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// decode6 reads only the options that the server acts on. The library would
// read them all, and expands one packet of compressed names to 100 MB.
func decode6(p []byte) (*dhcpv6.Message, error) {
	if len(p) < message6Len {
		return nil, io.ErrUnexpectedEOF
	}
	m := &dhcpv6.Message{MessageType: dhcpv6.MessageType(p[0]), TransactionID: dhcpv6.TransactionID(p[1:])}
	err := m.Options.FromBytesWithParser(p[message6Len:], decodeOption6)
	return m, err
}

func decodeOption6(code dhcpv6.OptionCode, data []byte) (dhcpv6.Option, error) {
	switch code {
	case dhcpv6.OptionClientID, dhcpv6.OptionServerID:
		return dhcpv6.ParseOption(code, data)
	case dhcpv6.OptionIAPD:
		return dhcpv6.ParseOption(code, data[:min(len(data), iaLen)])
	case dhcpv6.OptionIAAddr:
		return dhcpv6.ParseOption(code, data[:min(len(data), iaAddressLen)])
	case dhcpv6.OptionIANA:
		if len(data) < iaLen {
			return nil, io.ErrUnexpectedEOF
		}
		ia := &dhcpv6.OptIANA{IaId: [4]byte(data)}
		err := ia.Options.FromBytesWithParser(data[iaLen:], decodeOption6)
		return ia, err
	default:
		opaque := &dhcpv6.OptionGeneric{OptionCode: code}
		err := opaque.FromBytes(data)
		return opaque, err
	}
}

// hostname6 is the first label of the name in the client FQDN option (RFC 4704).
func hostname6(m *dhcpv6.Message) string {
	option := m.GetOneOption(dhcpv6.OptionFQDN)
	if option == nil {
		return ""
	}
	data := option.ToBytes()
	name := data[min(1, len(data)):] // after a byte of flags
	return cleanHostname(string(firstLabel(name)))
}
