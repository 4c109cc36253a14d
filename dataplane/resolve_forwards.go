package dataplane

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// forwardsReport is the state of the forwards. It is kept so that a pass which
// changes one of 100,000 copies a list of pointers, and works out just that one.
type forwardsReport struct {
	problems map[*spec.Forward]*Problem
	failure  *Problem // of all that have not failed already

	// What the answers depended on, beside the rest of the report.
	hostsVersion  uint64
	listeners     []listener
	ready, ready6 map[*spec.Network]bool
	onPrimary     struct{ declared, defaulted int }
}

// Forward returns the state of the gateway's i-th forward.
func (r *Report) Forward(i int) TranslationReport {
	f := r.gateway.Forwards[i]
	report := TranslationReport{Problem: r.forwards.problemOf(f), Public: cmp.Or(f.PublicIP, r.Uplink.Primary)}
	if installed := r.policy.Forwards[i]; installed != nil {
		report.Target = installed.To
	}
	return report
}

func (r *forwardsReport) problemOf(f *spec.Forward) *Problem {
	if p := r.problems[f]; p != nil && p.Failed || r.failure == nil {
		return p
	}
	return r.failure
}

// ForwardProblems yields the forwards that are not applied, in order.
func (r *Report) ForwardProblems() iter.Seq2[*spec.Forward, *Problem] {
	return func(yield func(*spec.Forward, *Problem) bool) {
		if len(r.forwards.problems) == 0 && r.forwards.failure == nil {
			return
		}
		for _, f := range r.gateway.Forwards {
			if p := r.forwards.problemOf(f); p != nil && !yield(f, p) {
				return
			}
		}
	}
}

// ForwardsApplied reports whether every forward is applied, and still leads to where its host is.
func (r *Report) ForwardsApplied(hosts Hosts) bool {
	return len(r.forwards.problems) == 0 && r.forwards.failure == nil && r.forwards.hostsVersion == hosts.Version()
}

// holdBack marks what leads to a network that could not be brought up after all.
func (r *Report) holdBack(n *spec.Network) {
	problem := networkNotReady(n)
	r.forwards.ready[n] = false // so that no later pass builds on this one
	for _, f := range r.gateway.Forwards {
		if f.Target.Network == n && r.forwards.problems[f] == nil {
			r.forwards.problems[f] = problem
		}
	}
	for i, s := range r.gateway.StaticNATs {
		if s.Target.Network == n {
			r.StaticNATs[i].Problem = cmp.Or(r.StaticNATs[i].Problem, problem)
		}
	}
}

func (r *resolver) resolveForwards() {
	all := r.gateway.Forwards
	r.forwards = forwardsReport{
		problems: map[*spec.Forward]*Problem{}, hostsVersion: r.hosts.Version(),
		listeners: r.listeners, ready: r.ready, ready6: r.ready6,
	}
	if r.Uplink.Link.Index != 0 && !r.Uplink.Link.Up {
		r.forwards.failure = r.Uplink.Problem // they stay installed, ready for when it comes up
	}
	if e := r.earlier; r.canBuildOn(e) {
		s := spec.SpliceOf(e.gateway.Forwards, all)
		gone, come := e.gateway.Forwards[s.Start:s.OldEnd], all[s.Start:s.NextEnd]
		r.forwards.onPrimary = e.forwards.onPrimary
		r.countOnPrimary(gone, -1)
		if r.countOnPrimary(come, +1); !r.forwards.mayCollide() {
			maps.Copy(r.forwards.problems, e.forwards.problems)
			for _, f := range gone {
				delete(r.forwards.problems, f)
			}
			if r.policy.Forwards = e.policy.Forwards; len(gone)+len(come) > 0 {
				r.policy.Forwards = slices.Concat(e.policy.Forwards[:s.Start], r.install(come, nil), e.policy.Forwards[s.OldEnd:])
			}
			return
		}
	} else {
		r.countOnPrimary(all, +1)
	}

	var declared portOwners
	if r.forwards.mayCollide() {
		declared = r.declaredOnPrimary()
	}
	r.policy.Forwards = r.install(all, declared)
}

// canBuildOn reports whether a forward that is in both gateways would come out as it did earlier.
func (r *resolver) canBuildOn(e *Report) bool {
	if e == nil || !r.gateway.SameButForForwards(e.gateway) || e.forwards.mayCollide() {
		return false
	}
	sameUplink := e.policy.Uplink == r.policy.Uplink && e.Uplink.Primary == r.Uplink.Primary &&
		slices.Equal(e.Uplink.Addresses, r.Uplink.Addresses)
	sameNetworks := maps.Equal(e.forwards.ready, r.ready) && maps.Equal(e.forwards.ready6, r.ready6)
	sameHosts := e.forwards.hostsVersion == r.forwards.hostsVersion
	return sameUplink && sameNetworks && sameHosts && slices.Equal(e.forwards.listeners, r.listeners)
}

func (r *resolver) countOnPrimary(forwards []*spec.Forward, n int) {
	for _, f := range forwards {
		if !f.PublicIP.IsValid() {
			r.forwards.onPrimary.defaulted += n
		} else if f.PublicIP == r.Uplink.Primary {
			r.forwards.onPrimary.declared += n
		}
	}
}

func (r *forwardsReport) mayCollide() bool {
	return r.onPrimary.declared > 0 && r.onPrimary.defaulted > 0
}

// install returns what goes in the policy for each forward, and notes their problems.
func (r *resolver) install(forwards []*spec.Forward, declared portOwners) []*ruleset.Forward {
	installed := make([]*ruleset.Forward, len(forwards))
	for i, f := range forwards {
		public := cmp.Or(f.PublicIP, r.Uplink.Primary)
		problem := cmp.Or(r.shadowed(f, public), declared.collision(f))
		switch {
		case problem != nil:
		case !public.IsValid():
			problem = noPrimary
		case f.PublicIP.IsValid() && !r.onUplink[public]:
			problem = notOnUplink(public)
		default:
			installed[i] = &ruleset.Forward{Forward: f, Public: public}
			installed[i].To, problem = r.locate(f.Target, spec.FamilyOf(public))
		}
		if problem != nil {
			r.forwards.problems[f] = problem
		}
	}
	return installed
}

// portOwners says which forward takes each port of each protocol.
type portOwners map[protocolPort]*spec.Forward

type protocolPort struct {
	protocol spec.Protocol
	port     uint16
}

// declaredOnPrimary finds the forwards that spell the primary address out. Only
// the machine shows that they can collide with those that leave it to default.
func (r *resolver) declaredOnPrimary() portOwners {
	owners := portOwners{}
	for _, f := range r.gateway.Forwards {
		if f.PublicIP.IsValid() && f.PublicIP == r.Uplink.Primary {
			for port := range portsOf(f) {
				owners[port] = f
			}
		}
	}
	return owners
}

func (owners portOwners) collision(f *spec.Forward) *Problem {
	if len(owners) == 0 || f.PublicIP.IsValid() {
		return nil
	}
	for p := range portsOf(f) {
		if other := owners[p]; other != nil {
			return failed(PortConflict, "forward %s takes %s port %d of the primary address %s", other.Name, p.protocol, p.port, other.PublicIP)
		}
	}
	return nil
}

func portsOf(f *spec.Forward) iter.Seq[protocolPort] {
	return func(yield func(protocolPort) bool) {
		for _, protocol := range f.Protocols {
			for offset := range f.PublicPorts.Len() {
				if !yield(protocolPort{protocol, f.PublicPorts.First + uint16(offset)}) {
					return
				}
			}
		}
	}
}

func (r *resolver) shadowed(f *spec.Forward, public netip.Addr) *Problem {
	for _, l := range r.listeners {
		if !f.PublicPorts.Contains(l.addr.Port()) || !slices.Contains(f.Protocols, l.protocol) || !l.hears(public, r.Uplink.Link.Index) {
			continue
		}
		if l.isAPI {
			return failed(ShadowsAPI, "would take tcp port %d, where the agent's API listens", l.addr.Port()).
				blaming("public_port", f.PublicPorts)
		}
		if !f.ShadowLocal {
			return failed(ShadowsListener, "would take %s port %d, where a service on the gateway listens; set shadow_local to take it anyway",
				l.protocol, l.addr.Port()).blaming("public_port", f.PublicPorts)
		}
	}
	return nil
}
