package api

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestAWatchStartsWithTheStatusAndFollowsAMove(t *testing.T) {
	gw := NewGateway(t)
	gw.Start()
	watch := gw.WatchStatus(gw.API)
	Reads(t, "the first status", watch.Next().GetReason(), "NOT_CONFIGURED")

	gw.Apply()
	watch.Until((*pb.Status).GetConverged)
	a := gw.Host(MacA).Script()
	old := a.Lease().Address()
	gw.Apply(&pb.Reservation{Name: "db", Mac: MacA, Ip: "10.77.0.20"})
	Reads(t, "the reservation", watch.Until(AtGeneration(2)).GetReservations()[0].GetReason(), "AWAITING_RENEWAL")
	a.Nakked(lab.Renew(old, GatewayIP))
	a.Take(IP("10.77.0.20"))
	Reads(t, "the host's address", watch.Until((*pb.Status).GetConverged).GetReservations()[0].GetCurrentIp(), "10.77.0.20")

	gw.Stop()
	var err error
	for err == nil {
		_, err = watch.Stream.Recv()
	}
	Equal(t, "the code that ends a watch", status.Code(err), codes.Unavailable)
}

func TestAWatcherThatNeverReadsBlocksNobody(t *testing.T) {
	// Each status is larger than the stuck watcher's window.
	many := &pb.Spec{}
	for port := range 2000 {
		many.Forwards = append(many.Forwards, ForwardOnPort(10_000+port))
	}
	gw := Start(t, many)
	conn, err := grpc.NewClient("unix://"+gw.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	Check(t, err)
	defer conn.Close()
	slow, prompt := gw.WatchStatus(pb.NewGatewayServiceClient(conn)), gw.WatchStatus(gw.API)
	gw.WatchStatus(pb.NewGatewayServiceClient(conn)) // this one is still stuck when the agent stops

	const writes = 20
	for i := range writes {
		prompt.Until(AtGeneration(gw.Update(Upserting(ForwardOnPort(8000 + i))).GetGeneration()))
	}
	gw.Host(MacA).Script().Lease()

	slow.Until(AtGeneration(1 + writes))
	if slow.Heard >= writes {
		t.Errorf("the slow watcher got a backlog of %d statuses, not the latest", slow.Heard)
	}
	gw.Stop()
}

func TestLeasesComeInPagesAndMatchEveryFilter(t *testing.T) {
	gw := NewGateway(t)
	segment := gw.AddLink("lan1", LateMAC)
	gw.Start()
	unprobed := &pb.Dhcp{Probe: new(false)}
	gw.Apply(unprobed, LateNetwork)
	a := gw.Host(MacA).Script()
	macs := map[string]net.HardwareAddr{}
	var all []string
	for i := range 7 {
		address := fmt.Sprint("10.77.0.", 100+i)
		all = append(all, address)
		macs[address] = net.HardwareAddr{2, 0, 0, 0, 0, byte(9 - i)}
		a.Lease(lab.Requested(IP(address)), dhcpv4.WithHwAddr(macs[address]))
	}
	gw.HostOn(segment, MacB).Script().Take(IP("10.78.0.9"))
	all = append(all, "10.78.0.9")
	gw.Apply(unprobed, LateNetwork, &pb.Reservation{Name: "db", Mac: macs["10.77.0.103"].String(), Ip: "10.77.0.20"})

	list := func(request *pb.ListLeasesRequest) (addresses []string, next string) {
		t.Helper()
		page, err := gw.API.ListLeases(Patiently(t), request)
		Check(t, err)
		for _, lease := range page.GetLeases() {
			addresses = append(addresses, lease.GetIp())
		}
		return addresses, page.GetNextPageToken()
	}
	for request, want := range map[*pb.ListLeasesRequest][]string{
		{}:                                 all,
		{PageSize: 8}:                      all,
		{Network: "LATE"}:                  {"10.78.0.9"},
		{Network: "none"}:                  nil,
		{Mac: "0200.0000.0008"}:            {"10.77.0.101"},
		{Ip: "10.77.0.102"}:                {"10.77.0.102"},
		{Ip: "10.77.0.104/30"}:             all[4:7],
		{MovingOnly: true}:                 {"10.77.0.103"},
		{MovingOnly: true, Mac: MacB}:      nil,
		{Network: "app", Ip: "10.0.0.0/8"}: all[:7],
	} {
		got, next := list(request)
		Equal(t, fmt.Sprint("the leases for ", request), got, want)
		Equal(t, "the token of a last page", next, "")
	}

	// A lease that goes from an earlier page shifts no later one.
	first, next := list(&pb.ListLeasesRequest{PageSize: 3})
	Check(t, a.Conn.Send(lab.Release(IP(all[0]), GatewayIP).With(dhcpv4.WithHwAddr(macs[all[0]]))))
	Eventually(t, "the lease is released", func() bool { return len(gw.Leases()) == 7 })
	second, next := list(&pb.ListLeasesRequest{PageSize: 3, PageToken: next})
	third, next := list(&pb.ListLeasesRequest{PageSize: 3, PageToken: next})
	Equal(t, "the pages", [][]string{first, second, third}, slices.Collect(slices.Chunk(all, 3)))
	Equal(t, "the token of the last page", next, "")

	_, err := gw.API.ListLeases(Patiently(t), &pb.ListLeasesRequest{PageToken: "next", Mac: "db", Ip: "10.77"})
	Equal(t, "the violations", violations(status.Convert(err)), []string{"BAD_VALUE page_token ", "BAD_VALUE mac ", "BAD_VALUE ip "})
}

func TestDiffShowsWhatApplyThenDoes(t *testing.T) {
	gw := NewGateway(t)
	gw.Start()
	gw.CLI("apply", "-f", Samples+"valid/minimal.yaml").Exits(0)
	pat := Samples + "valid/pat.yaml"

	plan := gw.CLI("diff", "-f", pat).Exits(0)
	Mentions(t, plan, "+ forwards[db-ssh]", "~ networks[app]", "dhcp.lease_time: 1h -> ")
	Equal(t, "the plan with --exit-code", gw.CLI("diff", "--exit-code", "-f", pat).Exits(2), plan)
	Equal(t, "the generation", gw.Spec().GetGeneration(), 1)

	changes := strings.TrimSuffix(plan, LastLines(plan, 2))
	Mentions(t, gw.CLI("apply", "-f", pat).Exits(0), changes+"generation 2")
	Equal(t, "the plan for a respelling", gw.CLI("diff", "--exit-code", "-f", Samples+"respelled/habits.yaml").Exits(0), "no changes\n")
}

func TestStatusWatchPrintsEachChangeAndOutlastsARestart(t *testing.T) {
	gw := Start(t)
	watch := gw.CLI("status", "--watch")
	watch.Prints("converged")
	gw.Apply(LateNetwork)
	watch.Prints("LINK_ABSENT")

	gw.Agent.Kill()
	gw.Start()
	gw.Apply(SSHToB)
	watch.Prints("ssh-b")
	Check(t, watch.Cmd.Process.Signal(syscall.SIGINT))
	watch.Exits(0)
}
