package provider

import (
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

// change leads from one part to another. Either may be nil.
func (w writer) change(former, wanted *pb.Spec) (change gateway.Change) {
	isWanted := map[spec.ID]bool{}
	for id, message := range spec.ResourcesIn(wanted) {
		isWanted[id] = true
		if w.isShared(id, message) {
			continue
		}
		target := gateway.Target{ID: id, Claim: w.claim, Adopts: w.mayAdopt(id)}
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

// isShared reports whether another owner has a section just as this one wants it.
func (w writer) isShared(id spec.ID, message proto.Message) bool {
	return !id.Kind.IsList() && !w.mayAdopt(id) && w.gateway.Claims[id].Owner != w.claim.Owner && w.gateway.Has(id, message)
}

func (w writer) mayAdopt(id spec.ID) bool {
	if id.Kind.IsList() {
		_, isFound := w.Found[id]
		return w.adopts || isFound
	}
	return w.adopts || w.mayManage(id, w.gateway.Claims[id]) || proto.Size(w.gateway.Resources[id]) == 0
}

func (w writer) mayRemove(id spec.ID) bool {
	if id.Kind.IsList() {
		return true // the agent goes by the claim
	}
	return id.Kind != spec.KindUplink && proto.Size(w.gateway.Resources[id]) > 0 && w.mayManage(id, w.gateway.Claims[id])
}

// removal names the claim that the resource was last seen with, so that it does nothing to a successor.
func (w writer) removal(id spec.ID) gateway.Target {
	found, isFound := w.Found[id]
	switch {
	case !id.Kind.IsList() || isFound && found == spec.Claim{}:
		return gateway.Target{ID: id, Claim: w.claim, Adopts: true}
	case isFound:
		return gateway.Target{ID: id, Claim: found}
	default:
		return gateway.Target{ID: id, Claim: w.claim}
	}
}
