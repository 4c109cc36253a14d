package dnsmasq

import (
	"cmp"
	"slices"
	"strings"
)

// tag is a label that dnsmasq gives a client. In a condition, "!" before it asks for its absence.
type tag string

// known is the tag of a host that has a line.
const known tag = "known"

type tagSet map[tag]bool

func (set tagSet) meets(condition []tag) bool {
	return !slices.ContainsFunc(condition, func(t tag) bool {
		absent, isNegated := t.negated()
		return isNegated && set[absent] || !isNegated && !set[t]
	})
}

func (t tag) negated() (_ tag, isNegated bool) {
	plain := tag(strings.TrimLeft(string(t), "!#"))
	return plain, plain != t
}

// rule is a line that holds for the clients that meet its condition.
type rule struct {
	setting   // its value is what follows the tags
	condition []tag
	gives     []tag
	rank      int  // a later line has a higher one
	used      bool // it has come into the spec, or lost to a line that has
}

// parseRule takes the tags off the front of a setting.
func parseRule(s setting) *rule {
	r := &rule{setting: s}
	for {
		first, rest, _ := cutField(r.value)
		prefix, name, _ := strings.Cut(first.text, ":")
		switch {
		case first.quoted || name == "":
			return r
		case prefix == "tag" || prefix == "net":
			r.condition = append(r.condition, tag(name))
		case prefix == "set":
			r.gives = append(r.gives, tag(name))
		default:
			return r
		}
		r.value = rest
	}
}

// rules are filed under the rarest tag that they need, or "", so that a client costs only the rules that may concern it.
type rules struct {
	all   []*rule
	byTag map[tag][]*rule
}

func (rs *rules) add(r *rule) {
	var key tag
	for _, t := range r.condition {
		if _, isNegated := t.negated(); !isNegated && (key == "" || len(rs.byTag[t]) < len(rs.byTag[key])) {
			key = t
		}
	}
	if rs.byTag == nil {
		rs.byTag = map[tag][]*rule{}
	}
	r.rank = len(rs.all)
	rs.all = append(rs.all, r)
	rs.byTag[key] = append(rs.byTag[key], r)
}

// matching returns the rules that hold, in the files' order.
func (rs *rules) matching(tags tagSet) []*rule {
	found := slices.Clone(rs.byTag[""])
	for t := range tags {
		found = append(found, rs.byTag[t]...)
	}
	found = slices.DeleteFunc(found, func(r *rule) bool { return !tags.meets(r.condition) })
	slices.SortFunc(found, func(a, b *rule) int { return cmp.Compare(a.rank, b.rank) })
	return found
}
