package harness

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	"github.com/gwagent/gwagent/internal/lab/testca"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Gateway is one test's lab and the agent in it.
type Gateway struct {
	T       testing.TB
	Lab     *lab.Lab
	Outside *Host

	Dir, StateDir, Socket string
	Program               string // the agent's binary

	// Each start of the agent renews these.
	Agent *Process
	Conn  *grpc.ClientConn
	API   pb.GatewayServiceClient
}

// Start begins most tests: a running agent that has applied NewSpec(parts...).
func Start(t testing.TB, parts ...proto.Message) *Gateway {
	t.Helper()
	gw := NewGateway(t)
	gw.Start()
	gw.Apply(parts...)
	return gw
}

// NewGateway builds a lab with no agent yet, and makes the test parallel.
func NewGateway(t testing.TB) *Gateway {
	t.Helper()
	if t, ok := t.(*testing.T); ok { // a benchmark runs alone
		t.Parallel()
	}
	return NewLab(t)
}

// NewLab is NewGateway for a test that has several labs, and so calls t.Parallel itself.
func NewLab(t testing.TB) *Gateway {
	t.Helper()
	if !inSandbox() {
		t.Fatal("the package's TestMain must call Main")
	}
	l, err := lab.New()
	Check(t, err)
	t.Cleanup(l.Close)

	gw := gatewayIn(t, l)
	gw.Outside = newHost(t, l.Outside)
	gw.Outside.ServeDNS(lab.Resolver)
	return gw
}

func gatewayIn(t testing.TB, l *lab.Lab) *Gateway {
	t.Helper()
	dir := t.TempDir()
	Check(t, os.Chmod(filepath.Dir(dir), 0o755))
	Check(t, os.Chown(dir, int(Nobody.Uid), int(Nobody.Gid)))
	return &Gateway{T: t, Lab: l, Program: "gwagent", Dir: dir, StateDir: filepath.Join(dir, "state"), Socket: filepath.Join(dir, "sock")}
}

// Daemon is `gwagent run` as the systemd unit starts it: an ordinary user with
// three capabilities.
func (gw *Gateway) Daemon(flags ...string) *exec.Cmd {
	cmd := exec.Command(gw.Program, append([]string{"run", "--state-dir", gw.StateDir, "--socket", gw.Socket}, flags...)...)
	cmd.Env = append(cmd.Environ(), "LOGS_DIRECTORY="+gw.LogDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Credential:  Nobody,
		AmbientCaps: []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_NET_BIND_SERVICE},
	}
	return cmd
}

// ListenFlags make the agent listen on TCP port 7443 for the clients that ca vouches for.
func (gw *Gateway) ListenFlags(ca *testca.CA, moreAddresses ...string) []string {
	gw.T.Helper()
	own := ca.Issue("gateway", testca.Hosts(append(moreAddresses, lab.Public.String())...))
	readable := func(name, path string) string {
		content, err := os.ReadFile(path)
		Check(gw.T, err)
		return gw.File(name, string(content))
	}
	return []string{
		"--listen", ":7443",
		"--tls-cert", readable("cert.pem", own.Cert),
		"--tls-key", readable("key.pem", own.Key),
		"--tls-client-ca", readable("ca.pem", ca.File),
	}
}

// Start starts the agent, and waits until its socket takes connections.
func (gw *Gateway) Start(flags ...string) {
	gw.T.Helper()
	gw.Attach(Spawn(gw.T, gw.Lab.Gateway, gw.Daemon(flags...)))
}

// Attach is the rest of Start, for an agent that the test has spawned in its own way.
func (gw *Gateway) Attach(agent *Process) {
	gw.T.Helper()
	gw.Agent = agent
	Eventually(gw.T, "the agent listens", func() bool {
		if gw.Agent.Exited() {
			gw.T.Fatalf("the agent did not start: %s", gw.Agent.Cmd.ProcessState)
		}
		conn, err := net.Dial("unix", gw.Socket)
		if err == nil {
			conn.Close()
		}
		return err == nil
	})

	conn, err := grpc.NewClient("unix://"+gw.Socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)))
	Check(gw.T, err)
	gw.T.Cleanup(func() { conn.Close() })
	gw.Conn = conn
	gw.API = pb.NewGatewayServiceClient(conn)
}

// Stop stops the agent as systemd does. For a crash, use gw.Agent.Kill.
func (gw *Gateway) Stop() {
	gw.T.Helper()
	Check(gw.T, gw.Agent.Cmd.Process.Signal(syscall.SIGTERM))
	gw.Agent.Exits(0)
}

// CLI starts a gwagent command on the gateway.
func (gw *Gateway) CLI(args ...string) *Process {
	gw.T.Helper()
	return Spawn(gw.T, gw.Lab.Gateway, exec.Command("gwagent", append(args, "--socket", gw.Socket)...))
}

// File writes a file that the agent may read, and returns its path.
func (gw *Gateway) File(name, content string) string {
	gw.T.Helper()
	path := filepath.Join(gw.Dir, name)
	Check(gw.T, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// Run runs a program on the gateway, such as nft or ip: a reader of the kernel
// that shares no code with the agent.
func (gw *Gateway) Run(program string, args ...string) string {
	gw.T.Helper()
	return run(gw.T, gw.Lab.Gateway, program, args...)
}

// IP runs ip commands on the gateway, one a line, as its operating system would.
func (gw *Gateway) IP(commands string) {
	gw.T.Helper()
	runIP(gw.T, gw.Lab.Gateway, commands)
}

// RulesetGeneration is the kernel's count of nftables transactions.
func (gw *Gateway) RulesetGeneration() (generation []byte) {
	gw.T.Helper()
	Check(gw.T, gw.Lab.Gateway.Do(func() error {
		request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0)
		request.AddData(&nl.Nfgenmsg{})
		replies, err := request.Execute(unix.NETLINK_NETFILTER, 0)
		if err != nil {
			return err
		}
		attributes, err := nl.ParseRouteAttrAsMap(replies[0][nl.SizeofNfgenmsg:])
		generation = attributes[unix.NFTA_GEN_ID].Value
		return err
	}))
	return generation
}

// AddLink gives the gateway one more link, down, on a new segment.
func (gw *Gateway) AddLink(name, mac string) *lab.Switch {
	gw.T.Helper()
	segment, err := gw.Lab.AddSwitch()
	Check(gw.T, err)
	Check(gw.T, segment.Plug(gw.Lab.Gateway, name, MAC(mac)))
	return segment
}

// TwoHosts starts a gateway with A at .20 and B at .21, each behind a forward for control probes.
func TwoHosts(t *testing.T, parts ...proto.Message) (gw *Gateway, a, b, x *Host) {
	t.Helper()
	gw = Start(t, append(parts, SSHToA, SSHToB)...)
	return gw, gw.Host(MacA).At("10.77.0.20"), gw.Host(MacB).At("10.77.0.21"), gw.Outside
}
