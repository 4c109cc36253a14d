// Package api serves the agent over gRPC: on a Unix socket, and on TCP with mutual TLS.
package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// stopGrace is how long a stopping server waits for replies to go out.
const stopGrace = 2 * time.Second

// Serve answers on the listeners until ctx ends. A TCP connection needs tlsConfig.
func Serve(ctx context.Context, a *agent.Agent, tlsConfig *tls.Config, log *slog.Logger, listeners ...net.Listener) error {
	server := grpc.NewServer(
		grpc.Creds(newCallerCredentials(tlsConfig, log)),
		grpc.MaxRecvMsgSize(spec.MaxBytes),
		grpc.ConnectionTimeout(20*time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time: 20 * time.Second, Timeout: 20 * time.Second,
			// Certificates are checked at the handshake, so new calls need a new one now and then.
			MaxConnectionAge: 10 * time.Minute,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	pb.RegisterGatewayServiceServer(server, service{agent: a})
	healthServer := health.NewServer()
	healthServer.SetServingStatus(pb.GatewayService_ServiceDesc.ServiceName, healthpb.HealthCheckResponse_SERVING)
	healthpb.RegisterHealthServer(server, healthServer)
	reflection.Register(server)

	group, ctx := errgroup.WithContext(ctx)
	for _, listener := range listeners {
		group.Go(func() error {
			if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
				return err
			}
			return nil
		})
	}
	<-ctx.Done()
	defer time.AfterFunc(stopGrace, server.Stop).Stop()
	server.GracefulStop()
	return group.Wait()
}

// CheckSocket fails if an agent answers at path, or something else is there.
func CheckSocket(path string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s is not a socket", path)
	}
	if conn, err := net.Dial("unix", path); err == nil {
		return errors.Join(fmt.Errorf("an agent is running at %s; stop it first", path), conn.Close())
	}
	return nil
}

// ListenUnix opens the Unix socket for its owner and group. CheckSocket comes first.
func ListenUnix(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	_ = os.Remove(path) // left by an agent that was killed
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o660); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
