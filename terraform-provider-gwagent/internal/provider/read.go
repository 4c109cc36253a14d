package provider

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/attributes"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/gateway"
)

func (r *managed) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	state := attributes.ObjectOf(req.State.Raw)
	m := recall(ctx, req.Private, &resp.Diagnostics)
	snapshot, err := r.snapshot(ctx, r.endpointOf(state))
	if errors.Is(err, gateway.ErrUnreachable) && !m.IsImported { // an error would block the plan that replaces a dead VM
		resp.Diagnostics.AddWarning("Cannot refresh", err.Error()+"\n\nIts resources are planned to be written again.")
		return
	}
	if err != nil {
		resp.Diagnostics.AddError("Cannot read the gateway", err.Error())
		return
	}

	known := r.partOf(state)
	seen := r.look(snapshot, known, m)
	if proto.Size(seen) == 0 {
		if snapshot.StoreID != state.Text("store_id") && !m.IsImported {
			return // the VM has been replaced, and only the state still knows the pins
		}
		warnOfTakeover(snapshot, known, resp)
		resp.State.RemoveResource(ctx)
		return
	}

	m = r.remembering(m, snapshot, seen)
	m.keep(ctx, resp.Private, &resp.Diagnostics)
	r.encode(seen, state)
	r.setComputed(state, snapshot.StoreID, m)
	resp.State.Raw = state.Value()
}

// look returns the part of a gateway that an instance manages. It has the order and the spelling of the known part, as far as those are true.
func (s shape) look(snapshot *gateway.Snapshot, known *pb.Spec, m memory) *pb.Spec {
	seen := &pb.Spec{}
	isKnown := map[spec.ID]bool{}
	for id, message := range spec.ResourcesIn(known) {
		isKnown[id] = true
		found := snapshot.Resources[id]
		// Owners can share a section, such as the uplink, so it is read whoever has claimed it.
		switch {
		case found == nil || id.Kind.IsList() && !m.mayManage(id, snapshot.Claims[id]):
		case !m.IsImported && snapshot.Has(id, message):
			id.Kind.AddTo(seen, message)
		default:
			id.Kind.AddTo(seen, found)
		}
	}
	if s.isEntry || !s.takesUnclaimed && !m.IsImported {
		return seen
	}
	for id, found := range spec.ResourcesIn(snapshot.Spec) {
		if !isKnown[id] && slices.Contains(s.kinds, id.Kind) && m.mayManage(id, snapshot.Claims[id]) {
			id.Kind.AddTo(seen, found)
		}
	}
	return seen
}

// remembering returns an instance's memory after a refresh.
func (r *managed) remembering(m memory, snapshot *gateway.Snapshot, seen *pb.Spec) memory {
	next := memory{UID: m.UID, Found: spec.Claims{}, Addresses: map[spec.ID]gateway.Addresses{}}
	maps.Copy(next.Addresses, m.Addresses) // of a reservation that has gone missing, too
	for id := range spec.ResourcesIn(seen) {
		claim := snapshot.Claims[id]
		if claim != r.claimOf(m) && m.mayManage(id, claim) {
			next.Found[id] = claim
		}
		if id.Kind == spec.KindReservation {
			next.Addresses[id] = snapshot.Addresses[id]
		}
	}
	return next
}

func (r *managed) claimOf(m memory) spec.Claim { return spec.Claim{Owner: r.owner, UID: m.UID} }

func warnOfTakeover(snapshot *gateway.Snapshot, known *pb.Spec, resp *resource.ReadResponse) {
	for id := range spec.ResourcesIn(known) {
		if claim, isClaimed := snapshot.Claims[id]; isClaimed {
			resp.Diagnostics.AddWarning("Taken over", fmt.Sprintf("%s now belongs to another resource, of the owner %q, and has left this state.", id, claim.Owner))
		}
	}
}

func (s shape) setComputed(state attributes.Object, storeID string, m memory) {
	state.SetText("id", s.idOf(state))
	state.SetText("store_id", storeID)
	if s.isReservation() {
		addresses := m.Addresses[reservationIn(state)]
		state.SetText("effective_ip", textOf(addresses.IP))
		state.SetText("effective_ipv6", textOf(addresses.IPv6))
	}
}

func reservationIn(state attributes.Object) spec.ID { return reservationNamed(state.Text("name")) }

func reservationNamed(name string) spec.ID {
	return spec.IDOf(spec.KindReservation, &pb.Reservation{Name: name})
}

func textOf(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}
