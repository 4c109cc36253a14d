package mtls_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"math/big"
	"net"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/gwagent/gwagent/internal/lab/testca"
	"github.com/gwagent/gwagent/internal/mtls"
)

var quiet = slog.New(slog.DiscardHandler)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func write(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

func client(ca *testca.CA, pair testca.Pair) *tls.Config {
	return must(mtls.Client(pair.Cert, pair.Key, ca.File, "gw.test"))
}

// connect returns the names that each side saw, and the server's verdict.
func connect(t *testing.T, server, client *tls.Config) (serverName, clientName string, err error) {
	t.Helper()
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	near := tls.Client(must(new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())), client)
	far := tls.Server(must(listener.Accept()), server)

	seen := make(chan string)
	go func() {
		_, _ = io.Copy(io.Discard, near) // takes any session ticket
		_ = near.Close()
		seen <- mtls.PeerName(near.ConnectionState())
	}()
	err = far.HandshakeContext(t.Context())
	_ = far.Close()
	if far.ConnectionState().DidResume {
		t.Error("a session was resumed")
	}
	return <-seen, mtls.PeerName(far.ConnectionState()), err
}

func TestWhoIsAdmitted(t *testing.T) {
	ca := testca.New(t)
	own := ca.Issue("gw", testca.Hosts("gw.test"))
	server := must(mtls.Server(own.Cert, own.Key, ca.File, []string{"", "plane", "plane.test", "spiffe://test/plane"}, quiet))

	anonymous, old := client(ca, ca.Issue("plane")), client(ca, ca.Issue("plane"))
	anonymous.GetClientCertificate = nil
	old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12

	for name, c := range map[string]struct {
		client        *tls.Config
		peer, refusal string
	}{
		"common name":    {client: client(ca, ca.Issue("plane")), peer: "plane"},
		"DNS name":       {client: client(ca, ca.Issue("", testca.Hosts("Plane.test"))), peer: "Plane.test"},
		"URI":            {client: client(ca, ca.Issue("", testca.URI("spiffe://test/plane"))), peer: "spiffe://test/plane"},
		"no certificate": {client: anonymous, refusal: "didn't provide a certificate"},
		"foreign CA":     {client: client(ca, testca.New(t).Issue("plane")), refusal: "unknown authority"},
		"expired":        {client: client(ca, ca.Issue("plane", testca.Expired)), refusal: "expired"},
		"wrong name":     {client: client(ca, ca.Issue("planet", testca.Hosts("*.test"))), refusal: `"planet" is not allowed`},
		"no name":        {client: client(ca, ca.Issue("")), refusal: "is not allowed"},
		"TLS 1.2":        {client: old, refusal: "unsupported versions"},
	} {
		_, peer, err := connect(t, server, c.client)
		if c.refusal == "" && (err != nil || peer != c.peer) {
			t.Errorf("%s: got %q, %v; want %q admitted", name, peer, err, c.peer)
		}
		if c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
	}
}

func TestRotation(t *testing.T) {
	serverCA, oldCA, newCA := testca.New(t), testca.New(t), testca.New(t)
	own, next := serverCA.Issue("first", testca.Hosts("gw.test")), serverCA.Issue("second", testca.Hosts("gw.test"))
	var logged bytes.Buffer
	server := must(mtls.Server(own.Cert, own.Key, oldCA.File, nil, slog.New(slog.NewTextHandler(&logged, nil))))
	oldClient, newClient := client(serverCA, oldCA.Issue("old")), client(serverCA, newCA.Issue("new"))
	oldClient.ClientSessionCache = tls.NewLRUClientSessionCache(1)

	expect := func(step, wantServer string, admitted, refused *tls.Config) {
		t.Helper()
		if got, _, err := connect(t, server, admitted); err != nil || got != wantServer {
			t.Errorf("%s: got server %q, %v; want %q", step, got, err, wantServer)
		}
		if _, peer, err := connect(t, server, refused); err == nil {
			t.Errorf("%s: %q was admitted", step, peer)
		}
	}

	expect("at first", "first", oldClient, newClient)
	write(t, own.Cert, must(os.ReadFile(next.Cert)))
	expect("new certificate, old key", "first", oldClient, newClient)
	if got := strings.Count(logged.String(), "level=WARN"); got != 1 {
		t.Errorf("want one warning:\n%s", &logged)
	}
	write(t, own.Key, must(os.ReadFile(next.Key)))
	expect("new key", "second", oldClient, newClient)

	authority := must(os.ReadFile(newCA.File))
	write(t, oldCA.File, nil)
	expect("empty CA file", "second", oldClient, newClient)
	write(t, oldCA.File, bytes.Repeat(authority, 2)[:len(authority)+100])
	expect("half a bundle", "second", oldClient, newClient)
	write(t, oldCA.File, authority)
	expect("new CA", "second", newClient, oldClient)

	if err := os.Remove(own.Key); err != nil {
		t.Fatal(err)
	}
	expect("no key file", "second", newClient, oldClient)
}

func TestBadFilesAreNamed(t *testing.T) {
	ca := testca.New(t)
	a, b := ca.Issue("a"), ca.Issue("b")
	for culprit, files := range map[string][3]string{
		b.Key:             {a.Cert, b.Key, ca.File},
		a.Key:             {b.Cert, b.Key, a.Key},
		a.Cert + ".maybe": {a.Cert + ".maybe", a.Key, ca.File},
	} {
		_, serverErr := mtls.Server(files[0], files[1], files[2], nil, quiet)
		_, clientErr := mtls.Client(files[0], files[1], files[2], "")
		for _, err := range []error{serverErr, clientErr} {
			if err == nil || !strings.Contains(err.Error(), culprit) {
				t.Errorf("got %v, want an error that names %s", err, culprit)
			}
		}
	}
}

func TestPeerNameWithoutOne(t *testing.T) {
	nameless := tls.ConnectionState{PeerCertificates: []*x509.Certificate{{SerialNumber: big.NewInt(255)}}}
	if got := mtls.PeerName(nameless); got != "serial FF" {
		t.Errorf("got %q", got)
	}
	if got := mtls.PeerName(tls.ConnectionState{}); got != "" {
		t.Errorf("without a certificate, got %q", got)
	}
}

func TestWithGRPC(t *testing.T) {
	ca := testca.New(t)
	own := ca.Issue("gw", testca.Hosts("gw.test"))
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(must(mtls.Server(own.Cert, own.Key, ca.File, nil, quiet)))))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	creds := credentials.NewTLS(client(ca, ca.Issue("plane")))
	conn := must(grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(creds)))
	defer func() { _ = conn.Close() }()
	if _, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{}); err != nil {
		t.Error(err)
	}
}
