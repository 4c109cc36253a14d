package spec

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/sorted"
)

// A write is checked by taking out of the gateway whatever it may affect, and
// parsing those resources back in, in the spec's order. The outcome is that of
// parsing the whole spec anew, and a test holds it to that.

// parser builds the next gateway, and goes on past every violation. A bad value
// leaves its field zero, and a check that needs a zero field is skipped, so that
// one mistake is reported once.
type parser struct {
	findings
	base, g     *Gateway // before the write, and after it
	isUpdate    bool
	lacksValues bool // so a default may be standing in for a value

	queue  queue
	parsed []Resource

	afterNetworks []func() // checks that need all of the subnets
	subnetUnknown bool     // a subnet was refused or left out, so any address might be in it
}

func (w *write) check() (*Delta, error) {
	p, err := w.parse()
	if err != nil {
		return nil, err
	}
	return newDelta(w.base, p.g, w.gone, p.parsed), nil
}

func (w *write) parse() (*parser, error) {
	size, err := w.sizeAfter()
	if err != nil {
		return nil, err
	}
	p := &parser{findings: w.findings, base: w.base, g: w.base.fork(), isUpdate: w.isUpdate, lacksValues: w.lacksValues, subnetUnknown: w.lacksResources}
	p.g.size = size
	p.queue = newQueue(w.drafts)
	p.parsed = make([]Resource, 0, len(w.drafts))

	if w.touches(KindNetwork) {
		p.recheckAllBut(w.gone)
	} else {
		p.takeOut(w.gone)
	}
	p.parseThrough(KindNetwork)
	for _, check := range p.afterNetworks {
		check()
	}
	p.parseThrough(KindReservation)
	if w.touches(KindNetwork) || w.touches(KindReservation) {
		p.checkRouters()
	}
	p.parseThrough(kindCount)
	return p, p.err()
}

func (w *write) touches(kind Kind) bool {
	return slices.ContainsFunc(w.gone, func(r Resource) bool { return r.Info().Kind == kind }) ||
		slices.ContainsFunc(w.drafts, func(d draft) bool { return d.Kind == kind })
}

// takeOut removes resources, and has those that referred to them checked again.
func (p *parser) takeOut(gone []Resource) {
	for _, r := range gone {
		p.g.remove(r)
	}
	for _, r := range gone {
		for _, user := range slices.Collect(p.g.UsersOf(r)) {
			p.recheck(user)
		}
	}
}

// recheck moves a resource from the gateway to the queue.
func (p *parser) recheck(r Resource) {
	if r.Info().Kind == KindNetwork {
		p.recheckAllBut(nil)
		return
	}
	p.queue.addAgain(r)
	p.takeOut([]Resource{r})
}

// recheckAllBut is for a change of networks, on which the meaning of every address depends.
func (p *parser) recheckAllBut(gone []Resource) {
	isGone := make(map[Resource]bool, len(gone))
	for _, r := range gone {
		isGone[r] = true
	}
	for r := range p.g.All() {
		if !isGone[r] {
			p.queue.addAgain(r)
		}
	}
	p.g.clear()
}

func (p *parser) parseThrough(last Kind) {
	for d := range p.queue.through(last) {
		namesake := p.g.Resources(d.Kind).Get(keyIn(d.source))
		r := kinds[d.Kind].parse(p, Meta{Slot: d.Slot, Name: p.name(d, namesake), Source: d.source})
		p.parsed = append(p.parsed, r)
		p.g.add(r)
		if namesake != nil {
			p.g.fileByName(namesake) // a repeated name stays with the first that has it
		}
	}
}

// name checks a resource's name. If that cannot be used, it returns the resource's index in its place.
func (p *parser) name(d draft, namesake Resource) Name {
	if !d.Kind.IsList() {
		return ""
	}
	text := nameIn(d.source)
	name, err := parseName(text)
	if err == nil && namesake == nil {
		return name
	}

	index := Name(strconv.Itoa(d.index))
	at := place{kind: d.Kind.String(), name: index}.dot("name")
	_, wellFormed := require(p, at, text, parseName)
	if wellFormed {
		p.conflict(at, text, "repeats", namesake.Info().place().dot("name"))
	}
	return index
}

// take gives key to r, unless an earlier resource has it, which it then returns.
// A conflict is always reported on the later of the two. So a later holder is
// evicted, and finds the conflict when its turn comes.
func take[K sorted.Key[K], R Resource](p *parser, index *sorted.Map[K, R], key K, r R) (earlier R, taken bool) {
	holder, held := index.Lookup(key)
	if held && holder.Info().Compare(r.Info().Slot) < 0 {
		return holder, true
	}
	if held {
		p.recheck(holder)
	}
	index.Set(key, r)
	return earlier, false
}

// resolve returns the resource that text names, or nil.
func resolve[R Resource](p *parser, kind Kind, at place, text string) (R, bool) {
	name := nameOf(text)
	r, found := p.g.Resources(kind).Get(name).(R)
	if !found && !p.refuseDeletion(p.base.Resources(kind).Get(name), at) {
		p.findings.record(Violation{
			Reason: problem.MissingReference, Path: at.String(), Value: clip(text),
			Message: Quote(text) + " is not among the " + kind.String(), Missing: Path(kind, Name(clip(string(name)))),
		})
	}
	return r, found
}

// networkAround returns the network that a private address has to be in, or nil.
func (p *parser) networkAround(at place, text string, addr netip.Addr) *Network {
	if n := p.g.NetworkOf(addr); n != nil || p.subnetUnknown {
		return n
	}
	former := p.base.NetworkOf(addr)
	if former == nil || !p.refuseDeletion(former, at) {
		p.badValue(at, text, "is outside every network")
	}
	return nil
}

// refuseDeletion reports whether an update deletes old, which may be nil, and if so records that user still needs it.
func (p *parser) refuseDeletion(old Resource, user place) bool {
	if old == nil || !p.isUpdate {
		return false
	}
	meta := old.Info()
	if p.g.Resources(meta.Kind).Get(meta.Name) != nil {
		return false
	}
	p.add(problem.InUse, meta.place(), string(meta.Name), user.String(), "cannot be deleted: it is used by "+user.String())
	return true
}
