package spec

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"
)

// Delta is one gateway, the next, and all that differs between them. The store,
// the plan, DHCP and the reply to a write each work from it.
type Delta struct {
	Old, New *Gateway

	// Edits has every resource that is not the very same value in both: those that
	// were written, and those that were checked again because they depend on one.
	// It also has each reservation whose pin gave way. They come in the spec's
	// order, except that within each kind the deletions come last.
	Edits []Edit

	reclaimed map[ID]bool
}

// IsEmpty reports whether there is nothing to store.
func (d *Delta) IsEmpty() bool { return len(d.Edits) == 0 && len(d.reclaimed) == 0 }

// Edit is one resource before and after. Old is nil if it is created, and New if it is deleted.
type Edit struct{ Old, New Resource }

// Info describes the resource as it is afterwards or, if it is deleted, as it was.
func (e Edit) Info() *Meta { return cmp.Or(e.New, e.Old).Info() }

// Unchanged returns the delta from g to itself.
func Unchanged(g *Gateway) *Delta { return &Delta{Old: g, New: g} }

// Whole returns the delta from the blank gateway to g.
func Whole(g *Gateway) *Delta {
	d := &Delta{Old: Blank(), New: g, Edits: make([]Edit, 0, g.Len()+int(kindCount))}
	for r := range g.All() {
		d.Edits = append(d.Edits, Edit{d.Old.namesake(r), r})
	}
	d.reclaimed = make(map[ID]bool, g.ClaimCount())
	for id := range g.claims.Keys() {
		d.reclaimed[id] = true
	}
	return d
}

func newDelta(old, next *Gateway, gone, parsed []Resource) *Delta {
	d := &Delta{Old: old, New: next, Edits: make([]Edit, 0, len(parsed))}
	for _, r := range parsed {
		d.Edits = append(d.Edits, Edit{old.namesake(r), r})
	}
	for _, r := range gone {
		if next.namesake(r) == nil {
			d.Edits = append(d.Edits, Edit{Old: r})
		}
	}
	d.countSourceEntries()
	d.endClaims()
	d.Edits = append(d.Edits, d.dropStalePins()...)

	slices.SortFunc(d.Edits, compareEdits)
	d.Edits = slices.Compact(d.Edits) // a reservation may lose the pins of both families
	return d
}

// namesake returns g's resource with r's kind and name, or nil.
func (g *Gateway) namesake(r Resource) Resource { return g.Resources(r.Info().Kind).Get(r.Info().Name) }

func compareEdits(a, b Edit) int {
	switch {
	case a.Info().Kind != b.Info().Kind || (a.New == nil) == (b.New == nil):
		return a.Info().Compare(b.Info().Slot)
	case a.New == nil:
		return +1
	default:
		return -1
	}
}

// Reversed returns the delta that undoes d. Its edits are in no order.
func (d *Delta) Reversed() *Delta {
	back := &Delta{Old: d.New, New: d.Old, Edits: make([]Edit, len(d.Edits)), reclaimed: d.reclaimed}
	for i, e := range d.Edits {
		back.Edits[i] = Edit{e.New, e.Old}
	}
	return back
}

// Touches reports whether any resource of the kind is edited.
func (d *Delta) Touches(kind Kind) bool {
	return slices.ContainsFunc(d.Edits, func(e Edit) bool { return e.Info().Kind == kind })
}

// EditsOf yields the old and the new value of each edited resource of one type. Either may be nil.
func EditsOf[R Resource](d *Delta) iter.Seq2[R, R] {
	return func(yield func(R, R) bool) {
		for _, e := range d.Edits {
			old, wasR := e.Old.(R)
			next, isR := e.New.(R)
			if (wasR || isR) && !yield(old, next) {
				return
			}
		}
	}
}

// NamedHostsChanged returns the addresses for which NamesHostAt differs between the two gateways.
func (d *Delta) NamedHostsChanged() []netip.Addr {
	touched := map[netip.Addr]bool{}
	for _, e := range d.Edits {
		for _, addr := range slices.Concat(namedHostsOf(e.Old), namedHostsOf(e.New)) {
			touched[addr] = true
		}
	}
	return slices.DeleteFunc(slices.SortedFunc(maps.Keys(touched), netip.Addr.Compare), func(addr netip.Addr) bool {
		return d.Old.NamesHostAt(addr) == d.New.NamesHostAt(addr)
	})
}

func namedHostsOf(r Resource) []netip.Addr {
	if r == nil {
		return nil
	}
	return r.namedHosts()
}
