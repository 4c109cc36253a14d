package spec

import (
	"net/netip"
	"slices"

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
}

func (p *parser) networkList(srcs []*pb.Network) {
	p.networks = newRoster(networksList, len(srcs))
	for _, src := range srcs {
		if src == nil {
			src = &pb.Network{}
		}
		p.g.Networks = append(p.g.Networks, p.network(src))
	}
}

func (p *parser) network(src *pb.Network) *Network {
	at := p.enrol(&p.networks, src.GetName())
	n := &Network{Name: at.name, Masquerade: orTrue(src.Masquerade), Domain: defaultDomain}
	n.Link = p.link(at, src.GetInterface(), src.GetMac())

	if n.Subnet = p.subnet(at.dot("subnet"), src.GetSubnet()); !n.Subnet.IsValid() {
		p.subnetUnknown = true
	}
	n.Address = n.Hosts().From()
	if given(src.GetAddress()) {
		n.Address = p.hostAddress(at.dot("address"), src.GetAddress(), n)
	}
	if given(src.GetDomain()) {
		n.Domain, _ = read(p, at.dot("domain"), src.GetDomain(), parseDomain)
		if len(n.Domain) > maxDomain {
			p.badValue(at.dot("domain"), src.GetDomain(), "leaves no room for host names: the limit is %d characters", maxDomain)
		}
	}
	n.IPv6 = p.ipv6(at.dot("ipv6"), src.GetIpv6(), n)
	n.DHCP = p.dhcp(at.dot("dhcp"), src.GetDhcp(), n)
	return n
}

func (p *parser) placeOf(n *Network) place {
	return p.networks.place(slices.Index(p.g.Networks, n))
}

func (p *parser) subnet(at place, text string) netip.Prefix {
	subnet, ok := require(p, at, text, parseSubnet)
	for _, other := range p.g.Networks {
		if subnet.Overlaps(other.Subnet) {
			p.conflict(at, text, "overlaps", p.placeOf(other).dot("subnet"))
			ok = false
		}
	}
	if !ok {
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
	for _, special := range specialBlocks {
		if subnet.Overlaps(special.prefix) {
			return netip.Prefix{}, misspelt(text, "overlaps the %s range %s", special.kind, special.prefix)
		}
	}
	return subnet, nil
}

// hostAddress reads one of n's host addresses, which may be the gateway's.
func (p *parser) hostAddress(at place, text string, n *Network) netip.Addr {
	if addr, ok := read(p, at, text, parseIPv4); ok && p.isHost(at, text, addr, n) {
		return addr
	}
	return netip.Addr{}
}

func (p *parser) isHost(at place, text string, addr netip.Addr, n *Network) bool {
	switch subnet := n.Addressing(FamilyOf(addr)).Prefix; {
	case addr.Is6() && n.IPv6 == nil:
		p.conflict(at, text, "is IPv6, and needs", p.placeOf(n).dot("ipv6").dot("prefix"))
	case !subnet.IsValid():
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

// isPeer checks that a machine other than the gateway can have addr on n.
func (p *parser) isPeer(at place, text string, addr netip.Addr, n *Network) bool {
	if addr == n.Address || n.IPv6 != nil && addr == n.IPv6.Address {
		p.conflict(at, text, "is the gateway's own address,", p.placeOfGateway(n, addr))
		return false
	}
	return p.isHost(at, text, addr, n)
}
