package agent

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var verdicts = map[ruleset.Outcome]pb.Verdict{
	ruleset.Allow: pb.Verdict_VERDICT_ALLOW, ruleset.Unjudged: pb.Verdict_VERDICT_ALLOW,
	ruleset.Drop: pb.Verdict_VERDICT_DROP, ruleset.Reject: pb.Verdict_VERDICT_REJECT, ruleset.Local: pb.Verdict_VERDICT_LOCAL,
}

// Explain says what would happen to the first packet of a flow.
func (a *Agent) Explain(request *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	packet, err := spec.ParsePacket(request)
	if err != nil {
		return nil, err
	}
	s := a.current.Load()
	if err := s.needSpec(); err != nil {
		return nil, err
	}
	e, err := s.kernel.Explain(ruleset.Packet{Packet: packet}, strings.TrimSpace(request.GetInterface()))
	if err != nil {
		return nil, err
	}

	out := &pb.ExplainResponse{
		Verdict: verdicts[e.Outcome], Reason: string(e.Cause), Direction: e.Direction.String(),
		InInterface: e.InName, OutInterface: e.OutName, TranslatedSource: text(e.SNAT), TranslatedDestination: text(e.DNAT.Addr()),
	}
	if e.DNAT.Port() != 0 {
		out.TranslatedDestination = e.DNAT.String()
	}
	if e.Forward != nil {
		out.TranslatedBy = spec.Path("forwards", e.Forward.Name)
	} else if e.StaticNAT != nil {
		out.TranslatedBy = spec.Path("static_nats", e.StaticNAT.Name)
	}
	out.Resource, out.Message = decider(&e.Verdict, out.TranslatedBy)
	for _, p := range slices.Concat(a.obstacles(s, packet, e), e.Obstacles) {
		out.Obstacles = append(out.Obstacles, &pb.Warning{Reason: string(p.Reason), Message: p.Message})
	}
	return out, nil
}

// decider returns the part of the spec that decides, if one does, and the verdict in words.
func decider(v *ruleset.Verdict, translator string) (resource, message string) {
	var network string
	if v.From != nil {
		network = spec.Path("networks", v.From.Name)
	}
	switch {
	case v.Outcome == ruleset.Allow && v.Direction == 0 && v.Out != 0 && (v.From == nil || v.From.Link != v.Out):
		return "", "packet-too-big always passes to and from a routed prefix"
	case v.Cause == ruleset.NoTarget:
		return translator, "its target is held by another machine, or its network is not ready"
	case v.Rule != nil:
		return spec.Path("firewall_rules", v.Rule.Name), fmt.Sprintf("it is the first %s rule that matches", v.Direction)
	case v.Cause == ruleset.SourceNotListed:
		return translator, "the sender is not among the forward's sources"
	case v.Cause == ruleset.IngressDefault:
		return "firewall.default_ingress", "no rule allows it"
	case v.Cause == ruleset.EgressDefault:
		return "firewall.default_egress", "no rule allows it"
	case v.Cause == ruleset.Unsolicited && translator != "":
		return translator, "inbound is closed until a rule with its address among the destinations allows it"
	case v.Cause == ruleset.Unsolicited:
		return "", "no forward, static NAT or rule lets it in from the uplink"
	case v.Cause == ruleset.NoOutbound:
		return network, "the sender may not go out (masquerade, nat.sources), or has no public address to leave from"
	case v.Cause == ruleset.Spoofed:
		return network, "its source does not belong on the link that it arrives on"
	case v.Cause == ruleset.LinkLocal:
		return "", "only a rule whose destination lies inside 169.254.0.0/16 opens that range"
	case v.Cause == ruleset.InternalDefault:
		return "", "a network is closed to other links until an internal rule allows it"
	case v.Cause == ruleset.NetworkFailed:
		return "", "the link belongs to a network that has failed"
	case v.Cause == ruleset.Invalid:
		return "", "an ICMP message of this type cannot start a flow"
	case v.Cause == ruleset.NoRoute:
		return "", "the gateway has no route to it"
	case v.Outcome == ruleset.Local:
		return "", "it is for the gateway itself: no forward or static NAT takes it"
	case v.Outcome == ruleset.Unjudged:
		return "", "it involves no network, so the agent does not filter it"
	case v.Direction == spec.Ingress:
		return translator, "no rule matches, and firewall.default_ingress allows it"
	case v.Direction == spec.Egress:
		return "firewall.default_egress", "no rule matches"
	default:
		return network, "it stays within its network"
	}
}

// obstacles are those that only the agent knows of.
func (a *Agent) obstacles(s *snapshot, packet spec.Packet, e *dataplane.Explanation) (found []*dataplane.Problem) {
	add := func(reason dataplane.Reason, format string, args ...any) {
		found = append(found, &dataplane.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)})
	}
	destination := packet.Destination.Addr()
	for i, f := range s.gateway.Forwards {
		r := s.kernel.Forward(i)
		takesPort := slices.Contains(f.Protocols, packet.Protocol) && f.PublicPorts.Contains(packet.Destination.Port())
		if r.Problem != nil && r.Public == destination && takesPort {
			add(r.Problem.Reason, "%s is not applied: %s", spec.Path("forwards", f.Name), r.Problem.Message)
		}
	}
	for i, r := range s.kernel.StaticNATs {
		if r.Problem != nil && r.Public == destination {
			add(r.Problem.Reason, "%s is not applied: %s", spec.Path("static_nats", s.gateway.StaticNATs[i].Name), r.Problem.Message)
		}
	}
	if e.Outcome != ruleset.Allow {
		return found
	}

	if message := a.absentHost(s, cmp.Or(e.DNAT.Addr(), destination)); message != "" {
		add("HOST_NOT_THERE", "%s", message)
	}
	if e.Direction == spec.Egress && e.From.NAT.MaxConnections > 0 {
		counters, _ := a.meter.Read(s.gateway) // the status reports a failure
		for host, drops := range counters.OverLimit(e.From.Network) {
			if host == packet.Source.Addr() {
				add(dataplane.Reason(ruleset.ConnectionLimit), "%s has lately been over its connection limit, and lost %d packets", host, drops)
			}
		}
	}
	return found
}

// absentHost says why the host that addr is reserved for is not on it, if that is so.
func (a *Agent) absentHost(s *snapshot, addr netip.Addr) string {
	family := spec.FamilyOf(addr)
	i := slices.IndexFunc(s.gateway.Reservations, func(r *spec.Reservation) bool { return s.pins.Address(r, family) == addr })
	if i < 0 {
		return ""
	}
	name := s.gateway.Reservations[i].Name
	switch w := a.dhcp.Whereabouts(s.gateway.Reservations[i:i+1], s.pins, family)[0]; {
	case w.Move != nil:
		return fmt.Sprintf("the host of reservation %s is not on %s yet: it %s", name, addr, explainMove(w.Current, w.Move))
	case !w.Current.IsValid():
		return fmt.Sprintf("the host of reservation %s has no lease on %s", name, addr)
	default:
		return ""
	}
}
