package specfile

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/spec"
)

const maxMergeDepth = 32

// openByDefault are the fields whose default is permissive, each with what that means. Such a key without a value draws a warning.
var openByDefault = map[protoreflect.FullName]string{
	"gwagent.v1.Spec.firewall":                       "all of its defaults are allow",
	"gwagent.v1.Spec.firewall_rules":                 "there are no rules",
	"gwagent.v1.Firewall.default_ingress":            "it means allow",
	"gwagent.v1.Firewall.default_egress":             "it means allow",
	"gwagent.v1.Firewall.default_local":              "it means allow",
	"gwagent.v1.FirewallRule.action":                 "it means allow",
	"gwagent.v1.FirewallRule.protocol":               "it means all",
	"gwagent.v1.FirewallRule.icmp_type":              "it means any",
	"gwagent.v1.FirewallRule.icmp_code":              "it means any",
	"gwagent.v1.Forward.protocol":                    "it means both",
	"gwagent.v1.Network.masquerade":                  "it means true",
	"gwagent.v1.Network.nat":                         "every host may go out, with no limit",
	"gwagent.v1.Network.dhcp":                        "any host is served",
	"gwagent.v1.NetworkNat.max_connections_per_host": "there is no limit",
	"gwagent.v1.Dhcp.enabled":                        "it means true",
	"gwagent.v1.Dhcp.dynamic":                        "it means true",
	"gwagent.v1.Dhcp.relays":                         "anyone may relay",
	"gwagent.v1.Dhcp.ignore":                         "no host is ignored",
	"gwagent.v1.NetworkDns.enabled":                  "it means true",
}

// decoder fills messages from YAML nodes. It goes on past a problem, so that
// one run reports them all.
type decoder struct {
	problems
	expansion
	warnings problems
}

// visit follows an alias and counts the node. It returns nil for a node that must not be read.
func (d *decoder) visit(node *yaml.Node, at *path) *yaml.Node {
	target := followAlias(node)
	d.count(node, sizeOf(target))
	if d.stopped {
		return nil
	}
	if target.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(target.Tag, "!!") {
		d.report(target, at, "the tag %s means nothing in a spec", spec.Quote(target.Tag))
		return nil
	}
	return target
}

func followAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isEmpty(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && (node.Value == "" || node.Tag == "!!null")
}

// A target is a message that is being filled.
type target struct {
	message protoreflect.Message
	fields  protoreflect.FieldDescriptors
	at      *path
	given   []bool // by field index: some mapping has had the key, so a merged one is too late
}

func (d *decoder) message(node *yaml.Node, m protoreflect.Message, at *path) {
	fields := m.Descriptor().Fields()
	d.mapping(node, &target{message: m, fields: fields, at: at, given: make([]bool, fields.Len())}, 0)
}

// mapping reads a node's own keys, and then each mapping that it merges with
// "<<". The first to have a key wins, which is YAML's order of precedence.
func (d *decoder) mapping(node *yaml.Node, into *target, mergeDepth int) {
	if node.Kind != yaml.MappingNode {
		d.report(node, into.at, "expected keys and values, found %s", describe(node))
		return
	}
	merged := d.ownKeys(node, into)
	if len(merged) > 0 && mergeDepth == maxMergeDepth {
		d.stop(node, into.at, "merge keys form a loop, or nest more than %d deep", maxMergeDepth)
	}
	for _, reference := range merged {
		source := d.visit(reference, into.at)
		if source != nil {
			d.mapping(source, into, mergeDepth+1)
		}
	}
}

// ownKeys reads a mapping's ordinary keys, and returns the nodes that it merges.
func (d *decoder) ownKeys(node *yaml.Node, into *target) (merged []*yaml.Node) {
	firstLines := map[int]int{} // of each key, by field index
	for pair := range slices.Chunk(node.Content, 2) {
		key := followAlias(pair[0])
		value := d.visit(pair[1], into.at)
		if value == nil {
			continue
		}
		if key.Tag == "!!merge" {
			merged = append(merged, entriesOf(value)...)
			continue
		}

		field := fieldNamed(into.fields, key.Value)
		if field == nil {
			d.count(key, sizeOf(key))
			d.unknownKey(key, into.at, into.fields)
			continue
		}
		if line, repeated := firstLines[field.Index()]; repeated {
			d.report(key, into.at, "duplicate key %s, first on line %d", spec.Quote(key.Value), line)
			continue
		}
		firstLines[field.Index()] = key.Line
		if !into.given[field.Index()] {
			into.given[field.Index()] = true
			d.field(key, value, field, into)
		}
	}
	return merged
}

// entriesOf takes anything but a sequence for a list of one.
func entriesOf(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

func fieldNamed(fields protoreflect.FieldDescriptors, key string) protoreflect.FieldDescriptor {
	if field := fields.ByTextName(key); field != nil {
		return field
	}
	return fields.ByJSONName(key)
}

func (d *decoder) field(key, node *yaml.Node, field protoreflect.FieldDescriptor, into *target) {
	at := &path{parent: into.at, field: field.TextName()}
	noEntries := isEmpty(node) || (node.Kind == yaml.SequenceNode && len(node.Content) == 0)
	switch {
	case noEntries && spec.NeverEmpty(field):
		d.report(key, at, "is empty, which would match anything; list an entry, or remove the key if you mean that")
	case isEmpty(node): // the field stays unset
		if meaning, isOpen := openByDefault[field.FullName()]; isOpen {
			d.warnings.report(key, at, "has no value, so %s; give one, or remove the key", meaning)
		}
	case field.IsList() || field.Message() != nil:
		value := d.decodeOnce(node, field, func() protoreflect.Value {
			value := into.message.NewField(field)
			if field.IsList() {
				d.list(node, value.List(), field, at)
			} else {
				d.message(node, value.Message(), at)
			}
			return value
		})
		into.message.Set(field, value)
	default:
		value, ok := d.scalar(node, field, at)
		if ok {
			into.message.Set(field, value)
		}
	}
}

func (d *decoder) list(node *yaml.Node, list protoreflect.List, field protoreflect.FieldDescriptor, at *path) {
	holdsMessages := field.Message() != nil
	loneValue := node.Kind == yaml.ScalarNode && !holdsMessages // which can only mean a list of one
	if node.Kind != yaml.SequenceNode && !loneValue {
		d.report(node, at, `expected a list, with "- " before each entry, found %s`, describe(node))
		return
	}

	anchored := map[*yaml.Node]bool{}
	for i, written := range entriesOf(node) {
		entry := d.visit(written, at)
		switch {
		case entry == nil:
		case entry.Tag == "!!null":
			d.report(entry, at, "has an empty entry")
		case !holdsMessages:
			value, ok := d.scalar(entry, field, at)
			if ok {
				list.Append(value)
				d.countIfMalformed(entry, field, at)
			}
		case anchored[entry]:
			// No list takes the same resource twice, and validating each copy could take long.
			d.report(entry, at, `this entry is repeated on line %d; to vary it, merge it with "<<"`, written.Line)
		default:
			if entry.Anchor != "" {
				anchored[entry] = true
			}
			element := list.AppendMutable().Message()
			d.message(entry, element, &path{parent: at.parent, field: at.field, index: i, element: element})
		}
	}
}

// scalar goes by the field's type, never by YAML's guess: 0022 is not octal,
// and a host named "no" is not false.
func (d *decoder) scalar(node *yaml.Node, field protoreflect.FieldDescriptor, at *path) (protoreflect.Value, bool) {
	expected := "a single value"
	switch {
	case node.Kind != yaml.ScalarNode:
	case field.Kind() == protoreflect.StringKind:
		return protoreflect.ValueOfString(node.Value), true
	case field.Kind() == protoreflect.BoolKind:
		switch strings.ToLower(strings.TrimSpace(node.Value)) {
		case "true", "yes", "on":
			return protoreflect.ValueOfBool(true), true
		case "false", "no", "off":
			return protoreflect.ValueOfBool(false), true
		}
		expected = "true or false"
	case field.Kind() == protoreflect.Uint32Kind:
		if n, err := strconv.ParseUint(strings.TrimSpace(node.Value), 10, 32); err == nil {
			return protoreflect.ValueOfUint32(uint32(n)), true
		}
		expected = "a whole number from 0 to 4294967295"
	}
	d.report(node, at, "expected %s, found %s", expected, describe(node))
	return protoreflect.Value{}, false
}
