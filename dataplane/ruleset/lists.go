package ruleset

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/google/nftables"

	"github.com/gwagent/gwagent/internal/spec"
)

// A list longer than this becomes a set; a shorter one, a rule for each entry.
// Sets are slow to create in their thousands, and rules are slow to run.
const maxInline = 2

// anything is the one match that every packet passes.
var anything = []Rule{nil}

// each combines one match from each of the lists, in every way.
func each(lists ...[]Rule) []Rule {
	combined := anything
	for _, list := range lists {
		var longer []Rule
		for _, start := range combined {
			for _, match := range list {
				longer = append(longer, rule(start, match))
			}
		}
		combined = longer
	}
	return combined
}

// span is an inclusive range of big-endian values.
type span struct{ first, last []byte }

// among matches any of the ranges or, if there are none, anything.
func (c *compiler) among(f field, ranges spec.Ranges) []Rule {
	var matches []Rule
	var spans []span
	for _, r := range ranges {
		if spans = append(spans, span{r.From().AsSlice(), r.To().AsSlice()}); len(ranges) <= maxInline {
			matches = append(matches, f.within(r))
		}
	}
	if matches == nil {
		return c.amongSpans(f, spans)
	}
	return matches
}

func (c *compiler) amongSpans(f field, spans []span) (matches []Rule) {
	if len(spans) == 0 {
		return anything
	}
	if len(spans) <= maxInline {
		for _, s := range spans {
			matches = append(matches, f.between(s.first, s.last))
		}
		return matches
	}

	elements := Elements{}
	var content []byte
	for _, s := range spans {
		content = append(append(content, s.first...), s.last...)
		elements[Key(s.first)] = ""
		if after, ok := successor(s.last); ok {
			elements[Key(after)+IntervalEnd] = ""
		}
	}
	name := c.sharedSet(f.kind.Name, content, nftables.Set{KeyType: f.kind, Interval: true}, elements)
	return []Rule{f.in(name)}
}

// sharedSet names a set after its content, so that it never changes, and equal lists share it.
func (c *compiler) sharedSet(kind string, content []byte, definition nftables.Set, elements Elements) string {
	digest := sha256.Sum256(content)
	definition.Name = fmt.Sprintf("%s_%x", kind, digest[:10])
	if !c.defined[definition.Name] {
		c.defined[definition.Name] = true
		c.table.Sets = append(c.table.Sets, &Set{Set: definition, Elements: elements})
	}
	return definition.Name
}

func successor(value []byte) ([]byte, bool) {
	next := bytes.Clone(value)
	for i := range slices.Backward(next) {
		if next[i]++; next[i] != 0 {
			return next, true
		}
	}
	return nil, false
}
