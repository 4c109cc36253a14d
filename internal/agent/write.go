package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gwagent/gwagent/internal/spec"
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
	ValidateOnly       bool
	ExpectedGeneration *uint64
	StoreID            string
}

// Result is the outcome of a write.
type Result struct {
	Generation uint64
	StoreID    string
	Changes    []*pb.Change
	Status     *pb.Status // nil if only validated
}

// Apply replaces the whole spec.
func (a *Agent) Apply(ctx context.Context, w Write, source *pb.Spec) (Result, error) {
	return a.enqueue(ctx, w, func(state) (*spec.Gateway, error) { return spec.Parse(source) })
}

// Update adds, replaces and deletes single resources.
func (a *Agent) Update(ctx context.Context, w Write, upsert *pb.Spec, remove *pb.ResourceNames) (Result, error) {
	return a.enqueue(ctx, w, func(current state) (*spec.Gateway, error) {
		if err := current.needSpec(); err != nil {
			return nil, err
		}
		return spec.ParseUpdate(current.gateway, upsert, remove)
	})
}

func (s state) needSpec() error {
	switch {
	case s.unreadable != nil:
		return ErrUnreadable
	case s.gateway == nil:
		return ErrNoSpec
	default:
		return nil
	}
}

// Spec returns the spec as it was sent.
func (a *Agent) Spec() (*pb.GetSpecResponse, error) {
	s := a.current.Load()
	if s.unreadable != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreadable, s.unreadable)
	}
	response := &pb.GetSpecResponse{Generation: s.generation, StoreId: s.storeID}
	if s.gateway != nil {
		response.Spec = s.gateway.Source
	}
	return response, nil
}

// enqueue hands a write to the loop. Senders on a channel are served in arrival
// order. Once begun, a write finishes whether or not its caller still waits.
func (a *Agent) enqueue(ctx context.Context, w Write, build func(state) (*spec.Gateway, error)) (Result, error) {
	var result Result
	var before state
	var after *snapshot
	done := make(chan error)
	write := func() {
		var err error
		before = a.current.Load().state
		result, after, err = a.write(w, before, build)
		done <- err
	}
	select {
	case a.writes <- write:
	case <-ctx.Done():
		return Result{}, ctx.Err()
	case <-a.stopped:
		return Result{}, ErrStopped
	}
	err := <-done
	if err == nil && after != nil {
		result.Status = a.status(after, changedOrFailed(before.gateway, after.gateway, result.Changes), nil)
	}
	return result, err
}

func (a *Agent) write(w Write, current state, build func(state) (*spec.Gateway, error)) (Result, *snapshot, error) {
	next, err := a.prepare(w, current, build)
	result := Result{Generation: current.generation, StoreID: current.storeID}
	if err == nil && next.generation != current.generation {
		result.Changes = spec.Diff(current.gateway, next.gateway)
	}
	if w.ValidateOnly {
		return result, nil, err
	}

	if err == nil && next.generation != current.generation {
		if err = a.store.save(next); err == nil {
			a.dhcp.Configure(next.gateway, next.pins)
		}
	}
	if err != nil {
		reason, _, _ := strings.Cut(err.Error(), "\n")
		a.Log.Warn("write refused", "caller", w.Caller, "error", reason)
		return Result{}, nil, err
	}
	result.Generation = next.generation
	a.logWrite(w.Caller, result)
	return result, a.reconcile(next), nil
}

// prepare returns the state that a write leads to, which is the current one if it changes nothing.
func (a *Agent) prepare(w Write, current state, build func(state) (*spec.Gateway, error)) (state, error) {
	if w.StoreID != "" && w.StoreID != current.storeID {
		return state{}, fmt.Errorf("%w: its store is %s, not %s", ErrStale, current.storeID, spec.Quote(w.StoreID))
	}
	gateway, err := build(current)
	if err == nil && gateway.SameSource(current.gateway) {
		return current, nil // so that the retry of a write whose reply was lost succeeds
	}
	if expected := w.ExpectedGeneration; expected != nil && *expected != current.generation {
		return state{}, fmt.Errorf("%w: it is at generation %d, not %d", ErrStale, current.generation, *expected)
	}
	if err != nil {
		return state{}, err
	}

	conflicts, err := a.kernel.Check(current.gateway, gateway, a.dhcp)
	if err != nil {
		return state{}, err
	}
	pins, unpinned := a.dhcp.Pin(gateway)
	if conflicts = append(conflicts, unpinned...); len(conflicts) > 0 {
		return state{}, fmt.Errorf("%w: %w", ErrMachine, conflicts)
	}
	return state{storeID: current.storeID, generation: current.generation + 1, gateway: gateway, pins: pins}, nil
}

func (a *Agent) logWrite(caller string, r Result) {
	a.Log.Info("write", "caller", caller, "generation", r.Generation, "changes", len(r.Changes))
	for _, change := range r.Changes[:min(len(r.Changes), maxLogged)] {
		action := strings.ToLower(strings.TrimPrefix(change.Action.String(), "CHANGE_ACTION_"))
		attrs := []any{"caller", caller, "generation", r.Generation, "action", action, "resource", change.Path}
		for _, f := range change.Fields {
			attrs = append(attrs, f.Field, fmt.Sprintf("%.200s -> %.200s", f.OldValue, f.NewValue))
		}
		a.Log.Info("change", attrs...)
	}
}
