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
}

func (p *path) String() string {
	s := p.field
	if p.element != nil {
		s = spec.ElementPath(p.field, p.index, p.element.Interface())
	}
	if p.parent != nil {
		s = p.parent.String() + "." + s
	}
	return s
}

type problem struct {
	line    int
	at      *path
	message string
}

// problems holds at most one problem for each node, however many aliases reach it.
type problems struct {
	found    []problem
	reported map[*yaml.Node]bool
}

func (ps *problems) report(node *yaml.Node, at *path, format string, args ...any) {
	if ps.reported[node] {
		return
	}
	if ps.reported == nil {
		ps.reported = map[*yaml.Node]bool{}
	}
	ps.reported[node] = true
	ps.found = append(ps.found, problem{node.Line, at, fmt.Sprintf(format, args...)})
}

// err returns the problems in the file's order, or nil.
func (ps *problems) err() error {
	slices.SortStableFunc(ps.found, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	errs := make([]error, len(ps.found))
	for i, p := range ps.found {
		if p.at != nil {
			p.message = p.at.String() + ": " + p.message
		}
		errs[i] = fmt.Errorf("line %d: %s", p.line, p.message)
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
	if near := nearest(strings.ToLower(key.Value), names); near != "" {
		ps.report(key, at, "unknown key %s; did you mean %q?", describe(key), near)
	} else {
		ps.report(key, at, "unknown key %s; the keys here are %s", describe(key), strings.Join(names, ", "))
	}
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "keys and values"
	case yaml.SequenceNode:
		return "a list"
	default:
		return spec.Quote(node.Value)
	}
}

// nearest returns the name that word is most likely a slip for, if any.
func nearest(word string, names []string) string {
	best, least := "", min(3, len(word)/2+1)
	for _, name := range names {
		if len(word) >= len(name)+least {
			continue
		}
		if d := editDistance(word, name); d < least {
			best, least = name, d
		}
	}
	return best
}

// editDistance is the Levenshtein distance, in bytes.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
