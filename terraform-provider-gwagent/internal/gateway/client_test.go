package gateway

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// agent answers GetStatus from the given moment on.
type agent struct {
	pb.GatewayServiceClient
	upFrom time.Time
	hangs  bool
	pair   *pb.PairStatus
}

func (a agent) GetStatus(ctx context.Context, _ *pb.GetStatusRequest, _ ...grpc.CallOption) (*pb.Status, error) {
	if a.hangs {
		<-ctx.Done()
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	if time.Now().Before(a.upFrom) {
		return nil, status.Error(codes.Unavailable, "connection refused")
	}
	return &pb.Status{Pair: a.pair}, nil
}

func clientOf(agents ...pb.GatewayServiceClient) *Client {
	return &Client{agents: agents, timeout: time.Minute}
}

func TestCallersShareOneWaitForAGatewayThatIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		c := clientOf(agent{upFrom: began.Add(90 * time.Second)})
		for range 5 {
			if _, err := c.Status(t.Context()); !errors.Is(err, ErrUnreachable) {
				t.Fatalf("got %v after %s", err, time.Since(began))
			}
		}
		time.Sleep(time.Minute)
		if _, err := c.Status(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

func TestAReaderFindsTheActiveAndTrustsNoStandbyThatIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		active := agent{pair: &pb.PairStatus{Role: pb.Role_ROLE_ACTIVE}, upFrom: time.Now().Add(time.Second)}
		standby := agent{pair: &pb.PairStatus{Role: pb.Role_ROLE_STANDBY, InSync: true}}
		if got, err := clientOf(standby, active).Status(t.Context()); err != nil || got.GetPair() != active.pair {
			t.Errorf("of both, got %v, %v", got, err)
		}
		if _, err := clientOf(agent{hangs: true}, active).Status(t.Context()); err != nil {
			t.Errorf("after one that hangs, got %v", err)
		}
		if _, err := clientOf(standby).Status(t.Context()); err != nil {
			t.Errorf("of a standby in sync, got %v", err)
		}
		standby.pair.InSync = false
		if _, err := clientOf(standby).Status(t.Context()); !errors.Is(err, ErrUnreachable) {
			t.Errorf("of one that is not, got %v", err)
		}
	})
}

func TestEndpoints(t *testing.T) {
	for endpoint, isValid := range map[Endpoint]bool{
		"203.0.113.10:7443": true, "[2001:db8::10]:7443": true, "a.example:7443, b.example:7443": true, "unix:///run/gwagent/gwagent.sock": true,
		"": false, "203.0.113.10": false, "https://a.example:7443": false, "unix://sock": false, "a:7443,": false, ":7443": false,
	} {
		if err := endpoint.Check(); (err == nil) != isValid {
			t.Errorf("%q: %v", endpoint, err)
		}
	}
}
