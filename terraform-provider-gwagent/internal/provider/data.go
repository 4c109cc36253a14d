package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/attributes"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/gateway"
)

// report is a data source: the answer to one question, asked anew at each read.
type report struct {
	name, about string
	attributes  map[string]schema.Attribute
	ask         func(context.Context, *gateway.Client, attributes.Object) (proto.Message, error)
	*run
}

var _ datasource.DataSourceWithConfigure = &report{}

func newStatus() datasource.DataSource {
	status := (&pb.Status{}).ProtoReflect().Descriptor()
	return &report{
		name: "status", about: attributes.Comment(status), attributes: attributes.Outputs(status),
		ask: func(ctx context.Context, client *gateway.Client, _ attributes.Object) (proto.Message, error) {
			return client.Status(ctx)
		},
	}
}

func newLeases() datasource.DataSource {
	lease := schema.NestedAttributeObject{Attributes: attributes.Outputs((&pb.Lease{}).ProtoReflect().Descriptor())}
	return &report{
		name: "leases", about: "The addresses that hosts hold. Each filter that is given must match.",
		attributes: map[string]schema.Attribute{
			"network":     schema.StringAttribute{Optional: true, Description: "Only leases of this network."},
			"mac":         schema.StringAttribute{Optional: true, Description: "Only leases of this host."},
			"ip":          schema.StringAttribute{Optional: true, Description: "Only leases within this address or CIDR."},
			"moving_only": schema.BoolAttribute{Optional: true, Description: "Only leases whose host has to move."},
			"leases":      schema.ListNestedAttribute{Computed: true, Description: "The leases, in address order.", NestedObject: lease},
		},
		ask: func(ctx context.Context, client *gateway.Client, config attributes.Object) (proto.Message, error) {
			filter := &pb.ListLeasesRequest{}
			config.Decode(filter)
			return client.Leases(ctx, filter)
		},
	}
}

func (r *report) Metadata(_ context.Context, _ datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = typePrefix + r.name
}

func (r *report) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	resp.Schema = schema.Schema{Description: r.about, Attributes: r.attributes}
	resp.Schema.Attributes["gateway"] = schema.StringAttribute{Required: true, Description: aboutGateway}
}

func (r *report) Configure(_ context.Context, req datasource.ConfigureRequest, _ *datasource.ConfigureResponse) {
	r.run, _ = req.ProviderData.(*run) // validation comes before there is one
}

func (r *report) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	state := attributes.ObjectOf(req.Config.Raw)
	client, err := r.client(gateway.Endpoint(state.Text("gateway")))
	var answer proto.Message
	if err == nil {
		answer, err = r.ask(ctx, client, state)
	}
	if err != nil {
		resp.Diagnostics.AddError("Cannot read the gateway", err.Error())
		return
	}
	state.Report(answer)
	resp.State.Raw = state.Value()
}
