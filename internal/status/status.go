// Package status turns what the agent knows at one moment into the API's messages.
// It takes no lock that a write or a host could be waiting for.
package status

import (
	"iter"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/store"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Snapshot is a stored state and what one pass made of it. It does not change.
type Snapshot struct {
	store.State
	AgentVersion string
	Activity     Activity

	// These are set if there is a gateway.
	Kernel       *dataplane.Result
	PlannedHosts *dhcpd.Hosts                       // where the hosts were when the pass began
	Services     map[*spec.Network]*problem.Problem // why DHCP or DNS is not served
	DNSWarning   *problem.Problem                   // about the resolvers that names are forwarded to
}

// Warnings returns those that the pass found.
func (s *Snapshot) Warnings() []*problem.Problem {
	if s.DNSWarning == nil {
		return s.Kernel.Warnings
	}
	return append(slices.Clip(s.Kernel.Warnings), s.DNSWarning)
}

// Activity counts the agent's work since it started.
type Activity struct {
	Passes, Commits, FlowScans, DriftRepairs uint64

	LastDrift   string
	LastDriftAt time.Time
}

// View is a snapshot beside where the hosts are now, which may be later than its pass.
type View struct {
	*Snapshot
	Hosts        *dhcpd.Hosts
	StoreProblem *problem.Problem // why writes are refused
	FlowLog      FlowLog
	Deadline     time.Time // of an unconfirmed state, on the monotonic clock
	Pair         *pb.PairStatus
	PairWarnings []*problem.Problem
}

// FlowLog is the state of the flow log.
type FlowLog struct {
	IsOn        bool
	Lines, Lost uint64
	Problem     *problem.Problem
}

// Full returns the status of every resource.
func (v View) Full(reading Reading) *pb.Status {
	b := v.begin(reading)
	if v.Gateway == nil {
		return b.out
	}
	for r := range v.Gateway.All() {
		b.list(r)
	}
	b.out.Firewall = v.Gateway.Firewall().Effective()
	b.out.Dns = v.Gateway.DNS().Effective()
	return b.finish()
}

// Reply returns the status in the reply to a write. It lists the resources that
// the write named and those that have failed, and costs no more than they do.
func (v View) Reply(written []spec.Resource) *pb.Status {
	b := v.begin(Reading{})
	listed := append(slices.Clone(written), v.Gateway.Uplink())
	for r := range v.mayHaveFailed() {
		if v.problemOf(r).IsFailure() {
			listed = append(listed, r)
		}
	}
	slices.SortFunc(listed, func(a, b spec.Resource) int { return a.Info().Compare(b.Info().Slot) })
	for _, r := range slices.Compact(listed) {
		b.list(r)
	}
	b.out.Converged = b.out.Converged && !v.anyPending()
	return b.finish()
}

func (v View) mayHaveFailed() iter.Seq[spec.Resource] {
	if !v.Kernel.InForce() {
		return v.Gateway.All()
	}
	suspects := slices.Collect(v.Gateway.Resources(spec.KindNetwork).All())
	for r := range v.Kernel.Failed() {
		suspects = append(suspects, r)
	}
	return slices.Values(suspects)
}

// anyPending looks only where a pending resource can be: it reads no forward that is known to be applied.
func (v View) anyPending() bool {
	if !v.Kernel.TranslationsApplied() || v.anyProblem(v.Gateway.Resources(spec.KindNetwork).All()) {
		return true
	}
	reservations := v.Gateway.Reservations()
	for moving := range v.Hosts.MovingReservations() {
		if r := reservations.Get(moving.Name); r != nil && v.problemOf(r) != nil {
			return true
		}
	}

	rerouted, all := v.Hosts.ReroutedSince(v.PlannedHosts)
	if all {
		return v.anyProblem(v.Gateway.All())
	}
	return slices.ContainsFunc(rerouted, func(name spec.Name) bool {
		r := reservations.Get(name)
		return r != nil && v.anyProblem(v.Gateway.UsersOf(r))
	})
}

func (v View) anyProblem(resources iter.Seq[spec.Resource]) bool {
	for r := range resources {
		if v.problemOf(r) != nil {
			return true
		}
	}
	return false
}

// Census is how many resources of each kind are in each state.
type Census map[spec.Kind]map[pb.State]int

// Summary returns a status that lists only the uplink and the networks, and counts the rest.
func (v View) Summary(reading Reading) (*pb.Status, Census) {
	b := v.begin(reading)
	census := Census{}
	if v.Gateway == nil {
		return b.out, census
	}
	for kind := range spec.Kinds() {
		census[kind] = map[pb.State]int{}
		for r := range v.Gateway.Resources(kind).All() {
			state, _, _ := b.condition(v.problemOf(r))
			census[kind][state]++
			if kind == spec.KindUplink || kind == spec.KindNetwork {
				b.list(r)
			}
		}
	}
	return b.finish(), census
}

// builder builds one status.
type builder struct {
	View
	Reading
	health dhcpd.Health
	clock  clock
	out    *pb.Status
}

func (v View) begin(reading Reading) *builder {
	activity := v.Activity
	out := &pb.Status{
		Generation: v.Generation, StoreId: v.StoreID, AgentVersion: v.AgentVersion, Pair: v.Pair,
		Activity: &pb.Activity{
			Passes: activity.Passes, Commits: activity.Commits, FlowScans: activity.FlowScans,
			DriftRepairs: activity.DriftRepairs, LastDrift: activity.LastDrift,
		},
	}
	if v.Unconfirmed {
		// By the time that is left, since the wall clock may have been set meanwhile.
		out.ConfirmDeadline = timestamppb.New(time.Now().Add(max(0, time.Until(v.Deadline))).Truncate(time.Second))
	}
	if activity.DriftRepairs > 0 {
		out.Activity.LastDriftTime = timestamppb.New(activity.LastDriftAt)
	}

	switch {
	case v.Unreadable != nil:
		out.Reason = string(problem.SpecUnreadable)
		out.Message = v.Unreadable.Error() + "; the kernel is left as it is until a spec is applied"
		out.Warnings = []*pb.Warning{{Reason: out.Reason, Message: out.Message}}
	case v.Gateway == nil:
		out.Reason = string(problem.NotConfigured)
		out.Message = "no spec has been applied"
		if v.Lost {
			out.Warnings = []*pb.Warning{{Reason: string(problem.SpecLost), Message: "spec.db has gone missing, and with it the spec and its pins"}}
		}
	default:
		out.Converged = true // until a resource says otherwise
	}
	for _, p := range append([]*problem.Problem{v.StoreProblem, v.FlowLog.Problem}, v.PairWarnings...) {
		if p != nil {
			out.Warnings = append(out.Warnings, warnings([]*problem.Problem{p})...)
		}
	}
	return &builder{View: v, Reading: reading, health: v.Hosts.Health(), clock: clock(v.Hosts.Epoch()), out: out}
}

func (b *builder) finish() *pb.Status {
	b.addTotals()
	found := slices.Concat(b.conntrackWarnings(), b.specWarnings(), b.health.Warnings, b.readingWarnings())
	b.out.Warnings = append(b.out.Warnings, warnings(found)...)
	return b.out
}

// specWarnings are those that a write can bring.
func (b *builder) specWarnings() []*problem.Problem {
	return slices.Concat(b.tableWarnings(), b.Warnings(), dataplane.Advice(b.Kernel), b.addressAdvice())
}

// condition spells a problem out, and notes that the gateway has not converged.
func (b *builder) condition(p *problem.Problem) (state pb.State, reason, message string) {
	if p == nil {
		return pb.State_STATE_APPLIED, "", ""
	}
	b.out.Converged = false
	if p.Failed {
		return pb.State_STATE_FAILED, string(p.Reason), p.Message
	}
	return pb.State_STATE_PENDING, string(p.Reason), p.Message
}

func warnings(problems []*problem.Problem) (out []*pb.Warning) {
	for _, p := range problems {
		out = append(out, &pb.Warning{Reason: string(p.Reason), Message: p.Message})
	}
	return out
}

func texts(addrs []netip.Addr) (all []string) {
	for _, addr := range addrs {
		all = append(all, addr.String())
	}
	return all
}

// text writes an unset address as an unset field.
func text(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}
