package api

import (
	"context"
	"io"
	"log/slog"
	"math"
	"runtime"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/pair"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// fakeAgent answers as a test tells it to. Any other method panics.
type fakeAgent struct {
	Agent
	apply  func(*pb.Spec) error
	watch  func(ctx context.Context, send func(*pb.Status) error) error
	backup func(io.Writer) error
}

func (fakeAgent) Member() *pair.Member { return nil }

func (f fakeAgent) Apply(_ context.Context, _ agent.Write, source *pb.Spec) (agent.Result, error) {
	return agent.Result{}, f.apply(source)
}

func (f fakeAgent) Watch(ctx context.Context, send func(*pb.Status) error) error {
	return f.watch(ctx, send)
}

func (f fakeAgent) Backup(_ context.Context, w io.Writer) error { return f.backup(w) }

// connect serves the agent on a Unix socket, and returns a client's connection to it.
func connect(t *testing.T, a Agent, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	t.Chdir(t.TempDir()) // a socket's path must be short
	listener, err := ListenUnix("api.sock")
	check(t, err)
	server := newServer(a, nil, slog.New(slog.DiscardHandler))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	options = append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	conn, err := grpc.NewClient("unix:api.sock", options...)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// allocatedBy returns the bytes that the whole process allocates while f runs.
func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
