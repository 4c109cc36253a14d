package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// This file finds the settings that DHCP and router advertisements hand out, and that cannot work.

const (
	// maxHandoutWarnings is for each list of each network.
	maxHandoutWarnings = 3
	// maxRouteParts bounds the work for a wide route on a machine with a large routing table.
	maxRouteParts = 128
)

// HandoutWarnings checks what each network's hosts are told. routes is called only
// if a spec hands out more than the defaults, and returns nil if they are unknown.
func (p *Plan) HandoutWarnings(m *Machine, routes func() ruleset.Routes) (found []*problem.Problem) {
	for i := range p.Policy.Networks {
		n := &p.Policy.Networks[i]
		if n.Link == 0 || !n.DHCP.Enabled && n.IPv6 == nil {
			continue
		}
		h := handouts{plan: p, machine: m, routes: routes, network: n}
		if link := m.Link(n.Link); int(n.DHCP.MTU) > link.MTU {
			found = append(found, problem.Warning(problem.DHCPMTUTooLarge,
				"%s.dhcp.mtu is %d, but %s has an MTU of %d, so hosts' larger packets are lost", n.Path(), n.DHCP.MTU, link.Name, link.MTU))
		}
		if n.DHCP.PushDNS {
			found = append(found, firstWarnings(n.DHCP.DNSServers, h.checkResolver)...)
		}
		if n.DHCP.Enabled {
			found = append(found, firstWarnings(n.DHCP.Routes, h.checkRoute)...)
		}
	}
	return found
}

func firstWarnings[T any](list []T, check func(T) *problem.Problem) (found []*problem.Problem) {
	for _, item := range list {
		if len(found) == maxHandoutWarnings {
			break
		}
		if warning := check(item); warning != nil {
			found = append(found, warning)
		}
	}
	return found
}

// handouts checks the settings of one network.
type handouts struct {
	plan    *Plan
	machine *Machine
	routes  func() ruleset.Routes
	network *ruleset.Network
}

func (h handouts) checkResolver(server netip.Addr) *problem.Problem {
	n := h.network
	warn := func(why string) *problem.Problem {
		return problem.Warning(problem.DHCPDNSUnreachable, "%s.dhcp.dns_servers has %s, which hosts cannot use: %s", n.Path(), server, why)
	}
	if server.Is6() && n.IPv6 == nil {
		return warn("the network has no IPv6")
	}
	answers := func(l Listener) bool {
		return l.Protocol == spec.UDP && l.Addr.Port() == ruleset.DNSPort && l.receives(server, n.Link)
	}
	own := n.Addressing(spec.FamilyOf(server))
	isAnotherProgram := server == own.Gateway && !n.DNS.Enabled
	if server.Is4() && !n.DHCP.Enabled || !isAnotherProgram && !h.isViaGateway(server) {
		return nil
	}
	if isAnotherProgram && !slices.ContainsFunc(h.plan.Listeners, answers) {
		return warn("dns.enabled is false, and no other program listens there")
	}

	// Every host needs a resolver, so it is enough that none in the pool can reach it.
	hosts := own.Hosts
	if n.DHCP.Enabled && n.DHCP.Dynamic {
		hosts = own.Pool
	}
	v, dropped := h.judge(ruleset.Traffic{From: n, Sources: spec.Ranges{hosts}, Destinations: spec.RangesOf(hostPrefix(server)), UDPPort: ruleset.DNSPort})
	switch {
	case dropped:
		return warn("the gateway drops their queries" + blame(v))
	case v.Outcome == ruleset.Local && !slices.ContainsFunc(h.plan.Listeners, answers):
		return warn("it is the gateway's, which answers them only on " + own.Gateway.String())
	default:
		return nil
	}
}

// isViaGateway reports whether the routes that hosts are given lead to addr through the gateway.
// With none, they may have a way of their own.
func (h handouts) isViaGateway(addr netip.Addr) bool {
	n := h.network
	if n.Contains(addr) || addr.IsLoopback() || addr.Is6() && addr.IsLinkLocalUnicast() {
		return false
	}
	viaGateway := n.DHCP.PushDefaultRoute
	for _, r := range n.DHCP.Routes { // sorted with the narrowest last
		if r.Destination.Contains(addr) {
			viaGateway = r.Via == n.Address
		}
	}
	return viaGateway
}

// checkRoute warns of a route through the gateway that carries neither new flows nor replies.
func (h handouts) checkRoute(r spec.Route) *problem.Problem {
	n := h.network
	policy := h.plan.Policy
	isPublic := func(a Assigned) bool { return a.Link == policy.Uplink && r.Destination.Contains(a.Prefix.Addr()) }
	if r.Via != n.Address || slices.ContainsFunc(h.machine.Addresses, isPublic) {
		return nil
	}
	var warning *problem.Problem
	for _, part := range h.partsOf(r.Destination) {
		traffic := ruleset.Traffic{From: n, Sources: spec.Ranges{n.Hosts()}, Destinations: part}
		v, dropped := h.judge(traffic)
		if !dropped || v.Direction == spec.Internal && traffic.MayBeReplies(policy) {
			return nil
		}
		if !n.DHCP.PushDefaultRoute && traffic.MayBeTranslatedReplies(policy) {
			return nil
		}
		warning = problem.Warning(problem.DHCPRouteDropped,
			"%s.dhcp.routes leads %s to the gateway, which drops every flow that hosts open to it%s", n.Path(), r.Destination, blame(v))
	}
	return warning
}

// partsOf splits a destination wherever the gateway may treat its addresses differently. It leaves
// out the network's own subnet, and returns nothing if there would be too many parts.
func (h handouts) partsOf(destination netip.Prefix) (parts []spec.Ranges) {
	nested := h.machine.routes.within(destination)
	if len(nested) > maxRouteParts {
		return nil
	}
	borders := []netip.Prefix{spec.LinkLocal, destination}
	for _, r := range nested {
		borders = append(borders, r.Destination)
	}
	for _, n := range h.plan.Policy.Networks {
		borders = append(borders, n.Ranges.Prefixes()...)
	}
	borders = slices.DeleteFunc(borders, func(p netip.Prefix) bool { return !p.Overlaps(destination) })
	if len(borders) > 2*maxRouteParts {
		return nil
	}
	slices.SortFunc(borders, func(a, b netip.Prefix) int { return cmp.Compare(b.Bits(), a.Bits()) })

	rest := spec.RangesOf(destination).Without(spec.RangesOf(h.network.Subnet))
	for _, border := range borders {
		outside := rest.Without(spec.RangesOf(border))
		if inside := rest.Without(outside); len(inside) > 0 {
			parts = append(parts, inside)
		}
		rest = outside
	}
	return parts
}

// judge finds nothing dropped while the uplink has a problem, which says more than its consequences would.
func (h handouts) judge(traffic ruleset.Traffic) (v ruleset.Verdict, allDropped bool) {
	routes := h.routes()
	if routes == nil || h.plan.Uplink.Problem != nil {
		return ruleset.Verdict{}, false
	}
	return traffic.Judge(h.plan.Policy, routes)
}

// blame names the cause of a drop, and the rule if there is one.
func blame(v ruleset.Verdict) string {
	if v.Rule != nil {
		return ", by " + v.Rule.Path()
	}
	return ", as " + string(v.Cause)
}
