package machine

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func shell(gw *Gateway, commands string) string {
	gw.T.Helper()
	return gw.Run("sh", "-ec", commands)
}

func TestLiveFlowsOutlastAGapInTheUplink(t *testing.T) {
	t.Parallel()
	hasPrimary := func(gw *Gateway, want string) {
		gw.AwaitStatus("the primary is "+want, func(s *pb.Status) bool { return s.GetUplink().GetPrimaryAddress() == want })
	}
	// Each ends with no default route, and the flows judged in that state.
	for name, gap := range map[string]func(*Gateway){
		"its address comes back before its route": func(gw *Gateway) {
			shell(gw, "ip address delete 203.0.113.10/24 dev wan0")
			hasPrimary(gw, "")
			shell(gw, "ip address add 203.0.113.10/24 dev wan0")
			hasPrimary(gw, "203.0.113.10")
		},
		"the agent restarts with no route": func(gw *Gateway) {
			shell(gw, "ip route delete default")
			gw.Stop()
			gw.Start()
			gw.Converges()
		},
		"a write comes while it is down": func(gw *Gateway) {
			shell(gw, "ip link set wan0 down")
			gw.Apply(SSHToA)
			shell(gw, "ip link set wan0 up")
			gw.Converges()
		},
	} {
		t.Run(name, func(t *testing.T) {
			gw, a, _, x := TwoHosts(t)
			near, far := a.Session("198.51.100.7:80", x, ":80")
			out, in := a.UDPFlow("10.77.0.20:4000", "198.51.100.7:9"), x.UDPFlow("198.51.100.7:4001", PublicSSH)
			outBack, inBack := x.Answering(x.Receives(out.Send())), a.Answering(a.Receives(in.Send()))

			gap(gw)
			shell(gw, "ip route add default via 203.0.113.1")
			x.Receives(near.Send())
			a.Receives(far.Send())
			a.Receives(outBack.Send())
			Reads(t, "the source of A's answer", x.Receives(inBack.Send()).From, PublicSSH)
		})
	}
}

func TestAFailedNetworkStaysClosedThoughTheSystemGaveItsAddress(t *testing.T) {
	t.Parallel()
	const lanMAC = "02:77:ff:00:00:01"
	for name, c := range map[string]struct {
		network *pb.Network
		fail    func(*Gateway)
		reason  string
	}{
		"its subnet overlaps": {&pb.Network{Interface: "lan0"}, func(gw *Gateway) {
			gw.AddLink("extra0", LateMAC)
			shell(gw, "ip address add 10.77.200.1/16 dev extra0")
		}, "SUBNET_OVERLAP"},
		"its link is renamed": {&pb.Network{Interface: "lan0"}, func(gw *Gateway) {
			shell(gw, "ip link set lan0 down; ip link set lan0 name ens5; ip link set ens5 up")
		}, "SUBNET_OVERLAP"},
		"its MAC is ambiguous": {&pb.Network{Mac: lanMAC}, func(gw *Gateway) { gw.AddLink("twin0", lanMAC) }, "LINK_AMBIGUOUS"},
	} {
		t.Run(name, func(t *testing.T) {
			gw := NewGateway(t)
			shell(gw, "ip address add 10.77.0.1/24 dev lan0; ip link set lan0 up")
			a, x, other := gw.Host(MacA).At("10.77.0.20"), gw.Outside, gw.UnnamedHost("other0", "02:77:ff:00:01:01", "10.88.1.5")
			x.Run("ip", "route", "add", "10.77.0.0/24", "via", "203.0.113.10")
			gw.Start()
			c.network.Name = "app"
			c.network.Subnet = "10.77.0.0/24"
			gw.ApplySpec(&pb.Spec{Uplink: &pb.Uplink{Interface: "wan0"}, Networks: []*pb.Network{c.network}})
			x.Receives(a.ControlOutward())

			c.fail(gw)
			gw.AwaitStatus("the network fails", func(s *pb.Status) bool { return s.GetNetworks()[0].GetReason() == c.reason })
			// The gateway's own answer shows that the link works.
			Serve(t, gw.Lab.Gateway, "gateway", UDP, "10.77.0.1:99")
			a.Reaches(UDP, "10.77.0.1:99")
			outward, across := a.ControlOutward(), a.Send(UDP, "10.88.1.5:9")
			inward := []Probe{x.Send(UDP, "10.77.0.20:9"), other.Send(UDP, "10.77.0.20:9")}
			Eventually(t, "all four are dropped", func() bool { return gw.Counts()["NETWORK_FAILED"] >= 4 })
			control := other.ControlOutward()
			x.ReceivesOnly(control, outward)
			Equal(t, "what crossed to the other link", len(other.Seen(across.Is)), 0)
			a.ReceivesOnly(a.SendFrom("10.77.0.20", UDP, "10.77.0.1:99"), inward...)
			Equal(t, "the explanation", gw.Explain("udp", "10.77.0.20", "198.51.100.7:9").GetReason(), "NETWORK_FAILED")
		})
	}
}

func TestCleanupKeepsTheSystemsSecondaryAddressAndRedirectSetting(t *testing.T) {
	gw := NewGateway(t)
	shell(gw, `ip address delete 203.0.113.10/24 dev wan0; cd /proc/sys/net/ipv4/conf
		for link in all default wan0; do echo 0 >$link/promote_secondaries; done; echo 0 >all/accept_redirects`)
	gw.Start()
	gw.Apply(ExtraAddresses("203.0.113.11/24"))
	shell(gw, "ip address add 203.0.113.10/24 dev wan0; ip route add default via 203.0.113.1")
	Mentions(t, shell(gw, "ip address show wan0"), "secondary")
	gw.Converges()
	gw.Stop()

	gw.CLI("cleanup", "--state-dir", gw.StateDir).Exits(0)
	Equal(t, "the addresses", gw.AddressLines(), []string{"wan0 203.0.113.10/24"})
	Mentions(t, shell(gw, "ip route"), "default via 203.0.113.1")
	Mentions(t, strings.Join(gw.SysctlLines(), " "), "ipv4/conf/all/accept_redirects:0", "all/promote_secondaries:0")
}

func TestCleanupWithoutItsRecordNeedsForce(t *testing.T) {
	gw := Start(t)
	gw.Stop()
	before := gw.KernelState()
	empty := t.TempDir()
	Mentions(t, gw.CLI("cleanup", "--state-dir", empty).Exits(1), "no record", "--force")
	Equal(t, "the kernel after the refusal", gw.KernelState(), before)

	gw.CLI("cleanup", "--state-dir", empty, "--force").Exits(0)
	Equal(t, "the ruleset", gw.Run("nft", "list", "ruleset"), "")
}

func TestAClientsUDPSocketFailsNoForward(t *testing.T) {
	gw := Start(t, &pb.Forward{Name: "media", Protocol: "udp", PublicPort: "40000", PrivateIp: "10.77.0.20"}, SSHToA)
	a := gw.Host(MacA).At("10.77.0.20")
	Serve(t, gw.Lab.Gateway, "client", UDP, ":40000")
	// Once the agent has noticed this later listener, it has seen the client's socket too.
	Serve(t, gw.Lab.Gateway, "sshd", TCP, ":2023")
	status := gw.AwaitStatus("ssh yields", func(s *pb.Status) bool { return s.GetForwards()[1].GetReason() == "SHADOWS_LISTENER" })
	Equal(t, "the state of media", status.GetForwards()[0].GetState(), pb.State_STATE_APPLIED)
	a.Receives(gw.Outside.Send(UDP, "203.0.113.10:40000"))
}

func TestANetworkOnLoopbackOrUnderAnUplinkAddressIsRefused(t *testing.T) {
	gw := Start(t)
	Mentions(t, gw.Refuses(codes.FailedPrecondition, &pb.Network{Interface: "lo"}).Message(), "networks[app].interface", "loopback")
	Mentions(t, gw.Refuses(codes.InvalidArgument, ExtraAddresses("10.0.0.50/8")).Message(), "uplink.addresses[0]", "networks[app]")
}
