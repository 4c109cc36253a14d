package provider

import (
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/attributes"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/gateway"
)

// A shape says which part of a spec a type of resource holds, and where.
type shape struct {
	name  string
	about string
	kinds []spec.Kind
	// isEntry is set if it is one entry of a list, whose fields are its attributes. Otherwise its attributes are the spec's fields.
	isEntry bool
	// takesUnclaimed is set if whatever nobody has claimed counts as its own drift.
	takesUnclaimed bool
}

func shapes() []shape {
	all := slices.Collect(spec.Kinds())
	shapes := []shape{
		{
			name: "gateway", kinds: slices.DeleteFunc(slices.Clone(all), spec.Kind.IsList),
			about: "A gateway's uplink and settings. A section that is left out is left alone. Destroying it clears its sections, but for the uplink.",
		},
		{
			name: "config", kinds: all, takesUnclaimed: true,
			about: "A gateway's whole spec, of which each change is one write. Use it in place of gwagent_gateway, for changes that must be atomic.",
		},
	}
	for _, kind := range all {
		if kind.IsList() {
			about := attributes.Comment(kind.Field().Message())
			shapes = append(shapes, shape{name: strings.TrimSuffix(kind.String(), "s"), about: about, kinds: []spec.Kind{kind}, isEntry: true})
		}
	}
	return shapes
}

func (s shape) isReservation() bool { return s.isEntry && s.kinds[0] == spec.KindReservation }

// endpointAttribute names the attribute that says where the gateway is. A gateway's id is its endpoint.
func (s shape) endpointAttribute() string {
	if s.isEntry {
		return "gateway"
	}
	return "endpoint"
}

func (s shape) endpointOf(o attributes.Object) gateway.Endpoint {
	return gateway.Endpoint(o.Text(s.endpointAttribute()))
}

// idOf also gives what import takes.
func (s shape) idOf(o attributes.Object) string {
	if s.isEntry {
		return o.Text("gateway") + "/" + o.Text("name")
	}
	return o.Text("endpoint")
}

const (
	aboutEndpoint = "Where the agent answers: `host:port` or `unix:///path`. For a pair, its floating address, or both VMs' own with a comma between."
	aboutGateway  = "The `id` of a `gwagent_gateway` or `gwagent_config`, which is its endpoint."
)

// specAttributes are those that are fields of the spec.
func (s shape) specAttributes() map[string]schema.Attribute {
	if s.isEntry {
		return attributes.Inputs(s.kinds[0].Field().Message())
	}
	sections := map[string]schema.Attribute{}
	for _, kind := range s.kinds {
		sections[kind.String()] = attributes.Input(kind.Field())
	}
	return sections
}

// ownAttributes are those that only Terraform has.
func (s shape) ownAttributes() map[string]schema.Attribute {
	computed := func(about string) schema.Attribute { return schema.StringAttribute{Computed: true, Description: about} }
	own := map[string]schema.Attribute{
		"adopt":    schema.BoolAttribute{Optional: true, Description: "Take over what the gateway already has under the same name, whoever made it."},
		"store_id": computed("The store that holds it. A replaced VM has another."),
	}
	if s.isEntry {
		own["gateway"] = schema.StringAttribute{Required: true, Description: aboutGateway}
		own["id"] = computed("The gateway, a slash and the name.")
	} else {
		own["endpoint"] = schema.StringAttribute{Required: true, Description: aboutEndpoint}
		own["id"] = computed("The endpoint, for the `gateway` of other resources.")
	}
	if s.isReservation() {
		own["wait_for_host"] = schema.BoolAttribute{
			Optional:    true,
			Description: "Wait until the host holds no other address. After the provider's `timeout`, go on with a warning.",
		}
		own["effective_ip"] = computed("The reserved IPv4 address: declared or pinned.")
		own["effective_ipv6"] = computed("The reserved IPv6 address, if the network has a prefix.")
	}
	return own
}

// decode returns the part of a spec that an object holds.
func (s shape) decode(o attributes.Object) (*pb.Spec, attributes.Findings) {
	part := &pb.Spec{}
	if !s.isEntry {
		return part, o.Decode(part)
	}
	entry := s.kinds[0].NewMessage()
	s.kinds[0].AddTo(part, entry)
	return part, o.Decode(entry)
}

// partOf is decode for an object that has passed validation.
func (s shape) partOf(o attributes.Object) *pb.Spec {
	part, _ := s.decode(o)
	return part
}

// encode is the reverse of decode.
func (s shape) encode(part *pb.Spec, into attributes.Object) {
	if !s.isEntry {
		into.Refresh(part)
		return
	}
	for _, entry := range spec.ResourcesIn(part) {
		into.Refresh(entry)
	}
}
