package spec

import (
	"net/netip"
	"slices"
	"strings"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// publicPort is what a forward takes. An unset address stands for the primary,
// which only the machine knows, so here it differs from every given address.
type publicPort struct {
	ip       netip.Addr
	port     uint16
	protocol Protocol
}

func (p *parser) forwardList(srcs []*pb.Forward) {
	owners := make(map[publicPort]int, len(srcs))
	p.forwards = newRoster(forwardsList, len(srcs))
	p.g.Forwards = make([]*Forward, len(srcs))

	for i, src := range srcs {
		at := p.enrol(&p.forwards, src.GetName())
		f := &Forward{Name: at.name, ShadowLocal: src.GetShadowLocal()}
		p.g.Forwards[i] = f

		if p.publicEnd(at, src, f) {
			for _, rival := range claimPorts(owners, f, i) {
				p.conflict(at.dot("public_port"), src.GetPublicPort(), "overlaps", p.forwards.place(rival).dot("public_port"))
			}
		}
		// Even a bad public address shows which family is meant.
		family := IPv4
		if strings.Count(src.GetPublicIp(), ":") > 1 {
			family = IPv6
		}
		f.Target = p.target(at, family, src.GetReservation(), src.GetPrivateIp())
		f.PrivatePorts = p.privatePorts(at.dot("private_port"), src.GetPrivatePort(), f.PublicPorts)
		f.Sources = p.sources(at.dot("sources"), family, src.GetSources())
	}
}

// publicEnd reads f's protocols, address and ports, and reports whether all are good.
func (p *parser) publicEnd(at place, src *pb.Forward, f *Forward) bool {
	before := len(p.Violations)
	f.Protocols, _ = read(p, at.dot("protocol"), src.GetProtocol(), parsePortProtocols)
	if ipAt, text := at.dot("public_ip"), src.GetPublicIp(); given(text) {
		if ip, ok := read(p, ipAt, text, parseAddr); ok && p.isPublic(ipAt, text, ip) {
			f.PublicIP = ip
		}
	}
	f.PublicPorts, _ = require(p, at.dot("public_port"), src.GetPublicPort(), parsePorts)
	return len(p.Violations) == before
}

// claimPorts gives f's free ports to index, and returns the owners of the rest.
func claimPorts(owners map[publicPort]int, f *Forward, index int) (rivals []int) {
	for _, protocol := range f.Protocols {
		key := publicPort{f.PublicIP, f.PublicPorts.First, protocol}
		for range f.PublicPorts.Len() {
			if owner, taken := owners[key]; taken {
				rivals = append(rivals, owner)
			} else {
				owners[key] = index
			}
			key.port++
		}
	}
	slices.Sort(rivals)
	return slices.Compact(rivals)
}

func (p *parser) target(at place, family Family, reservation, privateIP string) Target {
	if !p.exactlyOne(at, "reservation", reservation, "private_ip", privateIP) {
		return Target{}
	}
	if given(reservation) {
		i, ok := p.resolve(&p.reservations, at.dot("reservation"), reservation)
		if !ok {
			return Target{}
		}
		r := p.g.Reservations[i]
		if family == IPv6 && r.Network != nil && r.Network.IPv6 == nil {
			p.conflict(at.dot("reservation"), reservation, "has no IPv6 address without", p.placeOf(r.Network).dot("ipv6").dot("prefix"))
		}
		return Target{Network: r.Network, Reservation: r}
	}
	publicAt := at.dot("public_ip")
	at = at.dot("private_ip")
	if ip, ok := read(p, at, privateIP, parseAddr); ok && FamilyOf(ip) != family {
		p.conflict(at, privateIP, "is not of the same family as", publicAt)
	} else if ok {
		if n := p.networkAround(at, privateIP, ip); n != nil && p.isPeer(at, privateIP, ip, n) {
			return Target{Network: n, IP: ip}
		}
	}
	return Target{}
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
	if len(texts) == 0 {
		return nil
	}
	ranges := p.blocks(at, texts, func(text string) (netip.Prefix, error) {
		block, err := parseAnyBlock(text)
		if err == nil && FamilyOf(block.Addr()) != family {
			err = misspelt(text, "is not IPv%d, as the forward is", family)
		}
		return block, err
	})
	if !ranges.Covers(Everywhere.Of(family)) {
		return ranges
	}
	return nil
}
