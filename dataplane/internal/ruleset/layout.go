package ruleset

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// TableName is the name of the agent's one table, in the inet family.
const TableName = "gwagent"

// Version rises with each release that renders the same policy differently.
// What such a release finds in the kernel after an upgrade is no drift.
const Version = 2

// Layout is the agent's table, but for the elements that Contents holds.
type Layout struct {
	Counters []string
	Sets     []*Set
	Chains   []Chain
}

// Chain is a list of rules, which the kernel runs at Hook if there is one.
type Chain struct {
	Name string
	Hook Hook
	// A rule that stays from one policy to the next keeps its pointer, so what is derived from it can be cached.
	Rules []*Rule
}

// Hook places a base chain in the packet's path. Its policy is always accept.
type Hook struct {
	Type     nftables.ChainType
	Point    nftables.ChainHook
	Priority nftables.ChainPriority
}

// Rule is one rule's expressions.
type Rule []expr.Any

// Set is a named set or map.
type Set struct {
	nftables.Set

	// Fixed returns the elements of a set that is named after them, and so never changes. It is nil for any other.
	Fixed func() Elements
	// Follows names another set. When a key is removed from that one, it is removed from this one too.
	Follows string
}

// Contents are elements, by the name of their set. They leave out the fixed sets, and the dynamic ones, which packets fill.
type Contents map[string]Elements

// Elements are a set's keys, with their values if it is a map.
type Elements map[Key]Value

// Key is an element's key in the kernel's encoding.
type Key string

// IntervalEnd follows the key of an element that ends a range, and is itself outside it.
const IntervalEnd Key = "\x01"

// Value is an element's data in the kernel's encoding. In a verdict map, it is the name of the chain to go to.
type Value string

// Layout renders the table's chains, sets and counters. Nearly all of that is
// shared with earlier policies, so the caller must not change it.
func (p *Policy) Layout() *Layout {
	var whole builder
	for _, part := range []*Layout{p.frameLayout(), compileSources(p.shapes()), p.firewall.layout()} {
		whole.include(part)
	}
	for e := range p.exits.Values() {
		whole.include(e.layout)
	}
	if p.firewall.logsDrops {
		whole.logDrops()
	}
	return &whole.Layout
}

// Elements renders the elements of the table's sets.
func (p *Policy) Elements() Contents {
	contents := p.elementsOf(p.translations())
	for _, group := range p.firewall.groups {
		contents.addGroup(p, group)
	}
	return contents
}

func (p *Policy) elementsOf(translations Translations) Contents {
	contents := Contents{}
	contents.addLinks(&p.Frame)
	for _, f := range translations.Forwards {
		contents.addForward(f)
		contents.addSources(f)
	}
	for _, s := range translations.StaticNATs {
		contents.addStaticNAT(s)
	}
	contents.addToExits(p, translations)
	return contents
}

func (c Contents) add(set string, key Key, value Value) {
	if c[set] == nil {
		c[set] = Elements{}
	}
	c[set][key] = value
}

// builder collects a layout. Its zero value is ready.
type builder struct {
	Layout
	defined map[string]bool // the names of its sets
}

func (b *builder) chain(name string, hook Hook, rules ...Rule) {
	b.Chains = append(b.Chains, Chain{name, hook, pointersTo(rules)})
}

func pointersTo(rules []Rule) []*Rule {
	pointers := make([]*Rule, len(rules))
	for i := range rules {
		pointers[i] = &rules[i]
	}
	return pointers
}

func (b *builder) set(definition nftables.Set) { b.define(&Set{Set: definition}) }

// define adds a set, unless one of that name is there.
func (b *builder) define(set *Set) {
	if b.defined == nil {
		b.defined = map[string]bool{}
	}
	if !b.defined[set.Name] {
		b.defined[set.Name] = true
		b.Sets = append(b.Sets, set)
	}
}

func (b *builder) include(part *Layout) {
	b.Counters = append(b.Counters, part.Counters...)
	b.Chains = append(b.Chains, part.Chains...)
	for _, set := range part.Sets {
		b.define(set)
	}
}
