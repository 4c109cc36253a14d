// Package api serves the agent over gRPC: on a Unix socket, and on TCP with mutual TLS.
package api

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// stopGrace is how long a stopping server waits for replies to go out.
const stopGrace = 2 * time.Second

// Serve answers on the listeners until ctx ends. A TCP connection needs tlsConfig.
func Serve(ctx context.Context, a Agent, tlsConfig *tls.Config, log *slog.Logger, listeners ...net.Listener) error {
	server := newServer(a, tlsConfig, log)
	group, ctx := errgroup.WithContext(ctx)
	for _, listener := range listeners {
		group.Go(func() error {
			err := server.Serve(listener)
			if errors.Is(err, grpc.ErrServerStopped) { // ctx ended before this listener's turn
				return nil
			}
			return err
		})
	}
	<-ctx.Done()

	// GracefulStop alone would wait for ever for a client that does not read.
	forceStop := time.AfterFunc(stopGrace, server.Stop)
	defer forceStop.Stop()
	server.GracefulStop()
	return group.Wait()
}

func newServer(a Agent, tlsConfig *tls.Config, log *slog.Logger) *grpc.Server {
	var interceptors []grpc.UnaryServerInterceptor
	if a.Member() != nil {
		interceptors = append(interceptors, toTheActive(a.Member()))
	}
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(interceptors...),
		grpc.Creds(newCallerCredentials(tlsConfig, log)),
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxRecvMsgSize(spec.MaxBytes),
		grpc.ConnectionTimeout(20*time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time:    20 * time.Second,
			Timeout: 20 * time.Second,
			// A certificate is checked only at the handshake. This makes a client
			// connect again, so that one that has expired or been replaced stops working.
			MaxConnectionAge: 10 * time.Minute,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	register(server, &service{agent: a, statuses: newStatusEncodings()})
	if a.Member() != nil {
		registerPair(server, a.Member())
	}

	healthServer := health.NewServer()
	healthServer.SetServingStatus(pb.GatewayService_ServiceDesc.ServiceName, healthpb.HealthCheckResponse_SERVING)
	healthpb.RegisterHealthServer(server, healthServer)
	reflection.Register(server)
	return server
}
