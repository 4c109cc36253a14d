package lab

import (
	"context"
	"net"
	"sync"
	"time"
)

const (
	echoInterval = 5 * time.Millisecond
	// echoesToSettle in a row show that a connection works.
	echoesToSettle = 40
)

// Echoes keeps a TCP connection to a service busy, and times the silences between its answers.
type Echoes struct {
	heard chan struct{}
	ended chan struct{}
	err   error

	mu      sync.Mutex
	longest time.Duration
}

// StartEchoes takes a connection that has had its Answer, and closes it when ctx ends.
func StartEchoes(ctx context.Context, conn net.Conn) *Echoes {
	e := &Echoes{heard: make(chan struct{}), ended: make(chan struct{})}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	go func() {
		e.err = e.run(conn)
		close(e.ended)
	}()
	return e
}

func (e *Echoes) run(conn net.Conn) error {
	message := []byte{0}
	for {
		began := time.Now()
		time.Sleep(echoInterval)
		if _, err := conn.Write(message); err != nil {
			return err
		}
		if _, err := conn.Read(message); err != nil {
			return err
		}
		e.mu.Lock()
		e.longest = max(e.longest, time.Since(began))
		e.mu.Unlock()
		select {
		case e.heard <- struct{}{}:
		default:
		}
	}
}

// LongestSilence waits until answers come steadily, and returns the longest wait for one since its last call.
func (e *Echoes) LongestSilence(ctx context.Context) (time.Duration, error) {
	for range echoesToSettle {
		select {
		case <-e.heard:
		case <-e.ended:
			return 0, e.err
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	longest := e.longest
	e.longest = 0
	return longest, nil
}
