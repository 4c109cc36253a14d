package dataplane

import (
	"net/netip"

	"github.com/gwagent/gwagent/dataplane/internal/host"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// This file finds what, in the machine's links and routes, can stop a flow that the table allows.

// unansweredNextHop warns if nothing answers for the next hop: a host or a router in a network, or the uplink's router.
func (r *Result) unansweredNextHop(out ruleset.Link, nextHop, receiver netip.Addr) []*problem.Problem {
	policy := r.plan.Policy
	var asker netip.Addr
	switch n := policy.NetworkOn(out); {
	case n != nil && n.Contains(nextHop):
		asker = n.Addressing(spec.FamilyOf(nextHop)).Gateway
	case out != policy.Uplink || nextHop == receiver:
	case nextHop.Is4():
		asker = r.Uplink.Primary
	default:
		asker = policy.Primary6
	}
	link := r.machine.Link(out)
	hasARP := !link.MAC.IsZero() // a tunnel has none
	if !asker.IsValid() || !hasARP || host.Answers(link, asker, nextHop) {
		return nil
	}
	return []*problem.Problem{problem.Warning(problem.NoNeighbourReply, "nothing on %s answers for %s", link.Name, nextHop)}
}

// strayReplies warns if the routes do not take the receiver's replies back to the link that the packet came in by.
func (r *Result) strayReplies(routes *host.Routes, in, out ruleset.Link, sender, receiver netip.Addr) []*problem.Problem {
	switch back, _ := routes.Forward(out, receiver, sender); back {
	case in:
		return nil
	case 0:
		return []*problem.Problem{problem.Warning(problem.RepliesRoutedElsewhere, "the gateway has no route back to %s", sender)}
	default:
		return []*problem.Problem{problem.Warning(problem.RepliesRoutedElsewhere,
			"the route back to %s leads to %s, not to %s", sender, r.machine.Link(back).Name, r.machine.Link(in).Name)}
	}
}

// bridgedHairpin warns if a bridge takes a translated packet back into its network by itself, without
// routing it. That is what br_netfilter does, and a bridge sends no frame out of the port that it came in by.
func (r *Result) bridgedHairpin(in ruleset.Link, v *ruleset.Verdict) []*problem.Problem {
	link := r.machine.Link(in)
	if !v.DNAT.IsValid() || v.Out != in || !link.Bridge || !host.FiltersBridges(spec.FamilyOf(v.DNAT.Addr())) {
		return nil
	}
	return []*problem.Problem{problem.Warning(problem.BridgedHairpin,
		"with br_netfilter on, bridge %s drops a hairpin whose two ends are on one port, unless that is in hairpin mode", link.Name)}
}
