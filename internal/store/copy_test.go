package store

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// step makes the next state, with its history, and returns what a peer is sent.
func (w *writer) step(delta *spec.Delta, err error) []boltfile.Record {
	w.t.Helper()
	delta = w.pinned(delta, err)
	before := w.state
	w.state, err = before.Next(delta, &pb.Revision{})
	check(w.t, err)
	changes, err := w.state.RecordsSince(before, delta)
	check(w.t, err)
	return changes
}

func (w *writer) whole() []boltfile.Record {
	w.t.Helper()
	records, err := w.state.Records()
	check(w.t, err)
	return records
}

func (w *writer) take(state State, delta *spec.Delta, err error) {
	w.t.Helper()
	check(w.t, err)
	check(w.t, w.store.Save(state, delta))
	w.state = state
}

func (w *writer) equals(other *writer) {
	w.t.Helper()
	same := func(a, b boltfile.Record) bool { return bytes.Equal(a.Key, b.Key) && bytes.Equal(a.Value, b.Value) }
	if !slices.EqualFunc(w.whole(), other.whole(), same) {
		w.t.Fatalf("the copy has %v, want %v", w.gateway().Message(), other.gateway().Message())
	}
}

func TestACopyHasTheSameRecordsWhetherItFollowsOrIsReplaced(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	original, replica := newWriter(t, t.TempDir()), newWriter(t, t.TempDir())
	original.step(original.gateway().Apply(specWith(10)))
	replica.take(replica.state.Replaced(original.whole()))

	var unsent []boltfile.Record
	for range 250 {
		n := random.IntN(15)
		upsert, remove := &pb.Spec{}, &pb.ResourceNames{}
		switch random.IntN(4) {
		case 0:
			upsert.Forwards = []*pb.Forward{forward(n)}
		case 1:
			upsert.Reservations = []*pb.Reservation{reservation(n, "")}
		case 2:
			upsert.Reservations = []*pb.Reservation{reservation(99, original.last[spec.IPv4].String())}
		default:
			remove = &pb.ResourceNames{Forwards: []string{forward(n).Name}, Reservations: []string{reservation(n, "").Name}}
		}
		req := &pb.UpdateRequest{Upsert: upsert, Delete: remove}
		for id := range spec.ResourcesIn(upsert) {
			req.Claims = []*pb.Claim{{Path: id.String(), Owner: "prod", Uid: strconv.Itoa(random.IntN(2)), Adopt: true}}[:random.IntN(2)]
		}
		unsent = append(unsent, original.step(original.gateway().UpdateAsAsked(req))...)

		switch random.IntN(4) {
		case 0:
			continue // it lags
		case 1:
			replica.take(replica.state.Replaced(original.whole()))
		default:
			replica.take(replica.state.Followed(unsent))
		}
		unsent = nil
		replica.equals(original)
	}
	replica.readsBack()
}

func TestACopyRefusesWhatItCannotTakeWhole(t *testing.T) {
	original, replica := newWriter(t, t.TempDir()), newWriter(t, t.TempDir())
	original.step(original.gateway().Apply(specWith(1)))
	replica.take(replica.state.Replaced(original.whole()))
	first := original.step(original.gateway().Update(&pb.Spec{Forwards: []*pb.Forward{forward(1)}}, nil))
	second := original.step(original.gateway().Update(&pb.Spec{Forwards: []*pb.Forward{forward(2)}}, nil))
	if _, _, err := replica.state.Followed(second); err == nil {
		t.Error("it follows a write without the one before")
	}

	withLaterField := func(records []boltfile.Record) []boltfile.Record {
		i := slices.IndexFunc(records, func(r boltfile.Record) bool { return strings.HasPrefix(string(r.Key), "forwards/") })
		records[i].Value = protowire.AppendVarint(protowire.AppendTag(slices.Clone(records[i].Value), 999, protowire.VarintType), 1)
		return records
	}
	if _, _, err := replica.state.Followed(withLaterField(first)); err == nil {
		t.Error("it follows a write with a field of a later version")
	}
	if _, _, err := replica.state.Replaced(withLaterField(original.whole())); err == nil {
		t.Error("it takes a state with a field of a later version")
	}
}

func TestLineagesTellAnExtensionFromAFork(t *testing.T) {
	empty := Lineage{}
	shared := empty.next(true).next(false)
	ours, theirs := shared.next(false), shared.next(true)
	unconfirmed := ours
	unconfirmed.Unconfirmed = true
	absorbing := ours
	absorbing.Absorbed = theirs.last()

	for _, c := range []struct {
		name              string
		a, b              Lineage
		supersedes, forks bool
	}{
		{"the same", ours, ours, false, false},
		{"any state and none", shared, empty, true, false},
		{"a later write", ours, shared, true, false},
		{"a later write by the other agent", theirs, shared, true, false},
		{"a confirmation", ours, unconfirmed, true, false},
		{"one generation by two writes", ours, theirs, false, true},
		{"a longer fork", ours.next(false), theirs, false, true},
		{"two first specs", empty.next(true), empty.next(true), false, true},
		{"a fork that is in the history", absorbing, theirs, true, false},
		{"that fork after another write", absorbing, theirs.next(false), false, true},
	} {
		if c.a.Supersedes(c.b) != c.supersedes || c.b.Supersedes(c.a) || c.a.ForksFrom(c.b) != c.forks || c.b.ForksFrom(c.a) != c.forks {
			t.Errorf("%s: %+v and %+v are misjudged", c.name, c.a, c.b)
		}
	}
}
