package spec_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestRelaysHaveOneSpelling(t *testing.T) {
	const first, second = "02:00:00:00:00:0a", "02:00:00:00:00:0b"
	for _, c := range []struct {
		given []string
		want  string // what reads back, or the violation
	}{
		{nil, "[]"},
		{[]string{" None "}, "[none]"},
		{[]string{second, "02-00-00-00-00-0A", first}, "[" + first + " " + second + "]"},
		{[]string{"none", first}, `networks[app].dhcp.relays: takes either MACs or "none", and not both`},
		{[]string{"10.77.0.2"}, `networks[app].dhcp.relays[0]: "10.77.0.2" is not a MAC address`},
		{[]string{""}, `networks[app].dhcp.relays[0]:`},
		{slices.Repeat([]string{first}, spec.MaxRelays+1), "networks[app].dhcp.relays: has 65 entries, and the limit is 64"},
	} {
		g, err := spec.Parse(&pb.Spec{
			Uplink:   &pb.Uplink{Interface: "wan0"},
			Networks: []*pb.Network{{Name: "app", Interface: "lan0", Subnet: "10.77.0.0/24", Dhcp: &pb.Dhcp{Relays: c.given}}},
		})
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(g.Network("app").Effective().GetDhcp().GetRelays())
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%q gives %s, want %s", c.given, got, c.want)
		}
	}
}
