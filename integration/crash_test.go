package integration

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestKillsAtRandomMomentsLoseNothingThatWasAcknowledged(t *testing.T) {
	gw := newGateway(t)
	gw.start()
	writers := []*countingWriter{{port: 1000, ownsUplink: true}, {port: 2000}, {port: 3000}}
	gw.apply(&pb.Network{Subnet: "10.77.0.0/16", Dhcp: &pb.Dhcp{Pool: "10.77.1.0-10.77.255.254", Probe: new(false)}})
	for _, w := range writers {
		gw.update(w.request(1))
		w.acknowledged = 1
	}
	crowd := gw.newCrowd()
	random := seeded(t)
	killWithin := func(limit time.Duration) {
		<-time.After(time.Duration(random.Int64N(int64(limit))))
		gw.agent.kill()
	}

	landedUnacknowledged := 0
	for kill := range 200 {
		var running sync.WaitGroup
		answered, started := make(chan struct{}, len(writers)), time.Now()
		for _, w := range writers {
			running.Go(func() { w.writeUntilError(gw, answered) })
		}
		stopCrowd := crowd.arrive()
		// Timed by a write, the kills hit every phase of one on a slow machine and on a fast one.
		<-answered
		killWithin(time.Since(started))
		stopCrowd()
		running.Wait()
		gw.conn.Close()
		if kill%4 == 0 {
			gw.agent = spawn(t, gw.lab.Gateway, gw.daemon())
			killWithin(30 * time.Millisecond) // while it recovers
		}
		gw.start()

		stored := gw.spec()
		generation, elements, addresses := 1, []string{}, []string{"lan0 10.77.0.1/16", "wan0 203.0.113.10/24"}
		for i, w := range writers {
			pair := stored.GetSpec().GetForwards()[2*i : 2*i+2]
			if pair[0].GetPrivatePort() == strconv.Itoa(w.acknowledged+1) {
				w.acknowledged++
				landedUnacknowledged++
			}
			last := w.request(w.acknowledged).GetUpsert()
			equal(t, "a writer's forwards", pair, last.GetForwards())
			for _, f := range last.GetForwards() {
				elements = append(elements, fmt.Sprintf("%s : 10.77.0.20 . %s", f.GetPublicPort(), f.GetPrivatePort()))
			}
			if w.ownsUplink {
				equal(t, "the uplink", stored.GetSpec().GetUplink(), last.GetUplink())
				addresses = append(addresses, "wan0 "+last.GetUplink().GetAddresses()[0]+"/32")
			}
			generation += w.acknowledged
		}
		equal(t, "the generation", stored.GetGeneration(), uint64(generation))
		equal(t, "the kernel's forwards", gw.forwardsInKernel(), elements)
		equal(t, "the kernel's addresses", gw.addressLines(), addresses)
		equal(t, "converged", gw.status().GetConverged(), true)
		equal(t, "the warnings", gw.status().GetWarnings(), nil)
		equal(t, "the acknowledged leases that are gone", crowd.missingFrom(gw), nil)
		if t.Failed() {
			t.Fatalf("after kill %d", kill+1)
		}
	}

	t.Logf("%d writes, of which %d landed unacknowledged; %d leases", gw.spec().GetGeneration(), landedUnacknowledged, len(crowd.acked()))
	if landedUnacknowledged == 0 || len(crowd.acked()) == 0 {
		t.Error("the kills missed the load")
	}
}

// countingWriter owns two forwards, and writes the next number to both at once.
type countingWriter struct {
	port         int
	ownsUplink   bool
	acknowledged int
}

func (w *countingWriter) request(number int) *pb.UpdateRequest {
	request := upserting(forwardOnPort(w.port), forwardOnPort(w.port+1))
	for _, f := range request.Upsert.Forwards {
		f.PrivatePort = strconv.Itoa(number)
	}
	if w.ownsUplink {
		request.Upsert.Uplink = &pb.Uplink{Interface: "wan0", Addresses: []string{fmt.Sprint("203.0.113.", 100+number%100)}}
	}
	return request
}

// writeUntilError signals the end of its first write.
func (w *countingWriter) writeUntilError(gw *gateway, first chan<- struct{}) {
	signal := sync.OnceFunc(func() { first <- struct{}{} })
	for ctx := patiently(gw.t); ; w.acknowledged++ {
		_, err := gw.api.Update(ctx, w.request(w.acknowledged+1))
		if signal(); err != nil {
			equal(gw.t, "the code of a write that a kill cut short", status.Code(err), codes.Unavailable)
			return
		}
	}
}

// crowd is new DHCP clients, each of which takes one lease.
type crowd struct {
	*script
	size uint16

	mu     sync.Mutex
	leases []string // as "ip mac"
}

func (gw *gateway) newCrowd() *crowd {
	gw.t.Helper()
	c := &crowd{script: gw.host(macA).script()}
	tap, err := c.Tap()
	check(gw.t, err)
	gw.t.Cleanup(func() { tap.Close() })
	go c.answer(tap)
	return c
}

func (c *crowd) arrive() (stop func() int) {
	return c.repeat(2*time.Millisecond, func() error {
		c.size++
		c.forget()
		return c.conn.Send(lab.Discover().With(dhcpv4.WithHwAddr(net.HardwareAddr{2, 0, 0, 0, byte(c.size >> 8), byte(c.size)})))
	})
}

func (c *crowd) answer(tap *lab.Tap) {
	for {
		frame, err := tap.Read(time.Time{})
		if err != nil {
			return
		}
		switch reply, ok := lab.ParseReply(frame); {
		case ok && reply.MessageType() == dhcpv4.MessageTypeOffer:
			_ = c.conn.Send(lab.Select(reply).With(dhcpv4.WithHwAddr(reply.ClientHWAddr))) // fails only as the test ends
		case ok && reply.MessageType() == dhcpv4.MessageTypeAck:
			c.mu.Lock()
			c.leases = append(c.leases, fmt.Sprint(reply.Address(), " ", reply.ClientHWAddr))
			c.mu.Unlock()
		}
	}
}

func (c *crowd) acked() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.leases)
}

func (c *crowd) missingFrom(gw *gateway) (missing []string) {
	gw.t.Helper()
	acked, held := c.acked(), map[string]bool{}
	for request := (&pb.ListLeasesRequest{PageSize: 10_000}); ; {
		page, err := gw.api.ListLeases(patiently(gw.t), request)
		check(gw.t, err)
		for _, lease := range page.GetLeases() {
			held[lease.GetIp()+" "+lease.GetMac()] = true
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			break
		}
	}
	for _, lease := range acked {
		if !held[lease] {
			missing = append(missing, lease)
		}
	}
	return missing
}
