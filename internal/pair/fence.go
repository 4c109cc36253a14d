package pair

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	renewInterval = 500 * time.Millisecond
	// stuckTime is how long the loop may go without progress. One step of a huge spec can take 20 s.
	stuckTime = 30 * time.Second
)

// announcePauses lie between the announcements. They outlast the addresses of a peer whose agent has died.
var announcePauses = []time.Duration{0, 100 * time.Millisecond, 400 * time.Millisecond, time.Second, time.Second, time.Second, 2 * time.Second}

// progress is when the loop last showed that it is not stuck.
type progress struct{ last atomic.Pointer[time.Time] }

// Progress says that the loop is idle, or gets on with a pass.
func (m *Member) Progress() { m.progress.last.Store(new(time.Now())) }

// wantsFence reports whether the addresses are to expire. With no standby to take them, that would only turn a restart into an outage.
func (s situation) wantsFence() bool {
	mayStillBeTrusted := s.fence.IsUp && !s.isReachable && !s.hasLasted(s.heard, 2*fenceTrust)
	staysForGood := s.isLeaving && s.phase == active && !s.handover
	return (s.hasFitStandby() || mayStillBeTrusted) && !staysForGood
}

// keepAlive renews the addresses, and tells keepalived that the agent is well, for as long as it is.
func (m *Member) keepAlive(ctx context.Context) {
	for ctx.Err() == nil {
		s, _ := m.look()
		isWell := time.Since(*m.progress.last.Load()) < stuckTime
		if isWell {
			m.reassureWatchdog()
		}
		if isWell && s.phase != demoting {
			m.Fence.Renew(s.wantsFence())
		}
		m.update(func(s *situation) { s.fence = m.Fence.State() })
		m.awaitWithin(ctx, renewInterval, func(later situation) bool { return later.wantsFence() != s.wantsFence() })
	}
}

// announce repeats the announcement of the addresses, whenever the neighbours may have learnt another MAC for them.
func (m *Member) announce(ctx context.Context) {
	done := 0
	isDue := func(s situation) bool { return s.announcements != done }
	for {
		s, ok := m.await(ctx, isDue)
		if !ok {
			return
		}
		done = s.announcements
		for _, wait := range announcePauses {
			s, startsAgain := m.awaitWithin(ctx, wait, isDue)
			if startsAgain || s.phase != active {
				break
			}
			m.Fence.Announce()
		}
	}
}
