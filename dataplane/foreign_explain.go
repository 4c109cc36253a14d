package dataplane

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/gwagent/gwagent/dataplane/internal/foreign"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// foreignObstacles names the chains of other tables that may translate or drop a packet on the way that the verdict gives it.
func (r *Result) foreignObstacles(first ruleset.Packet, v *ruleset.Verdict, routes ruleset.Routes) (found []*problem.Problem) {
	_, isLocal := routes.Route(first.Destination.Addr())
	arriving := foreign.Packet{
		Packet: first.Packet, Family: spec.FamilyOf(first.Source.Addr()), In: foreignLink(r.machine, first.In),
		State: foreign.New, ToGateway: foreign.Known(isLocal), Translated: foreign.Known(false),
	}
	if !r.plan.Policy.Translates(first) {
		for _, e := range r.foreign.DNAT(arriving) {
			found = append(found, problem.Warning(problem.ForeignTranslation,
				"%s may send it to %s%s", e.Chain, listed(slices.Compact(e.DNAT)), r.verdictAfter(first, e.DNAT[0], routes)))
		}
	}
	if v.Denies() {
		return found
	}
	if v.Outcome == Allow && (v.Out != first.In || v.DNAT.IsValid()) {
		for _, chain := range r.foreign.Untracking(arriving) {
			found = append(found, problem.Warning(problem.ForeignNotrack, "%s exempts it from conntrack, without which it cannot pass", chain))
		}
	}

	routed := arriving
	routed.Out = foreignLink(r.machine, v.Out)
	if v.DNAT.IsValid() {
		routed.Destination = v.DNAT
		routed.ToGateway = foreign.Known(false)
		routed.Translated = foreign.Known(true)
	}
	found = append(found, dropObstacles(r.dropsAround(foreign.Prerouting, *nftables.ChainPriorityNATDest, arriving, routed))...)
	if v.Outcome == Local {
		return append(found, dropObstacles(r.foreign.Drops(foreign.Input, routed))...)
	}
	found = append(found, dropObstacles(r.foreign.Drops(foreign.Forward, routed))...)
	found = append(found, r.droppedReplies(routed)...)

	isExempt := v.Direction == spec.Egress && v.From.NAT.Exempt.Contains(routed.Destination.Addr())
	leaving := routed
	if v.SNAT.IsValid() {
		leaving.Source = netip.AddrPortFrom(v.SNAT, 0)
	}
	for _, e := range r.foreign.SNAT(routed) {
		if !v.SNAT.IsValid() && !isExempt || e.Chain.Priority <= ruleset.SNATPriority {
			found = append(found, problem.Warning(problem.ForeignTranslation, "%s may give it another source", e.Chain))
		}
	}
	return append(found, dropObstacles(r.dropsAround(foreign.Postrouting, *nftables.ChainPriorityNATSource, routed, leaving))...)
}

// droppedReplies names the chains that let a routed packet through, but not its replies.
func (r *Result) droppedReplies(routed foreign.Packet) (found []*problem.Problem) {
	reply := routed
	reply.State = foreign.Established
	reply.In, reply.Out = routed.Out, routed.In
	reply.Source, reply.Destination = routed.Destination, routed.Source
	reply.ICMPType, reply.ICMPCode = 0, 0
	blamed := r.foreign.Drops(foreign.Forward, routed)
	for _, e := range r.foreign.Drops(foreign.Forward, reply) {
		if e.MustDrop() && !slices.ContainsFunc(blamed, func(other foreign.Effect) bool { return other.Chain == e.Chain }) {
			found = append(found, problem.Warning(problem.ForeignDropPolicy, "%s drops its replies", e.Chain))
		}
	}
	return found
}

// dropsAround is Drops for a hook at which the kernel translates the packet, at the given priority.
func (r *Result) dropsAround(hook foreign.Hook, priority nftables.ChainPriority, before, after foreign.Packet) []foreign.Effect {
	isLate := func(e foreign.Effect) bool { return !e.Chain.IsNAT && e.Chain.Priority > priority }
	isEarly := func(e foreign.Effect) bool { return !isLate(e) }
	return append(slices.DeleteFunc(r.foreign.Drops(hook, before), isLate), slices.DeleteFunc(r.foreign.Drops(hook, after), isEarly)...)
}

func dropObstacles(effects []foreign.Effect) (found []*problem.Problem) {
	for _, e := range effects {
		verb := "may drop"
		if e.MustDrop() {
			verb = "drops"
		}
		found = append(found, problem.Warning(problem.ForeignDropPolicy, "%s %s it, at the %s hook", e.Chain, verb, e.Chain.HookName()))
	}
	return found
}

// verdictAfter ends a sentence with what the agent does to a packet that another table has translated.
func (r *Result) verdictAfter(first ruleset.Packet, target foreign.Target, routes ruleset.Routes) string {
	if !target.Addr.IsValid() {
		return ""
	}
	first.ForeignDNAT = target.Of(first.Destination.Port())
	v := r.plan.Policy.Judge(first, routes)
	if v.Denies() {
		return fmt.Sprintf("; the agent then drops it (%s)", v.Cause)
	}
	return "; the agent then lets it pass"
}
