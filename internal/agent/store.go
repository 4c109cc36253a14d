package agent

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	storeFile   = "spec.db"
	storeFormat = 1
)

// The records, in key order. bbolt rewrites a record's neighbours along with it,
// so the head, which every write changes, is far from the large ones.
const (
	specKey = "1 spec" // a Spec without its forwards
	pinsKey = "2 pins"
	runKey  = "3 forwards " // and a number: a Spec of nothing but the next few forwards
	headKey = "4 head"

	runLength = 64
)

// state is what the store holds. It does not change.
type state struct {
	storeID    string
	generation uint64
	gateway    *spec.Gateway // nil before the first write, and if unreadable
	pins       dhcpd.Pins
	unreadable error
}

type head struct {
	StoreID    string `json:"store_id"`
	Generation uint64 `json:"generation"`
	Forwards   int    `json:"forwards"` // so that a lost run shows
}

type storedPins map[spec.Name][]netip.Addr

// run is one record's forwards. Changing a forward rewrites only its run.
type run struct {
	number   uint32
	forwards []*pb.Forward
}

type store struct {
	file *boltfile.File

	// What is on disk.
	gateway *spec.Gateway
	runs    []run
}

// openStore leaves a file that it cannot read whole just as it is. The next save sets it aside.
func openStore(stateDir string) (*store, state, error) {
	path := filepath.Join(stateDir, storeFile)
	var l loader
	file, err := boltfile.Open(path, storeFormat, l.load)

	fresh := state{storeID: strings.ToLower(rand.Text())}
	switch {
	case errors.Is(err, boltfile.ErrUnreadable):
		fresh.unreadable = err
		return &store{file: boltfile.Blank(path, storeFormat)}, fresh, nil
	case err != nil:
		return nil, state{}, err
	case l.state.storeID == "" && l.source != nil:
		fresh.unreadable = fmt.Errorf("%s is %w: its last record is missing", path, boltfile.ErrUnreadable)
		return &store{file: boltfile.Blank(path, storeFormat)}, fresh, file.Close()
	case l.state.storeID == "":
		s := &store{file: file}
		return s, fresh, s.save(fresh)
	default:
		return &store{file, l.state.gateway, l.runs}, l.state, nil
	}
}

type loader struct {
	source *pb.Spec
	runs   []run
	state  state
}

func (l *loader) load(r boltfile.Record) error {
	switch key := string(r.Key); {
	case key == specKey:
		l.source = &pb.Spec{}
		return proto.Unmarshal(r.Value, l.source)
	case key == pinsKey:
		return l.loadPins(r.Value)
	case strings.HasPrefix(key, runKey) && len(key) == len(runKey)+4 && l.source != nil:
		start := len(l.source.Forwards)
		err := proto.UnmarshalOptions{Merge: true}.Unmarshal(r.Value, l.source)
		l.runs = append(l.runs, run{binary.BigEndian.Uint32(r.Key[len(runKey):]), slices.Clone(l.source.Forwards[start:])})
		return err
	case key == headKey:
		return l.loadHead(r.Value)
	default:
		return fmt.Errorf("it holds an unexpected record, %q", key)
	}
}

func (l *loader) loadPins(value []byte) error {
	var stored storedPins
	err := json.Unmarshal(value, &stored)
	l.state.pins = dhcpd.Pins{}
	for name, addrs := range stored {
		for _, addr := range addrs {
			l.state.pins[dhcpd.Pin{Reservation: name, Family: spec.FamilyOf(addr)}] = addr
		}
	}
	return err
}

func (l *loader) loadHead(value []byte) (err error) {
	var h head
	if err := json.Unmarshal(value, &h); err != nil {
		return err
	}
	l.state.storeID, l.state.generation = h.StoreID, h.Generation
	if h.Generation == 0 && l.source == nil {
		return nil
	}
	if l.source == nil || l.state.pins == nil || len(l.source.Forwards) != h.Forwards {
		return errors.New("a record is missing")
	}
	l.state.gateway, err = spec.Parse(l.source)
	return err
}

// batch is the records of one save.
type batch struct {
	records []boltfile.Record
	err     error
}

func (b *batch) put(key string, value []byte, err error) {
	b.records, b.err = append(b.records, boltfile.Record{Key: []byte(key), Value: value}), errors.Join(b.err, err)
}

func (b *batch) putJSON(key string, value any) {
	encoded, err := json.Marshal(value)
	b.put(key, encoded, err)
}

func (b *batch) putSpec(key string, value *pb.Spec) {
	encoded, err := proto.Marshal(value)
	b.put(key, encoded, err)
}

// save is the commit point of a write.
func (s *store) save(next state) error {
	var b batch
	h := head{StoreID: next.storeID, Generation: next.generation}
	var runs []run
	if g := next.gateway; g != nil {
		if !g.SameButForForwards(s.gateway) {
			pins := storedPins{}
			for pin, addr := range next.pins {
				pins[pin.Reservation] = append(pins[pin.Reservation], addr)
			}
			b.putSpec(specKey, spec.WithForwards(g.Source, nil))
			b.putJSON(pinsKey, pins)
		}
		runs, h.Forwards = b.putRuns(s.runs, g.Source.Forwards), len(g.Forwards)
	}
	if b.putJSON(headKey, h); b.err == nil {
		b.err = s.file.Write(b.records...)
	}
	if b.err != nil {
		s.distrust(runs)
		return fmt.Errorf("store the spec: %w", b.err)
	}
	s.gateway, s.runs = next.gateway, runs
	return nil
}

// distrust makes the next save write or delete every record, since a write
// that failed in its last sync may have reached the disk all the same.
func (s *store) distrust(attempted []run) {
	var count uint32
	for _, r := range slices.Concat(s.runs, attempted) {
		count = max(count, r.number+1)
	}
	s.gateway, s.runs = nil, nil
	for number := range count {
		s.runs = append(s.runs, run{number, []*pb.Forward{{}}}) // equal to no other
	}
}

// putRuns keeps the runs at either end that are unchanged, rewrites those between, and returns all.
func (b *batch) putRuns(old []run, forwards []*pb.Forward) []run {
	first, end := 0, len(old)
	// The last run is not kept for its start, so that new forwards fill it up.
	for ; first < end-1 && slices.Equal(old[first].forwards, forwards[:min(len(forwards), len(old[first].forwards))]); first++ {
		forwards = forwards[len(old[first].forwards):]
	}
	middle := forwards
	for ; end > first && slices.Equal(old[end-1].forwards, middle[max(0, len(middle)-len(old[end-1].forwards)):]); end-- {
		middle = middle[:len(middle)-len(old[end-1].forwards)]
	}
	if len(middle) > (end-first)*runLength {
		middle, end = forwards, len(old) // more runs can only come at the very end
	}

	runs, spare := slices.Clone(old[:first]), old[first:end]
	for chunk := range slices.Chunk(middle, runLength) {
		r := run{forwards: slices.Clone(chunk)} // or it would keep the whole list alive
		if len(spare) > 0 {
			r.number, spare = spare[0].number, spare[1:]
		} else if len(runs) > 0 {
			r.number = runs[len(runs)-1].number + 1
		}
		b.putSpec(r.key(), &pb.Spec{Forwards: chunk})
		runs = append(runs, r)
	}
	for _, r := range spare {
		b.put(r.key(), nil, nil)
	}
	return append(runs, old[end:]...)
}

func (r run) key() string { return string(binary.BigEndian.AppendUint32([]byte(runKey), r.number)) }
