package spec

import (
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file brings every way of writing to one form: the resources that go, and
// the messages that come. The next gateway keeps those messages, so the caller
// must not change them afterwards. Every error is, or wraps, Violations.

// write is a change to a gateway that has yet to be checked.
type write struct {
	base   *Gateway
	gone   []Resource // deleted, or replaced by a draft
	drafts []draft

	// An update names what it deletes, so a reference to that is blamed on the deletion.
	isUpdate bool
	// Set for a part of a spec, which is only checked.
	lacksResources, lacksValues bool
	findings
}

// draft is a resource's message, and the slot that it is to have.
type draft struct {
	Slot
	source proto.Message
	index  int // in its list, which stands in for a name that cannot be used
}

// Parse checks a whole spec and fills in its defaults.
func Parse(src *pb.Spec) (*Gateway, error) {
	delta, err := Blank().Apply(src)
	if err != nil {
		return nil, err
	}
	return delta.New, nil
}

// Apply replaces the whole spec.
func (g *Gateway) Apply(src *pb.Spec) (*Delta, error) {
	if err := checkLengths(src); err != nil {
		return nil, err
	}
	w := &write{base: g}
	w.addUnknown(src)
	for kind := range kindCount {
		if kind.IsList() {
			w.replaceList(kind, src)
		} else {
			w.replaceSingle(kind, src)
		}
	}
	return w.admit()
}

// Become returns the delta to another gateway, with its slots, its pins and its claims.
func (g *Gateway) Become(other *Gateway) (*Delta, error) {
	w := &write{base: g}
	for r := range other.All() {
		w.put(g.namesake(r), draft{Slot: r.Info().Slot, source: r.Info().Source})
	}
	for r := range g.All() {
		if other.namesake(r) == nil {
			w.gone = append(w.gone, r)
		}
	}
	delta, err := w.check()
	if err != nil {
		return nil, err
	}
	for id := range g.claims.Keys() {
		delta.setClaim(id, Claim{})
	}
	for id, claim := range other.claims.All() {
		delta.setClaim(id, claim)
	}
	return delta.withExactPins(other.pins.fork(), g.Reservations().All()), nil
}

// Replay returns the delta that another store's changes make, which have each slot once.
// A resource without a source is deleted, and so are a pin without an address and a zero claim.
func (g *Gateway) Replay(resources []Stored, changedPins Pins, changedClaims Claims) (*Delta, error) {
	w := &write{base: g}
	for _, r := range resources {
		old := g.resources[r.Kind].inOrder.Get(r.Position)
		if r.Source != nil {
			w.addUnknown(r.Source)
		}
		switch {
		case r.Source != nil || !r.Kind.IsList():
			w.put(old, draft{Slot: r.Slot, source: r.Source})
		case old != nil:
			w.gone = append(w.gone, old)
		}
	}
	delta, err := w.check()
	if err != nil {
		return nil, err
	}
	return delta.withClaims(changedClaims).withChangedPins(changedPins), nil
}

// Update changes single resources. An upsert replaces its namesake in place or
// else comes last, and deleting what is absent does nothing.
func (g *Gateway) Update(upsert *pb.Spec, remove *pb.ResourceNames) (*Delta, error) {
	if err := checkLengths(upsert); err != nil {
		return nil, err
	}
	w := &write{base: g, isUpdate: true}
	for _, v := range UnknownFields(remove) {
		v.Path = "delete"
		w.record(v)
	}
	for kind := range kindCount {
		if kind.IsList() {
			w.updateList(kind, upsert, kind.namesIn(remove))
		} else if kind.countIn(upsert) > 0 {
			w.replaceSingle(kind, upsert)
		}
	}
	w.addUnknown(upsert)
	return w.admit()
}

// Named returns the resources that have the names of those in an update's lists.
func (g *Gateway) Named(upsert *pb.Spec) (named []Resource) {
	for kind := range kindCount {
		for _, message := range kind.messagesIn(upsert) {
			if r := g.Resources(kind).Get(keyIn(message)); r != nil {
				named = append(named, r)
			}
		}
	}
	return named
}

// Stored is a resource as the store keeps it.
type Stored struct {
	Slot
	Source proto.Message
}

// Split returns the resources of a whole spec.
func Split(src *pb.Spec) (resources []Stored) {
	for kind := range kindCount {
		for i, message := range kind.messagesIn(src) {
			slot := Slot{Kind: kind}
			if kind.IsList() {
				slot.Position = Position(i+1) * positionStep
			}
			resources = append(resources, Stored{slot, message})
		}
	}
	return resources
}

// Restore rebuilds a gateway from the store, with every resource in the slot that it had.
func Restore(resources []Stored, pins Pins, claims Claims) (*Gateway, error) {
	w := &write{base: Blank(), drafts: make([]draft, 0, len(resources))}
	for i, r := range resources {
		w.addUnknown(r.Source)
		w.put(kinds[r.Kind].fallback, draft{r.Slot, r.Source, i})
	}
	if !slices.ContainsFunc(resources, func(r Stored) bool { return r.Kind == KindUplink }) {
		w.replaceSingle(KindUplink, nil)
	}
	delta, err := w.check()
	if err != nil {
		return nil, err
	}
	return delta.withClaims(claims).WithPins(pins).New, nil
}

// admit is check, plus the limit on sources. Only a caller's write is held to that limit: a stored spec may predate it.
func (w *write) admit() (*Delta, error) {
	delta, err := w.check()
	if err != nil {
		return nil, err
	}
	if err := delta.checkSourceEntries(); err != nil {
		return nil, err
	}
	return delta, nil
}

// put replaces old, which may be nil, with d, unless they are the same.
func (w *write) put(old Resource, d draft) {
	if old != nil {
		if meta := old.Info(); meta.Slot == d.Slot && proto.Equal(meta.Source, d.source) {
			return
		}
		w.gone = append(w.gone, old)
	}
	w.drafts = append(w.drafts, d)
}

func (w *write) replaceSingle(kind Kind, src *pb.Spec) {
	d := draft{Slot: Slot{Kind: kind}}
	for _, message := range kind.messagesIn(src) {
		d.source = message
	}
	w.put(w.base.Resources(kind).Get(""), d)
}

// replaceList has only what has changed or moved checked and stored again.
func (w *write) replaceList(kind Kind, src *pb.Spec) {
	current := w.base.Resources(kind)
	namesakes := make([]Resource, kind.countIn(src))
	had := make([]Position, len(namesakes))
	listed := make(map[Resource]bool, current.Len())
	for i, message := range kind.messagesIn(src) {
		// The second use of a name counts as new, and the parser reports it.
		if old := current.Get(keyIn(message)); old != nil && !listed[old] {
			listed[old] = true
			namesakes[i] = old
			had[i] = old.Info().Position
		}
	}

	positions := arrange(had)
	for i, message := range kind.messagesIn(src) {
		w.put(namesakes[i], draft{Slot{kind, positions[i]}, message, i})
	}
	for old := range current.All() {
		if !listed[old] {
			w.gone = append(w.gone, old)
		}
	}
}

func (w *write) updateList(kind Kind, upsert *pb.Spec, deletions []string) {
	current := w.base.Resources(kind)
	deleted := map[Name]int{} // by key, where each stands in the request
	for i, text := range deletions {
		deleted[nameOf(text).Key()] = i
	}
	upserts := w.distinctUpserts(kind, upsert, deleted)

	length := current.Len()
	for key := range deleted {
		if old := current.Get(key); old != nil {
			w.gone = append(w.gone, old)
			length--
		}
	}

	var last Position
	if r := w.base.resources[kind].inOrder.Last(); r != nil {
		last = r.Info().Position
	}
	for _, message := range upserts {
		if old := current.Get(keyIn(message)); old != nil {
			w.put(old, draft{Slot: old.Info().Slot, source: message})
			continue
		}
		last += positionStep
		w.put(nil, draft{Slot{kind, last}, message, length})
		length++
	}
}

// distinctUpserts returns one upsert for each name, and takes those names out of deleted.
// Naming a resource twice is a violation, since the request would then depend on its order.
func (w *write) distinctUpserts(kind Kind, upsert *pb.Spec, deleted map[Name]int) (distinct []proto.Message) {
	seen := map[Name]int{}
	for i, message := range kind.messagesIn(upsert) {
		text := nameIn(message)
		name, err := parseName(text)
		if err != nil {
			distinct = append(distinct, message) // for the parser to refuse
			continue
		}
		at := place{kind: kind.String(), name: name}.dot("name")
		if first, repeated := seen[name.Key()]; repeated {
			w.conflict(at, text, "is upserted twice, first as", fieldPlace("upsert."+kind.String()).item(first))
			continue
		}
		if j, both := deleted[name.Key()]; both {
			w.conflict(at, text, "is upserted, and also deleted by", fieldPlace("delete."+kind.String()).item(j))
			delete(deleted, name.Key())
		}
		seen[name.Key()] = i
		distinct = append(distinct, message)
	}
	return distinct
}
