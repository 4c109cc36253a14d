package spec

import (
	"math"
	"net/netip"
	"slices"

	"go4.org/netipx"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	// MaxIgnored is how many MACs a network can ignore.
	MaxIgnored = 4096

	// minMTU is the least that every IPv4 host takes; clients ignore less.
	minMTU = 576
)

// DHCP is one network's DHCP service.
type DHCP struct {
	Enabled, Dynamic, Probe   bool
	PushDefaultRoute, PushDNS bool
	PushHostname              bool

	// Pool holds only host addresses, but may span the gateway's and reserved ones.
	Pool netipx.IPRange
	Timers
	Relays  Relays
	ignored []MAC // sorted

	DNSServers []netip.Addr
	DNSSearch  []string
	Routes     []Route
	MTU        uint16 // 0: not sent
	NTPServers []netip.Addr
	Boot       Boot
	Options    []Option
}

// Overrides is what a reservation tells its host in place of the network's settings.
type Overrides struct {
	Boot    Boot
	Options []Option
}

// BootFor returns what a host boots. own is its reservation's, or nil.
func (d *DHCP) BootFor(own *Overrides) Boot {
	if own == nil {
		return d.Boot
	}
	return own.Boot.Or(d.Boot)
}

// OptionsFor returns a host's further options by code. own is its reservation's, or nil.
func (d *DHCP) OptionsFor(own *Overrides) map[uint8][]byte {
	options := d.Options
	if own != nil {
		options = slices.Concat(options, own.Options)
	}
	values := map[uint8][]byte{}
	for _, option := range options {
		values[option.Code] = option.Value
	}
	return values
}

// Ignores reports whether a host gets no answer.
func (d *DHCP) Ignores(mac MAC) bool {
	_, found := slices.BinarySearchFunc(d.ignored, mac, MAC.Compare)
	return found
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
		DNSServers:       readAll(p, at.dot("dns_servers"), src.GetDnsServers(), ParseAddr),
		DNSSearch:        readAll(p, at.dot("dns_search"), src.GetDnsSearch(), parseDomain),
		Routes:           p.routes(at, src, n),
		MTU:              p.mtu(at.dot("mtu"), src.GetMtu()),
		PushHostname:     src.GetPushHostname(),
		NTPServers:       readAll(p, at.dot("ntp_servers"), src.GetNtpServers(), ParseAddr),
		Boot:             p.networkBoot(at.dot("boot"), src.GetBoot(), n),
		Options:          p.options(at.dot("options"), src.GetOptions(), MaxOptionCode),
		ignored:          p.macs(at.dot("ignore"), src.GetIgnore(), MaxIgnored),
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
	p.checkReplySize(at, &d, n.Domain, nil)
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
