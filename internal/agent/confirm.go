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

// self is the caller of the writes that the agent makes by itself.
const self = "gwagent"

// awaitConfirmation runs on the loop.
func (a *Agent) awaitConfirmation(generation uint64, within time.Duration) {
	a.confirmBy = time.Now().Add(within)
	time.AfterFunc(within, func() {
		w := Write{Caller: self, Comment: fmt.Sprintf("generation %d was not confirmed in time", generation), rollsBackTo: generation - 1}
		_, _ = a.write(context.Background(), w, func(current store.State) (*spec.Delta, error) { // which logs a failure
			if current.Generation != generation || !current.Unconfirmed {
				return nil, errSettled
			}
			return deltaTo(current, generation-1)
		})
	})
}

// errSettled ends the undo of a write that has been confirmed or rolled back.
var errSettled = errors.New("nothing to undo")

// undoAtStart returns the state without the unconfirmed write, which so never comes into force again.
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
	logWrite(a.Log, w, next.Generation, changes)
	_ = a.saveAnyway(next, delta) // the status reports it, and the next start would undo the same write
	return next, nil
}

// Confirm keeps the write that made a generation.
func (a *Agent) Confirm(ctx context.Context, caller, storeID string, generation uint64) error {
	return a.inTurn(ctx, func() error {
		state := a.current.Load().State
		if err := cmp.Or(needStore(state, storeID), needSpec(state)); err != nil {
			return err
		}
		if !state.Unconfirmed || generation != state.Generation {
			return wasKept(state, generation)
		}
		state.Unconfirmed = false
		if err := a.saveAnyway(state, spec.Unchanged(state.Gateway)); err != nil {
			return err
		}
		a.Log.Info("confirmed", "caller", caller, "generation", generation)
		a.onLoop(func() { a.putInForce(state, spec.Unchanged(state.Gateway)) })
		return nil
	})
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
	if state.Unconfirmed { // whoever meant that one must not believe it safe
		return fmt.Errorf("%w: generation %d awaits its confirmation, not %d", ErrStale, state.Generation, generation)
	}
	return nil
}
