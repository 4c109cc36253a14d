package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

// Route is a route with one next hop. A multipath route is several of them.
type Route struct {
	Destination netip.Prefix
	Link        ruleset.Link // 0 if the route discards its packets
	Via         netip.Addr   // the router, unless the destination is on the link
	Source      netip.Addr   // what the gateway's own packets leave from; known for an IPv4 default route
	Metric      int

	OnLink      bool // the router is taken to be on the link, whatever the other routes say
	FromAddress bool // the kernel made it for one of the link's addresses
	Ours        bool // the agent made it for a routed subnet
	Outranked   bool // it is the agent's, and another route to the same subnet comes first
}

// isBroad is true of a default route, and of what stands in for one: a VPN's two halves, or 2000::/3.
func (r Route) isBroad() bool { return r.Destination.Bits() <= 3 }

// Describe spells a route as `ip route` does.
func (m *Machine) Describe(r Route) string {
	words := []string{r.Destination.String()}
	if r.Destination.Bits() == 0 {
		words[0] = "default"
	}
	if r.Link == 0 {
		return "unreachable " + words[0]
	}
	if r.Via.IsValid() {
		words = append(words, "via", r.Via.String())
	}
	return strings.Join(append(words, "dev", m.Link(r.Link).Name), " ")
}

// routeTable is the routes of the main table, but for the agent's own and those that came with its addresses.
type routeTable struct {
	sorted  []Route          // by address, then the widest first, then by metric
	routers []Route          // one for each router and link
	broad   []Route          // those of IPv4 that stand in for a part of a default route
	ours    map[Address]bool // the subnets of the agent's addresses
	routed  []Route          // the agent's own
}

func newRouteTable(routes []Route, addresses []Assigned) routeTable {
	onlyOurs := map[Address]bool{} // by subnet
	for _, a := range addresses {
		subnet := Address{a.Link, a.Prefix.Masked()}
		soFar, seen := onlyOurs[subnet]
		onlyOurs[subnet] = a.Ours && (soFar || !seen)
	}
	t := routeTable{ours: map[Address]bool{}}
	var previous netip.Prefix // the kernel lists the routes to one subnet together, in the order in which it tries them
	for _, r := range routes {
		switch subnet := (Address{r.Link, r.Destination}); {
		case r.FromAddress && onlyOurs[subnet]:
			t.ours[subnet] = true
		case r.Ours:
			r.Outranked = r.Destination == previous
			t.routed = append(t.routed, r)
		default:
			t.sorted = append(t.sorted, r)
		}
		previous = r.Destination
	}
	slices.SortStableFunc(t.sorted, func(a, b Route) int {
		return cmp.Or(compareDestination(a, b.Destination), cmp.Compare(a.Metric, b.Metric))
	})

	seen := map[Route]bool{}
	for _, r := range t.sorted {
		router := Route{Link: r.Link, Via: r.Via}
		if r.Via.IsValid() && !seen[router] {
			seen[router] = true
			t.routers = append(t.routers, r)
		}
		first := r.Destination.Addr()
		if r.isBroad() && r.Destination.Bits() > 0 && first.Is4() && !first.IsMulticast() {
			t.broad = append(t.broad, r)
		}
	}
	return t
}

func compareDestination(r Route, prefix netip.Prefix) int {
	return cmp.Or(r.Destination.Addr().Compare(prefix.Addr()), cmp.Compare(r.Destination.Bits(), prefix.Bits()))
}

// between returns the routes whose destinations sort from first to last, both included.
func (t routeTable) between(first, last netip.Prefix) []Route {
	start, _ := slices.BinarySearchFunc(t.sorted, first, compareDestination)
	end := start
	for end < len(t.sorted) && compareDestination(t.sorted[end], last) <= 0 {
		end++
	}
	return t.sorted[start:end]
}

// to returns the routes to exactly this prefix, the preferred one first.
func (t routeTable) to(prefix netip.Prefix) []Route { return t.between(prefix, prefix) }

// within returns the routes to parts of the prefix.
func (t routeTable) within(prefix netip.Prefix) []Route {
	return t.between(prefix, hostPrefix(netipx.PrefixLastIP(prefix)))[len(t.to(prefix)):]
}

// covering returns a link's routes to the whole of a prefix, the narrowest first. It leaves out the broad ones.
func (t routeTable) covering(link ruleset.Link, prefix netip.Prefix) (found []Route) {
	for bits := prefix.Bits(); bits > 0; bits-- {
		for _, r := range t.to(netip.PrefixFrom(prefix.Addr(), bits).Masked()) {
			if r.Link == link && !r.isBroad() {
				found = append(found, r)
			}
		}
	}
	return found
}

// reaching returns the route by which the system reaches a subnet over a link, if that works without the agent's addresses.
func (t routeTable) reaching(link ruleset.Link, subnet netip.Prefix) (_ Route, found bool) {
	isDirect := func(r Route) bool { return !r.Via.IsValid() }
	for _, r := range t.covering(link, subnet) {
		if isDirect(r) || r.OnLink || r.Via.IsLinkLocalUnicast() || slices.ContainsFunc(t.covering(link, hostPrefix(r.Via)), isDirect) {
			return r, true
		}
	}
	return Route{}, false
}

// leadsTo reports whether the table has a route to a subnet over a link, the agent's or the system's.
func (t routeTable) leadsTo(link ruleset.Link, subnet netip.Prefix) bool {
	return t.ours[Address{link, subnet}] || len(t.covering(link, subnet)) > 0
}

// insideBroadRoutes returns an address in each IPv4 route that takes only a part of the Internet, as one of a VPN's two halves does.
func (t routeTable) insideBroadRoutes() (addresses []netip.Addr) {
	for _, r := range t.broad {
		// The first /8 of a part may be 0.0.0.0/8, which is routed nowhere.
		addr := netip.AddrFrom4([4]byte{r.Destination.Addr().As4()[0] + 1, 0, 0, 1})
		addresses = append(addresses, addr)
	}
	return addresses
}

// defaultSource returns the address that a link's preferred IPv4 default route leaves from, if it has one.
func (t routeTable) defaultSource(link ruleset.Link) netip.Addr {
	for _, r := range t.to(netip.PrefixFrom(netip.IPv4Unspecified(), 0)) {
		if r.Link == link {
			return r.Source
		}
	}
	return netip.Addr{}
}

func hostPrefix(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }
