package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"google.golang.org/protobuf/proto"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// crowdedGateway has some reserved hosts, each with its lease, and twice as many forwards.
type crowdedGateway struct {
	*Gateway
	spec  *pb.Spec
	hosts *relay
}

// Half of the forwards name a reservation, and one in a hundred has sources.
func newCrowdedGateway(b *testing.B, hosts int) *crowdedGateway {
	forwards := listOf(2*hosts, func(n int) *pb.Forward {
		f := nthForward(n)
		if n%100 == 1 {
			f.Sources = []string{nthSource(n)}
		}
		if n%2 == 0 {
			return following(f, n/2)
		}
		return f
	})
	gw := &crowdedGateway{Gateway: bareGateway(b), spec: wideSpec(
		&pb.Spec{Reservations: listOf(hosts, nthReservation), Forwards: forwards},
		ExtraAddresses("203.0.113.11"),
		FirewallRules("name: blocklist, direction: ingress, action: drop, sources: 192.0.2.0/24", "name: open, direction: ingress, protocol: both"),
		Reserved("asleep", MacA, "10.77.2.10"),
		&pb.Forward{Name: "to-asleep", PublicPort: "2023", Reservation: "asleep"},
	)}
	gw.Start()
	putSpec(gw.Gateway, gw.spec)
	gw.hosts = newRelay(gw.Gateway).fillTo(hosts)
	settle(gw.Agent)
	return gw
}

// A writeCycle is some writes of one resource, after which the spec means what it did before.
type writeCycle struct {
	subject string
	writes  []namedWrite
}

type namedWrite struct {
	verb    string
	request *pb.UpdateRequest
}

func upsertOf(part proto.Message) *pb.UpdateRequest {
	upsert := &pb.Spec{}
	switch part := part.(type) {
	case *pb.Spec:
		upsert = part
	case *pb.Reservation:
		upsert.Reservations = append(upsert.Reservations, part)
	case *pb.Forward:
		upsert.Forwards = append(upsert.Forwards, part)
	case *pb.StaticNat:
		upsert.StaticNats = append(upsert.StaticNats, part)
	}
	return &pb.UpdateRequest{Upsert: upsert}
}

// lifeOf creates a resource, changes it and deletes it.
func lifeOf(subject string, created, changed proto.Message, names *pb.ResourceNames) writeCycle {
	return writeCycle{subject, []namedWrite{{"create", upsertOf(created)}, {"change", upsertOf(changed)}, {"delete", &pb.UpdateRequest{Delete: names}}}}
}

// changeOf changes something that is there, and changes it back.
func changeOf(subject string, changed, original proto.Message) writeCycle {
	return writeCycle{subject, []namedWrite{{"change", upsertOf(changed)}, {"restore", upsertOf(original)}}}
}

// cycles write every kind of resource but a network.
func (gw *crowdedGateway) cycles() []writeCycle {
	name := []string{"new"}
	forward := func(target string, sources ...string) *pb.Forward {
		return &pb.Forward{Name: "new", PublicPort: "5300", PrivateIp: target, Sources: sources}
	}
	staticNAT := func(target string) *pb.StaticNat {
		return &pb.StaticNat{Name: "new", PublicIp: "203.0.113.11", PrivateIp: target}
	}
	rule := func(ports string) *pb.Spec {
		return FirewallRules("name: new, direction: ingress, action: drop, protocol: tcp, ports: " + ports)
	}
	record := func(address string) *pb.Spec {
		return &pb.Spec{DnsRecords: []*pb.DnsRecord{{Name: "new", Host: "new.example.org", Values: []string{address}}}}
	}
	moved := nthReservation(0)
	moved.Ip = "10.77.2.30"
	ends := &pb.Spec{Forwards: []*pb.Forward{gw.spec.GetForwards()[0], gw.spec.GetForwards()[len(gw.spec.GetForwards())-1]}}
	otherEnds := proto.CloneOf(ends)
	for _, f := range otherEnds.GetForwards() {
		f.PrivatePort = "81"
	}

	return []writeCycle{
		lifeOf("a reservation", Reserved("new", MacC, "10.77.2.20"), Reserved("new", MacC, "10.77.2.21"), &pb.ResourceNames{Reservations: name}),
		lifeOf("a pinned reservation", Reserved("new", MacC, ""), Reserved("new", LateMAC, ""), &pb.ResourceNames{Reservations: name}),
		changeOf("a reservation that a forward names", Reserved("asleep", MacA, "10.77.2.11"), Reserved("asleep", MacA, "10.77.2.10")),
		changeOf("a reservation with a lease", moved, nthReservation(0)),
		lifeOf("a forward", forward("10.77.2.40"), forward("10.77.2.41"), &pb.ResourceNames{Forwards: name}),
		lifeOf("a forward with sources", forward("10.77.2.40", "198.51.100.0/24", "192.0.2.7"), forward("10.77.2.40", "198.51.100.0/25"),
			&pb.ResourceNames{Forwards: name}),
		changeOf("the first and last forwards", otherEnds, ends),
		lifeOf("a static NAT", staticNAT("10.77.2.50"), staticNAT("10.77.2.51"), &pb.ResourceNames{StaticNats: name}),
		lifeOf("a firewall rule", rule("25"), rule("26"), &pb.ResourceNames{FirewallRules: name}),
		lifeOf("a DNS record", record("10.77.2.60"), record("10.77.2.61"), &pb.ResourceNames{DnsRecords: name}),
		changeOf("flow_log", FromYAML("flow_log: {drops: true}"), FromYAML("flow_log: {}")),
		changeOf("firewall", FromYAML("firewall: {default_ingress: drop}"), FromYAML("firewall: {}")),
		changeOf("dns", FromYAML("dns: {upstreams: 198.51.100.7}"), FromYAML("dns: {}")),
		changeOf("nat", FromYAML("nat: {timeouts: {udp: 45s}}"), FromYAML("nat: {}")),
		changeOf("uplink", FromYAML("uplink: {interface: wan0, addresses: [203.0.113.11, 203.0.113.12]}"), &pb.Spec{Uplink: gw.spec.GetUplink()}),
	}
}

func (gw *crowdedGateway) write(ctx context.Context, w namedWrite) error {
	response, err := gw.API.Update(ctx, w.request)
	if err != nil {
		return err
	}
	if len(response.GetChanges()) == 0 {
		return fmt.Errorf("%v changed nothing", w.request)
	}
	return nothingFailed(response.GetStatus())
}

// BenchmarkWrites times a write of one resource on a large gateway, and on one a hundredth its size.
func BenchmarkWrites(b *testing.B) {
	table := newResults(b)
	hosts := shrunk(manyLeases)
	small := newCrowdedGateway(b, max(1, hosts/100))
	large := newCrowdedGateway(b, hosts)
	for _, gw := range []*crowdedGateway{small, large} {
		// The walk of live flows costs both the same, and would flatter every ratio. With no flow it is skipped.
		gw.Run("conntrack", "--flush")
	}

	for i, cycle := range large.cycles() {
		onSmall := newCycleTimes(small, small.cycles()[i])
		onLarge := newCycleTimes(large, cycle)
		interleave(fullOrQuick(7, 1), onSmall.cpu, onLarge.cpu)
		for j, w := range cycle.writes {
			table.row("ms to "+w.verb+" "+cycle.subject, onLarge.writes[j], onSmall.writes[j], atMostTimes(3))
		}
		table.row("  CPU ms for those, with work left for later", onLarge.cpu, onSmall.cpu, goal{})
	}
}

// BenchmarkOneRule times a write of one firewall rule with every limit nearly reached, and with a hundredth of each list.
func BenchmarkOneRule(b *testing.B) {
	table := newResults(b)
	cycle := lifeOf("a firewall rule",
		FirewallRules("name: new, direction: ingress, action: drop, protocol: tcp, ports: 25"),
		FirewallRules("name: new, direction: ingress, action: drop, protocol: tcp, ports: 26"),
		&pb.ResourceNames{FirewallRules: []string{"new"}})
	timesAt := func(divisor int) *cycleTimes {
		part := nearEveryLimit(divisor)
		part.FirewallRules = part.GetFirewallRules()[1:] // which leaves room for one more
		gw := &crowdedGateway{Gateway: bareGateway(b), spec: wideSpec(part)}
		plugNetworks(gw.Gateway, gw.spec)
		gw.Start()
		Check(b, applyWhole(Patiently(b), gw.Gateway, gw.spec))
		settle(gw.Agent)
		return newCycleTimes(gw, cycle)
	}
	small := timesAt(100)
	large := timesAt(1)
	interleave(fullOrQuick(7, 1), small.cpu, large.cpu)
	for i, w := range cycle.writes {
		table.row("ms to "+w.verb+" "+cycle.subject, large.writes[i], small.writes[i], atMostTimes(3))
	}
}

// cycleTimes are the samples of one cycle on one gateway. Taking a sample of cpu runs the cycle.
type cycleTimes struct {
	writes []*series
	cpu    *series
}

func newCycleTimes(gw *crowdedGateway, cycle writeCycle) *cycleTimes {
	const name = "a hundredth"
	times := &cycleTimes{writes: listOf(len(cycle.writes), func(int) *series { return &series{name: name} })}
	times.cpu = &series{name: name, take: func() float64 {
		before := cpuTime(gw.Agent)
		for i, w := range cycle.writes {
			ctx := Patiently(gw.T)
			times.writes[i].add(millisecondsOf(func() { Check(gw.T, gw.write(ctx, w)) }))
			settle(gw.Agent)
		}
		return (cpuTime(gw.Agent) - before).Seconds() * 1000
	}}
	return times
}

// BenchmarkRenewalsAmongWrites times renewals on a large gateway, with and without a stream of writes of every kind.
func BenchmarkRenewalsAmongWrites(b *testing.B) {
	table := newResults(b)
	gw := newCrowdedGateway(b, shrunk(manyLeases))
	count := fullOrQuick(3000, 500)
	var writes []namedWrite
	for _, cycle := range gw.cycles() {
		writes = append(writes, cycle.writes...)
	}

	written := 0
	rate := &series{}
	quiet := &series{name: "no writes", take: func() float64 {
		settle(gw.Agent)
		return gw.hosts.renewSteadily(count).quantile(0.99)
	}}
	busy := &series{take: func() float64 {
		streaming, stop := context.WithCancel(b.Context())
		var writer sync.WaitGroup
		writer.Go(func() {
			first := written
			began := time.Now()
			for ; streaming.Err() == nil; written++ {
				if err := gw.write(b.Context(), writes[written%len(writes)]); err != nil {
					b.Error(err)
					break
				}
			}
			rate.add(float64(written-first) / time.Since(began).Seconds())
		})
		defer writer.Wait()
		defer stop()
		return gw.hosts.renewSteadily(count).quantile(0.99)
	}}
	interleave(fullOrQuick(5, 1), quiet, busy)
	table.row("ms a renewal, p99, among writes", busy, quiet, atMostPeerPlus(5))
	table.row("writes/s meanwhile", rate, nil, goal{})
}

// renewSteadily sends a renewal each millisecond, and returns the milliseconds to each answer. It
// does not wait for one before the next, or a server that stalls would delay just one of them.
func (r *relay) renewSteadily(count int) *series {
	const lastAnswer = 2 * time.Second
	firstXID := r.xid + 1
	r.xid += uint32(count)
	sent := make([]time.Time, count)
	answered := make([]time.Time, count)
	Check(r.t, r.conn.SetReadDeadline(time.Time{}))

	var listener sync.WaitGroup
	listener.Go(func() {
		reply := make([]byte, 1500)
		for left := count; left > 0; {
			if _, err := r.conn.Read(reply); err != nil {
				return
			}
			i := binary.BigEndian.Uint32(reply[xidAt:]) - firstXID
			if i < uint32(count) && answered[i].IsZero() {
				answered[i] = time.Now()
				left--
			}
		}
	})
	renewals := r.renewals[1:] // a write moves the first host
	tick := time.Tick(time.Millisecond)
	for i := range count {
		<-tick
		xid := firstXID + uint32(i)
		message := renewals[int(xid)%len(renewals)]
		binary.BigEndian.PutUint32(message[xidAt:], xid)
		sent[i] = time.Now()
		_, err := r.conn.WriteToUDPAddrPort(message, netip.AddrPortFrom(GatewayIP, dhcpv4.ServerPort))
		Check(r.t, err)
	}
	Check(r.t, r.conn.SetReadDeadline(time.Now().Add(lastAnswer)))
	listener.Wait()

	return &series{samples: listOf(count, func(i int) float64 {
		if answered[i].IsZero() {
			return never
		}
		return answered[i].Sub(sent[i]).Seconds() * 1000
	})}
}
