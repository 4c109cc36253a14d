package spec

import (
	"hash/maphash"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// A gateway may have 100,000 forwards, and most updates touch one. Such an update
// is checked against a digest of the others, and its result shares all that it
// did not touch, by pointer. That lets every later stage skip them too.

// maxEdits is about where searching the digest for each costs more than parsing anew.
const maxEdits = 64

// digest is what an update of forwards needs to know of the rest of a gateway.
type digest struct {
	rosters  *rosters // the same for gateways that differ only in their forwards
	forwards []forwardDigest
	size     size
}

type rosters struct{ networks, reservations roster }

// forwardDigest holds no pointer, so that 100,000 are searched and copied in microseconds.
type forwardDigest struct {
	name  uint32
	ports PortRange
}

var nameSeed = maphash.MakeSeed()

func hashName(name Name) uint32 { return uint32(maphash.String(nameSeed, string(name.Key()))) }

func digestOf(f *Forward) forwardDigest { return forwardDigest{hashName(f.Name), f.PublicPorts} }

// SameButForForwards reports whether g is known to share all else with other, which may be nil.
func (g *Gateway) SameButForForwards(other *Gateway) bool {
	return other != nil && g.digest.rosters == other.digest.rosters
}

// SameSource reports whether g was written just as other, which may be nil, was.
func (g *Gateway) SameSource(other *Gateway) bool {
	if !g.SameButForForwards(other) {
		return other != nil && proto.Equal(g.Source, other.Source)
	}
	a, b := other.Source.Forwards, g.Source.Forwards
	s := SpliceOf(a, b)
	return slices.EqualFunc(a[s.Start:s.OldEnd], b[s.Start:s.NextEnd], func(a, b *pb.Forward) bool { return proto.Equal(a, b) })
}

// Splice says where two lists differ: old[Start:OldEnd] has become next[Start:NextEnd].
type Splice struct{ Start, OldEnd, NextEnd int }

// SpliceOf trims off the identical items at both ends of two lists.
func SpliceOf[T comparable](old, next []T) Splice {
	s := Splice{0, len(old), len(next)}
	for s.Start < min(s.OldEnd, s.NextEnd) && old[s.Start] == next[s.Start] {
		s.Start++
	}
	for s.Start < min(s.OldEnd, s.NextEnd) && old[s.OldEnd-1] == next[s.NextEnd-1] {
		s.OldEnd, s.NextEnd = s.OldEnd-1, s.NextEnd-1
	}
	return s
}

// editForwards returns the result of a small, valid update of forwards alone.
// For any other it returns nil, and a full parse does the work and the explaining.
func (g *Gateway) editForwards(upsert *pb.Spec, remove *pb.ResourceNames) *Gateway {
	upserts, removals := upsert.GetForwards(), remove.GetForwards()
	if len(upserts)+len(removals) > maxEdits || len(UnknownFields(upsert)) > 0 {
		return nil
	}
	onlyForwards := proto.Size(upsert) == proto.Size(&pb.Spec{Forwards: upserts}) &&
		proto.Size(remove) == proto.Size(&pb.ResourceNames{Forwards: removals})
	if !onlyForwards {
		return nil
	}
	scratch := *g
	p := parser{g: &scratch, rosters: *g.digest.rosters}
	if p.forwardList(upserts); len(p.Violations) > 0 {
		return nil
	}

	next := *g
	next.Source = WithForwards(g.Source, withRoom(g.Source.GetForwards(), len(upserts)))
	next.Forwards, next.digest.forwards = withRoom(g.Forwards, len(upserts)), withRoom(g.digest.forwards, len(upserts))
	for _, text := range removals {
		if _, alsoUpserted := p.forwards.byKey[nameOf(text).Key()]; alsoUpserted {
			return nil
		}
		next.removeForward(nameOf(text))
	}
	for i, f := range scratch.Forwards {
		next.putForward(f, upserts[i])
	}
	tooLarge := next.digest.size.portPairs > maxPortPairs || next.digest.size.bytes > MaxBytes
	if tooLarge || slices.ContainsFunc(scratch.Forwards, next.collides) {
		return nil
	}
	return &next
}

// WithForwards returns a spec that has the given forwards, and shares all else with src.
func WithForwards(src *pb.Spec, forwards []*pb.Forward) *pb.Spec {
	out := &pb.Spec{}
	fields := out.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Name() != forwardsList && src.ProtoReflect().Has(field) {
			out.ProtoReflect().Set(field, src.ProtoReflect().Get(field))
		}
	}
	out.Forwards = forwards
	return out
}

func withRoom[T any](list []T, extra int) []T { return append(make([]T, 0, len(list)+extra), list...) }

func (g *Gateway) indexOfForward(name Name) int {
	hash := hashName(name)
	for i, d := range g.digest.forwards {
		if d.name == hash && g.Forwards[i].Name.Key() == name.Key() {
			return i
		}
	}
	return -1
}

func (g *Gateway) removeForward(name Name) {
	if i := g.indexOfForward(name); i >= 0 {
		g.count(i, -1)
		g.Source.Forwards = slices.Delete(g.Source.Forwards, i, i+1)
		g.Forwards, g.digest.forwards = slices.Delete(g.Forwards, i, i+1), slices.Delete(g.digest.forwards, i, i+1)
	}
}

func (g *Gateway) putForward(f *Forward, src *pb.Forward) {
	i := g.indexOfForward(f.Name)
	if i < 0 {
		i = len(g.Forwards)
		g.Source.Forwards, g.Forwards, g.digest.forwards = g.Source.Forwards[:i+1], g.Forwards[:i+1], g.digest.forwards[:i+1]
	} else {
		g.count(i, -1)
	}
	g.Source.Forwards[i], g.Forwards[i], g.digest.forwards[i] = src, f, digestOf(f)
	g.count(i, +1)
}

func (g *Gateway) count(i, sign int) {
	f := g.Forwards[i]
	g.digest.size.portPairs += sign * len(f.Protocols) * f.PublicPorts.Len()
	g.digest.size.bytes += sign * proto.Size(&pb.Spec{Forwards: g.Source.Forwards[i : i+1]})
}

func (g *Gateway) collides(f *Forward) bool {
	for i, d := range g.digest.forwards {
		if !d.ports.Overlaps(f.PublicPorts) {
			continue
		}
		other := g.Forwards[i]
		shared := slices.ContainsFunc(f.Protocols, func(p Protocol) bool { return slices.Contains(other.Protocols, p) })
		if other != f && other.PublicIP == f.PublicIP && shared {
			return true
		}
	}
	return false
}
