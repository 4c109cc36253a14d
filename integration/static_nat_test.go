package integration

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var (
	staticToA  = &pb.StaticNat{Name: "a", PublicIp: "203.0.113.11", PrivateIp: "10.77.0.20"}
	openStatic = firewallRules("name: open, direction: ingress, destinations: 203.0.113.11")
)

func TestAStaticNATIsClosedUntilARuleNamesItsAddress(t *testing.T) {
	gw, a, b, x := twoHosts(t, threeMore, staticToA, firewallRules("name: wide, direction: ingress"))
	equal(t, "A's source", gw.leavesFrom(a, "10.77.0.20"), "203.0.113.11")
	equal(t, "B's source", gw.leavesFrom(b, "10.77.0.21"), "203.0.113.10")
	inbound, hairpin := x.send(tcp, "203.0.113.11:443"), b.send(tcp, "203.0.113.11:443")
	a.receivesOnly(x.controlToA(), inbound, hairpin)

	gw.apply(threeMore, staticToA, firewallRules(
		"name: https, direction: ingress, protocol: tcp, destinations: 203.0.113.11, ports: 443",
		"name: ping, direction: ingress, protocol: icmp, destinations: 203.0.113.11"))
	a.serve("A", tcp, ":443")
	otherPort := x.send(tcp, "203.0.113.11:444")
	a.receivesOnly(x.sendICMP(echoRequest4, 0, "203.0.113.11"), otherPort)
	reads(t, "the caller from outside", x.call(tcp, "203.0.113.11:443").From.Addr(), "203.0.113.1")
	reads(t, "the caller by hairpin", b.call(tcp, "203.0.113.11:443").From.Addr(), "10.77.0.1")
	reads(t, "the caller when A calls itself", a.call(tcp, "203.0.113.11:443").From.Addr(), "10.77.0.1")
}

func TestAForwardTakesItsOwnPortsOfAStaticNAT(t *testing.T) {
	gw, a, b, x := twoHosts(t, threeMore, staticToA, openStatic)
	flow := x.udpFlow("198.51.100.7:4000", "203.0.113.11:5300")
	a.receives(flow.send())

	gw.update(upserting(&pb.Forward{Name: "game", Protocol: "udp", PublicIp: "203.0.113.11", PublicPort: "5300", PrivateIp: "10.77.0.21"}))
	taken := flow.send()
	reads(t, "the source of B's answer", x.receives(b.answering(b.receives(taken)).send()).From, "203.0.113.11:5300")
	a.receivesOnly(x.send(tcp, "203.0.113.11:5300"), taken)
}

func TestAStaticNATFollowsAHostThatMoves(t *testing.T) {
	gw := start(t)
	a, x := gw.host(macA).at("10.77.0.120").at("10.77.0.20").script(), gw.outside
	a.take(ip("10.77.0.120"))
	gw.apply(threeMore, openStatic, reserved("db", macA, "10.77.0.20"), &pb.StaticNat{Name: "db", PublicIp: "203.0.113.11", Reservation: "db"})
	flow := x.udpFlow("198.51.100.7:4000", "203.0.113.11:5300")
	reads(t, "the target before the move", a.receives(flow.send()).To, "10.77.0.120:5300")
	equal(t, "the source before the move", gw.leavesFrom(a.host, "10.77.0.120"), "203.0.113.11")

	a.nakked(lab.Renew(ip("10.77.0.120"), gatewayIP))
	a.take(ip("10.77.0.20"))
	equal(t, "the target in the status", gw.converges().GetStaticNats()[0].GetTargetIp(), "10.77.0.20")
	reads(t, "the target after the move", a.receives(flow.send()).To, "10.77.0.20:5300")
	equal(t, "the source after the move", gw.leavesFrom(a.host, "10.77.0.20"), "203.0.113.11")
	equal(t, "the source of the old address", gw.leavesFrom(a.host, "10.77.0.120"), "203.0.113.10")
}

func TestWithoutMasqueradeAStaticNATOnlyAnswers(t *testing.T) {
	_, a, _, x := twoHosts(t, threeMore, staticToA, openStatic, &pb.Network{Masquerade: new(false)})
	outward := a.controlOutward()
	answer := a.answering(a.receives(x.send(udp, "203.0.113.11:5300"))).send()
	x.receivesOnly(answer, outward)
	reads(t, "the source of the answer", x.receives(answer).From, "203.0.113.11:5300")
}

func TestAStaticNATOnThePrimaryIsRefused(t *testing.T) {
	refusal := start(t).refuses(codes.FailedPrecondition, &pb.StaticNat{Name: "a", PublicIp: "203.0.113.10", PrivateIp: "10.77.0.20"})
	mentions(t, refusal.Message(), "static_nats[a].public_ip", "primary")
}

func TestTheInsideHostCannotReopenADeniedFlow(t *testing.T) {
	gw, a, _, x := twoHosts(t, threeMore, staticToA, openStatic)
	flow := x.udpFlow("198.51.100.7:4000", "203.0.113.11:5300")
	back := a.answering(a.receives(flow.send()))
	x.receives(back.send())

	gw.apply(sshToA, threeMore, staticToA)
	outward, inward := back.send(), flow.send()
	x.receivesOnly(a.controlOutward(), outward)
	a.receivesOnly(x.controlToA(), inward)
}

func TestALiveOutboundFlowFollowsAStaticNAT(t *testing.T) {
	gw, a, _, x := twoHosts(t, threeMore)
	flow := a.udpFlow("10.77.0.20:4000", "198.51.100.7:9")
	x.receives(flow.send())
	gw.apply(threeMore, staticToA)
	reads(t, "the source with it", x.receives(flow.send()).From.Addr(), "203.0.113.11")
	gw.apply(threeMore)
	reads(t, "the source without it", x.receives(flow.send()).From.Addr(), "203.0.113.10")
}
