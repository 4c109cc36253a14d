package agent

import (
	"context"
	"time"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/store"
)

// saveIfNeeded skips a write that changes nothing, unless a failed save may have left another spec on disk.
func (a *Agent) saveIfNeeded(next store.State, delta *spec.Delta) error {
	if delta.IsEmpty() && !a.store.InDoubt() {
		return nil
	}
	return a.save(next, delta)
}

// save stores the state that a delta leads to. The caller must have the write turn.
func (a *Agent) save(next store.State, delta *spec.Delta) error {
	err := a.store.Save(next, delta)
	a.noteStoreHealth(err)
	return err
}

// noteStoreHealth takes the outcome of an attempt to store the spec.
func (a *Agent) noteStoreHealth(err error) {
	var now *problem.Problem
	if err != nil {
		now = problem.Warning(problem.SpecStoreFailing, "writes are refused: cannot %v", err)
		signal(a.storeFailed)
	}
	before := a.storeProblem.Swap(now)
	if now.Equal(before) {
		return
	}
	a.changed.send()
	if err != nil {
		a.Log.Error("cannot store the spec; writes are refused", "error", err)
	} else {
		a.Log.Info("storing the spec again")
	}
}

// mendStore keeps trying a store that has failed, until ctx ends. A write that was refused may
// have reached the disk, and would come into force at the next start unless it is overwritten.
func (a *Agent) mendStore(ctx context.Context) {
	var retry backoff
	for {
		select {
		case <-a.storeFailed:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(retry.wait):
		case <-ctx.Done():
			return
		}
		select {
		case a.writeTurn <- struct{}{}:
		case <-ctx.Done():
			return
		}
		err := a.store.Mend(a.current.Load().State)
		a.noteStoreHealth(err)
		<-a.writeTurn

		if err != nil {
			retry.failed()
		} else {
			retry.succeeded()
		}
	}
}

// closeStore makes a last attempt to take a refused write off the disk.
func (a *Agent) closeStore() error {
	if s := a.current.Load(); s != nil && a.store.InDoubt() {
		if err := a.store.Mend(s.State); err != nil {
			a.Log.Error("the next start may find another spec than the one in force", "error", err)
		}
	}
	return a.store.Close()
}
