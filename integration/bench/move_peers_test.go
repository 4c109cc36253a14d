package bench

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// A mover starts a server with a lease of 1 h, T1 of 5 s and T2 of 2 min. It returns a way to reserve an address for host A.
type mover func(*testing.B) (gw *Gateway, reserve func(address string))

func agentMover(b *testing.B) (*Gateway, func(string)) {
	timers := &pb.Dhcp{RenewTime: "5s", RebindTime: "2m", Probe: new(true)}
	gw := agentGateway(b, timers)
	return gw, func(address string) { putSpec(gw, wideSpec(timers, Reserved("a", MacA, address))) }
}

func keaMover(b *testing.B) (*Gateway, func(string)) {
	gw := peerGateway(b)
	configure := func(reservation string) string {
		return keaConfig(gw, 1, "raw", `"renew-timer": 5, "rebind-timer": 120, "reservations": [`+reservation+`]`)
	}
	startKea(gw, configure(""))
	return gw, func(address string) {
		configure(fmt.Sprintf(`{"hw-address": %q, "ip-address": %q}`, MacA, address))
		Check(b, gw.Agent.Cmd.Process.Signal(syscall.SIGHUP))
	}
}

func dnsmasqMover(b *testing.B) (*Gateway, func(string)) {
	gw := dnsmasqGateway(b, "--dhcp-option=option:T1,5", "--dhcp-option=option:T2,120")
	return gw, func(address string) {
		gw.File("hosts", MacA+","+address+"\n")
		Check(b, gw.Agent.Cmd.Process.Signal(syscall.SIGHUP))
	}
}

// BenchmarkMoveBesidePeers times each client's moves with each server, all at once, since they mostly wait.
func BenchmarkMoveBesidePeers(b *testing.B) {
	table := newResults(b)
	b.Setenv("STOCK_LOGS", "1")
	took := map[string][]*series{}
	var running sync.WaitGroup
	for _, client := range StockClients {
		took[client] = []*series{{name: "gwagent"}, {name: "Kea"}, {name: "dnsmasq"}}
		for i, server := range []mover{agentMover, keaMover, dnsmasqMover} {
			running.Go(func() { took[client][i].samples = secondsToMove(b, server, client) })
		}
	}
	running.Wait()
	if b.Failed() {
		return
	}
	for _, client := range StockClients {
		ours, peers := took[client][0], took[client][1:]
		slices.SortFunc(peers, byMedian)
		table.row("s to move "+client, ours, peers[0], atMostPeerPlus(1))
		table.row("s to move "+client, ours, peers[1], goal{})
	}
}

// secondsToMove reserves at the worst moment, just after an ACK. A move that
// does not happen in time counts as infinite, whatever came before.
func secondsToMove(b *testing.B, server mover, client string) (took []float64) {
	const limit = 45 * time.Second
	gw, reserve := server(b)
	h := gw.Host(MacA)
	h.Boot(client)
	for n := range fullOrQuick(*moveSamples, 1) {
		if client != "udhcpc" { // it ignores T1, and has just had an ACK
			h.Renews()
		}
		address := fmt.Sprint("10.77.0.", 20+n%2)
		began := time.Now()
		reserve(address)
		for !slices.Equal(h.Addresses(), []string{address}) {
			if time.Since(began) > limit {
				return []float64{math.Inf(1)}
			}
			time.Sleep(20 * time.Millisecond)
		}
		took = append(took, time.Since(began).Seconds())
	}
	return took
}
