package agent

import (
	"context"
	"errors"
	"fmt"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/status"
	"github.com/gwagent/gwagent/internal/store"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Errors that mean that nothing changed. So do spec.Violations, for an invalid spec.
var (
	// ErrStale means that a write expected another generation or another store.
	ErrStale = errors.New("the gateway is not in the expected state")
	// ErrNoSpec means that there is no spec to update or explain.
	ErrNoSpec = errors.New("the gateway has no spec yet; use Apply")
	// ErrUnreadable means that the stored spec cannot be read.
	ErrUnreadable = errors.New("the stored spec is unreadable; only Apply is accepted")
	// ErrMachine wraps the spec.Violations of a valid spec that does not fit this machine.
	ErrMachine = errors.New("the spec conflicts with this machine")
	// ErrStopped means that the agent is shutting down.
	ErrStopped = errors.New("the agent is stopping")
)

// Write is what Apply and Update have in common.
type Write struct {
	Caller             string
	Connection         Connection // zero for a caller on the Unix socket
	ValidateOnly       bool
	ExpectedGeneration *uint64
	StoreID            string
}

// Connection is the two ends of a caller's TCP connection.
type Connection = dataplane.Connection

// Result is the outcome of a write.
type Result struct {
	Generation uint64
	StoreID    string
	Changes    []*pb.Change
	Status     *pb.Status // nil if only validated
}

// Apply replaces the whole spec.
func (a *Agent) Apply(ctx context.Context, w Write, source *pb.Spec) (Result, error) {
	return a.write(ctx, w, func(current store.State) (*spec.Delta, error) {
		if current.Gateway == nil {
			return spec.Blank().Apply(source)
		}
		return current.Gateway.Apply(source)
	})
}

// Update adds, replaces and deletes single resources.
func (a *Agent) Update(ctx context.Context, w Write, upsert *pb.Spec, remove *pb.ResourceNames) (Result, error) {
	return a.write(ctx, w, func(current store.State) (*spec.Delta, error) {
		if err := needSpec(current); err != nil {
			return nil, err
		}
		return current.Gateway.Update(upsert, remove)
	})
}

func needSpec(s store.State) error {
	switch {
	case s.Unreadable != nil:
		return ErrUnreadable
	case s.Gateway == nil:
		return ErrNoSpec
	default:
		return nil
	}
}

// An edit checks a request against the current state, and returns what it changes.
type edit func(current store.State) (*spec.Delta, error)

// outcome is a write's result before its status is built, which needs no turn.
type outcome struct {
	Result
	changed  []spec.Resource
	snapshot *status.Snapshot // nil if only validated
}

// write waits for its turn. Senders on a channel are served in arrival order.
// Once begun, a write finishes whether or not its caller still waits.
func (a *Agent) write(ctx context.Context, w Write, edit edit) (Result, error) {
	select {
	case a.writeTurn <- struct{}{}:
	case <-ctx.Done():
		return Result{}, ctx.Err()
	case <-a.stopped:
		return Result{}, ErrStopped
	}
	o, err := a.writeInTurn(w, edit)
	<-a.writeTurn

	if err != nil && !w.ValidateOnly {
		logRefusal(a.Log, w.Caller, err)
	}
	if o.snapshot != nil {
		o.Status = a.viewOf(o.snapshot).Reply(o.changed)
	}
	return o.Result, err
}

func (a *Agent) writeInTurn(w Write, edit edit) (outcome, error) {
	state := a.current.Load().State
	delta, err := a.prepare(w, state, edit)
	if err != nil {
		return outcome{}, err
	}
	o := outcome{Result: Result{Generation: state.Generation, StoreID: state.StoreID}}
	o.Changes, o.changed = delta.Changes()
	if w.ValidateOnly {
		return o, nil
	}

	if len(delta.Edits) > 0 {
		leftBehind := delta.LeftBehind(state.LeftBehind, a.dhcp.Hosts().Leased)
		state = store.State{StoreID: state.StoreID, Generation: state.Generation + 1, Gateway: delta.New, LeftBehind: leftBehind}
		o.Generation = state.Generation
	}
	if err := a.save(state, delta); err != nil {
		return outcome{}, err
	}
	logWrite(a.Log, w.Caller, o.Result)
	a.onLoop(func() { o.snapshot = a.putInForce(state, delta) })
	return o, nil
}

// prepare makes every check of a write, and returns its delta with the pins chosen. It changes nothing.
func (a *Agent) prepare(w Write, current store.State, edit edit) (*spec.Delta, error) {
	if w.StoreID != "" && w.StoreID != current.StoreID {
		return nil, fmt.Errorf("%w: its store is %s, not %s", ErrStale, current.StoreID, spec.Quote(w.StoreID))
	}
	delta, err := edit(current)
	if err == nil && len(delta.Edits) == 0 {
		// Whatever generation it expects, so that the retry of a write whose reply was lost succeeds.
		return spec.Unchanged(current.Gateway), nil
	}
	if expected := w.ExpectedGeneration; expected != nil && *expected != current.Generation {
		return nil, fmt.Errorf("%w: it is at generation %d, not %d", ErrStale, current.Generation, *expected)
	}
	if err != nil {
		return nil, err
	}

	var conflicts spec.Violations
	a.onLoop(func() { conflicts, err = a.kernel.Check(delta) })
	if err != nil {
		return nil, err
	}
	pins, unpinned := a.dhcp.ChoosePins(delta)
	conflicts = append(conflicts, unpinned...)
	if len(conflicts) > 0 {
		return nil, fmt.Errorf("%w: %w", ErrMachine, conflicts)
	}
	delta = delta.WithPins(pins)
	return delta, a.checkCaller(w.Connection, delta.New)
}

// checkCaller refuses a gateway that would lock its own caller out.
func (a *Agent) checkCaller(connection Connection, g *spec.Gateway) (err error) {
	if !connection.From.IsValid() || !g.FiltersLocal() {
		return nil
	}
	var conflicts spec.Violations
	a.onLoop(func() { conflicts, err = a.kernel.CheckCaller(connection, g, a.dhcp.Hosts().Under(g)) })
	if len(conflicts) > 0 {
		return fmt.Errorf("%w: %w", ErrMachine, conflicts)
	}
	return err
}
