package status

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var verdicts = map[dataplane.Outcome]pb.Verdict{
	dataplane.Allow:    pb.Verdict_VERDICT_ALLOW,
	dataplane.Unjudged: pb.Verdict_VERDICT_ALLOW,
	dataplane.Drop:     pb.Verdict_VERDICT_DROP,
	dataplane.Reject:   pb.Verdict_VERDICT_REJECT,
	dataplane.Local:    pb.Verdict_VERDICT_LOCAL,
}

// Explain says what would happen to the first packet of a flow that arrives on the named link,
// or by default on the one that leads to its source. It calls read only if the counters matter.
func (v View) Explain(packet spec.Packet, link string, read func() Reading) (*pb.ExplainResponse, error) {
	e, err := dataplane.Explain(v.Kernel, packet, link)
	if err != nil {
		return nil, err
	}
	out := &pb.ExplainResponse{
		Verdict: verdicts[e.Outcome], Reason: string(e.Cause), Resource: e.DecidedBy(), Message: e.Why,
		Direction: e.Direction.String(), InInterface: e.InName, OutInterface: e.OutName,
		TranslatedBy: e.TranslatedBy(), TranslatedSource: text(e.SNAT), TranslatedDestination: text(e.DNAT.Addr()),
	}
	if e.DNAT.Port() != 0 {
		out.TranslatedDestination = e.DNAT.String()
	}

	obstacles := v.notApplied(packet)
	if e.Outcome == dataplane.Allow {
		receiver := cmp.Or(e.DNAT.Addr(), packet.Destination.Addr())
		obstacles = append(obstacles, v.absentHost(receiver)...)
	}
	if e.Outcome == dataplane.Allow && e.Direction == spec.Egress && e.From.NAT.MaxConnections > 0 {
		obstacles = append(obstacles, overLimit(read().Counters, e.From.Network, packet.Source.Addr())...)
	}
	out.Obstacles = warnings(slices.Concat(obstacles, e.Obstacles))
	return out, nil
}

// notApplied finds the forwards and the static NAT that are meant to take the packet, but have a problem.
func (v View) notApplied(packet spec.Packet) (found []*problem.Problem) {
	public := packet.Destination.Addr()
	note := func(r spec.Resource, t dataplane.Translation) {
		if t.Problem != nil && t.Public == public {
			found = append(found, problem.Warning(t.Problem.Reason, "%s is not applied: %s", r.Info().Path(), t.Problem.Message))
		}
	}
	// A forward names the address, or leaves it to default.
	for _, declared := range []netip.Addr{public, {}} {
		if f := v.Gateway.ForwardOn(spec.PublicPort{Addr: declared, Protocol: packet.Protocol, Port: packet.Destination.Port()}); f != nil {
			note(f, v.Kernel.Forward(f))
		}
	}
	if s := v.Gateway.StaticNATOn(public); s != nil {
		note(s, v.Kernel.StaticNAT(s))
	}
	return found
}

// absentHost says why the host that addr is reserved for is not on it, if that is so.
func (v View) absentHost(addr netip.Addr) []*problem.Problem {
	r := v.Gateway.ReservationAt(addr)
	if r == nil {
		return nil
	}
	w := v.Hosts.Whereabouts(r, spec.FamilyOf(addr))
	switch {
	case w.Move != nil:
		return []*problem.Problem{problem.Warning(problem.HostNotThere,
			"the host of reservation %s is not on %s yet: it %s", r.Name, addr, describeMove(w.Move))}
	case !w.Current.IsValid():
		return []*problem.Problem{problem.Warning(problem.HostNotThere, "the host of reservation %s has no lease on %s", r.Name, addr)}
	default:
		return nil
	}
}

func overLimit(counters *dataplane.Counters, n *spec.Network, sender netip.Addr) []*problem.Problem {
	for o := range counters.OverLimit(n) {
		if o.Addr == sender {
			return []*problem.Problem{problem.Warning(problem.ConnectionLimit,
				"%s has lately been over its connection limit, and lost %d packets", o.Addr, o.Drops)}
		}
	}
	return nil
}
