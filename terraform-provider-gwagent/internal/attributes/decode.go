package attributes

import (
	"math"
	"math/big"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/spec"
)

// Findings are what decoding an object has met with.
type Findings struct {
	// HasUnknown is set if a value is unknown. Such a string has become spec.Undecided, and any other is left out.
	HasUnknown  bool
	Diagnostics diag.Diagnostics
}

// Decode sets those of a message's fields that the object has as attributes.
func (o Object) Decode(into proto.Message) Findings {
	var f Findings
	f.message(path.Empty(), o.values, into.ProtoReflect())
	return f
}

func (f *Findings) message(at path.Path, values map[string]tftypes.Value, into protoreflect.Message) {
	for name, field := range fieldsOf(into.Descriptor()) {
		if value, inSchema := values[name]; inSchema && !value.IsNull() {
			f.field(at.AtName(name), value, field, into)
		}
	}
}

func (f *Findings) field(at path.Path, value tftypes.Value, field protoreflect.FieldDescriptor, into protoreflect.Message) {
	if !value.IsKnown() && formOf(field) != text {
		f.HasUnknown = true
		return
	}
	if !field.IsList() {
		into.Set(field, f.single(at, value, field, into.NewField(field)))
		return
	}
	entries := contentOf[[]tftypes.Value](value)
	if len(entries) == 0 && spec.NeverEmpty(field) {
		f.Diagnostics.AddAttributeError(at, "Empty list", "An empty list would match anything. List an entry, or set it to null if you mean that.")
	}
	list := into.Mutable(field).List()
	for i, entry := range entries {
		if entry.IsNull() {
			f.Diagnostics.AddAttributeError(at.AtListIndex(i), "Null in a list", "Each entry needs a value.")
		}
		list.Append(f.single(at.AtListIndex(i), entry, field, list.NewElement()))
	}
}

// single converts a field's value, or one entry of it. A message is filled in place of the blank one.
func (f *Findings) single(at path.Path, value tftypes.Value, field protoreflect.FieldDescriptor, blank protoreflect.Value) protoreflect.Value {
	f.HasUnknown = f.HasUnknown || !value.IsKnown()
	switch singleFormOf(field) {
	case object:
		f.message(at, contentOf[map[string]tftypes.Value](value), blank.Message())
		return blank
	case boolean:
		return protoreflect.ValueOfBool(contentOf[bool](value))
	case number:
		return protoreflect.ValueOfUint32(f.number(at, contentOf[big.Float](value)))
	default:
		if !value.IsKnown() {
			return protoreflect.ValueOfString(spec.Undecided)
		}
		return protoreflect.ValueOfString(contentOf[string](value))
	}
}

func (f *Findings) number(at path.Path, value big.Float) uint32 {
	n, _ := value.Int64()
	if !value.IsInt() || n < 0 || n > math.MaxUint32 {
		f.Diagnostics.AddAttributeError(at, "Invalid number", value.String()+" is not a whole number from 0 to 4294967295.")
		return 0
	}
	return uint32(n)
}
