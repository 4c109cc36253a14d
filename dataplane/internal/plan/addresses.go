package plan

import (
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// This file chooses the addresses that the agent adds. An address brings a route to its
// subnet, which outranks the system's, so the choice depends on the routes that are there.

// gatewayAddress returns the gateway's address in a subnet, with the prefix length that it is to have.
//
// In a cloud, the system often has a /32 and a route to the subnet through a router, and the
// hosts do not answer ARP. Its address and route are then used as they are.
func (m *Machine) gatewayAddress(link ruleset.Link, addr netip.Addr, subnet netip.Prefix) Address {
	withSubnet := Address{link, netip.PrefixFrom(addr, subnet.Bits())}
	systems := m.systemAddresses(link, subnet)
	route, routed := m.routes.reaching(link, subnet)
	if !routed || len(systems) == 0 {
		return withSubnet
	}
	if i := slices.IndexFunc(systems, func(a Address) bool { return a.Prefix.Addr() == addr }); i >= 0 {
		return systems[i]
	}
	if route.Via.IsValid() {
		return Address{link, hostPrefix(addr)}
	}
	return withSubnet
}

// cloudRouteUnder finds the route of such a cloud, if the network is a part of its range in which the system has
// no address. The gateway's address then brings a route of its own, which works only if those hosts answer ARP.
func (m *Machine) cloudRouteUnder(n Network, family spec.Family) (_ Route, found bool) {
	subnet := n.Addressing(family).Prefix
	route, routed := m.routes.reaching(n.On.Index, subnet)
	isLone := func(a Address) bool { return a.Prefix.IsSingleIP() }
	isCloud := routed && route.Via.IsValid() && slices.ContainsFunc(m.systemAddresses(n.On.Index, route.Destination), isLone)
	return route, isCloud && m.routes.ours[Address{n.On.Index, subnet}]
}

// systemAddresses returns those of a link's addresses in a subnet that the agent did not add.
func (m *Machine) systemAddresses(link ruleset.Link, subnet netip.Prefix) (found []Address) {
	for _, a := range m.systems {
		if a.Link == link && subnet.Contains(a.Prefix.Addr()) {
			found = append(found, a)
		}
	}
	return found
}

// PublicAddresses returns what the agent is to put on the uplink: uplink.addresses, less those that the
// operating system has put there and those that would cut off a router. It also returns the link, if it is found.
func (m *Machine) PublicAddresses(uplink *spec.Uplink) (ruleset.Link, []Address) {
	link, absent := m.Find(uplink.Link)
	if absent != nil {
		return 0, nil
	}
	cutsOffRouter := func(a Address) bool { return m.routerConflict(a, true) != nil }
	return link.Index, slices.DeleteFunc(m.withoutSystemAddresses(link.Index, uplink.Addresses), cutsOffRouter)
}

// withoutSystemAddresses returns those of the addresses that the system has not put on the link, with whatever length.
func (m *Machine) withoutSystemAddresses(link ruleset.Link, prefixes []netip.Prefix) (others []Address) {
	systems := map[netip.Addr]bool{}
	for _, a := range m.systems {
		if a.Link == link {
			systems[a.Prefix.Addr()] = true
		}
	}
	for _, prefix := range prefixes {
		if !systems[prefix.Addr()] {
			others = append(others, Address{link, prefix})
		}
	}
	return others
}

// routerConflict finds a router whose address the gateway would take. On a link that the
// system does not use itself, a route through the gateway's own address needs no router.
func (m *Machine) routerConflict(a Address, systemUsesLink bool) *problem.Problem {
	for _, r := range m.routes.routers {
		if r.Via == a.Prefix.Addr() && (r.Link != a.Link || systemUsesLink) {
			return problem.Failed(problem.RouteConflict, "%s is the router of the route \"%s\"", r.Via, m.Describe(r))
		}
	}
	return nil
}

// displacedRoute finds a route that the address's own would compete with, or whose router it would lead away from.
// That refuses a write, but fails nothing: a backup route that comes later must not take a working network down.
func (m *Machine) displacedRoute(a Address) *problem.Problem {
	subnet := a.Prefix.Masked()
	rivals := m.routes.to(subnet)
	if m.Has(a) || slices.ContainsFunc(rivals, func(r Route) bool { return r.Link == a.Link && !r.Via.IsValid() }) {
		return nil // it brings no new route
	}
	for _, r := range rivals {
		if r.Link != 0 && (r.Link != a.Link || !subnet.IsSingleIP()) {
			return problem.Failed(problem.RouteConflict, "%s would take the place of the route \"%s\"", subnet, m.Describe(r))
		}
	}
	return m.containedRouter(a.Link, subnet)
}

// containedRouter finds another link's router that a new route to the subnet would lead away from.
func (m *Machine) containedRouter(link ruleset.Link, subnet netip.Prefix) *problem.Problem {
	outranks := func(r Route) bool { return r.Destination.Bits() > subnet.Bits() }
	for _, r := range m.routes.routers {
		if r.Link != link && subnet.Contains(r.Via) && !slices.ContainsFunc(m.routes.covering(r.Link, hostPrefix(r.Via)), outranks) {
			return problem.Failed(problem.RouteConflict, "%s contains the router of the route \"%s\"", subnet, m.Describe(r))
		}
	}
	return nil
}

// uplinkConflict returns what check finds for the first address that the agent is to add to the uplink.
func (m *Machine) uplinkConflict(uplink *spec.Uplink, link ruleset.Link, check func(Address) *problem.Problem) *problem.Problem {
	for _, a := range m.withoutSystemAddresses(link, uplink.Addresses) {
		if conflict := check(a); conflict != nil {
			return conflict.Blaming("addresses", a.Prefix)
		}
	}
	return nil
}

// networkRouterConflict is routerConflict for the gateway's addresses in a network.
func (m *Machine) networkRouterConflict(n *spec.Network, link ruleset.Link) *problem.Problem {
	for _, family := range n.Families() {
		own := n.Addressing(family)
		systems := m.systemAddresses(link, own.Prefix)
		isSystems := slices.ContainsFunc(systems, func(a Address) bool { return a.Prefix.Addr() == own.Gateway })
		usesLink := len(systems) > 0 && !isSystems

		if conflict := m.routerConflict(Address{link, hostPrefix(own.Gateway)}, usesLink); conflict != nil {
			return conflict.Blaming(fieldsOf[family].address, own.Gateway)
		}
	}
	return nil
}

// networkDisplacedRoute is displacedRoute for the addresses that the agent is to add to a network.
func (m *Machine) networkDisplacedRoute(n Network) *problem.Problem {
	for _, a := range n.WithSubnetRoutes() {
		if conflict := m.displacedRoute(a); conflict != nil {
			return conflict.Blaming(fieldsOf[spec.FamilyOf(a.Prefix.Addr())].subnet, a.Prefix.Masked())
		}
	}
	return nil
}

// fieldsOf names a network's fields of each family.
var fieldsOf = map[spec.Family]struct{ subnet, address string }{
	spec.IPv4: {"subnet", "address"},
	spec.IPv6: {"ipv6.prefix", "ipv6.address"},
}
