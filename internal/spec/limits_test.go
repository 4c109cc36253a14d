package spec_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Allocations stand in for work, since they do not depend on the machine.
func TestAnUpdateOverALimitIsRefusedBeforeAnyPortIsClaimed(t *testing.T) {
	current := gateway(t, withForwards())
	upsert := &pb.Spec{}
	for i := range 64 {
		upsert.Forwards = append(upsert.Forwards,
			&pb.Forward{Name: fmt.Sprint("f", i), PublicIp: fmt.Sprint("192.0.2.", i+1), PublicPort: "1-65535", Reservation: "db"})
	}
	var err error
	allocations := testing.AllocsPerRun(1, func() { _, err = current.Update(upsert, nil) })
	checkViolations(t, err, "BAD_VALUE forwards")
	if allocations > 2000 {
		t.Errorf("refusing took %.0f allocations", allocations)
	}
}

func TestUpdatesCannotGrowASpecPastALimit(t *testing.T) {
	all := func(name, ip string) *pb.Spec {
		return &pb.Spec{Forwards: []*pb.Forward{{Name: name, PublicIp: ip, PublicPort: "100-65535", Reservation: "db"}}}
	}
	full, err := gateway(t, withForwards()).Update(all("a", "192.0.2.1"), nil)
	if err != nil {
		t.Fatal(err)
	}
	_, err = full.New.Update(all("b", "192.0.2.2"), nil)
	checkViolations(t, err, "BAD_VALUE forwards")
	_, err = full.New.Update(all("b", "192.0.2.2"), &pb.ResourceNames{Forwards: []string{"a"}})
	checkViolations(t, err)
}

func TestMistakesAreCountedOnlyUpToABound(t *testing.T) {
	for mistakes, want := range map[int]spec.TruncatedError{20000: {Total: 20000}, 2000000: {Total: 100000, AtLeast: true}} {
		src := message(t, withForwards(ssh))
		src.Forwards[0].Sources = slices.Repeat([]string{"x"}, mistakes)
		_, err := spec.Parse(src)
		got, ok := errors.AsType[*spec.TruncatedError](err)
		if !ok || len(got.First) != 10000 || got.Total != want.Total || got.AtLeast != want.AtLeast {
			t.Errorf("%d mistakes: got %.200v", mistakes, err)
		}
	}
}

func TestTheLimitOnSourcesSparesAStoredSpec(t *testing.T) {
	src := message(t, withForwards("{name: wide, public_port: 1-65534, reservation: db}"))
	wide := src.Forwards[0]
	for i := range 70000 { // with 30 blocks of ports and two protocols
		wide.Sources = append(wide.Sources, fmt.Sprintf("100.%d.%d.%d", 64+2*i>>16, 2*i>>8&255, 2*i&255))
	}
	_, err := spec.Parse(src)
	checkViolations(t, err, "BAD_VALUE forwards")

	stored, err := spec.Restore(spec.Split(src), nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	_, err = stored.Update(message(t, "forwards: [{name: more, public_port: 65535, reservation: db}]"), nil)
	checkViolations(t, err)
	_, err = stored.Update(message(t, "forwards: [{name: more, public_port: 65535, reservation: db, sources: [192.0.2.1]}]"), nil)
	checkViolations(t, err, "BAD_VALUE forwards")
}

func TestPortBlocks(t *testing.T) {
	for ports, want := range map[spec.PortRange]string{
		{First: 22, Last: 22}:       "[22]",
		{First: 8000, Last: 8009}:   "[8000-8007 8008-8009]",
		{First: 5, Last: 16}:        "[5 6-7 8-15 16]",
		{First: 32767, Last: 65535}: "[32767 32768-65535]",
	} {
		if got := fmt.Sprint(ports.Blocks()); got != want {
			t.Errorf("%s: got %s, want %s", ports, got, want)
		}
	}
}
