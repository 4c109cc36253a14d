// Package provider is gwagent's Terraform provider. Each type of resource holds a part of a
// gateway's spec, and one implementation serves them all.
package provider

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"github.com/gwagent/gwagent/internal/mtls"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/attributes"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/gateway"
)

const (
	typePrefix     = "gwagent_"
	defaultTimeout = 5 * time.Minute
)

type gwagent struct{ version string }

// New returns the provider's constructor.
func New(version string) func() provider.Provider {
	return func() provider.Provider { return gwagent{version} }
}

func (p gwagent) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName = "gwagent"
	resp.Version = p.version
}

func (gwagent) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	optional := func(about string) schema.Attribute { return schema.StringAttribute{Optional: true, Description: about} }
	resp.Schema = schema.Schema{
		Description: "Manages gwagent gateways: their networks, reservations, forwards, NAT, firewall and DNS.",
		Attributes: map[string]schema.Attribute{
			"owner": schema.StringAttribute{
				Required:    true,
				Description: "Marks this workspace's resources on a gateway, so that no other overwrites them. Give each workspace its own.",
			},
			"tls_cert":        optional("The path of this client's certificate, in PEM. Only an endpoint that is a Unix socket needs none."),
			"tls_key":         optional("The path of its private key."),
			"tls_ca":          optional("The path of the CA of the agents' certificates."),
			"tls_server_name": optional("The name in the agents' certificates. Default: the host of each endpoint."),
			"timeout":         optional(`How long to wait for an agent that boots or fails over, and for a host that moves. Default: "5m".`),
		},
	}
}

func (gwagent) Configure(_ context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	r := &run{}
	resp.ResourceData = r
	resp.DataSourceData = r
	if !req.Config.Raw.IsFullyKnown() {
		return
	}
	config := attributes.ObjectOf(req.Config.Raw)

	var err error
	r.owner, err = ownerIn(config)
	if err != nil {
		resp.Diagnostics.AddAttributeError(path.Root("owner"), "Invalid owner", err.Error())
	}
	timeout, err := timeoutIn(config)
	if err != nil {
		resp.Diagnostics.AddAttributeError(path.Root("timeout"), "Invalid timeout", err.Error())
	}
	r.pool = gateway.NewPool(func() (*tls.Config, error) { return tlsIn(config) }, timeout)
}

func ownerIn(config attributes.Object) (string, error) {
	owner, err := spec.ParseClaimText(config.Text("owner"))
	if err == nil && owner == "" {
		return "", errors.New("it is empty")
	}
	return owner, err
}

func timeoutIn(config attributes.Object) (time.Duration, error) {
	if config.Text("timeout") == "" {
		return defaultTimeout, nil
	}
	timeout, err := spec.ParseDuration(config.Text("timeout"))
	if err == nil && timeout < time.Second {
		return 0, errors.New("the least is 1s")
	}
	return timeout, err
}

func tlsIn(config attributes.Object) (*tls.Config, error) {
	cert, key, ca := config.Text("tls_cert"), config.Text("tls_key"), config.Text("tls_ca")
	if cert == "" || key == "" || ca == "" {
		return nil, errors.New("the provider needs tls_cert, tls_key and tls_ca: the agent serves no plaintext TCP")
	}
	return mtls.Client(cert, key, ca, config.Text("tls_server_name"))
}

func (gwagent) Resources(context.Context) (all []func() resource.Resource) {
	for _, s := range shapes() {
		all = append(all, func() resource.Resource { return &managed{shape: s} })
	}
	return all
}

func (gwagent) DataSources(context.Context) []func() datasource.DataSource {
	return []func() datasource.DataSource{newStatus, newLeases}
}

// run is what the resources share during one plan or one apply.
type run struct {
	owner   string
	pool    *gateway.Pool // nil while the provider's configuration has unknown values
	planned sync.Map      // by placement, the instance whose plan has it
}

func (r *run) client(endpoint gateway.Endpoint) (*gateway.Client, error) {
	if r.pool == nil {
		return nil, fmt.Errorf("%w at %s: the provider's settings are not known until the apply", gateway.ErrUnreachable, endpoint)
	}
	return r.pool.Client(endpoint)
}

func (r *run) snapshot(ctx context.Context, endpoint gateway.Endpoint) (*gateway.Snapshot, error) {
	client, err := r.client(endpoint)
	if err != nil {
		return nil, err
	}
	return client.Snapshot(ctx)
}
