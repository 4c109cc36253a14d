// Package attributes derives Terraform's schemas, and the conversions of their values, from the API's messages.
// It names no field, so a new one needs no code here.
package attributes

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"iter"
	"regexp"
	"sync"

	datasource "github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	resource "github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"google.golang.org/protobuf/reflect/protoreflect"
)

//go:embed comments.json
var commentsJSON []byte

var comments = sync.OnceValue(func() (all map[protoreflect.FullName]string) {
	if err := json.Unmarshal(commentsJSON, &all); err != nil {
		panic(err)
	}
	return all
})

// Comment returns what the API says of a message or a field.
func Comment(d protoreflect.Descriptor) string { return comments()[d.FullName()] }

var requiredInComment = regexp.MustCompile(`\bRequired[.,]`)

// isRequired goes by the comment, since proto3 has no such label. A test holds it to the parser.
func isRequired(field protoreflect.FieldDescriptor) bool {
	return field.Name() == "name" || requiredInComment.MatchString(Comment(field))
}

// A form is the shape of a field's value.
type form int

const (
	unsupported form = iota
	text             // also an enum's name, or a time
	number
	boolean
	texts
	object
	objects
)

const timestamp = "google.protobuf.Timestamp"

func formOf(field protoreflect.FieldDescriptor) form {
	single := singleFormOf(field)
	switch {
	case field.IsMap():
		return unsupported
	case !field.IsList():
		return single
	case single == text:
		return texts
	case single == object:
		return objects
	default:
		return unsupported
	}
}

func singleFormOf(field protoreflect.FieldDescriptor) form {
	switch field.Kind() {
	case protoreflect.StringKind, protoreflect.EnumKind:
		return text
	case protoreflect.Uint32Kind, protoreflect.Uint64Kind:
		return number
	case protoreflect.BoolKind:
		return boolean
	case protoreflect.MessageKind:
		if field.Message().FullName() == timestamp {
			return text
		}
		return object
	default:
		return unsupported
	}
}

func fieldsOf(message protoreflect.MessageDescriptor) iter.Seq2[string, protoreflect.FieldDescriptor] {
	return func(yield func(string, protoreflect.FieldDescriptor) bool) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			if !yield(field.TextName(), field) {
				return
			}
		}
	}
}

// Inputs returns a message's fields as a resource's attributes.
func Inputs(message protoreflect.MessageDescriptor) map[string]resource.Attribute {
	inputs := map[string]resource.Attribute{}
	for name, field := range fieldsOf(message) {
		inputs[name] = Input(field)
	}
	return inputs
}

// Input returns a field as a resource's attribute. None is computed or has a default, so the state holds just what was written.
func Input(field protoreflect.FieldDescriptor) resource.Attribute {
	about := Comment(field)
	required := isRequired(field)
	switch formOf(field) {
	case text:
		return resource.StringAttribute{Description: about, Required: required, Optional: !required}
	case number:
		return resource.Int64Attribute{Description: about, Required: required, Optional: !required}
	case boolean:
		return resource.BoolAttribute{Description: about, Required: required, Optional: !required}
	case texts:
		return resource.ListAttribute{Description: about, Required: required, Optional: !required, ElementType: types.StringType}
	case object:
		return resource.SingleNestedAttribute{Description: about, Required: required, Optional: !required, Attributes: Inputs(field.Message())}
	case objects:
		element := resource.NestedAttributeObject{Attributes: Inputs(field.Message())}
		return resource.ListNestedAttribute{Description: about, Required: required, Optional: !required, NestedObject: element}
	default:
		panic(fmt.Sprintf("no attribute can hold %s", field.FullName()))
	}
}

// Outputs returns a message's fields as a data source's attributes.
func Outputs(message protoreflect.MessageDescriptor) map[string]datasource.Attribute {
	outputs := map[string]datasource.Attribute{}
	for name, field := range fieldsOf(message) {
		outputs[name] = output(field)
	}
	return outputs
}

func output(field protoreflect.FieldDescriptor) datasource.Attribute {
	about := Comment(field)
	switch formOf(field) {
	case text:
		return datasource.StringAttribute{Description: about, Computed: true}
	case number:
		return datasource.Int64Attribute{Description: about, Computed: true}
	case boolean:
		return datasource.BoolAttribute{Description: about, Computed: true}
	case texts:
		return datasource.ListAttribute{Description: about, Computed: true, ElementType: types.StringType}
	case object:
		return datasource.SingleNestedAttribute{Description: about, Computed: true, Attributes: Outputs(field.Message())}
	case objects:
		element := datasource.NestedAttributeObject{Attributes: Outputs(field.Message())}
		return datasource.ListNestedAttribute{Description: about, Computed: true, NestedObject: element}
	default:
		panic(fmt.Sprintf("no attribute can hold %s", field.FullName()))
	}
}
