package store

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// format1 is the content of a file of the first format, which is only ever read. Its records, in key order:
//
//	1 spec                      a Spec without its forwards
//	2 pins                      JSON: each reservation's name, with a list of addresses
//	3 forwards , then a number  a Spec of nothing but the next few forwards
//	4 head                      JSON
type format1 struct {
	seen bool
	spec *pb.Spec
	pins map[spec.Name][]netip.Addr
	head *struct {
		StoreID    string `json:"store_id"`
		Generation uint64 `json:"generation"`
		Forwards   int    `json:"forwards"`
	}
}

func (f *format1) load(record boltfile.Record) error {
	f.seen = true
	key := string(record.Key)
	switch {
	case key == "1 spec":
		f.spec = &pb.Spec{}
		return proto.Unmarshal(record.Value, f.spec)
	case key == "2 pins":
		return json.Unmarshal(record.Value, &f.pins)
	case strings.HasPrefix(key, "3 forwards ") && f.spec != nil:
		return proto.UnmarshalOptions{Merge: true}.Unmarshal(record.Value, f.spec)
	case key == "4 head":
		return json.Unmarshal(record.Value, &f.head)
	default:
		return fmt.Errorf("it holds an unexpected record, %q", key)
	}
}

// state checks that no record is missing, and rebuilds the gateway.
func (f *format1) state() (State, error) {
	if f.head == nil {
		return State{}, errMissingRecord
	}
	state := State{StoreID: f.head.StoreID, Lineage: Lineage{Generation: f.head.Generation}}
	if state.Generation == 0 && f.spec == nil {
		return state, nil
	}
	if f.spec == nil || f.pins == nil || len(f.spec.Forwards) != f.head.Forwards {
		return State{}, errMissingRecord
	}
	if unknown := spec.UnknownFields(f.spec); unknown != nil {
		return State{}, unknown
	}

	pins := spec.Pins{}
	for name, addresses := range f.pins {
		for _, addr := range addresses {
			pins[spec.Pin{Reservation: name, Family: spec.FamilyOf(addr)}] = addr
		}
	}
	var err error
	state.Gateway, err = spec.Restore(spec.Split(f.spec), pins, nil)
	return state, err
}
