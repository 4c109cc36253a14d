package dhcpd

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

const ipv4HeaderLen, udpHeaderLen = 20, 8

// filterDHCP4 passes whole UDP datagrams to the server's port.
var filterDHCP4 = []bpf.Instruction{
	bpf.LoadAbsolute{Off: 9, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_UDP, SkipTrue: 6},
	bpf.LoadAbsolute{Off: 6, Size: 2},
	bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: 0x3fff, SkipTrue: 4}, // a fragment
	bpf.LoadMemShift{Off: 0},
	bpf.LoadIndirect{Off: 2, Size: 2},
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: serverPort4, SkipTrue: 1},
}

// filterIPv6 passes UDP to the server's port, and neighbour discovery.
var filterIPv6 = []bpf.Instruction{
	bpf.LoadAbsolute{Off: 6, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_UDP, SkipTrue: 2},
	bpf.LoadAbsolute{Off: neighbour.IPv6HeaderLen + 2, Size: 2},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: serverPort6, SkipTrue: 4, SkipFalse: 5},
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_ICMPV6, SkipTrue: 4},
	bpf.LoadAbsolute{Off: neighbour.IPv6HeaderLen, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpLessThan, Val: uint32(ipv6.ICMPTypeRouterSolicitation), SkipTrue: 2},
	bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: uint32(ipv6.ICMPTypeNeighborAdvertisement), SkipTrue: 1},
}

// datagram is a UDP datagram and its IP header.
type datagram struct {
	from, to netip.AddrPort
	payload  []byte
}

// parseUDP4 checks no checksum: on virtual links it is often left for hardware to finish.
func parseUDP4(p []byte) (datagram, bool) {
	if len(p) < ipv4HeaderLen || p[0]>>4 != 4 {
		return datagram{}, false
	}
	headerLen := int(p[0]&0xf) * 4
	if headerLen < ipv4HeaderLen || headerLen > len(p) {
		return datagram{}, false
	}
	return parseUDP(netip.AddrFrom4([4]byte(p[12:])), netip.AddrFrom4([4]byte(p[16:])), p[headerLen:])
}

func parseUDP6(p []byte) (datagram, bool) {
	if len(p) < neighbour.IPv6HeaderLen || p[0]>>4 != 6 || p[6] != unix.IPPROTO_UDP {
		return datagram{}, false
	}
	return parseUDP(netip.AddrFrom16([16]byte(p[8:])), netip.AddrFrom16([16]byte(p[24:])), p[neighbour.IPv6HeaderLen:])
}

func parseUDP(from, to netip.Addr, p []byte) (datagram, bool) {
	if len(p) < udpHeaderLen {
		return datagram{}, false
	}
	length := int(binary.BigEndian.Uint16(p[4:]))
	if length < udpHeaderLen || length > len(p) {
		return datagram{}, false
	}
	return datagram{
		from:    netip.AddrPortFrom(from, binary.BigEndian.Uint16(p)),
		to:      netip.AddrPortFrom(to, binary.BigEndian.Uint16(p[2:])),
		payload: p[udpHeaderLen:length],
	}, true
}

// packet returns the datagram as an IP packet, with finished checksums: clients
// that read it from a packet socket of their own check them.
func (d datagram) packet() []byte {
	length := udpHeaderLen + len(d.payload)
	from, to := d.from.Addr().AsSlice(), d.to.Addr().AsSlice()
	var p []byte
	if d.to.Addr().Is6() {
		p = neighbour.IPv6Header(d.from.Addr(), d.to.Addr(), spec.UDP, length)
	} else {
		p = append(make([]byte, 0, ipv4HeaderLen+length), 0x45, 0, 0, 0, 0, 0, 0, 0, 64, unix.IPPROTO_UDP, 0, 0)
		p = append(append(p, from...), to...)
		binary.BigEndian.PutUint16(p[2:], uint16(ipv4HeaderLen+length))
		binary.BigEndian.PutUint16(p[10:], checksum(0, p))
	}

	start := len(p)
	for _, field := range []uint16{d.from.Port(), d.to.Port(), uint16(length), 0} {
		p = binary.BigEndian.AppendUint16(p, field)
	}
	p = append(p, d.payload...)
	binary.BigEndian.PutUint16(p[start+6:], checksum(unix.IPPROTO_UDP+uint32(length), from, to, p[start:]))
	return p
}

// checksum is RFC 1071's. It is never zero, which in UDP means "none".
func checksum(sum uint32, parts ...[]byte) uint16 {
	for _, part := range parts {
		for ; len(part) >= 2; part = part[2:] {
			sum += uint32(binary.BigEndian.Uint16(part))
		}
		if len(part) == 1 {
			sum += uint32(part[0]) << 8
		}
	}
	return uint16(0xffff - sum%0xffff)
}
