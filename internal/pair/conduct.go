package pair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	// lookInterval is how often the role is reviewed for what only time changes.
	lookInterval = 50 * time.Millisecond
	// askInterval spaces out the questions by ARP.
	askInterval = 400 * time.Millisecond
	// yieldPatience bounds each step of a handover, while this member still serves.
	yieldPatience = 3 * time.Second
	// replyTime lets the reply to Handover leave before its address does.
	replyTime = 100 * time.Millisecond
)

// The errors of Handover.
var (
	// ErrNotActive means that there is no role to give away.
	ErrNotActive = errors.New("this gateway is not the active of a pair")
	// ErrNoStandby means that a handover would lose something.
	ErrNoStandby = errors.New("the peer cannot take over")
)

// conduct carries the decisions out, one at a time.
func (m *Member) conduct(ctx context.Context) {
	tick := time.NewTicker(lookInterval)
	defer tick.Stop()
	var nextQuestion time.Time
	for ctx.Err() == nil {
		s, changed := m.look()
		d := s.decide()
		if d.move == promoteIfAlone || d.move == demoteIfReplaced {
			if s.time.Before(nextQuestion) {
				d.move = stay
			} else {
				d.move = m.askForRival(s, d.move)
				nextQuestion = time.Now().Add(askInterval)
			}
		}
		switch d.move {
		case promote:
			m.promote(ctx, d.why)
		case yield:
			m.yield(ctx, d.why)
		case demote:
			m.demote(ctx, d.why)
		default:
			select {
			case <-changed:
			case <-tick.C:
			case <-ctx.Done():
			}
		}
	}
}

// askForRival settles a move that depends on who answers for the floating addresses.
// Once the peer is known, only its answers count, since a cloud's router may answer for any address.
func (m *Member) askForRival(s situation, conditional move) move {
	m.mu.Lock()
	kernel := m.kernel
	m.mu.Unlock()
	if kernel == nil {
		return stay
	}
	isKnown := len(s.peer.macs) > 0
	asked, answered := kernel.AskForRival(func(mac spec.MAC) bool { return !isKnown || slices.Contains(s.peer.macs, mac) })
	if now, _ := m.look(); now.decide().move != conditional {
		return stay
	}

	if conditional == demoteIfReplaced {
		if answered > 0 || s.lacksAll {
			return demote
		}
		return stay
	}
	servesAsMuch := answered > 0 && (!isKnown || answered == asked)
	if !servesAsMuch {
		return promote
	}
	m.update(func(s *situation) { s.blockedAt = s.time })
	return stay
}

// promote commits the flows before it takes the addresses. The other way round, the first packet of each connection would reset it.
func (m *Member) promote(ctx context.Context, why string) {
	began := time.Now()
	m.tellConntrackd(ctx, commitFlows)
	m.update(func(s *situation) { s.enter(promoting, s.time) })
	if err := m.Gateway.FollowRole(ctx); err != nil {
		return
	}
	m.update(func(s *situation) {
		s.enter(active, s.time)
		s.announcements++
	})
	m.Log.Info("now active, because "+why, "took", time.Since(began).Round(time.Millisecond))
	m.tellConntrackd(ctx, flushCaches, readKernel, sendAllFlows)
}

// yield gives the addresses up only once the peer has everything and is elected, so a failure loses nothing.
func (m *Member) yield(ctx context.Context, why string) {
	m.update(func(s *situation) { s.enter(yielding, s.time) })
	if err := m.prepareToYield(ctx); err != nil {
		m.Log.Warn("staying active", "error", err)
		m.update(func(s *situation) {
			s.phase = active
			s.yieldsVote = false
			s.handover = false
		})
		m.awaitWithin(ctx, electionTime, func(s situation) bool { return s.decide().move == demote })
		return
	}
	m.demote(ctx, why)
}

func (m *Member) prepareToYield(ctx context.Context) error {
	writing, cancel := context.WithTimeout(ctx, yieldPatience)
	defer cancel()
	if err := m.Gateway.FinishWrites(writing); err != nil {
		return fmt.Errorf("a write is under way: %w", err)
	}
	m.update(func(s *situation) { s.yieldsVote = true })
	isPrepared := func(s situation) bool {
		hasSpec := s.peer.lineage.Contains(s.lineage) || s.isBehind()
		return s.isReachable && hasSpec && s.peer.isElected
	}
	s, _ := m.awaitWithin(ctx, yieldPatience, func(s situation) bool { return isPrepared(s) || !s.isReachable || s.fence.HasLapsed })
	if !isPrepared(s) {
		return errors.New("the peer has not come forward")
	}
	// Under a steady load some leases are always in transit. The peer learns those when their hosts renew.
	m.awaitWithin(ctx, replyTime, func(s situation) bool { return s.leasesBehind == 0 })
	return nil
}

func (m *Member) demote(ctx context.Context, why string) {
	m.update(func(s *situation) { s.enter(demoting, s.time) })
	// If the loop is stuck, fenced addresses expire within this time, and the peer probes by ARP for any others.
	passing, cancel := context.WithTimeout(ctx, dataplane.FenceTime)
	defer cancel()
	_ = m.Gateway.FollowRole(passing)
	m.Fence.Reset()
	m.update(func(s *situation) {
		s.enter(standby, s.time)
		s.fence = m.Fence.State()
	})
	m.Log.Info("now standby, because " + why)
	m.tellConntrackd(ctx, purgeKernel, askForFlows)
}

// Handover has the active yield, a moment after it returns.
func (m *Member) Handover() error {
	s, _ := m.look()
	if s.phase != active && s.phase != yielding {
		return ErrNotActive
	}
	if !s.hasFitStandby() {
		return fmt.Errorf("%w: %s", ErrNoStandby, s.whyNoStandby())
	}
	time.AfterFunc(replyTime, func() {
		m.update(func(later *situation) { later.handover = later.session == s.session })
	})
	return nil
}

// Leave prepares a stop. An active hands over if it can, and otherwise keeps its addresses for good.
func (m *Member) Leave(ctx context.Context) {
	m.update(func(s *situation) {
		s.isLeaving = true
		s.handover = s.hasFitStandby()
	})
	m.awaitWithin(ctx, 3*yieldPatience, func(s situation) bool {
		if s.phase == standby { // conntrackd and the peer's reports are needed until that has taken over
			return !s.isReachable || s.peer.isActive || !s.peer.isElected
		}
		return s.phase == active && !s.handover && !s.fence.IsUp
	})
	if s, _ := m.look(); s.phase == active && s.isReachable {
		pause(ctx, 2*reportInterval) // for the peer to hear that the addresses stay
	}
	m.finishHook(ctx)
}
