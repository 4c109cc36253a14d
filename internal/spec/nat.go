package spec

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"go4.org/netipx"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// maxTimeout is what the kernel's 31 bits hold, at a thousand ticks a second.
const maxTimeout = 24 * 24 * time.Hour

// NAT is how one network's hosts go out over IPv4.
type NAT struct {
	Addresses, Draining []netip.Addr // sorted; no Addresses means the primary
	Sources             Ranges
	MaxConnections      uint32 // of a host; 0: no limit
}

// StaticNAT gives a private host a public address of its own.
type StaticNAT struct {
	Name     Name
	PublicIP netip.Addr
	Target   Target
}

// Timeouts say how long idle flows are remembered. Zero leaves the kernel's.
type Timeouts struct {
	UDP, ICMP, TCPEstablished, TCPTransitory, TCPTimeWait time.Duration
}

// networkNATs comes once all subnets are known, since a public address may lie in none.
func (p *parser) networkNATs(srcs []*pb.Network) {
	for i, n := range p.g.Networks {
		at, src := p.networks.place(i).dot("nat"), srcs[i].GetNat()
		seen := map[netip.Addr]place{}
		n.NAT = NAT{
			Addresses:      p.natAddresses(at.dot("addresses"), src.GetAddresses(), seen),
			Draining:       p.natAddresses(at.dot("draining"), src.GetDraining(), seen),
			Sources:        p.natSources(at.dot("sources"), src.GetSources(), n),
			MaxConnections: src.GetMaxConnectionsPerHost(),
		}
	}
}

func (p *parser) natAddresses(field place, texts []string, seen map[netip.Addr]place) (addresses []netip.Addr) {
	for i, text := range texts {
		at := field.item(i)
		addr := p.publicIPv4(at, text)
		if first, taken := seen[addr]; taken {
			p.conflict(at, text, "repeats", first)
		} else if addr.IsValid() {
			seen[addr], addresses = at, append(addresses, addr)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}

func (p *parser) publicIPv4(at place, text string) netip.Addr {
	if addr, ok := require(p, at, text, parseIPv4); ok && p.isPublic(at, text, addr) {
		return addr
	}
	return netip.Addr{}
}

func (p *parser) natSources(at place, texts []string, n *Network) Ranges {
	subnet := netipx.RangeOfPrefix(n.Subnet)
	if len(texts) == 0 {
		return Ranges{subnet}
	}
	return merged(readAll(p, at, texts, func(text string) (r netipx.IPRange, err error) {
		if strings.Contains(text, "-") {
			r, err = parseIPRange(text)
		} else {
			var block netip.Prefix
			block, err = parseBlock(text)
			r = netipx.RangeOfPrefix(block)
		}
		if err == nil && subnet.IsValid() && (!subnet.Contains(r.From()) || !subnet.Contains(r.To())) {
			err = misspelt(text, "reaches outside the subnet %s", n.Subnet)
		}
		return r, err
	}))
}

func (p *parser) staticNATList(srcs []*pb.StaticNat) {
	p.staticNATs = newRoster(staticNATsList, len(srcs))
	byPublic, byHost := map[netip.Addr]place{}, map[Target]place{}
	for i, n := range p.g.Networks {
		for _, addr := range n.NAT.Addresses {
			byPublic[addr] = p.networks.place(i).dot("nat").dot("addresses")
		}
	}

	for _, src := range srcs {
		at := p.enrol(&p.staticNATs, src.GetName())
		s := &StaticNAT{
			Name:     at.name,
			PublicIP: p.publicIPv4(at.dot("public_ip"), src.GetPublicIp()),
			Target:   p.target(at, IPv4, src.GetReservation(), src.GetPrivateIp()),
		}
		p.g.StaticNATs = append(p.g.StaticNATs, s)

		if other, taken := byPublic[s.PublicIP]; taken {
			p.conflict(at.dot("public_ip"), src.GetPublicIp(), "is already used by", other)
		} else if s.PublicIP.IsValid() {
			byPublic[s.PublicIP] = at.dot("public_ip")
		}

		host, hostAt, text := s.Target, at.dot("private_ip"), src.GetPrivateIp()
		if r := host.Reservation; r != nil {
			if hostAt, text = at.dot("reservation"), src.GetReservation(); r.IP.IsValid() {
				host = Target{Network: r.Network, IP: r.IP}
			}
		}
		if other, taken := byHost[host]; taken {
			p.conflict(hostAt, text, "is the same host as", other)
		} else if host != (Target{}) {
			byHost[host] = hostAt
		}
	}
}

func (p *parser) timeouts(src *pb.NatTimeouts) {
	timeout := func(field, text string) time.Duration {
		at := place{field: "nat.timeouts." + field}
		d, ok := p.timer(at, text, time.Second)
		if ok && d > maxTimeout {
			p.badValue(at, text, "is more than the limit of %s", FormatDuration(maxTimeout))
		}
		return d
	}
	p.g.Timeouts = Timeouts{
		UDP:            timeout("udp", src.GetUdp()),
		ICMP:           timeout("icmp", src.GetIcmp()),
		TCPEstablished: timeout("tcp_established", src.GetTcpEstablished()),
		TCPTransitory:  timeout("tcp_transitory", src.GetTcpTransitory()),
		TCPTimeWait:    timeout("tcp_time_wait", src.GetTcpTimeWait()),
	}
}
