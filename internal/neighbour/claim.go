package neighbour

import (
	"net/netip"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"
)

// Claim is what a frame says about its sender and an address. Its zero value says nothing.
type Claim struct {
	Addr netip.Addr
	// Tentative is set on a check for duplicates (RFC 5227, RFC 4862): the sender only asks whether the address is free.
	Tentative bool
	// Answer is set if the frame has the form of a reply to a question. Otherwise its sender volunteers it.
	Answer bool
}

// InUse returns the address, unless the sender only asks about it.
func (c Claim) InUse() netip.Addr {
	if c.Tentative {
		return netip.Addr{}
	}
	return c.Addr
}

// ReadClaim reads an ARP or IPv6 frame.
func ReadClaim(etherType uint16, payload []byte) Claim {
	if etherType == unix.ETH_P_ARP {
		return readARPClaim(payload)
	}
	m, source := ReadDiscovery(payload)
	if advertisement, ok := m.(*ndp.NeighborAdvertisement); ok {
		return Claim{Addr: advertisement.TargetAddress, Answer: advertisement.Solicited}
	}
	if solicitation, ok := m.(*ndp.NeighborSolicitation); ok && source.IsUnspecified() {
		return Claim{Addr: solicitation.TargetAddress, Tentative: true}
	}
	return Claim{Addr: source}
}

func readARPClaim(payload []byte) Claim {
	var p arp.Packet
	err := p.UnmarshalBinary(payload)
	switch {
	case err != nil || !p.SenderIP.Is4():
		return Claim{}
	case p.SenderIP.IsUnspecified():
		return Claim{Addr: p.TargetIP, Tentative: true}
	default:
		return Claim{Addr: p.SenderIP, Answer: p.Operation == arp.OperationReply && p.SenderIP != p.TargetIP}
	}
}
