package plan

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// assumeIPv6 stands in for RunsIPv6. A link without IPv6 fails its network, but refuses no write.
func assumeIPv6(ruleset.Link) bool { return true }

// Conflicts returns the conflicts with the machine that a write would cause. One that is there already blocks no write.
func Conflicts(delta *spec.Delta, m *Machine, listeners []Listener) (caused spec.Violations) {
	after := fitLinks(delta.New, m, assumeIPv6)
	var before Links
	if delta.Old.Uplink() != nil {
		before = fitLinks(delta.Old, m, assumeIPv6)
	}

	for r := range candidates(delta, &before, &after) {
		conflict, found := after.conflictOf(r, m, listeners)
		if !found {
			continue
		}
		old := delta.Old.Resources(r.Info().Kind).Get(r.Info().Name)
		if known, _ := before.conflictOf(old, m, listeners); known != conflict {
			caused = append(caused, conflict)
		}
	}
	return caused
}

// candidates yields the resources of the new gateway that may have come into conflict.
func candidates(delta *spec.Delta, before, after *Links) iter.Seq[spec.Resource] {
	if before.Uplink.Link.Index != after.Uplink.Link.Index || before.Uplink.Primary != after.Uplink.Primary {
		return delta.New.All()
	}
	return func(yield func(spec.Resource) bool) {
		for _, e := range delta.Edits {
			if e.New != nil && !yield(e.New) {
				return
			}
		}
	}
}

// conflictOf looks at one of the gateway's resources, which may be nil.
func (l *Links) conflictOf(r spec.Resource, m *Machine, listeners []Listener) (conflict spec.Violation, found bool) {
	var p *problem.Problem
	switch r := r.(type) {
	case *spec.Uplink:
		p = l.Uplink.Problem
		if !p.IsFailure() && l.Uplink.Link.Index != 0 {
			p = m.uplinkConflict(r, l.Uplink.Link.Index, m.displacedRoute)
		}
	case *spec.Network:
		p = cmp.Or(m.networkDisplacedRoute(l.Network(r)), m.routedRouterConflict(l.Network(r)), l.Network(r).Problem)
	case *spec.Forward:
		p = cmp.Or(l.forwardConflict(r, listeners), l.portConflict(r))
	case *spec.StaticNAT:
		p = l.staticNATConflict(r, listeners)
	}
	if p == nil || p.Field == "" {
		return conflict, false
	}
	return spec.Violation{Reason: problem.Conflict, Path: r.Info().Path() + "." + p.Field, Value: p.Value, Message: p.Message}, true
}

// CutsOff returns the violation of a gateway whose local rules deny a connection that the machine has now, if they do.
func CutsOff(connection ruleset.Packet, g *spec.Gateway, m *Machine, hosts Hosts) spec.Violations {
	f := &fitter{Plan: &Plan{Gateway: g, Links: fitLinks(g, m, assumeIPv6)}, hosts: hosts, change: ruleset.Empty().Edit()}
	f.change.SetFirewall(g)
	f.locateNamedHosts(Rerouted{})
	f.change.Finish(f.frame)

	verdict := f.change.After.JudgeLocal(connection)
	if !verdict.Denies() {
		return nil
	}
	return spec.Violations{{
		Reason: problem.Conflict, Path: cmp.Or(verdict.DecidedBy(), spec.KindFirewall.String()), Value: connection.Source.Addr().String(),
		Message: fmt.Sprintf("would cut off this caller, at %s: add a local rule that allows it tcp port %d, or use confirm_within", connection.Source.Addr(), connection.Destination.Port()),
	}}
}
