package integration

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const lateMAC = "02:77:ff:00:00:02"

var lateNetwork = &pb.Network{Name: "late", Mac: lateMAC, Subnet: "10.78.0.0/24"}

func TestALinkMayArriveBeRenamedLeaveAndReturn(t *testing.T) {
	gw := start(t, sshToA, lateNetwork, gameTo("10.78.0.20"))
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	bystander := x.countedStream("203.0.113.10:2023", a, ":22")
	segment, err := gw.lab.AddSwitch()
	check(t, err)
	b := gw.hostOn(segment, macB).at("10.78.0.20").script()
	flow := x.udpFlow("198.51.100.7:4000", "203.0.113.10:5300")

	isAway := func() {
		t.Helper()
		s := gw.awaitStatus("the link is absent", func(s *pb.Status) bool { return s.GetNetworks()[1].GetReason() == "LINK_ABSENT" })
		reads(t, "the network", s.GetNetworks()[1].GetState(), "STATE_PENDING")
		reads(t, "its forward", s.GetForwards()[1].GetReason(), "NETWORK_NOT_READY")
		reads(t, "the other network", s.GetNetworks()[0].GetState(), "STATE_APPLIED")
		flow.send()
	}
	serves := func(name string) {
		t.Helper()
		gw.awaitStatus(name+" is applied", func(s *pb.Status) bool { return s.GetConverged() && s.GetNetworks()[1].GetInterface() == name })
		reads(t, "the DHCP server", b.lease().Server(), "10.78.0.1")
		equal(t, "an outside name", b.resolve(ip("10.78.0.1"), "example.com"), []string{"198.51.100.7"})
		b.receives(flow.send())
		reads(t, "the source outside", x.receives(b.controlOutward()).From.Addr(), "203.0.113.10")
	}

	isAway()
	check(t, segment.Plug(gw.lab.Gateway, "eth7", hardware(lateMAC)))
	serves("eth7")

	thaw := gw.agent.freeze() // or it would bring the link up again before the rename
	gw.run("sh", "-c", "ip link set eth7 down && ip link set eth7 name ens7")
	thaw()
	serves("ens7")

	check(t, gw.lab.Gateway.DeleteLink("ens7"))
	isAway()
	check(t, segment.Plug(gw.lab.Gateway, "enp0s9", hardware(lateMAC)))
	serves("enp0s9")

	equal(t, "the generation", gw.spec().GetGeneration(), 1)
	bystander.lostNothing()
	x.neverSaw("a private destination", func(f lab.Frame) bool { return f.To.Addr().IsPrivate() }, a.controlOutward())
}

func TestTheUplinkMayLeaveAndReturn(t *testing.T) {
	gw := start(t, &pb.Uplink{Addresses: []string{"203.0.113.11"}},
		&pb.Forward{Name: "ssh", PublicIp: "203.0.113.11", PublicPort: "22", PrivateIp: "10.77.0.20"})
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	a.receives(x.send(tcp, "203.0.113.11:22"))

	check(t, gw.lab.Gateway.DeleteLink("wan0"))
	away := gw.awaitStatus("the uplink is absent", func(s *pb.Status) bool { return s.GetUplink().GetReason() == "LINK_ABSENT" })
	reads(t, "the forward", away.GetForwards()[0].GetReason(), "NO_PUBLIC_ADDRESS")
	reads(t, "the DHCP server meanwhile", a.script().lease().Server(), "10.77.0.1")

	// With another MAC, so that the neighbour needs the announcement.
	check(t, gw.lab.WAN.Plug(gw.lab.Gateway, "wan0", hardware(lateMAC)))
	gw.run("sh", "-c", "ip link set wan0 up && ip address add 203.0.113.10/24 dev wan0 && ip route add default via 203.0.113.1")
	gw.converges()
	x.sees("the address announced", func(f lab.Frame) bool {
		return f.ARP != nil && f.ARP.SenderIP == ip("203.0.113.11") && f.FromMAC.String() == lateMAC
	})
	a.receives(x.send(tcp, "203.0.113.11:22"))
	reads(t, "the source outside", x.receives(a.controlOutward()).From.Addr(), "203.0.113.10")
}

func TestAMACOnTwoLinksFailsOnlyItsNetwork(t *testing.T) {
	gw := start(t, lateNetwork)
	gw.addLink("eth7", lateMAC)
	gw.converges()
	gw.addLink("eth8", lateMAC)
	s := gw.awaitStatus("the MAC is ambiguous", func(s *pb.Status) bool { return s.GetNetworks()[1].GetReason() == "LINK_AMBIGUOUS" })
	reads(t, "the network", s.GetNetworks()[1].GetState(), "STATE_FAILED")
	reads(t, "the other network", s.GetNetworks()[0].GetState(), "STATE_APPLIED")

	check(t, gw.lab.Gateway.DeleteLink("eth7"))
	reads(t, "the network's link", gw.converges().GetNetworks()[1].GetInterface(), "eth8")
}

func TestHundredsOfLinksComeAndGoDuringWrites(t *testing.T) {
	gw := start(t, sshToA, lateNetwork)
	batch := func(links int) string {
		var commands strings.Builder
		for pair := range links / 2 {
			fmt.Fprintf(&commands, "link add near%d group 7 type veth peer name far%[1]d\n", pair)
			fmt.Fprintf(&commands, "address add 192.168.%d.1/24 dev near%[1]d\n", pair)
			if pair%50 == 49 {
				commands.WriteString("link delete group 7\n")
			}
		}
		return gw.file("links", commands.String())
	}

	churn := spawn(t, gw.lab.Gateway, exec.Command("ip", "-batch", batch(500)))
	for i := 0; !churn.exited(); i++ {
		s := gw.update(upserting(gameTo(fmt.Sprint("10.77.0.", 20+i%2)))).GetStatus()
		reads(t, "the forward", s.GetForwards()[0].GetState(), "STATE_APPLIED")
		reads(t, "the uplink", s.GetUplink().GetState(), "STATE_APPLIED")
	}
	churn.exits(0)

	// A frozen agent reads no events, so its subscription overflows.
	thaw := gw.agent.freeze()
	gw.run("ip", "-batch", batch(100))
	thaw()
	gw.addLink("eth7", lateMAC)
	gw.converges()
	check(t, gw.lab.Gateway.DeleteLink("eth7"))
	s := gw.awaitStatus("events are heard again", func(s *pb.Status) bool { return s.GetNetworks()[1].GetReason() == "LINK_ABSENT" })
	equal(t, "the count of repairs", s.GetActivity().GetDriftRepairs(), 0)
}
