package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file takes a state to another store, as the records that this one would write.

// Records returns the whole state.
func (s State) Records() ([]boltfile.Record, error) { return encodeAll(s) }

// RecordsSince returns what a delta from an earlier state has changed.
func (s State) RecordsSince(earlier State, delta *spec.Delta) ([]boltfile.Record, error) {
	return encode(s, delta, earlier.History)
}

// gatewayOrBlank returns what a delta from the state starts from.
func (s State) gatewayOrBlank() *spec.Gateway {
	if s.Gateway == nil {
		return spec.Blank()
	}
	return s.Gateway
}

// loadLatest takes the last record for each key.
func loadLatest(written []boltfile.Record) (loaded records, err error) {
	values := make(map[string][]byte, len(written))
	for _, r := range written {
		values[string(r.Key)] = r.Value
	}
	return loadValues(values)
}

func loadValues(values map[string][]byte) (loaded records, err error) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if err := loaded.load(boltfile.Record{Key: []byte(key), Value: values[key]}); err != nil {
			return loaded, err
		}
	}
	return loaded, nil
}

// Replaced takes the output of another state's Records. It returns that state, and the delta from s to it.
func (s State) Replaced(whole []boltfile.Record) (State, *spec.Delta, error) {
	loaded, err := loadLatest(whole)
	if err != nil {
		return s, nil, err
	}
	next, err := loaded.state()
	if err != nil {
		return s, nil, err
	}
	if next.Gateway == nil {
		return s, nil, errors.New("it has no spec")
	}
	delta, err := s.gatewayOrBlank().Become(next.Gateway)
	if err != nil {
		return s, nil, err
	}
	next.Gateway = delta.New
	return next, delta, nil
}

// Followed takes the output of one or more calls of RecordsSince, starting from s. It returns the state that they lead to, and the delta to it.
func (s State) Followed(changes []boltfile.Record) (State, *spec.Delta, error) {
	loaded, err := loadLatest(changes)
	if err != nil {
		return s, nil, err
	}
	delta, err := s.gatewayOrBlank().Replay(loaded.resources, loaded.pins, loaded.claims)
	if err != nil {
		return s, nil, err
	}
	h := loaded.head
	history := slices.Concat(s.History, loaded.history)
	if h == nil || h.counts != countsOf(delta.New) || h.Revisions > len(history) {
		return s, nil, errMissingRecord
	}
	next := h.state(slices.Clone(history[len(history)-h.Revisions:]))
	next.Gateway = delta.New
	return next, delta, nil
}

// Absorbing returns a state with the same spec that supersedes a fork. Unless the two differ only by their
// lineage, the fork's spec becomes one generation and this one's the next, and the store has a new id.
func (s State) Absorbing(fork State, toFork *spec.Delta, describe func(delta *spec.Delta, comment string) *pb.Revision) (State, error) {
	s.Absorbed = fork.last()
	if toFork.IsEmpty() && s.Generation == fork.Generation && s.StoreID == fork.StoreID {
		return s, nil
	}
	kept, err := s.Next(toFork, describe(toFork, fmt.Sprintf("the peer's generation %d, which lost after a fork", fork.Generation)))
	if err != nil {
		return s, err
	}
	back := toFork.Reversed()
	next, err := kept.Next(back, describe(back, fmt.Sprintf("generation %d, which stayed after a fork", s.Generation)))
	next.StoreID = newID()
	next.LeftBehind = s.LeftBehind
	return next, err
}
