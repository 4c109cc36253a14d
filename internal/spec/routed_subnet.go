package spec

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// MaxRoutedSubnets is how many routed subnets a gateway can have, in all of its networks.
const MaxRoutedSubnets = 1024

// RoutedSubnet is a subnet behind one of a network's hosts. With neither a
// Reservation nor a Via, the operating system routes it.
type RoutedSubnet struct {
	Prefix netip.Prefix
	// Reservation is a key and no pointer, because a reservation is parsed after its network, and points to it.
	Reservation Name
	Via         netip.Addr

	at place
}

// HasRouter reports whether the agent installs the subnet's route.
func (r RoutedSubnet) HasRouter() bool { return r.Reservation != "" || r.Via.IsValid() }

// Family returns the subnet's IP version.
func (r RoutedSubnet) Family() Family { return FamilyOf(r.Prefix.Addr()) }

func (p *parser) routedSubnets(list place, sources []*pb.RoutedSubnet, n *Network) (all []RoutedSubnet) {
	total := len(sources)
	for _, earlier := range p.g.networks {
		total += len(earlier.Routed)
	}
	if total > MaxRoutedSubnets {
		p.refuse(list, "brings the routed subnets of all networks to %d, and the limit is %d", total, MaxRoutedSubnets)
		p.subnetUnknown = true
		return nil
	}
	for i, src := range sources {
		routed := RoutedSubnet{at: list.item(i)}
		routed.Prefix = p.routedPrefix(routed.at.dot("subnet"), src.GetSubnet(), n, all)
		if !routed.Prefix.IsValid() {
			p.subnetUnknown = true
			continue
		}
		p.router(&routed, src, n)
		all = append(all, routed)
	}
	slices.SortFunc(all, func(a, b RoutedSubnet) int { return netipx.ComparePrefix(a.Prefix, b.Prefix) })
	return all
}

// routedPrefix returns a bad one as zero. siblings are the network's earlier routed subnets.
func (p *parser) routedPrefix(at place, text string, n *Network, siblings []RoutedSubnet) netip.Prefix {
	prefix, ok := require(p, at, text, parseRoutedPrefix)
	if !ok || !p.checkUnused(at, text, prefix) {
		return netip.Prefix{}
	}
	family := FamilyOf(prefix.Addr())
	sibling := slices.IndexFunc(siblings, func(other RoutedSubnet) bool { return other.Prefix.Overlaps(prefix) })
	switch {
	case family == IPv6 && n.IPv6 == nil:
		p.conflict(at, text, "is IPv6, and needs", n.prefixPlace(IPv6))
	case prefix.Overlaps(n.Addressing(family).Prefix):
		p.conflict(at, text, "overlaps", n.prefixPlace(family))
	case sibling >= 0:
		p.conflict(at, text, "overlaps", siblings[sibling].at.dot("subnet"))
	default:
		return prefix
	}
	return netip.Prefix{}
}

func parseRoutedPrefix(text string) (netip.Prefix, error) {
	prefix, err := parseAnyBlock(text)
	if err != nil {
		return netip.Prefix{}, err
	}
	if prefix.Bits() < 8 {
		return netip.Prefix{}, misspelt(text, "needs a prefix length of at least /8")
	}
	return ordinary(text, prefix)
}

func (p *parser) router(routed *RoutedSubnet, src *pb.RoutedSubnet, n *Network) {
	viaAt := routed.at.dot("via")
	reservationAt := routed.at.dot("reservation")
	if given(src.GetReservation()) && given(src.GetVia()) {
		p.conflict(viaAt, src.GetVia(), "cannot be given together with", reservationAt)
		return
	}
	routed.Reservation = optional(p, reservationAt, src.GetReservation(), parseName).Key()

	via := optional(p, viaAt, src.GetVia(), ParseAddr)
	switch {
	case !via.IsValid():
	case FamilyOf(via) != routed.Family():
		p.conflict(viaAt, src.GetVia(), "is not of the same family as", routed.at.dot("subnet"))
	case p.checkNonGatewayHost(viaAt, src.GetVia(), via, n):
		routed.Via = via
	}
}

// checkRouters runs once the reservations are known.
func (p *parser) checkRouters() {
	for _, n := range p.g.networks {
		for _, routed := range n.Routed {
			if routed.Reservation == "" {
				continue
			}
			at := routed.at.dot("reservation")
			r, found := resolve[*Reservation](p, KindReservation, at, string(routed.Reservation))
			if found && r.Network != nil && r.Network != n {
				p.conflict(at, string(routed.Reservation), "is not a host of this network, but of", r.Network.place())
			}
		}
	}
}

func (r RoutedSubnet) canonical() *pb.RoutedSubnet {
	return &pb.RoutedSubnet{Subnet: r.Prefix.String(), Reservation: string(r.Reservation), Via: formatAddr(r.Via)}
}
