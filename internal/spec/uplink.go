package spec

import (
	"net/netip"
	"slices"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Uplink is the public link.
type Uplink struct {
	Meta
	Link      LinkSelector
	Addresses []netip.Prefix // host bits kept, sorted
	Primary   netip.Addr     // unless it is left to the machine
}

// LinkSelector finds a link by name or, if Interface is empty, by MAC.
type LinkSelector struct {
	Interface string
	MAC       MAC
}

// String returns the interface name or the MAC.
func (s LinkSelector) String() string {
	if s.Interface != "" {
		return s.Interface
	}
	return s.MAC.String()
}

// Field returns the name of the field that the selector was given in.
func (s LinkSelector) Field() string {
	if s.Interface != "" {
		return "interface"
	}
	return "mac"
}

func (p *parser) uplink(meta Meta) Resource {
	u := &Uplink{Meta: meta}
	if meta.Source == nil {
		p.refuse(meta.place(), "is required: name the public link by interface or mac")
		return u
	}
	src := sourceOf[pb.Uplink](meta)
	u.Link = p.link(u, src.GetInterface(), src.GetMac())
	p.afterNetworks = append(p.afterNetworks, func() {
		u.Addresses = p.uplinkAddresses(meta.place().dot("addresses"), src.GetAddresses())
		if given(src.GetPrimary()) {
			u.Primary = p.publicAddress(meta.place().dot("primary"), src.GetPrimary(), parseIPv4)
		}
	})
	return u
}

func (u *Uplink) release(c *holders) { c.links.Delete(u.Link) }

// link reads a link selector, and takes the link for owner.
func (p *parser) link(owner Resource, name, mac string) (link LinkSelector) {
	at := owner.Info().place()
	if !p.checkExactlyOne(at, "interface", name, "mac", mac) {
		return link
	}
	var text string
	var ok bool
	if given(name) {
		text = name
		link.Interface, ok = read(p, at.dot("interface"), text, parseInterface)
	} else {
		text = mac
		link.MAC, ok = read(p, at.dot("mac"), text, ParseMAC)
	}
	if !ok {
		return link
	}
	earlier, taken := take(p, &p.g.links, link, owner)
	if taken {
		p.conflict(at.dot(link.Field()), text, "is already used by", earlier.Info().place().dot(link.Field()))
	}
	return link
}

func (p *parser) uplinkAddresses(field place, texts []string) (addresses []netip.Prefix) {
	seen := map[netip.Addr]int{}
	for i, text := range texts {
		at := field.item(i)
		prefix, ok := read(p, at, text, ParsePrefix)
		if !ok || !p.checkPublic(at, text, prefix.Addr()) {
			continue
		}
		if first, taken := seen[prefix.Addr()]; taken {
			p.conflict(at, text, "repeats", field.item(first))
			continue
		}
		if prefix.Bits() == 0 {
			p.badValue(at, text, "would put every address on the uplink: give a longer prefix")
		} else if n := p.networkOverlapping(prefix); n != nil {
			p.conflict(at, text, "overlaps", n.place())
		}
		seen[prefix.Addr()] = i
		addresses = append(addresses, prefix)
	}
	slices.SortFunc(addresses, func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
	return addresses
}

func (p *parser) networkOverlapping(prefix netip.Prefix) *Network {
	for _, n := range p.g.networks {
		if n.Ranges.Overlaps(RangesOf(prefix)) {
			return n
		}
	}
	return nil
}

// publicAddress reads a required address of the uplink. A bad one is returned as zero.
func (p *parser) publicAddress(at place, text string, parse func(string) (netip.Addr, error)) netip.Addr {
	addr, ok := require(p, at, text, parse)
	if !ok || !p.checkPublic(at, text, addr) {
		return netip.Addr{}
	}
	return addr
}

// checkPublic requires that addr can be an address of the uplink.
func (p *parser) checkPublic(at place, text string, addr netip.Addr) bool {
	if !addr.IsGlobalUnicast() {
		p.badValue(at, text, "is not a global unicast address")
		return false
	}
	if n := p.g.NetworkOf(addr); n != nil {
		p.conflict(at, text, "is a public address, but lies inside", n.placeOf(addr))
		return false
	}
	return true
}
