package dataplane

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// Hosts knows where reserved hosts are.
type Hosts interface {
	// Locate returns the address at which traffic for the reservation's host
	// reaches no other machine. There may be none.
	Locate(*spec.Reservation, spec.Family) netip.Addr
	// Version changes whenever Locate may answer differently.
	Version() uint64
}

// resolver fits a gateway to the machine: it yields the policy, and the reasons
// for all that it had to leave out. It changes nothing.
type resolver struct {
	gateway   *spec.Gateway
	seen      *machine
	added     []address // by the agent
	listeners []listener
	hosts     Hosts
	earlier   *Report // if there is one, to spare work

	*Report
	ready, ready6 map[*spec.Network]bool
	onUplink      map[netip.Addr]bool
}

func (r resolver) resolve() *Report {
	r.Report = &Report{gateway: r.gateway, policy: &ruleset.Policy{Frame: ruleset.Frame{
		Rules: r.gateway.Rules, Firewall: r.gateway.Firewall,
		IPv6: slices.ContainsFunc(r.gateway.Networks, func(n *spec.Network) bool { return n.IPv6 != nil }),
	}}}
	r.ready, r.ready6, r.onUplink = map[*spec.Network]bool{}, map[*spec.Network]bool{}, map[netip.Addr]bool{}
	r.uplink()
	for _, n := range r.gateway.Networks {
		r.Networks = append(r.Networks, r.network(n))
	}
	r.closeFailedNetworks()
	r.resolveForwards()
	r.staticNATs()
	return r.Report
}

func (r *resolver) uplink() {
	u := &r.Uplink
	if u.Link, u.Problem = r.seen.find(r.gateway.Uplink.Link); u.Problem != nil {
		return
	}
	for _, a := range r.seen.addresses {
		if a.Link != u.Link.Index || a.Prefix == routerPrefix {
			continue
		}
		u.Addresses, r.onUplink[a.Prefix.Addr()] = append(u.Addresses, a.Prefix.Addr()), true
		if !u.Primary.IsValid() && a.Prefix.Addr().Is4() && !slices.Contains(r.added, a) {
			u.Primary = a.Prefix.Addr()
		}
	}
	r.policy.Uplink, r.policy.Primary6 = u.Link.Index, r.primary6(u.Link.Index)

	switch {
	case !u.Link.Up:
		u.Problem = pending(LinkDown, "%s is down; the operating system brings the uplink up", u.Link.Name)
	case len(u.Addresses) == 0:
		u.Problem = pending(NoPublicAddress, "waiting for an address on %s", u.Link.Name)
	}
}

// primary6 prefers an address that lasts, then a global one, then the system's own.
// The kernel lists the newest first, so its order would change with every addition.
func (r *resolver) primary6(uplink ruleset.Link) netip.Addr {
	candidates := slices.DeleteFunc(slices.Clone(r.seen.addresses), func(a address) bool {
		return a.Link != uplink || !a.Prefix.Addr().Is6() || a.Prefix == routerPrefix
	})
	if len(candidates) == 0 {
		return netip.Addr{}
	}
	faults := func(a address) (n int) {
		for _, fault := range []bool{slices.Contains(r.seen.fleeting, a), a.Prefix.Addr().IsPrivate(), slices.Contains(r.added, a)} {
			if n *= 2; fault {
				n++
			}
		}
		return n
	}
	return slices.MinFunc(candidates, func(a, b address) int {
		return cmp.Or(faults(a)-faults(b), a.Prefix.Addr().Compare(b.Prefix.Addr()))
	}).Prefix.Addr()
}

func (r *resolver) network(n *spec.Network) NetworkReport {
	link, problem := r.seen.find(n.Link)
	if problem == nil || !problem.Failed {
		problem = cmp.Or(r.networkConflict(n, link), problem)
	}
	if problem != nil && problem.Failed {
		// It gets no rules, which could take another link's traffic for spoofed.
		return NetworkReport{Problem: problem}
	}
	r.ready[n] = problem == nil

	pool, natProblem := r.pool(n)
	r.policy.Networks = append(r.policy.Networks, ruleset.Network{
		Network: n, Link: link.Index, Pool: pool,
		Draining: slices.DeleteFunc(slices.Clone(n.NAT.Draining), func(addr netip.Addr) bool { return !r.onUplink[addr] }),
	})
	wantsIPv6 := n.IPv6 != nil && problem == nil
	r.ready6[n] = wantsIPv6 && r.seen.runsIPv6(link.Index)
	if wantsIPv6 && !r.ready6[n] {
		problem = failed(IPv6Disabled, "IPv6 is disabled on %s or in the kernel; IPv4 is served", link.Name)
	}
	return NetworkReport{Problem: cmp.Or(problem, natProblem), Link: link, Pool: pool, IPv6: r.ready6[n]}
}

// pool returns the public addresses that a network's hosts can leave from.
func (r *resolver) pool(n *spec.Network) (pool []netip.Addr, problem *Problem) {
	switch primary := r.Uplink.Primary; {
	case !n.Masquerade:
	case len(n.NAT.Addresses) > 0:
		for _, addr := range n.NAT.Addresses {
			if r.onUplink[addr] {
				pool = append(pool, addr)
			} else {
				problem = notOnUplink(addr)
			}
		}
	case !primary.IsValid():
		problem = noPrimary
	case slices.Contains(n.NAT.Draining, primary):
		problem = pending(NoPublicAddress, "the primary address is draining, and nat.addresses names no other")
	default:
		pool = []netip.Addr{primary}
	}
	return pool, problem
}

var noPrimary = pending(NoPublicAddress, "the uplink has no primary address: an IPv4 address that the agent did not add")

func notOnUplink(addr netip.Addr) *Problem {
	return pending(NoPublicAddress, "%s is not on the uplink", addr)
}

// closeFailedNetworks shuts the links where their hosts may be. Left unnamed,
// one that has its address from the operating system would be routed unfiltered.
func (r *resolver) closeFailedNetworks() {
	for i, n := range r.gateway.Networks {
		if problem := r.Networks[i].Problem; problem == nil || !problem.Failed {
			continue
		}
		links := r.seen.matching(n.Link)
		for _, a := range r.seen.addresses {
			if len(links) == 0 && a.Prefix == netip.PrefixFrom(n.Address, n.Subnet.Bits()) {
				links = append(links, Link{Index: a.Link}) // renamed, by all appearances
			}
		}
		for _, link := range links {
			inUse := slices.ContainsFunc(r.policy.Networks, func(other ruleset.Network) bool { return other.Link == link.Index })
			if !inUse && link.Index != r.policy.Uplink && !slices.Contains(r.policy.Closed, link.Index) {
				r.policy.Closed = append(r.policy.Closed, link.Index)
			}
		}
	}
}

func (r *resolver) networkConflict(n *spec.Network, link Link) *Problem {
	if link.Index != 0 {
		field := "interface"
		if n.Link.Interface == "" {
			field = "mac"
		}
		if link.loopback {
			return failed(LinkInUse, "%s is the loopback link", link.Name).blaming(field, n.Link)
		}
		if link.Index == r.Uplink.Link.Index {
			return failed(LinkInUse, "%s is the uplink", link.Name).blaming(field, n.Link)
		}
		for _, other := range r.policy.Networks {
			if other.Link == link.Index {
				return failed(LinkInUse, "%s belongs to network %s", link.Name, other.Name).blaming(field, n.Link)
			}
		}
	}
	for _, a := range r.seen.addresses {
		own, field := n.Subnet, "subnet"
		if a.Prefix.Addr().Is6() && n.IPv6 != nil {
			own, field = n.IPv6.Prefix, "ipv6.prefix"
		}
		if a.Link != link.Index && a.Prefix.Overlaps(own) && !slices.Contains(r.added, a) {
			return failed(SubnetOverlap, "%s overlaps %s on %s", own, a.Prefix, r.seen.link(a.Link).Name).blaming(field, own)
		}
	}
	return nil
}
