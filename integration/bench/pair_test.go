package bench

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// pairOnDisk runs two agents with wideSpec(parts...).
func pairOnDisk(b *testing.B, parts ...proto.Message) *Pair {
	b.Helper()
	p := NewPair(b)
	for _, m := range p.Members {
		m.StateDir = filepath.Join(dirOnDisk(b), "state")
		m.Join()
	}
	active, _ := p.Settles()
	putSpec(active.Gateway, wideSpec(append(parts, Floating)...))
	return p
}

// pairFault is one way for the active to go.
type pairFault struct {
	name   string
	flows  int
	limit  float64 // in milliseconds
	strike func(*Member) (mend func())
}

var pairFaults = []pairFault{
	{name: "the active's VM dies", limit: 1000, strike: cutPower},
	{name: "the same among 50,000 flows", flows: 50_000, limit: 2000, strike: cutPower},
	{name: "a handover", limit: 300, strike: handOver},
	{name: "the active's agent freezes", limit: 6000, strike: func(m *Member) func() { return m.Agent.Freeze() }},
}

func cutPower(m *Member) (reboot func()) {
	m.Die()
	return func() {
		m.Boot()
		m.Join()
	}
}

func handOver(m *Member) (mend func()) {
	m.CLI("handover").Exits(0)
	return func() {}
}

// BenchmarkFailover reports the longest silence of a masqueraded, a forwarded and a hairpin TCP session.
func BenchmarkFailover(b *testing.B) {
	results := newResults(b)
	for _, fault := range pairFaults {
		var silences series
		b.Run(fault.name, func(b *testing.B) {
			p := pairOnDisk(b, CrowdedForward, &pb.Forward{Name: "ssh", PublicPort: "2023", PrivateIp: "10.77.0.20", PrivatePort: "22"})
			active, _ := p.Settles()
			active.OpenFlows(fault.flows, 5400)
			sessions := startSessions(p)
			for range fullOrQuick(9, 1) {
				silences.add(longestSilence(p, sessions, fault))
			}
		})
		if silences.samples != nil {
			results.row("Longest silence: "+fault.name+", ms", &silences, nil, atMost(fault.limit))
			results.row("    the worst sample", single("", silences.quantile(1)), nil, atMost(fault.limit))
		}
	}
}

func startSessions(p *Pair) (sessions []*lab.Echoes) {
	b := p.T
	active, _ := p.Settles()
	server := &Host{Host: bareHost(active.Gateway, MacA, "10.77.0.20"), T: b}
	client := &Host{Host: bareHost(active.Gateway, MacB, "10.77.0.21"), T: b}
	server.Serve("server", TCP, ":22")
	p.Outside.Serve("outside", TCP, ":80")
	talk := func(from *Host, to string) {
		conn, _ := from.Connect(TCP, to)
		Check(b, conn.SetDeadline(time.Time{}))
		sessions = append(sessions, lab.StartEchoes(b.Context(), conn))
	}
	talk(client, netip.AddrPortFrom(lab.Peer, 80).String())
	talk(p.Outside, PublicSSH)
	talk(client, PublicSSH)
	return sessions
}

func longestSilence(p *Pair, sessions []*lab.Echoes, fault pairFault) float64 {
	longest := func() (worst time.Duration) {
		for _, session := range sessions {
			silence, err := session.LongestSilence(Patiently(p.T))
			Check(p.T, err)
			worst = max(worst, silence)
		}
		return worst
	}
	active, standby := p.Settles()
	Eventually(p.T, "the standby has the flows", func() bool { return strings.Count(standby.CopiedFlows(), "\n") >= fault.flows })
	longest()

	mend := fault.strike(active)
	standby.Takes(pb.Role_ROLE_ACTIVE)
	worst := longest()
	if survivors := standby.FlowCount(); survivors < fault.flows {
		p.T.Fatalf("%d of %d flows have survived", survivors, fault.flows)
	}
	mend()
	return worst.Seconds() * 1000
}

// BenchmarkPairedWrite times a write that both agents store, beside one to a single gateway.
func BenchmarkPairedWrite(b *testing.B) {
	many := &pb.Spec{}
	for port := range 10_000 {
		many.Forwards = append(many.Forwards, ForwardOnPort(10_000+port))
	}
	port := 30_000
	writes := func(name string, gw *Gateway, isPaired bool) *series {
		return &series{name: name, take: func() float64 {
			port++
			var response *pb.UpdateResponse
			took := millisecondsOf(func() { response = gw.Update(Upserting(ForwardOnPort(port))) })
			Equal(b, fmt.Sprint("whether ", name, " has replicated the write"), response.GetReplicated(), isPaired)
			return took
		}}
	}
	active, standby := pairOnDisk(b, many, CrowdedForward).Settles()
	active.OpenFlows(100, 5400)
	busy := NewGateway(b)
	busy.StateDir = filepath.Join(dirOnDisk(b), "state")
	busy.Start()
	putSpec(busy, wideSpec(many, CrowdedForward))
	busy.OpenFlows(100, 5400)

	alone := writes("one gateway", busy, false)
	idle := writes("one without any flow", agentGateway(b, many), false) // it skips the walk of conntrack, which a pair never can
	atActive := writes("the active", active.Gateway, true)
	atStandby := writes("the standby", standby.Gateway, true)
	interleave(fullOrQuick(101, 3), alone, idle, atActive, atStandby)

	results := newResults(b)
	results.row("Update of 1 forward among 10,000, with 100 live flows, ms: at the active", atActive, alone, atMostTimes(2))
	results.row("", atActive, idle, goal{})
	results.row("    at the standby", atStandby, alone, goal{})
}
