package ruleset

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// A forward's sources are elements of plain hash sets, because one set of ranges
// takes quadratic time to load. A hash matches only exact keys, so there is a
// set for each prefix length in use, and its rule masks the source to that
// length first. A range of ports is split into blocks and masked the same way.
//
// For example, tcp 8000-8009 from 192.0.2.0/24 has one element in sources4_24_x8,
// for port 8000, and one in sources4_24_x2, for port 8008.

const sourcesChain = "check_sources"

// sourceShape is the pair of masks that the elements of one set share.
type sourceShape struct {
	family     spec.Family
	prefixBits int
	ports      int // in a block
}

func (s sourceShape) Compare(other sourceShape) int {
	return cmp.Or(cmp.Compare(s.family, other.family), cmp.Compare(s.prefixBits, other.prefixBits), cmp.Compare(s.ports, other.ports))
}

func shapeOf(source netip.Prefix, block spec.PortRange) sourceShape {
	return sourceShape{spec.FamilyOf(source.Addr()), source.Bits(), block.Len()}
}

func (s sourceShape) setName() string {
	if s.ports == 1 {
		return fmt.Sprintf("sources%d_%d", s.family, s.prefixBits)
	}
	return fmt.Sprintf("sources%d_%d_x%d", s.family, s.prefixBits, s.ports)
}

// sourceGroups returns a group for each block of the forward's ports and each length among its sources.
func (f *Forward) sourceGroups() (groups []sourceGroup) {
	if f.Sources == nil {
		return nil
	}
	byLength := map[int][]netip.Prefix{}
	for _, source := range f.Sources.Prefixes() {
		byLength[source.Bits()] = append(byLength[source.Bits()], source)
	}
	for _, block := range f.PublicPorts.Blocks() {
		for _, sources := range byLength {
			groups = append(groups, sourceGroup{shapeOf(sources[0], block), block.First, sources})
		}
	}
	return groups
}

// sourceGroup is a forward's sources of one length, for one block of its ports.
type sourceGroup struct {
	shape     sourceShape
	firstPort uint16
	sources   []netip.Prefix
}

func (p *Policy) countSourceShapes(f *Forward, sign int) {
	for _, group := range f.sourceGroups() {
		if users := p.sourceShapes.Get(group.shape) + sign; users > 0 {
			p.sourceShapes.Set(group.shape, users)
		} else {
			p.sourceShapes.Delete(group.shape)
		}
	}
}

// shapes returns the shapes in use, in order.
func (p *Policy) shapes() []sourceShape { return slices.Collect(p.sourceShapes.Keys()) }

// compileSources renders the chain that returns a flow from a listed source, and drops any other.
// Nothing bounds one of its sets, so they have no size.
func compileSources(shapes []sourceShape) *Layout {
	var b builder
	var rules []Rule
	for _, shape := range shapes {
		f := families[shape.family]
		portMask := portBytes(^uint16(shape.ports - 1))
		sourceMask := net.CIDRMask(shape.prefixBits, 8*int(f.saddr.kind.Bytes))
		key := fields{f.daddr, l4proto, dport.under(portMask), f.saddr.under(sourceMask)}
		b.set(nftables.Set{Name: shape.setName(), KeyType: key.kind()})
		rules = append(rules, rule(f.only(), key.in(shape.setName()), back))
	}
	b.chain(sourcesChain, Hook{}, append(rules, drop(problem.SourceNotListed))...)
	return &b.Layout
}

func (c Contents) addSources(f *Forward) {
	for _, group := range f.sourceGroups() {
		set := group.shape.setName()
		for _, protocol := range f.Protocols {
			port := PortKey(spec.PublicPort{Addr: f.Public, Protocol: protocol, Port: group.firstPort})
			for _, source := range group.sources {
				c.add(set, port+Key(source.Addr().AsSlice()), "")
			}
		}
	}
}
