package agent

import (
	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/status"
	"github.com/gwagent/gwagent/internal/store"
)

// preview returns the view that a write would lead to, and changes nothing. The caller must have the write turn.
func (a *Agent) preview(next store.State, delta *spec.Delta) (view status.View, err error) {
	a.onLoop(func() {
		view = a.view()
		last := view.Snapshot
		view.Hosts = view.Hosts.Under(delta.New)
		goal := dataplane.Goal{Delta: delta, Hosts: view.Hosts}
		goal.Rerouted.Names, goal.Rerouted.All = view.Hosts.ReroutedSince(last.PlannedHosts)
		for _, r := range spec.EditsOf[*spec.Reservation](delta) {
			if r != nil {
				goal.Rerouted.Names = append(goal.Rerouted.Names, r.Name.Key())
			}
		}
		var kernel *dataplane.Result
		kernel, err = a.kernel.Preview(goal)
		if err == nil {
			view.Snapshot = &status.Snapshot{State: next, Kernel: kernel, Services: a.previewServices(kernel), DNSWarning: last.DNSWarning}
		}
	})
	return view, err
}

// previewServices tries the ports that the networks would be served on.
func (a *Agent) previewServices(kernel *dataplane.Result) map[*spec.Network]*problem.Problem {
	failures := map[*spec.Network]*problem.Problem{}
	for _, n := range kernel.Networks {
		if n.Ready {
			failures[n.Spec] = serviceProblem(a.dhcp.Try(n.Spec, dhcpLinkOf(n)), a.dns.Try(a.dnsOf(n)))
		}
	}
	return failures
}
