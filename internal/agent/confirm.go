package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/store"
)

// A write with ConfirmWithin is stored as unconfirmed. Only the running agent has its deadline, on the
// monotonic clock. After a restart no clock can say how much time is left, so a start undoes it.
// In a pair, each agent learns the time that is left from the other.

// self is the caller of the writes that the agent makes by itself.
const self = "gwagent"

// deadlineOf returns when an unconfirmed state is to be undone. Zero, if nobody knows, has long passed.
func (a *Agent) deadlineOf(s store.State) time.Time {
	if s.ConfirmBy.IsZero() && a.member != nil {
		return a.member.ConfirmBy()
	}
	return s.ConfirmBy
}

// undoUnconfirmed undoes each write at its deadline, or as soon afterwards as this agent is active.
func (a *Agent) undoUnconfirmed(ctx context.Context) {
	for ctx.Err() == nil {
		changed := a.changed.wait()
		var due <-chan time.Time
		state := a.current.Load().State
		if state.Unconfirmed {
			wait := time.Until(a.deadlineOf(state))
			if wait <= 0 && a.mayWrite() == nil {
				a.undo(ctx, state.Generation)
			}
			due = time.After(max(wait, minPause))
		}
		select {
		case <-changed:
		case <-due:
		case <-ctx.Done():
		}
	}
}

func (a *Agent) undo(ctx context.Context, generation uint64) {
	w := Write{Caller: self, Comment: fmt.Sprintf("generation %d was not confirmed in time", generation), rollsBackTo: generation - 1}
	_, _ = a.write(ctx, w, func(current store.State) (*spec.Delta, error) { // which logs a failure
		if current.Generation != generation || !current.Unconfirmed {
			return nil, errSettled
		}
		return deltaTo(current, generation-1)
	})
}

// errSettled ends the undo of a write that has been confirmed or rolled back.
var errSettled = errors.New("nothing to undo")

// undoAtStart returns the state without the unconfirmed write, before that can come into force again.
func (a *Agent) undoAtStart(stored store.State) (store.State, error) {
	delta, err := deltaTo(stored, stored.Generation-1)
	if err != nil {
		return stored, fmt.Errorf("undo the unconfirmed generation %d: %w", stored.Generation, err)
	}
	w := Write{
		Caller: self, Comment: fmt.Sprintf("generation %d was not confirmed before a restart", stored.Generation),
		rollsBackTo: stored.Generation - 1, undoesUnconfirmed: true,
	}
	changes, _ := delta.Changes()
	next, err := stored.Next(delta, revisionOf(w, changes))
	if err != nil {
		return stored, err
	}
	next.LeftBehind = delta.LeftBehind(stored.LeftBehind, a.dhcp.Hosts().Leased)
	logWrite(a.Log, w, next.Generation, changes)
	_ = a.save(next, delta) // the status reports it, and the next start would undo the same write
	a.share(stored, next, delta)
	return next, nil
}

// Confirm keeps the write that made a generation.
func (a *Agent) Confirm(ctx context.Context, caller, storeID string, generation uint64) (replicated bool, err error) {
	began := time.Now()
	var state store.State
	err = a.inTurn(ctx, func() error {
		before := a.current.Load().State
		state = before
		if err := cmp.Or(a.mayWrite(), needStore(state, storeID), needSpec(state)); err != nil {
			return err
		}
		if !state.Unconfirmed || generation != state.Generation {
			return wasKept(state, generation)
		}
		state.Unconfirmed = false
		unchanged := spec.Unchanged(state.Gateway)
		if err := a.save(state, unchanged); err != nil {
			return err
		}
		a.share(before, state, unchanged)
		a.Log.Info("confirmed", "caller", caller, "generation", generation)
		a.onLoop(func() { a.putInForce(state, unchanged) })
		return nil
	})
	return err == nil && a.replicated(ctx, state.Lineage, began), err
}

// wasKept answers the confirmation of a generation that awaits none, which may be a repeat.
func wasKept(state store.State, generation uint64) error {
	if _, err := state.History.Find(generation); err != nil {
		return err
	}
	if next, err := state.History.Find(generation + 1); err == nil {
		entry, err := next.Entry()
		if err != nil {
			return err
		}
		if entry.GetUndidUnconfirmed() {
			return fmt.Errorf("generation %d %w", generation, ErrUndone)
		}
	}
	if state.Unconfirmed { // a caller that meant the latest write must not take it for confirmed
		return fmt.Errorf("%w: generation %d awaits its confirmation, not %d", ErrStale, state.Generation, generation)
	}
	return nil
}
