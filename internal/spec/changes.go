package spec

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// maxListedBytes is about how much the values of created and deleted resources may add to a write's
// reply: those of a thousand or two. More would push a reply past what its client accepts.
const maxListedBytes = 256 << 10

// Changes lists what the delta changes in meaning, and the resources that it so creates
// or updates. Spelling, order, the case of names and written-out defaults are no change.
func (d *Delta) Changes() (changes []*pb.Change, changed []Resource) {
	room := maxListedBytes
	for _, e := range d.Edits {
		change := e.change()
		if change == nil {
			continue
		}
		if change.GetAction() != pb.ChangeAction_CHANGE_ACTION_UPDATE && room > 0 {
			change.Fields = e.values()
			room -= proto.Size(change)
		}
		changes = append(changes, change)
		if e.New != nil {
			changed = append(changed, e.New)
		}
	}
	return changes, changed
}

// change returns what the edit changes in meaning, or nil.
func (e Edit) change() *pb.Change {
	switch {
	case e.Old == nil:
		return &pb.Change{Action: pb.ChangeAction_CHANGE_ACTION_CREATE, Path: e.Info().Path()}
	case e.New == nil:
		return &pb.Change{Action: pb.ChangeAction_CHANGE_ACTION_DELETE, Path: e.Info().Path()}
	case e.Old.Info().Source == e.New.Info().Source && !kinds[e.Info().Kind].followsNetworks:
		return nil // it was only checked again
	}
	old := e.Old.canonical()
	next := e.New.canonical()
	if proto.Equal(old, next) {
		return nil
	}
	fields := diffFields("", old.ProtoReflect(), next.ProtoReflect())
	if len(fields) == 0 {
		return nil
	}
	return &pb.Change{Action: pb.ChangeAction_CHANGE_ACTION_UPDATE, Path: e.Info().Path(), Fields: fields}
}

// values lists the fields of a resource that is created or deleted.
func (e Edit) values() []*pb.FieldChange {
	fields := setFields("", cmp.Or(e.New, e.Old).canonical().ProtoReflect())
	if e.New == nil {
		for _, f := range fields {
			f.OldValue = f.GetNewValue()
			f.NewValue = ""
		}
	}
	return fields
}

func setFields(prefix string, m protoreflect.Message) (set []*pb.FieldChange) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		path := prefix + field.TextName()
		switch {
		case path == "name" || !m.Has(field):
		case field.Message() != nil && !field.IsList():
			set = append(set, setFields(path+".", m.Get(field).Message())...)
		default:
			set = append(set, &pb.FieldChange{Field: path, NewValue: formatField(m, field)})
		}
	}
	return set
}

func diffFields(prefix string, old, next protoreflect.Message) []*pb.FieldChange {
	var changes []*pb.FieldChange
	fields := old.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		path := prefix + field.TextName()
		switch {
		case path == "name": // it can differ only in case
		case field.Message() != nil && !field.IsList():
			changes = append(changes, diffFields(path+".", old.Get(field).Message(), next.Get(field).Message())...)
		default:
			change := &pb.FieldChange{Field: path, OldValue: formatField(old, field), NewValue: formatField(next, field)}
			if change.OldValue != change.NewValue {
				changes = append(changes, change)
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
	var pairs []string
	for i := range fields.Len() {
		if field := fields.Get(i); m.Has(field) {
			pairs = append(pairs, field.TextName()+": "+formatField(m, field))
		}
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}
