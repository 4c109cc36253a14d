package ruleset

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/gwagent/gwagent/internal/spec"
)

// A list longer than this becomes a set. The kernel finds sets by walking a
// list, so thousands of them take seconds to load. A rule with three lists of
// this length still fits the page in which the kernel echoes it.
const maxInline = 12

// span is an inclusive range of big-endian values.
type span struct{ first, last []byte }

// among matches any of the ranges or, if there are none, anything.
func (c *compiler) among(f field, ranges spec.Ranges) Rule {
	if len(ranges) == 1 {
		return f.within(ranges[0])
	}
	var spans []span
	for _, r := range ranges {
		spans = append(spans, span{r.From().AsSlice(), r.To().AsSlice()})
	}
	return c.amongSpans(f, spans)
}

// amongSpans needs them sorted, and no two may touch.
func (c *compiler) amongSpans(f field, spans []span) Rule {
	if len(spans) == 0 {
		return nil
	}
	if len(spans) <= maxInline {
		// A rule cannot say "or", but it can say: within the whole, and in none of the gaps.
		match := f.between(spans[0].first, spans[len(spans)-1].last)
		for i, s := range spans[1:] {
			after, _ := successor(spans[i].last)
			match = append(match, compareRange(expr.CmpOpNeq, after, predecessor(s.first)))
		}
		return match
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
	return f.in(name)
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

func predecessor(value []byte) []byte {
	previous := bytes.Clone(value)
	for i := range slices.Backward(previous) {
		if previous[i]--; previous[i] != 0xff {
			break
		}
	}
	return previous
}
