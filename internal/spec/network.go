package spec

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	defaultDomain = "priv"

	// maxDomain leaves room for a dot and the longest name within DNS's 253 characters.
	maxDomain = 253 - 64
)

// specialBlocks hold no addresses that a host can be given.
var specialBlocks = []struct {
	prefix netip.Prefix
	kind   string
}{
	{netip.MustParsePrefix("0.0.0.0/8"), "reserved"},
	{netip.MustParsePrefix("127.0.0.0/8"), "loopback"},
	{netip.MustParsePrefix("169.254.0.0/16"), "link-local"},
	{netip.MustParsePrefix("224.0.0.0/4"), "multicast"},
	{netip.MustParsePrefix("240.0.0.0/4"), "reserved"},
	{netip.MustParsePrefix("::/16"), "reserved"},
	{netip.MustParsePrefix("fe80::/10"), "link-local"},
	{netip.MustParsePrefix("ff00::/8"), "multicast"},
}

// Network is a private link and the subnet on it.
type Network struct {
	Meta
	Link       LinkSelector
	Subnet     netip.Prefix
	Address    netip.Addr
	Masquerade bool
	NAT        NetworkNAT
	Domain     string // lower case, no final dot
	DHCP       DHCP
	IPv6       *IPv6Settings  // nil without a prefix
	Routed     []RoutedSubnet // in address order
	DNS        NetworkDNS

	// Ranges are all of its addresses: those on its link, and those of its routed subnets.
	Ranges Ranges
}

// Prefixes returns the addresses on the network's link, one prefix for each of its families.
func (n *Network) Prefixes() []netip.Prefix {
	if n.IPv6 == nil {
		return []netip.Prefix{n.Subnet}
	}
	return []netip.Prefix{n.Subnet, n.IPv6.Prefix}
}

// Contains reports whether addr belongs to the network, on its link or in a routed subnet.
func (n *Network) Contains(addr netip.Addr) bool { return n.Ranges.Contains(addr) }

// IsOnLink reports whether addr is in the network's subnet or prefix.
func (n *Network) IsOnLink(addr netip.Addr) bool {
	return n.Subnet.Contains(addr) || n.IPv6 != nil && n.IPv6.Prefix.Contains(addr)
}

// Hosts returns the subnet without its network and broadcast addresses.
func (n *Network) Hosts() netipx.IPRange {
	all := netipx.RangeOfPrefix(n.Subnet)
	return netipx.IPRangeFrom(all.From().Next(), all.To().Prev())
}

func (n *Network) isGateway(addr netip.Addr) bool {
	return addr == n.Address || n.IPv6 != nil && addr == n.IPv6.Address
}

func (n *Network) namedHosts() (routers []netip.Addr) {
	for _, route := range n.DHCP.Routes {
		routers = append(routers, route.Via)
	}
	for _, routed := range n.Routed {
		if routed.Via.IsValid() {
			routers = append(routers, routed.Via)
		}
	}
	return routers
}

// placeOf is the field that gives the network one of its addresses.
func (n *Network) placeOf(addr netip.Addr) place {
	for _, routed := range n.Routed {
		if routed.Prefix.Contains(addr) {
			return routed.at.dot("subnet")
		}
	}
	return n.prefixPlace(FamilyOf(addr))
}

// prefixPlace is the field that gives the network its addresses of one family.
func (n *Network) prefixPlace(family Family) place {
	if family == IPv6 {
		return n.place().dot("ipv6.prefix")
	}
	return n.place().dot("subnet")
}

// gatewayPlace is the field that gives the gateway its address of one family.
func (n *Network) gatewayPlace(family Family) place {
	if family == IPv6 {
		return n.place().dot("ipv6.address")
	}
	return n.place().dot("address")
}

func (p *parser) network(meta Meta) Resource {
	at := meta.place()
	src := sourceOf[pb.Network](meta)
	n := &Network{Meta: meta, Masquerade: orTrue(src.Masquerade)}
	n.Link = p.link(n, src.GetInterface(), src.GetMac())
	n.Subnet = p.subnet(at.dot("subnet"), src.GetSubnet())
	n.Address = n.Hosts().From()
	if given(src.GetAddress()) {
		n.Address = p.hostAddress(at.dot("address"), src.GetAddress(), n)
	}
	n.Domain = p.domain(at.dot("domain"), src.GetDomain())
	n.IPv6 = p.ipv6(at.dot("ipv6"), src.GetIpv6(), n)
	n.DHCP = p.dhcp(at.dot("dhcp"), src.GetDhcp(), n)
	n.Routed = p.routedSubnets(at.dot("routed_subnets"), src.GetRoutedSubnets(), n)
	n.Ranges = n.allRanges()
	// A public address may lie in no subnet, not even a later one.
	p.afterNetworks = append(p.afterNetworks, func() {
		n.NAT = p.networkNAT(at.dot("nat"), src.GetNat(), n)
		n.DNS = p.networkDNS(at.dot("dns"), src.GetDns(), n)
	})
	return n
}

// allRanges leaves out a subnet that has been refused.
func (n *Network) allRanges() Ranges {
	prefixes := slices.DeleteFunc(n.Prefixes(), func(p netip.Prefix) bool { return !p.IsValid() })
	for _, routed := range n.Routed {
		prefixes = append(prefixes, routed.Prefix)
	}
	return RangesOf(prefixes...)
}

// overlap finds the field by which the network has some of a prefix's addresses.
func (n *Network) overlap(prefix netip.Prefix) (_ place, found bool) {
	shared := n.Ranges.Within(RangesOf(prefix))
	if len(shared) == 0 {
		return place{}, false
	}
	return n.placeOf(shared[0].From()), true
}

// checkUnused requires that no earlier network has any of a prefix's addresses.
func (p *parser) checkUnused(at place, text string, prefix netip.Prefix) bool {
	unused := true
	for _, other := range p.g.networks {
		if field, overlaps := other.overlap(prefix); overlaps {
			p.conflict(at, text, "overlaps", field)
			unused = false
		}
	}
	return unused
}

func (p *parser) domain(at place, text string) string {
	if !given(text) {
		return defaultDomain
	}
	domain, _ := read(p, at, text, parseDomain)
	if len(domain) > maxDomain {
		p.badValue(at, text, "leaves no room for host names: the limit is %d characters", maxDomain)
	}
	return domain
}

func (p *parser) subnet(at place, text string) netip.Prefix {
	subnet, ok := require(p, at, text, parseSubnet)
	if !ok || !p.checkUnused(at, text, subnet) {
		p.subnetUnknown = true
		return netip.Prefix{}
	}
	return subnet
}

func parseSubnet(text string) (netip.Prefix, error) {
	subnet, err := parseBlock(text)
	if err != nil {
		return netip.Prefix{}, err
	}
	if subnet.Bits() < 8 || subnet.Bits() > 30 {
		return netip.Prefix{}, misspelt(text, "needs a prefix length from /8 to /30")
	}
	return ordinary(text, subnet)
}

// ordinary returns the subnet, unless it overlaps a special block.
func ordinary(text string, subnet netip.Prefix) (netip.Prefix, error) {
	for _, special := range specialBlocks {
		if subnet.Overlaps(special.prefix) {
			return netip.Prefix{}, misspelt(text, "overlaps the %s range %s", special.kind, special.prefix)
		}
	}
	return subnet, nil
}

// hostAddress reads one of n's host addresses, which may be the gateway's.
func (p *parser) hostAddress(at place, text string, n *Network) netip.Addr {
	addr, ok := read(p, at, text, parseIPv4)
	if !ok || !p.checkHost(at, text, addr, n) {
		return netip.Addr{}
	}
	return addr
}

// checkHost requires that a machine can have addr on n.
func (p *parser) checkHost(at place, text string, addr netip.Addr, n *Network) bool {
	subnet := n.Addressing(FamilyOf(addr)).Prefix
	switch {
	case addr.Is6() && n.IPv6 == nil:
		p.conflict(at, text, "is IPv6, and needs", n.prefixPlace(IPv6))
	case !subnet.IsValid(): // it has been reported
	case !subnet.Contains(addr):
		p.badValue(at, text, "is outside the subnet %s", subnet)
	case addr == subnet.Addr():
		p.badValue(at, text, "is the network address of %s", subnet)
	case addr.Is4() && !subnet.Contains(addr.Next()):
		p.badValue(at, text, "is the broadcast address of %s", subnet)
	default:
		return true
	}
	return false
}

// checkNonGatewayHost requires that a machine other than the gateway can have addr on n.
func (p *parser) checkNonGatewayHost(at place, text string, addr netip.Addr, n *Network) bool {
	if n.isGateway(addr) {
		p.conflict(at, text, "is the gateway's own address,", n.gatewayPlace(FamilyOf(addr)))
		return false
	}
	return p.checkHost(at, text, addr, n)
}
