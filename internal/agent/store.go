package agent

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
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

	headKey, specKey = "head", "spec"
)

// state is what the store holds. It does not change.
type state struct {
	storeID    string
	generation uint64
	gateway    *spec.Gateway // nil before the first write, and if unreadable
	pins       dhcpd.Pins
	unreadable error
}

// head is the stored form of all but the spec itself.
type head struct {
	StoreID    string                     `json:"store_id"`
	Generation uint64                     `json:"generation"`
	Pins       map[spec.Name][]netip.Addr `json:"pins,omitempty"`
}

type store struct{ file *boltfile.File }

// openStore leaves a file that it cannot read whole just as it is. The next save sets it aside.
func openStore(stateDir string) (*store, state, error) {
	path := filepath.Join(stateDir, storeFile)
	var h head
	var gateway *spec.Gateway
	file, err := boltfile.Open(path, storeFormat, func(r boltfile.Record) (err error) {
		switch string(r.Key) {
		case headKey:
			return json.Unmarshal(r.Value, &h)
		case specKey:
			gateway, err = decodeSpec(r.Value)
			return err
		default:
			return fmt.Errorf("it holds an unknown record, %q", r.Key)
		}
	})
	if err == nil && (gateway == nil) != (h.Generation == 0) {
		err = errors.Join(fmt.Errorf("%s is %w: a record is missing", path, boltfile.ErrUnreadable), file.Close())
	}

	fresh := state{storeID: strings.ToLower(rand.Text())}
	switch {
	case errors.Is(err, boltfile.ErrUnreadable):
		fresh.unreadable = err
		return &store{boltfile.Blank(path, storeFormat)}, fresh, nil
	case err != nil:
		return nil, state{}, err
	case h.StoreID == "":
		s := &store{file}
		return s, fresh, s.save(fresh)
	}

	pins := dhcpd.Pins{}
	for name, addrs := range h.Pins {
		for _, addr := range addrs {
			pins[dhcpd.Pin{Reservation: name, Family: spec.FamilyOf(addr)}] = addr
		}
	}
	return &store{file}, state{storeID: h.StoreID, generation: h.Generation, gateway: gateway, pins: pins}, nil
}

func decodeSpec(encoded []byte) (*spec.Gateway, error) {
	source := &pb.Spec{}
	if err := proto.Unmarshal(encoded, source); err != nil {
		return nil, err
	}
	return spec.Parse(source)
}

// save is the commit point of a write.
func (s *store) save(next state) error {
	h := head{StoreID: next.storeID, Generation: next.generation, Pins: map[spec.Name][]netip.Addr{}}
	for pin, addr := range next.pins {
		h.Pins[pin.Reservation] = append(h.Pins[pin.Reservation], addr)
	}
	encoded, err := json.Marshal(h)
	if err != nil {
		return err
	}
	records := []boltfile.Record{{Key: []byte(headKey), Value: encoded}}
	if next.gateway != nil {
		if encoded, err = proto.Marshal(next.gateway.Source); err != nil {
			return err
		}
		records = append(records, boltfile.Record{Key: []byte(specKey), Value: encoded})
	}
	if err := s.file.Write(records...); err != nil {
		return fmt.Errorf("store the spec: %w", err)
	}
	return nil
}
