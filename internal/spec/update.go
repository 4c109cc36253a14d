package spec

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// resource is the message of an element of one of the spec's lists.
type resource interface {
	comparable
	proto.Message
	GetName() string
}

// resourceKey identifies a resource across all lists.
type resourceKey struct {
	list string
	key  Name
}

// Merge returns current with an update applied: an upsert replaces its namesake
// in place or else appends, and deleting what is absent does nothing. The result
// shares messages with the arguments, and has yet to pass Parse. The error is
// Violations.
func Merge(current, upsert *pb.Spec, remove *pb.ResourceNames) (*pb.Spec, error) {
	var p parser
	next := p.merge(current, upsert, remove)
	if len(p.Violations) > 0 {
		return nil, p.Violations
	}
	return next, nil
}

// ParseUpdate is Merge, then Parse, except that a reference to something that
// the update deletes is InUse rather than MissingReference.
func ParseUpdate(current *Gateway, upsert *pb.Spec, remove *pb.ResourceNames) (*Gateway, error) {
	if current != nil {
		if next := current.editForwards(upsert, remove); next != nil {
			return next, nil
		}
	}
	p := parser{before: cmp.Or(current, &Gateway{})}
	return p.parse(p.merge(p.before.Source, upsert, remove))
}

func (p *parser) merge(current, upsert *pb.Spec, remove *pb.ResourceNames) *pb.Spec {
	p.deleted = map[resourceKey]Name{}
	for _, v := range UnknownFields(remove) {
		v.Path = "delete"
		p.Violations = append(p.Violations, v)
	}
	next := &pb.Spec{
		Uplink:        cmp.Or(upsert.GetUplink(), current.GetUplink()),
		Networks:      mergeList(p, networksList, current.GetNetworks(), upsert.GetNetworks(), remove.GetNetworks()),
		Reservations:  mergeList(p, reservationsList, current.GetReservations(), upsert.GetReservations(), remove.GetReservations()),
		Forwards:      mergeList(p, forwardsList, current.GetForwards(), upsert.GetForwards(), remove.GetForwards()),
		StaticNats:    mergeList(p, staticNATsList, current.GetStaticNats(), upsert.GetStaticNats(), remove.GetStaticNats()),
		FirewallRules: mergeList(p, rulesList, current.GetFirewallRules(), upsert.GetFirewallRules(), remove.GetFirewallRules()),
		Firewall:      cmp.Or(upsert.GetFirewall(), current.GetFirewall()),
		Nat:           cmp.Or(upsert.GetNat(), current.GetNat()),
		Dns:           cmp.Or(upsert.GetDns(), current.GetDns()),
	}
	// Dropping these would half obey a newer control plane. Parse refuses them.
	next.ProtoReflect().SetUnknown(slices.Concat(current.ProtoReflect().GetUnknown(), upsert.ProtoReflect().GetUnknown()))
	return next
}

func mergeList[R resource](p *parser, list string, current, upserts []R, removals []string) []R {
	if len(upserts) == 0 && len(removals) == 0 {
		return slices.Clone(current)
	}
	removed := make(map[Name]int, len(removals))
	for i, text := range removals {
		removed[nameOf(text).Key()] = i
	}

	// unplaced maps a name to its first upsert, until that has a place in the result.
	unplaced := make(map[Name]int, len(upserts))
	for i, r := range upserts {
		name, err := parseName(r.GetName())
		if err != nil {
			continue
		}
		at := place{list: list, name: name, field: "name"}
		if first, taken := unplaced[name.Key()]; taken {
			p.conflict(at, r.GetName(), "is upserted twice, first as", place{field: "upsert." + list}.item(first))
			continue
		}
		if j, both := removed[name.Key()]; both {
			p.conflict(at, r.GetName(), "is upserted, and also deleted by", place{field: "delete." + list}.item(j))
		}
		unplaced[name.Key()] = i
	}

	next := make([]R, 0, len(current)+len(upserts))
	for _, r := range current {
		name := nameOf(r.GetName())
		key := name.Key()
		if i, replaced := unplaced[key]; replaced {
			next = append(next, upserts[i])
			delete(unplaced, key)
		} else if _, gone := removed[key]; gone {
			p.deleted[resourceKey{list, key}] = name
		} else {
			next = append(next, r)
		}
	}
	for i, r := range upserts {
		// One with a bad name goes in too, for Parse to refuse.
		name, err := parseName(r.GetName())
		if first, isNew := unplaced[name.Key()]; err != nil || (isNew && first == i) {
			next = append(next, r)
		}
	}
	return next
}
