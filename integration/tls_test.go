package integration

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"os/exec"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/lab"
	"github.com/gwagent/gwagent/internal/lab/testca"
	"github.com/gwagent/gwagent/internal/mtls"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const apiAddress = "203.0.113.10:7443"

// startListening starts an agent with no spec, which serves the clients of a new CA on TCP.
func startListening(t *testing.T, flags ...string) (*gateway, *testca.CA) {
	t.Helper()
	gw, ca := newGateway(t), testca.New(t)
	gw.start(append(gw.listenFlags(ca), flags...)...)
	return gw, ca
}

// remoteCLI starts a gwagent command on the outside host, which trusts ca.
func (gw *gateway) remoteCLI(ca *testca.CA, as testca.Pair, args ...string) *process {
	gw.t.Helper()
	args = append(args, "--address", apiAddress, "--tls-ca", ca.File, "--tls-cert", as.Cert, "--tls-key", as.Key)
	return spawn(gw.t, gw.outside.Namespace, exec.Command("gwagent", args...))
}

// remoteConn leads from the outside host to the API.
func (gw *gateway) remoteConn(with credentials.TransportCredentials) *grpc.ClientConn {
	gw.t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+apiAddress, grpc.WithTransportCredentials(with),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return gw.outside.Dial(ctx, "tcp", address)
		}))
	check(gw.t, err)
	gw.t.Cleanup(func() { conn.Close() })
	return conn
}

func (gw *gateway) clientTLS(ca *testca.CA, as testca.Pair) *tls.Config {
	gw.t.Helper()
	config, err := mtls.Client(as.Cert, as.Key, ca.File, "")
	check(gw.t, err)
	return config
}

func TestARemoteWriteIsLoggedWithItsCertificatesName(t *testing.T) {
	gw, ca := startListening(t)
	client := ca.Issue("control-plane")

	gw.remoteCLI(ca, client, "apply", "--wait", "-f", samples+"valid/pat.yaml").exits(0)
	gw.logs("caller=cert:control-plane", "generation=1", "action=create", "forwards[db-ssh]")
	equal(t, "the spec from afar", gw.remoteCLI(ca, client, "get").exits(0), gw.cli("get").exits(0))
	mentions(t, gw.remoteCLI(testca.New(t), client, "get").exits(1), "certificate")
}

func TestACallerWithoutAGoodCertificateGetsNothing(t *testing.T) {
	gw, ca := startListening(t, "--tls-client-name", "control-plane", "--tls-client-name", "spiffe://example.org/operator")
	good := ca.Issue("control-plane")
	anonymous, old := gw.clientTLS(ca, good), gw.clientTLS(ca, good)
	anonymous.GetClientCertificate = nil
	old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12

	for name, with := range map[string]credentials.TransportCredentials{
		"plaintext":      insecure.NewCredentials(),
		"TLS 1.2":        credentials.NewTLS(old),
		"no certificate": credentials.NewTLS(anonymous),
		"a foreign CA":   credentials.NewTLS(gw.clientTLS(ca, testca.New(t).Issue("control-plane"))),
		"an expired one": credentials.NewTLS(gw.clientTLS(ca, ca.Issue("control-plane", testca.Expired))),
		"another name":   credentials.NewTLS(gw.clientTLS(ca, ca.Issue("billing"))),
	} {
		conn := gw.remoteConn(with)
		_, err := pb.NewGatewayServiceClient(conn).Apply(patiently(t), &pb.ApplyRequest{Spec: newSpec()})
		equal(t, "the code of a write with "+name, status.Code(err), codes.Unavailable)
		_, err = health.NewHealthClient(conn).Check(patiently(t), &health.HealthCheckRequest{})
		equal(t, "the code of a health check with "+name, status.Code(err), codes.Unavailable)
	}
	equal(t, "the generation", gw.spec().GetGeneration(), 0)
	gw.logs("connection refused", "203.0.113.1:", "expired")
	gw.logs("not allowed", "billing")

	gw.remoteCLI(ca, good, "status").exits(0)
	gw.remoteCLI(ca, ca.Issue("", testca.URI("spiffe://example.org/operator")), "status").exits(0)
}

func TestRotatedCertificatesNeedNoRestart(t *testing.T) {
	gw, oldCA := startListening(t)
	newCA := testca.New(t)
	oldClient, newClient := oldCA.Issue("control-plane"), newCA.Issue("control-plane")
	watch := gw.watchStatus(pb.NewGatewayServiceClient(gw.remoteConn(credentials.NewTLS(gw.clientTLS(oldCA, oldClient)))))
	watch.next()
	gw.remoteCLI(oldCA, newClient, "status").exits(1)

	// Half-way, the key does not fit the certificate.
	key, err := os.ReadFile(newCA.Issue("gateway").Key)
	check(t, err)
	gw.file("key.pem", string(key))
	gw.remoteCLI(oldCA, oldClient, "status").exits(0)

	gw.listenFlags(newCA) // writes all three files anew
	gw.remoteCLI(newCA, newClient, "status").exits(0)
	gw.remoteCLI(newCA, oldClient, "status").exits(1)
	watch.until(atGeneration(gw.apply().GetGeneration()))
}

func TestKeepalivesDropADeadPeerAndKeepAQuietOne(t *testing.T) {
	gw, ca := startListening(t)
	x, client := gw.outside, ca.Issue("control-plane")
	quiet, err := pb.NewGatewayServiceClient(gw.remoteConn(credentials.NewTLS(gw.clientTLS(ca, client)))).
		WatchStatus(t.Context(), &pb.WatchStatusRequest{})
	check(t, err)
	_, err = quiet.Recv()
	check(t, err)

	// Its kernel goes on acknowledging, so only the agent's own pings can tell.
	dead := gw.remoteCLI(ca, client, "status", "--watch")
	dead.prints("not configured")
	dead.freeze()
	x.sees("the agent hang up", func(f lab.Frame) bool { return f.From.String() == apiAddress && f.Flags&(lab.FIN|lab.RST) != 0 })

	gw.apply()
	s, err := quiet.Recv()
	check(t, err)
	equal(t, "the generation that the quiet peer hears", s.GetGeneration(), 1)
}

func TestTheExampleControlPlanePublishesAVM(t *testing.T) {
	gw, ca := startListening(t)
	client := ca.Issue("control-plane")
	publish := func(name, mac, address, port string) *process {
		return spawn(t, gw.outside.Namespace, exec.Command("controlplane", "-gateway", apiAddress,
			"-cert", client.Cert, "-key", client.Key, "-ca", ca.File, "-name", name, "-mac", mac, "-ip", address, "-port", port))
	}
	mentions(t, publish("web", macB, "10.77.0.21", "2024").exits(0), "203.0.113.10:2024 leads to 10.77.0.21:22")

	a := gw.host(macA).script()
	a.take(ip("10.77.0.120"))
	db := publish("db", macA, "10.77.0.20", "2023")
	db.prints("AWAITING_RENEWAL")
	gw.agent.kill()
	gw.start(gw.listenFlags(ca)...)
	a.take(ip("10.77.0.20"))
	mentions(t, db.exits(0), "retrying", "203.0.113.10:2023 leads to 10.77.0.20:22")
	a.at("10.77.0.20").receives(gw.outside.send(tcp, "203.0.113.10:2023"))

	mentions(t, publish("db", macA, "10.77.0.20", "2023").exits(0), "generation 3, 0 changes")
	mentions(t, publish("cache", macC, "10.77.0.22", "2023").exits(1), "CONFLICT forwards[cache].public_port")
	equal(t, "what the example imports of the module", importGraph(t)["examples/controlplane"], []string{"proto/gwagent/v1"})
}
