package integration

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

func (h *host) record(tap *lab.Tap) {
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

// forget empties the host's record.
func (h *host) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.frames = nil
}

// seen returns the recorded frames, sent or received, that match.
func (h *host) seen(match func(lab.Frame) bool) []lab.Frame {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.frames), func(f lab.Frame) bool { return !match(f) })
}

// sees waits for a frame that matches, and returns the latest.
func (h *host) sees(what string, match func(lab.Frame) bool) lab.Frame {
	h.t.Helper()
	var frames []lab.Frame
	eventually(h.t, "the host sees "+what, func() bool {
		frames = h.seen(match)
		return len(frames) > 0
	})
	return frames[len(frames)-1]
}

// probe is one packet that can be recognised after any translation.
type probe struct{ lab.Packet }

func (p probe) is(f lab.Frame) bool {
	return f.Protocol == p.Protocol && bytes.Equal(f.Payload, p.Payload)
}

var probesSent atomic.Uint32

// send sends the first packet of a new flow.
func (h *host) send(protocol lab.Protocol, to string) probe {
	h.t.Helper()
	return h.sendFrom(h.addressesLike(netip.MustParseAddrPort(to).Addr())[0], protocol, to)
}

// sendFrom is send with a source address that need not be the host's.
func (h *host) sendFrom(from string, protocol lab.Protocol, to string) probe {
	h.t.Helper()
	port := uint16(10_000 + probesSent.Add(1)%20_000) // below the ports that sockets get
	return h.sendPacket(lab.Packet{
		Protocol: protocol, Flags: lab.SYN,
		From: netip.AddrPortFrom(ip(from), port), To: netip.MustParseAddrPort(to),
	})
}

// sendPacket returns once the packet is on the wire, so that probes keep their order.
func (h *host) sendPacket(packet lab.Packet) probe {
	h.t.Helper()
	packet.Payload = []byte(rand.Text())
	p := probe{packet}
	check(h.t, h.Send(packet))
	h.receives(p)
	return p
}

// receives waits for a probe, and returns it as it arrived.
func (h *host) receives(p probe) lab.Packet {
	h.t.Helper()
	return h.sees(p.String(), p.is).Packet
}

// receivesOnly asserts that the forbidden probes did not arrive. The control is
// sent after them, so its arrival shows that they had a path, and time.
func (h *host) receivesOnly(control probe, forbidden ...probe) {
	h.t.Helper()
	for _, p := range forbidden {
		h.neverSaw("the forbidden "+p.String(), p.is, control)
	}
}

// neverSaw asserts that no frame matched before the control arrived.
func (h *host) neverSaw(what string, match func(lab.Frame) bool, control probe) {
	h.t.Helper()
	h.receives(control)
	if frames := h.seen(match); len(frames) > 0 {
		h.t.Errorf("the host saw %s: %v", what, frames[0].Packet)
	}
}

func fromPrivateAddress(f lab.Frame) bool {
	return f.From.Addr().IsPrivate()
}
