package bench

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// BenchmarkFloods has one guest send each kind of frame as fast as it can, while a neighbour keeps asking for service.
// Memory is bounded if the peak in a long flood is what it was in the first quarter.
func BenchmarkFloods(b *testing.B) {
	table := newResults(b)
	for _, name := range slices.Sorted(maps.Keys(Floods)) {
		gw := bareGateway(b)
		Check(b, gw.Lab.AddIPv6())
		gw.Start()
		neighbour := gw.Neighbour(&pb.Dhcp{Relays: []string{"none"}}, NATOf(&pb.NetworkNat{MaxConnectionsPerHost: 4096}))
		served := &series{}
		serveFor := func(d time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
				served.add(millisecondsOf(neighbour.IsServed))
			}
		}

		quarter := fullOrQuick(3*time.Second, 250*time.Millisecond)
		started := time.Now()
		stop := gw.Guest(MacB).Flood(Floods[name], 0)
		serveFor(quarter)
		early := gw.Agent.PeakMiB()
		serveFor(3 * quarter)
		frames := stop()

		table.row(name+": frames a second", single("", float64(frames)/time.Since(started).Seconds()), nil, goal{})
		table.row(name+": peak MiB", single("", gw.Agent.PeakMiB()), single("first quarter", early), atMostTimes(1.25))
		table.row(name+": ms for a neighbour's 7 exchanges", served, nil, goal{})
		table.row(name+": the slowest of those", single("", served.quantile(1)), nil, goal{})
		table.row(name+": conntrack entries", single("", float64(gw.FlowCount())), nil, goal{})
		table.row(name+": lines of log", single("", float64(strings.Count(gw.Agent.Output(), "\n"))), nil, goal{})
		gw.Stop()
	}
}
