package spec

import (
	"net/netip"
	"slices"
	"strings"
)

// MaxNames is how many reservations and networks one list of a rule can name.
const MaxNames = 256

const (
	reservationPrefix = "reservation:"
	networkPrefix     = "network:"
)

// Side is the sources or the destinations of a rule. Its zero value matches any address.
type Side struct {
	Listed Ranges         // given as addresses
	Named  Ranges         // those of the networks that it names
	Hosts  []*Reservation // by name

	// Likely is Listed, Named, and where the Hosts can be: at their declared address, or else anywhere in their subnet.
	Likely Ranges
	// Singles are the addresses on a network's link that it lists one by one, sorted.
	Singles []netip.Addr

	networks []*Network
}

// SideOf returns the side that lists some addresses.
func SideOf(listed Ranges) Side { return Side{Listed: listed, Likely: listed} }

// IsAny reports whether the rule leaves the side open.
func (s *Side) IsAny() bool { return s.Likely == nil }

// HasNames reports whether it names a reservation or a network.
func (s *Side) HasNames() bool { return s.Named != nil || s.Hosts != nil }

// NamesHost reports whether it names the reservation with this key.
func (s *Side) NamesHost(key Name) bool {
	_, found := slices.BinarySearchFunc(s.Hosts, key, func(r *Reservation, key Name) int { return r.Name.Key().Compare(key) })
	return found
}

// Within returns what the side matches among the addresses of some networks. That may be nothing, which no Side can say.
func (s *Side) Within(ranges Ranges) (_ Side, isSome bool) {
	narrow := Side{Listed: s.Listed.Within(ranges), Named: s.Named.Within(ranges), Likely: s.Likely.Within(ranges)}
	for _, r := range s.Hosts {
		if ranges.Contains(r.Network.Address) {
			narrow.Hosts = append(narrow.Hosts, r)
		}
	}
	return narrow, narrow.Likely != nil
}

// side also returns the blocks as they are listed, before they are merged.
func (p *parser) side(list place, texts []string) (s Side, blocks []netip.Prefix) {
	names := 0
	for i, text := range texts {
		at := list.item(i)
		prefix, name := splitReference(text)
		if prefix == "" {
			if block, ok := read(p, at, text, parseRuleBlock); ok {
				blocks = append(blocks, block)
			}
			continue
		}
		names++
		if names <= MaxNames {
			p.addReference(&s, at, prefix, name)
		}
	}
	if names > MaxNames {
		p.refuse(list, "has %d names, and the limit is %d", names, MaxNames)
	}

	s.Hosts = sortedByName(s.Hosts)
	s.networks = sortedByName(s.networks)
	s.Listed = RangesOf(blocks...)
	for _, n := range s.networks {
		s.Named = Union(s.Named, n.Ranges)
	}
	s.Likely = s.Listed
	if s.HasNames() {
		s.Likely = Union(s.Listed, s.Named, homesOf(s.Hosts))
	}
	s.Singles = p.singles(blocks)
	return s, blocks
}

// splitReference returns no prefix for an entry that is not a reference.
func splitReference(text string) (prefix, name string) {
	kind, name, _ := strings.Cut(text, ":")
	for _, prefix := range []string{reservationPrefix, networkPrefix} {
		if strings.EqualFold(strings.TrimSpace(kind)+":", prefix) {
			return prefix, name
		}
	}
	return "", ""
}

func (p *parser) addReference(s *Side, at place, prefix, name string) {
	if prefix == networkPrefix {
		if n, found := resolve[*Network](p, KindNetwork, at, name); found {
			s.networks = append(s.networks, n)
		}
	} else if r, found := resolve[*Reservation](p, KindReservation, at, name); found && r.Network != nil {
		s.Hosts = append(s.Hosts, r)
	}
}

func parseRuleBlock(text string) (netip.Prefix, error) {
	block, err := parseAnyBlock(text)
	if err != nil && looksLikeName(text) {
		return block, misspelt(text, "is not an address or a CIDR such as 10.0.0.0/24; a name is written %sNAME or %sNAME", reservationPrefix, networkPrefix)
	}
	return block, err
}

func homesOf(hosts []*Reservation) (homes Ranges) {
	for _, r := range hosts {
		for _, family := range r.Network.Families() {
			if addr := r.Declared(family); addr.IsValid() {
				homes = append(homes, Only(addr)...)
			} else if all := r.Network.Addressing(family).Hosts; all.IsValid() {
				homes = append(homes, all)
			}
		}
	}
	return homes
}

func (p *parser) singles(blocks []netip.Prefix) (singles []netip.Addr) {
	for _, block := range blocks {
		isOnLink := func(n *Network) bool { return n.IsOnLink(block.Addr()) }
		if block.IsSingleIP() && slices.ContainsFunc(p.g.networks, isOnLink) {
			singles = append(singles, block.Addr())
		}
	}
	slices.SortFunc(singles, netip.Addr.Compare)
	return slices.Compact(singles)
}

func (s *Side) canonical() []string {
	return slices.Concat(s.Listed.canonical(), keysOf(networkPrefix, s.networks), keysOf(reservationPrefix, s.Hosts))
}
