package bench

import (
	"context"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// A statusReader reads until ctx ends. It does not decode, which a real one would do on another machine.
type statusReader func(ctx context.Context, conn *grpc.ClientConn) error

func readNothing(context.Context, *grpc.ClientConn) error { return nil }

func pollStatus(ctx context.Context, conn *grpc.ClientConn) (err error) {
	for err == nil {
		err = conn.Invoke(ctx, pb.GatewayService_GetStatus_FullMethodName, &pb.GetStatusRequest{}, &emptypb.Empty{})
	}
	return err
}

func followStatus(ctx context.Context, conn *grpc.ClientConn) error {
	stream, err := pb.NewGatewayServiceClient(conn).WatchStatus(ctx, &pb.WatchStatusRequest{})
	for err == nil {
		err = stream.RecvMsg(&emptypb.Empty{})
	}
	return err
}

// BenchmarkReaders times writes and new leases, side by side, with and without a reader of a large status.
func BenchmarkReaders(b *testing.B) {
	table := newResults(b)
	gw := bareGateway(b)
	gw.Start("--metrics-listen", MetricsAddress)
	putSpec(gw, wideSpec(manyForwards(100_000)))
	scrape := func(ctx context.Context, _ *grpc.ClientConn) error {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			goroutinesOf(gw)
		}
		return nil
	}
	hosts := newRelay(gw).fill()
	retarget := retargeting(gw)
	conn, err := grpc.NewClient("unix://"+gw.Socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)))
	Check(b, err)
	defer conn.Close()

	cases := []struct {
		name           string
		read           statusReader
		writes, leases series
	}{{name: "no reader", read: readNothing}, {name: "GetStatus", read: pollStatus}, {name: "WatchStatus", read: followStatus}, {name: "scrapes", read: scrape}}
	for round := range fullOrQuick(3, 1) * len(cases) {
		c := &cases[round%len(cases)]
		ctx, cancel := context.WithCancel(b.Context())
		time.AfterFunc(2*time.Second, cancel)
		keepTaking := func(into *series, take func() float64) {
			for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				into.add(take())
			}
		}
		var running sync.WaitGroup
		running.Go(func() { keepTaking(&c.writes, retarget) })
		running.Go(func() { keepTaking(&c.leases, func() float64 { return millisecondsOf(func() { hosts.boot(1) }) }) })
		if err := c.read(ctx, conn); err != nil && ctx.Err() == nil {
			b.Error(err)
		}
		running.Wait()
		time.Sleep(time.Second) // the agent may still be building an abandoned status
	}

	rows := func(measure string, with, without series) {
		without.name = cases[0].name
		table.row(measure, &with, &without, atMostTimes(2))
		table.row(measure+", p99", single("", with.quantile(0.99)), single(without.name, without.quantile(0.99)), goal{})
	}
	for _, c := range cases[1:] {
		rows("ms a write, during "+c.name, c.writes, cases[0].writes)
		rows("ms a new lease, during "+c.name, c.leases, cases[0].leases)
	}
}
