package lease

import (
	"net/netip"

	"go4.org/netipx"

	"github.com/gwagent/gwagent/internal/sorted"
)

// addressSet keeps its addresses as ranges, so that the search for a free
// address steps over 50,000 taken ones at once.
type addressSet struct {
	byLast sorted.Map[netip.Addr, netipx.IPRange] // no two of them touch
}

// rangeAround returns the range that holds addr.
func (s *addressSet) rangeAround(addr netip.Addr) (netipx.IPRange, bool) {
	_, r, found := s.byLast.Ceiling(addr)
	return r, found && r.Contains(addr)
}

func (s *addressSet) add(addr netip.Addr) {
	if _, present := s.rangeAround(addr); present {
		return
	}
	first, last := addr, addr
	if below, ok := s.byLast.Lookup(addr.Prev()); ok {
		first = below.From()
		s.byLast.Delete(below.To())
	}
	if above, ok := s.rangeAround(addr.Next()); ok {
		last = above.To()
	}
	s.byLast.Set(last, netipx.IPRangeFrom(first, last))
}

func (s *addressSet) remove(addr netip.Addr) {
	r, present := s.rangeAround(addr)
	if !present {
		return
	}
	if addr == r.To() {
		s.byLast.Delete(addr)
	} else {
		s.byLast.Set(r.To(), netipx.IPRangeFrom(addr.Next(), r.To()))
	}
	if addr != r.From() {
		s.byLast.Set(addr.Prev(), netipx.IPRangeFrom(r.From(), addr.Prev()))
	}
}

// gapAtOrAbove returns the lowest address, from addr up, that is not in the set.
func (s *addressSet) gapAtOrAbove(addr netip.Addr) netip.Addr {
	if r, present := s.rangeAround(addr); present {
		return r.To().Next()
	}
	return addr
}

// gapAtOrBelow returns the highest address, from addr down, that is not in the set.
func (s *addressSet) gapAtOrBelow(addr netip.Addr) netip.Addr {
	if r, present := s.rangeAround(addr); present {
		return r.From().Prev()
	}
	return addr
}
