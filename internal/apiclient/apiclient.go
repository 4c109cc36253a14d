// Package apiclient is what the command line and the Terraform provider share to reach an agent.
package apiclient

import (
	"context"
	"crypto/tls"
	"math"
	"net"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
)

// MaxErrorBytesKey is the request metadata in which a caller gives the size of
// the trailers that it accepts, in bytes, if that is more than 8 KiB.
const MaxErrorBytesKey = "gwagent-max-error-bytes"

// maxErrorBytes is enough for a refusal to list its violations in full.
const maxErrorBytes = 16 << 20

// RetryPause is how long to wait before calling again an agent that could not be reached.
const RetryPause = 100 * time.Millisecond

// Local returns a connection to a Unix socket.
func Local(socket string) (*grpc.ClientConn, error) {
	// A "unix:" target would read the path as a URL, and trip over "%" or "?".
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	return newConn("localhost", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(dial))
}

// Remote returns a connection to a host and port.
func Remote(address string, config *tls.Config) (*grpc.ClientConn, error) {
	return newConn(address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
}

func newConn(address string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	options = append(options,
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithMaxHeaderListSize(maxErrorBytes),
		grpc.WithUnaryInterceptor(askForWholeErrors),
		// The agent hangs up on a client that pings more often than every 5 s.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 20 * time.Second}),
		// The default backoff grows to two minutes, too slow to notice an agent that is back.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: RetryPause, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 20 * time.Second,
		}),
	)
	return grpc.NewClient("passthrough:///"+address, options...)
}

func askForWholeErrors(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	ctx = metadata.AppendToOutgoingContext(ctx, MaxErrorBytesKey, strconv.Itoa(maxErrorBytes))
	return invoke(ctx, method, req, reply, conn, options...)
}
