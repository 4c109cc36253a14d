package spec

import (
	"net/netip"

	"go4.org/netipx"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// minMTU6 is the least on which a host keeps IPv6 running.
const minMTU6 = 1280

// IPv6Settings is a network's IPv6 half.
type IPv6Settings struct {
	Prefix  netip.Prefix // a /64
	Address netip.Addr
	Routed  bool // rather than masqueraded
}

// Addressing is one family of a network.
type Addressing struct {
	Prefix  netip.Prefix
	Gateway netip.Addr
	// Hosts is every address that a machine can have, and Pool those that are handed out.
	Hosts, Pool netipx.IPRange
}

// Families returns IPv4 and, if the network has it, IPv6.
func (n *Network) Families() []Family {
	if n.IPv6 == nil {
		return bothFamilies[:1]
	}
	return bothFamilies
}

var bothFamilies = []Family{IPv4, IPv6}

// Addressing returns one family of the network. It is zero for one that the network lacks.
func (n *Network) Addressing(family Family) Addressing {
	if family == IPv4 {
		return Addressing{n.Subnet, n.Address, n.Hosts(), n.DHCP.Pool}
	}
	if n.IPv6 == nil || !n.IPv6.Prefix.IsValid() {
		return Addressing{}
	}
	all := netipx.RangeOfPrefix(n.IPv6.Prefix)
	// The pool is ::1:1 to ::1:ffff, clear of the short addresses that people declare.
	poolBase := n.IPv6.Prefix.Addr().As16()
	poolBase[13] = 1
	pool := netipx.RangeOfPrefix(netip.PrefixFrom(netip.AddrFrom16(poolBase), 112))
	return Addressing{
		Prefix:  n.IPv6.Prefix,
		Gateway: n.IPv6.Address,
		Hosts:   netipx.IPRangeFrom(all.From().Next(), all.To()),
		Pool:    netipx.IPRangeFrom(pool.From().Next(), pool.To()),
	}
}

func (p *parser) ipv6(at place, src *pb.Ipv6, n *Network) *IPv6Settings {
	if src == nil || !given(src.GetPrefix()) && !given(src.GetAddress()) && src.Routed == nil {
		return nil
	}
	prefix, ok := require(p, at.dot("prefix"), src.GetPrefix(), parsePrefix6)
	if !ok || !p.checkUnused(at.dot("prefix"), src.GetPrefix(), prefix) {
		p.subnetUnknown = true
		return &IPv6Settings{}
	}

	n.IPv6 = &IPv6Settings{Prefix: prefix, Address: prefix.Addr().Next(), Routed: !prefix.Addr().IsPrivate()}
	if src.Routed != nil {
		n.IPv6.Routed = src.GetRouted()
	}
	addr := optional(p, at.dot("address"), src.GetAddress(), parseIPv6)
	if addr.IsValid() && p.checkHost(at.dot("address"), src.GetAddress(), addr, n) {
		n.IPv6.Address = addr
	}
	return n.IPv6
}

func parsePrefix6(text string) (netip.Prefix, error) {
	prefix, err := parseAnyBlock(text)
	if err == nil && (!prefix.Addr().Is6() || prefix.Bits() != 64 || !prefix.Addr().IsGlobalUnicast()) {
		return netip.Prefix{}, misspelt(text, "is not a global or unique local IPv6 /64, such as fd00:1::/64")
	}
	return prefix, err
}
