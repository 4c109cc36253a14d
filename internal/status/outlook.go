package status

import (
	"fmt"
	"slices"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file says what a write does beyond its changes. The view after it may be a real one, or a preview.

// maxOutlook bounds each list, but for a last entry that counts the rest.
const maxOutlook = 100

// Effects lists what happens to pins, hosts and flows. before must be from before the write.
func Effects(before, after View, delta *spec.Delta) []*pb.Effect {
	effects := slices.Concat(pinEffects(delta), moveEffects(before, delta))
	add := func(reason problem.Reason, count int, what string) {
		if count > 0 {
			effects = append(effects, &pb.Effect{Reason: string(reason), Message: fmt.Sprintf("live flows %s: %d", what, count)})
		}
	}
	add(problem.FlowsCut, after.Kernel.Flows.Cut, "that are cut")
	add(problem.FlowsReset, after.Kernel.Flows.Reset, "that are translated anew, which ends a TCP connection")
	return effects
}

// pinEffects leaves out a first pin, and one that the write itself replaces with a declared address.
func pinEffects(delta *spec.Delta) (effects []*pb.Effect) {
	total := 0
	for old, next := range spec.EditsOf[*spec.Reservation](delta) {
		if old == nil || next == nil {
			continue
		}
		for _, family := range next.Network.Families() {
			from, to := delta.Old.Address(old, family), delta.New.Pinned(next.Pin(family))
			if !from.IsValid() || !to.IsValid() || from == to {
				continue
			}
			total++
			message := fmt.Sprintf("its address changes from %s to %s", from, to)
			if taker := delta.New.ReservationAt(from); taker != nil {
				message += ", since " + taker.Path() + " takes the first"
			}
			if total <= maxOutlook {
				effects = append(effects, &pb.Effect{Reason: string(problem.PinChanges), Path: next.Path(), Message: message})
			}
		}
	}
	return withRest(effects, total)
}

func moveEffects(before View, delta *spec.Delta) (effects []*pb.Effect) {
	displaced := before.Hosts.DisplacedBy(delta)
	for _, d := range displaced[:min(len(displaced), maxOutlook)] {
		effect := &pb.Effect{Reason: string(problem.HostMoves), Message: fmt.Sprintf("the host %s has to leave %s", d.MAC, d.From)}
		if d.Reservation != nil {
			effect.Path = d.Reservation.Path()
			effect.Message = fmt.Sprintf("its host moves from %s to %s", d.From, d.To)
		}
		effects = append(effects, effect)
	}
	return withRest(effects, len(displaced))
}

func withRest(listed []*pb.Effect, total int) []*pb.Effect {
	if total == len(listed) {
		return listed
	}
	return append(listed, &pb.Effect{Reason: listed[0].GetReason(), Message: fmt.Sprintf("and %d more like it", total-len(listed))})
}

// NewWarnings lists the warnings that a write brings, why any resource has failed, and why a link or a written translation is pending.
func NewWarnings(before, after View, written []spec.Resource) []*pb.Warning {
	found := after.begin(Reading{}).specWarnings()
	if before.Gateway != nil {
		known := map[problem.Problem]bool{}
		for _, p := range before.begin(Reading{}).specWarnings() {
			known[*p] = true
		}
		found = slices.DeleteFunc(found, func(p *problem.Problem) bool { return known[*p] })
	}

	seen := map[spec.Resource]bool{}
	note := func(r spec.Resource, p *problem.Problem) {
		if p != nil && !seen[r] && len(found) <= maxOutlook {
			seen[r] = true
			found = append(found, problem.Warning(p.Reason, "%s: %s", r.Info().Path(), p.Message))
		}
	}
	note(after.Gateway.Uplink(), after.Kernel.Uplink.Problem)
	for _, n := range after.Gateway.Networks() {
		note(n, after.NetworkProblem(n))
	}
	for r, p := range after.Kernel.Failed() {
		note(r, p)
	}
	for _, r := range written {
		switch r := r.(type) {
		case *spec.Forward:
			note(r, after.Kernel.Forward(r).Problem)
		case *spec.StaticNAT:
			note(r, after.Kernel.StaticNAT(r).Problem)
		}
	}
	return warnings(found[:min(len(found), maxOutlook)])
}
