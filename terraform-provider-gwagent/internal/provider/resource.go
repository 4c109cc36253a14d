package provider

import (
	"context"
	"maps"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/attributes"
)

// managed is a type of resource. plan.go, read.go and write.go have the rest of its methods.
type managed struct {
	shape
	*run
}

// The framework finds these by type assertion, and would pass over a misspelt method.
var _ interface {
	resource.ResourceWithConfigure
	resource.ResourceWithImportState
	resource.ResourceWithModifyPlan
	resource.ResourceWithValidateConfig
} = &managed{}

func (r *managed) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = typePrefix + r.name
}

func (r *managed) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{Description: r.about, Attributes: r.specAttributes()}
	maps.Copy(resp.Schema.Attributes, r.ownAttributes())
}

func (r *managed) Configure(_ context.Context, req resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	r.run, _ = req.ProviderData.(*run) // validation comes before there is one
}

func (r *managed) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	state := attributes.ObjectOf(resp.State.Raw)
	state.SetText(r.endpointAttribute(), req.ID)
	if slash := strings.LastIndexByte(req.ID, '/'); r.isEntry && slash >= 0 {
		state.SetText("gateway", req.ID[:slash])
		state.SetText("name", req.ID[slash+1:])
	}
	if r.endpointOf(state).Check() != nil || r.idOf(state) != req.ID {
		resp.Diagnostics.AddError("Invalid import id",
			"A gateway or a config is imported by its endpoint, such as 203.0.113.10:7443. Any other resource adds its name: 203.0.113.10:7443/ssh.")
		return
	}
	resp.State.Raw = state.Value()

	m := recall(ctx, resp.Private, &resp.Diagnostics)
	m.IsImported = true
	m.keep(ctx, resp.Private, &resp.Diagnostics)
}
