package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/mdlayher/ethernet"
)

const retransmitInterval = time.Second

// DHCPConn sends whatever DHCP messages a script asks for, in any order, and
// configures nothing. It is for one goroutine at a time.
type DHCPConn struct {
	tap       *Tap
	serverMAC net.HardwareAddr // broadcast while no server answers
}

// DHCP opens a DHCPConn on the host's link.
func (h *Host) DHCP() (*DHCPConn, error) {
	tap, err := h.Tap()
	if err != nil {
		return nil, err
	}
	return &DHCPConn{tap: tap, serverMAC: ethernet.Broadcast}, nil
}

// Close releases the socket, but no lease.
func (c *DHCPConn) Close() error {
	return c.tap.Close()
}

// Send sends m once, for the host itself unless m names another MAC. A message
// with a giaddr leaves as a relay agent would send it.
func (c *DHCPConn) Send(m Message) error {
	if m.ClientHWAddr == nil {
		m.ClientHWAddr = c.tap.mac
	}
	from := netip.AddrPortFrom(toAddr(m.ClientIPAddr), dhcpv4.ClientPort)
	if m.GatewayIPAddr != nil {
		from = netip.AddrPortFrom(toAddr(m.GatewayIPAddr), dhcpv4.ServerPort)
	}
	neighbour := c.serverMAC
	if m.To == broadcast {
		neighbour = ethernet.Broadcast
	}
	return c.tap.Write(neighbour, Packet{
		Protocol: UDP,
		From:     from,
		To:       netip.AddrPortFrom(m.To, dhcpv4.ServerPort),
		Payload:  m.ToBytes(),
	})
}

// Exchange sends m until it is answered or ctx ends.
func (c *DHCPConn) Exchange(ctx context.Context, m Message) (Reply, error) {
	for ctx.Err() == nil {
		if err := c.Send(m); err != nil {
			return Reply{}, err
		}
		reply, err := c.receive(m, time.Now().Add(retransmitInterval))
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return reply, err
		}
		c.serverMAC = ethernet.Broadcast // the server's address may have moved to another machine
	}
	return Reply{}, fmt.Errorf("no reply to DHCP %s: %w", m.MessageType(), ctx.Err())
}

func (c *DHCPConn) receive(m Message, deadline time.Time) (Reply, error) {
	for {
		frame, err := c.tap.Read(deadline)
		if err != nil {
			return Reply{}, err
		}
		if reply, ok := ParseReply(frame); ok && reply.answers(m) {
			c.serverMAC = frame.FromMAC
			return reply, nil
		}
	}
}

func (r Reply) answers(m Message) bool {
	// A retransmitted DISCOVER draws a second offer, whose xid the REQUEST shares.
	lateOffer := r.MessageType() == dhcpv4.MessageTypeOffer && m.MessageType() != dhcpv4.MessageTypeDiscover
	return r.TransactionID == m.TransactionID && !lateOffer
}
