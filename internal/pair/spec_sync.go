package pair

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/store"
	wire "github.com/gwagent/gwagent/proto/gwagent/pair/v1"
)

// Whichever agent is ahead sends its state, whatever the roles. After a fork the standby
// sends its own, which the active takes into its history, and is then ahead.

const (
	// maxSteps is how far a peer may lag before it is sent the whole state.
	maxSteps = 64
	// replicaPatience is how much longer than twice its own time a write waits for the peer.
	replicaPatience = 5 * time.Second
	// rolePatience is how long a call waits for a change of roles to end.
	rolePatience = 3 * time.Second

	resendPause = time.Second
)

// The errors of MayWrite. Nothing has changed, and the write may be repeated.
var (
	// ErrNoActive means that this member cannot store a write, and knows of none that can.
	ErrNoActive = errors.New("this gateway is not active, and cannot reach one that is")
	// ErrPeerMayHaveSpec means that a first spec has to wait.
	ErrPeerMayHaveSpec = errors.New("this gateway takes a first spec only once its peer has answered that it has none either")
)

// step is one write.
type step struct {
	before, after store.State
	delta         *spec.Delta
}

// Stored takes a state that no single write has led to: the one loaded at the start, or a whole one from the peer.
func (m *Member) Stored(state store.State) {
	var unfit error
	if state.Gateway != nil {
		unfit = spec.Unchanged(state.Gateway).CheckForPair(false)
	}
	m.update(func(*situation) {
		m.steps = nil
		m.setState(state, unfit)
	})
}

// Stepped takes a write that has been stored, be it this agent's or the peer's.
func (m *Member) Stepped(before, after store.State, delta *spec.Delta) {
	unfit := m.CheckSpec(delta)
	m.update(func(s *situation) {
		if s.isReachable {
			m.steps = append(m.stepsFrom(s.peer.lineage), step{before, after, delta})
		}
		m.setState(after, unfit)
	})
}

func (m *Member) setState(state store.State, unfit error) {
	m.state = state
	m.now.lineage = state.Lineage
	m.now.unfitSpec = unfit
	m.now.refusal = ""
	m.now.confirmBy = state.ConfirmBy
	m.now.takeDeadline()
}

// stepsFrom returns the steps that follow a lineage, or nil if they are not all there or are too many.
func (m *Member) stepsFrom(from store.Lineage) []step {
	first := slices.IndexFunc(m.steps, func(s step) bool { return s.before.Equal(from) })
	if first < 0 || len(m.steps)-first > maxSteps {
		return nil
	}
	return slices.Clone(m.steps[first:])
}

// CheckSpec returns why a pair cannot serve what a write to the stored state leads to.
func (m *Member) CheckSpec(delta *spec.Delta) error {
	s, _ := m.look()
	return delta.CheckForPair(s.unfitSpec == nil)
}

// ConfirmBy returns the deadline of an unconfirmed state, or zero if neither agent knows it.
func (m *Member) ConfirmBy() time.Time {
	s, _ := m.look()
	return s.confirmBy
}

// MayWrite returns why this member cannot store a write now.
func (m *Member) MayWrite() error {
	s, _ := m.look()
	return s.mayWrite()
}

func (s situation) mayWrite() error {
	switch {
	case s.lineage.Generation == 0 && !s.mayStartEmpty() && !s.peer.isActive:
		return ErrPeerMayHaveSpec
	case s.phase != active || s.isBehind() || s.lineage.Generation == 0 && !s.mayStartEmpty():
		return ErrNoActive
	default:
		return nil
	}
}

// Active returns the connection to pass a call on to, or nil if it is for this agent.
func (m *Member) Active(ctx context.Context) (grpc.ClientConnInterface, error) {
	peerIsActive := func(s situation) bool { return s.phase == standby && s.isReachable && s.peer.isActive }
	s, _ := m.awaitWithin(ctx, rolePatience, func(s situation) bool { return s.mayWrite() == nil || peerIsActive(s) })
	if to := m.connection(); peerIsActive(s) && to != nil {
		return to.ClientConn, nil
	}
	return nil, s.mayWrite()
}

// Replicated waits for the peer to store a state, unless that is not to be expected. took is how long this agent needed.
func (m *Member) Replicated(ctx context.Context, written store.Lineage, took time.Duration) bool {
	hasIt := func(s situation) bool { return s.isReachable && s.peer.lineage.Contains(written) }
	isHopeless := func(s situation) bool {
		return !s.isReachable || s.isStalled || s.peer.refusal != "" || s.unfitSpec != nil || s.peer.lineage.ForksFrom(written)
	}
	s, inTime := m.awaitWithin(ctx, replicaPatience+2*took, func(s situation) bool { return hasIt(s) || isHopeless(s) })
	if !inTime && ctx.Err() == nil {
		m.update(func(s *situation) { s.isStalled = true })
	}
	return hasIt(s)
}

func (s situation) hasSpecToSend() bool {
	hasForked := s.phase == standby && s.peer.isActive && !s.peer.lineage.Unconfirmed && s.lineage.ForksFrom(s.peer.lineage)
	return s.isReachable && (s.unfitSpec == nil && s.lineage.Supersedes(s.peer.lineage) || hasForked)
}

func (m *Member) sendSpec(ctx context.Context) {
	for {
		s, ok := m.await(ctx, situation.hasSpecToSend)
		if !ok {
			return
		}
		progressed := m.putSpec(s)
		if !progressed {
			m.awaitWithin(ctx, resendPause, func(later situation) bool { return later.peer.session != s.peer.session })
		}
	}
}

// putSpec sends the state, and reports whether the peer's lineage has changed. A refusal's cause comes in the peer's reports.
func (m *Member) putSpec(s situation) bool {
	m.mu.Lock()
	to := m.link
	state := m.state
	steps := m.stepsFrom(s.peer.lineage)
	m.mu.Unlock()
	if to == nil {
		return false
	}
	if s.peer.refusal != "" { // the fault may be in what it has
		steps = nil
	}
	var base *wire.Lineage
	if steps != nil {
		base = encodeLineage(s.peer.lineage)
	}
	records, err := recordsOf(state, steps)
	if err != nil {
		return false
	}

	stream, err := wire.NewPairServiceClient(to).PutSpec(to.ctx)
	if err != nil {
		return false
	}
	reply, err := sendAll(stream, records, func(part []*wire.Record) *wire.PutSpecRequest {
		return &wire.PutSpecRequest{Records: part, Format: store.Format, Base: base}
	})
	if err != nil {
		return false
	}
	theirs := decodeLineage(reply.GetLineage())
	m.update(func(now *situation) {
		if m.link == to && theirs.Supersedes(now.peer.lineage) {
			now.peer.lineage = theirs
			m.steps = m.stepsFrom(theirs)
		}
	})
	return !theirs.Equal(s.peer.lineage)
}

// recordsOf returns the records of the steps or, without any, of the whole state.
func recordsOf(state store.State, steps []step) (records []boltfile.Record, err error) {
	if steps == nil {
		return state.Records()
	}
	for _, s := range steps {
		changed, err := s.after.RecordsSince(s.before, s.delta)
		if err != nil {
			return nil, err
		}
		records = append(records, changed...)
	}
	return records, nil
}
