package specfile

import (
	"encoding/json"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/spec"
)

// keywords is one JSON Schema, of draft 7, which editors know best.
type keywords map[string]any

// Schema returns a JSON Schema of the form that Read accepts. The descriptions
// are the comments of root, which only a compiler's descriptor has.
func Schema(root protoreflect.MessageDescriptor) ([]byte, error) {
	definitions := keywords{}
	schema := messageSchema(root, definitions)
	schema["$schema"] = "http://json-schema.org/draft-07/schema#"
	schema["$comment"] = "Generated from spec.proto by make generate. DO NOT EDIT."
	schema["title"] = "gwagent spec"
	schema["description"] = commentOf(root)
	schema["definitions"] = definitions
	text, err := json.MarshalIndent(schema, "", "  ")
	return append(text, '\n'), err
}

func messageSchema(m protoreflect.MessageDescriptor, definitions keywords) keywords {
	properties := keywords{}
	// As patterns, the JSON names are accepted without an editor offering every key twice.
	jsonNames := keywords{}
	for i := range m.Fields().Len() {
		field := m.Fields().Get(i)
		schema := fieldSchema(field, definitions)
		schema["description"] = commentOf(field)
		properties[field.TextName()] = schema
		if field.JSONName() != field.TextName() {
			jsonNames["^"+field.JSONName()+"$"] = schema
		}
	}
	return keywords{"type": "object", "properties": properties, "patternProperties": jsonNames, "additionalProperties": false}
}

func fieldSchema(field protoreflect.FieldDescriptor, definitions keywords) keywords {
	value := valueSchema(field, definitions)
	list := keywords{"type": "array", "items": value}
	var forms []keywords
	switch {
	case !field.IsList():
		forms = []keywords{value}
	case field.Message() != nil:
		forms = []keywords{list}
	default: // a single value may stand in for a list of one
		forms = []keywords{value, list}
	}
	if spec.NeverEmpty(field) {
		return keywords{"anyOf": forms, "minItems": 1, "minLength": 1}
	}
	unset := keywords{"enum": []any{nil, ""}}
	return keywords{"anyOf": append(forms, unset)}
}

func valueSchema(field protoreflect.FieldDescriptor, definitions keywords) keywords {
	switch field.Kind() {
	case protoreflect.MessageKind:
		name := string(field.Message().Name())
		definitions[name] = messageSchema(field.Message(), definitions)
		return keywords{"$ref": "#/definitions/" + name}
	case protoreflect.BoolKind:
		return keywords{"type": []string{"boolean", "string"}, "pattern": `^\s*([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[Yy][Ee][Ss]|[Nn][Oo]|[Oo][Nn]|[Oo][Ff][Ff])\s*$`}
	case protoreflect.Uint32Kind:
		return keywords{"type": []string{"integer", "string"}, "minimum": 0, "maximum": uint32(1<<32 - 1), "pattern": `^\s*[0-9]+\s*$`}
	default: // Read takes the text, whatever YAML makes of it
		return keywords{"type": []string{"string", "number", "boolean"}}
	}
}

func commentOf(d protoreflect.Descriptor) string {
	return strings.Join(strings.Fields(d.ParentFile().SourceLocations().ByDescriptor(d).LeadingComments), " ")
}
