package dhcpd

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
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
	p := make([]byte, ipv4HeaderLen+udpHeaderLen, ipv4HeaderLen+length)
	p[0], p[8], p[9] = 0x45, 64, unix.IPPROTO_UDP
	binary.BigEndian.PutUint16(p[2:], uint16(ipv4HeaderLen+length))
	copy(p[12:], d.from.Addr().AsSlice())
	copy(p[16:], d.to.Addr().AsSlice())
	binary.BigEndian.PutUint16(p[10:], checksum(0, p[:ipv4HeaderLen]))

	p = append(p, d.payload...)
	udp := p[ipv4HeaderLen:]
	binary.BigEndian.PutUint16(udp, d.from.Port())
	binary.BigEndian.PutUint16(udp[2:], d.to.Port())
	binary.BigEndian.PutUint16(udp[4:], uint16(length))
	binary.BigEndian.PutUint16(udp[6:], checksum(unix.IPPROTO_UDP+uint32(length), p[12:ipv4HeaderLen], udp))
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
