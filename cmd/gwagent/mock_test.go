package main

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// mockAgent answers as a test tells it to.
type mockAgent struct {
	pb.UnimplementedGatewayServiceServer

	apply func(*pb.ApplyRequest) (*pb.ApplyResponse, error)
	// metadata, if set, gets that of each Apply.
	metadata chan metadata.MD
	leases   func(*pb.ListLeasesRequest) *pb.ListLeasesResponse
	spec     *pb.Spec
	// statuses are watched in turn, and GetStatus gets the first.
	statuses []*pb.Status
}

func (m *mockAgent) Apply(ctx context.Context, r *pb.ApplyRequest) (*pb.ApplyResponse, error) {
	if m.metadata != nil {
		md, _ := metadata.FromIncomingContext(ctx)
		m.metadata <- md
	}
	return m.apply(r)
}

func (m *mockAgent) GetSpec(context.Context, *pb.GetSpecRequest) (*pb.GetSpecResponse, error) {
	return &pb.GetSpecResponse{Spec: m.spec}, nil
}

func (m *mockAgent) GetStatus(context.Context, *pb.GetStatusRequest) (*pb.Status, error) {
	return m.statuses[0], nil
}

func (m *mockAgent) WatchStatus(_ *pb.WatchStatusRequest, stream grpc.ServerStreamingServer[pb.Status]) error {
	for _, s := range m.statuses {
		if err := stream.Send(s); err != nil {
			return err
		}
	}
	<-stream.Context().Done()
	return stream.Context().Err() // as the agent does: its copy of a deadline can pass before the caller's
}

func (m *mockAgent) ListLeases(_ context.Context, r *pb.ListLeasesRequest) (*pb.ListLeasesResponse, error) {
	return m.leases(r), nil
}

func (m *mockAgent) serveOn(t *testing.T, listener net.Listener, options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(options...)
	pb.RegisterGatewayServiceServer(server, m)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server
}

func (m *mockAgent) serve(t *testing.T) {
	t.Helper()
	m.serveOn(t, listenForTest(t, "unix", testSocket(t)))
}

// testSocket points commands at a path where nothing listens yet.
func testSocket(t *testing.T) string {
	t.Helper()
	t.Chdir(t.TempDir()) // a socket's path must be short
	path := "agent%?#.sock"
	t.Setenv("GWAGENT_SOCKET", path)
	return path
}

func listenForTest(t *testing.T, network, address string) net.Listener {
	t.Helper()
	listener, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// transcript is output that a test can wait for.
type transcript struct {
	mu      sync.Mutex
	text    strings.Builder
	written chan struct{}
}

func (tr *transcript) Write(p []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	select {
	case tr.written <- struct{}{}:
	default:
	}
	return tr.text.Write(p)
}

func (tr *transcript) String() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.String()
}

// invocation is a command line that is running.
type invocation struct {
	t              *testing.T
	stdout, stderr transcript
	written        chan struct{}
	interrupt      context.CancelFunc
	exited         chan struct{}
	code           int
}

const testSpec = "uplink:\n  interface: wan0\n"

// invoke starts a command line, with testSpec on its standard input. Call
// testSocket or serve first, so that it cannot reach a real agent.
func invoke(t *testing.T, args ...string) *invocation {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	in := &invocation{t: t, interrupt: cancel, written: make(chan struct{}, 1), exited: make(chan struct{})}
	in.stdout.written, in.stderr.written = in.written, in.written

	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(testSpec))
	root.SetOut(&in.stdout)
	root.SetErr(&in.stderr)
	go func() {
		in.code = execute(ctx, root)
		close(in.exited)
	}()
	return in
}

// until waits for text to have been printed n times.
func (in *invocation) until(text string, n int) {
	in.t.Helper()
	for strings.Count(in.stdout.String()+in.stderr.String(), text) < n {
		select {
		case <-in.written:
		case <-in.exited:
			in.t.Fatalf("exited without %q:\n%s%s", text, &in.stdout, &in.stderr)
		}
	}
}

// exits checks the exit status, and that standard error has each of the
// complaints. It returns standard output.
func (in *invocation) exits(code int, complaints ...string) string {
	in.t.Helper()
	<-in.exited
	if in.code != code {
		in.t.Errorf("exited %d, want %d:\n%s%s", in.code, code, &in.stdout, &in.stderr)
	}
	for _, complaint := range complaints {
		if !strings.Contains(in.stderr.String(), complaint) {
			in.t.Errorf("standard error lacks %q:\n%s", complaint, &in.stderr)
		}
	}
	return in.stdout.String()
}

func sameText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%q\nwant:\n%q", got, want)
	}
}

func dbStatus(generation uint64, state pb.State, why string) *pb.Status {
	return &pb.Status{
		Generation: generation, Converged: state == pb.State_STATE_APPLIED,
		Reservations: []*pb.ReservationStatus{{Name: "db", State: state, Reason: why, CurrentIp: "10.0.0.3"}},
	}
}

func dbPending(generation uint64, why string) *pb.Status {
	return dbStatus(generation, pb.State_STATE_PENDING, why)
}

func dbApplied(generation uint64) *pb.Status { return dbStatus(generation, pb.State_STATE_APPLIED, "") }

// dbAdded answers Apply as if the spec added one reservation.
func dbAdded(s *pb.Status) func(*pb.ApplyRequest) (*pb.ApplyResponse, error) {
	return func(*pb.ApplyRequest) (*pb.ApplyResponse, error) {
		return &pb.ApplyResponse{Generation: 2, Status: s, Changes: []*pb.Change{
			{Action: pb.ChangeAction_CHANGE_ACTION_CREATE, Path: "reservations[db]"},
		}}, nil
	}
}

const dbAddedText = "+ reservations[db]\ngeneration 2: 1 added, 0 changed, 0 removed\n"
