package dhcpd

import (
	"fmt"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func nthMAC(n int) spec.MAC { return spec.MAC{2, 0, 0, byte(n >> 16), byte(n >> 8), byte(n)} }

// crowdSpec has one /16 with IPv6, and so many reservations, all of them pinned.
func crowdSpec(hosts int) *pb.Spec {
	source := specWith()
	source.Networks[0].Subnet = "10.77.0.0/16"
	source.Networks[0].Dhcp = &pb.Dhcp{Probe: new(false)}
	for i := range hosts {
		source.Reservations = append(source.Reservations, reserve(fmt.Sprint("host-", i), nthMAC(i), ""))
	}
	return source
}

// crowdRig serves crowdSpec, and every host has its lease.
func crowdRig(b *testing.B, hosts int) *rig {
	g := newRig(b, crowdSpec(hosts)).gateway
	var stored []lease.Record
	for r := range g.Reservations().All() {
		client := lease.Client{Server: gatewayIP.As4()}
		stored = append(stored, lease.Record{Host: hostOf(r, spec.IPv4), Client: client, Addr: g.Address(r, spec.IPv4), Term: time.Hour})
	}
	r := blankRig(b, stored)
	r.write(spec.Whole(g))
	return r
}

// BenchmarkOneWrite times DHCP's share of a write, ChoosePins and Configure, among
// 500 and among 50,000 reservations and leases. Each write is undone by the next.
func BenchmarkOneWrite(b *testing.B) {
	small, large := crowdRig(b, 500), crowdRig(b, 50000)
	for _, c := range []struct {
		name   string
		upsert *pb.Spec
	}{
		{"NewPin", &pb.Spec{Reservations: []*pb.Reservation{reserve("new", macA, "")}}},
		{"Move", &pb.Spec{Reservations: []*pb.Reservation{reserve("host-7", nthMAC(7), "10.77.0.20")}}},
		{"Forward", &pb.Spec{Forwards: []*pb.Forward{{Name: "web", Protocol: "tcp", PublicPort: "443", PrivateIp: "10.77.0.21"}}}},
		{"Rule", &pb.Spec{FirewallRules: []*pb.FirewallRule{{Name: "all", Direction: "egress", Action: "drop"}}}},
	} {
		b.Run(c.name, func(b *testing.B) {
			writeSmall, writeLarge := small.writeAndUndo(c.upsert), large.writeAndUndo(c.upsert)
			var amongSmall, amongLarge time.Duration
			for b.Loop() {
				amongSmall += timed(writeSmall)
				amongLarge += timed(writeLarge)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(amongSmall.Seconds()*1e6/float64(2*b.N), "µs/among-500")
			b.ReportMetric(amongLarge.Seconds()*1e6/float64(2*b.N), "µs/among-50000")
			b.ReportMetric(float64(amongLarge)/float64(amongSmall), "ratio")
		})
	}
}

func (r *rig) writeAndUndo(upsert *pb.Spec) func() {
	delta, err := r.gateway.Update(upsert, nil)
	check(r.t, err)
	pins, _ := r.ChoosePins(delta)
	delta = delta.WithPins(pins)
	undo := &spec.Delta{Old: delta.New, New: delta.Old}
	for _, e := range delta.Edits {
		undo.Edits = append(undo.Edits, spec.Edit{Old: e.New, New: e.Old})
	}
	unpinned, err := r.gateway.Update(upsert, nil)
	check(r.t, err)

	return func() {
		_, _ = r.ChoosePins(unpinned)
		r.Configure(delta)
		r.Configure(undo)
		r.Cleared(r.Pending())
	}
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// BenchmarkFirstWrite times the pinning and configuring of 5,000 and of 50,000 reservations at once.
func BenchmarkFirstWrite(b *testing.B) {
	firstWrite := func(hosts int) func() {
		delta, err := spec.Blank().Apply(crowdSpec(hosts))
		check(b, err)
		return func() { blankRig(b, nil).write(delta) }
	}
	writeSmall, writeLarge := firstWrite(5000), firstWrite(50000)
	var small, large time.Duration
	for b.Loop() {
		small += timed(writeSmall)
		large += timed(writeLarge)
	}
	b.ReportMetric(float64(large)/float64(small), "ratio")
}

// BenchmarkRenewal times a routine renewal among 50,000 leases, from packet to packet.
func BenchmarkRenewal(b *testing.B) {
	r := crowdRig(b, 50000)
	addr := r.gateway.Address(r.gateway.Reservations().Get("host-7"), spec.IPv4)
	packet := message(dhcpv4.MessageTypeRequest, nthMAC(7), holding(addr.String()))
	b.ReportAllocs()
	for b.Loop() {
		r.now = r.now.Add(time.Second)
		if sent := r.deliver(packet); len(sent) != 1 {
			b.Fatalf("sent %d packets, want the ACK", len(sent))
		}
	}
}
