package spec

import "net/netip"

// Target is the private end of a translation: a reservation's host, wherever it
// is now, or else a fixed address.
type Target struct {
	Network     *Network
	Reservation *Reservation
	IP          netip.Addr
}

func (t Target) uses() []Resource {
	if t.Reservation == nil {
		return nil
	}
	return []Resource{t.Reservation}
}

func (t Target) namedHosts() []netip.Addr {
	if !t.IP.IsValid() {
		return nil
	}
	return []netip.Addr{t.IP}
}

func (p *parser) target(at place, family Family, reservation, privateIP string) Target {
	switch {
	case !p.checkExactlyOne(at, "reservation", reservation, "private_ip", privateIP):
		return Target{}
	case given(reservation):
		return p.reservedTarget(at.dot("reservation"), family, reservation)
	default:
		return p.fixedTarget(at, family, privateIP)
	}
}

func (p *parser) reservedTarget(at place, family Family, text string) Target {
	r, found := resolve[*Reservation](p, KindReservation, at, text)
	if !found {
		return Target{}
	}
	if family == IPv6 && r.Network != nil && r.Network.IPv6 == nil {
		p.conflict(at, text, "has no IPv6 address without", r.Network.prefixPlace(IPv6))
	}
	return Target{Network: r.Network, Reservation: r}
}

func (p *parser) fixedTarget(resource place, family Family, text string) Target {
	at := resource.dot("private_ip")
	ip, ok := read(p, at, text, ParseAddr)
	if !ok {
		return Target{}
	}
	if FamilyOf(ip) != family {
		p.conflict(at, text, "is not of the same family as", resource.dot("public_ip"))
		return Target{}
	}
	n := p.networkAround(at, text, ip)
	if n == nil || n.IsOnLink(ip) && !p.checkNonGatewayHost(at, text, ip, n) {
		return Target{}
	}
	return Target{Network: n, IP: ip}
}
