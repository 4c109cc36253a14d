package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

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
	// ErrUnconfirmed means that an earlier write awaits its confirmation.
	ErrUnconfirmed = errors.New("awaits its confirmation; confirm it or roll it back first")
	// ErrNothingToUndoTo means that a first spec asked for a confirmation.
	ErrNothingToUndoTo = errors.New("a first spec cannot have confirm_within, since there is none to go back to")
	// ErrUndone means that a confirmation came too late.
	ErrUndone = errors.New("was not confirmed in time, and has been undone")
	// ErrNoRevision means that a generation is not in the history.
	ErrNoRevision = store.ErrNoRevision
	// ErrStopped means that the agent is shutting down.
	ErrStopped = errors.New("the agent is stopping")
)

// Write is what Apply, Update and Rollback have in common.
type Write struct {
	Caller             string
	Connection         Connection // zero for a caller on the Unix socket
	Comment            string
	ValidateOnly       bool
	ExpectedGeneration *uint64
	StoreID            string
	ConfirmWithin      time.Duration // 0 if it needs no confirmation

	upsert            *pb.Spec // of an update
	rollsBackTo       uint64
	undoesUnconfirmed bool
}

// undoes reports whether the write takes back one that awaits its confirmation.
func (w Write) undoes(current store.State) bool {
	return current.Unconfirmed && w.rollsBackTo == current.Generation-1 && w.ConfirmWithin == 0
}

// Connection is the two ends of a caller's TCP connection.
type Connection = dataplane.Connection

// Result is the outcome of a write.
type Result struct {
	Generation uint64
	StoreID    string
	Changes    []*pb.Change
	Effects    []*pb.Effect
	Warnings   []*pb.Warning
	Status     *pb.Status // nil if only validated
	Replicated bool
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
func (a *Agent) Update(ctx context.Context, w Write, req *pb.UpdateRequest) (Result, error) {
	w.upsert = req.GetUpsert()
	return a.write(ctx, w, func(current store.State) (*spec.Delta, error) {
		if err := needSpec(current); err != nil {
			return nil, err
		}
		return current.Gateway.UpdateAsAsked(req)
	})
}

// Rollback makes an earlier generation the next one.
func (a *Agent) Rollback(ctx context.Context, w Write, generation uint64) (Result, error) {
	w.rollsBackTo = generation
	return a.write(ctx, w, func(current store.State) (*spec.Delta, error) {
		delta, err := deltaTo(current, generation)
		if err == nil && !w.undoes(current) {
			delta.KeepClaims()
		}
		return delta, err
	})
}

func deltaTo(current store.State, generation uint64) (*spec.Delta, error) {
	if err := needSpec(current); err != nil {
		return nil, err
	}
	earlier, err := current.GatewayAt(generation)
	if err != nil {
		return nil, err
	}
	return current.Gateway.Become(earlier)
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

// outcome is what a write has done. The reply is built from it after the write turn is given up.
type outcome struct {
	delta         *spec.Delta
	changes       []*pb.Change
	changed       []spec.Resource
	before, after status.View // the second is a preview if it was only validated
}

// inTurn waits for the write turn, and then runs f whether or not its caller still waits.
// Senders on a channel are served in arrival order.
func (a *Agent) inTurn(ctx context.Context, f func() error) error {
	select {
	case a.writeTurn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	case <-a.stopped:
		return ErrStopped
	}
	defer func() { <-a.writeTurn }()
	return f()
}

func (a *Agent) write(ctx context.Context, w Write, edit edit) (Result, error) {
	began := time.Now()
	var o outcome
	err := a.inTurn(ctx, func() (err error) {
		o, err = a.writeInTurn(w, edit)
		if err != nil && !w.ValidateOnly && !errors.Is(err, errSettled) {
			logRefusal(a.Log, w.Caller, err)
		}
		return err
	})
	if err != nil {
		return Result{}, err
	}

	written := slices.Concat(o.changed, o.delta.New.Named(w.upsert))
	result := Result{
		Generation: o.before.Generation, StoreID: o.before.StoreID, Changes: o.changes,
		Effects: status.Effects(o.before, o.after, o.delta), Warnings: status.NewWarnings(o.before, o.after, written),
	}
	if !w.ValidateOnly {
		result.Generation = o.after.Generation
		result.Status = o.after.Reply(written)
		logEffects(a.Log, result)
		result.Replicated = a.replicated(ctx, o.after.Lineage, began)
	}
	return result, nil
}

func (a *Agent) writeInTurn(w Write, edit edit) (o outcome, err error) {
	o.before = a.view()
	state := o.before.State
	w.undoesUnconfirmed = w.undoes(state)
	o.delta, err = a.prepare(w, state, edit)
	if err != nil {
		return o, err
	}
	o.changes, o.changed = o.delta.Changes()
	if !o.delta.IsEmpty() {
		leftBehind := o.delta.LeftBehind(state.LeftBehind, o.before.Hosts.Leased)
		state, err = state.Next(o.delta, revisionOf(w, o.changes))
		state.LeftBehind = leftBehind
		state.Unconfirmed = w.ConfirmWithin > 0
		state.ConfirmBy = time.Now().Add(w.ConfirmWithin)
	}
	switch {
	case err != nil:
	case w.ValidateOnly:
		o.after, err = a.preview(state, o.delta)
	default:
		o.after, err = a.commit(w, state, o)
	}
	return o, err
}

// commit stores a state, and puts it in force.
func (a *Agent) commit(w Write, state store.State, o outcome) (after status.View, err error) {
	if w.undoesUnconfirmed {
		// Its save comes last and may fail: until it succeeds, the disk has the write as unconfirmed, and the next start undoes it.
		defer a.save(state, o.delta) //nolint:errcheck // The status reports it.
	} else if err := a.saveIfNeeded(state, o.delta); err != nil {
		return after, err
	}
	logWrite(a.Log, w, state.Generation, o.changes)
	a.share(o.before.State, state, o.delta)
	a.onLoop(func() { after = a.viewOf(a.putInForce(state, o.delta)) })
	return after, nil
}

// prepare makes every check of a write, and returns its delta with the pins chosen. It changes nothing.
func (a *Agent) prepare(w Write, current store.State, edit edit) (*spec.Delta, error) {
	if err := cmp.Or(a.mayWrite(), needStore(current, w.StoreID)); err != nil {
		return nil, err
	}
	delta, err := edit(current)
	if err == nil && delta.IsEmpty() {
		// The expected generation is not checked, so that the retry of a write whose reply was lost succeeds.
		return spec.Unchanged(current.Gateway), nil
	}
	if expected := w.ExpectedGeneration; expected != nil && *expected != current.Generation {
		return nil, fmt.Errorf("%w: it is at generation %d, not %d", ErrStale, current.Generation, *expected)
	}
	switch {
	case err != nil || w.undoesUnconfirmed:
		return delta, err
	case current.Unconfirmed && !w.ValidateOnly:
		return nil, fmt.Errorf("generation %d %w", current.Generation, ErrUnconfirmed)
	case current.Gateway == nil && w.ConfirmWithin > 0:
		return nil, ErrNothingToUndoTo
	}
	if a.member != nil {
		if err := a.member.CheckSpec(delta); err != nil {
			return nil, err
		}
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
	if w.ConfirmWithin > 0 {
		return delta, nil // if it locks its caller out, it is undone
	}
	return delta, a.checkCaller(w.Connection, delta.New)
}

// needStore checks the store id that a request expects, if it gives one.
func needStore(current store.State, id string) error {
	if id != "" && id != current.StoreID {
		return fmt.Errorf("%w: its store is %s, not %s", ErrStale, current.StoreID, spec.Quote(id))
	}
	return nil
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
