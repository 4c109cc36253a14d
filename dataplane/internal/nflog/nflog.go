// Package nflog receives the packets that nftables rules log.
package nflog

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/internal/spec"
)

// These are from linux/netfilter/nfnetlink_log.h.
const (
	msgConfig = 1

	configCommand = 1
	configMode    = 2
	configTimeout = 4
	commandBind   = 1
	modePacket    = 2

	attrInLink  = 4
	attrSender  = 8
	attrPayload = 9
	attrPrefix  = 10
)

const (
	// headerBytes of each packet are copied. No more is needed for its ports, unless it has long IPv6 extension headers.
	headerBytes = 128
	// flushAfter is how long the kernel may gather packets, in hundredths of a second.
	flushAfter = 2
)

// Packet is a logged one. Its ports are 0 if it has none, or they were not copied.
type Packet struct {
	Label               string
	In                  int      // the link
	Sender              spec.MAC // zero on a link without MACs
	Protocol            spec.Protocol
	Source, Destination netip.AddrPort
}

// Watch calls each with every packet of a group, which only one program can have.
func Watch(group uint16, each func(Packet)) (*nfnl.Feed, error) {
	mode := append(binary.BigEndian.AppendUint32(nil, headerBytes), modePacket, 0)
	bind := nfnl.Request{
		Subsystem: unix.NFNL_SUBSYS_ULOG, Type: msgConfig, Resource: group,
		Attrs: nfnl.Attrs{}.With(configCommand, []byte{commandBind}).With(configMode, mode).WithUint32(configTimeout, flushAfter),
	}
	return nfnl.Subscribe(nil, []nfnl.Request{bind}, func(_, _ uint8, attrs nfnl.Attrs) {
		p := Packet{Label: attrs.Get(attrPrefix).Text(), In: int(attrs.Get(attrInLink).Uint())}
		if hardware := attrs.Get(attrSender); len(hardware) >= 4+len(p.Sender) && int(hardware[:2].Uint()) == len(p.Sender) {
			p.Sender = spec.MAC(hardware[4:]) // after its length and padding
		}
		p.decode(attrs.Get(attrPayload))
		each(p)
	})
}

// decode takes whatever anybody has sent, cut short anywhere.
func (p *Packet) decode(packet []byte) {
	var source, destination netip.Addr
	var transport []byte
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		source, destination = netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:]))
		p.Protocol = spec.Protocol(packet[9])
		if isFirstFragment := binary.BigEndian.Uint16(packet[6:])&0x1fff == 0; isFirstFragment {
			transport = skip(packet, int(packet[0]&0xf)*4)
		}
	case len(packet) >= 40 && packet[0]>>4 == 6:
		source, destination = netip.AddrFrom16([16]byte(packet[8:])), netip.AddrFrom16([16]byte(packet[24:]))
		p.Protocol, transport = skipExtensions(packet[6], packet[40:])
	}

	var sourcePort, destinationPort uint16
	if len(transport) >= 4 && (p.Protocol == spec.TCP || p.Protocol == spec.UDP) {
		sourcePort, destinationPort = binary.BigEndian.Uint16(transport), binary.BigEndian.Uint16(transport[2:])
	}
	p.Source = netip.AddrPortFrom(source, sourcePort)
	p.Destination = netip.AddrPortFrom(destination, destinationPort)
}

// skipExtensions need not know fragments, which conntrack has put together.
func skipExtensions(next uint8, rest []byte) (spec.Protocol, []byte) {
	for len(rest) >= 2 && (next == unix.IPPROTO_HOPOPTS || next == unix.IPPROTO_ROUTING || next == unix.IPPROTO_DSTOPTS) {
		next = rest[0]
		rest = skip(rest, (int(rest[1])+1)*8)
	}
	return spec.Protocol(next), rest
}

func skip(b []byte, n int) []byte { return b[min(n, len(b)):] }
