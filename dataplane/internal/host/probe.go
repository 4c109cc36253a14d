package host

import (
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/packet"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	probeAttempts = 2
	probeTimeout  = 500 * time.Millisecond
)

// Answers reports whether a machine on the link answers ARP or neighbour discovery for an address.
// It asks the link itself, since the kernel's cache can be a minute old. Any goroutine may call it.
func Answers(link plan.Link, gateway, addr netip.Addr) bool {
	return Question{Link: link, From: gateway, Target: addr, Timeout: probeTimeout}.Ask(func(spec.MAC) bool { return true })
}

// Question asks who has an address.
type Question struct {
	Link         plan.Link
	From, Target netip.Addr
	Timeout      time.Duration // of each attempt
}

// Ask sends the question, and reports whether it is answered. It ignores an answer from a MAC for which counts is false.
func (q Question) Ask(counts func(spec.MAC) bool) (answered bool) {
	frame, err := neighbour.Ask(q.Link.MAC, q.From, q.Target)
	if err != nil {
		return false
	}
	conn, err := packet.Listen(&net.Interface{Index: int(q.Link.Index)}, packet.Datagram, int(frame.EtherType), nil)
	if err != nil {
		return false
	}
	defer conn.Close()

	for range probeAttempts {
		if err := q.attempt(conn, frame, counts); err == nil {
			return true
		}
	}
	return false
}

// attempt sends the frame once, and returns nil when it is answered.
func (q Question) attempt(conn *packet.Conn, frame neighbour.Frame, counts func(spec.MAC) bool) error {
	if err := conn.SetDeadline(time.Now().Add(q.Timeout)); err != nil {
		return err
	}
	if _, err := conn.WriteTo(frame.Payload, &packet.Addr{HardwareAddr: frame.To[:]}); err != nil {
		return err
	}
	buffer := make([]byte, 256)
	for {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return err
		}
		var sender spec.MAC
		copy(sender[:], from.(*packet.Addr).HardwareAddr)
		if neighbour.ReadClaim(frame.EtherType, buffer[:n]).InUse() == q.Target && counts(sender) {
			return nil
		}
	}
}
