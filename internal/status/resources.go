package status

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// followingHost is the moment between a host's move and the pass that sends its traffic after it.
var followingHost = problem.Pending(problem.FollowingHost, "its host has just moved")

// problemOf returns why one of the gateway's resources is not applied, or nil.
func (v View) problemOf(r spec.Resource) *problem.Problem {
	switch r := r.(type) {
	case *spec.Uplink:
		return v.Kernel.Uplink.Problem
	case *spec.Network:
		return v.NetworkProblem(r)
	case *spec.Reservation:
		return moveProblem(slowerFamily(v.Hosts.Whereabouts(r, spec.IPv4), v.Hosts.Whereabouts(r, spec.IPv6)))
	case *spec.Forward:
		return v.translationProblem(r.Target, v.Kernel.Forward(r))
	case *spec.StaticNAT:
		return v.translationProblem(r.Target, v.Kernel.StaticNAT(r))
	case *spec.Rule:
		return v.Kernel.Refusal
	default:
		return nil
	}
}

// list adds one of the gateway's resources to the status, if its kind has a place there.
func (b *builder) list(r spec.Resource) {
	out := b.out
	switch r := r.(type) {
	case *spec.Uplink:
		out.Uplink = b.uplink()
	case *spec.Network:
		out.Networks = append(out.Networks, b.network(r))
	case *spec.Reservation:
		out.Reservations = append(out.Reservations, b.reservation(r))
	case *spec.Forward:
		out.Forwards = append(out.Forwards, b.forward(r))
	case *spec.StaticNAT:
		out.StaticNats = append(out.StaticNats, b.staticNAT(r))
	case *spec.Rule:
		out.FirewallRules = append(out.FirewallRules, b.rule(r))
	case *spec.Record:
		out.DnsRecords = append(out.DnsRecords, b.record(r))
	}
}

func (b *builder) uplink() *pb.UplinkStatus {
	u := b.Kernel.Uplink
	status := &pb.UplinkStatus{Name: "uplink", Interface: u.Link.Name, PrimaryAddress: text(u.Primary), Addresses: texts(u.Addresses)}
	status.State, status.Reason, status.Message = b.condition(u.Problem)
	return status
}

// NetworkProblem returns why one of the gateway's networks is not applied, or nil.
func (s *Snapshot) NetworkProblem(n *spec.Network) *problem.Problem {
	return cmp.Or(s.Services[n], s.kernelNetwork(n).Problem)
}

func (s *Snapshot) kernelNetwork(n *spec.Network) dataplane.Network {
	return s.Kernel.Networks[slices.Index(s.Gateway.Networks(), n)]
}

func (b *builder) network(n *spec.Network) *pb.NetworkStatus {
	kernel := b.kernelNetwork(n)
	status := &pb.NetworkStatus{Name: string(n.Name), Interface: kernel.Link.Name, Effective: n.Effective(), NatAddresses: texts(kernel.Pool)}
	status.State, status.Reason, status.Message = b.condition(b.NetworkProblem(n))
	if n.DHCP.Enabled {
		status.Pool = b.pool(n, spec.IPv4)
		status.Ipv6Pool = b.pool(n, spec.IPv6)
	}
	for _, routed := range n.Routed {
		status.RoutedSubnets = append(status.RoutedSubnets, &pb.RoutedSubnetStatus{Subnet: routed.Prefix.String(), Via: text(kernel.Routers[routed.Prefix])})
	}
	for _, r := range b.Hosts.Refused(n) {
		status.Refused = append(status.Refused, &pb.RefusedHost{Mac: r.MAC.String(), Reason: string(r.Reason), Time: b.clock.at(r.At)})
	}
	b.addNetworkCounts(n, status)
	return status
}

func (b *builder) pool(n *spec.Network, family spec.Family) *pb.PoolStatus {
	usage := b.health.Pools[dhcpd.Scope{Network: n.Name.Key(), Family: family}]
	if usage == nil {
		return nil
	}
	pool := &pb.PoolStatus{Size: uint32(usage.Size), Used: uint32(usage.Used)}
	for _, c := range usage.Conflicts {
		pool.Conflicts = append(pool.Conflicts,
			&pb.AddressConflict{Ip: c.Addr.String(), Mac: c.MAC.String(), Reason: string(c.Reason), Until: b.clock.at(c.Until)})
	}
	return pool
}

func (b *builder) reservation(r *spec.Reservation) *pb.ReservationStatus {
	v4 := b.Hosts.Whereabouts(r, spec.IPv4)
	v6 := b.Hosts.Whereabouts(r, spec.IPv6)
	status := &pb.ReservationStatus{
		Name: string(r.Name), Network: string(r.Network.Name),
		EffectiveIp: text(b.Gateway.Address(r, spec.IPv4)), CurrentIp: text(v4.Current),
		EffectiveIpv6: text(b.Gateway.Address(r, spec.IPv6)), CurrentIpv6: text(v6.Current),
	}
	status.Boot, status.Options = r.Overrides.Effective()
	w := slowerFamily(v4, v6)
	status.State, status.Reason, status.Message = b.condition(moveProblem(w))
	if !w.Blocker.IsZero() {
		status.BlockedBy = w.Blocker.String()
	}
	if w.Move != nil {
		status.MoveDeadline = b.clock.at(w.Move.Deadline)
	} else if !w.Blocker.IsZero() {
		status.Message = fmt.Sprintf("its host has no lease, and %s is still on %s", w.Blocker, w.Reserved)
	}
	return status
}

// slowerFamily picks the family whose move ends last, which decides the reservation's state. A move with no deadline is the longest.
func slowerFamily(v4, v6 dhcpd.Whereabouts) dhcpd.Whereabouts {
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

func (b *builder) forward(f *spec.Forward) *pb.ForwardStatus {
	t := b.Kernel.Forward(f)
	status := &pb.ForwardStatus{
		Name: string(f.Name), PublicIp: text(t.Public), TargetIp: text(t.Target), Connections: b.Counters.Connections(f, t.Public),
	}
	status.State, status.Reason, status.Message = b.condition(b.translationProblem(f.Target, t))
	return status
}

func (b *builder) staticNAT(s *spec.StaticNAT) *pb.StaticNatStatus {
	t := b.Kernel.StaticNAT(s)
	status := &pb.StaticNatStatus{Name: string(s.Name), PublicIp: text(t.Public), TargetIp: text(t.Target)}
	status.State, status.Reason, status.Message = b.condition(b.translationProblem(s.Target, t))
	return status
}

func (v View) translationProblem(target spec.Target, t dataplane.Translation) *problem.Problem {
	if t.Problem == nil && target.Reservation != nil && v.Hosts.Locate(target.Reservation, spec.FamilyOf(t.Public)) != t.Target {
		return followingHost
	}
	return t.Problem
}

func (b *builder) rule(r *spec.Rule) *pb.FirewallRuleStatus {
	status := &pb.FirewallRuleStatus{Name: string(r.Name), Hits: b.Counters.Hits(r)}
	status.State, status.Reason, status.Message = b.condition(b.problemOf(r))
	for _, host := range r.Hosts() {
		status.Hosts = append(status.Hosts, &pb.NamedHost{Reservation: string(host.Name), Ips: texts(b.Kernel.AddressesOf(host))})
	}
	return status
}

func (b *builder) record(r *spec.Record) *pb.DnsRecordStatus {
	status := &pb.DnsRecordStatus{Name: string(r.Name), Host: r.Host}
	status.State, status.Reason, status.Message = b.condition(b.problemOf(r))
	var addresses []netip.Addr
	if host := r.Reservation; host != nil {
		addresses = []netip.Addr{b.Hosts.Locate(host, spec.IPv4), b.Hosts.Locate(host, spec.IPv6)}
	}
	for _, value := range r.ValuesAt(addresses) {
		status.Answers = append(status.Answers, spec.FormatAnswer(value))
	}
	return status
}
