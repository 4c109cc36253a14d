package flows

import (
	"net/netip"

	"github.com/gwagent/gwagent/dataplane/internal/conntrack"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// An action brings one conntrack entry into line with the policy.
type action int

const (
	leave    action = iota
	cut             // mark it, so that the table drops it both ways
	restore         // take that mark off
	forget          // delete it, so that its next packet is judged afresh
	retarget        // replace it with one that has the new translation
)

// decision is what to do with one entry.
type decision struct {
	action action

	// For a retarget: the flow as its outside end addresses it, and the new translations.
	inbound conntrack.Tuple
	dnat    netip.AddrPort
	snat    netip.Addr
}

// judge compares live flows with what the policy would do to them today. It makes no system call.
type judge struct {
	policy *ruleset.Policy
	routes ruleset.Routes
	isOwn  func(netip.Addr) bool // of the gateway's link-local addresses, which no route tells from a neighbour's
	// departed are the addresses that a host has left. Its flows go with it.
	departed map[netip.Addr]bool

	// previous is the policy that the flows last agreed with. After a restart that is
	// unknown, and ownsDNAT says whether a translation into a network is the agent's.
	previous *ruleset.Policy
	ownsDNAT bool
	maySend  func(first ruleset.Packet, destination netip.AddrPort) bool // by another table's rules
}

// IsCut reports whether the flow has the mark that makes the table drop it.
func IsCut(f *conntrack.Flow) bool { return f.Mark&ruleset.DeniedMark != 0 }

// lets reports whether the flow goes on as it is.
func (d decision) lets(f *conntrack.Flow) bool {
	return d.action == restore || d.action == leave && !IsCut(f)
}

// decideByAnyRoute is decide for a machine that routes by packet marks, which a conntrack entry does not have.
// A host's flow with a public source has left by the uplink, so it may go on if the policy allows that by some mark's routes.
func (j *judge) decideByAnyRoute(f *conntrack.Flow, marked []ruleset.Routes) decision {
	unmarked := j.decide(f)
	if len(marked) == 0 {
		return unmarked
	}
	leftByUplink := f.SNAT().IsValid() && j.policy.IsPublic(f.SNAT()) && j.policy.Inside(f.Original.Source.Addr())
	if unmarked.lets(f) || !leftByUplink {
		return unmarked
	}
	for _, routes := range marked {
		other := *j
		other.routes = routes
		if d := other.decide(f); d.lets(f) {
			return d
		}
	}
	return unmarked
}

func (j *judge) decide(f *conntrack.Flow) decision {
	if verdict, ok := j.openedByFormerTarget(f); ok {
		return decision{retarget, f.Reply, verdict.DNAT, verdict.SNAT}
	}
	in, isUnrouted := j.routes.Route(f.Original.Source.Addr())
	switch {
	case isUnrouted && j.isFromNeighbour(f):
		return decision{action: j.forGateway(f, firstPacket(f, 0))}
	case isUnrouted:
		return decision{action: leave}
	case j.hasDeparted(f):
		return decision{action: forget}
	}

	first := firstPacket(f, in)
	if f.Expected {
		return decision{action: j.forExpected(f)}
	}
	if j.translatedByAnotherTable(f, first) {
		return decision{action: j.forForeignDNAT(f, first)}
	}
	if j.holdsReservedPort(f) {
		return decision{action: forget}
	}
	if _, toGateway := j.routes.Route(f.Reply.Source.Addr()); toGateway {
		return decision{action: j.forGateway(f, first)}
	}
	verdict := j.policy.Judge(first, j.routes)
	if !f.DNAT().IsValid() && !verdict.DNAT.IsValid() && j.policy.MayBeBridged(first, &verdict) {
		return decision{action: leave}
	}
	return decision{j.forTransit(f, &verdict), f.Original, verdict.DNAT, verdict.SNAT}
}

func (j *judge) hasDeparted(f *conntrack.Flow) bool {
	return j.departed[f.Original.Source.Addr()] || j.departed[f.Reply.Source.Addr()]
}

func firstPacket(f *conntrack.Flow, in ruleset.Link) ruleset.Packet {
	return ruleset.Packet{In: in, LeftFrom: f.SNAT(), Packet: spec.Packet{
		Protocol: f.Protocol, Source: f.Original.Source, Destination: f.Original.Destination, ICMPType: f.ICMPType, ICMPCode: f.ICMPCode,
	}}
}

// isFromNeighbour finds a flow to the gateway from another machine's link-local address.
func (j *judge) isFromNeighbour(f *conntrack.Flow) bool {
	source, destination := f.Original.Source.Addr(), f.Reply.Source.Addr()
	return source.IsLinkLocalUnicast() && !j.isOwn(source) && (destination.IsMulticast() || j.isOwn(destination))
}

// forGateway lets a new forward take the port, but not the session of whoever is logged in there.
func (j *judge) forGateway(f *conntrack.Flow, first ruleset.Packet) action {
	isSession := f.Protocol == spec.TCP && f.Assured
	if j.policy.Translates(first) && !isSession {
		return forget
	}
	return obey(f, j.policy.JudgeLocal(first))
}

// forForeignDNAT obeys the firewall, and leaves the translation to the table that made it.
func (j *judge) forForeignDNAT(f *conntrack.Flow, first ruleset.Packet) action {
	first.ForeignDNAT = f.DNAT()
	return obey(f, j.policy.Judge(first, j.routes))
}

// obey cuts or restores a flow whose translations are not the agent's.
func obey(f *conntrack.Flow, verdict ruleset.Verdict) action {
	switch {
	case verdict.Denies() == IsCut(f), verdict.Cause == problem.NoRoute:
		return leave
	case verdict.Denies():
		return cut
	default:
		return restore
	}
}

func (j *judge) forTransit(f *conntrack.Flow, verdict *ruleset.Verdict) action {
	allowed := verdict.Outcome == ruleset.Allow
	unchanged := allowed && verdict.Keeps(f.DNAT(), j.ownSNAT(f, verdict))
	switch {
	case verdict.Outcome == ruleset.Unjudged && !f.DNAT().IsValid() && !j.wasMasqueraded(f):
		return leave
	case verdict.Cause == problem.NoRoute, !allowed && IsCut(f):
		return leave
	case !allowed:
		return cut
	case unchanged && IsCut(f):
		return restore
	case unchanged:
		return leave
	case f.Protocol == spec.UDP && verdict.DNAT.IsValid():
		// Were the entry just deleted, the old target's next datagram could
		// claim the public port as its own, and keep the sender's traffic.
		return retarget
	default:
		return forget
	}
}

func (j *judge) translatedByAnotherTable(f *conntrack.Flow, first ruleset.Packet) bool {
	target := f.DNAT().Addr()
	switch {
	case !target.IsValid() || j.policy.Translates(first):
		return false
	case IsCut(f):
		// Its forward may have been deleted any number of writes ago.
		return j.maySend(first, f.DNAT())
	case j.previous == nil:
		return !j.ownsDNAT || !j.policy.Inside(target) || j.maySend(first, f.DNAT())
	default:
		intoRemovedNetwork := j.previous.Inside(target) && !j.policy.Inside(target)
		return !j.previous.Translates(first) && !intoRemovedNetwork
	}
}

// ownSNAT returns the flow's new source, unless another table gave it that, as Docker does to a container's flow into a network.
func (j *judge) ownSNAT(f *conntrack.Flow, verdict *ruleset.Verdict) netip.Addr {
	isPublic := j.policy.IsPublic(f.SNAT()) || j.previous != nil && j.previous.IsPublic(f.SNAT())
	if verdict.SNAT.IsValid() || verdict.From != nil && isPublic {
		return f.SNAT()
	}
	return netip.Addr{}
}

func (j *judge) wasMasqueraded(f *conntrack.Flow) bool {
	return f.SNAT().IsValid() && j.previous != nil && j.previous.Inside(f.Original.Source.Addr())
}

// openedByFormerTarget finds a UDP flow that a forward's last target opened from the forwarded
// port, as WireGuard and SIP do. The outside end's packets are the forward's traffic in all but
// name, so they must follow it. It returns the verdict on those.
func (j *judge) openedByFormerTarget(f *conntrack.Flow) (ruleset.Verdict, bool) {
	masqueradedUDP := f.Protocol == spec.UDP && f.SNAT().IsValid() && !f.DNAT().IsValid()
	if !masqueradedUDP || j.previous == nil {
		return ruleset.Verdict{}, false
	}
	inbound := ruleset.Packet{In: j.policy.Uplink, Packet: spec.Packet{Protocol: spec.UDP, Source: f.Reply.Source, Destination: f.Reply.Destination}}
	if !j.previous.Translates(inbound) || j.previous.Judge(inbound, j.routes).DNAT != f.Original.Source {
		return ruleset.Verdict{}, false
	}
	verdict := j.policy.Judge(inbound, j.routes)
	return verdict, verdict.Forward != nil && verdict.DNAT.IsValid() && verdict.DNAT != f.Original.Source
}
