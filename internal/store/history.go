package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// The history keeps no earlier spec. Each revision has the records that its write replaced, so it
// costs what changed, and an earlier generation is the current one with those put back.

const (
	// MaxRevisions is how many generations the history has.
	MaxRevisions = 100
	// maxHistoryBytes bounds the memory that writes which each replace a huge spec can take. The last two generations always stay.
	maxHistoryBytes = 64 << 20
)

// ErrNoRevision means that a generation is not in the history.
var ErrNoRevision = errors.New("is not in the history")

// History is the latest revisions, the oldest first. It does not change.
type History []Revision

// Revision is one generation's write, as it is stored.
type Revision struct {
	Generation uint64
	stored     []byte // a pb.Revision after its length, and then the records that lead back to the generation before
}

// split returns the two halves of what is stored.
func (r Revision) split() (entry, undo []byte) {
	entry, n := protowire.ConsumeBytes(r.stored)
	return entry, r.stored[max(n, 0):]
}

// Entry describes the write.
func (r Revision) Entry() (*pb.Revision, error) {
	encoded, _ := r.split()
	entry := &pb.Revision{}
	err := proto.Unmarshal(encoded, entry)
	entry.Generation = r.Generation
	return entry, err
}

// Next returns the state that a write leads to. Its entry needs no generation.
func (s State) Next(delta *spec.Delta, entry *pb.Revision) (State, error) {
	encoded, entryErr := proto.Marshal(entry)
	r := Revision{Generation: s.Generation + 1, stored: protowire.AppendBytes(nil, encoded)}
	var undoErr error
	if s.Gateway != nil {
		r.stored, undoErr = appendUndo(r.stored, delta)
	}
	history := append(slices.Clone(s.History), r).trimmed()
	return State{StoreID: s.StoreID, Lineage: s.next(!s.ownsTerm), Gateway: delta.New, History: history, ownsTerm: true}, errors.Join(entryErr, undoErr)
}

func (h History) trimmed() History {
	size := 0
	for i, r := range slices.Backward(h) {
		size += len(r.stored)
		if kept := len(h) - i; kept > MaxRevisions || kept > 2 && size > maxHistoryBytes {
			return slices.Clone(h[i+1:]) // so that the rest can be freed
		}
	}
	return h
}

// Find returns the revision that made a generation.
func (h History) Find(generation uint64) (Revision, error) {
	if len(h) == 0 {
		return Revision{}, fmt.Errorf("generation %d %w, which is empty", generation, ErrNoRevision)
	}
	first, last := h[0].Generation, h[len(h)-1].Generation
	if generation < first || generation > last {
		return Revision{}, fmt.Errorf("generation %d %w, which has %d to %d", generation, ErrNoRevision, first, last)
	}
	return h[generation-first], nil
}

// GatewayAt rebuilds a generation, at the cost of parsing its whole spec.
func (s State) GatewayAt(generation uint64) (*spec.Gateway, error) {
	if _, err := s.History.Find(generation); err != nil || generation == s.Generation {
		return s.Gateway, err
	}
	current, err := encodeSpec(spec.Whole(s.Gateway))
	if err != nil {
		return nil, err
	}
	values := make(map[string][]byte, len(current))
	for _, r := range current {
		values[string(r.Key)] = r.Value
	}
	for _, r := range slices.Backward(s.History[generation-s.History[0].Generation+1:]) {
		if err := r.undoIn(values); err != nil {
			return nil, err
		}
	}

	earlier, err := loadValues(values)
	if err != nil {
		return nil, err
	}
	return spec.Restore(earlier.resources, earlier.pins, earlier.claims)
}

// In an undo, each record is its key, and then one of these with any value. Keys and values come after their length, as in protobuf.
const (
	undoDelete = 0
	undoPut    = 1
)

func appendUndo(undo []byte, delta *spec.Delta) ([]byte, error) {
	records, err := encodeSpec(delta.Reversed())
	for _, r := range records {
		undo = protowire.AppendBytes(undo, r.Key)
		if r.Value == nil {
			undo = append(undo, undoDelete)
		} else {
			undo = protowire.AppendBytes(append(undo, undoPut), r.Value)
		}
	}
	return undo, err
}

func (r Revision) undoIn(values map[string][]byte) error {
	malformed := fmt.Errorf("the history of generation %d is malformed", r.Generation)
	for _, rest := r.split(); len(rest) > 0; {
		key, n := protowire.ConsumeBytes(rest)
		if n < 0 || n == len(rest) {
			return malformed
		}
		action := rest[n]
		rest = rest[n+1:]
		if action == undoDelete {
			delete(values, string(key))
			continue
		}
		value, n := protowire.ConsumeBytes(rest)
		if n < 0 {
			return malformed
		}
		values[string(key)] = value
		rest = rest[n:]
	}
	return nil
}

// partSize keeps each record within a page. bbolt would copy a larger one whenever its neighbour changes.
const partSize = 1900

// records returns those that store the revision or, if it is not kept, delete it.
func (r Revision) records(isKept bool) (parts []boltfile.Record) {
	for part := range slices.Chunk(r.stored, partSize) {
		key := binary.BigEndian.AppendUint64([]byte(historyStem+"/"), r.Generation)
		record := boltfile.Record{Key: binary.BigEndian.AppendUint32(key, uint32(len(parts)))}
		if isKept {
			record.Value = part
		}
		parts = append(parts, record)
	}
	return parts
}

// recordsSince returns the records that turn an earlier history, which may be nil, into h.
func (h History) recordsSince(earlier History) (changed []boltfile.Record) {
	for _, r := range earlier {
		if _, err := h.Find(r.Generation); err != nil {
			changed = append(changed, r.records(false)...)
		}
	}
	for _, r := range h {
		if len(earlier) == 0 || r.Generation > earlier[len(earlier)-1].Generation {
			changed = append(changed, r.records(true)...)
		}
	}
	return changed
}

// loadRevision takes the parts of the revisions in order.
func (r *records) loadRevision(generation uint64, part []byte) error {
	if part == nil {
		return nil // the head says how many revisions stay
	}
	if len(r.history) == 0 || generation == r.history[len(r.history)-1].Generation+1 {
		r.history = append(r.history, Revision{Generation: generation})
	}
	last := &r.history[len(r.history)-1]
	if generation != last.Generation {
		return errMissingRecord
	}
	last.stored = append(last.stored, part...)
	return nil
}
