package dhcpd

import (
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/spec"
)

// Where the fields are in a DHCPv4 message (RFC 2131, section 2).
const (
	xidOffset     = 4
	flagsOffset   = 10
	ciaddrOffset  = 12
	yiaddrOffset  = 16
	siaddrOffset  = 20
	giaddrOffset  = 24
	chaddrOffset  = 28
	fileOffset    = 108
	cookieOffset  = 236
	optionsOffset = 240
)

const (
	magicCookie   = 0x63825363
	flagBroadcast = 0x8000
	// minPayload is BOOTP's fixed size, below which some relays and clients drop a message (RFC 1542, section 2.1).
	minPayload = 300
)

// message4 is a DHCPv4 message from the server, written straight into its bytes.
// The library's map of options would take a fifth of a renewal's time.
type message4 struct {
	kind    dhcpv4.MessageType
	server  netip.Addr
	payload []byte
}

func newMessage4(server netip.Addr, kind dhcpv4.MessageType, mac spec.MAC, xid uint32) *message4 {
	const usualSize = 352
	m := &message4{kind, server, make([]byte, optionsOffset, usualSize)}
	copy(m.payload, []byte{byte(dhcpv4.OpcodeBootReply), byte(iana.HWTypeEthernet), byte(len(mac))})
	binary.BigEndian.PutUint32(m.payload[xidOffset:], xid)
	copy(m.payload[chaddrOffset:], mac[:])
	binary.BigEndian.PutUint32(m.payload[cookieOffset:], magicCookie)
	m.add(dhcpv4.OptionDHCPMessageType, []byte{byte(kind)})
	m.add(dhcpv4.OptionServerIdentifier, server.AsSlice())
	return m
}

// setAddress leaves the field zero for an unset address.
func (m *message4) setAddress(offset int, addr netip.Addr) { copy(m.payload[offset:], addr.AsSlice()) }

func (m *message4) setFlags(flags uint16) { binary.BigEndian.PutUint16(m.payload[flagsOffset:], flags) }

// add splits a long option into parts (RFC 3396).
func (m *message4) add(code dhcpv4.OptionCode, value []byte) {
	if len(value) == 0 {
		m.payload = append(m.payload, code.Code(), 0)
	}
	for part := range slices.Chunk(value, math.MaxUint8) {
		m.payload = append(m.payload, code.Code(), byte(len(part)))
		m.payload = append(m.payload, part...)
	}
}

func (m *message4) addTime(code dhcpv4.OptionCode, d time.Duration) {
	var seconds [4]byte
	binary.BigEndian.PutUint32(seconds[:], uint32(d/time.Second))
	m.add(code, seconds[:])
}

// end adds the End option, and pads the message to minPayload.
func (m *message4) end() {
	m.payload = append(m.payload, dhcpv4.OptionEnd.Code())
	m.payload = append(m.payload, make([]byte, max(0, minPayload-len(m.payload)))...)
}

func (m *message4) toClient(mac spec.MAC, addr netip.Addr) frame {
	return m.to(mac, netip.AddrPortFrom(addr, wire.ClientPort4))
}

func (m *message4) toRelay(mac spec.MAC, addr netip.Addr) frame {
	return m.to(mac, netip.AddrPortFrom(addr, wire.ServerPort4))
}

func (m *message4) to(mac spec.MAC, to netip.AddrPort) frame {
	from := netip.AddrPortFrom(m.server, wire.ServerPort4)
	return frame{uint8(m.kind), mac, wire.Datagram{From: from, To: to, Payload: m.payload}}
}
