package ruleset

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/gwagent/gwagent/internal/spec"
)

// Packet is the first packet of a flow, as its sender addressed it.
type Packet struct {
	In                  Link
	Protocol            spec.Protocol
	Source, Destination netip.AddrPort
}

// Routes is the kernel's routing, as far as a verdict depends on it.
type Routes interface {
	// Route returns the link that leads to addr, or local if the gateway takes it itself.
	Route(addr netip.Addr) (link Link, local bool)
}

// Outcome is what becomes of a flow.
type Outcome int

// The outcomes. The last two are not the agent's to decide.
const (
	Drop Outcome = iota
	Allow
	Local    // for the gateway itself
	Unjudged // from an unnamed link, to another or to the uplink
)

// Verdict is what the table does to a flow.
type Verdict struct {
	Outcome Outcome
	Cause   Cause // of a Drop

	// The translations, where there are any.
	DNAT netip.AddrPort
	SNAT netip.Addr
}

func dropped(why Cause) Verdict { return Verdict{Outcome: Drop, Cause: why} }

// Judge follows a packet through the chains that Compile renders.
func (p *Policy) Judge(packet Packet, routes Routes) Verdict {
	if f := p.forwardFor(packet); f != nil {
		return p.judgeForward(packet, f, routes)
	}

	out, local := routes.Route(packet.Destination.Addr())
	from := p.networkOn(packet.In)
	switch {
	case local:
		return Verdict{Outcome: Local}
	case !p.names(packet.In) && !p.names(out):
		return Verdict{Outcome: Unjudged}
	case p.spoofed(packet):
		return dropped(Spoofed)
	case packet.In == p.Uplink:
		return dropped(Unsolicited)
	case out == p.Uplink && from == nil:
		return Verdict{Outcome: Unjudged}
	case out == p.Uplink && out != 0:
		return p.judgeEgress(packet, from)
	case out == packet.In:
		return Verdict{Outcome: Allow}
	default:
		return dropped(InternalDefault)
	}
}

// Translates reports whether the policy claims the packet's destination as a public one.
func (p *Policy) Translates(packet Packet) bool { return p.forwardFor(packet) != nil }

func (p *Policy) forwardFor(packet Packet) *Forward {
	if !p.names(packet.In) {
		return nil
	}
	return p.forwardAt(packet.Protocol, packet.Destination)
}

func (p *Policy) judgeForward(packet Packet, f *Forward, routes Routes) Verdict {
	switch {
	case p.spoofed(packet):
		return dropped(Spoofed)
	case len(f.Sources) > 0 && !contains(f.Sources, packet.Source.Addr()):
		return dropped(SourceNotListed)
	case !f.To.IsValid():
		return dropped(NoTarget)
	}
	verdict := Verdict{Outcome: Allow, DNAT: netip.AddrPortFrom(f.To, f.PrivatePort(packet.Destination.Port()))}
	if out, _ := routes.Route(f.To); out == packet.In && out != p.Uplink {
		verdict.SNAT = p.networkOn(out).Address
	}
	return verdict
}

func (p *Policy) judgeEgress(packet Packet, from *Network) Verdict {
	switch destination := packet.Destination.Addr(); {
	case p.Inside(destination):
		return dropped(NoTarget)
	case !p.goesOut(*from):
		return dropped(NoOutbound)
	case linkLocal.Contains(destination):
		return dropped(LinkLocal)
	default:
		return Verdict{Outcome: Allow, SNAT: p.Primary}
	}
}

func (p *Policy) names(link Link) bool {
	return link != 0 && link == p.Uplink || p.networkOn(link) != nil
}

func (p *Policy) spoofed(packet Packet) bool {
	if n := p.networkOn(packet.In); n != nil {
		return !n.Subnet.Contains(packet.Source.Addr())
	}
	return p.Inside(packet.Source.Addr())
}

// contains searches ranges that are sorted and merged.
func contains(ranges []netipx.IPRange, addr netip.Addr) bool {
	i, _ := slices.BinarySearchFunc(ranges, addr, func(r netipx.IPRange, addr netip.Addr) int { return r.To().Compare(addr) })
	return i < len(ranges) && ranges[i].Contains(addr)
}
