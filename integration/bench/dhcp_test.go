package bench

import (
	"cmp"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	trialSeconds = 2
	trialClients = 60_000
)

// ramp looks for the best rate that a server bears. It climbs after a good trial
// and backs off after a bad one, in steps that shrink at each turn.
type ramp struct {
	name       string
	start      func() *Gateway
	rate, step float64
	// grace is how long the last answers may take. A long one would pass a backlog for speed.
	grace   time.Duration
	falling bool
	borne   []float64
}

func (r *ramp) advance() {
	completed, ok := r.trial()
	if ok {
		r.borne = append(r.borne, completed)
	}
	if ok == r.falling {
		r.falling = !ok
		r.step = max(math.Sqrt(r.step), 1.05)
	}
	if ok {
		// Beyond this, clients would come twice, and need no new lease.
		r.rate = min(r.rate*r.step, trialClients/trialSeconds)
	} else {
		r.rate /= r.step
	}
}

// trial loads a fresh server, and returns its ACKs a second and whether under 1% of exchanges failed.
func (r *ramp) trial() (float64, bool) {
	gw := r.start()
	defer gw.Agent.Kill()
	begun, done := perfdhcp(gw, bareHost(gw, MacB, relayIP), r.rate, r.grace)
	if testing.Verbose() {
		fmt.Printf("%s at %.0f/s: %.0f of %.0f\n", r.name, r.rate, done, begun)
	}
	return done / trialSeconds, done > 0.99*begun
}

// perfdhcp relays new clients for one trial, and returns how many exchanges it has begun and finished.
func perfdhcp(gw *Gateway, relay *lab.Host, rate float64, grace time.Duration) (begun, done float64) {
	p := Spawn(gw.T, relay.Namespace, exec.Command("perfdhcp", "-4", "-g", "single", "-l", relayIP,
		"-r", fmt.Sprint(int(rate)), "-R", fmt.Sprint(trialClients), "-p", fmt.Sprint(trialSeconds),
		"-W", fmt.Sprint(grace.Microseconds()), GatewayIP.String()))
	Eventually(gw.T, "perfdhcp ends", p.Exited) // with status 3 after any drop
	return numberAfter(gw.T, `(?s)DISCOVER-OFFER.*?sent packets:`, p.Output()), numberAfter(gw.T, `(?s)REQUEST-ACK.*?received packets:`, p.Output())
}

// best is the three best trials, so that one lucky trial does not decide.
func (r *ramp) best() *series {
	if len(r.borne) == 0 {
		return single(r.name, 0)
	}
	slices.Sort(r.borne)
	return &series{name: r.name, samples: r.borne[max(0, len(r.borne)-3):]}
}

// BenchmarkExchanges finds how many new leases a second each server gives to perfdhcp.
func BenchmarkExchanges(b *testing.B) {
	table := newResults(b)
	const grace, probeTime = 100 * time.Millisecond, 300 * time.Millisecond
	newRamp := func(name string, rate float64, start func() *Gateway) *ramp {
		return &ramp{name: name, start: start, rate: fullOrQuick(rate, rate/8), step: 2, grace: grace}
	}
	ours := newRamp("gwagent", 8000, func() *Gateway { return agentGateway(b) })
	probing := newRamp("gwagent, probing", 4000, func() *Gateway { return agentGateway(b, &pb.Dhcp{Probe: new(true)}) })
	probing.grace += probeTime
	kea1 := newRamp("Kea, 1 thread", 4000, func() *Gateway { return keaGateway(b, 1) })
	kea2 := newRamp("Kea, 2 threads", 4000, func() *Gateway { return keaGateway(b, 2) })
	dnsmasq := newRamp("dnsmasq", 200, func() *Gateway { return dnsmasqGateway(b) })
	for range fullOrQuick(9, 2) {
		for _, r := range []*ramp{ours, kea1, probing, kea2, dnsmasq} {
			r.advance()
		}
	}

	keas := slices.SortedFunc(slices.Values([]*series{kea1.best(), kea2.best()}), byMedian)
	if keas[1].median() == 0 {
		b.Error("Kea bore no rate, so there is nothing to compare with")
	}
	table.row("exchanges/s", ours.best(), keas[1], atLeastTimes(2.5))
	table.row("exchanges/s", ours.best(), keas[0], goal{})
	table.row("exchanges/s", ours.best(), dnsmasq.best(), goal{})
	table.row("exchanges/s, probe on", probing.best(), keas[1], goal{})
}

// A dhcpServer starts a fresh one.
type dhcpServer struct {
	name  string
	start func() *Gateway
}

// dhcpServers returns the agent, and then Kea in both of its modes.
func dhcpServers(b *testing.B) []dhcpServer {
	return []dhcpServer{
		{"gwagent", func() *Gateway { return agentGateway(b) }},
		{"Kea, 1 thread", func() *Gateway { return keaGateway(b, 1) }},
		{"Kea, 2 threads", func() *Gateway { return keaGateway(b, 2) }},
	}
}

// BenchmarkNewLeases is BenchmarkExchanges with a generator that needs less CPU than the servers.
func BenchmarkNewLeases(b *testing.B) {
	const hosts = 20_000
	var all []*load
	for _, server := range dhcpServers(b) {
		all = append(all, newLoad(server.name, func(l *load) {
			gw := server.start()
			defer gw.Agent.Kill()
			boot := newRelay(gw).newcomers(hosts)
			l.measure(gw.Agent, func() float64 {
				boot(relayWindow)
				return hosts
			})
		}))
	}
	compareLoads(newResults(b), "new leases", fullOrQuick(7, 1), all, atLeastTimes(2.5), goal{})
}

// BenchmarkSteadyLeases compares the servers' CPU time at a rate that all of them bear.
func BenchmarkSteadyLeases(b *testing.B) {
	var all []*load
	for _, server := range dhcpServers(b) {
		all = append(all, newLoad(server.name, func(l *load) {
			gw := server.start()
			defer gw.Agent.Kill()
			host := bareHost(gw, MacB, relayIP)
			l.measure(gw.Agent, func() float64 {
				_, done := perfdhcp(gw, host, 1000, 100*time.Millisecond)
				return done
			})
		}))
	}
	compareLoads(newResults(b), "leases at 1,000/s", fullOrQuick(5, 1), all, goal{}, atMostTimes(1))
}

// BenchmarkRoutineRenewals renews 50,000 leases in turn, which keeps each MAC far below the agent's limit.
func BenchmarkRoutineRenewals(b *testing.B) {
	table := newResults(b)
	const batch = manyLeases / 2
	var all []*load
	var agent *Process
	for _, server := range dhcpServers(b) {
		gw := server.start()
		agent = cmp.Or(agent, gw.Agent)
		r := newRelay(gw).fill()
		next := 0
		all = append(all, newLoad(server.name, func(l *load) {
			l.measure(gw.Agent, func() float64 {
				r.renew(r.renewals[next%manyLeases:][:batch])
				next += batch
				return batch
			})
		}))
	}
	before := diskBytes(agent)
	if before == 0 {
		b.Fatal("the kernel counted no disk write for the new leases, so it would count none for renewals")
	}
	compareLoads(table, "renewals among 50,000 leases", fullOrQuick(10, 1), all, atLeastTimes(2.5), goal{})
	table.row("bytes written to disk meanwhile", single("", diskBytes(agent)-before), nil, atMost(0))
}

// BenchmarkBoot counts the reconcile passes that 1,000 hosts cause by booting at once.
func BenchmarkBoot(b *testing.B) {
	table := newResults(b)
	const hosts = 1000
	reservedHosts := &pb.Spec{}
	for n := range hosts {
		name := fmt.Sprint("host", n)
		mac := fmt.Sprintf("02:99:00:00:%02x:%02x", n>>8, n&0xff) // as AsStranger
		reservedHosts.Reservations = append(reservedHosts.Reservations, Reserved(name, mac, fmt.Sprintf("10.77.%d.%d", 1+n/250, 1+n%250)))
		reservedHosts.Forwards = append(reservedHosts.Forwards, &pb.Forward{Name: name, PublicPort: fmt.Sprint(10_000 + n), Reservation: name})
	}
	booting := func(spec *pb.Spec) *series {
		return &series{take: func() float64 {
			gw := agentGateway(b, spec, &pb.Dhcp{Probe: new(true)})
			defer gw.Agent.Kill()
			r := newRelay(gw)
			before := gw.Converges().GetActivity().GetPasses()
			r.boot(hosts)
			time.Sleep(time.Second) // for passes that were put off
			return float64(gw.Converges().GetActivity().GetPasses() - before)
		}}
	}
	dynamic, fixed := booting(&pb.Spec{}), booting(reservedHosts)
	interleave(fullOrQuick(3, 1), dynamic, fixed)
	table.row("passes, 1,000 dynamic hosts", dynamic, nil, atMost(10))
	table.row("passes, 1,000 reserved hosts with forwards", fixed, nil, atMost(10))
}
