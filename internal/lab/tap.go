package lab

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ethernet"
	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
)

// snapLen is how much of each frame a Tap keeps.
const snapLen = 1514

// Frame is an Ethernet frame that carries either ARP or an IP packet.
type Frame struct {
	FromMAC, ToMAC net.HardwareAddr
	ARP            *arp.Packet
	Packet
}

// Broadcast reports whether the frame is addressed to every host on its link.
func (f Frame) Broadcast() bool {
	return bytes.Equal(f.ToMAC, ethernet.Broadcast)
}

// Tap sees the frames that a host sends and receives, and sends its own. It
// works whether or not the host has an address.
type Tap struct {
	conn *packet.Conn
	mac  net.HardwareAddr
}

// Tap opens a tap on the host's link.
func (h *Host) Tap() (*Tap, error) {
	t := &Tap{mac: h.MAC}
	err := h.Do(func() error {
		link, err := net.InterfaceByName(HostLink)
		if err != nil {
			return err
		}
		t.conn, err = packet.Listen(link, packet.Raw, unix.ETH_P_ALL, nil)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open a tap: %w", err)
	}
	return t, nil
}

// Close ends any Read.
func (t *Tap) Close() error {
	return t.conn.Close()
}

// Read waits for the next frame until the deadline, or for ever if that is zero.
func (t *Tap) Read(deadline time.Time) (Frame, error) {
	if err := t.conn.SetReadDeadline(deadline); err != nil {
		return Frame{}, err
	}
	buffer := make([]byte, snapLen)
	for {
		n, _, err := t.conn.ReadFrom(buffer)
		if err != nil {
			return Frame{}, err
		}
		if f, ok := ParseFrame(buffer[:n]); ok {
			return f, nil
		}
	}
}

// ParseFrame reads an Ethernet frame, and reports whether it is ARP or IP. The payload may share b's memory.
func ParseFrame(b []byte) (Frame, bool) {
	var e ethernet.Frame
	if e.UnmarshalBinary(b) != nil {
		return Frame{}, false
	}
	f := Frame{FromMAC: e.Source, ToMAC: e.Destination}
	switch e.EtherType {
	case ethernet.EtherTypeIPv4, ethernet.EtherTypeIPv6:
		f.Packet = parsePacket(e.Payload)
		return f, true
	case ethernet.EtherTypeARP:
		f.ARP = new(arp.Packet)
		return f, f.ARP.UnmarshalBinary(e.Payload) == nil
	default:
		return f, false
	}
}

// Write sends p to a neighbour, past the host's own addresses and routes.
func (t *Tap) Write(to net.HardwareAddr, p Packet) error {
	e := ethernet.Frame{Source: t.mac, Destination: to, EtherType: ethernet.EtherTypeIPv4, Payload: p.Marshal()}
	if p.To.Addr().Is6() {
		e.EtherType = ethernet.EtherTypeIPv6
	}
	return t.writeFrame(e)
}

// WriteARP sends an ARP packet in which the host says that it has the sender's address, whatever that is.
func (t *Tap) WriteARP(to net.HardwareAddr, operation arp.Operation, sender, target netip.Addr) error {
	p, err := arp.NewPacket(operation, t.mac, sender, to, target)
	if err != nil {
		return err
	}
	payload, err := p.MarshalBinary()
	if err != nil {
		return err
	}
	return t.writeFrame(ethernet.Frame{Source: t.mac, Destination: to, EtherType: ethernet.EtherTypeARP, Payload: payload})
}

func (t *Tap) writeFrame(e ethernet.Frame) error {
	b, err := e.MarshalBinary()
	if err != nil {
		return err
	}
	_, err = t.conn.WriteTo(b, &packet.Addr{HardwareAddr: e.Destination})
	return err
}

// Send sends p along the namespace's routes, whatever source it claims.
func (n *Namespace) Send(p Packet) error {
	network := "ip4:"
	if p.To.Addr().Is6() {
		network = "ip6:"
	}
	conn, err := n.ListenPacket(fmt.Sprint(network, unix.IPPROTO_RAW), "")
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.WriteTo(p.Marshal(), &net.IPAddr{IP: p.To.Addr().AsSlice()})
	return err
}
