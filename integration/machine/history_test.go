package machine

import (
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestTheKernelStateOwesNothingToEarlierSpecs(t *testing.T) {
	gw := NewGateway(t)
	random := Seeded(t)
	boot := func() {
		gw.AddLink("lan1", LateMAC)
		gw.AddLink("lan2", "02:77:ff:00:00:03")
		gw.Start()
	}
	apply := func(spec *pb.Spec) []string {
		t.Helper()
		if _, err := gw.API.Apply(Patiently(t), &pb.ApplyRequest{Spec: spec}); err != nil {
			t.Fatalf("%v\nis the answer to %v", err, spec)
		}
		return gw.KernelState()
	}

	specs, fresh := make([]*pb.Spec, 16), make([][]string, 16)
	for i := range specs {
		specs[i] = DrawSpec(random).Spec
		boot()
		fresh[i] = apply(specs[i])
		gw.ReplaceMachine()
	}

	boot()
	var previous *pb.Spec
	for range 80 {
		if random.IntN(8) == 0 {
			gw.Agent.Kill()
			gw.Start()
		}
		i := random.IntN(len(specs))
		Equal(t, "the kernel, against a fresh gateway's", apply(specs[i]), fresh[i])
		Equal(t, "the drift reported", gw.Status().GetActivity().GetLastDrift(), "")
		if t.Failed() {
			t.Fatalf("going from %v\nto %v", previous, specs[i])
		}
		previous = specs[i]
	}
}
