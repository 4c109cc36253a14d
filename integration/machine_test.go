package integration

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// These tests are about sharing the machine with its operating system.

func (gw *gateway) shell(commands string) string {
	gw.t.Helper()
	return gw.run("sh", "-ec", commands)
}

func TestLiveFlowsOutlastAGapInTheUplink(t *testing.T) {
	t.Parallel()
	hasPrimary := func(gw *gateway, want string) {
		gw.awaitStatus("the primary is "+want, func(s *pb.Status) bool { return s.GetUplink().GetPrimaryAddress() == want })
	}
	// Each ends with no default route, and the flows judged in that state.
	for name, gap := range map[string]func(*gateway){
		"its address comes back before its route": func(gw *gateway) {
			gw.shell("ip address delete 203.0.113.10/24 dev wan0")
			hasPrimary(gw, "")
			gw.shell("ip address add 203.0.113.10/24 dev wan0")
			hasPrimary(gw, "203.0.113.10")
		},
		"the agent restarts with no route": func(gw *gateway) {
			gw.shell("ip route delete default")
			gw.stop()
			gw.start()
			gw.converges()
		},
		"a write comes while it is down": func(gw *gateway) {
			gw.shell("ip link set wan0 down")
			gw.apply(sshToA)
			gw.shell("ip link set wan0 up")
			gw.converges()
		},
	} {
		t.Run(name, func(t *testing.T) {
			gw, a, _, x := twoHosts(t)
			near, far := a.session("198.51.100.7:80", x, ":80")
			out, in := a.udpFlow("10.77.0.20:4000", "198.51.100.7:9"), x.udpFlow("198.51.100.7:4001", publicSSH)
			outBack, inBack := x.answering(x.receives(out.send())), a.answering(a.receives(in.send()))

			gap(gw)
			gw.shell("ip route add default via 203.0.113.1")
			x.receives(near.send())
			a.receives(far.send())
			a.receives(outBack.send())
			reads(t, "the source of A's answer", x.receives(inBack.send()).From, publicSSH)
		})
	}
}

func TestAFailedNetworkStaysClosedThoughTheSystemGaveItsAddress(t *testing.T) {
	t.Parallel()
	const lanMAC = "02:77:ff:00:00:01"
	for name, c := range map[string]struct {
		network *pb.Network
		fail    func(*gateway)
		reason  string
	}{
		"its subnet overlaps": {&pb.Network{Interface: "lan0"}, func(gw *gateway) {
			gw.addLink("extra0", lateMAC)
			gw.shell("ip address add 10.77.200.1/16 dev extra0")
		}, "SUBNET_OVERLAP"},
		"its link is renamed": {&pb.Network{Interface: "lan0"}, func(gw *gateway) {
			gw.shell("ip link set lan0 down; ip link set lan0 name ens5; ip link set ens5 up")
		}, "SUBNET_OVERLAP"},
		"its MAC is ambiguous": {&pb.Network{Mac: lanMAC}, func(gw *gateway) { gw.addLink("twin0", lanMAC) }, "LINK_AMBIGUOUS"},
	} {
		t.Run(name, func(t *testing.T) {
			gw := newGateway(t)
			gw.shell("ip address add 10.77.0.1/24 dev lan0; ip link set lan0 up")
			a, x, other := gw.host(macA).at("10.77.0.20"), gw.outside, gw.unnamedHost("other0", "02:77:ff:00:01:01", "10.88.1.5")
			x.run("ip", "route", "add", "10.77.0.0/24", "via", "203.0.113.10")
			gw.start()
			c.network.Name, c.network.Subnet = "app", "10.77.0.0/24"
			_, err := gw.api.Apply(patiently(t), &pb.ApplyRequest{Spec: &pb.Spec{Uplink: &pb.Uplink{Interface: "wan0"}, Networks: []*pb.Network{c.network}}})
			check(t, err)
			x.receives(a.controlOutward())

			c.fail(gw)
			gw.awaitStatus("the network fails", func(s *pb.Status) bool { return s.GetNetworks()[0].GetReason() == c.reason })
			// The gateway's own answer shows that the link works.
			serve(t, gw.lab.Gateway, "gateway", udp, "10.77.0.1:99")
			a.reaches(udp, "10.77.0.1:99")
			outward, across := a.controlOutward(), a.send(udp, "10.88.1.5:9")
			inward := []probe{x.send(udp, "10.77.0.20:9"), other.send(udp, "10.77.0.20:9")}
			eventually(t, "all four are dropped", func() bool { return gw.counts()["NETWORK_FAILED"] >= 4 })
			control := other.controlOutward()
			x.receivesOnly(control, outward)
			equal(t, "what crossed to the other link", len(other.seen(across.is)), 0)
			a.receivesOnly(a.sendFrom("10.77.0.20", udp, "10.77.0.1:99"), inward...)
			equal(t, "the explanation", gw.explain("udp", "10.77.0.20", "198.51.100.7:9").GetReason(), "NETWORK_FAILED")
		})
	}
}

func TestCleanupKeepsTheSystemsSecondaryAddressAndRedirectSetting(t *testing.T) {
	gw := newGateway(t)
	gw.shell(`ip address delete 203.0.113.10/24 dev wan0; cd /proc/sys/net/ipv4/conf
		for link in all default wan0; do echo 0 >$link/promote_secondaries; done; echo 0 >all/accept_redirects`)
	gw.start()
	gw.apply(extraAddresses("203.0.113.11/24"))
	gw.shell("ip address add 203.0.113.10/24 dev wan0; ip route add default via 203.0.113.1")
	mentions(t, gw.shell("ip address show wan0"), "secondary")
	gw.converges()
	gw.stop()

	gw.cli("cleanup", "--state-dir", gw.stateDir).exits(0)
	equal(t, "the addresses", gw.addressLines(), []string{"wan0 203.0.113.10/24"})
	mentions(t, gw.shell("ip route"), "default via 203.0.113.1")
	mentions(t, strings.Join(gw.sysctlLines(), " "), "ipv4/conf/all/accept_redirects:0", "all/promote_secondaries:0")
}

func TestCleanupWithoutItsRecordNeedsForce(t *testing.T) {
	gw := start(t)
	gw.stop()
	before, empty := gw.kernelState(), t.TempDir()
	mentions(t, gw.cli("cleanup", "--state-dir", empty).exits(1), "no record", "--force")
	equal(t, "the kernel after the refusal", gw.kernelState(), before)

	gw.cli("cleanup", "--state-dir", empty, "--force").exits(0)
	equal(t, "the ruleset", gw.run("nft", "list", "ruleset"), "")
}

func TestAClientsUDPSocketFailsNoForward(t *testing.T) {
	gw := start(t, &pb.Forward{Name: "media", Protocol: "udp", PublicPort: "40000", PrivateIp: "10.77.0.20"}, sshToA)
	a := gw.host(macA).at("10.77.0.20")
	serve(t, gw.lab.Gateway, "client", udp, ":40000")
	// Once the agent has noticed this later listener, it has seen the client's socket too.
	serve(t, gw.lab.Gateway, "sshd", tcp, ":2023")
	status := gw.awaitStatus("ssh yields", func(s *pb.Status) bool { return s.GetForwards()[1].GetReason() == "SHADOWS_LISTENER" })
	equal(t, "the state of media", status.GetForwards()[0].GetState(), pb.State_STATE_APPLIED)
	a.receives(gw.outside.send(udp, "203.0.113.10:40000"))
}

func TestANetworkOnLoopbackOrUnderAnUplinkAddressIsRefused(t *testing.T) {
	gw := start(t)
	mentions(t, gw.refuses(codes.FailedPrecondition, &pb.Network{Interface: "lo"}).Message(), "networks[app].interface", "loopback")
	mentions(t, gw.refuses(codes.InvalidArgument, extraAddresses("10.0.0.50/8")).Message(), "uplink.addresses[0]", "networks[app]")
}
