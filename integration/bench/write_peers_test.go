package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// rested lets what the last sample left behind, such as the kernel freeing a table, end before this one.
func rested(name string, take func() float64) *series {
	return &series{name: name, take: func() float64 {
		time.Sleep(50 * time.Millisecond)
		return take()
	}}
}

// retargeting returns a function that points the busy forward somewhere else, and returns the milliseconds.
func retargeting(gw *Gateway) func() float64 {
	n := 0
	return func() float64 {
		n++
		return millisecondsOf(func() { putForward(gw, busyForward(fmt.Sprint("10.77.0.", 20+n%2))) })
	}
}

// BenchmarkUpdate times a write of one forward among many, from the call to the reply.
func BenchmarkUpdate(b *testing.B) {
	table := newResults(b)
	fresh := 100_000 // beyond every forward that there is
	updates := func(count int) (retarget, add *series) {
		gw := agentGateway(b, manyForwards(count))
		// With no live flow at all, a write would skip its walk of conntrack.
		for port := range 100 {
			gw.Run("conntrack", "--create", "--proto", "udp", "--src", "198.51.100.7", "--dst", "203.0.113.10",
				"--sport", fmt.Sprint(1000+port), "--dport", "7", "--timeout", "3600")
		}
		return rested("among 10,000", retargeting(gw)), rested("among 10,000", func() float64 {
			fresh++
			return millisecondsOf(func() { putForward(gw, nthForward(fresh)) })
		})
	}
	reloads := func(count int) *series {
		gw := peerGateway(b)
		file := gw.File("ruleset", nftMap(manyForwards(count)))
		timeProgram(gw, "nft", "-f", file)
		return rested("nft -f", func() float64 { return timeProgram(gw, "nft", "-f", file) })
	}
	// Appending is the cheapest change for iptables, so it stands against both of ours.
	appends := func(backend string) *series {
		gw := iptablesGateway(b, backend)
		return rested("iptables-"+backend, func() float64 {
			fresh++
			return restoreIptables(gw, backend, iptablesRules(nthForward(fresh)))
		})
	}
	rounds := fullOrQuick(11, 2)
	nft, nftLarge := reloads(10_000), reloads(100_000)
	interleave(rounds, nft, nftLarge) // before any agent runs: see BenchmarkApply
	nft.apart, nftLarge.apart = true, true
	retarget, add := updates(10_000)
	retargetLarge, addLarge := updates(100_000)
	iptables := []*series{appends("nft"), appends("legacy")}
	interleave(rounds, retarget, add, iptables[0], retargetLarge, addLarge, iptables[1])

	rows := func(verb string, small, large *series) {
		table.row("ms to "+verb+" 1 of 10,000", small, nft, atMostTimes(0.1))
		table.row("ms to "+verb+" 1 of 10,000", small, slices.MinFunc(iptables, byMedian), goal{})
		table.row("ms to "+verb+" 1 of 100,000", large, small, atMostTimes(3))
		table.row("ms to "+verb+" 1 of 100,000", large, nftLarge, goal{})
	}
	rows("retarget", retarget, retargetLarge)
	rows("add", add, addLarge)
}

// BenchmarkApply times loading many forwards where there are none.
//
// An agent runs only during its own sample: while it listens for nftables events, the kernel
// builds one for each element that anybody else writes, in any network namespace.
func BenchmarkApply(b *testing.B) {
	table := newResults(b)
	for _, count := range []int{10_000, 100_000} {
		forwards := manyForwards(count)
		gw := bareGateway(b)
		spec := wideSpec(forwards)
		ours := rested("gwagent", func() float64 {
			gw.Start()
			defer gw.Stop()
			putSpec(gw, wideSpec())
			defer putSpec(gw, wideSpec())
			return millisecondsOf(func() { putSpec(gw, spec) })
		})
		peer := peerGateway(b)
		file := peer.File("ruleset", nftMap(forwards))
		nft := rested("nft -f", func() float64 {
			defer peer.Run("nft", "flush ruleset")
			return timeProgram(peer, "nft", "-f", file)
		})
		interleave(fullOrQuick(5, 1), ours, nft)
		table.row(fmt.Sprintf("ms to apply %d,000", count/1000), ours, nft, atMostTimes(1))
	}
}
