package integration

import (
	"fmt"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestAForwardWorksFromOutsideAndByHairpin(t *testing.T) {
	t.Parallel()
	for _, protocol := range []lab.Protocol{tcp, udp} {
		t.Run(protocol.String(), func(t *testing.T) {
			gw := start(t, &pb.Forward{Name: "web", PublicPort: "8443", PrivateIp: "10.77.0.20", PrivatePort: "443"})
			a, b := gw.host(macA).at("10.77.0.20"), gw.host(macB).at("10.77.0.21")
			a.serve("A", protocol, ":443")

			reads(t, "the caller from outside", gw.outside.call(protocol, "203.0.113.10:8443").From.Addr(), "203.0.113.1")
			reads(t, "the neighbour", b.call(protocol, "203.0.113.10:8443").From.Addr(), "10.77.0.1")
			reads(t, "the target itself", a.call(protocol, "203.0.113.10:8443").From.Addr(), "10.77.0.1")
		})
	}
}

func TestAForwardTakesOnlyItsOwnProtocolAndAddress(t *testing.T) {
	gw := start(t,
		&pb.Uplink{Addresses: []string{"203.0.113.11"}},
		&pb.Forward{Name: "web", Protocol: "tcp", PublicIp: "203.0.113.11", PublicPort: "443", PrivateIp: "10.77.0.20"},
	)
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside

	otherProtocol, otherAddress := x.send(udp, "203.0.113.11:443"), x.send(tcp, "203.0.113.10:443")
	a.receivesOnly(x.send(tcp, "203.0.113.11:443"), otherProtocol, otherAddress)
}

func TestAForwardLeavesOtherUsesOfItsPortAlone(t *testing.T) {
	gw := start(t,
		&pb.Forward{Name: "dns", Protocol: "udp", PublicPort: "53", PrivateIp: "10.77.0.20"},
		&pb.Forward{Name: "web", Protocol: "tcp", PublicPort: "443", PrivateIp: "10.77.0.20"},
	)
	a, b := gw.host(macA).at("10.77.0.20"), gw.host(macB).at("10.77.0.21")
	gw.outside.serve("X", tcp, ":443")

	reads(t, "the web server", b.call(tcp, "198.51.100.7:443").Name, "X")
	reads(t, "the resolver's answer", b.resolve(lab.Resolver, "www.example.com"), "[198.51.100.7]")
	reads(t, "the gateway's answer", b.resolve(gatewayIP, "www.example.com"), "[198.51.100.7]")
	control := gw.outside.send(udp, "203.0.113.10:53")
	a.neverSaw("its neighbour's traffic", func(f lab.Frame) bool {
		return f.To.Addr() == ip("10.77.0.20") && f.From.Addr() != lab.Router
	}, control)
}

func TestARangeMapsPortForPort(t *testing.T) {
	gw := start(t, &pb.Forward{Name: "media", PublicPort: "7000-7009", PrivateIp: "10.77.0.20", PrivatePort: "8000-8009"})
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside

	for _, protocol := range []lab.Protocol{tcp, udp} {
		for i := range 10 {
			arrived := a.receives(x.send(protocol, fmt.Sprint("203.0.113.10:", 7000+i)))
			reads(t, "the target", arrived.To, fmt.Sprint("10.77.0.20:", 8000+i))
		}
		below, above := x.send(protocol, "203.0.113.10:6999"), x.send(protocol, "203.0.113.10:7010")
		a.receivesOnly(x.send(protocol, "203.0.113.10:7003"), below, above)
	}
}

func TestOnePrivatePortTakesAWholeRange(t *testing.T) {
	gw := start(t, &pb.Forward{Name: "web", PublicPort: "7000-7002", PrivateIp: "10.77.0.20", PrivatePort: "80"})
	a := gw.host(macA).at("10.77.0.20")
	for port := 7000; port <= 7002; port++ {
		reads(t, "the target", a.receives(gw.outside.send(tcp, fmt.Sprint("203.0.113.10:", port))).To, "10.77.0.20:80")
	}
}

func TestSourcesMayOverlapOrMatchEveryone(t *testing.T) {
	nested := &pb.Forward{Name: "nested", PublicPort: "22", PrivateIp: "10.77.0.20", Sources: []string{"198.51.100.0/24", "198.51.100.7/32"}}
	open := &pb.Forward{Name: "open", PublicPort: "80", PrivateIp: "10.77.0.20", Sources: []string{"0.0.0.0/0"}}
	gw := start(t, nested, open)
	a, b, x := gw.host(macA).at("10.77.0.20"), gw.host(macB).at("10.77.0.21"), gw.outside
	equal(t, "the spec", gw.spec().GetSpec(), newSpec(nested, open))

	a.receives(x.sendFrom("192.0.2.9", tcp, "203.0.113.10:80"))
	a.receives(x.sendFrom("198.51.100.7", tcp, "203.0.113.10:22"))
	stranger, neighbour := x.sendFrom("198.51.101.0", tcp, "203.0.113.10:22"), b.send(tcp, "203.0.113.10:22")
	a.receivesOnly(x.sendFrom("198.51.100.255", tcp, "203.0.113.10:22"), stranger, neighbour)
}

func TestAForwardIsRetargetedAndDeletedInPlace(t *testing.T) {
	ssh := &pb.Forward{Name: "ssh", PublicPort: "2023", PrivateIp: "10.77.0.20"}
	web := &pb.Forward{Name: "web", PublicPort: "80", PrivateIp: "10.77.0.21"}
	gw := start(t, ssh, web)
	a, b, x := gw.host(macA).at("10.77.0.20"), gw.host(macB).at("10.77.0.21"), gw.outside
	a.receives(x.send(tcp, "203.0.113.10:2023"))

	ssh.PrivateIp = "10.77.0.21"
	gw.apply(ssh, web)
	b.receives(x.send(tcp, "203.0.113.10:2023"))

	gw.apply(web)
	deleted := x.send(tcp, "203.0.113.10:2023")
	b.receivesOnly(x.send(tcp, "203.0.113.10:80"), deleted)
}
