package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// bestMetric is the lowest that a route can have. A route that the system has to the same subnet stays, behind the agent's.
var bestMetric = map[spec.Family]int{spec.IPv4: 0, spec.IPv6: 1}

// OwnRoutes returns the routes that the agent has installed, by their destination.
func (m *Machine) OwnRoutes() map[netip.Prefix]Route {
	routes := make(map[netip.Prefix]Route, len(m.routes.routed))
	for _, r := range slices.Backward(m.routes.routed) { // so that of two, the one in use counts
		other, hasOther := routes[r.Destination]
		r.Outranked = r.Outranked || hasOther && other.Metric == r.Metric && r.Destination.Addr().Is6() // they share the traffic
		routes[r.Destination] = r
	}
	return routes
}

// guardedSubnets returns those that follow a reservation. On a link without MACs, nothing tells its host from another.
func guardedSubnets(g *spec.Gateway, n *spec.Network, link Link) (guarded []ruleset.GuardedSubnet) {
	for _, routed := range n.Routed {
		if routed.Reservation != "" && !link.MAC.IsZero() {
			guarded = append(guarded, ruleset.GuardedSubnet{Prefix: routed.Prefix, Sender: g.Reservations().Get(routed.Reservation).MAC})
		}
	}
	return guarded
}

// fitRoutes leads each routed subnet to where its router is now.
func (l *Links) fitRoutes(hosts Hosts) {
	for i := range l.Networks {
		n := &l.Networks[i]
		for _, routed := range n.Routed {
			if !routed.HasRouter() || !n.carries(routed.Family()) {
				continue
			}
			route := Route{Destination: routed.Prefix, Via: routed.Via, Metric: bestMetric[routed.Family()], Ours: true}
			if routed.Reservation != "" {
				route.Via = hosts.Locate(l.gateway.Reservations().Get(routed.Reservation), routed.Family())
			}
			if route.Via.IsValid() {
				route.Link = n.On.Index
				route.OnLink = true
			} else {
				n.Problem = cmp.Or(n.Problem, problem.Pending(problem.TargetHeld,
					"%s is unreachable: another machine has the address of %s, whose own host has none", routed.Prefix, routed.Reservation))
			}
			n.Routes = append(n.Routes, route)
		}
	}
}

// unreachable says why a target in a routed subnet cannot be reached, if it cannot.
func (l *Links) unreachable(t spec.Target) *problem.Problem {
	if !t.IP.IsValid() || t.Network.IsOnLink(t.IP) {
		return nil
	}
	for _, route := range l.Network(t.Network).Routes {
		if route.Link == 0 && route.Destination.Contains(t.IP) {
			return problem.Pending(problem.TargetHeld, "another machine has the address of the router of %s", route.Destination)
		}
	}
	return nil
}

// routedRouterConflict finds a router of another link that a routed subnet would lead away from.
func (m *Machine) routedRouterConflict(n Network) *problem.Problem {
	if n.On.Index == 0 {
		return nil
	}
	for _, routed := range n.Routed {
		if conflict := m.containedRouter(n.On.Index, routed.Prefix); conflict != nil {
			return conflict.Blaming("routed_subnets", routed.Prefix)
		}
	}
	return nil
}

// routedWarning finds the first of a network's routed subnets that the machine does not route as the spec says.
func (m *Machine) routedWarning(n Network) *problem.Problem {
	if !m.Link(n.On.Index).Up {
		return nil
	}
	for _, routed := range n.Routed {
		if !n.carries(routed.Family()) {
			continue
		}
		if cause := m.misrouting(n, routed); cause != "" {
			return problem.Warning(problem.SubnetRoutedElsewhere, "the routed subnet %s of network %s %s", routed.Prefix, n.Name, cause)
		}
		system, isRouted := m.routes.reaching(n.On.Index, n.Addressing(routed.Family()).Prefix)
		behindRouter := isRouted && system.Via.IsValid() && len(n.WithSubnetRoutes()) == 0 && !n.On.MAC.IsZero()
		if routed.HasRouter() && behindRouter {
			return problem.Warning(problem.RouteOverridden,
				"the gateway asks %s for the router of %s, though the system reaches that network by the route \"%s\"", n.On.Name, routed.Prefix, m.Describe(system))
		}
	}
	return nil
}

// misrouting ends a sentence about the subnet, or is empty if all is well.
func (m *Machine) misrouting(n Network, routed spec.RoutedSubnet) string {
	narrower := m.routes.within(routed.Prefix)
	for _, r := range narrower {
		if r.Link != n.On.Index {
			return fmt.Sprintf("loses traffic to the route \"%s\"", m.Describe(r))
		}
	}
	switch same := m.routes.to(routed.Prefix); {
	case routed.HasRouter():
		return ""
	case len(same) > 0 && same[0].Link != n.On.Index:
		return fmt.Sprintf("loses its traffic to the route \"%s\"", m.Describe(same[0]))
	case len(narrower) == 0 && len(m.routes.covering(n.On.Index, routed.Prefix)) == 0:
		return fmt.Sprintf("has no route over %s; give it a reservation or a via, or have the system route it", n.On.Name)
	default:
		return ""
	}
}
