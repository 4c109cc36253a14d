package attributes

import (
	"math/big"
	"time"

	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Refresh sets the attributes that are fields of a message. A message cannot tell "", 0, false, [] or {}
// from null, so for a field that it lacks, whichever of those the object has stays.
func (o Object) Refresh(from proto.Message) {
	o.refresh(from.ProtoReflect())
}

func (o Object) refresh(from protoreflect.Message) {
	for name, field := range fieldsOf(from.Descriptor()) {
		if earlier, inSchema := o.values[name]; inSchema {
			o.values[name] = refreshed(earlier, field, from)
		}
	}
}

func refreshed(earlier tftypes.Value, field protoreflect.FieldDescriptor, from protoreflect.Message) tftypes.Value {
	value := from.Get(field)
	switch {
	case formOf(field) == object:
		next := refreshedObject(earlier, value.Message())
		if earlier.IsNull() && next.Equal(ObjectOf(earlier).Value()) {
			return earlier
		}
		return next
	case !from.Has(field):
		if !field.HasPresence() && isZero(earlier) {
			return earlier
		}
		return null(earlier.Type())
	case formOf(field) == objects:
		entries := contentOf[[]tftypes.Value](earlier)
		return listOf(earlier.Type(), value.List(), func(i int, kind tftypes.Type) tftypes.Value {
			if i < len(entries) {
				return refreshedObject(entries[i], value.List().Get(i).Message())
			}
			return refreshedObject(null(kind), value.List().Get(i).Message())
		})
	default:
		return reported(earlier.Type(), field, value)
	}
}

func refreshedObject(earlier tftypes.Value, from protoreflect.Message) tftypes.Value {
	o := ObjectOf(earlier)
	o.refresh(from)
	return o.Value()
}

func isZero(value tftypes.Value) bool {
	n := contentOf[big.Float](value)
	return contentOf[string](value) == "" && n.Sign() == 0 && !contentOf[bool](value) && len(contentOf[[]tftypes.Value](value)) == 0
}

// Report sets the attributes that are fields of a message, for a data source. Only a field that can be absent is ever null.
func (o Object) Report(from proto.Message) {
	m := from.ProtoReflect()
	for name, field := range fieldsOf(m.Descriptor()) {
		kind, inSchema := o.kind.AttributeTypes[name]
		switch {
		case !inSchema:
		case field.HasPresence() && !m.Has(field):
			o.values[name] = null(kind)
		default:
			o.values[name] = reported(kind, field, m.Get(field))
		}
	}
}

// reported converts a field's value, or one entry of it.
func reported(kind tftypes.Type, field protoreflect.FieldDescriptor, value protoreflect.Value) tftypes.Value {
	switch content := value.Interface().(type) {
	case protoreflect.List:
		return listOf(kind, content, func(i int, kind tftypes.Type) tftypes.Value { return reported(kind, field, content.Get(i)) })
	case protoreflect.Message:
		if moment, isTime := content.Interface().(*timestamppb.Timestamp); isTime {
			return tftypes.NewValue(kind, moment.AsTime().Format(time.RFC3339))
		}
		o := ObjectOf(null(kind))
		o.Report(content.Interface())
		return o.Value()
	case protoreflect.EnumNumber:
		known := field.Enum().Values().ByNumber(content)
		if known == nil { // it is a later agent's
			return null(kind)
		}
		return tftypes.NewValue(kind, string(known.Name()))
	default:
		return tftypes.NewValue(kind, content)
	}
}

func listOf(kind tftypes.Type, list protoreflect.List, entry func(int, tftypes.Type) tftypes.Value) tftypes.Value {
	entries := make([]tftypes.Value, list.Len())
	for i := range entries {
		entries[i] = entry(i, kind.(tftypes.List).ElementType)
	}
	return tftypes.NewValue(kind, entries)
}
