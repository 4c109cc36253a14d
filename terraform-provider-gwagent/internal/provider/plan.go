package provider

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/attributes"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/gateway"
)

// ValidateConfig needs no agent, which may not exist yet. Terraform calls it again when unknown values become known.
func (r *managed) ValidateConfig(_ context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse) {
	config := attributes.ObjectOf(req.Config.Raw)
	if err := r.endpointOf(config).Check(); err != nil && config.IsKnown(r.endpointAttribute()) {
		resp.Diagnostics.AddAttributeError(path.Root(r.endpointAttribute()), "Invalid endpoint", err.Error())
	}
	part, findings := r.decode(config)
	if findings.Diagnostics.HasError() {
		resp.Diagnostics.Append(findings.Diagnostics...)
		return
	}
	check := spec.CheckPart
	if findings.HasUnknown {
		check = spec.CheckValues
	}
	for _, v := range check(part).Proto().GetViolations() {
		resp.Diagnostics.Append(r.diagnose(part, v, "Invalid value", ""))
	}
}

func (r *managed) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	if req.Plan.Raw.IsNull() {
		return // it is destroyed
	}
	plan := attributes.ObjectOf(req.Plan.Raw)
	m := recall(ctx, req.Private, &resp.Diagnostics)
	m.keep(ctx, resp.Private, &resp.Diagnostics) // a replacement is planned twice, and must not pass for a duplicate
	resp.Diagnostics.Append(r.checkUnique(plan, m)...)

	if req.Plan.Raw.Equal(req.State.Raw) && r.isInPlace(ctx, plan, &resp.Diagnostics) {
		return
	}
	plan.SetUnknown("store_id")
	r.predictID(plan, req.State.Raw.IsNull())
	if r.isReservation() {
		predictAddresses(plan)
	}
	resp.Plan.Raw = plan.Value()
}

// isInPlace reports whether a resource with no change is on the VM that it was written to. The refresh keeps one that is not.
// It may also have asked the former VM: an endpoint that was unknown in the plan can turn out to be the same as before.
func (r *managed) isInPlace(ctx context.Context, state attributes.Object, diags *diag.Diagnostics) bool {
	snapshot, err := r.snapshot(ctx, r.endpointOf(state))
	if err != nil && !errors.Is(err, gateway.ErrUnreachable) {
		diags.AddError("Cannot read the gateway", err.Error())
	}
	return err == nil && snapshot.StoreID == state.Text("store_id")
}

// predictID leaves that of a new gateway unknown, so that whatever refers to it waits for it.
func (r *managed) predictID(plan attributes.Object, isNew bool) {
	isKnown := plan.IsKnown(r.endpointAttribute()) && !isNew
	if r.isEntry {
		isKnown = plan.IsKnown("gateway") && plan.IsKnown("name")
	}
	if isKnown {
		plan.SetText("id", r.idOf(plan))
	} else {
		plan.SetUnknown("id")
	}
}

// predictAddresses predicts only declared ones. A pin may yield to another resource of the same apply.
func predictAddresses(plan attributes.Object) {
	for declared, effective := range map[string]string{"ip": "effective_ip", "ipv6": "effective_ipv6"} {
		if addr, err := spec.ParseAddr(plan.Text(declared)); err == nil {
			plan.SetText(effective, addr.String())
		} else {
			plan.SetUnknown(effective)
		}
	}
}

// A placement is one resource of one gateway.
type placement struct {
	endpoint gateway.Endpoint
	id       spec.ID
}

// checkUnique refuses a second instance with the same name. Having the same owner, it would take the first one's place.
func (r *managed) checkUnique(plan attributes.Object, m memory) (diags diag.Diagnostics) {
	if !plan.IsKnown(r.endpointAttribute()) {
		return nil
	}
	part := r.partOf(plan)
	touched := maps.Collect(spec.ResourcesIn(part))
	for id, claim := range m.Found {
		if r.takesUnclaimed && claim == (spec.Claim{}) {
			touched[id] = nil // which it is about to claim or to remove
		}
	}
	for id := range touched {
		isUnknown := id.Kind.IsList() && (id.Key == "" || id.Key == spec.Undecided)
		if isUnknown {
			continue
		}
		firstUID, _ := r.planned.LoadOrStore(placement{r.endpointOf(plan), id}, m.UID)
		if firstUID != m.UID {
			v := &pb.Violation{Path: id.String(), Message: fmt.Sprintf("another resource of this configuration has it too, on the gateway %s", r.endpointOf(plan))}
			diags.Append(r.diagnose(part, v, "Declared twice", "A gwagent_config also has all that nobody has claimed."))
		}
	}
	return diags
}
