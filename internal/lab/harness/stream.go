package harness

import (
	"fmt"
	"sync/atomic"
	"time"
)

// CountedStream is a steady UDP flow in which a lost datagram shows. TCP would hide it.
type CountedStream struct {
	sender         *Host
	stop           func() int
	sent, received atomic.Int64
}

// CountedStream starts a stream to an address that leads to a port of the receiver.
func (h *Host) CountedStream(address string, receiver *Host, port string) *CountedStream {
	h.T.Helper()
	in, err := receiver.ListenPacket("udp", port)
	Check(h.T, err)
	h.T.Cleanup(func() { in.Close() })
	out, err := h.Dial(Patiently(h.T), "udp", address)
	Check(h.T, err)
	h.T.Cleanup(func() { out.Close() })

	s := &CountedStream{sender: h}
	go func() {
		buffer := make([]byte, 32)
		for {
			if _, _, err := in.ReadFrom(buffer); err != nil {
				return
			}
			s.received.Add(1)
		}
	}()
	s.stop = h.Repeat(time.Millisecond, func() error {
		// A receiver that is short of CPU must not overflow, and pass for a lossy gateway.
		if s.sent.Load()-s.received.Load() >= 100 {
			return nil
		}
		s.sent.Add(1)
		_, err := out.Write([]byte("counted"))
		return err
	})
	s.GoesOn()
	return s
}

// GoesOn waits for some more datagrams to arrive.
func (s *CountedStream) GoesOn() {
	s.sender.T.Helper()
	enough := s.received.Load() + 10
	Eventually(s.sender.T, "the stream goes on", func() bool { return s.received.Load() >= enough })
}

// LostNothing ends the stream, and waits for every datagram that was sent.
func (s *CountedStream) LostNothing() {
	s.sender.T.Helper()
	s.GoesOn()
	s.stop()
	Eventually(s.sender.T, fmt.Sprint("all ", s.sent.Load(), " datagrams arrive"), func() bool { return s.received.Load() == s.sent.Load() })
}
