package bench

import (
	"testing"
	"time"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// BenchmarkStart times from starting the program to its "ready", with a large store.
func BenchmarkStart(b *testing.B) {
	table := newResults(b)
	gw := agentGateway(b, manyForwards(100_000))
	newRelay(gw).fill()
	starting := func(reboot bool) *series {
		return &series{take: func() float64 {
			gw.Stop()
			if reboot {
				Check(b, gw.Lab.RebootGateway())
			}
			took := millisecondsOf(func() {
				gw.Start()
				gw.Logs("msg=ready")
			})
			s := gw.Converges()
			Equal(b, "the forwards", len(s.GetForwards()), 100_000)
			Equal(b, "the leases", s.GetNetworks()[0].GetPool().GetUsed(), manyLeases)
			return took / 1000
		}}
	}
	restart, reboot := starting(false), starting(true)
	interleave(fullOrQuick(3, 1), restart, reboot)
	table.row("s to ready, rules still in the kernel", restart, nil, atMost(3))
	table.row("s to ready, empty kernel", reboot, nil, atMost(3))
}

// BenchmarkMemory reads the RSS of processes that have just done the work, without a restart.
func BenchmarkMemory(b *testing.B) {
	table := newResults(b)
	idle := agentGateway(b)
	leasing := agentGateway(b)
	kea := keaGateway(b, 1)
	newRelay(kea).fill()
	newRelay(leasing).fill()
	forwarding := agentGateway(b, manyForwards(100_000))
	forwarding.Converges() // a control plane reads the status, too

	var all []*series
	for _, gw := range []*Gateway{idle, leasing, kea, forwarding} {
		all = append(all, rested("Kea, 1 thread", func() float64 { return residentMiB(gw.Agent) }))
	}
	interleave(fullOrQuick(15, 1), all...)
	table.row("MiB idle", all[0], nil, atMost(35))
	table.row("MiB at 50,000 leases", all[1], all[2], atMostPeerPlus(30))
	table.row("MiB at 100,000 forwards", all[3], nil, atMost(300))
	table.row("MiB at 100,000 forwards, peak", single("", forwarding.Agent.PeakMiB()), nil, goal{})
}

// BenchmarkIdleCPU takes one long sample, since a median of short ones would hide periodic work.
func BenchmarkIdleCPU(b *testing.B) {
	table := newResults(b)
	gw := agentGateway(b, manyForwards(10_000))
	time.Sleep(time.Second) // for the write's garbage to be collected
	before := cpuTime(gw.Agent)
	window := fullOrQuick(30*time.Second, 2*time.Second)
	time.Sleep(window)
	used := cpuTime(gw.Agent) - before
	table.row("% of a core, idle with 10,000 forwards", single("", 100*used.Seconds()/window.Seconds()), nil, atMost(0.5))
}
