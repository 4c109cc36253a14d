package provider

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/attributes"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/gateway"
)

func (r *managed) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	state := attributes.ObjectOf(req.Plan.Raw)
	m := recall(ctx, resp.Private, &resp.Diagnostics) // which is empty, and so gives a new uid
	isStored := r.put(ctx, nil, state, &m, &resp.Diagnostics)
	if isStored {
		m.keep(ctx, resp.Private, &resp.Diagnostics)
		resp.State.Raw = state.Value()
	}
}

func (r *managed) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	former := attributes.ObjectOf(req.State.Raw)
	state := attributes.ObjectOf(req.Plan.Raw)
	formerMemory := recall(ctx, req.Private, &resp.Diagnostics)

	m := formerMemory
	hasMoved := r.endpointOf(state) != r.endpointOf(former)
	if hasMoved {
		m.Found = nil // they may be another gateway's
	}
	isStored := r.put(ctx, r.partOf(former), state, &m, &resp.Diagnostics)
	if !isStored {
		return
	}
	m.keep(ctx, resp.Private, &resp.Diagnostics)
	resp.State.Raw = state.Value()

	if hasMoved && state.Text("store_id") != former.Text("store_id") {
		if err := r.leave(ctx, former, formerMemory); err != nil {
			resp.Diagnostics.AddWarning("Not removed from the former gateway", fmt.Sprintf("If %s still runs, it still has this resource: %v", r.endpointOf(former), err))
		}
	}
}

func (r *managed) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	state := attributes.ObjectOf(req.State.Raw)
	m := recall(ctx, req.Private, &resp.Diagnostics)
	err := r.remove(ctx, state, m, gateway.Change{})
	if errors.Is(err, gateway.ErrUnreachable) {
		err = fmt.Errorf(`%w. If its VM is gone for good, take its resources out of the state with "state rm"`, err)
	}
	if err != nil {
		resp.Diagnostics.Append(r.diagnoseWrite(nil, err)...)
	}
}

// put writes a plan in place of the former part, which may be nil. If it succeeds, it has made the plan a state.
func (r *managed) put(ctx context.Context, former *pb.Spec, plan attributes.Object, m *memory, diags *diag.Diagnostics) (ok bool) {
	wanted := r.partOf(plan)
	client, outcome, err := r.write(ctx, former, plan, *m)
	if err != nil {
		diags.Append(r.diagnoseWrite(wanted, err)...)
		return false
	}
	for _, w := range outcome.Warnings {
		diags.AddWarning("The gateway reports "+w.GetReason(), w.GetMessage())
	}
	if former == nil && r.isEntry && outcome.Overwrote && !plan.IsTrue("adopt") {
		diags.AddWarning("Replaced a resource of the same owner", r.idOf(plan)+" was already there, with other values. That is in order after a "+
			"replacement, a new label or an interrupted apply. If another resource still declares that name, the next plan fails.")
	}
	m.Found = nil
	m.Addresses = addressesIn(outcome.Status, wanted)
	r.setComputed(plan, outcome.Status.GetStoreId(), *m)

	if plan.IsTrue("wait_for_host") {
		// An error would taint the reservation, and replacing that would not help its host.
		if err := awaitHost(ctx, client, reservationIn(plan)); err != nil {
			diags.AddWarning("The host has not moved", err.Error())
		}
	}
	return true
}

func (r *managed) write(ctx context.Context, former *pb.Spec, plan attributes.Object, m memory) (*gateway.Client, gateway.Outcome, error) {
	client, err := r.client(r.endpointOf(plan))
	if err != nil {
		return nil, gateway.Outcome{}, err
	}
	wanted := r.partOf(plan)
	w := writer{memory: m, claim: r.claimOf(m), adopts: plan.IsTrue("adopt")}
	if !r.isEntry {
		w.gateway, err = client.Configure(ctx, wanted.GetUplink())
	}
	if err != nil {
		return nil, gateway.Outcome{}, err
	}
	change := w.change(former, wanted)
	if r.takesUnclaimed && former == nil { // no plan has shown their removal
		change.Removals = w.strays(wanted)
		if len(change.Removals) > 0 && !w.adopts {
			return nil, gateway.Outcome{}, fmt.Errorf("it has %d resources that this spec lacks and nobody has claimed, such as %s; "+
				"import the config to see them in a plan, or set adopt = true to remove them", len(change.Removals), change.Removals[0].ID)
		}
	}
	outcome, err := client.Write(ctx, change)
	return client, outcome, err
}

func (r *managed) remove(ctx context.Context, state attributes.Object, m memory, change gateway.Change) error {
	part := r.partOf(state)
	if proto.Equal(part, &pb.Spec{Uplink: part.GetUplink()}) {
		return nil // the uplink is never removed, so a VM that has gone is no obstacle
	}
	client, err := r.client(r.endpointOf(state))
	if err != nil {
		return err
	}
	w := writer{memory: m, claim: r.claimOf(m)}
	if !r.isEntry {
		w.gateway, err = client.Fetch(ctx)
	}
	if err != nil {
		return err
	}
	change.Removals = w.destruction(part)
	_, err = client.Write(ctx, change)
	return err
}

// leave removes a resource from the gateway that it has moved from, which has most often been replaced and is gone.
func (r *managed) leave(ctx context.Context, former attributes.Object, m memory) error {
	snapshot, err := r.snapshot(ctx, r.endpointOf(former))
	if err != nil || snapshot.StoreID != former.Text("store_id") {
		return err
	}
	// What uses it moves only afterwards, so waiting would not help.
	return r.remove(ctx, former, m, gateway.Change{Impatient: true})
}

func addressesIn(status *pb.Status, part *pb.Spec) map[spec.ID]gateway.Addresses {
	all := map[spec.ID]gateway.Addresses{}
	for _, r := range status.GetReservations() {
		all[reservationNamed(r.GetName())] = gateway.AddressesOf(r.GetEffectiveIp(), r.GetEffectiveIpv6())
	}
	own := map[spec.ID]gateway.Addresses{}
	for _, r := range part.GetReservations() {
		id := reservationNamed(r.GetName())
		own[id] = all[id]
	}
	return own
}

func awaitHost(ctx context.Context, client *gateway.Client, id spec.ID) error {
	var last *pb.ReservationStatus
	err := client.Await(ctx, func(status *pb.Status) bool {
		i := slices.IndexFunc(status.GetReservations(), func(r *pb.ReservationStatus) bool { return reservationNamed(r.GetName()) == id })
		if i >= 0 {
			last = status.GetReservations()[i]
		}
		return last.GetState() == pb.State_STATE_APPLIED
	})
	if err != nil && last != nil {
		return fmt.Errorf("%w; %s: %s (%s)", err, id, last.GetMessage(), last.GetReason())
	}
	return err
}
