package agent

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func forward(n int) *pb.Forward {
	return &pb.Forward{Name: fmt.Sprint("f", n), PublicPort: fmt.Sprint(1 + n), PrivateIp: "10.0.0.2"}
}

func gatewayWith(t *testing.T, forwards int) *spec.Gateway {
	source := &pb.Spec{Uplink: &pb.Uplink{Interface: "wan0"}, Networks: []*pb.Network{{Name: "app", Interface: "lan0", Subnet: "10.0.0.0/24"}}}
	for n := range forwards {
		source.Forwards = append(source.Forwards, forward(n))
	}
	return must[*spec.Gateway](t)(spec.Parse(source))
}

func TestTheStoreReadsBackAfterAnyRunOfWrites(t *testing.T) {
	random, dir := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	s, current, err := openStore(dir)
	must[any](t)(nil, err)
	for step := range 300 {
		if current.generation++; step%60 == 0 {
			current.gateway = gatewayWith(t, random.IntN(5*runLength))
		} else {
			upsert, remove, from := &pb.Spec{}, &pb.ResourceNames{}, random.IntN(6*runLength)
			for n := from; n < from+1+random.IntN(2)*random.IntN(2*runLength); n++ {
				if step%3 == 0 {
					remove.Forwards = append(remove.Forwards, forward(n).Name)
				} else {
					upsert.Forwards = append(upsert.Forwards, forward(n))
				}
			}
			current.gateway = must[*spec.Gateway](t)(spec.ParseUpdate(current.gateway, upsert, remove))
		}
		must[any](t)(nil, s.save(current))
		if step%4 != 0 {
			continue
		}

		must[any](t)(nil, s.file.Close())
		want := current
		s, current, err = openStore(dir)
		must[any](t)(nil, err)
		if current.unreadable != nil || current.generation != want.generation || current.storeID != want.storeID ||
			!proto.Equal(current.gateway.Source, want.gateway.Source) {
			t.Fatalf("step %d: read back %+v, want %+v", step, current, want)
		}
	}
	must[any](t)(nil, s.file.Close())
}

func TestChangingOneForwardRewritesOneRun(t *testing.T) {
	g := gatewayWith(t, 10*runLength+5)
	runs := new(batch).putRuns(nil, g.Source.Forwards)
	for name, next := range map[string]func() (*spec.Gateway, error){
		"replace": func() (*spec.Gateway, error) {
			return spec.ParseUpdate(g, &pb.Spec{Forwards: []*pb.Forward{forward(200)}}, nil)
		},
		"add": func() (*spec.Gateway, error) {
			return spec.ParseUpdate(g, &pb.Spec{Forwards: []*pb.Forward{forward(999)}}, nil)
		},
		"delete": func() (*spec.Gateway, error) {
			return spec.ParseUpdate(g, nil, &pb.ResourceNames{Forwards: []string{"f200"}})
		},
	} {
		var b batch
		if b.putRuns(runs, must[*spec.Gateway](t)(next()).Source.Forwards); len(b.records) != 1 {
			t.Errorf("%s wrote %d records", name, len(b.records))
		}
	}
}
