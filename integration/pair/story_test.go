package pair

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var storyLength = flag.Int("faults", 100, "how many faults the story has")

// fault strikes a member, and returns what mends it.
type fault func(p *Pair, m *Member) (mend func())

var machineFaults = map[string]fault{
	"the VM dies": func(_ *Pair, m *Member) func() {
		m.Die()
		return func() {
			m.Boot()
			m.Join()
		}
	},
	"the VM dies with its disk": func(p *Pair, m *Member) func() {
		p.Settles() // or this disk may be the only one with a write
		m.Die()
		m.LoseDisk()
		return func() {
			m.Boot()
			m.Join()
		}
	},
	"the agent dies": func(_ *Pair, m *Member) func() {
		m.Agent.Kill()
		return func() { m.Join() }
	},
	"the agent stops": func(_ *Pair, m *Member) func() {
		m.Stop()
		return func() { m.Join() }
	},
	"the agent freezes": func(_ *Pair, m *Member) func() { return m.Agent.Freeze() },
	"the uplink goes":   func(_ *Pair, m *Member) func() { return m.Unplug("wan0") },
	"the LAN goes":      func(_ *Pair, m *Member) func() { return m.Unplug("lan0") },
	"keepalived dies": func(_ *Pair, m *Member) func() {
		m.Agent.KillChild("keepalived")
		return func() {}
	},
	"a handover is asked for": func(p *Pair, m *Member) func() {
		_, _ = m.API.Handover(Patiently(p.T), &pb.HandoverRequest{}) // a standby refuses
		return func() {}
	},
}

var pathFaults = map[string]fault{
	"the first path is cut":  func(p *Pair, _ *Member) func() { return p.CutPath(0) },
	"the second path is cut": func(p *Pair, _ *Member) func() { return p.CutPath(1) },
	"both paths are cut": func(p *Pair, _ *Member) func() {
		first, second := p.CutPath(0), p.CutPath(1)
		return func() {
			first()
			second()
		}
	},
}

// faultLengths lie on both sides of the election's time, and of the addresses' lifetime.
var faultLengths = []time.Duration{0, 0, 100 * time.Millisecond, 300 * time.Millisecond, 500 * time.Millisecond, time.Second, 4 * time.Second}

func TestAHundredFaultsLoseNoReplicatedWriteAndLeaveOneActive(t *testing.T) {
	p := newPair(t)
	random := Seeded(t)
	p.Start(Masqueraded, &pb.Dhcp{RenewTime: "10s"})
	replicated := [2][]string{}
	var stops []func() int
	for _, m := range p.Members {
		stops = append(stops, keepWriting(p, m, &replicated[m.Number]))
	}

	var hosts []*Host
	for faults := 0; faults < *storyLength; {
		if faults >= 8*len(hosts) {
			h := p.Host(fmt.Sprintf("02:77:00:00:01:%02x", len(hosts)))
			h.StartClient("dhclient", "--dual-stack")
			hosts = append(hosts, h)
		}
		var mends []func()
		for _, kinds := range [][]map[string]fault{{machineFaults}, {machineFaults}, {pathFaults}, {machineFaults, pathFaults}}[random.IntN(4)] {
			mends = append(mends, strike(p, random, kinds))
			faults++
		}
		<-time.After(faultLengths[random.IntN(len(faultLengths))])
		for _, mend := range mends {
			mend()
		}
		if random.IntN(2) == 0 {
			p.Settles()
		}
	}
	for _, stop := range stops {
		stop()
	}

	active, standby := agree(p)
	Equal(t, "the active's addresses", active.FloatingAddresses(), allFloating)
	EventuallyEqual(t, "the standby's", func() (int, int) { return len(standby.FloatingAddresses()), 0 })
	kept := forwardsOf(active)
	promised := slices.Concat(replicated[:]...)
	t.Logf("%d writes were replicated, and %d are kept", len(promised), len(kept))
	if len(promised) < *storyLength/2 {
		t.Errorf("only %d writes were replicated", len(promised))
	}
	Equal(t, "the replicated writes that are lost", len(slices.DeleteFunc(promised, func(name string) bool { return slices.Contains(kept, name) })), 0)
	EventuallyEqual(t, "what the hosts have, against the leases", func() (held, leased []string) {
		for _, h := range hosts {
			for _, address := range slices.Concat(h.Addresses(), h.Addresses6()) {
				held = append(held, address+" "+h.MAC.String())
			}
		}
		return slices.Sorted(slices.Values(held)), slices.Sorted(slices.Values(active.Leases()))
	})
	holders := map[string]bool{}
	for _, lease := range active.Leases() {
		address, _, _ := strings.Cut(lease, " ")
		Equal(t, "whether "+address+" has another holder", holders[address], false)
		holders[address] = true
	}
	if len(holders) < len(hosts) {
		t.Errorf("%d hosts have only %d leases", len(hosts), len(holders))
	}
}

func strike(p *Pair, random *rand.Rand, kinds map[string]fault) (mend func()) {
	name := slices.Sorted(maps.Keys(kinds))[random.IntN(len(kinds))]
	m := p.Members[random.IntN(2)]
	p.T.Logf("%s member %d: %s", time.Now().Format("15:04:05.000"), m.Number, name)
	return kinds[name](p, m)
}

// keepWriting adds forwards through one member, and notes those that are said to be replicated.
func keepWriting(p *Pair, m *Member, replicated *[]string) (stop func() int) {
	const interval = 100 * time.Millisecond
	conn, err := grpc.NewClient("unix://"+m.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: interval, MaxDelay: interval}, MinConnectTimeout: time.Second}))
	Check(p.T, err)
	p.T.Cleanup(func() { conn.Close() })
	port := 10_000 + m.Number
	return p.Outside.Repeat(interval, func() error {
		ctx, cancel := context.WithTimeout(p.T.Context(), 10*time.Second)
		defer cancel()
		port += 2
		forward := ForwardOnPort(port)
		reply, _ := pb.NewGatewayServiceClient(conn).Update(ctx, Upserting(forward)) // only a reply promises anything
		if reply.GetReplicated() {
			*replicated = append(*replicated, forward.GetName())
		}
		return nil
	})
}
