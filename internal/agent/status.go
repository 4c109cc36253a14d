package agent

import (
	"context"
	"net/netip"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// followingHost is the moment between a host's move and the pass that sends its traffic after it.
var followingHost = &dataplane.Problem{Reason: "FOLLOWING_HOST", Message: "its host has just moved"}

// Status returns what the agent last read from the kernel, and where the hosts are now.
func (a *Agent) Status() *pb.Status { return a.status(a.current.Load(), everything) }

// Watch sends the status, and then each change of it, until send fails or ctx
// ends. Changes that come while send blocks collapse into the latest.
func (a *Agent) Watch(ctx context.Context, send func(*pb.Status) error) error {
	var last *pb.Status
	for {
		changed, started := a.changed.wait(), time.Now()
		status := a.Status()
		differs := last == nil || !sameButForCounters(last, status)
		// On a large gateway, a watcher takes no more than a fifth of a core.
		rested := time.After(max(minRest, 4*time.Since(started)))
		if differs {
			if err := send(status); err != nil {
				return err
			}
			last = status
		}
		for changed != nil || rested != nil {
			select {
			case <-changed:
				changed = nil
			case <-rested:
				rested = nil
			case <-ctx.Done():
				return ctx.Err()
			case <-a.stopped:
				return ErrStopped
			}
		}
	}
}

func sameButForCounters(a, b *pb.Status) bool {
	bare := func(s *pb.Status) *pb.Status {
		s = proto.CloneOf(s)
		s.Activity = &pb.Activity{DriftRepairs: s.Activity.DriftRepairs}
		return s
	}
	return proto.Equal(bare(a), bare(b))
}

// A selection says which resources a status lists.
type selection func(list string, name spec.Name, state pb.State) bool

func everything(string, spec.Name, pb.State) bool { return true }

func changedOrFailed(changes []*pb.Change) selection {
	paths := make(map[string]bool, len(changes))
	for _, change := range changes {
		paths[change.Path] = true
	}
	return func(list string, name spec.Name, state pb.State) bool {
		return state == pb.State_STATE_FAILED || paths[list+"["+string(name)+"]"]
	}
}

// reporter builds one status.
type reporter struct {
	*snapshot
	dhcp     *dhcpd.Server
	epoch    epoch
	selected selection
	out      *pb.Status
}

func (a *Agent) status(s *snapshot, selected selection) *pb.Status {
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
	r := reporter{snapshot: s, dhcp: a.dhcp, epoch: epoch(a.dhcp.Epoch()), selected: selected, out: out}
	health := a.dhcp.Health()
	r.uplink()
	r.networks(health.Pools)
	r.reservations()
	r.forwards() // after the reservations, so that a move that they show is not missed here
	for _, w := range s.kernel.Warnings {
		out.Warnings = append(out.Warnings, &pb.Warning{Reason: string(w.Reason), Message: w.Message})
	}
	for _, w := range health.Warnings {
		out.Warnings = append(out.Warnings, &pb.Warning{Reason: w.Reason, Message: w.Message})
	}
	return out
}

// condition spells a problem out, and notes that the gateway has not converged.
func (r *reporter) condition(p *dataplane.Problem) (state pb.State, reason, message string) {
	if p == nil {
		return pb.State_STATE_APPLIED, "", ""
	}
	r.out.Converged = false
	if p.Failed {
		return pb.State_STATE_FAILED, string(p.Reason), p.Message
	}
	return pb.State_STATE_PENDING, string(p.Reason), p.Message
}

func (r *reporter) uplink() {
	report := r.kernel.Uplink
	u := &pb.UplinkStatus{Name: "uplink", Interface: report.Link.Name, PrimaryAddress: text(report.Primary)}
	u.State, u.Reason, u.Message = r.condition(report.Problem)
	for _, addr := range report.Addresses {
		u.Addresses = append(u.Addresses, addr.String())
	}
	r.out.Uplink = u
}

func (r *reporter) networks(pools map[lease.Scope]*lease.Usage) {
	for i, n := range r.gateway.Networks {
		report := r.kernel.Networks[i]
		state, reason, message := r.condition(report.Problem)
		if !r.selected("networks", n.Name, state) {
			continue
		}
		status := &pb.NetworkStatus{
			Name: string(n.Name), State: state, Reason: reason, Message: message,
			Interface: report.Link.Name, Effective: n.Effective(),
		}
		if n.DHCP.Enabled {
			status.Pool = r.pool(pools[lease.Scope{Network: n.Name.Key(), Family: spec.IPv4}])
		}
		r.out.Networks = append(r.out.Networks, status)
	}
}

func (r *reporter) pool(usage *lease.Usage) *pb.PoolStatus {
	if usage == nil {
		return nil // a write is removing the network
	}
	pool := &pb.PoolStatus{Size: uint32(usage.Size), Used: uint32(usage.Used)}
	for _, c := range usage.Conflicts {
		conflict := &pb.AddressConflict{Ip: c.Addr.String(), Mac: c.MAC.String(), Reason: "ANSWERS_PROBE", Until: r.epoch.at(c.Until)}
		if c.Declined {
			conflict.Reason = "DECLINED"
		}
		pool.Conflicts = append(pool.Conflicts, conflict)
	}
	return pool
}

func (r *reporter) reservations() {
	whereabouts := r.dhcp.Whereabouts(r.gateway.Reservations, r.pins, spec.IPv4)
	for i, reservation := range r.gateway.Reservations {
		w := whereabouts[i]
		state, reason, message := r.condition(moveProblem(w))
		if !r.selected("reservations", reservation.Name, state) {
			continue
		}
		status := &pb.ReservationStatus{
			Name: string(reservation.Name), State: state, Reason: reason, Message: message,
			Network: string(reservation.Network.Name), EffectiveIp: text(w.Reserved), CurrentIp: text(w.Current),
		}
		if w.Move != nil {
			status.MoveDeadline = r.epoch.at(w.Move.Deadline)
		}
		if !w.Blocker.IsZero() {
			status.BlockedBy = w.Blocker.String()
			if w.Move == nil {
				status.Message = "its host has no lease, and " + status.BlockedBy + " is still on " + status.EffectiveIp
			}
		}
		r.out.Reservations = append(r.out.Reservations, status)
	}
}

func (r *reporter) forwards() {
	for i, f := range r.gateway.Forwards {
		report := &r.kernel.Forwards[i]
		state, reason, message := r.condition(r.unlessHostMoved(f.Target, report))
		if r.selected("forwards", f.Name, state) {
			r.out.Forwards = append(r.out.Forwards, &pb.ForwardStatus{
				Name: string(f.Name), State: state, Reason: reason, Message: message,
				PublicIp: text(report.Public), TargetIp: text(report.Target),
			})
		}
	}
}

func (r *reporter) unlessHostMoved(t spec.Target, report *dataplane.ForwardReport) *dataplane.Problem {
	if report.Problem == nil && t.Reservation != nil && r.dhcp.Locate(t.Reservation, spec.FamilyOf(report.Public)) != report.Target {
		return followingHost
	}
	return report.Problem
}

func text(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}
