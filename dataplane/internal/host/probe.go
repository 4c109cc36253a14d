package host

import (
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/packet"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/internal/neighbour"
)

const (
	probeAttempts = 2
	probeTimeout  = 500 * time.Millisecond
)

// Answers reports whether a machine on the link answers ARP or neighbour discovery for an address.
// It asks the link itself, since the kernel's cache can be a minute old. Any goroutine may call it.
func Answers(link plan.Link, gateway, addr netip.Addr) bool {
	question, err := neighbour.Ask(link.MAC, gateway, addr)
	if err != nil {
		return false
	}
	conn, err := packet.Listen(&net.Interface{Index: int(link.Index)}, packet.Datagram, int(question.EtherType), nil)
	if err != nil {
		return false
	}
	defer conn.Close()

	for range probeAttempts {
		if ask(conn, question, addr) == nil {
			return true
		}
	}
	return false
}

// ask sends the question once, and returns nil when someone claims addr.
func ask(conn *packet.Conn, question neighbour.Frame, addr netip.Addr) error {
	if err := conn.SetDeadline(time.Now().Add(probeTimeout)); err != nil {
		return err
	}
	if _, err := conn.WriteTo(question.Payload, &packet.Addr{HardwareAddr: question.To[:]}); err != nil {
		return err
	}
	buffer := make([]byte, 256)
	for {
		n, _, err := conn.ReadFrom(buffer)
		if err != nil || neighbour.ReadClaim(question.EtherType, buffer[:n]).InUse() == addr {
			return err
		}
	}
}
