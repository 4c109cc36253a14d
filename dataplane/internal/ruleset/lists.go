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
func (b *builder) among(f field, ranges spec.Ranges) Rule {
	if len(ranges) == 1 {
		return f.within(ranges[0])
	}
	var spans []span
	for _, r := range ranges {
		spans = append(spans, span{r.From().AsSlice(), r.To().AsSlice()})
	}
	return b.amongSpans(f, spans)
}

// fromAny returns tests of which one matches a packet whose source is among the ranges.
func (b *builder) fromAny(ranges spec.Ranges) tests { return b.anyOf(sourceOf, ranges) }

// toAny is fromAny for the destination.
func (b *builder) toAny(ranges spec.Ranges) tests { return b.anyOf(destinationOf, ranges) }

func sourceOf(f *family) field      { return f.saddr }
func destinationOf(f *family) field { return f.daddr }

func (b *builder) anyOf(address func(*family) field, ranges spec.Ranges) (all tests) {
	for _, f := range bothFamilies {
		own := ranges.Of(f.version)
		if len(own) > maxInline {
			all = append(all, rule(f.only(), b.among(address(f), own)))
			continue
		}
		for _, r := range own { // a rule for each reads better than one with gaps
			all = append(all, rule(f.only(), address(f).within(r)))
		}
	}
	return all
}

// between returns a test for each family that both lists have.
func (b *builder) between(sources, destinations spec.Ranges) (all tests) {
	for _, f := range bothFamilies {
		from, to := sources.Of(f.version), destinations.Of(f.version)
		if len(from) > 0 && len(to) > 0 {
			all = append(all, rule(f.only(), b.among(f.saddr, from), b.among(f.daddr, to)))
		}
	}
	return all
}

// tests are alternatives: a packet matches if it passes any. A rule cannot say "or", so each becomes one of its own.
type tests []Rule

// then returns a rule for each test, which goes on with the terms.
func (ts tests) then(terms ...Rule) (rules []Rule) {
	for _, test := range ts {
		rules = append(rules, rule(test, rule(terms...)))
	}
	return rules
}

// after puts cheaper terms before each test.
func (ts tests) after(terms ...Rule) (longer tests) {
	for _, test := range ts {
		longer = append(longer, rule(rule(terms...), test))
	}
	return longer
}

// amongSpans needs them sorted, and no two may touch.
func (b *builder) amongSpans(f field, spans []span) Rule {
	if len(spans) == 0 {
		return nil
	}
	if len(spans) <= maxInline {
		// In one rule, "or" has to be said as: within the whole, and in none of the gaps.
		match := f.between(spans[0].first, spans[len(spans)-1].last)
		for i, s := range spans[1:] {
			after, _ := successor(spans[i].last)
			match = append(match, compareRange(expr.CmpOpNeq, after, predecessor(s.first)))
		}
		return match
	}

	var content []byte
	for _, s := range spans {
		content = append(content, s.first...)
		content = append(content, s.last...)
	}
	name := b.fixedSet(f.kind.Name, content, nftables.Set{KeyType: f.kind, Interval: true}, func() Elements {
		return intervalElements(content, int(f.kind.Bytes))
	})
	return f.in(name)
}

// intervalElements renders ranges, which come as their first and last values in turn, each of the given width.
func intervalElements(ranges []byte, width int) Elements {
	elements := Elements{}
	for r := range slices.Chunk(ranges, 2*width) {
		elements[Key(r[:width])] = ""
		if after, ok := successor(r[width:]); ok {
			elements[Key(after)+IntervalEnd] = ""
		}
	}
	return elements
}

// fixedSet names a set after its content, so that it never changes, and equal lists share it.
func (b *builder) fixedSet(stem string, content []byte, definition nftables.Set, elements func() Elements) string {
	digest := sha256.Sum256(content)
	definition.Name = fmt.Sprintf("%s_%x", stem, digest[:10])
	b.define(&Set{Set: definition, Fixed: elements})
	return definition.Name
}

// successor returns the big-endian value plus one, unless that overflows.
func successor(value []byte) ([]byte, bool) {
	next := bytes.Clone(value)
	for i := range slices.Backward(next) {
		next[i]++
		if next[i] != 0 {
			return next, true
		}
	}
	return nil, false
}

func predecessor(value []byte) []byte {
	previous := bytes.Clone(value)
	for i := range slices.Backward(previous) {
		previous[i]--
		if previous[i] != 0xff {
			break
		}
	}
	return previous
}
