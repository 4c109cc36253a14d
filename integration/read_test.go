package integration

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
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestAWatchStartsWithTheStatusAndFollowsAMove(t *testing.T) {
	gw := newGateway(t)
	gw.start()
	watch := gw.watchStatus(gw.api)
	reads(t, "the first status", watch.next().GetReason(), "NOT_CONFIGURED")

	gw.apply()
	watch.until((*pb.Status).GetConverged)
	a := gw.host(macA).script()
	old := a.lease().Address()
	gw.apply(&pb.Reservation{Name: "db", Mac: macA, Ip: "10.77.0.20"})
	reads(t, "the reservation", watch.until(atGeneration(2)).GetReservations()[0].GetReason(), "AWAITING_RENEWAL")
	a.nakked(lab.Renew(old, gatewayIP))
	a.take(ip("10.77.0.20"))
	reads(t, "the host's address", watch.until((*pb.Status).GetConverged).GetReservations()[0].GetCurrentIp(), "10.77.0.20")

	gw.stop()
	var err error
	for err == nil {
		_, err = watch.stream.Recv()
	}
	equal(t, "the code that ends a watch", status.Code(err), codes.Unavailable)
}

func TestAWatcherThatNeverReadsBlocksNobody(t *testing.T) {
	// Each status is larger than the stuck watcher's window.
	many := &pb.Spec{}
	for port := range 2000 {
		many.Forwards = append(many.Forwards, forwardOnPort(10_000+port))
	}
	gw := start(t, many)
	conn, err := grpc.NewClient("unix://"+gw.socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	check(t, err)
	defer conn.Close()
	slow, prompt := gw.watchStatus(pb.NewGatewayServiceClient(conn)), gw.watchStatus(gw.api)
	gw.watchStatus(pb.NewGatewayServiceClient(conn)) // this one is still stuck when the agent stops

	const writes = 20
	for i := range writes {
		prompt.until(atGeneration(gw.update(upserting(forwardOnPort(8000 + i))).GetGeneration()))
	}
	gw.host(macA).script().lease()

	slow.until(atGeneration(1 + writes))
	if slow.heard >= writes {
		t.Errorf("the slow watcher got a backlog of %d statuses, not the latest", slow.heard)
	}
	gw.stop()
}

func TestLeasesComeInPagesAndMatchEveryFilter(t *testing.T) {
	gw := newGateway(t)
	segment := gw.addLink("lan1", lateMAC)
	gw.start()
	unprobed := &pb.Dhcp{Probe: new(false)}
	gw.apply(unprobed, lateNetwork)
	a, macs := gw.host(macA).script(), map[string]net.HardwareAddr{}
	var all []string
	for i := range 7 {
		address := fmt.Sprint("10.77.0.", 100+i)
		all, macs[address] = append(all, address), net.HardwareAddr{2, 0, 0, 0, 0, byte(9 - i)}
		a.lease(lab.Requested(ip(address)), dhcpv4.WithHwAddr(macs[address]))
	}
	gw.hostOn(segment, macB).script().take(ip("10.78.0.9"))
	all = append(all, "10.78.0.9")
	gw.apply(unprobed, lateNetwork, &pb.Reservation{Name: "db", Mac: macs["10.77.0.103"].String(), Ip: "10.77.0.20"})

	list := func(request *pb.ListLeasesRequest) (addresses []string, next string) {
		t.Helper()
		page, err := gw.api.ListLeases(patiently(t), request)
		check(t, err)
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
		{MovingOnly: true, Mac: macB}:      nil,
		{Network: "app", Ip: "10.0.0.0/8"}: all[:7],
	} {
		got, next := list(request)
		equal(t, fmt.Sprint("the leases for ", request), got, want)
		equal(t, "the token of a last page", next, "")
	}

	// A lease that goes from an earlier page shifts no later one.
	first, next := list(&pb.ListLeasesRequest{PageSize: 3})
	check(t, a.conn.Send(lab.Release(ip(all[0]), gatewayIP).With(dhcpv4.WithHwAddr(macs[all[0]]))))
	eventually(t, "the lease is released", func() bool { return len(gw.leases()) == 7 })
	second, next := list(&pb.ListLeasesRequest{PageSize: 3, PageToken: next})
	third, next := list(&pb.ListLeasesRequest{PageSize: 3, PageToken: next})
	equal(t, "the pages", [][]string{first, second, third}, slices.Collect(slices.Chunk(all, 3)))
	equal(t, "the token of the last page", next, "")

	_, err := gw.api.ListLeases(patiently(t), &pb.ListLeasesRequest{PageToken: "next", Mac: "db", Ip: "10.77"})
	equal(t, "the violations", violations(status.Convert(err)), []string{"BAD_VALUE page_token ", "BAD_VALUE mac ", "BAD_VALUE ip "})
}

func TestDiffShowsWhatApplyThenDoes(t *testing.T) {
	gw := newGateway(t)
	gw.start()
	gw.cli("apply", "-f", samples+"valid/minimal.yaml").exits(0)
	pat := samples + "valid/pat.yaml"

	plan := gw.cli("diff", "-f", pat).exits(0)
	mentions(t, plan, "+ forwards[db-ssh]", "~ networks[app]", "dhcp.lease_time: 1h -> ")
	equal(t, "the plan with --exit-code", gw.cli("diff", "--exit-code", "-f", pat).exits(2), plan)
	equal(t, "the generation", gw.spec().GetGeneration(), 1)

	changes := strings.TrimSuffix(plan, lastLines(plan, 2))
	mentions(t, gw.cli("apply", "-f", pat).exits(0), changes+"generation 2")
	equal(t, "the plan for a respelling", gw.cli("diff", "--exit-code", "-f", samples+"respelled/habits.yaml").exits(0), "no changes\n")
}

func TestStatusWatchPrintsEachChangeAndOutlastsARestart(t *testing.T) {
	gw := start(t)
	watch := gw.cli("status", "--watch")
	watch.prints("converged")
	gw.apply(lateNetwork)
	watch.prints("LINK_ABSENT")

	gw.agent.kill()
	gw.start()
	gw.apply(sshToB)
	watch.prints("ssh-b")
	check(t, watch.cmd.Process.Signal(syscall.SIGINT))
	watch.exits(0)
}
