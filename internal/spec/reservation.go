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
		if first, taken := byIP[r.IP]; taken {
			p.conflict(at.dot("ip"), src.GetIp(), "is already reserved by", p.reservations.place(first).dot("ip"))
		} else if r.IP.IsValid() {
			byIP[r.IP] = i
		}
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

	ipAt, text := at.dot("ip"), src.GetIp()
	if !given(text) {
		if !named {
			p.refuse(at.dot("network"), "is required when there is no ip")
		}
		return r
	}
	ip, ok := read(p, ipAt, text, parseIPv4)
	if ok && !named {
		r.Network = p.networkAround(ipAt, text, ip)
	}
	if ok && r.Network != nil && p.isPeer(ipAt, text, ip, r.Network) {
		r.IP = ip
	}
	return r
}
