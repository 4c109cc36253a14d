package machine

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
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestKillsAtRandomMomentsLoseNothingThatWasAcknowledged(t *testing.T) {
	gw := NewGateway(t)
	gw.Start()
	writers := []*countingWriter{{port: 1000, ownsUplink: true}, {port: 2000}, {port: 3000}}
	gw.Apply(&pb.Network{Subnet: "10.77.0.0/16", Dhcp: &pb.Dhcp{Pool: "10.77.1.0-10.77.255.254", Probe: new(false)}})
	for _, w := range writers {
		gw.Update(w.request(1))
		w.acknowledged = 1
	}
	crowd := newCrowd(gw)
	random := Seeded(t)
	killWithin := func(limit time.Duration) {
		<-time.After(time.Duration(random.Int64N(int64(limit))))
		gw.Agent.Kill()
	}

	landedUnacknowledged := 0
	for kill := range 200 {
		var running sync.WaitGroup
		answered := make(chan struct{}, len(writers))
		started := time.Now()
		for _, w := range writers {
			running.Go(func() { w.writeUntilError(gw, answered) })
		}
		stopCrowd := crowd.arrive()
		// Timed by a write, the kills hit every phase of one on a slow machine and on a fast one.
		<-answered
		killWithin(time.Since(started))
		stopCrowd()
		running.Wait()
		gw.Conn.Close()
		if kill%4 == 0 {
			gw.Agent = Spawn(t, gw.Lab.Gateway, gw.Daemon())
			killWithin(30 * time.Millisecond) // while it recovers
		}
		gw.Start()

		stored := gw.Spec()
		generation := 1
		elements := []string{}
		addresses := []string{"lan0 10.77.0.1/16", "wan0 203.0.113.10/24"}
		for i, w := range writers {
			pair := stored.GetSpec().GetForwards()[2*i : 2*i+2]
			if pair[0].GetPrivatePort() == strconv.Itoa(w.acknowledged+1) {
				w.acknowledged++
				landedUnacknowledged++
			}
			last := w.request(w.acknowledged).GetUpsert()
			Equal(t, "a writer's forwards", pair, last.GetForwards())
			for _, f := range last.GetForwards() {
				elements = append(elements, fmt.Sprintf("%s : 10.77.0.20 . %s", f.GetPublicPort(), f.GetPrivatePort()))
			}
			if w.ownsUplink {
				Equal(t, "the uplink", stored.GetSpec().GetUplink(), last.GetUplink())
				addresses = append(addresses, "wan0 "+last.GetUplink().GetAddresses()[0]+"/32")
			}
			generation += w.acknowledged
		}
		Equal(t, "the generation", stored.GetGeneration(), uint64(generation))
		Equal(t, "the kernel's forwards", gw.ForwardsInKernel(), elements)
		Equal(t, "the kernel's addresses", gw.AddressLines(), addresses)
		Equal(t, "converged", gw.Status().GetConverged(), true)
		Equal(t, "the warnings", gw.Status().GetWarnings(), nil)
		Equal(t, "the acknowledged leases that are gone", crowd.missingFrom(gw), nil)
		if t.Failed() {
			t.Fatalf("after kill %d", kill+1)
		}
	}

	t.Logf("%d writes, of which %d landed unacknowledged; %d leases", gw.Spec().GetGeneration(), landedUnacknowledged, len(crowd.acked()))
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
	request := Upserting(ForwardOnPort(w.port), ForwardOnPort(w.port+1))
	for _, f := range request.Upsert.Forwards {
		f.PrivatePort = strconv.Itoa(number)
	}
	if w.ownsUplink {
		request.Upsert.Uplink = &pb.Uplink{Interface: "wan0", Addresses: []string{fmt.Sprint("203.0.113.", 100+number%100)}}
	}
	return request
}

// writeUntilError signals the end of its first write.
func (w *countingWriter) writeUntilError(gw *Gateway, first chan<- struct{}) {
	signal := sync.OnceFunc(func() { first <- struct{}{} })
	for ctx := Patiently(gw.T); ; w.acknowledged++ {
		_, err := gw.API.Update(ctx, w.request(w.acknowledged+1))
		signal()
		if err != nil {
			Equal(gw.T, "the code of a write that a kill cut short", status.Code(err), codes.Unavailable)
			return
		}
	}
}

// crowd is new DHCP clients, each of which takes one lease.
type crowd struct {
	*Script
	size uint16

	mu     sync.Mutex
	leases []string // as "ip mac"
}

func newCrowd(gw *Gateway) *crowd {
	gw.T.Helper()
	c := &crowd{Script: gw.Host(MacA).Script()}
	tap, err := c.Tap()
	Check(gw.T, err)
	gw.T.Cleanup(func() { tap.Close() })
	go c.answer(tap)
	return c
}

func (c *crowd) arrive() (stop func() int) {
	return c.Repeat(2*time.Millisecond, func() error {
		c.size++
		c.Forget()
		return c.Conn.Send(lab.Discover().With(dhcpv4.WithHwAddr(net.HardwareAddr{2, 0, 0, 0, byte(c.size >> 8), byte(c.size)})))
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
			_ = c.Conn.Send(lab.Select(reply).With(dhcpv4.WithHwAddr(reply.ClientHWAddr))) // fails only as the test ends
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

func (c *crowd) missingFrom(gw *Gateway) (missing []string) {
	gw.T.Helper()
	acked := c.acked()
	held := map[string]bool{}
	for request := (&pb.ListLeasesRequest{PageSize: 10_000}); ; {
		page, err := gw.API.ListLeases(Patiently(gw.T), request)
		Check(gw.T, err)
		for _, lease := range page.GetLeases() {
			held[lease.GetIp()+" "+lease.GetMac()] = true
		}
		request.PageToken = page.GetNextPageToken()
		if request.PageToken == "" {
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
