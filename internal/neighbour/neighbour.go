// Package neighbour builds and reads the frames by which machines on one link
// find each other: ARP, and IPv6 neighbour discovery. They are for packet
// sockets, which work whatever addresses and routes the link has. It also
// reads the kernel's cache of what such frames have said.
package neighbour

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/spec"
)

// IPv6HeaderLen is the length of the fixed header.
const IPv6HeaderLen = 40

// notRouted is the hop limit by which neighbour discovery knows that a packet comes from the link itself.
const notRouted = 255

var (
	// Broadcast is every machine on the link.
	Broadcast = spec.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	// Router is the gateway's link-local address on a network. Being fixed, it
	// keeps hosts' default routes valid when the gateway is replaced.
	Router = netip.MustParseAddr("fe80::1")
)

// Frame is a payload for a datagram packet socket.
type Frame struct {
	EtherType uint16
	To        spec.MAC
	Payload   []byte
}

// Send puts the frame on a link. It never waits, so a stalled link holds up no other.
func (f Frame) Send(socket, link int) error {
	to := &unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, f.EtherType)),
		Ifindex:  link, Halen: uint8(len(f.To)),
	}
	copy(to.Addr[:], f.To[:])
	return unix.Sendto(socket, f.Payload, unix.MSG_DONTWAIT, to)
}

// Ask asks who has target. It must come from a real address: a client that is
// checking the same address would take a question from nowhere for a rival's.
func Ask(mac spec.MAC, from, target netip.Addr) (Frame, error) {
	if target.Is4() {
		return arpRequest(mac, from, target)
	}
	group, err := ndp.SolicitedNodeMulticast(target)
	if err != nil {
		return Frame{}, err
	}
	return Discovery(&ndp.NeighborSolicitation{
		TargetAddress: target, Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: mac[:]}},
	}, from, group)
}

// Announce tells everybody that addr is at mac.
func Announce(mac spec.MAC, addr netip.Addr) (Frame, error) {
	if addr.Is4() {
		return arpRequest(mac, addr, addr)
	}
	return Discovery(&ndp.NeighborAdvertisement{
		Router: true, Override: true, TargetAddress: addr,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: mac[:]}},
	}, addr, netip.IPv6LinkLocalAllNodes())
}

func arpRequest(mac spec.MAC, from, target netip.Addr) (Frame, error) {
	request, err := arp.NewPacket(arp.OperationRequest, mac[:], from, make(net.HardwareAddr, len(mac)), target)
	if err != nil {
		return Frame{}, err
	}
	payload, err := request.MarshalBinary()
	return Frame{unix.ETH_P_ARP, Broadcast, payload}, err
}

// GroupMAC returns the MAC of an IPv6 multicast group (RFC 2464, section 7).
func GroupMAC(group netip.Addr) spec.MAC {
	bytes := group.As16()
	return spec.MAC{0x33, 0x33, bytes[12], bytes[13], bytes[14], bytes[15]}
}

// Discovery wraps a neighbour discovery message. The frame is addressed as if to were a multicast group.
func Discovery(m ndp.Message, from, to netip.Addr) (Frame, error) {
	body, err := ndp.MarshalMessageChecksum(m, from, to)
	if err != nil {
		return Frame{}, err
	}
	packet := append(IPv6Header(from, to, spec.ICMPv6, len(body)), body...)
	return Frame{EtherType: unix.ETH_P_IPV6, To: GroupMAC(to), Payload: packet}, nil
}

// IPv6Header returns a header, with room after it for the payload.
func IPv6Header(from, to netip.Addr, next spec.Protocol, payloadLen int) []byte {
	header := make([]byte, 0, IPv6HeaderLen+payloadLen)
	header = append(header, 6<<4, 0, 0, 0) // the version, and no traffic class or flow label
	header = binary.BigEndian.AppendUint16(header, uint16(payloadLen))
	header = append(header, byte(next), notRouted)
	header = append(header, from.AsSlice()...)
	return append(header, to.AsSlice()...)
}

// fixedLen is the length, without options, of each message that hosts send.
var fixedLen = map[ipv6.ICMPType]int{
	ipv6.ICMPTypeRouterSolicitation: 8, ipv6.ICMPTypeNeighborSolicitation: 24, ipv6.ICMPTypeNeighborAdvertisement: 24,
}

// ReadDiscovery returns the host's neighbour discovery message in an IPv6 packet, or nil, and
// its source. Its options go unread: nothing needs them, and no rate limit comes before this.
func ReadDiscovery(packet []byte) (ndp.Message, netip.Addr) {
	if len(packet) <= IPv6HeaderLen || spec.Protocol(packet[6]) != spec.ICMPv6 || packet[7] != notRouted {
		return nil, netip.Addr{}
	}
	end := min(len(packet), IPv6HeaderLen+fixedLen[ipv6.ICMPType(packet[IPv6HeaderLen])])
	m, err := ndp.ParseMessage(packet[IPv6HeaderLen:end])
	if err != nil {
		return nil, netip.Addr{}
	}
	return m, netip.AddrFrom16([16]byte(packet[8:]))
}
