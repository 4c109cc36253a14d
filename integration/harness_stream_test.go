package integration

import (
	"fmt"
	"sync/atomic"
	"time"
)

// countedStream is a steady UDP flow in which a lost datagram shows. TCP would hide it.
type countedStream struct {
	sender         *host
	stop           func() int
	sent, received atomic.Int64
}

// countedStream starts one, to an address that leads to a port of the receiver.
func (h *host) countedStream(address string, receiver *host, port string) *countedStream {
	h.t.Helper()
	in, err := receiver.ListenPacket("udp", port)
	check(h.t, err)
	h.t.Cleanup(func() { in.Close() })
	out, err := h.Dial(patiently(h.t), "udp", address)
	check(h.t, err)
	h.t.Cleanup(func() { out.Close() })

	s := &countedStream{sender: h}
	go func() {
		for buffer := make([]byte, 32); ; s.received.Add(1) {
			if _, _, err := in.ReadFrom(buffer); err != nil {
				return
			}
		}
	}()
	s.stop = h.repeat(time.Millisecond, func() error {
		// A receiver that is short of CPU must not overflow, and pass for a lossy gateway.
		if s.sent.Load()-s.received.Load() >= 100 {
			return nil
		}
		s.sent.Add(1)
		_, err := out.Write([]byte("counted"))
		return err
	})
	s.goesOn()
	return s
}

// goesOn waits for some more datagrams to arrive.
func (s *countedStream) goesOn() {
	s.sender.t.Helper()
	enough := s.received.Load() + 10
	eventually(s.sender.t, "the stream goes on", func() bool { return s.received.Load() >= enough })
}

// lostNothing ends the stream, and waits for every datagram that was sent.
func (s *countedStream) lostNothing() {
	s.sender.t.Helper()
	s.goesOn()
	s.stop()
	eventually(s.sender.t, fmt.Sprint("all ", s.sent.Load(), " datagrams arrive"), func() bool { return s.received.Load() == s.sent.Load() })
}
