package nft

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/gwagent/gwagent/dataplane/ruleset"
)

var table = &nftables.Table{Family: nftables.TableFamilyINet, Name: ruleset.TableName}

// contents are the elements of a table's sets, by the set's name.
type contents map[string]ruleset.Elements

// A step is one change to the table's layout.
type step struct {
	what  string
	queue func(*nftables.Conn) error
}

// difference is what it takes to turn the table that we have into the one we want.
type difference struct {
	// What is referred to is made before the rules change, and deleted after.
	before, rules, after []step
	elements             []elementChange
}

func (d *difference) layoutSteps() []step { return slices.Concat(d.before, d.rules, d.after) }

func (d *difference) empty() bool { return len(d.layoutSteps())+len(d.elements) == 0 }

// String names the first few things that differ.
func (d *difference) String() string {
	var parts []string
	for _, s := range d.layoutSteps() {
		if s.what == "the table" {
			return s.what
		}
		parts = append(parts, s.what)
	}
	for _, c := range d.elements {
		parts = append(parts, "set "+c.set.Name)
	}
	slices.Sort(parts)
	if parts = slices.Compact(parts); len(parts) > 4 {
		parts = append(parts[:4], fmt.Sprintf("%d more", len(parts)-4))
	}
	return strings.Join(parts, ", ")
}

func (d *difference) queue(conn *nftables.Conn) error {
	for _, s := range d.layoutSteps() {
		if err := s.queue(conn); err != nil {
			return fmt.Errorf("%s: %w", s.what, err)
		}
	}
	for _, c := range d.elements {
		if err := c.queue(conn); err != nil {
			return fmt.Errorf("set %s: %w", c.set.Name, err)
		}
	}
	return nil
}

func diff(have *layout, elements contents, want *ruleset.Table) (*difference, error) {
	d := &difference{}
	if !have.canBecome(want) {
		// The last resort: for an instant, even within one transaction, new
		// flows pass untranslated, and the counters start again.
		d.before = append(d.before, step{"the table", func(c *nftables.Conn) error {
			c.AddTable(table)
			c.DelTable(table)
			c.AddTable(table)
			return nil
		}})
		have, elements = emptyLayout(), nil
	}
	if err := d.chains(have, want); err != nil {
		return nil, err
	}
	d.sets(have, want)
	d.setElements(elements, want)
	d.counters(have, want)
	return d, nil
}

// canBecome reports whether the table can be changed in place.
func (l *layout) canBecome(want *ruleset.Table) bool {
	return l.exists && l.flags == 0 &&
		!slices.ContainsFunc(want.Chains, func(c ruleset.Chain) bool {
			have, ok := l.chains[c.Name]
			return ok && have.hook != c.Hook
		}) &&
		!slices.ContainsFunc(want.Sets, func(s *ruleset.Set) bool {
			have, ok := l.sets[s.Name]
			return ok && have != shapeOf(s)
		})
}

func (d *difference) chains(have *layout, want *ruleset.Table) error {
	extra := maps.Clone(have.chains)
	for _, wanted := range want.Chains {
		ref, existing := chainRef(wanted), have.chains[wanted.Name]
		delete(extra, wanted.Name)
		if existing == nil || existing.drops {
			d.before = append(d.before, step{"chain " + ref.Name, func(c *nftables.Conn) error { c.AddChain(ref); return nil }})
		}
		if existing == nil {
			existing = &chain{}
		}
		if err := d.chainRules(ref, existing.rules, wanted.Rules); err != nil {
			return err
		}
	}
	for name := range extra {
		ref := &nftables.Chain{Table: table, Name: name}
		d.rules = append(d.rules, step{"chain " + name, func(c *nftables.Conn) error { c.FlushChain(ref); return nil }})
		d.after = append(d.after, step{"chain " + name, func(c *nftables.Conn) error { c.DelChain(ref); return nil }})
	}
	return nil
}

func chainRef(c ruleset.Chain) *nftables.Chain {
	ref := &nftables.Chain{Table: table, Name: c.Name}
	if c.Hook != (ruleset.Hook{}) {
		ref.Type, ref.Hooknum, ref.Priority, ref.Policy = c.Hook.Type, &c.Hook.Point, &c.Hook.Priority, new(nftables.ChainPolicyAccept)
	}
	return ref
}

// chainRules keeps the rules that are already in the wanted order, and deletes and inserts around them.
func (d *difference) chainRules(chain *nftables.Chain, have []rule, want []ruleset.Rule) error {
	places := map[meaning][]int{}
	for i, r := range want {
		m, err := wantedMeaning(r)
		if err != nil {
			return err
		}
		places[m] = append(places[m], i)
	}
	change := func(queue func(*nftables.Conn) error) { d.rules = append(d.rules, step{"chain " + chain.Name, queue}) }

	next := 0
	for _, r := range have {
		at, _ := slices.BinarySearch(places[r.meaning], next)
		if at == len(places[r.meaning]) {
			change(func(c *nftables.Conn) error {
				return c.DelRule(&nftables.Rule{Table: table, Chain: chain, Handle: r.handle})
			})
			continue
		}
		place := places[r.meaning][at]
		for _, exprs := range want[next:place] {
			change(func(c *nftables.Conn) error {
				c.InsertRule(&nftables.Rule{Table: table, Chain: chain, Position: r.handle, Exprs: exprs})
				return nil
			})
		}
		next = place + 1
	}
	for _, exprs := range want[next:] {
		change(func(c *nftables.Conn) error {
			c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: exprs})
			return nil
		})
	}
	return nil
}

func (d *difference) setElements(have contents, want *ruleset.Table) {
	for _, set := range want.Sets {
		if change := diffElements(have[set.Name], set); change.size() > 0 {
			d.elements = append(d.elements, change)
		}
	}
}

func (d *difference) sets(have *layout, want *ruleset.Table) {
	extra := maps.Clone(have.sets)
	for _, set := range want.Sets {
		delete(extra, set.Name)
		if _, ok := have.sets[set.Name]; !ok {
			d.before = append(d.before, step{"set " + set.Name, func(c *nftables.Conn) error { return c.AddSet(definition(set), nil) }})
		}
	}
	for name := range extra {
		d.after = append(d.after, step{"set " + name, func(c *nftables.Conn) error {
			c.DelSet(&nftables.Set{Table: table, Name: name})
			return nil
		}})
	}
}

func definition(s *ruleset.Set) *nftables.Set {
	set := s.Set
	set.Table = table
	return &set
}

func (d *difference) counters(have *layout, want *ruleset.Table) {
	ref := func(o object) *nftables.NamedObj {
		return &nftables.NamedObj{Table: table, Name: o.name, Type: o.kind, Obj: &expr.Counter{}}
	}
	extra := maps.Clone(have.objects)
	for _, name := range want.Counters {
		o := object{name, nftables.ObjTypeCounter}
		delete(extra, o)
		if !have.objects[o] {
			d.before = append(d.before, step{"counter " + name, func(c *nftables.Conn) error { c.AddObj(ref(o)); return nil }})
		}
	}
	for o := range extra {
		d.after = append(d.after, step{"object " + o.name, func(c *nftables.Conn) error { c.DeleteObject(ref(o)); return nil }})
	}
}
