package spec

import (
	"net/netip"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func (p *parser) reservationList(srcs []*pb.Reservation) {
	type host struct {
		network *Network
		mac     MAC
	}
	byHost := make(map[host]int, len(srcs))
	byIP := make(map[netip.Addr]int, len(srcs))
	p.reservations = newRoster(reservationsList, len(srcs))
	p.g.Reservations = make([]*Reservation, len(srcs))

	for i, src := range srcs {
		at := p.enrol(&p.reservations, src.GetName())
		r := p.reservation(at, src)
		p.g.Reservations[i] = r

		if first, taken := byHost[host{r.Network, r.MAC}]; taken {
			p.conflict(at.dot("mac"), src.GetMac(), "is already reserved in this network by", p.reservations.place(first).dot("mac"))
		} else if r.Network != nil && !r.MAC.IsZero() {
			byHost[host{r.Network, r.MAC}] = i
		}
		claim := func(field, text string, addr netip.Addr) {
			if first, taken := byIP[addr]; taken {
				p.conflict(at.dot(field), text, "is already reserved by", p.reservations.place(first).dot(field))
			} else if addr.IsValid() {
				byIP[addr] = i
			}
		}
		claim("ip", src.GetIp(), r.IP)
		claim("ipv6", src.GetIpv6(), r.IPv6)
	}
}

func (p *parser) reservation(at place, src *pb.Reservation) *Reservation {
	r := &Reservation{Name: at.name}
	named := given(src.GetNetwork())
	if named {
		if i, ok := p.resolve(&p.networks, at.dot("network"), src.GetNetwork()); ok {
			r.Network = p.g.Networks[i]
		}
	}
	r.MAC, _ = require(p, at.dot("mac"), src.GetMac(), ParseMAC)

	if !named && !given(src.GetIp()) && !given(src.GetIpv6()) {
		p.refuse(at.dot("network"), "is required when there is no ip")
	}

	located := named
	address := func(field, text string, parse func(string) (netip.Addr, error)) netip.Addr {
		at := at.dot(field)
		addr := optional(p, at, text, parse)
		if addr.IsValid() && !located {
			r.Network, located = p.networkAround(at, text, addr), true
		}
		if addr.IsValid() && r.Network != nil && p.isPeer(at, text, addr, r.Network) {
			return addr
		}
		return netip.Addr{}
	}
	r.IP = address("ip", src.GetIp(), parseIPv4)
	r.IPv6 = address("ipv6", src.GetIpv6(), parseIPv6)
	return r
}
