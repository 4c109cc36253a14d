package ruleset

import (
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

// This file says which packets a firewall rule matches: as the table's tests, and for one packet.

// match returns the tests of which any one means that the rule applies.
func (b *builder) match(r *spec.Rule, c class) (all tests) {
	addresses := b.matchAddresses(r, c)
	if r.Protocols == nil {
		return addresses
	}
	var ports []span
	for _, p := range r.Ports {
		ports = append(ports, span{portBytes(p.First), portBytes(p.Last)})
	}
	details := rule(icmpType.isGiven(r.ICMPType), icmpCode.isGiven(r.ICMPCode), b.amongSpans(c.destinationPort(), ports))

	for _, test := range addresses {
		for _, p := range r.Protocols {
			all = append(all, rule(test, protocol(p), details))
		}
	}
	return all
}

func (b *builder) matchAddresses(r *spec.Rule, c class) (all tests) {
	if r.Sources.IsAny() && r.Destinations.IsAny() {
		return tests{nil} // one test, which both families pass
	}
	for _, f := range bothFamilies {
		if !hasFamily(r.Sources, f) || !hasFamily(r.Destinations, f) {
			continue
		}
		destinations := b.matchSide(r.Destinations, f, c.destination(f), f.daddr)
		for _, source := range b.matchSide(r.Sources, f, f.saddr, f.saddr) {
			all = append(all, destinations.after(f.only(), source)...)
		}
	}
	return all
}

func hasFamily(side spec.Side, f *family) bool { return admits(side, spec.Everywhere.Of(f.version)) }

// matchSide compares the listed addresses with the one that the sender gave, and the names with the one that the packet has now.
func (b *builder) matchSide(side spec.Side, f *family, given, current field) (all tests) {
	if side.IsAny() {
		return tests{nil}
	}
	if listed := side.Listed.Of(f.version); len(listed) > 0 {
		all = append(all, b.among(given, listed))
	}
	if named := side.Named.Of(f.version); len(named) > 0 {
		all = append(all, b.among(current, named))
	}
	if group := groupOf(side.Hosts); group.has(f) {
		all = append(all, current.in(group.setName(f)))
	}
	return all
}

// destination is the address that the sender gave. Ingress rules may run after a translation, when only conntrack knows it.
func (c class) destination(f *family) field {
	if c == toForward || c == toHost {
		return f.originalDaddr
	}
	return f.daddr
}

// destinationPort is destination for the port. A static NAT keeps that.
func (c class) destinationPort() field {
	if c == toForward {
		return originalDport
	}
	return dport
}

func (f field) isGiven(b spec.OptionalByte) Rule {
	if !b.Given {
		return nil
	}
	return f.is(b.Value)
}

func (p *Policy) matches(r *spec.Rule, packet Packet, target netip.Addr) bool {
	byteMatches := func(b spec.OptionalByte, value uint8) bool { return !b.Given || b.Value == value }
	port := packet.Destination.Port()
	return (r.Protocols == nil || slices.Contains(r.Protocols, packet.Protocol)) &&
		p.sideMatches(&r.Sources, packet.Source.Addr(), packet.Source.Addr()) &&
		p.sideMatches(&r.Destinations, packet.Destination.Addr(), target) &&
		(r.Ports == nil || r.Ports.Overlaps(spec.PortRange{First: port, Last: port})) &&
		byteMatches(r.ICMPType, packet.ICMPType) && byteMatches(r.ICMPCode, packet.ICMPCode)
}

func (p *Policy) sideMatches(side *spec.Side, given, current netip.Addr) bool {
	return side.IsAny() || side.Listed.Contains(given) || side.Named.Contains(current) ||
		side.Hosts != nil && side.NamesHost(p.hosts.owners.Get(current))
}
