// Package store keeps the spec, its generation, pins, claims and history in spec.db. Each
// resource is one record, so a write costs the disk what it changes.
package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	// FileName is the store's name in the state directory.
	FileName = "spec.db"
	// Format is the version of the records that this release writes.
	Format = 2
)

// State is what the store holds. It does not change.
type State struct {
	StoreID string
	Lineage
	Gateway    *spec.Gateway // nil before the first write, and if the file is unreadable
	LeftBehind []spec.LeftBehind
	History    History // it ends with this generation
	Unreadable error
	Lost       bool // there is no gateway because the file has gone
	Outdated   bool // the file is of an earlier format

	// ConfirmBy is the deadline of an unconfirmed write of this process. It is not stored.
	ConfirmBy time.Time
	ownsTerm  bool // the last write was this process's
}

// Store is an open spec.db. One goroutine may use it at a time.
type Store struct {
	file    *boltfile.File
	saved   History
	failure error // of the last save, which may have reached the disk all the same
}

// Open reads the store, and makes one if there is none. It leaves a file of an
// earlier format, or one that it cannot read whole, just as it is until the next save.
func Open(stateDir string) (*Store, State) {
	var current records
	var first format1
	file, err := boltfile.Open(filepath.Join(stateDir, FileName), Format, boltfile.Loaders{Format: current.load, 1: first.load})
	s := &Store{file: file}
	if errors.Is(err, fs.ErrNotExist) {
		others, _ := fs.Glob(os.DirFS(stateDir), "*.db") // which are only ever made after this one
		state := State{StoreID: newID(), Lost: len(others) > 0}
		_ = s.Save(state, nil) // Mend repeats it, and reports why it fails
		return s, state
	}

	var state State
	if err == nil {
		read := current.state
		if first.seen {
			read = first.state
		}
		state, err = read()
		if err != nil {
			err = file.Reject(err)
		}
	}
	if err != nil {
		return s, State{StoreID: newID(), Unreadable: err} // its generations start again, so it has a new id
	}
	state.Outdated = first.seen
	s.saved = state.History
	if state.Gateway != nil && state.History == nil { // an earlier release kept none
		state.History = History{{Generation: state.Generation, stored: []byte{0}}} // an empty entry
	}
	if state.Gateway != nil && state.Terms == nil { // likewise
		state.Terms = []Mark{{Term: state.StoreID}}
	}
	return s, state
}

func newID() string { return strings.ToLower(rand.Text()) }

// Save is the commit point of a write. delta leads from the last state that was saved to the next one's gateway, if it has one.
func (s *Store) Save(next State, delta *spec.Delta) error {
	changed, err := encode(next, delta, s.saved)
	if err == nil {
		err = s.file.Write(changed, func() ([]boltfile.Record, error) { return encodeAll(next) })
	}
	s.saved = next.History // after a failure, the next save writes everything anyway
	s.failure = nil
	if err != nil {
		s.failure = fmt.Errorf("store the spec: %w", err)
	}
	return s.failure
}

// Replace is Save for a state that does not follow from the last one. It writes the file anew.
func (s *Store) Replace(next State) error {
	s.file.Abandon()
	return s.Save(next, nil)
}

// Image returns the bytes of a store that holds the state.
func (s State) Image() ([]byte, error) {
	records, err := encodeAll(s)
	if err != nil {
		return nil, err
	}
	return boltfile.Image(Format, records)
}

// InDoubt reports whether the disk may hold another state than the last one that was saved.
func (s *Store) InDoubt() bool { return s.failure != nil || s.file.Changed() }

// Mend saves the current state again if the disk may hold another. It returns why no save can succeed.
func (s *Store) Mend(current State) error {
	if err := s.file.Writable(); err != nil {
		return fmt.Errorf("store the spec: %w", err)
	}
	if !s.InDoubt() || current.Unreadable != nil {
		return s.failure // without a state, only the next write can tell
	}
	return s.Save(current, nil) // which then replaces the file
}

// Close closes the file.
func (s *Store) Close() error { return s.file.Close() }
