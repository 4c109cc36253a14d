package agent

import (
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Status returns what the agent last read from the kernel, and where the hosts are now.
func (a *Agent) Status() *pb.Status {
	s := a.current.Load()
	if s.gateway == nil {
		return a.status(s, everything, nil)
	}
	counters, err := a.meter.Read(s.gateway)
	status := a.status(s, everything, counters)
	if err != nil {
		status.Warnings = append(status.Warnings, countersUnreadable(err))
	}
	return status
}

func countersUnreadable(err error) *pb.Warning {
	return &pb.Warning{Reason: "COUNTERS_UNREADABLE", Message: err.Error()}
}

// A selection says which resources a status lists.
type selection struct {
	selected func(list string, name spec.Name, state pb.State) bool
	// forwardsOnly, if set, is where the changed forwards are, and says that nothing else changed.
	forwardsOnly *spec.Splice
}

var everything = selection{selected: func(string, spec.Name, pb.State) bool { return true }}

func changedOrFailed(before, after *spec.Gateway, changes []*pb.Change) selection {
	paths := make(map[string]bool, len(changes))
	for _, change := range changes {
		paths[change.Path] = true
	}
	s := selection{selected: func(list string, name spec.Name, state pb.State) bool {
		return state == pb.State_STATE_FAILED || paths[spec.Path(list, name)]
	}}
	if after.SameButForForwards(before) {
		s.forwardsOnly = new(spec.SpliceOf(before.Forwards, after.Forwards))
	}
	return s
}

func (a *Agent) status(s *snapshot, selected selection, counters *dataplane.Counters) *pb.Status {
	out := &pb.Status{
		Generation: s.generation, StoreId: s.storeID, AgentVersion: a.Version,
		Activity: &pb.Activity{
			Passes: s.activity.passes, Commits: s.activity.commits, FlowScans: s.activity.flowScans,
			DriftRepairs: s.activity.driftRepairs, LastDrift: s.activity.lastDrift,
		},
	}
	if s.activity.driftRepairs > 0 {
		out.Activity.LastDriftTime = timestamppb.New(s.activity.lastDriftAt)
	}
	switch {
	case s.unreadable != nil:
		out.Reason, out.Message = "SPEC_UNREADABLE", s.unreadable.Error()+"; the kernel is left as it is until a spec is applied"
		out.Warnings = []*pb.Warning{{Reason: out.Reason, Message: out.Message}}
		return out
	case s.gateway == nil:
		out.Reason, out.Message = "NOT_CONFIGURED", "no spec has been applied"
		return out
	}

	out.Converged = true
	r := reporter{snapshot: s, dhcp: a.dhcp, epoch: epoch(a.dhcp.Epoch()), selection: selected, counters: counters, out: out}
	health := a.dhcp.Health()
	r.uplink()
	r.networks(health.Pools)
	r.reservations()
	r.forwards() // after the reservations, so that a move that they show is not missed here
	r.staticNATs()
	r.rules()
	r.totals()
	for _, w := range slices.Concat(s.kernel.Warnings, s.kernel.Advice()) {
		out.Warnings = append(out.Warnings, &pb.Warning{Reason: string(w.Reason), Message: w.Message})
	}
	for _, w := range health.Warnings {
		out.Warnings = append(out.Warnings, &pb.Warning{Reason: w.Reason, Message: w.Message})
	}
	return out
}
