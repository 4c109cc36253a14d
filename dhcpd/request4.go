package dhcpd

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/spec"
)

// request4 is a client's DHCPv4 message.
type request4 struct {
	*dhcpv4.DHCPv4
	kind   dhcpv4.MessageType
	host   lease.Host
	client lease.Client
	sender spec.MAC   // of the frame: the client's, or a relay's
	sentTo netip.Addr // of the packet

	// Each is unset if the message leaves it out or zero.
	clientAddr netip.Addr // ciaddr
	relay      netip.Addr // giaddr
	requested  netip.Addr // option 50
	serverID   netip.Addr // option 54
}

func parseRequest4(scope Scope, sender spec.MAC, d wire.Datagram) (*request4, bool) {
	m, err := dhcpv4.FromBytes(d.Payload)
	if err != nil || m.OpCode != dhcpv4.OpcodeBootRequest || m.HWType != iana.HWTypeEthernet {
		return nil, false
	}
	if len(m.ClientHWAddr) != len(spec.MAC{}) || !spec.MAC(m.ClientHWAddr).IsHost() {
		return nil, false
	}
	req := &request4{
		DHCPv4: m,
		kind:   m.MessageType(),
		host:   lease.Host{Scope: scope, MAC: spec.MAC(m.ClientHWAddr)},
		client: lease.Client{
			Hostname:  hostname4(m),
			Direct:    sender == spec.MAC(m.ClientHWAddr),
			XID:       binary.BigEndian.Uint32(m.TransactionID[:]),
			IgnoresT1: bytes.HasPrefix(m.Options.Get(dhcpv4.OptionClassIdentifier), []byte("udhcp")),
		},
		sender:     sender,
		sentTo:     d.To.Addr(),
		clientAddr: addr4(m.ClientIPAddr),
		relay:      addr4(m.GatewayIPAddr),
		requested:  addr4(m.Options.Get(dhcpv4.OptionRequestedIPAddress)),
		serverID:   addr4(m.Options.Get(dhcpv4.OptionServerIdentifier)),
	}
	if slices.Contains(m.Options.Get(optionNonceCapable), algorithmHMACMD5) {
		rand.Read(req.client.Nonce[:]) // kept only if its lease has none
	}
	return req, true
}

// hostname4 is the name in option 12 or, failing that, in the client FQDN option (RFC 4702).
func hostname4(m *dhcpv4.DHCPv4) string {
	const (
		nameOffset   = 3    // after a byte of flags, and two that are obsolete
		flagInLabels = 0x04 // otherwise the name is text
	)
	name := m.Options.Get(dhcpv4.OptionHostName)
	fqdn := m.Options.Get(dhcpv4.OptionFQDN)
	switch {
	case len(name) > 0 || len(fqdn) <= nameOffset:
	case fqdn[0]&flagInLabels != 0:
		name = firstLabel(fqdn[nameOffset:])
	default:
		name = fqdn[nameOffset:]
	}
	return cleanHostname(string(name))
}

// addr4 returns the unset address for 0.0.0.0, and for anything that is not IPv4.
func addr4(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip.To4())
	if addr.IsUnspecified() {
		return netip.Addr{}
	}
	return addr
}

// isRenewal covers RENEWING and REBINDING, which differ only in how they are sent.
func (req *request4) isRenewal() bool {
	return req.kind == dhcpv4.MessageTypeRequest && !req.requested.IsValid() && req.clientAddr.IsValid()
}

func (req *request4) wantsRapidCommit() bool {
	return req.kind == dhcpv4.MessageTypeDiscover && req.Options.Has(dhcpv4.OptionRapidCommit)
}
