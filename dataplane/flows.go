package dataplane

import (
	"cmp"
	"maps"
	"net/netip"

	"github.com/gwagent/gwagent/dataplane/internal/conntrack"
	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// A flowAction brings one live flow into line with the policy.
type flowAction int

const (
	leave    flowAction = iota
	cut                 // mark it, so that the table drops it both ways
	restore             // take that mark off
	forget              // delete it, so that its next packet is judged afresh
	retarget            // replace it with one that has the new translation
)

// flowJudge compares live flows with what the policy would do to them today.
type flowJudge struct {
	policy   *ruleset.Policy
	previous *ruleset.Policy // under which the flows were last judged, if that is known
	// ownsDNAT says, for want of previous, that a translation into a network is the agent's.
	ownsDNAT bool
	routes   ruleset.Routes
	departed map[netip.Addr]bool
}

func (j *flowJudge) decide(f *conntrack.Flow) (flowAction, ruleset.Verdict) {
	source := f.Original.Source.Addr()
	in, local := j.routes.Route(source)
	if local {
		return leave, ruleset.Verdict{}
	}
	packet := ruleset.Packet{In: in, LeftFrom: f.SNAT(), Packet: spec.Packet{
		Protocol: f.Protocol, Source: f.Original.Source, Destination: f.Original.Destination, ICMPType: f.ICMPType, ICMPCode: f.ICMPCode,
	}}
	verdict := j.policy.Judge(packet, j.routes)
	return j.action(f, packet, verdict), verdict
}

func (j *flowJudge) action(f *conntrack.Flow, packet ruleset.Packet, verdict ruleset.Verdict) flowAction {
	dnat, isCut := f.DNAT(), f.Mark&ruleset.DeniedMark != 0
	_, toGateway := j.routes.Route(f.Reply.Source.Addr())
	allowed := verdict.Outcome == ruleset.Allow

	switch {
	case j.departed[f.Original.Source.Addr()], j.departed[f.Reply.Source.Addr()]:
		return forget
	case f.Expected:
		return leave
	case dnat.IsValid() && !j.policy.Translates(packet) && !j.wasOurs(packet, dnat):
		return leave // another table translated it
	case toGateway:
		// A new forward takes the port, but not the session of whoever is logged in there.
		if j.policy.Translates(packet) && (f.Protocol != spec.TCP || !f.Assured) {
			return forget
		}
		return leave
	case verdict.Outcome == ruleset.Unjudged && !dnat.IsValid() && !j.wasMasqueraded(f):
		return leave
	case !allowed && isCut, verdict.Cause == ruleset.NoRoute:
		return leave
	case !allowed:
		return cut
	case verdict.Keeps(dnat, f.SNAT()) && isCut:
		return restore
	case verdict.Keeps(dnat, f.SNAT()):
		return leave
	case f.Protocol == spec.UDP && verdict.DNAT.IsValid():
		// Were the entry just deleted, the old target's next datagram could
		// claim the public port as its own, and keep the sender's traffic.
		return retarget
	default:
		return forget
	}
}

func (j *flowJudge) wasOurs(packet ruleset.Packet, dnat netip.AddrPort) bool {
	if j.previous == nil {
		return j.ownsDNAT && j.policy.Inside(dnat.Addr())
	}
	return j.previous.Translates(packet) || j.previous.Inside(dnat.Addr()) && !j.policy.Inside(dnat.Addr())
}

func (j *flowJudge) wasMasqueraded(f *conntrack.Flow) bool {
	return f.SNAT().IsValid() && j.previous != nil && j.previous.Inside(f.Original.Source.Addr())
}

// strayed finds a UDP flow that a forward's last target opened from the forwarded
// port, as WireGuard and SIP do. Its replies are the forward's traffic in all but name.
func (j *flowJudge) strayed(f *conntrack.Flow) (ruleset.Verdict, bool) {
	if f.Protocol != spec.UDP || !f.SNAT().IsValid() || f.DNAT().IsValid() || j.previous == nil {
		return ruleset.Verdict{}, false
	}
	reply := ruleset.Packet{In: j.policy.Uplink, Packet: spec.Packet{Protocol: spec.UDP, Source: f.Reply.Source, Destination: f.Reply.Destination}}
	if !j.previous.Translates(reply) || j.previous.Judge(reply, j.routes).DNAT != f.Original.Source {
		return ruleset.Verdict{}, false
	}
	verdict := j.policy.Judge(reply, j.routes)
	return verdict, verdict.Forward != nil && verdict.DNAT.IsValid() && verdict.DNAT != f.Original.Source
}

// routesMoved reports whether flows are cut that other routes might let through.
func (p *pass) routesMoved() bool {
	if p.cutByRoutes == nil {
		return false
	}
	now, err := readRoutes(p.rtnl)
	return err != nil || !maps.Equal(now.byPrefix, p.cutByRoutes.byPrefix)
}

// scanFlows walks the live flows once, and edits those that the policy no longer
// agrees with. If they all agreed with the last, and only forwards have changed
// since, it looks at the flows to those forwards alone.
func (p *pass) scanFlows(report *Report, agreed bool, departed []netip.Addr) error {
	policy := report.policy
	if count, _ := (sysctl{Path: "netfilter/nf_conntrack_count"}).read(p.machine); count == "0" {
		p.cutByRoutes = nil
		return nil // even an empty table takes milliseconds to walk
	}
	routes, err := readRoutes(p.rtnl)
	if err != nil {
		return err
	}
	// The default route comes and goes with the uplink's address, and a moment without it must cut nothing.
	routes.fallback = policy.Uplink
	judge := flowJudge{policy: policy, previous: p.flowsJudgedBy, routes: routes, departed: map[netip.Addr]bool{}}
	judge.ownsDNAT = report.Commits > 0 || !p.table.Foreign().DNAT
	for _, addr := range departed {
		judge.departed[addr] = true
	}

	var change ruleset.Change
	var only conntrack.Port
	if agreed && len(departed) == 0 {
		if change = ruleset.Compare(p.flowsJudgedBy, policy); change.OnlyForwards {
			judge.previous, judge.policy = change.Before, change.After
			if protocol, public := change.OnePort(); protocol == spec.TCP { // a UDP flow can have strayed
				only = conntrack.Port{Protocol: protocol, Public: public}
			}
		}
	}
	if !change.OnlyForwards {
		p.cutByRoutes = nil
	}
	return p.flows.Walk(only, func(f *conntrack.Flow) {
		if verdict, ok := judge.strayed(f); ok {
			p.flows.Retarget(f, f.Reply, verdict.DNAT, verdict.SNAT)
			return
		}
		if change.OnlyForwards && !change.Concerns(f.Protocol, f.Original.Destination) {
			return
		}
		action, verdict := judge.decide(f)
		if action == cut || action == leave && f.Mark&ruleset.DeniedMark != 0 {
			p.cutByRoutes = cmp.Or(p.cutByRoutes, routes)
		}
		switch action {
		case cut:
			p.flows.SetMark(f, ruleset.DeniedMark, ruleset.DeniedMark)
		case restore:
			p.flows.SetMark(f, 0, ruleset.DeniedMark)
		case forget:
			p.flows.Delete(f)
		case retarget:
			p.flows.Retarget(f, f.Original, verdict.DNAT, verdict.SNAT)
		case leave:
		}
	})
}
