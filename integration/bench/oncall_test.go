package bench

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// loggingGateway has few forwards, and logs its translations.
func loggingGateway(b *testing.B) *Gateway {
	return agentGateway(b, manyForwards(10), &pb.Spec{FlowLog: &pb.FlowLog{Translations: true}})
}

// BenchmarkFlowLog measures what logging costs new connections, and whether the log keeps up.
func BenchmarkFlowLog(b *testing.B) {
	table := newResults(b)
	plain, logging := trafficPathsOf(agentGateway(b, manyForwards(10)), true), trafficPathsOf(loggingGateway(b), true)
	for way, through := range []string{"forward", "masquerade"} {
		connections := func(name string, p trafficPath) *series {
			return &series{name: name, take: func() float64 {
				timeProgram(p.gw, "conntrack", "--flush")
				settle(p.gw.Agent)
				defer settle(p.gw.Agent) // or its backlog would slow the other
				return p.burst(true)
			}}
		}
		with, without := connections("logged", logging[way]), connections("not logged", plain[way])
		interleave(fullOrQuick(19, 2), with, without)
		table.row("logged connections/s, "+through, with, without, atLeastTimes(0.7))
	}

	gw := loggingGateway(b)
	opened := openSteadily(gw, 10_000, fullOrQuick(20, 2))
	settle(gw.Agent)
	missing := opened - len(gw.FlowLog("event=open"))
	table.row("lines missing at 10,000 flows a second", single("", float64(missing)+float64(gw.Status().GetFlowLog().GetLost())), nil, atMost(0))
}

// openSteadily opens so many flows each second, which end a second later. It returns how many the gateway has counted.
func openSteadily(gw *Gateway, rate, seconds int) int {
	Check(gw.T, gw.Lab.Gateway.SetSysctl("net/netfilter/nf_conntrack_udp_timeout", "1"))
	bareHost(gw, MacA, busyTarget)
	tap, err := gw.Lab.Outside.Tap()
	Check(gw.T, err)
	defer tap.Close()
	wan0, err := gw.Lab.Gateway.Netlink.LinkByName("wan0")
	Check(gw.T, err)
	began := time.Now()
	for n := range rate * seconds {
		time.Sleep(time.Until(began.Add(time.Duration(n/100*100) * time.Second / time.Duration(rate))))
		from := netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(100 + n%100)}), uint16(1024+n/100))
		Check(gw.T, tap.Write(wan0.Attrs().HardwareAddr, lab.Packet{Protocol: UDP, From: from, To: netip.AddrPortFrom(lab.Public, sinkPort)}))
	}
	return int(gw.Counts()["forwards["+busyForward(busyTarget).GetName()+"]"])
}

// BenchmarkListFlows times the commands that walk 200,000 flows, and a write while they do.
func BenchmarkListFlows(b *testing.B) {
	table := newResults(b)
	gw := Start(b, CrowdedForward)
	gw.OpenFlows(200_000, 5400)
	before := single("before", gw.Agent.PeakMiB())
	port := 10_000
	write := func() float64 {
		port++
		return millisecondsOf(func() { putForward(gw, ForwardOnPort(port)) })
	}
	for _, command := range []string{"flows", "top"} {
		took := &series{take: func() float64 { return timeProgram(gw, "gwagent", command, "--socket", gw.Socket) }}
		alone := &series{name: "alone", take: write}
		beside := &series{take: func() float64 {
			reader := gw.CLI(command)
			defer reader.Exits(0)
			time.Sleep(50 * time.Millisecond) // until it walks
			return write()
		}}
		interleave(fullOrQuick(9, 2), took, alone, beside)
		table.row("ms of "+command, took, nil, atMost(2000))
		table.row("ms of a write during "+command, beside, alone, atMostTimes(2))
	}
	table.row("peak MiB", single("", gw.Agent.PeakMiB()), before, atMostTimes(2))
}

// BenchmarkHistory measures what a full history adds to the state, and how long a rollback takes.
func BenchmarkHistory(b *testing.B) {
	table := newResults(b)
	gw := agentGateway(b, manyForwards(100_000))
	size := func(name string) *series {
		return single(name, numberAfter(b, "^", gw.Run("du", "--summarize", "--block-size=1", gw.StateDir))/(1<<20))
	}
	before := size("one generation")
	for n := range 99 {
		moved := nthForward(n * 1000)
		moved.PrivatePort = fmt.Sprint(1 + n)
		putForward(gw, moved)
	}
	table.row("MiB of state with 100 generations", size(""), before, atMostTimes(1.1))
	table.row("ms of a rollback", single("", timeProgram(gw, "gwagent", "rollback", "1", "--socket", gw.Socket)), nil, goal{})
}
