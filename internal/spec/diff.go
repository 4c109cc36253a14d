package spec

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Diff lists what changes in meaning from old, which may be nil, to next.
// Spelling, order, the case of names and written-out defaults are no change.
// Within each list, deletions follow the other changes.
func Diff(old, next *Gateway) []*pb.Change {
	var uplink []*pb.Change
	if old == nil {
		old = &Gateway{}
		uplink = []*pb.Change{{Action: pb.ChangeAction_CHANGE_ACTION_CREATE, Path: "uplink"}}
	} else {
		uplink = diffResource("uplink", old.Uplink.canonical(), next.Uplink.canonical())
	}
	a, b := old.Source, next.Source
	networks := diffList(networksList, true,
		side[*pb.Network]{a.GetNetworks(), func(i int) *pb.Network { return old.Networks[i].Effective() }},
		side[*pb.Network]{b.GetNetworks(), func(i int) *pb.Network { return next.Networks[i].Effective() }})
	// When networks change, the same message can come to mean another network.
	reservations := diffList(reservationsList, len(networks) == 0,
		side[*pb.Reservation]{a.GetReservations(), func(i int) *pb.Reservation { return old.Reservations[i].canonical() }},
		side[*pb.Reservation]{b.GetReservations(), func(i int) *pb.Reservation { return next.Reservations[i].canonical() }})
	forwards := diffList(forwardsList, true,
		side[*pb.Forward]{a.GetForwards(), func(i int) *pb.Forward { return old.Forwards[i].canonical() }},
		side[*pb.Forward]{b.GetForwards(), func(i int) *pb.Forward { return next.Forwards[i].canonical() }})
	staticNATs := diffList(staticNATsList, true,
		side[*pb.StaticNat]{a.GetStaticNats(), func(i int) *pb.StaticNat { return old.StaticNATs[i].canonical() }},
		side[*pb.StaticNat]{b.GetStaticNats(), func(i int) *pb.StaticNat { return next.StaticNATs[i].canonical() }})
	rules := diffList(rulesList, true,
		side[*pb.FirewallRule]{a.GetFirewallRules(), func(i int) *pb.FirewallRule { return old.Rules[i].canonical() }},
		side[*pb.FirewallRule]{b.GetFirewallRules(), func(i int) *pb.FirewallRule { return next.Rules[i].canonical() }})
	// Every gateway has the rest, if only as defaults, so they are only ever updated.
	return slices.Concat(uplink, networks, reservations, forwards, staticNATs, rules,
		diffResource("firewall", old.Firewall.canonical(), next.Firewall.canonical()),
		diffResource("dns", old.canonicalDNS(), next.canonicalDNS()),
		diffResource("nat", old.Timeouts.canonical(), next.Timeouts.canonical()))
}

// side is one list of a gateway, before or after.
type side[R resource] struct {
	source    []R
	canonical func(index int) R
}

// diffList compares resources by name. With trustSource, those whose source
// messages are equal are not rendered.
func diffList[R resource](list string, trustSource bool, old, next side[R]) []*pb.Change {
	// An update leaves most resources where they were, as the very same messages.
	start, oldEnd, nextEnd := 0, len(old.source), len(next.source)
	if trustSource {
		s := SpliceOf(old.source, next.source)
		start, oldEnd, nextEnd = s.Start, s.OldEnd, s.NextEnd
	}

	unmatched := make(map[Name]int, oldEnd-start)
	for i := start; i < oldEnd; i++ {
		unmatched[nameOf(old.source[i].GetName()).Key()] = i
	}
	var changes []*pb.Change
	for j := start; j < nextEnd; j++ {
		name := nameOf(next.source[j].GetName())
		i, existed := unmatched[name.Key()]
		delete(unmatched, name.Key())
		if !existed {
			changes = append(changes, &pb.Change{Action: pb.ChangeAction_CHANGE_ACTION_CREATE, Path: Path(list, name)})
		} else if !trustSource || !proto.Equal(old.source[i], next.source[j]) {
			changes = append(changes, diffResource(Path(list, name), old.canonical(i), next.canonical(j))...)
		}
	}
	for _, r := range old.source[start:oldEnd] {
		name := nameOf(r.GetName())
		if _, gone := unmatched[name.Key()]; gone {
			changes = append(changes, &pb.Change{Action: pb.ChangeAction_CHANGE_ACTION_DELETE, Path: Path(list, name)})
		}
	}
	return changes
}

// diffResource returns the update between two canonical messages, if they differ.
func diffResource(path string, old, next proto.Message) []*pb.Change {
	if proto.Equal(old, next) {
		return nil
	}
	fields := diffFields("", old.ProtoReflect(), next.ProtoReflect())
	if len(fields) == 0 {
		return nil
	}
	return []*pb.Change{{Action: pb.ChangeAction_CHANGE_ACTION_UPDATE, Path: path, Fields: fields}}
}

func diffFields(prefix string, old, next protoreflect.Message) []*pb.FieldChange {
	var changes []*pb.FieldChange
	fields := old.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch path := prefix + field.TextName(); {
		case path == "name": // it can differ only in case
		case field.Message() != nil && !field.IsList():
			changes = append(changes, diffFields(path+".", old.Get(field).Message(), next.Get(field).Message())...)
		default:
			if a, b := formatField(old, field), formatField(next, field); a != b {
				changes = append(changes, &pb.FieldChange{Field: path, OldValue: a, NewValue: b})
			}
		}
	}
	return changes
}

// formatField writes a scalar or a list on one line. An unset one is empty, but
// for a boolean, which is false.
func formatField(m protoreflect.Message, field protoreflect.FieldDescriptor) string {
	if !m.Has(field) && field.Kind() != protoreflect.BoolKind {
		return ""
	}
	if !field.IsList() {
		return m.Get(field).String()
	}
	list := m.Get(field).List()
	items := make([]string, list.Len())
	for i := range items {
		switch item := list.Get(i).Interface().(type) {
		case protoreflect.Message:
			items[i] = formatMessage(item)
		default:
			items[i] = list.Get(i).String()
		}
	}
	return strings.Join(items, ", ")
}

// formatMessage writes a list's element as in a spec file.
func formatMessage(m protoreflect.Message) string {
	fields := m.Descriptor().Fields()
	pairs := make([]string, fields.Len())
	for i := range pairs {
		pairs[i] = fields.Get(i).TextName() + ": " + formatField(m, fields.Get(i))
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}
