package dataplane

import (
	"github.com/gwagent/gwagent/dataplane/internal/nft"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// warnings finds what may stop traffic although the policy is in force.
func (d *Dataplane) warnings(r *Result) []*problem.Problem {
	found := d.host.LedgerWarnings()
	found = append(found, d.others.warnings...)

	links := []Link{r.Uplink.Link}
	for _, n := range r.Networks {
		links = append(links, n.Link)
	}
	for _, link := range links {
		if link.Up && !link.Carrier {
			found = append(found, problem.Warning(problem.NoCarrier, "%s has no carrier", link.Name))
		}
		if master := r.machine.Link(link.Master); master.Bridge || master.Bond {
			found = append(found, problem.Warning(problem.LinkIsPort, "%s is a port of %s, which takes its packets; name that link instead", link.Name, master.Name))
		}
	}

	silent := d.host.SilentRouters(r.plan.Routers())
	if uplink := r.Uplink.Link; uplink.Carrier {
		for _, router := range silent {
			found = append(found, problem.Warning(problem.NoNeighbourReply, "hosts cannot go out: nothing on %s answers for the router %s", uplink.Name, router.Addr))
		}
	}

	policy := r.plan.Policy
	for _, n := range policy.Networks {
		if n.IPv6 != nil && !policy.CanLeaveOverIPv6(n.Network) {
			found = append(found, problem.Warning(problem.NoIPv6Uplink,
				"hosts of network %s cannot go out over IPv6: the uplink has no IPv6 address", n.Name))
		}
	}
	found = append(found, d.handoutWarnings(r)...)
	if d.table.Ownership() == nft.Unsupported {
		found = append(found, problem.Warning(problem.OwnTableUnsupported,
			"--own-table needs Linux 6.9 or later, so another program can still flush the agent's table"))
	}
	for public, protocol := range policy.ShortOfPorts() {
		found = append(found, problem.Warning(problem.NoFreePorts,
			"hosts that leave from %s may take the port of a forward or a listener: no %d consecutive %s ports are free there",
			public, ruleset.MinFreePorts, protocol))
	}
	if _, err := d.host.SteadyListeners(); err != nil {
		found = append(found, problem.Warning(problem.ListenersUnknown, "a forward may shadow a service on the gateway: %v", err))
	}
	return found
}

var whyNothingOpens = map[spec.Direction]string{
	spec.Ingress: "it matches no forward, static NAT or routed prefix; a rule names the public address and port, " +
		"without destinations it opens forwards only, and a private address only to sources inside its network's nat.exempt",
	spec.Egress:   "it matches no network that can go out",
	spec.Internal: "it matches nothing to or from a network",
	spec.Local:    "its destinations are hosts, and a local rule judges flows to the gateway",
}

// Advice warns of firewall rules that cannot do what their author meant. The caller does the work, so that no pass waits for it.
func Advice(r *Result) (found []*problem.Problem) {
	for _, a := range r.review.Advice() {
		switch {
		case a.HiddenBy != nil:
			found = append(found, problem.Warning(problem.RuleHidden,
				"%s never decides: %s comes first and matches all that it does", a.Rule.Path(), a.HiddenBy.Path()))
		case a.Rule.Direction == spec.Ingress && r.translatesInward: // it may be there for those flows
		case r.Uplink.Problem == nil: // otherwise no forward is in force, and every rule would seem idle
			found = append(found, problem.Warning(problem.AllowOpensNothing, "%s opens nothing: %s", a.Rule.Path(), whyNothingOpens[a.Rule.Direction]))
		}
	}
	return found
}
