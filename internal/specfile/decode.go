package specfile

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/spec"
)

// Aliases can make a small file expand without end. A spec at every limit
// has under two million values.
const (
	maxValues     = 4 << 20
	bytesPerValue = 16 // a long text counts as several values
	maxMergeDepth = 32
)

// neverEmpty are the lists whose absence means "anything", so that commenting
// out the last entry would open what the list kept closed.
var neverEmpty = []protoreflect.Name{"sources", "destinations", "ports"}

// decoder fills messages from YAML nodes, and goes on past every problem.
type decoder struct {
	problems
	budget int // values left to visit; negative once the walk is given up
}

// visit follows an alias and charges for the node. It returns nil for a node
// that must not be read.
func (d *decoder) visit(node *yaml.Node, at *path) *yaml.Node {
	if d.budget < 0 {
		return nil
	}
	target := resolve(node)
	if d.budget -= 1 + len(target.Value)/bytesPerValue; d.budget < 0 {
		d.report(node, nil, "the file expands to more than %d values", maxValues)
		return nil
	}
	if target.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(target.Tag, "!!") {
		d.report(target, at, "the tag %s means nothing in a spec", spec.Quote(target.Tag))
		return nil
	}
	return target
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isEmpty(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && (node.Value == "" || node.Tag == "!!null")
}

func (d *decoder) message(node *yaml.Node, m protoreflect.Message, at *path) {
	d.mapping(node, m, at, make([]bool, m.Descriptor().Fields().Len()), 0)
}

// mapping sets the fields that are not yet done: first from its own keys, then
// from each mapping that it merges, which is YAML's order of precedence.
func (d *decoder) mapping(node *yaml.Node, m protoreflect.Message, at *path, done []bool, depth int) {
	if node.Kind != yaml.MappingNode {
		d.report(node, at, "expected keys and values, found %s", describe(node))
		return
	}
	fields := m.Descriptor().Fields()
	lines := make([]int, fields.Len())
	var merged []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := resolve(pair[0]), d.visit(pair[1], at)
		if value == nil {
			continue
		}
		switch field := fieldNamed(fields, key.Value); {
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case field == nil:
			d.unknownKey(key, at, fields)
		case lines[field.Index()] != 0:
			d.report(key, at, "duplicate key %s, first on line %d", spec.Quote(key.Value), lines[field.Index()])
		default:
			lines[field.Index()] = key.Line
			if !done[field.Index()] {
				done[field.Index()] = true
				d.field(key, value, m, field, at)
			}
		}
	}
	if len(merged) > 0 && depth == maxMergeDepth {
		d.report(node, at, "merge keys form a loop, or nest more than %d deep", maxMergeDepth)
		d.budget = -1
	}
	for _, source := range merged {
		if source = d.visit(source, at); source != nil {
			d.mapping(source, m, at, done, depth+1)
		}
	}
}

func fieldNamed(fields protoreflect.FieldDescriptors, key string) protoreflect.FieldDescriptor {
	if field := fields.ByTextName(key); field != nil {
		return field
	}
	return fields.ByJSONName(key)
}

func (d *decoder) field(key, node *yaml.Node, m protoreflect.Message, field protoreflect.FieldDescriptor, parent *path) {
	at := &path{parent: parent, field: field.TextName()}
	noEntries := isEmpty(node) || (node.Kind == yaml.SequenceNode && len(node.Content) == 0)
	switch {
	case noEntries && slices.Contains(neverEmpty, field.Name()):
		d.report(key, at, "is empty, which would match anything; list an entry, or remove the key if you mean that")
	case isEmpty(node):
	case field.IsList():
		d.list(node, m.Mutable(field).List(), field, at)
	case field.Message() != nil:
		d.message(node, m.Mutable(field).Message(), at)
	default:
		if value, ok := d.scalar(node, field, at); ok {
			m.Set(field, value)
		}
	}
}

func (d *decoder) list(node *yaml.Node, list protoreflect.List, field protoreflect.FieldDescriptor, at *path) {
	items := node.Content
	if node.Kind == yaml.ScalarNode && field.Message() == nil {
		items = []*yaml.Node{node} // a lone value can only mean a list of one
	} else if node.Kind != yaml.SequenceNode {
		d.report(node, at, `expected a list, with "- " before each entry, found %s`, describe(node))
		return
	}
	for i, item := range items {
		switch item = d.visit(item, at); {
		case item == nil:
		case item.Tag == "!!null":
			d.report(item, at, "has an empty entry")
		case field.Message() != nil:
			element := list.AppendMutable().Message()
			d.message(item, element, &path{parent: at.parent, field: at.field, index: i, element: element})
		default:
			if value, ok := d.scalar(item, field, at); ok {
				list.Append(value)
			}
		}
	}
}

// scalar goes by the field's type, never by YAML's guess: 0022 is not octal,
// and a host named "no" is not false.
func (d *decoder) scalar(node *yaml.Node, field protoreflect.FieldDescriptor, at *path) (protoreflect.Value, bool) {
	expected := "a single value"
	switch kind := field.Kind(); {
	case node.Kind != yaml.ScalarNode:
	case kind == protoreflect.StringKind:
		return protoreflect.ValueOfString(node.Value), true
	case kind == protoreflect.BoolKind:
		switch strings.ToLower(strings.TrimSpace(node.Value)) {
		case "true", "yes", "on":
			return protoreflect.ValueOfBool(true), true
		case "false", "no", "off":
			return protoreflect.ValueOfBool(false), true
		}
		expected = "true or false"
	case kind == protoreflect.Uint32Kind:
		if n, err := strconv.ParseUint(strings.TrimSpace(node.Value), 10, 32); err == nil {
			return protoreflect.ValueOfUint32(uint32(n)), true
		}
		expected = "a whole number from 0 to 4294967295"
	}
	d.report(node, at, "expected %s, found %s", expected, describe(node))
	return protoreflect.Value{}, false
}
