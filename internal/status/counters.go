package status

import (
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Reading is the kernel's counters, as far as they could be read. Its zero value leaves them out of a status.
type Reading struct {
	Counters *dataplane.Counters
	Err      error
}

func (b *builder) addNetworkCounts(n *spec.Network, status *pb.NetworkStatus) {
	if b.Counters == nil {
		return
	}
	for _, addr := range n.NAT.Draining {
		status.Draining = append(status.Draining, &pb.DrainingAddress{Ip: addr.String(), Flows: b.Counters.Draining(n, addr)})
	}
	for o := range b.Counters.OverLimit(n) {
		host := &pb.HostOverLimit{Ip: o.Addr.String(), Drops: o.Drops}
		if !o.MAC.IsZero() {
			host.Mac = o.MAC.String()
		}
		status.OverLimit = append(status.OverLimit, host)
	}
}

func (b *builder) addTotals() {
	if b.Counters == nil {
		return
	}
	for cause, packets := range b.Counters.Drops() {
		b.out.Drops = append(b.out.Drops, &pb.DropCount{Cause: string(cause), Packets: packets})
	}
	b.out.Conntrack = &pb.ConntrackStatus{Flows: b.Counters.Flows, MaxFlows: b.Counters.MaxFlows}
	if b.FlowLog.IsOn {
		b.out.FlowLog = &pb.FlowLogStatus{Lines: b.FlowLog.Lines, Lost: b.FlowLog.Lost}
	}
}

func (r Reading) conntrackWarnings() []*problem.Problem {
	c := r.Counters
	if c == nil || c.MaxFlows == 0 || c.Flows < c.MaxFlows/10*9 {
		return nil
	}
	return []*problem.Problem{problem.Warning(problem.ConntrackNearlyFull,
		"over 90%% of the %d flows that conntrack holds are in use; once it is full, new flows are dropped", c.MaxFlows)}
}

func (r Reading) readingWarnings() []*problem.Problem {
	if r.Err == nil {
		return nil
	}
	return []*problem.Problem{problem.Warning(problem.CountersUnreadable, "%v", r.Err)}
}

// SameButForCounters reports whether two statuses differ only in what runs on with the traffic.
func SameButForCounters(a, b *pb.Status) bool {
	return a.Generation == b.Generation && proto.Equal(withoutCounters(a), withoutCounters(b))
}

func withoutCounters(s *pb.Status) *pb.Status {
	s = proto.CloneOf(s)
	s.Activity = &pb.Activity{DriftRepairs: s.Activity.DriftRepairs}
	s.Drops = nil
	s.Conntrack = nil
	s.FlowLog = nil
	if s.Pair != nil {
		s.Pair.GenerationsBehind = 0
		s.Pair.LeasesBehind = 0
	}
	for _, n := range s.Networks {
		n.Draining = nil
		n.OverLimit = nil
		n.Refused = nil
	}
	for _, f := range s.Forwards {
		f.Connections = 0
	}
	for _, r := range s.FirewallRules {
		r.Hits = 0
	}
	return s
}
