package spec

import (
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// Ranges are addresses of either family, sorted and merged.
type Ranges []netipx.IPRange

// Everywhere is every address of both families.
var Everywhere = RangesOf(netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0"))

// RangesOf returns the addresses in the given prefixes.
func RangesOf(prefixes ...netip.Prefix) Ranges {
	ranges := make([]netipx.IPRange, len(prefixes))
	for i, prefix := range prefixes {
		ranges[i] = netipx.RangeOfPrefix(prefix)
	}
	return merged(ranges)
}

func merged(ranges []netipx.IPRange) Ranges {
	if len(ranges) <= 1 {
		return append(Ranges(nil), ranges...)
	}
	return Ranges(ranges).Without(nil)
}

// blocks reads a list of prefixes, which may overlap.
func (p *parser) blocks(at place, texts []string, parse func(string) (netip.Prefix, error)) Ranges {
	return RangesOf(readAll(p, at, texts, parse)...)
}

// from returns the ranges that end at or after addr.
func (rs Ranges) from(addr netip.Addr) Ranges {
	i, _ := slices.BinarySearchFunc(rs, addr, func(r netipx.IPRange, addr netip.Addr) int { return r.To().Compare(addr) })
	return rs[i:]
}

// Contains reports whether addr is in rs.
func (rs Ranges) Contains(addr netip.Addr) bool {
	rest := rs.from(addr)
	return len(rest) > 0 && rest[0].Contains(addr)
}

// Covers reports whether all of other is in rs.
func (rs Ranges) Covers(other Ranges) bool {
	return !slices.ContainsFunc(other, func(r netipx.IPRange) bool {
		rest := rs.from(r.From())
		return len(rest) == 0 || !rest[0].Contains(r.From()) || !rest[0].Contains(r.To())
	})
}

// Overlaps reports whether rs and other share an address.
func (rs Ranges) Overlaps(other Ranges) bool {
	if len(other) > len(rs) {
		return other.Overlaps(rs) // search the longer list for each of the shorter
	}
	return slices.ContainsFunc(other, func(r netipx.IPRange) bool {
		rest := rs.from(r.From())
		return len(rest) > 0 && rest[0].Overlaps(r)
	})
}

// Without returns the addresses of rs that are not in other.
func (rs Ranges) Without(other Ranges) Ranges {
	var builder netipx.IPSetBuilder
	for _, r := range rs {
		builder.AddRange(r)
	}
	for _, r := range other {
		builder.RemoveRange(r)
	}
	set, _ := builder.IPSet() // only an invalid range is an error
	return set.Ranges()
}

// Within returns the addresses of rs that are also in other.
func (rs Ranges) Within(other Ranges) (shared Ranges) {
	for _, limit := range other {
		for _, r := range rs.from(limit.From()) {
			if !r.Overlaps(limit) {
				break
			}
			first := slices.MaxFunc([]netip.Addr{r.From(), limit.From()}, netip.Addr.Compare)
			last := slices.MinFunc([]netip.Addr{r.To(), limit.To()}, netip.Addr.Compare)
			shared = append(shared, netipx.IPRangeFrom(first, last))
		}
	}
	return shared
}

// Union returns the addresses that are in any of the lists.
func Union(lists ...Ranges) Ranges { return merged(slices.Concat(lists...)) }

// Only returns the range that holds one address.
func Only(addr netip.Addr) Ranges { return Ranges{netipx.IPRangeFrom(addr, addr)} }

// Of returns the ranges of one family.
func (rs Ranges) Of(family Family) Ranges {
	v6 := rs.from(netip.IPv6Unspecified())
	if family == IPv6 {
		return v6
	}
	return rs[:len(rs)-len(v6)]
}

// Prefixes returns the fewest prefixes that make up rs.
func (rs Ranges) Prefixes() (prefixes []netip.Prefix) {
	for _, r := range rs {
		prefixes = r.AppendPrefixes(prefixes)
	}
	return prefixes
}
