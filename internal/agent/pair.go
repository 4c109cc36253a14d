package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/pair"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/store"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file is the agent's side of a pair. A gateway that stands alone has no member.

// Member returns the agent's part in its pair, or nil.
func (a *Agent) Member() *pair.Member { return a.member }

func (a *Agent) joinPair(stored store.State) {
	parts := pair.Parts{
		Gateway: pairedGateway{a}, Fence: a.kernel.Fence(), Leases: a.dhcp,
		APIPort: a.APIPort, Version: a.Version, Log: a.Log, Changed: a.changed.send,
	}
	a.member = pair.New(a.Pair, parts, stored, stored.Gateway != nil && a.kernel.HasLastingAddresses())
	a.takeRole()
}

func (a *Agent) isStandby() bool { return a.member != nil && a.member.IsStandby() }

// takeRole tells DHCP the current role, and returns that role. It runs on the loop.
func (a *Agent) takeRole() (isStandby bool) {
	if a.member == nil {
		return false
	}
	isStandby = a.member.IsStandby()
	a.dhcp.SetStandby(isStandby)
	return isStandby
}

// progress tells systemd's watchdog and the pair that the loop is not stuck.
func (a *Agent) progress() {
	a.Heartbeat()
	if a.member != nil {
		a.member.Progress()
	}
}

func (a *Agent) mayWrite() error {
	if a.member == nil {
		return nil
	}
	return a.member.MayWrite()
}

// share queues a write for the peer.
func (a *Agent) share(before, after store.State, delta *spec.Delta) {
	if a.member != nil && !after.Equal(before.Lineage) {
		a.member.Stepped(before, after, delta)
	}
}

// replicated waits for the peer to store a state, whose write began at the given time.
func (a *Agent) replicated(ctx context.Context, written store.Lineage, began time.Time) bool {
	return a.member != nil && a.member.Replicated(ctx, written, time.Since(began))
}

// awaitReceived lets a reader see a state that the peer already counts as replicated.
func (a *Agent) awaitReceived() {
	if inForce := a.receiving.Load(); inForce != nil {
		<-*inForce
	}
}

// pairedGateway is a pair.Gateway.
type pairedGateway struct{ *Agent }

// FollowRole does not wait for the write turn, which a slow disk may hold up.
func (a pairedGateway) FollowRole(ctx context.Context) error {
	done := make(chan struct{})
	job := func() {
		defer close(done)
		a.takeRole()
		a.reconcileStored()
	}
	a.reconcileSoon() // in case ctx ends first
	select {
	case a.jobs <- job:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a pairedGateway) FinishWrites(ctx context.Context) error {
	return a.inTurn(ctx, func() error { return nil })
}

// Receive returns once the state is stored. It comes into force afterwards, in the same turn.
func (a pairedGateway) Receive(ctx context.Context, base *store.Lineage, records []boltfile.Record) error {
	stored := make(chan error, 2)
	go func() {
		stored <- a.inTurn(ctx, func() error {
			next, delta, err := a.storeReceived(base, records)
			if err != nil || delta == nil {
				return err
			}
			inForce := make(chan struct{})
			defer close(inForce)
			a.receiving.Store(&inForce)
			if base != nil {
				a.member.Stepped(a.current.Load().State, next, delta)
			} else {
				a.member.Stored(next)
			}
			stored <- nil
			a.onLoop(func() { a.putInForce(next, delta) })
			return nil
		})
	}()
	return <-stored
}

// storeReceived returns no delta if the records are out of date.
func (a *Agent) storeReceived(base *store.Lineage, records []boltfile.Record) (next store.State, delta *spec.Delta, err error) {
	current := a.current.Load().State
	switch {
	case base == nil:
		next, delta, err = current.Replaced(records)
	case base.Equal(current.Lineage):
		next, delta, err = current.Followed(records)
	default:
		return current, nil, nil
	}

	switch {
	case err != nil:
		return current, nil, fmt.Errorf("version %s cannot read it: %w", a.Version, err)
	case next.Supersedes(current.Lineage):
		a.Log.Info("the peer's write", "generation", next.Generation)
	case next.ForksFrom(current.Lineage) && !current.Unconfirmed && a.mayWrite() == nil:
		a.Log.Warn("the pair had forked; the peer's spec goes into the history", "generation", current.Generation, "peers_generation", next.Generation)
		next, err = current.Absorbing(next, delta, describeFork)
		delta = spec.Unchanged(current.Gateway)
	default:
		return current, nil, nil
	}
	if err != nil {
		return current, nil, err
	}

	if base != nil && current.Gateway != nil {
		return next, delta, a.save(next, delta)
	}
	err = a.store.Replace(next)
	a.noteStoreHealth(err)
	return next, delta, err
}

func describeFork(delta *spec.Delta, comment string) *pb.Revision {
	changes, _ := delta.Changes()
	return revisionOf(Write{Caller: self, Comment: comment}, changes)
}
