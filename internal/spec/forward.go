package spec

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strings"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Forward sends public ports to a private host.
type Forward struct {
	Meta
	Protocols    []Protocol // TCP, UDP or both, in that order
	PublicIP     netip.Addr // zero: the primary
	Target       Target
	PublicPorts  PortRange
	PrivatePorts PortRange // one port, or as many as PublicPorts
	ShadowLocal  bool

	// Sources are sorted, merged and of the forward's family. None means anyone.
	Sources Ranges
}

// PrivatePort returns the port that the given public port maps to.
func (f *Forward) PrivatePort(public uint16) uint16 {
	if f.PrivatePorts.Len() == 1 {
		return f.PrivatePorts.First
	}
	return f.PrivatePorts.First + (public - f.PublicPorts.First)
}

// PortsOn yields each port that the forward takes, if its public address is the given one.
func (f *Forward) PortsOn(public netip.Addr) iter.Seq[PublicPort] {
	return func(yield func(PublicPort) bool) {
		for _, protocol := range f.Protocols {
			for offset := range f.PublicPorts.Len() {
				if !yield(PublicPort{public, protocol, f.PublicPorts.First + uint16(offset)}) {
					return
				}
			}
		}
	}
}

func (f *Forward) uses() []Resource         { return f.Target.uses() }
func (f *Forward) namedHosts() []netip.Addr { return f.Target.namedHosts() }

func (p *parser) forward(meta Meta) Resource {
	at := meta.place()
	src := sourceOf[pb.Forward](meta)
	f := &Forward{Meta: meta, ShadowLocal: src.GetShadowLocal()}
	if p.publicEnd(f, src) {
		p.takePorts(f, src.GetPublicPort())
	}

	// Even a bad public address shows which family is meant.
	family := IPv4
	if strings.Count(src.GetPublicIp(), ":") > 1 {
		family = IPv6
	}
	f.Target = p.target(at, family, src.GetReservation(), src.GetPrivateIp())
	f.PrivatePorts = p.privatePorts(at.dot("private_port"), src.GetPrivatePort(), f.PublicPorts)
	f.Sources = p.sources(at.dot("sources"), family, src.GetSources())
	return f
}

// publicEnd reads f's protocols, address and ports, and reports whether all are good.
func (p *parser) publicEnd(f *Forward, src *pb.Forward) bool {
	at := f.place()
	var protocolsOK, portsOK bool
	f.Protocols, protocolsOK = read(p, at.dot("protocol"), src.GetProtocol(), parsePortProtocols)
	if given(src.GetPublicIp()) {
		f.PublicIP = p.publicAddress(at.dot("public_ip"), src.GetPublicIp(), ParseAddr)
	}
	f.PublicPorts, portsOK = require(p, at.dot("public_port"), src.GetPublicPort(), parsePorts)

	addressOK := f.PublicIP.IsValid() || !given(src.GetPublicIp())
	return protocolsOK && addressOK && portsOK
}

func (p *parser) takePorts(f *Forward, text string) {
	rivals := map[Position]*Forward{}
	for port := range f.PortsOn(f.PublicIP) {
		earlier, taken := take(p, &p.g.publicPorts, port, f)
		if taken {
			rivals[earlier.Position] = earlier
		}
	}
	for _, position := range slices.Sorted(maps.Keys(rivals)) {
		p.conflict(f.place().dot("public_port"), text, "overlaps", rivals[position].place().dot("public_port"))
	}
}

func (f *Forward) release(c *holders) {
	for port := range f.PortsOn(f.PublicIP) {
		c.publicPorts.Delete(port)
	}
}

func (p *parser) privatePorts(at place, text string, public PortRange) PortRange {
	if !given(text) {
		return public
	}
	private, _ := read(p, at, text, parsePorts)
	if public.First != 0 && private.Len() != 1 && private.Len() != public.Len() {
		p.badValue(at, text, "is %d ports, but public_port is %d: give as many, or a single port", private.Len(), public.Len())
	}
	return private
}

// sources merges the given blocks. Blocks that cover everything mean the same as none.
func (p *parser) sources(at place, family Family, texts []string) Ranges {
	ranges := p.blocks(at, texts, func(text string) (netip.Prefix, error) {
		block, err := parseAnyBlock(text)
		if err == nil && !p.lacksValues && FamilyOf(block.Addr()) != family {
			err = misspelt(text, "is not IPv%d, as the forward is", family)
		}
		return block, err
	})
	if ranges.Covers(Everywhere.Of(family)) {
		return nil
	}
	return ranges
}
