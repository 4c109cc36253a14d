package gateway

import (
	"maps"
	"net/netip"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Snapshot is one generation of a gateway. It does not change.
type Snapshot struct {
	StoreID   string
	Spec      *pb.Spec // nil before the first
	Resources map[spec.ID]proto.Message
	Claims    spec.Claims
	Addresses map[spec.ID]Addresses // of the reservations

	parsed func() (*spec.Gateway, error)
}

// Released is the claim of a section that has been emptied. The agent ends a claim only with its resource, so this stands for none.
var Released = spec.Claim{Owner: "(nobody)", UID: "(none)"}

// Addresses are a reservation's, whether declared or pinned.
type Addresses struct {
	IP   netip.Addr `json:"ip,omitzero"`
	IPv6 netip.Addr `json:"ipv6,omitzero"`
}

// AddressesOf reads two addresses as the agent does. One that is absent or malformed is zero.
func AddressesOf(ip, ipv6 string) (a Addresses) {
	a.IP, _ = spec.ParseAddr(ip)
	a.IPv6, _ = spec.ParseAddr(ipv6)
	return a
}

// NewSnapshot takes one generation twice: as it was sent, and with its pins.
func NewSnapshot(stored *pb.GetSpecResponse, withPins *pb.Spec) *Snapshot {
	s := &Snapshot{
		StoreID: stored.GetStoreId(), Spec: stored.GetSpec(), Resources: maps.Collect(spec.ResourcesIn(stored.GetSpec())),
		Claims: spec.Claims{}, Addresses: map[spec.ID]Addresses{},
		parsed: sync.OnceValues(func() (*spec.Gateway, error) { return spec.Parse(stored.GetSpec()) }),
	}
	for _, message := range stored.GetClaims() {
		id, isKnown := spec.IDAt(message.GetPath()) // a later agent may have more kinds
		claim := spec.Claim{Owner: message.GetOwner(), UID: message.GetUid()}
		if isKnown && claim != Released {
			s.Claims[id] = claim
		}
	}
	for _, r := range withPins.GetReservations() {
		s.Addresses[spec.IDOf(spec.KindReservation, r)] = AddressesOf(r.GetIp(), r.GetIpv6())
	}
	return s
}

// Has reports whether the gateway has a resource that means the same as a message, however either is spelt.
func (s *Snapshot) Has(id spec.ID, message proto.Message) bool {
	if proto.Equal(s.Resources[id], message) {
		return true
	}
	g, err := s.parsed()
	if err != nil {
		return false
	}
	upsert := &pb.Spec{}
	id.Kind.AddTo(upsert, message)
	delta, err := g.Update(upsert, nil)
	if err != nil {
		return false
	}
	changes, _ := delta.Changes()
	return len(changes) == 0
}
