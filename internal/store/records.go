package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
)

// The current format has five kinds of record:
//
//	0 head                      JSON
//	KIND/, then its position    a resource's protobuf message, as it was sent
//	pins/NAME/4, pins/NAME/6    an address, in 4 or 16 bytes
//	claims/PATH                 JSON: the owner and the uid
//	history/, a generation, N   part N of that generation's revision
const (
	headKey     = "0 head"
	pinsStem    = "pins"
	claimsStem  = "claims"
	historyStem = "history"
)

var errMissingRecord = errors.New("a record is missing")

type head struct {
	StoreID     string `json:"store_id"`
	Generation  uint64 `json:"generation"`
	Lost        bool   `json:"lost,omitempty"`
	Unconfirmed bool   `json:"unconfirmed,omitempty"`

	Terms      []Mark            `json:"terms,omitempty"`
	Absorbed   Mark              `json:"absorbed,omitzero"`
	LeftBehind []spec.LeftBehind `json:"left_behind,omitempty"`

	// The number of each other kind of record, so that a lost one shows.
	counts
	Revisions int `json:"revisions"`
}

type counts struct {
	Resources int `json:"resources"`
	Pins      int `json:"pins"`
	Claims    int `json:"claims,omitempty"`
}

func countsOf(g *spec.Gateway) counts { return counts{g.Len(), g.PinCount(), g.ClaimCount()} }

// state returns all but the gateway.
func (h *head) state(history History) State {
	return State{
		StoreID: h.StoreID, Lineage: Lineage{h.Generation, h.Unconfirmed, h.Terms, h.Absorbed},
		Lost: h.Lost, LeftBehind: h.LeftBehind, History: history,
	}
}

func resourceKey(slot spec.Slot) []byte {
	return binary.BigEndian.AppendUint64([]byte(slot.Kind.String()+"/"), uint64(slot.Position))
}

func pinKey(pin spec.Pin) []byte {
	return fmt.Appendf(nil, "%s/%s/%d", pinsStem, pin.Reservation, pin.Family)
}

// encode returns the records that a save writes and deletes. The delta may be nil, and saved is the history that is stored.
func encode(next State, delta *spec.Delta, saved History) ([]boltfile.Record, error) {
	h := head{
		StoreID: next.StoreID, Generation: next.Generation, Lost: next.Lost, Unconfirmed: next.Unconfirmed,
		Terms: next.Terms, Absorbed: next.Absorbed, LeftBehind: next.LeftBehind, Revisions: len(next.History),
	}
	var changed []boltfile.Record
	if delta != nil {
		h.counts = countsOf(next.Gateway)
		var err error
		changed, err = encodeSpec(delta)
		if err != nil {
			return nil, err
		}
	}
	value, err := json.Marshal(h)
	return slices.Concat([]boltfile.Record{{Key: []byte(headKey), Value: value}}, changed, next.History.recordsSince(saved)), err
}

func encodeAll(state State) ([]boltfile.Record, error) {
	if state.Gateway == nil {
		return encode(state, nil, nil)
	}
	return encode(state, spec.Whole(state.Gateway), nil)
}

func encodeSpec(delta *spec.Delta) ([]boltfile.Record, error) {
	resources, resourcesErr := encodeResources(delta)
	claims, claimsErr := encodeClaims(delta)
	return slices.Concat(resources, encodePins(delta), claims), errors.Join(resourcesErr, claimsErr)
}

func encodeResources(delta *spec.Delta) ([]boltfile.Record, error) {
	var deletions, writes []boltfile.Record
	for _, e := range delta.Edits {
		old := storedOf(e.Old)
		next := storedOf(e.New)
		if old == next {
			continue // it was only checked again
		}
		if old.Source != nil && (next.Source == nil || next.Slot != old.Slot) {
			deletions = append(deletions, boltfile.Record{Key: resourceKey(old.Slot)})
		}
		if next.Source != nil {
			// Appending to an empty slice gives an empty message a value that is not nil.
			value, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, next.Source)
			if err != nil {
				return nil, err
			}
			writes = append(writes, boltfile.Record{Key: resourceKey(next.Slot), Value: value})
		}
	}
	// Deletions go first, since one resource may take the slot that another leaves.
	return append(deletions, writes...), nil
}

func storedOf(r spec.Resource) spec.Stored {
	if r == nil {
		return spec.Stored{}
	}
	return spec.Stored{Slot: r.Info().Slot, Source: r.Info().Source}
}

func encodePins(delta *spec.Delta) (changed []boltfile.Record) {
	for _, e := range delta.Edits {
		if e.Info().Kind != spec.KindReservation {
			continue
		}
		for _, family := range []spec.Family{spec.IPv4, spec.IPv6} {
			pin := spec.Pin{Reservation: e.Info().Name.Key(), Family: family}
			if addr := delta.New.Pinned(pin); addr != delta.Old.Pinned(pin) {
				changed = append(changed, boltfile.Record{Key: pinKey(pin), Value: addr.AsSlice()}) // nil, for no address, deletes
			}
		}
	}
	return changed
}

func encodeClaims(delta *spec.Delta) (changed []boltfile.Record, err error) {
	for id := range delta.Reclaimed() {
		record := boltfile.Record{Key: []byte(claimsStem + "/" + id.String())}
		if claim := delta.New.Claim(id); claim != (spec.Claim{}) {
			record.Value, err = json.Marshal(claim)
		}
		if err != nil {
			return nil, err
		}
		changed = append(changed, record)
	}
	return changed, nil
}

// records is a file's content as it is read, or the changes to one, in which a nil value deletes.
type records struct {
	head      *head
	resources []spec.Stored
	pins      spec.Pins
	claims    spec.Claims
	history   History
}

func (r *records) load(record boltfile.Record) error {
	key := string(record.Key)
	if key == headKey {
		return json.Unmarshal(record.Value, &r.head)
	}
	stem, rest, _ := strings.Cut(key, "/")
	if stem == pinsStem {
		return r.loadPin(rest, record.Value)
	}
	if stem == claimsStem {
		return r.loadClaim(rest, record.Value)
	}
	if stem == historyStem && len(rest) == 12 {
		return r.loadRevision(binary.BigEndian.Uint64([]byte(rest)), record.Value)
	}
	for kind := range spec.Kinds() {
		if stem == kind.String() && len(rest) == 8 {
			position := spec.Position(binary.BigEndian.Uint64([]byte(rest)))
			return r.loadResource(spec.Slot{Kind: kind, Position: position}, record.Value)
		}
	}
	return fmt.Errorf("it holds an unexpected record, %q", key)
}

func (r *records) loadResource(slot spec.Slot, value []byte) error {
	if value == nil {
		r.resources = append(r.resources, spec.Stored{Slot: slot})
		return nil
	}
	message := slot.Kind.NewMessage()
	r.resources = append(r.resources, spec.Stored{Slot: slot, Source: message})
	return proto.Unmarshal(value, message)
}

func (r *records) loadPin(key string, value []byte) error {
	name, version, _ := strings.Cut(key, "/")
	family, known := map[string]spec.Family{"4": spec.IPv4, "6": spec.IPv6}[version]
	addr, ok := netip.AddrFromSlice(value)
	if !known || value != nil && (!ok || family != spec.FamilyOf(addr)) {
		return fmt.Errorf("pin %q is no address of its family", key)
	}
	if r.pins == nil {
		r.pins = spec.Pins{}
	}
	r.pins[spec.Pin{Reservation: spec.Name(name), Family: family}] = addr
	return nil
}

func (r *records) loadClaim(path string, value []byte) error {
	id, err := spec.ParseID(path)
	var claim spec.Claim
	if err == nil && value != nil {
		err = json.Unmarshal(value, &claim)
	}
	if r.claims == nil {
		r.claims = spec.Claims{}
	}
	r.claims[id] = claim
	return err
}

func (r *records) state() (State, error) {
	found := counts{len(r.resources), len(r.pins), len(r.claims)}
	if r.head == nil || found != r.head.counts || len(r.history) != r.head.Revisions {
		return State{}, errMissingRecord
	}
	state := r.head.state(r.history)
	if state.Generation == 0 {
		return state, nil
	}
	var err error
	state.Gateway, err = spec.Restore(r.resources, r.pins, r.claims)
	return state, err
}
