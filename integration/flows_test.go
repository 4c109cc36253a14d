package integration

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// sshToB is sshToA for the second host.
var sshToB = &pb.Forward{Name: "ssh-b", PublicPort: "2024", PrivateIp: "10.77.0.21", PrivatePort: "22"}

// gameTo keeps its port, so that the target's own packets look like replies once masqueraded.
func gameTo(target string, sources ...string) *pb.Forward {
	return &pb.Forward{Name: "game", PublicPort: "5300", PrivateIp: target, Sources: sources}
}

// twoHosts starts a gateway with A at .20 and B at .21, each behind a forward for control probes.
func twoHosts(t *testing.T, parts ...proto.Message) (gw *gateway, a, b, x *host) {
	t.Helper()
	gw = start(t, append(parts, sshToA, sshToB)...)
	return gw, gw.host(macA).at("10.77.0.20"), gw.host(macB).at("10.77.0.21"), gw.outside
}

func (h *host) controlToA() probe     { return h.send(udp, "203.0.113.10:2023") }
func (h *host) controlToB() probe     { return h.send(udp, "203.0.113.10:2024") }
func (h *host) controlOutward() probe { return h.send(udp, "198.51.100.7:9") }

func TestASteadyInboundFlowFollowsEachWrite(t *testing.T) {
	gw, a, b, x := twoHosts(t)
	flow := x.udpFlow("198.51.100.7:4000", "203.0.113.10:5300").steady()
	early := flow.send()
	a.receivesOnly(x.controlToA(), early)

	gw.apply(sshToA, sshToB, gameTo("10.77.0.20"))
	x.receives(a.answering(a.receives(flow.send())).send())

	gw.apply(sshToA, sshToB, gameTo("10.77.0.21"))
	retargeted := flow.send()
	reads(t, "the source of B's answer", x.receives(b.answering(b.receives(retargeted)).send()).From, "203.0.113.10:5300")
	a.receivesOnly(x.controlToA(), retargeted)

	gw.apply(sshToA, sshToB)
	deleted := flow.send()
	a.receivesOnly(x.controlToA(), deleted)
	b.receivesOnly(x.controlToB(), deleted)

	gw.apply(sshToA, sshToB, gameTo("10.77.0.20"))
	a.receives(flow.send())
}

func TestASteadyOutboundFlowFollowsEachWrite(t *testing.T) {
	closed := &pb.Network{Masquerade: new(false)}
	gw, a, _, x := twoHosts(t, closed)
	flow := a.udpFlow("10.77.0.20:4000", "198.51.100.7:5300").steady()
	// With no way out, only an answer through a forward can serve as a control.
	control := a.answering(a.receives(x.controlToA()))
	early := flow.send()
	x.receivesOnly(control.send(), early)

	gw.apply(sshToA)
	outside := x.receives(flow.send())
	reads(t, "the source outside", outside.From.Addr(), "203.0.113.10")
	back := x.answering(outside)
	a.receives(back.send())

	gw.apply(sshToA, closed)
	inward, outward := back.send(), flow.send()
	a.receivesOnly(x.controlToA(), inward)
	x.receivesOnly(control.send(), outward)

	gw.apply(sshToA)
	x.receives(flow.send())
	x.neverSaw("a private source", fromPrivateAddress, control.send())
}

func TestARetargetTouchesOnlyItsOwnFlows(t *testing.T) {
	first := &pb.Forward{Name: "first", PublicPort: "5300", PrivateIp: "10.77.0.20", PrivatePort: "53"}
	gw, a, b, x := twoHosts(t, first, &pb.Uplink{Addresses: []string{"203.0.113.11"}},
		&pb.Forward{Name: "same-port", PublicIp: "203.0.113.11", PublicPort: "5300", PrivateIp: "10.77.0.21", PrivatePort: "53"},
		&pb.Forward{Name: "same-address", PublicPort: "53", PrivateIp: "10.77.0.22"},
	)
	c := gw.host(macC).at("10.77.0.22")
	toA := x.udpFlow("198.51.100.7:4001", "203.0.113.10:5300").steady()
	toB := x.udpFlow("198.51.100.7:4002", "203.0.113.11:5300").steady()
	toC := x.udpFlow("198.51.100.7:4003", "203.0.113.10:53").steady()
	fromA := a.udpFlow("10.77.0.20:4004", "198.51.100.7:5300").steady()
	a.receives(toA.send())
	b.receives(toB.send())
	c.receives(toC.send())
	x.receives(fromA.send())
	for _, port := range []string{"4002", "4003", "4004"} {
		defer gw.keepsEntry("--proto", "udp", "--sport", port)()
	}

	first.PrivateIp = "10.77.0.22"
	gw.update(upserting(first))
	c.receives(toA.send())
	b.receives(toB.send())
	c.receives(toC.send())
	x.receives(fromA.send())
}

func TestAnOpenSessionEndsWithItsForward(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]*pb.UpdateRequest{
		"deleted":    {Delete: &pb.ResourceNames{Forwards: []string{"game"}}},
		"narrowed":   upserting(gameTo("10.77.0.20", "192.0.2.0/24")),
		"retargeted": upserting(gameTo("10.77.0.21")),
	} {
		for _, first := range []string{"inside", "outside"} {
			t.Run(name+", "+first+" speaks first", func(t *testing.T) {
				gw, a, b, x := twoHosts(t, gameTo("10.77.0.20"))
				outside, inside := x.session("203.0.113.10:5300", a, ":5300")
				bystander, _ := x.session("203.0.113.10:2023", a, ":22")
				a.receives(outside.send())
				x.receives(inside.send())
				defer gw.keepsEntry("--proto", "tcp", "--dport", "2023")()

				gw.update(write)
				var inward, outward probe
				if first == "inside" {
					outward, inward = inside.send(), outside.send()
				} else {
					inward, outward = outside.send(), inside.send()
				}
				a.receivesOnly(bystander.send(), inward)
				b.receivesOnly(x.controlToB(), inward)
				x.receivesOnly(a.controlOutward(), outward)
			})
		}
	}
}

func TestNarrowedSourcesCutOnlyTheSendersLeftOut(t *testing.T) {
	gw, a, _, x := twoHosts(t, gameTo("10.77.0.20"))
	listed, unlisted := x.udpFlow("203.0.113.1:4001", "203.0.113.10:5300"), x.udpFlow("198.51.100.7:4002", "203.0.113.10:5300")
	toListed, toUnlisted := a.answering(a.receives(listed.send())), a.answering(a.receives(unlisted.send()))
	defer gw.keepsEntry("--proto", "udp", "--sport", "4001")()

	gw.update(upserting(gameTo("10.77.0.20", "203.0.113.0/24")))
	outward, inward := toUnlisted.send(), unlisted.send()
	x.receivesOnly(toListed.send(), outward)
	a.receivesOnly(listed.send(), inward)

	gw.update(upserting(gameTo("10.77.0.20")))
	a.receives(unlisted.send())
	x.receives(toUnlisted.send())
}

func TestTheOldTargetCannotReopenADeletedForward(t *testing.T) {
	gw, a, _, x := twoHosts(t, gameTo("10.77.0.20"))
	flow := x.udpFlow("198.51.100.7:4000", "203.0.113.10:5300")
	back := a.answering(a.receives(flow.send()))
	x.receives(back.send())

	gw.apply(sshToA)
	outward, inward := back.send(), flow.send()
	x.receivesOnly(a.controlOutward(), outward)
	a.receivesOnly(x.controlToA(), inward)
}

func TestTheOldTargetCannotKeepARetargetedFlow(t *testing.T) {
	gw, a, b, x := twoHosts(t, gameTo("10.77.0.20"))
	flow := x.udpFlow("198.51.100.7:4000", "203.0.113.10:5300")
	hosts := map[string]*host{"10.77.0.20": a, "10.77.0.21": b}
	old := a.answering(a.receives(flow.send()))

	for _, target := range []string{"10.77.0.21", "10.77.0.20", "10.77.0.21"} {
		gw.update(upserting(gameTo(target)))
		stale, inward := old.send(), flow.send()
		arrived := hosts[target].receives(inward)
		reads(t, "the sender, as "+target+" sees it", arrived.From.Addr(), "198.51.100.7")
		answer := hosts[target].answering(arrived)
		reads(t, "the source of the answer", x.receives(answer.send()).From, "203.0.113.10:5300")

		x.neverSaw("the old target speak from the public port", func(f lab.Frame) bool { return stale.is(f) && f.From.Port() == 5300 },
			old.host.controlOutward())
		old.host.receivesOnly(x.answering(x.receives(old.host.controlOutward())).send(), inward)
		old = answer
	}
}

func TestAHairpinFlowFollowsARetarget(t *testing.T) {
	gw, a, b, x := twoHosts(t, gameTo("10.77.0.20"))
	c := gw.host(macC).at("10.77.0.22")
	flow := c.udpFlow("10.77.0.22:4000", "203.0.113.10:5300")
	a.receives(flow.send())

	gw.update(upserting(gameTo("10.77.0.21")))
	retargeted := flow.send()
	reads(t, "the source of B's answer", c.receives(b.answering(b.receives(retargeted)).send()).From, "203.0.113.10:5300")
	a.receivesOnly(x.controlToA(), retargeted)
}

func TestARemovedNetworkLosesItsFlows(t *testing.T) {
	gw := newGateway(t)
	segment := gw.addLink("lan1", "02:77:ff:00:00:02")
	gw.start()
	gw.apply(sshToA, &pb.Network{Name: "old", Interface: "lan1", Subnet: "10.78.0.0/24"}, gameTo("10.78.0.20"))
	a, b, x := gw.host(macA).at("10.77.0.20"), gw.hostOn(segment, macB).at("10.78.0.20"), gw.outside
	out, in := b.udpFlow("10.78.0.20:4000", "198.51.100.7:9"), x.udpFlow("198.51.100.7:4001", "203.0.113.10:5300")
	x.receives(out.send())
	answer := b.answering(b.receives(in.send()))

	gw.apply(sshToA)
	outward, answered, inward := out.send(), answer.send(), in.send()
	x.receivesOnly(a.controlOutward(), outward, answered)
	gw.apply(sshToA, &pb.Network{Name: "new", Interface: "lan1", Subnet: "10.78.0.0/24"},
		&pb.Forward{Name: "ssh-b", PublicPort: "2024", PrivateIp: "10.78.0.20"})
	again := in.send()
	b.receivesOnly(x.controlToB(), inward, again)
}

func TestFlowsFollowAHostThatMoves(t *testing.T) {
	gw := start(t, sshToB)
	// A answers on both addresses, so that only the gateway decides where a packet goes.
	a, b, x := gw.host(macA).at("10.77.0.120").at("10.77.0.20").script(), gw.host(macB).at("10.77.0.21"), gw.outside
	a.take(ip("10.77.0.120"))
	gw.apply(sshToB, &pb.Reservation{Name: "db", Mac: macA, Ip: "10.77.0.20"}, &pb.Forward{Name: "game", PublicPort: "5300", Reservation: "db"})
	flow := x.udpFlow("198.51.100.7:4000", "203.0.113.10:5300").steady()
	reads(t, "the target before the move", a.receives(flow.send()).To, "10.77.0.120:5300")
	toOldAddress := x.answering(x.receives(a.udpFlow("10.77.0.120:4001", "198.51.100.7:9").send()))
	x.receives(b.udpFlow("10.77.0.21:4002", "198.51.100.7:9").send())
	defer gw.keepsEntry("--proto", "udp", "--sport", "4002")()

	a.nakked(lab.Renew(ip("10.77.0.120"), gatewayIP))
	a.take(ip("10.77.0.20"))
	gw.converges()
	late := toOldAddress.send()
	moved := flow.send()
	reads(t, "the target after the move", a.receives(moved).To, "10.77.0.20:5300")
	a.receivesOnly(moved, late)
}

func TestFlowsFollowThePrimaryAddress(t *testing.T) {
	t.Parallel()
	for name, renumber := range map[string]func(*gateway){
		"without a gap": func(gw *gateway) {
			gw.run("ip", "address", "add", "203.0.113.12/24", "dev", "wan0")
			gw.run("ip", "address", "delete", "203.0.113.10/24", "dev", "wan0")
		},
		"after a gap": func(gw *gateway) {
			gw.run("ip", "address", "delete", "203.0.113.10/24", "dev", "wan0")
			gw.awaitStatus("there is no primary", func(s *pb.Status) bool { return s.GetUplink().GetPrimaryAddress() == "" })
			gw.run("ip", "address", "add", "203.0.113.12/24", "dev", "wan0")
		},
	} {
		t.Run(name, func(t *testing.T) {
			gw, a, b, x := twoHosts(t, &pb.Uplink{Addresses: []string{"203.0.113.11"}},
				&pb.Forward{Name: "fixed", PublicIp: "203.0.113.11", PublicPort: "80", PrivateIp: "10.77.0.21"})
			out, in := a.udpFlow("10.77.0.20:4000", "198.51.100.7:9").steady(), x.udpFlow("198.51.100.7:4001", "203.0.113.10:2023")
			x.receives(out.send())
			a.receives(in.send())
			bystander, _ := x.session("203.0.113.11:80", b, ":80")
			defer gw.keepsEntry("--proto", "tcp", "--dport", "80")()

			renumber(gw)
			gw.awaitStatus("the new primary is in force", func(s *pb.Status) bool {
				return s.GetConverged() && s.GetUplink().GetPrimaryAddress() == "203.0.113.12"
			})
			reads(t, "the source outside", x.receives(out.send()).From.Addr(), "203.0.113.12")
			toOldAddress := in.send()
			a.receivesOnly(x.send(udp, "203.0.113.12:2023"), toOldAddress)
			b.receives(bystander.send())
			x.neverSaw("a private source", fromPrivateAddress, out.send())
		})
	}
}

func TestAWriteWalksTheFlowsOnceOrNotAtAll(t *testing.T) {
	gw := start(t, sshToA)
	walks := func(parts ...proto.Message) uint64 {
		before := gw.status().GetActivity().GetFlowScans()
		gw.apply(parts...)
		return gw.status().GetActivity().GetFlowScans() - before
	}
	equal(t, "the walks for no change", walks(sshToA), 0)
	equal(t, "the walks for a DHCP option", walks(sshToA, &pb.Dhcp{LeaseTime: "2h", Mtu: 1400}), 0)
	equal(t, "the walks for a domain", walks(sshToA, &pb.Network{Domain: "example"}), 0)
	equal(t, "the walks for a reservation", walks(sshToA, &pb.Reservation{Name: "db", Mac: macC, Ip: "10.77.0.30"}), 0)
	equal(t, "the walks for a new forward", walks(sshToA, gameTo("10.77.0.20")), 1)
	equal(t, "the walks for three changes in one write", walks(sshToB, gameTo("10.77.0.21")), 1)
}

func TestAThousandChangesDisturbNoOtherConnection(t *testing.T) {
	gw, a, b, x := twoHosts(t)
	// Each change walks the flows, so finished calls must not pile up.
	check(t, gw.lab.Gateway.SetSysctl("net/netfilter/nf_conntrack_tcp_timeout_time_wait", "1"))
	outside, inside := x.session("203.0.113.10:2024", b, ":22")
	a.serve("A", tcp, ":22")
	stopCalls := x.repeat(5*time.Millisecond, func() error {
		_, err := x.Call(patiently(t), "tcp", "203.0.113.10:2023")
		return err
	})
	stream := x.countedStream("203.0.113.10:2023", a, ":22")

	for i := range 1000 {
		// Besides elements, these change the rules of the chains that the calls pass through.
		write := upserting(gameTo(fmt.Sprint("10.77.0.", 20+i%7), fmt.Sprintf("192.0.2.%d", i%200)))
		switch i % 10 {
		case 3:
			write = &pb.UpdateRequest{Delete: &pb.ResourceNames{Forwards: []string{"game"}}}
		case 6:
			write.Upsert.Networks = []*pb.Network{{Name: "other", Interface: "lan9", Subnet: fmt.Sprintf("10.%d.0.0/24", 100+i/10)}}
		case 9:
			write.Upsert.Uplink = &pb.Uplink{Interface: "wan0", Addresses: []string{fmt.Sprint("203.0.113.", 100+i/10)}}
		}
		equal(t, "the generation", gw.update(write).GetGeneration(), uint64(i+2))
		a.forget()
		x.forget()
	}
	if stopCalls() == 0 {
		t.Error("no call was made")
	}
	stream.lostNothing()
	b.receives(outside.send())
	x.receives(inside.send())
}
