package specfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var (
	// decimal is a number that every YAML tool writes back with the same digits.
	decimal = regexp.MustCompile(`^(0|[1-9][0-9]{0,9})$`)

	// fragile is text that the library would leave unquoted at a risk: anything
	// but printable ASCII, and YAML 1.1's booleans and base-60 numbers, such as
	// the MAC 52:54:00:12:34:56.
	fragile = regexp.MustCompile(`[^ -~]|^(?i:y|n|yes|no|on|off|<<|[0-9]+(:[0-5]?[0-9])+)$`)
)

// YAML writes the fields of src that are set, in the order of the .proto file.
// Read turns the result back into an equal message.
func YAML(src *pb.Spec) ([]byte, error) {
	// Applying a file that silently lacked these would delete them.
	if unknown := spec.UnknownFields(src); unknown != nil {
		return nil, fmt.Errorf("the spec comes from a newer version:\n%w", unknown)
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(messageNode(src.ProtoReflect())), encoder.Close()); err != nil {
		return nil, fmt.Errorf("write spec: %w", err)
	}
	return out.Bytes(), nil
}

func messageNode(m protoreflect.Message) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); m.Has(field) {
			key := &yaml.Node{Kind: yaml.ScalarNode, Value: field.TextName()}
			node.Content = append(node.Content, key, valueNode(m.Get(field)))
		}
	}
	return node
}

func valueNode(value protoreflect.Value) *yaml.Node {
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		return messageNode(v)
	case protoreflect.List:
		node := &yaml.Node{Kind: yaml.SequenceNode}
		for i := range v.Len() {
			node.Content = append(node.Content, valueNode(v.Get(i)))
		}
		return node
	case string:
		return stringNode(v)
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: value.String()}
	}
}

func stringNode(s string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s}
	switch {
	case decimal.MatchString(s):
		node.Tag = "!!int"
	case fragile.MatchString(s):
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}
