package spec

import (
	"math"
	"net/netip"
	"slices"

	"go4.org/netipx"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	// minMTU is the least that every IPv4 host takes; clients ignore less.
	minMTU = 576

	// maxOptionBytes keeps a reply within one 1,500-byte packet.
	maxOptionBytes = 1200
	// otherOptionBytes is set aside for the timers, the mask, the host name and so on.
	otherOptionBytes = 160
)

// DHCP is one network's DHCP service.
type DHCP struct {
	Enabled, Dynamic, Probe   bool
	PushDefaultRoute, PushDNS bool

	// Pool holds only host addresses, but may span the gateway's and reserved ones.
	Pool netipx.IPRange
	Timers
	Relays Relays

	DNSServers []netip.Addr
	DNSSearch  []string
	Routes     []Route
	MTU        uint16 // 0: not sent
}

// Route is a route that hosts get through DHCP.
type Route struct {
	Destination netip.Prefix
	Via         netip.Addr
}

func (p *parser) dhcp(at place, src *pb.Dhcp, n *Network) DHCP {
	if src == nil {
		src = &pb.Dhcp{}
	}
	d := DHCP{
		Enabled:          orTrue(src.Enabled),
		Dynamic:          orTrue(src.Dynamic),
		Probe:            orTrue(src.Probe),
		PushDefaultRoute: orTrue(src.PushDefaultRoute),
		PushDNS:          orTrue(src.PushDns),
		Pool:             p.pool(at.dot("pool"), src.GetPool(), n),
		Timers:           p.timers(at, src),
		Relays:           p.relays(at.dot("relays"), src.GetRelays()),
		DNSServers:       readAll(p, at.dot("dns_servers"), src.GetDnsServers(), parseAddr),
		DNSSearch:        readAll(p, at.dot("dns_search"), src.GetDnsSearch(), parseDomain),
		Routes:           p.routes(at, src, n),
		MTU:              p.mtu(at.dot("mtu"), src.GetMtu()),
	}
	if d.DNSServers == nil {
		for _, family := range n.Families() {
			d.DNSServers = append(d.DNSServers, n.Addressing(family).Gateway)
		}
	}
	if n.IPv6 != nil && d.MTU != 0 && d.MTU < minMTU6 {
		p.badValue(at.dot("mtu"), formatUint(src.GetMtu()), "is below the %d that IPv6 needs", minMTU6)
	}
	if d.DNSSearch == nil {
		d.DNSSearch = []string{n.Domain}
	}
	if size := optionBytes(&d, n.Domain); size > maxOptionBytes {
		p.refuse(at, "dns_servers, dns_search and routes bring a DHCP reply to %d bytes of options, and only %d fit", size, maxOptionBytes)
	}
	return d
}

// pool trims the gateway's address off either end, so that a pool has one form.
func (p *parser) pool(at place, text string, n *Network) netipx.IPRange {
	hosts := n.Hosts()
	pool := hosts
	if given(text) {
		var ok bool
		pool, ok = read(p, at, text, parseIPRange)
		if !ok || !hosts.IsValid() {
			return netipx.IPRange{}
		}
		if !hosts.Contains(pool.From()) || !hosts.Contains(pool.To()) {
			p.badValue(at, text, "reaches outside the host addresses %s", hosts)
		} else if pool == netipx.IPRangeFrom(n.Address, n.Address) {
			p.badValue(at, text, "holds only the gateway's own address")
		}
	}
	switch n.Address {
	case pool.From():
		return netipx.IPRangeFrom(n.Address.Next(), pool.To())
	case pool.To():
		return netipx.IPRangeFrom(pool.From(), n.Address.Prev())
	}
	return pool
}

// routes returns the routes sorted, since their order means nothing.
func (p *parser) routes(dhcp place, src *pb.Dhcp, n *Network) []Route {
	var routes []Route
	seen := map[netip.Prefix]place{}
	for i, r := range src.GetRoutes() {
		if p.gaveUp() {
			break
		}
		at := dhcp.dot("routes").item(i)
		destinationAt := at.dot("destination")
		text := r.GetDestination()
		destination, ok := require(p, destinationAt, text, parseBlock)
		other, taken := seen[destination]
		switch {
		case !ok: // it has been reported
		case taken:
			p.conflict(destinationAt, text, "repeats", other)
		case destination.Bits() == 0 && orTrue(src.PushDefaultRoute):
			p.conflict(destinationAt, text, "is a second default route, unless you turn off", dhcp.dot("push_default_route"))
		default:
			seen[destination] = destinationAt
		}
		route := Route{Destination: destination, Via: n.Address}
		if given(r.GetVia()) {
			route.Via = p.hostAddress(at.dot("via"), r.GetVia(), n)
		}
		routes = append(routes, route)
	}
	slices.SortFunc(routes, func(a, b Route) int { return netipx.ComparePrefix(a.Destination, b.Destination) })
	return routes
}

func (p *parser) mtu(at place, mtu uint32) uint16 {
	if mtu > math.MaxUint16 || (mtu != 0 && mtu < minMTU) {
		p.badValue(at, formatUint(mtu), "is not an MTU from %d to %d", minMTU, math.MaxUint16)
		return 0
	}
	return uint16(mtu)
}

// optionBytes returns an upper bound on the size of a reply's options.
func optionBytes(d *DHCP, domain string) int {
	search := 0
	for _, name := range d.DNSSearch {
		search += len(name) + 2
	}
	routes := 5 // the default route goes in the same option
	for _, r := range d.Routes {
		routes += 1 + (r.Destination.Bits()+7)/8 + 4
	}
	servers := 0
	for _, addr := range d.DNSServers {
		servers += addr.BitLen() / 8
	}
	size := otherOptionBytes
	for _, payload := range []int{servers, search, routes, len(domain)} {
		// A long option is split (RFC 3396), and each part has its own code and length.
		size += payload + 2*((payload+254)/255)
	}
	return size
}
