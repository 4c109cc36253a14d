package dhcpd

import (
	"encoding/binary"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/insomniacslk/dhcp/rfc1035label"
	"go4.org/netipx"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

// minMessageSize is the largest packet that every client must accept.
const minMessageSize = 576

// usualOptions is room for a reply's options, since growing their map is a tenth of its cost.
const usualOptions = 14

func newMessage4(server netip.Addr, kind dhcpv4.MessageType, mac spec.MAC, xid uint32) *dhcpv4.DHCPv4 {
	m := &dhcpv4.DHCPv4{
		OpCode: dhcpv4.OpcodeBootReply, HWType: iana.HWTypeEthernet, ClientHWAddr: mac[:],
		Options: make(dhcpv4.Options, usualOptions),
	}
	m.UpdateOption(dhcpv4.OptMessageType(kind))
	m.UpdateOption(dhcpv4.OptServerIdentifier(server.AsSlice()))
	binary.BigEndian.PutUint32(m.TransactionID[:], xid)
	return m
}

func (r *request4) newReply(server netip.Addr, kind dhcpv4.MessageType) *dhcpv4.DHCPv4 {
	m := newMessage4(server, kind, r.host.MAC, r.client.XID)
	m.Flags, m.GatewayIPAddr = r.Flags, r.GatewayIPAddr
	// RFC 6842 and RFC 3046 want these back.
	for _, code := range []dhcpv4.OptionCode{dhcpv4.OptionClientIdentifier, dhcpv4.OptionRelayAgentInformation} {
		if value := r.Options.Get(code); len(value) > 0 {
			m.Options[code.Code()] = value
		}
	}
	return m
}

// grant builds an OFFER or an ACK. The answer to an INFORM has no address.
func (r *request4) grant(n *network, kind dhcpv4.MessageType, a lease.Answer) []frame {
	m := r.newReply(n.Address, kind)
	if a.Addr.IsValid() {
		m.YourIPAddr = a.Addr.AsSlice()
		// T1 and T2 go unasked: few clients request them, but most obey.
		m.UpdateOption(dhcpv4.OptIPAddressLeaseTime(a.Timers.Lease))
		m.UpdateOption(dhcpv4.OptRenewTimeValue(a.Timers.Renew))
		m.UpdateOption(dhcpv4.OptRebindingTimeValue(a.Timers.Rebind))
	}
	if r.wantsRapidCommit() {
		m.Options[dhcpv4.OptionRapidCommit.Code()] = nil
	}
	if r.client.Nonce != noNonce && r.MessageType() == dhcpv4.MessageTypeDiscover {
		m.Options[optionNonceCapable.Code()] = []byte{algorithmHMACMD5}
	}
	if a.Nonce != noNonce {
		m.UpdateOption(authentication(carriesNonce, a.Nonce))
	}

	to, mac := a.Addr, r.host.MAC
	switch {
	case r.isRenewal() || !a.Addr.IsValid():
		m.ClientIPAddr, to, mac = r.ClientIPAddr, r.clientAddr, r.sender
	case r.IsBroadcast():
		to, mac = broadcast4, neighbour.Broadcast
	}
	payload := r.withSettings(m, n.settings4)
	if r.relay.IsValid() {
		return []frame{r.toRelay(n.Address, payload)}
	}
	return []frame{toClient(n.Address, mac, to, payload)}
}

// withSettings encodes m with all the settings or, if that is more than the
// client takes, with those that it asked for.
func (r *request4) withSettings(m *dhcpv4.DHCPv4, settings dhcpv4.Options) []byte {
	maps.Copy(m.Options, settings)
	payload := m.ToBytes()
	limit, _ := r.MaxMessageSize()
	if ipv4HeaderLen+udpHeaderLen+len(payload) <= max(int(limit), minMessageSize) {
		return payload
	}
	if asked := r.Options.Get(dhcpv4.OptionParameterRequestList); asked != nil {
		maps.DeleteFunc(m.Options, func(code uint8, _ []byte) bool { return settings[code] != nil && !slices.Contains(asked, code) })
	}
	return m.ToBytes()
}

func settings4(n *spec.Network) dhcpv4.Options {
	d := n.DHCP
	options := []dhcpv4.Option{dhcpv4.OptSubnetMask(net.CIDRMask(n.Subnet.Bits(), 32))}
	routes := d.Routes
	if d.PushDefaultRoute {
		options = append(options, dhcpv4.OptRouter(n.Address.AsSlice()))
		// A client that gets classless routes ignores the router option (RFC 3442).
		routes = append(slices.Clip(routes), spec.Route{Destination: netip.PrefixFrom(netip.IPv4Unspecified(), 0), Via: n.Address})
	}
	if len(d.Routes) > 0 {
		encoded := make([]*dhcpv4.Route, len(routes))
		for i, route := range routes {
			encoded[i] = &dhcpv4.Route{Dest: netipx.PrefixIPNet(route.Destination), Router: route.Via.AsSlice()}
		}
		options = append(options, dhcpv4.OptClasslessStaticRoute(encoded...))
	}
	if d.PushDNS {
		if servers := dnsServers(n, spec.IPv4); len(servers) > 0 {
			options = append(options, dhcpv4.OptDNS(servers...))
		}
		options = append(options, dhcpv4.OptDomainName(n.Domain), dhcpv4.OptDomainSearch(&rfc1035label.Labels{Labels: d.DNSSearch}))
	}
	if d.MTU != 0 {
		options = append(options, dhcpv4.Option{Code: dhcpv4.OptionInterfaceMTU, Value: dhcpv4.Uint16(d.MTU)})
	}
	return dhcpv4.OptionsFromList(options...)
}

func dnsServers(n *spec.Network, family spec.Family) (servers []net.IP) {
	for _, addr := range n.DHCP.DNSServers {
		if spec.FamilyOf(addr) == family {
			servers = append(servers, addr.AsSlice())
		}
	}
	return servers
}

// refuse builds a NAK. RFC 2131 has it broadcast, but a renewing systemd-networkd,
// NetworkManager or dhcpcd hears only a unicast one, and udhcpc can miss that. So both go.
func (r *request4) refuse(from netip.Addr) []frame {
	m := r.newReply(from, dhcpv4.MessageTypeNak)
	if r.relay.IsValid() {
		m.SetBroadcast()
		return []frame{r.toRelay(from, m.ToBytes())}
	}
	payload := m.ToBytes()
	broadcast := toClient(from, neighbour.Broadcast, broadcast4, payload)
	if r.isRenewal() {
		return []frame{toClient(from, r.sender, r.clientAddr, payload), broadcast}
	}
	return []frame{broadcast}
}

func toClient(from netip.Addr, mac spec.MAC, addr netip.Addr, payload []byte) frame {
	return frame{mac, datagram{netip.AddrPortFrom(from, serverPort4), netip.AddrPortFrom(addr, clientPort4), payload}}
}

func (r *request4) toRelay(from netip.Addr, payload []byte) frame {
	return frame{r.sender, datagram{netip.AddrPortFrom(from, serverPort4), netip.AddrPortFrom(r.relay, serverPort4), payload}}
}
