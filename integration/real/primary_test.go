package real

import (
	"testing"

	"google.golang.org/grpc/codes"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func (m machine) awaitPrimary(address string) {
	m.T.Helper()
	m.AwaitStatus("the primary is "+address, func(s *pb.Status) bool { return s.GetUplink().GetPrimaryAddress() == address })
}

func TestConnectionsOutliveThePrimaryBeingRemovedAndPutBack(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	m := machine{Gateway: gw}
	gw.IP(`
		address add 203.0.113.20/24 dev wan0
		route replace default via 203.0.113.1 src 203.0.113.10`)
	a.Serve("a", TCP, ":22")
	x.Serve("x", TCP, peerService)
	outbound, _ := a.Connect(TCP, peerService)
	inbound, _ := x.Connect(TCP, PublicSSH)

	gw.IP("address delete 203.0.113.10/24 dev wan0")
	m.awaitPrimary("203.0.113.20")
	Mentions(t, gw.WarnsOf("NO_DEFAULT_ROUTE"), "IPv4", "wan0")

	gw.IP(`
		address add 203.0.113.10/24 dev wan0
		route add default via 203.0.113.1 src 203.0.113.10`)
	m.awaitPrimary("203.0.113.10")
	gw.StopsWarning()
	Echoes(t, outbound, 1000)
	Echoes(t, inbound, 1000)
	Reads(t, "the source of a new flow", gw.LeavesFrom(a, "10.77.0.20"), "203.0.113.10")
	forbidden := x.Send(UDP, "203.0.113.20:2023")
	a.ReceivesOnly(x.ControlToA(), forbidden)
}

func TestThePrimaryFollowsTheRouterOfADefaultRouteWithoutASource(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	x.IP("address add 192.0.2.1/24 dev eth0")
	steady := a.UDPFlow("10.77.0.20:4000", "198.51.100.7:4000")
	Reads(t, "the source", x.Receives(steady.Send()).From.Addr(), "203.0.113.10")

	gw.IP(`
		address add 192.0.2.10/24 dev wan0
		route replace default via 192.0.2.1`)
	machine{Gateway: gw}.awaitPrimary("192.0.2.10")
	Reads(t, "the source of the live flow", x.Receives(steady.Send()).From.Addr(), "192.0.2.10")
	forbidden := x.ControlToA()
	a.ReceivesOnly(x.Send(UDP, "192.0.2.10:2023"), forbidden)
}

func TestADeclaredPrimaryIsWaitedForAndNotReplaced(t *testing.T) {
	gw := Start(t, &pb.Uplink{Primary: "203.0.113.20"}, SSHToA)
	a, x := gw.Host(MacA).At("10.77.0.20"), gw.Outside
	status := gw.Status()
	reasons := []string{status.GetUplink().GetReason(), status.GetNetworks()[0].GetReason(), status.GetForwards()[0].GetReason()}
	Equal(t, "the reasons", reasons, []string{"NO_PUBLIC_ADDRESS", "NO_PUBLIC_ADDRESS", "NO_PUBLIC_ADDRESS"})
	early := a.ControlOutward()
	Eventually(t, "the flow is dropped", func() bool { return gw.Counts()["NO_OUTBOUND"] > 0 })

	gw.IP("address add 203.0.113.20/24 dev wan0")
	gw.Converges()
	x.ReceivesOnly(a.ControlOutward(), early)
	Reads(t, "the source", gw.LeavesFrom(a, "10.77.0.20"), "203.0.113.20")
	forbidden := x.ControlToA()
	a.ReceivesOnly(x.Send(UDP, "203.0.113.20:2023"), forbidden)
}

func TestAWriteThatWouldTakeAWorkingForwardsPortIsRefused(t *testing.T) {
	gw, a, _, x := TwoHosts(t, ExtraAddresses("203.0.113.11"))
	rival := &pb.Forward{Name: "rival", PublicIp: "203.0.113.10", PublicPort: "2020-2023", PrivateIp: "10.77.0.21"}
	refusal := gw.RefusesUpdate(codes.FailedPrecondition, Upserting(rival))
	Mentions(t, refusal.Message(), "forwards[rival].public_port", "forward ssh", "2023")

	// The two can also meet when the primary changes.
	rival.PublicIp = "203.0.113.11"
	gw.Update(Upserting(rival))
	uplink := &pb.Uplink{Interface: "wan0", Addresses: []string{"203.0.113.11"}, Primary: "203.0.113.11"}
	gw.RefusesUpdate(codes.FailedPrecondition, &pb.UpdateRequest{Upsert: &pb.Spec{Uplink: uplink}})
	a.Receives(x.ControlToA())
}
