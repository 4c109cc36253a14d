package spec

import (
	"net/netip"
	"slices"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const dnsPort = 53

var uplinkPlace = place{field: "uplink"}

func (p *parser) uplinkLink(src *pb.Uplink) {
	if src == nil {
		p.refuse(uplinkPlace, "is required: name the public link by interface or mac")
		return
	}
	p.g.Uplink.Link = p.link(uplinkPlace, src.GetInterface(), src.GetMac())
}

// link reads a link selector, and claims the link.
func (p *parser) link(at place, name, mac string) LinkSelector {
	var link LinkSelector
	if !p.exactlyOne(at, "interface", name, "mac", mac) {
		return link
	}
	var ok bool
	text := name
	if given(name) {
		at = at.dot("interface")
		link.Interface, ok = read(p, at, text, parseInterface)
	} else {
		at, text = at.dot("mac"), mac
		link.MAC, ok = read(p, at, text, ParseMAC)
	}
	if other, taken := p.links[link]; taken {
		p.conflict(at, text, "is already used by", other)
	} else if ok {
		p.links[link] = at
	}
	return link
}

func (p *parser) uplinkAddresses(texts []string) {
	field := uplinkPlace.dot("addresses")
	seen := map[netip.Addr]int{}
	for i, text := range texts {
		at := field.item(i)
		prefix, ok := read(p, at, text, ParsePrefix)
		if !ok || !p.isPublic(at, text, prefix.Addr()) {
			continue
		}
		if first, taken := seen[prefix.Addr()]; taken {
			p.conflict(at, text, "repeats", field.item(first))
			continue
		}
		if prefix.Bits() == 0 {
			p.badValue(at, text, "would put every address on the uplink: give a longer prefix")
		} else if i := slices.IndexFunc(p.g.Networks, func(n *Network) bool { return slices.ContainsFunc(n.Prefixes(), prefix.Overlaps) }); i >= 0 {
			p.conflict(at, text, "overlaps", p.networks.place(i))
		}
		seen[prefix.Addr()] = i
		p.g.Uplink.Addresses = append(p.g.Uplink.Addresses, prefix)
	}
	slices.SortFunc(p.g.Uplink.Addresses, func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
}

// isPublic checks that addr can be an address of the uplink.
func (p *parser) isPublic(at place, text string, addr netip.Addr) bool {
	if !addr.IsGlobalUnicast() {
		p.badValue(at, text, "is not a global unicast address")
		return false
	}
	n := p.g.NetworkOf(addr)
	if n != nil {
		inside := p.placeOf(n).dot("subnet")
		if addr.Is6() {
			inside = p.placeOf(n).dot("ipv6").dot("prefix")
		}
		p.conflict(at, text, "is a public address, but lies inside", inside)
	}
	return n == nil
}

func (p *parser) upstreams(texts []string) {
	field := place{field: "dns.upstreams"}
	for i, text := range texts {
		resolver, ok := read(p, field.item(i), text, parseResolver)
		if !ok {
			continue
		}
		if n := p.g.NetworkOf(resolver.Addr()); n != nil && resolver == netip.AddrPortFrom(n.Addressing(FamilyOf(resolver.Addr())).Gateway, dnsPort) {
			p.conflict(field.item(i), text, "would send queries back to the gateway, at", p.placeOfGateway(n, resolver.Addr()))
		}
		p.g.Upstreams = append(p.g.Upstreams, resolver)
	}
}
