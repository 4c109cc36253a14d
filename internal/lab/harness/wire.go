package harness

import (
	"bytes"
	"crypto/rand"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
)

func (h *Host) record(tap *lab.Tap) {
	for {
		frame, err := tap.Read(time.Time{})
		if errors.Is(err, syscall.ENETDOWN) { // some DHCP clients take the link down first
			continue
		}
		if err != nil {
			return
		}
		h.mu.Lock()
		h.frames = append(h.frames, frame)
		h.mu.Unlock()
	}
}

// Forget empties the host's record.
func (h *Host) Forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.frames = nil
}

// Seen returns the recorded frames, sent or received, that match.
func (h *Host) Seen(match func(lab.Frame) bool) []lab.Frame {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.frames), func(f lab.Frame) bool { return !match(f) })
}

// Sees waits for a frame that matches, and returns the latest.
func (h *Host) Sees(what string, match func(lab.Frame) bool) lab.Frame {
	h.T.Helper()
	var frames []lab.Frame
	Eventually(h.T, "the host sees "+what, func() bool {
		frames = h.Seen(match)
		return len(frames) > 0
	})
	return frames[len(frames)-1]
}

// Probe is one packet that can be recognised after any translation.
type Probe struct{ lab.Packet }

// Is reports whether a frame carries the probe.
func (p Probe) Is(f lab.Frame) bool {
	return f.Protocol == p.Protocol && bytes.Equal(f.Payload, p.Payload)
}

var probesSent atomic.Uint32

// Send sends the first packet of a new flow.
func (h *Host) Send(protocol lab.Protocol, to string) Probe {
	h.T.Helper()
	return h.SendFrom(h.addressesLike(netip.MustParseAddrPort(to).Addr())[0], protocol, to)
}

// SendFrom is Send with a source address that need not be the host's.
func (h *Host) SendFrom(from string, protocol lab.Protocol, to string) Probe {
	h.T.Helper()
	port := uint16(10_000 + probesSent.Add(1)%20_000) // below the ports that sockets get
	return h.SendPacket(lab.Packet{
		Protocol: protocol, Flags: lab.SYN,
		From: netip.AddrPortFrom(IP(from), port), To: netip.MustParseAddrPort(to),
	})
}

// SendPacket returns once the packet is on the wire, so that probes keep their order.
func (h *Host) SendPacket(packet lab.Packet) Probe {
	h.T.Helper()
	packet.Payload = []byte(rand.Text())
	p := Probe{packet}
	Check(h.T, h.Namespace.Send(packet))
	h.Receives(p)
	return p
}

// Receives waits for a probe, and returns it as it arrived.
func (h *Host) Receives(p Probe) lab.Packet {
	h.T.Helper()
	return h.Sees(p.String(), p.Is).Packet
}

// ReceivesOnly asserts that the forbidden probes did not arrive. The control is
// sent after them, so its arrival shows that they had a path, and time.
func (h *Host) ReceivesOnly(control Probe, forbidden ...Probe) {
	h.T.Helper()
	for _, p := range forbidden {
		h.NeverSaw("the forbidden "+p.String(), p.Is, control)
	}
}

// NeverSaw asserts that no frame matched before the control arrived.
func (h *Host) NeverSaw(what string, match func(lab.Frame) bool, control Probe) {
	h.T.Helper()
	h.Receives(control)
	if frames := h.Seen(match); len(frames) > 0 {
		h.T.Errorf("the host saw %s: %v", what, frames[0].Packet)
	}
}

// FromPrivateAddress matches the frames that must never be seen outside.
func FromPrivateAddress(f lab.Frame) bool {
	return f.From.Addr().IsPrivate()
}

// ControlToA sends a probe that SSHToA lets in.
func (h *Host) ControlToA() Probe { return h.Send(UDP, "203.0.113.10:2023") }

// ControlToB sends a probe that SSHToB lets in.
func (h *Host) ControlToB() Probe { return h.Send(UDP, "203.0.113.10:2024") }

// ControlOutward sends a probe to the peer outside.
func (h *Host) ControlOutward() Probe { return h.Send(UDP, "198.51.100.7:9") }
