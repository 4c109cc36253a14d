package agent

import (
	"fmt"
	"net/netip"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// followingHost is the moment between a host's move and the pass that sends its traffic after it.
var followingHost = &dataplane.Problem{Reason: "FOLLOWING_HOST", Message: "its host has just moved"}

// reporter builds one status.
type reporter struct {
	*snapshot
	dhcp  *dhcpd.Server
	epoch epoch
	selection
	counters *dataplane.Counters // nil in the response to a write
	out      *pb.Status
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
	u := &pb.UplinkStatus{Name: "uplink", Interface: report.Link.Name, PrimaryAddress: text(report.Primary), Addresses: texts(report.Addresses)}
	u.State, u.Reason, u.Message = r.condition(report.Problem)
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
			Interface: report.Link.Name, Effective: n.Effective(), NatAddresses: texts(report.Pool),
		}
		if r.counters != nil {
			r.countNetwork(n, status)
		}
		if n.DHCP.Enabled {
			status.Pool = r.pool(pools[lease.Scope{Network: n.Name.Key(), Family: spec.IPv4}])
			status.Ipv6Pool = r.pool(pools[lease.Scope{Network: n.Name.Key(), Family: spec.IPv6}])
		}
		r.out.Networks = append(r.out.Networks, status)
	}
}

func (r *reporter) countNetwork(n *spec.Network, status *pb.NetworkStatus) {
	for _, addr := range n.NAT.Draining {
		status.Draining = append(status.Draining, &pb.DrainingAddress{Ip: addr.String(), Flows: r.counters.Draining(n, addr)})
	}
	for host, drops := range r.counters.OverLimit(n) {
		status.OverLimit = append(status.OverLimit, &pb.HostOverLimit{Ip: host.String(), Drops: drops})
	}
}

func (r *reporter) pool(usage *lease.Usage) *pb.PoolStatus {
	if usage == nil {
		return nil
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
	if r.forwardsOnly != nil && !r.dhcp.Moving() {
		return // all are applied, and none is listed
	}
	v4 := r.dhcp.Whereabouts(r.gateway.Reservations, r.pins, spec.IPv4)
	v6 := r.dhcp.Whereabouts(r.gateway.Reservations, r.pins, spec.IPv6)
	for i, reservation := range r.gateway.Reservations {
		w := furtherToGo(v4[i], v6[i])
		state, reason, message := r.condition(moveProblem(w))
		if !r.selected("reservations", reservation.Name, state) {
			continue
		}
		status := &pb.ReservationStatus{
			Name: string(reservation.Name), State: state, Reason: reason, Message: message, Network: string(reservation.Network.Name),
			EffectiveIp: text(v4[i].Reserved), CurrentIp: text(v4[i].Current),
			EffectiveIpv6: text(v6[i].Reserved), CurrentIpv6: text(v6[i].Current),
		}
		if w.Move != nil {
			status.MoveDeadline = r.epoch.at(w.Move.Deadline)
		}
		if !w.Blocker.IsZero() {
			status.BlockedBy = w.Blocker.String()
			if w.Move == nil {
				status.Message = fmt.Sprintf("its host has no lease, and %s is still on %s", w.Blocker, w.Reserved)
			}
		}
		r.out.Reservations = append(r.out.Reservations, status)
	}
}

// furtherToGo picks the family that speaks for a reservation. A move with no deadline is the longest.
func furtherToGo(v4, v6 dhcpd.Whereabouts) dhcpd.Whereabouts {
	switch {
	case v4.Move == nil && v6.Move == nil && !v4.Blocker.IsZero():
		return v4
	case v4.Move == nil:
		return v6
	case v6.Move == nil || v4.Move.Deadline == 0:
		return v4
	case v6.Move.Deadline == 0 || v6.Move.Deadline > v4.Move.Deadline:
		return v6
	default:
		return v4
	}
}

func (r *reporter) forwards() {
	start, end := 0, len(r.gateway.Forwards)
	if r.forwardsOnly != nil && r.kernel.ForwardsApplied(r.dhcp) {
		start, end = r.forwardsOnly.Start, r.forwardsOnly.NextEnd
	}
	for i := start; i < end; i++ {
		f, report := r.gateway.Forwards[i], r.kernel.Forward(i)
		state, reason, message := r.condition(r.unlessHostMoved(f.Target, report))
		if r.selected("forwards", f.Name, state) {
			r.out.Forwards = append(r.out.Forwards, &pb.ForwardStatus{
				Name: string(f.Name), State: state, Reason: reason, Message: message,
				PublicIp: text(report.Public), TargetIp: text(report.Target), Connections: r.counters.Connections(f, report.Public),
			})
		}
	}
}

func (r *reporter) staticNATs() {
	for i, s := range r.gateway.StaticNATs {
		report := r.kernel.StaticNATs[i]
		state, reason, message := r.condition(r.unlessHostMoved(s.Target, report))
		if r.selected("static_nats", s.Name, state) {
			r.out.StaticNats = append(r.out.StaticNats, &pb.StaticNatStatus{
				Name: string(s.Name), State: state, Reason: reason, Message: message,
				PublicIp: text(report.Public), TargetIp: text(report.Target),
			})
		}
	}
}

func (r *reporter) rules() {
	for _, rule := range r.gateway.Rules {
		state, reason, message := r.condition(r.kernel.Rules)
		if r.selected("firewall_rules", rule.Name, state) {
			r.out.FirewallRules = append(r.out.FirewallRules, &pb.FirewallRuleStatus{
				Name: string(rule.Name), State: state, Reason: reason, Message: message, Hits: r.counters.Hits(rule),
			})
		}
	}
}

func (r *reporter) totals() {
	c := r.counters
	if c == nil {
		return
	}
	for cause, packets := range c.Drops() {
		r.out.Drops = append(r.out.Drops, &pb.DropCount{Cause: cause, Packets: packets})
	}
	r.out.Conntrack = &pb.ConntrackStatus{Flows: c.Flows, MaxFlows: c.MaxFlows}
	if c.MaxFlows > 0 && c.Flows >= c.MaxFlows/10*9 {
		r.out.Warnings = append(r.out.Warnings, &pb.Warning{
			Reason:  "CONNTRACK_NEARLY_FULL",
			Message: fmt.Sprintf("over 90%% of the %d flows that conntrack holds are in use; once it is full, new flows are dropped", c.MaxFlows),
		})
	}
}

func (r *reporter) unlessHostMoved(t spec.Target, report dataplane.TranslationReport) *dataplane.Problem {
	if report.Problem == nil && t.Reservation != nil && r.dhcp.Locate(t.Reservation, spec.FamilyOf(report.Public)) != report.Target {
		return followingHost
	}
	return report.Problem
}

func texts(addrs []netip.Addr) (all []string) {
	for _, addr := range addrs {
		all = append(all, addr.String())
	}
	return all
}

func text(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}
