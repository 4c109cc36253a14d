package provider

import (
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/attributes"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/gateway"
)

func TestARefreshKeepsWhatAMessageCannotTellFromNull(t *testing.T) {
	s := shapeNamed("network")
	part := fromYAML(t, "networks: [{name: app, domain: x, masquerade: true, nat: {max_connections_per_host: 1, addresses: [a]}, dhcp: {push_hostname: true}}]")
	root := tftypes.NewAttributePath()
	config := objectOf(t, s, part).Value()
	config = replaced(t, config, root.WithAttributeName("domain"), "")
	config = replaced(t, config, root.WithAttributeName("masquerade"), false)
	config = replaced(t, config, root.WithAttributeName("nat").WithAttributeName("max_connections_per_host"), 0)
	config = replaced(t, config, root.WithAttributeName("nat").WithAttributeName("addresses"), []tftypes.Value{})
	config = replaced(t, config, root.WithAttributeName("dhcp").WithAttributeName("push_hostname"), false)

	for text, isSame := range map[string]bool{
		"networks: [{name: app, masquerade: false}]":          true,
		"networks: [{name: app, masquerade: false, dns: {}}]": true,
		"networks: [{name: app}]":                             false, // which means true
	} {
		state := attributes.ObjectOf(config)
		s.encode(fromYAML(t, text), state)
		if state.Value().Equal(config) != isSame {
			t.Errorf("after reading %s, the state is %v", text, state.Value())
		}
	}
}

func TestWhatAnInstanceSeesOfAGateway(t *testing.T) {
	const (
		base   = "uplink: {interface: wan0}\nnetworks: [{name: app, interface: lan0, subnet: 10.77.0.0/24}]\n"
		ours   = "{name: ours, public_port: 1, private_ip: 10.77.0.20}"
		theirs = "{name: theirs, public_port: 2, private_ip: 10.77.0.20}"
		free   = "{name: free, public_port: 3, private_ip: 10.77.0.20}"
	)
	forwards := func(list string) string { return "forwards: [" + list + "]" }
	snapshot := gateway.NewSnapshot(&pb.GetSpecResponse{
		Spec:   fromYAML(t, base+"nat: {max_flows: 5000}\n"+forwards(free+","+theirs+","+ours)),
		Claims: []*pb.Claim{{Path: "forwards[ours]", Owner: "prod", Uid: "1"}, {Path: "forwards[theirs]", Owner: "prod", Uid: "2"}},
	}, nil)
	const respelled = "{name: Ours, protocol: both, public_port: 1-1, private_ip: 10.77.0.20}"
	importedTheirs := spec.Claims{{Kind: spec.KindForward, Key: "theirs"}: {Owner: "prod", UID: "2"}}

	for _, c := range []struct {
		name, shape, known string
		memory             memory
		want               string
	}{
		{"another spelling", "forward", forwards(respelled), memory{}, forwards(respelled)},
		{"drift", "forward", forwards("{name: ours, public_port: 9, private_ip: 10.77.0.20}"), memory{}, forwards(ours)},
		{"another uid's", "forward", forwards(theirs), memory{}, "{}"},
		{"an import", "forward", forwards("{name: theirs}"), memory{IsImported: true}, forwards(theirs)},
		{"after an import", "forward", forwards(theirs), memory{Found: importedTheirs}, forwards(theirs)},
		{"a section that it was not given", "gateway", "uplink: {interface: wan0}", memory{}, "uplink: {interface: wan0}"},
		{"all but another's", "config", forwards(ours), memory{}, base + "nat: {max_flows: 5000}\n" + forwards(ours+","+free)},
	} {
		c.memory.UID = "1"
		want := &pb.Spec{}
		if c.want != "{}" {
			want = fromYAML(t, c.want)
		}
		if got := shapeNamed(c.shape).look(snapshot, fromYAML(t, c.known), c.memory); !proto.Equal(got, want) {
			t.Errorf("%s: it sees %v, want %v", c.name, got, want)
		}
	}
}
