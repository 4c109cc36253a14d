package dhcpd

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// The lines that clients can cause: for all of them, and for each, so that one cannot crowd the others out.
const (
	linesPerSecond, linesInBurst = 20, 200
	linesPerClientAndMinute      = 20
)

// announce logs an event, and reports the time of a move that is over.
func (s *Server) announce(e lease.Event) {
	if e.Arrived && e.Took > 0 {
		s.events.Moved(e.Took)
	}
	attrs := []any{"network", e.Network, "mac", e.MAC, "ip", e.Addr}
	if e.Kind == lease.Moved {
		attrs = append(attrs, "from", e.From, "took", e.Took.Round(time.Millisecond))
	}
	if r := s.Hosts().reservationOf(e.Host); r != nil {
		attrs = append(attrs, "reservation", r.Name)
	}

	followsAWrite := e.Took > 0 || e.Kind == lease.Reclaimed
	if !followsAWrite {
		allowed, leftOut := s.clientLog.allow(s.clock.now(), e.MAC)
		if !allowed {
			return
		}
		if leftOut > 0 {
			attrs = append(attrs, "lines_left_out", leftOut)
		}
	}
	s.log.Info(string(e.Kind), attrs...)
}

// clientLog decides which lines about clients are logged.
type clientLog struct {
	mu       sync.Mutex
	all      *rate.Limiter
	byClient map[spec.MAC]int // the lines that were allowed in this minute
	minute   time.Time        // when that began
	leftOut  int
}

func newClientLog() *clientLog {
	return &clientLog{all: rate.NewLimiter(linesPerSecond, linesInBurst), byClient: map[spec.MAC]int{}}
}

// allow also returns how many lines were left out since the last that it allowed.
func (c *clientLog) allow(now time.Time, client spec.MAC) (allowed bool, leftOut int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Sub(c.minute) >= time.Minute {
		c.minute = now
		clear(c.byClient)
	}
	allowed = c.byClient[client] < linesPerClientAndMinute && c.all.AllowN(now, 1)
	if !allowed {
		c.leftOut++
		return false, 0
	}
	c.byClient[client]++
	leftOut = c.leftOut
	c.leftOut = 0
	return true, leftOut
}
