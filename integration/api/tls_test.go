package api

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
	. "github.com/gwagent/gwagent/internal/lab/harness"
	"github.com/gwagent/gwagent/internal/lab/testca"
	"github.com/gwagent/gwagent/internal/mtls"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const apiAddress = "203.0.113.10:7443"

// startListening starts an agent with no spec, which serves the clients of a new CA on TCP.
func startListening(t *testing.T, flags ...string) (*Gateway, *testca.CA) {
	t.Helper()
	gw := NewGateway(t)
	ca := testca.New(t)
	gw.Start(append(gw.ListenFlags(ca), flags...)...)
	return gw, ca
}

// remoteCLI starts a gwagent command on the outside host, which trusts ca.
func remoteCLI(gw *Gateway, ca *testca.CA, as testca.Pair, args ...string) *Process {
	gw.T.Helper()
	args = append(args, "--address", apiAddress, "--tls-ca", ca.File, "--tls-cert", as.Cert, "--tls-key", as.Key)
	return Spawn(gw.T, gw.Outside.Namespace, exec.Command("gwagent", args...))
}

// remoteConn leads from the outside host to the API.
func remoteConn(gw *Gateway, with credentials.TransportCredentials) *grpc.ClientConn {
	gw.T.Helper()
	conn, err := grpc.NewClient("passthrough:///"+apiAddress, grpc.WithTransportCredentials(with),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return gw.Outside.Dial(ctx, "tcp", address)
		}))
	Check(gw.T, err)
	gw.T.Cleanup(func() { conn.Close() })
	return conn
}

func clientTLS(gw *Gateway, ca *testca.CA, as testca.Pair) *tls.Config {
	gw.T.Helper()
	config, err := mtls.Client(as.Cert, as.Key, ca.File, "")
	Check(gw.T, err)
	return config
}

func TestARemoteWriteIsLoggedWithItsCertificatesName(t *testing.T) {
	gw, ca := startListening(t)
	client := ca.Issue("control-plane")

	remoteCLI(gw, ca, client, "apply", "--wait", "-f", Samples+"valid/pat.yaml").Exits(0)
	gw.Logs("caller=cert:control-plane", "generation=1", "action=create", "forwards[db-ssh]")
	Equal(t, "the spec from afar", remoteCLI(gw, ca, client, "get").Exits(0), gw.CLI("get").Exits(0))
	Mentions(t, remoteCLI(gw, testca.New(t), client, "get").Exits(1), "certificate")
}

func TestACallerWithoutAGoodCertificateGetsNothing(t *testing.T) {
	gw, ca := startListening(t, "--tls-client-name", "control-plane", "--tls-client-name", "spiffe://example.org/operator")
	good := ca.Issue("control-plane")
	anonymous, old := clientTLS(gw, ca, good), clientTLS(gw, ca, good)
	anonymous.GetClientCertificate = nil
	old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12

	for name, with := range map[string]credentials.TransportCredentials{
		"plaintext":      insecure.NewCredentials(),
		"TLS 1.2":        credentials.NewTLS(old),
		"no certificate": credentials.NewTLS(anonymous),
		"a foreign CA":   credentials.NewTLS(clientTLS(gw, ca, testca.New(t).Issue("control-plane"))),
		"an expired one": credentials.NewTLS(clientTLS(gw, ca, ca.Issue("control-plane", testca.Expired))),
		"another name":   credentials.NewTLS(clientTLS(gw, ca, ca.Issue("billing"))),
	} {
		conn := remoteConn(gw, with)
		_, err := pb.NewGatewayServiceClient(conn).Apply(Patiently(t), &pb.ApplyRequest{Spec: NewSpec()})
		Equal(t, "the code of a write with "+name, status.Code(err), codes.Unavailable)
		_, err = health.NewHealthClient(conn).Check(Patiently(t), &health.HealthCheckRequest{})
		Equal(t, "the code of a health check with "+name, status.Code(err), codes.Unavailable)
	}
	Equal(t, "the generation", gw.Spec().GetGeneration(), 0)
	gw.Logs("connection refused", "203.0.113.1:", "expired")
	gw.Logs("not allowed", "billing")

	remoteCLI(gw, ca, good, "status").Exits(0)
	remoteCLI(gw, ca, ca.Issue("", testca.URI("spiffe://example.org/operator")), "status").Exits(0)
}

func TestRotatedCertificatesNeedNoRestart(t *testing.T) {
	gw, oldCA := startListening(t)
	newCA := testca.New(t)
	oldClient := oldCA.Issue("control-plane")
	newClient := newCA.Issue("control-plane")
	watch := gw.WatchStatus(pb.NewGatewayServiceClient(remoteConn(gw, credentials.NewTLS(clientTLS(gw, oldCA, oldClient)))))
	watch.Next()
	remoteCLI(gw, oldCA, newClient, "status").Exits(1)

	// Half-way, the key does not fit the certificate.
	key, err := os.ReadFile(newCA.Issue("gateway").Key)
	Check(t, err)
	gw.File("key.pem", string(key))
	remoteCLI(gw, oldCA, oldClient, "status").Exits(0)

	gw.ListenFlags(newCA) // writes all three files anew
	remoteCLI(gw, newCA, newClient, "status").Exits(0)
	remoteCLI(gw, newCA, oldClient, "status").Exits(1)
	watch.Until(AtGeneration(gw.Apply().GetGeneration()))
}

func TestKeepalivesDropADeadPeerAndKeepAQuietOne(t *testing.T) {
	gw, ca := startListening(t)
	x := gw.Outside
	client := ca.Issue("control-plane")
	quiet, err := pb.NewGatewayServiceClient(remoteConn(gw, credentials.NewTLS(clientTLS(gw, ca, client)))).
		WatchStatus(t.Context(), &pb.WatchStatusRequest{})
	Check(t, err)
	_, err = quiet.Recv()
	Check(t, err)

	// Its kernel goes on acknowledging, so only the agent's own pings can tell.
	dead := remoteCLI(gw, ca, client, "status", "--watch")
	dead.Prints("not configured")
	dead.Freeze()
	x.Sees("the agent hang up", func(f lab.Frame) bool { return f.From.String() == apiAddress && f.Flags&(lab.FIN|lab.RST) != 0 })

	gw.Apply()
	s, err := quiet.Recv()
	Check(t, err)
	Equal(t, "the generation that the quiet peer hears", s.GetGeneration(), 1)
}

func TestTheExampleControlPlanePublishesAVM(t *testing.T) {
	gw, ca := startListening(t)
	client := ca.Issue("control-plane")
	publish := func(name, mac, address, port string) *Process {
		return Spawn(t, gw.Outside.Namespace, exec.Command("controlplane", "-gateway", apiAddress,
			"-cert", client.Cert, "-key", client.Key, "-ca", ca.File, "-name", name, "-mac", mac, "-ip", address, "-port", port))
	}
	Mentions(t, publish("web", MacB, "10.77.0.21", "2024").Exits(0), "203.0.113.10:2024 leads to 10.77.0.21:22")

	a := gw.Host(MacA).Script()
	a.Take(IP("10.77.0.120"))
	db := publish("db", MacA, "10.77.0.20", "2023")
	db.Prints("AWAITING_RENEWAL")
	gw.Agent.Kill()
	gw.Start(gw.ListenFlags(ca)...)
	a.Take(IP("10.77.0.20"))
	Mentions(t, db.Exits(0), "retrying", "203.0.113.10:2023 leads to 10.77.0.20:22")
	a.At("10.77.0.20").Receives(gw.Outside.Send(TCP, "203.0.113.10:2023"))

	Mentions(t, publish("db", MacA, "10.77.0.20", "2023").Exits(0), "generation 3, 0 changes")
	Mentions(t, publish("cache", MacC, "10.77.0.22", "2023").Exits(1), "CONFLICT forwards[cache].public_port")
}

func TestAWriteThatWouldCutOffItsOwnCallerIsRefused(t *testing.T) {
	gw, ca := startListening(t)
	api := pb.NewGatewayServiceClient(remoteConn(gw, credentials.NewTLS(clientTLS(gw, ca, ca.Issue("control-plane")))))
	apply := func(part string) error {
		_, err := api.Apply(Patiently(t), &pb.ApplyRequest{Spec: NewSpec(FromYAML(part))})
		return err
	}
	const closed = "firewall: {default_local: drop}\n"
	for part, culprit := range map[string]string{
		closed: "firewall.default_local",
		closed + "firewall_rules: [{name: api, direction: local, protocol: tcp, ports: 7443, sources: 198.51.100.0/24}]": "firewall.default_local",
		"firewall_rules: [{name: none, direction: local, action: reject, protocol: tcp}]":                                "firewall_rules[none]",
	} {
		err := apply(part)
		Equal(t, "the code", status.Code(err), codes.FailedPrecondition)
		Mentions(t, err.Error(), culprit, "would cut off this caller, at 203.0.113.1", "7443")
	}
	Equal(t, "the generation", gw.Spec().GetGeneration(), 0)

	open := closed + "firewall_rules: [{name: api, direction: local, protocol: tcp, ports: 7443, sources: 203.0.113.1}]"
	Check(t, apply(open))
	_, err := api.Update(Patiently(t), &pb.UpdateRequest{Delete: &pb.ResourceNames{FirewallRules: []string{"api"}}})
	Equal(t, "the code of deleting the caller's rule", status.Code(err), codes.FailedPrecondition)
	gw.Apply(FromYAML(closed)) // the socket cannot be cut off
}
