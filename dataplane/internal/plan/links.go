package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// Links is the uplink and the networks, fitted to the machine. There are few, so every pass fits them anew.
type Links struct {
	Uplink   Uplink
	Networks []Network // in the spec's order

	gateway  *spec.Gateway
	frame    ruleset.Frame
	onUplink map[netip.Addr]bool

	own        netip.Addr // what the primary defaults to, and so the gateway's own address
	lastRouted netip.Addr // the primary when the uplink last had a default route

	waysOut []wayOut // looked up once, so that the warnings and the table agree
}

// Uplink is the state of the public link.
type Uplink struct {
	Problem   *problem.Problem
	Link      Link
	Primary   netip.Addr
	Addresses []netip.Addr
}

// Network is the state of one network.
type Network struct {
	*spec.Network
	Problem   *problem.Problem
	On        Link         // zero if the link is absent, or the network cannot have it
	Pool      []netip.Addr // the public addresses that hosts leave from
	HasIPv6   bool         // the spec asks for it, and the link runs it
	LimitsARP bool         // its hosts have limits, and the system has no address on the link that a stranger could need
	Routes    []Route      // to its routed subnets, in address order

	addresses []Address // the gateway's, one for each family that it has
}

// Addresses returns the gateway's addresses on the network's link, the IPv4 one first.
func (n Network) Addresses() []Address {
	if n.HasIPv6 {
		return append(slices.Clone(n.addresses), Address{n.On.Index, RouterPrefix})
	}
	return n.addresses
}

// WithSubnetRoutes returns those of the addresses that bring the route to their subnet. For the others, the system has one.
func (n Network) WithSubnetRoutes() []Address {
	return slices.DeleteFunc(slices.Clone(n.addresses), func(a Address) bool { return !slices.Contains(n.Prefixes(), a.Prefix.Masked()) })
}

// carries reports whether traffic of one family can be sent to the network.
func (n Network) carries(family spec.Family) bool {
	return n.On.Index != 0 && (family == spec.IPv4 || n.HasIPv6)
}

func fitLinks(g *spec.Gateway, m *Machine, runsIPv6 func(ruleset.Link) bool) Links {
	l := Links{gateway: g, onUplink: map[netip.Addr]bool{}}
	l.frame.IPv6 = slices.ContainsFunc(g.Networks(), func(n *spec.Network) bool { return n.IPv6 != nil })
	l.fitUplink(g.Uplink(), m)
	for _, n := range g.Networks() {
		l.Networks = append(l.Networks, l.fitNetwork(n, m, runsIPv6))
	}
	for _, n := range l.Networks {
		if n.Problem.IsFailure() {
			l.closeLinksOf(n.Network, m)
		}
	}
	return l
}

func (l *Links) fitUplink(uplink *spec.Uplink, m *Machine) {
	u := &l.Uplink
	u.Primary = uplink.Primary
	u.Link, u.Problem = m.Find(uplink.Link)
	if u.Problem != nil {
		return
	}
	var ipv6 []Assigned
	for _, a := range m.Addresses {
		if a.Link != u.Link.Index || a.Prefix == RouterPrefix {
			continue
		}
		addr := a.Prefix.Addr()
		u.Addresses = append(u.Addresses, addr)
		l.onUplink[addr] = true
		if addr.Is6() {
			ipv6 = append(ipv6, a)
		}
	}
	l.choosePrimary(m)
	l.frame.Uplink = u.Link.Index
	for _, link := range m.Links {
		if u.Link.Bridge && (link.Index == u.Link.Index || link.Master == u.Link.Index) {
			l.frame.BridgeMACs = append(l.frame.BridgeMACs, link.MAC)
		}
	}
	if len(ipv6) > 0 {
		l.frame.Primary6 = slices.MinFunc(ipv6, compareAsPrimary6).Prefix.Addr()
	}

	conflict := m.uplinkConflict(uplink, u.Link.Index, func(a Address) *problem.Problem { return m.routerConflict(a, true) })
	switch {
	case conflict != nil:
		u.Problem = conflict
	case !u.Link.Up:
		u.Problem = problem.Pending(problem.LinkDown, "%s is down; the operating system brings the uplink up", u.Link.Name)
	case len(u.Addresses) == 0:
		u.Problem = problem.Pending(problem.NoPublicAddress, "waiting for an address on %s", u.Link.Name)
	case u.Primary.IsValid() && !l.onUplink[u.Primary]:
		u.Problem = notOnUplink(u.Primary)
	}
}

// compareAsPrimary6 prefers an address that lasts, then a global one, then the system's own.
// The kernel lists the newest first, so its order would change with every addition.
func compareAsPrimary6(a, b Assigned) int {
	falseFirst := func(a, b bool) int {
		switch {
		case a == b:
			return 0
		case b:
			return -1
		default:
			return +1
		}
	}
	return cmp.Or(
		falseFirst(a.Unstable, b.Unstable),
		falseFirst(a.Prefix.Addr().IsPrivate(), b.Prefix.Addr().IsPrivate()),
		falseFirst(a.Ours, b.Ours),
		a.Prefix.Addr().Compare(b.Prefix.Addr()))
}

func (l *Links) fitNetwork(n *spec.Network, m *Machine, runsIPv6 func(ruleset.Link) bool) Network {
	link, linkProblem := m.Find(n.Link)
	if !linkProblem.IsFailure() {
		linkProblem = cmp.Or(l.linkConflict(n, link), subnetConflict(n, link, m), m.networkRouterConflict(n, link.Index), linkProblem)
	}
	if linkProblem.IsFailure() {
		// It gets no rules, which could take another link's traffic for spoofed.
		return Network{Network: n, Problem: linkProblem}
	}

	fitted := Network{Network: n, On: link, addresses: []Address{m.gatewayAddress(link.Index, n.Address, n.Subnet)}}
	isSystems := func(a Address) bool {
		return a.Link == link.Index && a.Prefix.Addr().Is4() && a.Prefix.Masked() != n.Subnet
	}
	fitted.LimitsARP = link.Index != 0 && n.NAT.MaxConnections > 0 && n.DHCP.Enabled && !slices.ContainsFunc(m.systems, isSystems)
	var ipv6Problem, poolProblem *problem.Problem
	if n.IPv6 != nil && link.Index != 0 {
		fitted.HasIPv6 = runsIPv6(link.Index)
		if fitted.HasIPv6 {
			fitted.addresses = append(fitted.addresses, m.gatewayAddress(link.Index, n.IPv6.Address, n.IPv6.Prefix))
		} else {
			ipv6Problem = problem.Failed(problem.IPv6Disabled, "IPv6 is disabled on %s or in the kernel; IPv4 is served", link.Name)
		}
	}
	fitted.Pool, poolProblem = l.pool(n)
	fitted.Problem = cmp.Or(linkProblem, ipv6Problem, poolProblem)

	draining := slices.DeleteFunc(slices.Clone(n.NAT.Draining), func(addr netip.Addr) bool { return !l.onUplink[addr] })
	l.frame.Networks = append(l.frame.Networks, ruleset.Network{
		Network: n, Link: link.Index, HasMACs: !link.MAC.IsZero(), Pool: fitted.Pool, Draining: draining, Guarded: guardedSubnets(l.gateway, n, link),
	})
	return fitted
}

func (l *Links) linkConflict(n *spec.Network, link Link) *problem.Problem {
	inUse := func(format string, args ...any) *problem.Problem {
		return problem.Failed(problem.LinkInUse, format, args...).Blaming(n.Link.Field(), n.Link)
	}
	other := l.frame.NetworkOn(link.Index)
	switch {
	case link.Index == 0:
		return nil
	case link.Loopback:
		return inUse("%s is the loopback link", link.Name)
	case link.Index == l.Uplink.Link.Index:
		return inUse("%s is the uplink", link.Name)
	case other != nil:
		return inUse("%s belongs to network %s", link.Name, other.Name)
	default:
		return nil
	}
}

func subnetConflict(n *spec.Network, link Link, m *Machine) *problem.Problem {
	for _, a := range m.systems {
		if a.Link == link.Index {
			continue
		}
		overlap := func(field string, own netip.Prefix) *problem.Problem {
			return problem.Failed(problem.SubnetOverlap, "%s overlaps %s on %s", own, a.Prefix, m.Link(a.Link).Name).Blaming(field, own)
		}
		if a.Prefix.Overlaps(n.Subnet) {
			return overlap("subnet", n.Subnet)
		}
		if n.IPv6 != nil && a.Prefix.Overlaps(n.IPv6.Prefix) {
			return overlap("ipv6.prefix", n.IPv6.Prefix)
		}
		if !n.Ranges.Overlaps(spec.RangesOf(a.Prefix.Masked())) {
			continue
		}
		i := slices.IndexFunc(n.Routed, func(routed spec.RoutedSubnet) bool { return a.Prefix.Overlaps(routed.Prefix) })
		return overlap("routed_subnets", n.Routed[i].Prefix)
	}
	return nil
}

var noPrimary = problem.Pending(problem.NoPublicAddress, "the uplink has no primary address: an IPv4 address that the agent did not add, or uplink.primary")

func notOnUplink(addr netip.Addr) *problem.Problem {
	return problem.Pending(problem.NoPublicAddress, "%s is not on the uplink; list it in uplink.addresses or, if a cloud translates it, name the uplink's own", addr)
}

// pool returns the public addresses that a network's hosts can leave from, and why any is missing.
func (l *Links) pool(n *spec.Network) (pool []netip.Addr, missing *problem.Problem) {
	primary := l.Uplink.Primary
	switch {
	case !n.Masquerade:
		return nil, nil
	case len(n.NAT.Addresses) > 0:
		for _, addr := range n.NAT.Addresses {
			if l.onUplink[addr] {
				pool = append(pool, addr)
			} else {
				missing = notOnUplink(addr)
			}
		}
		return pool, missing
	case !primary.IsValid():
		return nil, noPrimary
	case !l.onUplink[primary]:
		return nil, notOnUplink(primary)
	case slices.Contains(n.NAT.Draining, primary):
		return nil, problem.Pending(problem.NoPublicAddress, "the primary address is draining, and nat.addresses names no other")
	default:
		return []netip.Addr{primary}, nil
	}
}

// closeLinksOf shuts the links where a failed network's hosts may be. Left unnamed,
// one that has its address from the operating system would be routed unfiltered.
func (l *Links) closeLinksOf(n *spec.Network, m *Machine) {
	links := m.matching(n.Link)
	for _, a := range m.Addresses {
		if len(links) == 0 && a.Prefix.Addr() == n.Address {
			links = append(links, m.Link(a.Link)) // renamed, by all appearances
		}
	}
	for _, link := range links {
		inUse := link.Index == l.frame.Uplink || l.frame.NetworkOn(link.Index) != nil
		if !inUse && !slices.Contains(l.frame.Closed, link.Index) {
			l.frame.Closed = append(l.frame.Closed, link.Index)
		}
	}
}

// Network returns the state of one of the gateway's networks.
func (l *Links) Network(n *spec.Network) Network {
	return l.Networks[slices.IndexFunc(l.Networks, func(fitted Network) bool { return fitted.Network == n })]
}

// sameForTranslations reports whether two fits differ, for any forward or static NAT, only in the uplink's further addresses.
func (l *Links) sameForTranslations(other *Links) bool {
	sameNetwork := func(a, b Network) bool {
		return a.Network == b.Network && a.carries(spec.IPv4) == b.carries(spec.IPv4) && a.carries(spec.IPv6) == b.carries(spec.IPv6)
	}
	primary := l.Uplink.Primary
	samePrimary := primary == other.Uplink.Primary && l.onUplink[primary] == other.onUplink[primary]
	return l.Uplink.Link.Index == other.Uplink.Link.Index && samePrimary && l.own == other.own &&
		slices.EqualFunc(l.Networks, other.Networks, sameNetwork)
}
