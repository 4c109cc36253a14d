package spec

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// The short cut must accept just what a full parse accepts, and give the same gateway.
func TestEditingForwardsAgreesWithAFullParse(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	name := func() string { return fmt.Sprint(pick("f", "F", " f"), random.IntN(12)) }
	current, err := Parse(&pb.Spec{
		Uplink:       &pb.Uplink{Interface: "wan0"},
		Networks:     []*pb.Network{{Name: "app", Interface: "lan0", Subnet: "10.0.0.0/24"}},
		Reservations: []*pb.Reservation{{Name: "db", Mac: "02:00:00:00:00:01", Ip: "10.0.0.2"}},
	})
	if err != nil {
		t.Fatal(err)
	}

	accepted := 0
	for range 3000 {
		upsert, remove := &pb.Spec{}, &pb.ResourceNames{}
		for range random.IntN(3) {
			port := 1 + random.IntN(20)
			upsert.Forwards = append(upsert.Forwards, &pb.Forward{
				Name: name(), Protocol: pick("tcp", "udp", ""), PublicIp: pick("", "192.0.2.1"), Reservation: pick("db", "db", "DB", "nobody"),
				PublicPort: pick(fmt.Sprint(port), fmt.Sprint(port, "-", port+2), fmt.Sprint(port)),
			})
		}
		for range random.IntN(2) {
			remove.Forwards = append(remove.Forwards, name())
		}

		before := proto.CloneOf(current.Source)
		edited := current.editForwards(upsert, remove)
		p := parser{before: current}
		parsed, err := p.parse(p.merge(current.Source, upsert, remove))
		if (edited == nil) != (err != nil) || !proto.Equal(current.Source, before) {
			t.Fatalf("upsert %v, delete %v: edited %t, but a full parse says %v", upsert, remove, edited != nil, err)
		}
		if err != nil {
			continue
		}
		if !proto.Equal(edited.Source, parsed.Source) || !reflect.DeepEqual(edited.Forwards, parsed.Forwards) ||
			!reflect.DeepEqual(edited.digest, parsed.digest) || !edited.SameButForForwards(current) || parsed.SameButForForwards(current) {
			t.Fatalf("upsert %v, delete %v: got %v, want %v", upsert, remove, edited.Source, parsed.Source)
		}
		current, accepted = edited, accepted+1
	}
	if accepted < 500 {
		t.Errorf("only %d updates were valid", accepted)
	}
	all := func(name, ip string) *pb.Spec {
		return &pb.Spec{Forwards: []*pb.Forward{{Name: name, PublicIp: ip, PublicPort: "100-65535", Reservation: "db"}}}
	}
	if full := current.editForwards(all("a", "192.0.2.1"), nil); full == nil || full.editForwards(all("b", "192.0.2.2"), nil) != nil {
		t.Error("the short cut does not stop at the limit of forwarded ports")
	}
	if current.editForwards(&pb.Spec{Dns: &pb.Dns{}}, nil) != nil || current.editForwards(nil, &pb.ResourceNames{Networks: []string{""}}) != nil {
		t.Error("an update of more than forwards took the short cut")
	}
}
