// Package plan fits a gateway to a machine. From the spec, the links and where the
// hosts are, it makes the policy, and a reason for all that it had to leave out.
// It makes no system call.
package plan

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/sorted"
	"github.com/gwagent/gwagent/internal/spec"
)

// Hosts is where the reserved hosts are, at one moment.
type Hosts interface {
	// Locate returns the address at which traffic for the reservation's host
	// reaches no other machine. There may be none.
	Locate(*spec.Reservation, spec.Family) netip.Addr
	// AddressesOf returns, sorted, all that a rule which names the reservation applies to.
	AddressesOf(*spec.Reservation) []netip.Addr
}

// Rerouted names the reservations for which Hosts may answer otherwise than it did for the last plan.
type Rerouted struct {
	Names []spec.Name
	All   bool
}

// Input is what a plan is made of.
type Input struct {
	Delta     *spec.Delta
	Machine   *Machine
	RunsIPv6  func(ruleset.Link) bool
	Lookup    Lookup
	Listeners []Listener
	Hosts     Hosts
	Rerouted  Rerouted
	Pair      ruleset.Pair
}

// Plan is a gateway fitted to a machine. It does not change.
type Plan struct {
	Gateway *spec.Gateway
	Policy  *ruleset.Policy
	Links
	Listeners []Listener
	services  []Listener // those that can fail a forward, which a mere client's socket must not

	// The forwards and static NATs that are not applied. A write's reply lists the failed ones, so they are kept apart.
	pending, failed sorted.Map[spec.Slot, unapplied]
}

type unapplied struct {
	resource spec.Resource
	problem  *problem.Problem
}

// Empty returns what the first plan follows.
func Empty() *Plan { return &Plan{Policy: ruleset.Empty()} }

// Next returns the plan for the delta's new gateway, and the change from p's policy to its own.
// If the delta starts from p's gateway, that costs what has changed. The result is the same either way.
func (p *Plan) Next(in Input) (*Plan, *ruleset.Change) {
	g := in.Delta.New
	next := &Plan{Gateway: g, Links: fitLinks(g, in.Machine, in.RunsIPv6), Listeners: in.Listeners}
	next.services = slices.DeleteFunc(slices.Clone(in.Listeners), func(l Listener) bool { return l.MaybeClient })
	next.joinPair(in.Pair)
	next.awaitFormerPrimary(&p.Links)
	next.fitRoutes(in.Hosts)
	next.findDetours(in.Machine, in.Lookup)
	f := &fitter{Plan: next, earlier: p, hosts: in.Hosts, change: p.Policy.Edit()}

	followsOn := p.Gateway == in.Delta.Old
	if followsOn && f.canKeepTheRest(in.Rerouted) {
		f.refitSome(in.Delta, in.Rerouted.Names)
	} else {
		f.refitAll()
	}
	if !followsOn || in.Delta.Touches(spec.KindRule) || in.Delta.Touches(spec.KindFirewall) || in.Delta.Touches(spec.KindFlowLog) {
		f.change.SetFirewall(g)
	}
	f.locateNamedHosts(in.Rerouted)
	f.change.SetListeners(next.listenersOnPools())
	f.change.Finish(next.frame)
	next.Policy = f.change.After
	return next, f.change
}

// locateNamedHosts tells the policy where the hosts are that its rules name.
func (f *fitter) locateNamedHosts(rerouted Rerouted) {
	policy := f.change.After
	names := slices.Values(rerouted.Names)
	if rerouted.All || f.change.HasNewFirewall() {
		names = policy.NamedHosts()
	}
	for name := range names {
		if policy.NamesHost(name) {
			f.change.SetHost(name, f.hosts.AddressesOf(f.Gateway.Reservations().Get(name)))
		}
	}
}

// listenersOnPools returns the ports that the gateway's own sockets have on the addresses that hosts share.
func (p *Plan) listenersOnPools() (ports []spec.PublicPort) {
	for _, public := range p.frame.PoolAddresses() {
		for _, l := range p.Listeners {
			if l.receives(public, p.Uplink.Link.Index) {
				ports = append(ports, spec.PublicPort{Addr: public, Protocol: l.Protocol, Port: l.Addr.Port()})
			}
		}
	}
	return ports
}

// Translation is the state of one forward or static NAT.
type Translation struct {
	Problem        *problem.Problem
	Public, Target netip.Addr
}

// Forward returns the state of one of the gateway's forwards.
func (p *Plan) Forward(f *spec.Forward) Translation {
	t := Translation{Problem: p.problemOf(f), Public: p.publicOf(f)}
	if installed := p.installedForward(f); installed != nil {
		t.Target = installed.To
	}
	if !t.Problem.IsFailure() {
		t.Problem = cmp.Or(p.uplinkDown(), t.Problem, p.unreachable(f.Target))
	}
	return t
}

// StaticNAT returns the state of one of the gateway's static NATs.
func (p *Plan) StaticNAT(s *spec.StaticNAT) Translation {
	t := Translation{Problem: cmp.Or(p.problemOf(s), p.uplinkDown(), p.unreachable(s.Target)), Public: s.PublicIP}
	if installed := p.installedStaticNAT(s); installed != nil {
		t.Target = installed.To
	}
	return t
}

// uplinkDown holds the translations back, though they stay installed, ready for when the link comes up.
func (p *Plan) uplinkDown() *problem.Problem {
	if link := p.Uplink.Link; link.Index != 0 && !link.Up {
		return p.Uplink.Problem
	}
	return nil
}

// Failed yields the forwards and static NATs that have failed, in the spec's order.
func (p *Plan) Failed() iter.Seq2[spec.Resource, *problem.Problem] { return problemsIn(p.failed) }

// Pending yields those that are pending for a reason of their own, in the spec's order.
func (p *Plan) Pending() iter.Seq2[spec.Resource, *problem.Problem] { return problemsIn(p.pending) }

// TranslationsApplied reports whether no forward or static NAT has a problem of its own.
func (p *Plan) TranslationsApplied() bool { return p.pending.Len()+p.failed.Len() == 0 }

func problemsIn(m sorted.Map[spec.Slot, unapplied]) iter.Seq2[spec.Resource, *problem.Problem] {
	return func(yield func(spec.Resource, *problem.Problem) bool) {
		for s := range m.Values() {
			if !yield(s.resource, s.problem) {
				return
			}
		}
	}
}

func (p *Plan) problemOf(r spec.Resource) *problem.Problem {
	slot := r.Info().Slot
	return cmp.Or(p.failed.Get(slot).problem, p.pending.Get(slot).problem)
}

func (l *Links) publicOf(f *spec.Forward) netip.Addr { return cmp.Or(f.PublicIP, l.Uplink.Primary) }

// installedForward returns the policy's entry for f, or nil if it is left out.
func (p *Plan) installedForward(f *spec.Forward) *ruleset.Forward {
	installed := p.Policy.ForwardOn(spec.PublicPort{Addr: p.publicOf(f), Protocol: f.Protocols[0], Port: f.PublicPorts.First})
	if installed == nil || installed.Forward != f {
		return nil
	}
	return installed
}

// installedStaticNAT returns the policy's entry for s, or nil if it is left out.
func (p *Plan) installedStaticNAT(s *spec.StaticNAT) *ruleset.StaticNAT {
	return p.Policy.StaticNATOn(s.PublicIP)
}
