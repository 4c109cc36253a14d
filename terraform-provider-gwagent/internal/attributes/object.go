package attributes

import (
	"maps"

	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

// Object is a configuration, a plan or a state, by attribute.
type Object struct {
	kind   tftypes.Object
	values map[string]tftypes.Value
}

// ObjectOf copies a value of an object type. If that is null or unknown, each attribute is null.
func ObjectOf(value tftypes.Value) Object {
	o := Object{value.Type().(tftypes.Object), map[string]tftypes.Value{}}
	for name, kind := range o.kind.AttributeTypes {
		o.values[name] = null(kind)
	}
	maps.Copy(o.values, contentOf[map[string]tftypes.Value](value))
	return o
}

// contentOf returns what a value holds, or the zero T if it is null or unknown. The schema has settled its type.
func contentOf[T any](value tftypes.Value) (content T) {
	_ = value.As(&content)
	return content
}

func null(kind tftypes.Type) tftypes.Value { return tftypes.NewValue(kind, nil) }

// Value returns the object as Terraform takes it.
func (o Object) Value() tftypes.Value { return tftypes.NewValue(o.kind, o.values) }

// IsKnown reports whether an attribute's value has been decided.
func (o Object) IsKnown(name string) bool { return o.values[name].IsKnown() }

// Text returns a string attribute. It is empty if that is null, unknown or not in the schema.
func (o Object) Text(name string) string { return contentOf[string](o.values[name]) }

// IsTrue is Text for a boolean.
func (o Object) IsTrue(name string) bool { return contentOf[bool](o.values[name]) }

// SetText sets a string attribute, to null if the text is empty.
func (o Object) SetText(name, text string) {
	if text == "" {
		o.values[name] = null(tftypes.String)
	} else {
		o.values[name] = tftypes.NewValue(tftypes.String, text)
	}
}

// SetUnknown leaves an attribute to be decided by the apply.
func (o Object) SetUnknown(name string) {
	o.values[name] = tftypes.NewValue(o.kind.AttributeTypes[name], tftypes.UnknownValue)
}
