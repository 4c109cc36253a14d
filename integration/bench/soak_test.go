package bench

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var soakTime = flag.Duration("soak", 10*time.Minute, "how long BenchmarkSoak runs")

// BenchmarkSoak compares the last quarter of a long, busy run with the second. The first is warm-up.
func BenchmarkSoak(b *testing.B) {
	table := newResults(b)
	gw := bareGateway(b)
	gauges := []*series{
		{name: "MiB", take: func() float64 { return residentMiB(gw.Agent) }},
		{name: "descriptors", take: func() float64 { return descriptorsOf(gw.Agent) }},
		{name: "goroutines", take: func() float64 { return goroutinesOf(gw) }},
	}
	gw.Start("--metrics-listen", MetricsAddress)

	quarter := fullOrQuick(25, 2) // samples
	load := newSoakLoad(gw)
	interval := fullOrQuick(*soakTime, 10*time.Second) / time.Duration(4*quarter)
	for range 4 * quarter {
		for began := time.Now(); time.Since(began) < interval; time.Sleep(20 * time.Millisecond) {
			load.step()
		}
		gw.Status()
		interleave(1, gauges...)
	}

	for _, g := range gauges {
		table.row(g.name+", last quarter", &series{samples: g.samples[3*quarter:]},
			&series{name: "second quarter", samples: g.samples[quarter : 2*quarter]}, atMostTimes(1.1))
	}
	table.row("rounds of writes and traffic", single("", float64(load.steps)), nil, goal{})
	table.row("moves", single("", float64(load.moves)), nil, goal{})
}

// soakLoad is the work of a busy gateway with 10,000 forwards.
type soakLoad struct {
	gw            *Gateway
	server, mover *Host // without taps
	steps, moves  int
	lastMove      time.Time
}

func newSoakLoad(gw *Gateway) *soakLoad {
	t := gw.T
	moving, err := gw.Lab.AddHost(gw.Lab.LAN, MAC(MacA))
	Check(t, err)
	l := &soakLoad{
		gw: gw, lastMove: time.Now(),
		server: &Host{Host: bareHost(gw, MacB, busyTarget), T: t}, mover: &Host{Host: moving, T: t},
	}
	putSpec(gw, wideSpec(manyForwards(10_000), &pb.Dhcp{RenewTime: "1s"}, l.reservation(),
		&pb.Forward{Name: "follower", PublicPort: "2023", Reservation: "mover"}))
	l.server.Serve("inside", TCP, ":80")
	Serve(t, gw.Lab.Outside.Namespace, "outside", UDP, lab.Peer.String()+":80")
	go moving.RunDHCP(t.Context(), func(lab.Reply) {}) //nolint:errcheck // If it ends early, step misses the moves.
	return l
}

func (l *soakLoad) reservation() *pb.Reservation {
	return Reserved("mover", MacA, fmt.Sprint("10.77.0.", 30+l.moves%200))
}

// step adds a forward, calls in through it and out through masquerade, and deletes it.
// Once the mover has arrived, it sends it on.
func (l *soakLoad) step() {
	gw := l.gw
	t := l.gw.T
	l.steps++
	name, port := fmt.Sprint("brief", l.steps), fmt.Sprint(20_000+l.steps%40_000)
	putForward(gw, &pb.Forward{Name: name, Protocol: "tcp", PublicPort: port, PrivateIp: busyTarget, PrivatePort: "80"})
	ctx, cancel := context.WithTimeout(t.Context(), *Patience)
	defer cancel()
	_, err := gw.Lab.Outside.Call(ctx, "tcp", lab.Public.String()+":"+port)
	Check(t, err)
	_, err = l.server.Namespace.Call(ctx, "udp", lab.Peer.String()+":80")
	Check(t, err)
	gw.Update(&pb.UpdateRequest{Delete: &pb.ResourceNames{Forwards: []string{name}}})

	if slices.Contains(l.mover.Addresses(), l.reservation().GetIp()) {
		l.moves++
		l.lastMove = time.Now()
		gw.Update(&pb.UpdateRequest{Upsert: &pb.Spec{Reservations: []*pb.Reservation{l.reservation()}}})
	} else if time.Since(l.lastMove) > *Patience {
		t.Fatalf("the host did not move to %s", l.reservation().GetIp())
	}
}

func goroutinesOf(gw *Gateway) float64 {
	gw.T.Helper()
	return numberAfter(gw.T, "(?m)^go_goroutines", gw.Scrape())
}
