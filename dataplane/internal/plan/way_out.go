package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// This file checks that the machine's routes lead where the spec needs them: from each network out
// by the uplink, and back. The agent owns neither the default route nor the routing rules.

// A Lookup returns the route that the kernel picks for a packet that arrives on a link, or nothing if it has none.
type Lookup func(in ruleset.Link, source, destination netip.Addr) []Route

// internetProbes are two root name servers of each family, which stand for the Internet. They are only
// looked up, never sent to. The second is for a machine that has a route of its own to the first.
var internetProbes = map[spec.Family][2]netip.Addr{
	spec.IPv4: {netip.MustParseAddr("198.41.0.4"), netip.MustParseAddr("192.33.4.12")},
	spec.IPv6: {netip.MustParseAddr("2001:503:ba3e::2:30"), netip.MustParseAddr("2001:500:2::c")},
}

// SomeHost returns an address of the subnet that is not the gateway's.
func SomeHost(subnet netip.Prefix, gateway netip.Addr) netip.Addr {
	host := subnet.Masked().Addr().Next()
	if host == gateway {
		return host.Next()
	}
	return host
}

// Router is a next hop.
type Router struct {
	Link ruleset.Link
	Addr netip.Addr
}

// wayOut is how one family of a network leaves for the Internet.
type wayOut struct {
	network Network
	family  spec.Family
	routes  []Route
}

func (l *Links) lookUpWaysOut(m *Machine, lookup Lookup, family spec.Family) (all []wayOut) {
	for _, n := range l.Networks {
		if !n.carries(family) {
			continue
		}
		own := n.Addressing(family)
		host := SomeHost(own.Prefix, own.Gateway)
		routes := lookup(n.On.Index, host, internetProbes[family][0])
		if len(routes) > 0 && !routes[0].isBroad() {
			routes = lookup(n.On.Index, host, internetProbes[family][1])
		}
		if family == spec.IPv4 && len(routes) > 0 {
			for _, addr := range m.routes.insideBroadRoutes() {
				isNoNews := func(r Route) bool { return !r.isBroad() || slices.Contains(routes, r) }
				routes = append(routes, slices.DeleteFunc(lookup(n.On.Index, host, addr), isNoNews)...)
			}
		}
		all = append(all, wayOut{n, family, routes})
	}
	return all
}

// Routers returns the uplink's routers that hosts go out by.
func (l *Links) Routers() (routers []Router) {
	for _, way := range l.waysOut {
		for _, r := range way.routes {
			router := Router{r.Link, r.Via}
			isNeeded := r.Link == l.frame.Uplink && r.Via.IsValid() && l.needsWayOut(way.network, way.family)
			if isNeeded && !slices.Contains(routers, router) {
				routers = append(routers, router)
			}
		}
	}
	return routers
}

// findDetours tells the table where a default route leads past the uplink, so that it does not blame those drops on the firewall.
func (l *Links) findDetours(m *Machine, lookup Lookup) {
	if l.frame.Uplink == 0 {
		return
	}
	l.waysOut = slices.Concat(l.lookUpWaysOut(m, lookup, spec.IPv4), l.lookUpWaysOut(m, lookup, spec.IPv6))
	for _, way := range l.waysOut {
		for _, r := range way.routes {
			if r.Link != l.frame.Uplink && r.Link != way.network.On.Index {
				l.frame.Detours = append(l.frame.Detours, ruleset.Detour{In: way.network.On.Index, Out: r.Link, Destinations: l.defaultOnlyRanges(m, r.Link, way.family)})
			}
		}
	}
}

// defaultOnlyRanges returns the addresses that would reach a link only by a default route.
func (l *Links) defaultOnlyRanges(m *Machine, link ruleset.Link, family spec.Family) spec.Ranges {
	var near []netip.Prefix
	for _, r := range m.routes.sorted {
		if r.Link == link && !r.isBroad() {
			near = append(near, r.Destination)
		}
	}
	for _, n := range l.Networks {
		near = append(near, n.Ranges.Prefixes()...)
	}
	return spec.Everywhere.Of(family).Without(spec.RangesOf(near...))
}

// WayOutWarnings says why hosts cannot go out by the uplink in one family. Networks that have one route to blame share a warning.
func (l *Links) WayOutWarnings(m *Machine, family spec.Family) (found []*problem.Problem) {
	if l.Uplink.Problem != nil {
		return nil // which says it all
	}
	for _, way := range l.waysOut {
		if way.family != family {
			continue
		}
		warning := l.wayOutWarning(m, way)
		if warning != nil && !slices.ContainsFunc(found, func(other *problem.Problem) bool { return *other == *warning }) {
			found = append(found, warning)
		}
	}
	return found
}

func (l *Links) wayOutWarning(m *Machine, way wayOut) *problem.Problem {
	if !l.needsWayOut(way.network, way.family) {
		return nil
	}
	uplink := l.Uplink.Link
	if len(way.routes) == 0 {
		return problem.Warning(problem.NoDefaultRoute, "hosts cannot go out over IPv%d: they have no default route through %s", way.family, uplink.Name)
	}
	for _, r := range way.routes {
		if r.Link != uplink.Index {
			return problem.Warning(problem.DefaultRouteElsewhere,
				"the IPv%d route \"%s\" takes hosts' traffic past the uplink %s", way.family, m.Describe(r), uplink.Name)
		}
	}
	return nil
}

// needsWayOut reports whether the spec has the network's hosts talk to the outside: by going out, or by answering forwards.
func (l *Links) needsWayOut(n Network, family spec.Family) bool {
	if family == spec.IPv6 {
		return l.frame.CanLeaveOverIPv6(n.Network)
	}
	return n.Masquerade || l.gateway.Forwards().Len()+l.gateway.StaticNATs().Len() > 0
}

// SubnetWarnings says which networks, or parts of them, the machine does not route to their link.
func (l *Links) SubnetWarnings(m *Machine, lookup Lookup) (found []*problem.Problem) {
	for _, n := range l.Networks {
		for _, family := range n.Families() {
			// The kernel adds the route of an address in its own time, and its event brings another pass.
			if !n.carries(family) || len(m.Missing(n.addresses)) > 0 || !m.routes.leadsTo(n.On.Index, n.Addressing(family).Prefix) {
				continue
			}
			if culprit := l.diversion(m, lookup, n, family); culprit != "" {
				found = append(found, problem.Warning(problem.SubnetRoutedElsewhere,
					"%s takes traffic for hosts of network %s away from %s", culprit, n.Name, n.On.Name))
			}
			if r, overrides := m.cloudRouteUnder(n, family); overrides {
				found = append(found, problem.Warning(problem.RouteOverridden,
					"the gateway asks %s for the hosts of network %s, though the system reaches them by the route \"%s\"", n.On.Name, n.Name, m.Describe(r)))
			}
		}
		if warning := m.routedWarning(n); warning != nil {
			found = append(found, warning)
		}
	}
	return found
}

// diversion names what keeps packets for a network's hosts from its link, if anything does.
func (l *Links) diversion(m *Machine, lookup Lookup, n Network, family spec.Family) string {
	own := n.Addressing(family)
	host := SomeHost(own.Prefix, own.Gateway)
	fromGateway := lookup(0, netip.Addr{}, host)
	fromOutside := lookup(l.frame.Uplink, internetProbes[family][0], host) // nothing, too, if rp_filter refuses that source
	for _, r := range slices.Concat(m.routes.within(own.Prefix), fromGateway, fromOutside) {
		if r.Link != n.On.Index {
			return fmt.Sprintf("the route \"%s\"", m.Describe(r))
		}
	}
	if len(fromGateway) == 0 && !m.isLocal(host) {
		return "a routing rule"
	}
	return ""
}
