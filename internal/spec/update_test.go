package spec_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestMerge(t *testing.T) {
	before := withForwards("{name: a, private_port: 1}", "{name: b}", "{name: c}") + "dns: {upstreams: [192.0.2.1]}"
	current := message(t, before)
	got, err := spec.Merge(current,
		message(t, list("forwards", "{name: d}", "{name: A, public_port: 2}")+"dns: {}"),
		&pb.ResourceNames{Forwards: []string{" B ", "absent"}})
	if err != nil {
		t.Fatal(err)
	}
	want := message(t, withForwards("{name: A, public_port: 2}", "{name: c}", "{name: d}")+"dns: {}")
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
	if got.GetForwards()[1] != current.GetForwards()[2] {
		t.Error("an unchanged forward was copied")
	}
	if !proto.Equal(current, message(t, before)) {
		t.Error("Merge changed its input")
	}
}

// A field that Merge does not know would be dropped by every update.
func TestMergeKeepsEveryField(t *testing.T) {
	full := &pb.Spec{}
	fields := full.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if value := full.ProtoReflect().Mutable(fields.Get(i)); fields.Get(i).IsList() {
			value.List().AppendMutable()
		}
	}
	for _, pair := range [][2]*pb.Spec{{full, nil}, {nil, full}} {
		if got, err := spec.Merge(pair[0], pair[1], nil); err != nil || !proto.Equal(got, full) {
			t.Errorf("got %v, %v; want %v", got, err, full)
		}
	}
}

func TestParseUpdate(t *testing.T) {
	const web = "{name: web, public_port: 80, private_ip: 10.77.0.30}"
	current := gateway(t, withForwards(ssh, web))
	for _, test := range []struct {
		name, upsert string
		remove       *pb.ResourceNames
		want         []string
	}{
		{
			name:   "swap ports",
			upsert: list("forwards", "{name: ssh, public_port: 80, reservation: db}", "{name: web, public_port: 2023, reservation: db}"),
		},
		{name: "delete with its user", remove: &pb.ResourceNames{Reservations: []string{"db"}, Forwards: []string{"ssh"}}},
		{
			name:   "rename a network",
			upsert: list("networks", "{name: new, interface: lan0, subnet: 10.77.0.0/24}"),
			remove: &pb.ResourceNames{Networks: []string{"app"}},
		},
		{
			name:   "reservation in use",
			remove: &pb.ResourceNames{Reservations: []string{"DB"}},
			want:   []string{"IN_USE reservations[db] forwards[ssh].reservation"},
		},
		{
			name:   "network in use",
			upsert: list("reservations", "{name: r, network: app, mac: 02:00:00:00:00:01}"),
			remove: &pb.ResourceNames{Networks: []string{"app"}},
			want: []string{
				"IN_USE networks[app] reservations[db].ip",
				"IN_USE networks[app] reservations[r].network",
				"IN_USE networks[app] forwards[web].private_ip",
			},
		},
		{
			name:   "never existed",
			upsert: list("forwards", "{name: f, public_port: 1, reservation: x}"),
			remove: &pb.ResourceNames{Reservations: []string{"x"}},
			want:   []string{"MISSING_REFERENCE forwards[f].reservation"},
		},
		{
			name:   "upserted and deleted",
			upsert: list("reservations", db),
			remove: &pb.ResourceNames{Reservations: []string{"DB"}},
			want:   []string{"CONFLICT reservations[db].name delete.reservations[0]"},
		},
		{
			name:   "upserted twice, and a bad name",
			upsert: list("forwards", web, web, "{public_port: 1, reservation: db}"),
			want:   []string{"CONFLICT forwards[web].name upsert.forwards[0]", "BAD_VALUE forwards[2].name"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := spec.ParseUpdate(current, message(t, test.upsert), test.remove)
			checkViolations(t, err, test.want...)
		})
	}

	t.Run("unknown fields", func(t *testing.T) {
		upsert, remove := &pb.Spec{}, &pb.ResourceNames{}
		addUnknownField(upsert)
		addUnknownField(remove)
		_, err := spec.ParseUpdate(current, upsert, remove)
		checkViolations(t, err, "BAD_VALUE delete", "BAD_VALUE spec")
	})
}
