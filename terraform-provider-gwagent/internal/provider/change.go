package provider

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/gateway"
)

// writer decides what an instance sends, and under which claims.
type writer struct {
	memory
	claim  spec.Claim
	adopts bool
	// gateway is needed only for sections. They cannot be deleted, so the agent's rules for claims are not enough for them.
	gateway *gateway.Snapshot
}

// change leads from one part to another.
func (w writer) change(former, wanted *pb.Spec) (change gateway.Change) {
	isWanted := map[spec.ID]bool{}
	for id, message := range spec.ResourcesIn(wanted) {
		isWanted[id] = true
		adopts := w.mayAdopt(id, message)
		if !adopts && w.isShared(id, message) {
			continue
		}
		target := gateway.Target{ID: id, Claim: w.claim, Adopts: adopts}
		change.Upserts = append(change.Upserts, gateway.Upsert{Target: target, Message: message})
		change.Pins = append(change.Pins, w.preferredPins(id)...)
	}
	for id := range spec.ResourcesIn(former) {
		if !isWanted[id] && w.mayRemove(id) {
			change.Removals = append(change.Removals, w.removal(id))
		}
	}
	return change
}

// destruction leaves the sections that are another owner's, with whom a successor may be sharing them.
func (w writer) destruction(part *pb.Spec) []gateway.Target {
	return slices.DeleteFunc(w.change(part, nil).Removals, func(t gateway.Target) bool {
		return !t.ID.Kind.IsList() && w.isAnothers(t.ID)
	})
}

func (w writer) isAnothers(id spec.ID) bool {
	owner := w.gateway.Claims[id].Owner
	return owner != "" && owner != w.claim.Owner
}

// isShared reports whether another owner has a section just as this one wants it.
func (w writer) isShared(id spec.ID, message proto.Message) bool {
	return !id.Kind.IsList() && w.isAnothers(id) && w.gateway.Has(id, message)
}

// mayAdopt takes an unclaimed section only if that loses nothing.
func (w writer) mayAdopt(id spec.ID, message proto.Message) bool {
	found, isFound := w.Found[id]
	if w.adopts || id.Kind.IsList() {
		return w.adopts || isFound
	}
	claim := w.gateway.Claims[id]
	losesNothing := proto.Size(w.gateway.Resources[id]) == 0 || w.gateway.Has(id, message)
	return isFound && found == claim || claim == spec.Claim{} && losesNothing
}

func (w writer) mayRemove(id spec.ID) bool {
	if id.Kind.IsList() {
		return true // the agent goes by the claim
	}
	return id.Kind != spec.KindUplink && w.gateway.Resources[id] != nil && w.mayManage(id, w.gateway.Claims[id])
}

// removal names the claim that an entry was last seen with, so that it does nothing to a successor.
func (w writer) removal(id spec.ID) gateway.Target {
	found, isFound := w.Found[id]
	switch {
	case !id.Kind.IsList():
		return gateway.Target{ID: id, Claim: gateway.Released, Adopts: true}
	case !isFound:
		return gateway.Target{ID: id, Claim: w.claim}
	case found == spec.Claim{}:
		return gateway.Target{ID: id, Claim: w.claim, Adopts: true}
	default:
		return gateway.Target{ID: id, Claim: found}
	}
}

// strays returns what the gateway has besides a whole spec, and nobody has claimed.
func (w writer) strays(whole *pb.Spec) (strays []gateway.Target) {
	wanted := maps.Collect(spec.ResourcesIn(whole))
	for id, message := range spec.ResourcesIn(w.gateway.Spec) {
		if wanted[id] == nil && w.gateway.Claims[id] == (spec.Claim{}) && proto.Size(message) > 0 {
			strays = append(strays, gateway.Target{ID: id, Claim: gateway.Released, Adopts: true})
		}
	}
	return strays
}
