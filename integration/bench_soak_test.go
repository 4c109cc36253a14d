package integration

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var soakTime = flag.Duration("soak", 10*time.Minute, "how long BenchmarkSoak runs")

const soakMetrics = "127.0.0.1:9100" // inside the gateway's namespace

// BenchmarkSoak compares the last quarter of a long, busy run with the second. The first is warm-up.
func BenchmarkSoak(b *testing.B) {
	table := newResults(b)
	gw := bareGateway(b)
	gauges := []*series{
		{name: "MiB", take: func() float64 { return gw.agent.residentMiB() }},
		{name: "descriptors", take: func() float64 { return gw.agent.descriptors() }},
		{name: "goroutines", take: gw.goroutines},
	}
	gw.start("--metrics-listen", soakMetrics)

	quarter := fullOrQuick(25, 2) // samples
	load, interval := newSoakLoad(gw), fullOrQuick(*soakTime, 10*time.Second)/time.Duration(4*quarter)
	for range 4 * quarter {
		for began := time.Now(); time.Since(began) < interval; time.Sleep(20 * time.Millisecond) {
			load.step()
		}
		gw.status()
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
	gw            *gateway
	server, mover *host // without taps
	steps, moves  int
	lastMove      time.Time
}

func newSoakLoad(gw *gateway) *soakLoad {
	t := gw.t
	moving, err := gw.lab.AddHost(gw.lab.LAN, hardware(macA))
	check(t, err)
	l := &soakLoad{
		gw: gw, lastMove: time.Now(),
		server: &host{Host: gw.bareHost(macB, busyTarget), t: t}, mover: &host{Host: moving, t: t},
	}
	gw.put(wideSpec(manyForwards(10_000), &pb.Dhcp{RenewTime: "1s"}, l.reservation(),
		&pb.Forward{Name: "follower", PublicPort: "2023", Reservation: "mover"}))
	l.server.serve("inside", tcp, ":80")
	serve(t, gw.lab.Outside.Namespace, "outside", udp, lab.Peer.String()+":80")
	go moving.RunDHCP(t.Context(), func(lab.Reply) {}) //nolint:errcheck // If it ends early, step misses the moves.
	return l
}

func (l *soakLoad) reservation() *pb.Reservation {
	return reserved("mover", macA, fmt.Sprint("10.77.0.", 30+l.moves%200))
}

// step adds a forward, calls in through it and out through masquerade, and deletes it.
// Once the mover has arrived, it sends it on.
func (l *soakLoad) step() {
	gw, t := l.gw, l.gw.t
	l.steps++
	name, port := fmt.Sprint("brief", l.steps), fmt.Sprint(20_000+l.steps%40_000)
	gw.putForward(&pb.Forward{Name: name, Protocol: "tcp", PublicPort: port, PrivateIp: busyTarget, PrivatePort: "80"})
	ctx, cancel := context.WithTimeout(t.Context(), *patience)
	defer cancel()
	_, err := gw.lab.Outside.Call(ctx, "tcp", lab.Public.String()+":"+port)
	check(t, err)
	_, err = l.server.Call(ctx, "udp", lab.Peer.String()+":80")
	check(t, err)
	gw.update(&pb.UpdateRequest{Delete: &pb.ResourceNames{Forwards: []string{name}}})

	if slices.Contains(l.mover.addresses(), l.reservation().GetIp()) {
		l.moves, l.lastMove = l.moves+1, time.Now()
		gw.update(&pb.UpdateRequest{Upsert: &pb.Spec{Reservations: []*pb.Reservation{l.reservation()}}})
	} else if time.Since(l.lastMove) > *patience {
		t.Fatalf("the host did not move to %s", l.reservation().GetIp())
	}
}

func (gw *gateway) goroutines() float64 {
	gw.t.Helper()
	client := http.Client{Timeout: *patience, Transport: &http.Transport{DialContext: gw.lab.Gateway.Dial, DisableKeepAlives: true}}
	response, err := client.Get("http://" + soakMetrics + "/metrics")
	check(gw.t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	check(gw.t, err)
	return numberAfter(gw.t, "(?m)^go_goroutines", string(metrics))
}
