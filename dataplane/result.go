package dataplane

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/internal/flows"
	"github.com/gwagent/gwagent/dataplane/internal/foreign"
	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

type (
	// Link is a network interface. The zero value is an absent one.
	Link = plan.Link
	// Uplink is the state of the public link.
	Uplink = plan.Uplink
	// Translation is the state of one forward or static NAT.
	Translation = plan.Translation
)

// Result is what a pass found. It does not change, and any goroutine may read it.
type Result struct {
	Uplink   Uplink
	Networks []Network // in the spec's order
	Warnings []*problem.Problem
	// Refusal is why the policy is not in force. It fails the rules, and all else that has not failed already.
	Refusal *problem.Problem

	Drift   []string // outside changes that the pass undid
	Commits int
	Flows   flows.Tally

	plan     *plan.Plan
	review   *ruleset.Review
	machine  *plan.Machine
	wayOut   map[spec.Family][]*problem.Problem // the warnings about the default route
	tables   plan.Tables
	foreign  *foreign.Ruleset
	heldBack map[*spec.Network]*problem.Problem // what leads to a network that could not be brought up after all

	translatesInward bool // another table translates flows into a network
}

// Network is the state of one network.
type Network struct {
	Spec    *spec.Network
	Problem *problem.Problem
	Link    Link
	Pool    []netip.Addr // the public addresses that hosts leave from
	Ready   bool         // the link is up and has the gateway's address, so hosts can be served
	IPv6    bool         // and over IPv6 too
	OnLink  bool         // the gateway finds its hosts by ARP, and not through a router or a tunnel

	Routers map[netip.Prefix]netip.Addr // of its routed subnets, as the agent's routes read back
}

// result sums the pass up. err is what kept the policy from being put in force.
func (p *pass) result(err error) *Result {
	r := &Result{
		Uplink: p.plan.Uplink, Refusal: refusal(err),
		Drift: append(p.drift, p.host.TakeDrift()...), Commits: p.commits, Flows: p.judged,
		plan: p.plan, review: p.review, machine: p.host.Machine(), foreign: p.others.rules,
		heldBack: map[*spec.Network]*problem.Problem{}, translatesInward: p.others.warnsOfInwardTranslation(),
	}
	r.tables = p.host.Tables()
	if p.Standby {
		r.dropAbsentAddresses()
	}
	if p.expectsChanges {
		r.Drift = nil
	}
	p.expectsChanges = false
	p.drift = nil
	p.commits = 0

	if p.uplinkErr != nil {
		r.Uplink.Problem = refusal(p.uplinkErr)
	}
	r.Uplink.Problem = r.orRefusal(r.Uplink.Problem)
	installed := r.machine.OwnRoutes()
	for _, n := range p.plan.Networks {
		if err := p.networkErrs[n.Network]; err != nil {
			n.Problem = refusal(err)
			r.heldBack[n.Network] = plan.NetworkNotReady(n.Network)
		}
		r.Networks = append(r.Networks, r.readBack(n, installed))
	}
	p.addWarnings(r)
	return r
}

func (d *Dataplane) addWarnings(r *Result) {
	r.wayOut = map[spec.Family][]*problem.Problem{
		spec.IPv4: r.plan.WayOutWarnings(r.machine, spec.IPv4),
		spec.IPv6: r.plan.WayOutWarnings(r.machine, spec.IPv6),
	}
	r.Warnings = slices.Concat(r.wayOut[spec.IPv4], r.wayOut[spec.IPv6])
	if !d.isStandby { // which has no route to the subnets
		r.Warnings = append(r.Warnings, r.plan.SubnetWarnings(r.machine, d.host.Lookup)...)
	}
	r.Warnings = slices.Concat(r.Warnings, d.warnings(r), d.pairWarnings(r))
}

func refusal(err error) *problem.Problem {
	if err == nil {
		return nil
	}
	return problem.Failed(problem.KernelRefused, "%v", err)
}

func (r *Result) orRefusal(own *problem.Problem) *problem.Problem {
	if r.Refusal == nil || own.IsFailure() {
		return own
	}
	return r.Refusal
}

// readBack says what has become of a planned network.
func (r *Result) readBack(n plan.Network, installed map[netip.Prefix]plan.Route) Network {
	link := r.machine.Link(n.On.Index)
	addresses := n.Addresses()
	hasIPv4 := len(addresses) > 0 && r.machine.Has(addresses[0])
	hasAll := len(r.machine.Missing(addresses)) == 0
	routers := make(map[netip.Prefix]netip.Addr, len(n.Routes))
	for _, route := range n.Routes {
		routers[route.Destination] = installed[route.Destination].Via
	}
	return Network{
		Routers: routers,
		Spec:    n.Network, Problem: r.orRefusal(n.Problem), Link: link, Pool: n.Pool,
		Ready:  link.Up && hasIPv4,
		IPv6:   n.HasIPv6 && hasAll,
		OnLink: hasIPv4 && !addresses[0].Prefix.IsSingleIP() && !link.MAC.IsZero(),
	}
}

// InForce reports whether the table, the sysctls and the live flows all follow the policy.
func (r *Result) InForce() bool { return r.Refusal == nil }

// Forward returns the state of one of the gateway's forwards.
func (r *Result) Forward(f *spec.Forward) Translation {
	return r.translation(r.plan.Forward(f), f.Target)
}

// StaticNAT returns the state of one of the gateway's static NATs.
func (r *Result) StaticNAT(s *spec.StaticNAT) Translation {
	return r.translation(r.plan.StaticNAT(s), s.Target)
}

func (r *Result) translation(planned Translation, target spec.Target) Translation {
	if planned.Problem == nil {
		planned.Problem = r.heldBack[target.Network]
	}
	planned.Problem = r.orRefusal(planned.Problem)
	return planned
}

// AddressesOf returns what a reservation stands for in the rules that name it.
func (r *Result) AddressesOf(host *spec.Reservation) []netip.Addr {
	return r.plan.Policy.AddressesOf(host.Name.Key())
}

// Failed yields the forwards and static NATs that have failed, in the spec's order. It leaves
// out those that only share a problem with the uplink, their network or the whole table.
func (r *Result) Failed() iter.Seq2[spec.Resource, *problem.Problem] { return r.plan.Failed() }

// Pending is Failed for those that are pending.
func (r *Result) Pending() iter.Seq2[spec.Resource, *problem.Problem] { return r.plan.Pending() }

// TranslationsApplied reports whether Failed and Pending are both empty.
func (r *Result) TranslationsApplied() bool { return r.plan.TranslationsApplied() }
