package specfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/spec"
)

// path is a field's place in the spec. It is rendered last, because a
// resource's name may come after the key that is wrong.
type path struct {
	parent  *path
	field   string
	index   int
	element protoreflect.Message // nil unless this is an element of a list

	rendered string // kept, since thousands of problems can share one path
}

func (p *path) String() string {
	if p.rendered != "" {
		return p.rendered
	}
	p.rendered = p.field
	if p.element != nil {
		p.rendered = spec.ElementPath(p.field, p.index, p.element.Interface())
	}
	if p.parent != nil {
		p.rendered = p.parent.String() + "." + p.rendered
	}
	return p.rendered
}

// maxProblems is how many are reported. Reading stops there.
const maxProblems = 10000

type problem struct {
	node    *yaml.Node
	at      *path // nil if it concerns the whole file
	message string
}

// problems holds at most one problem for each node, however many aliases reach it.
type problems struct {
	found    []problem
	reported map[*yaml.Node]bool
	stopped  bool // the rest of the file is not read
}

func (ps *problems) report(node *yaml.Node, at *path, format string, args ...any) {
	if ps.stopped || ps.reported[node] {
		return
	}
	if len(ps.found) == maxProblems {
		ps.stop(node, nil, "reading stops here, after %d problems", maxProblems)
		return
	}
	ps.reported[node] = true
	ps.found = append(ps.found, problem{node, at, fmt.Sprintf(format, args...)})
}

// stop reports a problem that makes it pointless to read on.
func (ps *problems) stop(node *yaml.Node, at *path, format string, args ...any) {
	if !ps.stopped {
		ps.found = append(ps.found, problem{node, at, fmt.Sprintf(format, args...)})
	}
	ps.stopped = true
}

// err returns the problems in the file's order, or nil.
func (ps *problems) err() error {
	slices.SortStableFunc(ps.found, func(a, b problem) int { return cmp.Compare(a.node.Line, b.node.Line) })
	errs := make([]error, len(ps.found))
	for i, p := range ps.found {
		if p.at != nil {
			p.message = p.at.String() + ": " + p.message
		}
		errs[i] = fmt.Errorf("line %d: %s", p.node.Line, p.message)
	}
	return errors.Join(errs...)
}

func (ps *problems) unknownKey(key *yaml.Node, at *path, fields protoreflect.FieldDescriptors) {
	if ps.reported[key] {
		return
	}
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = fields.Get(i).TextName()
	}
	near := nearest(strings.ToLower(key.Value), names)
	if near != "" {
		ps.report(key, at, "unknown key %s; did you mean %q?", describe(key), near)
	} else {
		ps.report(key, at, "unknown key %s; the keys here are %s", describe(key), strings.Join(names, ", "))
	}
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		if len(node.Content) == 2 && (node.Content[0].Value == "reservation" || node.Content[0].Value == "network") {
			return "keys and values; a name in a rule has no space after its colon"
		}
		return "keys and values"
	case yaml.SequenceNode:
		return "a list"
	default:
		return spec.Quote(node.Value)
	}
}

// nearest returns the name that word is most likely a slip for, if any.
func nearest(word string, names []string) string {
	best := ""
	toBeat := min(3, len(word)/2+1) // two slips at most, and fewer in a short word
	for _, name := range names {
		if len(word)-len(name) >= toBeat {
			continue // saves measuring a very long word
		}
		distance := editDistance(word, name)
		if distance < toBeat {
			best = name
			toBeat = distance
		}
	}
	return best
}

// editDistance is the Levenshtein distance, in bytes.
func editDistance(a, b string) int {
	// row[j] is the distance from the part of a that is done to b[:j].
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		previous := slices.Clone(row)
		row[0] = i + 1
		for j := range len(b) {
			substitute := previous[j]
			if a[i] != b[j] {
				substitute++
			}
			row[j+1] = min(substitute, row[j]+1, previous[j+1]+1)
		}
	}
	return row[len(b)]
}
