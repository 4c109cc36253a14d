package bench

import (
	"fmt"
	"testing"
	"time"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// thousandRules gives every nth rule lists of its own, and the rest one source and one port.
// Rules of different rounds share no list.
func thousandRules(round, nth, listed int) *pb.Spec {
	spec := &pb.Spec{}
	for i := range 1000 {
		r := &pb.FirewallRule{
			Name: fmt.Sprint("rule", i), Protocol: "tcp",
			Direction: []string{"ingress", "egress", "internal"}[i%3], Action: []string{"allow", "allow", "allow", "drop"}[i%4],
		}
		length := 1
		if i%nth == 0 {
			length = listed
		}
		for j := range length {
			r.Sources = append(r.Sources, fmt.Sprintf("100.%d.%d.%d", 64+4*round+i/250, i%250, 2*j))
			r.Ports = append(r.Ports, fmt.Sprint(1000+1000*round+i+2000*j))
		}
		spec.FirewallRules = append(spec.FirewallRules, r)
	}
	return spec
}

func BenchmarkThousandRules(b *testing.B) {
	for _, shape := range []struct {
		name        string
		nth, listed int
	}{{"a tenth with lists of 20", 10, 20}, {"all with lists of 3", 1, 3}, {"all with lists of 12", 1, 12}, {"all with lists of 20", 1, 20}} {
		b.Run(shape.name, func(b *testing.B) {
			gw := Start(b, SSHToA)
			took := map[string][]time.Duration{}
			timed := func(what string, rules *pb.Spec) {
				began := time.Now()
				response := gw.Apply(SSHToA, rules)
				took[what] = append(took[what], time.Since(began))
				Equal(b, "converged", response.GetStatus().GetConverged(), true)
			}
			for b.Loop() {
				timed("apply", thousandRules(0, shape.nth, shape.listed))
				next := thousandRules(1, shape.nth, shape.listed)
				timed("change-all", next)
				next.FirewallRules[500].Ports = []string{"22"}
				timed("change-one", next)
				timed("delete", &pb.Spec{})
			}
			b.ReportMetric(0, "ns/op")
			for what, samples := range took {
				b.ReportMetric(float64(median(samples).Milliseconds()), "ms/"+what)
			}
		})
	}
}
