package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func forward(n int) *pb.Forward {
	return &pb.Forward{Name: fmt.Sprint("f", n), PublicPort: fmt.Sprint(1 + n), PrivateIp: "10.0.0.2"}
}

func reservation(n int, ip string) *pb.Reservation {
	return &pb.Reservation{Name: fmt.Sprint("R", n), Network: "app", Mac: fmt.Sprintf("02%010x", n), Ip: ip}
}

func specWith(forwards int) *pb.Spec {
	source := &pb.Spec{
		Uplink:       &pb.Uplink{Interface: "wan0"},
		Networks:     []*pb.Network{{Name: "app", Interface: "lan0", Subnet: "10.0.0.0/16", Ipv6: &pb.Ipv6{Prefix: "fd00::/64"}}},
		Reservations: []*pb.Reservation{reservation(0, "")},
	}
	for n := range forwards {
		source.Forwards = append(source.Forwards, forward(n))
	}
	return source
}

// writer saves deltas as the agent does, and pins each address that is missing.
type writer struct {
	t     *testing.T
	dir   string
	store *Store
	state State
	last  map[spec.Family]netip.Addr
}

func newWriter(t *testing.T, dir string) *writer {
	w := &writer{t: t, dir: dir, last: map[spec.Family]netip.Addr{
		spec.IPv4: netip.MustParseAddr("10.0.1.0"), spec.IPv6: netip.MustParseAddr("fd00::1:0"),
	}}
	w.open()
	t.Cleanup(func() { check(t, w.store.Close()) })
	return w
}

func (w *writer) open() { w.store, w.state = Open(w.dir) }

func (w *writer) gateway() *spec.Gateway {
	if w.state.Gateway == nil {
		return spec.Blank()
	}
	return w.state.Gateway
}

func (w *writer) pinned(delta *spec.Delta, err error) *spec.Delta {
	check(w.t, err)
	pins := spec.Pins{}
	for r, family := range delta.Unpinned() {
		w.last[family] = w.last[family].Next()
		pins[r.Pin(family)] = w.last[family]
	}
	return delta.WithPins(pins)
}

func (w *writer) save(delta *spec.Delta, err error) {
	delta = w.pinned(delta, err)
	w.state = State{StoreID: w.state.StoreID, Lineage: Lineage{Generation: w.state.Generation + 1}, Gateway: delta.New}
	check(w.t, w.store.Save(w.state, delta))
}

func (w *writer) readsBack() {
	w.t.Helper()
	want := w.state
	check(w.t, w.store.Close())
	w.open()
	got := w.state
	if got.Unreadable != nil || got.Generation != want.Generation || got.StoreID != want.StoreID {
		w.t.Fatalf("read back %+v, want %+v", got, want)
	}
	if !proto.Equal(got.Gateway.Message(), want.Gateway.Message()) {
		w.t.Fatalf("read back %v, want %v", got.Gateway.Message(), want.Gateway.Message())
	}
	for r := range want.Gateway.Reservations().All() {
		for _, family := range r.Network.Families() {
			if addr := got.Gateway.Address(r, family); addr != want.Gateway.Address(r, family) {
				w.t.Fatalf("%s reads back at %s", r.Name, addr)
			}
		}
	}
}

func TestTheStoreReadsBackAfterAnyRunOfWrites(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	w := newWriter(t, t.TempDir())
	w.save(w.gateway().Apply(specWith(20)))
	for step := range 200 {
		n := random.IntN(30)
		switch random.IntN(7) {
		case 0:
			shuffled := w.gateway().Message()
			slices.Reverse(shuffled.Forwards[:min(n, len(shuffled.Forwards))])
			shuffled.Dns = nil
			w.save(w.gateway().Apply(shuffled))
		case 1:
			w.save(w.gateway().Update(&pb.Spec{Dns: &pb.Dns{}}, nil))
		case 2:
			w.save(w.gateway().Update(&pb.Spec{Forwards: []*pb.Forward{forward(n)}}, nil))
		case 3:
			w.save(w.gateway().Update(nil, &pb.ResourceNames{Forwards: []string{forward(n).Name}, Reservations: []string{reservation(n, "").Name}}))
		case 4:
			w.save(w.gateway().Update(&pb.Spec{Reservations: []*pb.Reservation{reservation(n, "")}}, nil))
		default:
			// The latest pin gives way to a declared address.
			w.save(w.gateway().Update(&pb.Spec{Reservations: []*pb.Reservation{reservation(99, w.last[spec.IPv4].String())}}, nil))
		}
		if step%3 == 0 {
			w.readsBack()
		}
	}
}

func TestAWriteStoresOnlyWhatItChanges(t *testing.T) {
	w := newWriter(t, t.TempDir())
	w.save(w.gateway().Apply(specWith(1000)))
	moved := func(n int) *pb.Forward {
		f := forward(n)
		f.PrivatePort = "22"
		return f
	}
	for name, test := range map[string]struct {
		upsert *pb.Spec
		remove *pb.ResourceNames
		want   int // distinct keys, the head among them
	}{
		"the first and the last": {upsert: &pb.Spec{Forwards: []*pb.Forward{moved(0), moved(999)}}, want: 3},
		"a deletion":             {remove: &pb.ResourceNames{Forwards: []string{"f200"}}, want: 2},
		"a pinned reservation":   {upsert: &pb.Spec{Reservations: []*pb.Reservation{reservation(1, "")}}, want: 4},
		"a network":              {upsert: &pb.Spec{Networks: []*pb.Network{{Name: "dmz", Interface: "lan1", Subnet: "10.1.0.0/24"}}}, want: 2},
	} {
		delta := w.pinned(w.gateway().Update(test.upsert, test.remove))
		changed, err := encode(State{Gateway: delta.New}, delta, nil)
		check(t, err)
		keys := map[string]bool{}
		for _, r := range changed {
			keys[string(r.Key)] = true
		}
		if len(keys) != test.want {
			t.Errorf("%s: %d records, want %d", name, len(keys), test.want)
		}
	}
}

func TestALostRecordShows(t *testing.T) {
	for _, key := range [][]byte{
		[]byte(headKey), []byte("pins/r0/6"), resourceKey(spec.Slot{Kind: spec.KindForward, Position: 2 << 20}),
	} {
		dir := t.TempDir()
		w := newWriter(t, dir)
		w.save(w.gateway().Apply(specWith(3)))
		check(t, w.store.file.Write([]boltfile.Record{{Key: key}}, nil))
		check(t, w.store.Close())
		w.open()
		if !errors.Is(w.state.Unreadable, errMissingRecord) || w.state.Gateway != nil {
			t.Errorf("without %q, the store reads as %+v", key, w.state)
		}
	}
}

func TestTheFirstFormatIsReadAsItIsAndMigratedByASave(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, FileName)
	marshal := func(source *pb.Spec) []byte {
		encoded, err := proto.Marshal(source)
		check(t, err)
		return encoded
	}
	run := func(n uint32) []byte { return binary.BigEndian.AppendUint32([]byte("3 forwards "), n) }
	released := []boltfile.Record{
		{Key: []byte("1 spec"), Value: marshal(specWith(0))},
		{Key: []byte("2 pins"), Value: []byte(`{"r0": ["10.0.0.200", "fd00::200"]}`)},
		{Key: run(0), Value: marshal(&pb.Spec{Forwards: []*pb.Forward{forward(0), forward(1)}})},
		{Key: run(7), Value: marshal(&pb.Spec{Forwards: []*pb.Forward{forward(2)}})},
		{Key: []byte("4 head"), Value: []byte(`{"store_id": "old", "generation": 9, "forwards": 3}`)},
	}
	file, _ := boltfile.Open(path, 1, nil)
	check(t, file.Write(nil, func() ([]boltfile.Record, error) { return released, nil }))
	check(t, file.Close())
	before, err := os.ReadFile(path)
	check(t, err)

	w := newWriter(t, dir)
	g := w.state.Gateway
	if w.state.StoreID != "old" || w.state.Generation != 9 || !proto.Equal(g.Message(), specWith(3)) || g.PinCount() != 2 {
		t.Fatalf("it reads as %+v", w.state)
	}
	w.readsBack()
	after, err := os.ReadFile(path)
	check(t, err)
	if !bytes.Equal(before, after) {
		t.Error("reading changed the file, so the earlier release may no longer open it")
	}

	w.save(w.gateway().Update(&pb.Spec{Forwards: []*pb.Forward{forward(3)}}, nil))
	w.readsBack()
	if w.state.Outdated {
		t.Error("the file is not in the current format")
	}
}
