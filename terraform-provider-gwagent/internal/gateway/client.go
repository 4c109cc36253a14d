package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/apiclient"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// maxAttempt ends a call whose reply is lost on a connection that stays open. Every call is safe to repeat.
const maxAttempt = time.Minute

// ErrUnreachable means that no agent of a gateway has answered in time.
var ErrUnreachable = errors.New("cannot reach the gateway")

// errStandby sends a reader on to the other agent of a pair.
var errStandby = errors.New("it is the standby of its pair")

// Client calls one gateway.
type Client struct {
	endpoint Endpoint
	agents   []pb.GatewayServiceClient
	timeout  time.Duration
	queue    *queue

	first    sync.Once
	snapshot *Snapshot
	unread   error

	mu      sync.Mutex
	current int // among the agents
	// Callers share their wait, or a dead gateway would cost the timeout for each of its resources.
	silentSince time.Time
}

// call repeats do, with each agent in turn, until one answers or the gateway has been silent for longer than patience.
func (c *Client) call(ctx context.Context, patience time.Duration, do func(context.Context, pb.GatewayServiceClient) error) error {
	for {
		began := time.Now()
		agent := c.agent()
		attempt, cancel := context.WithTimeout(ctx, min(patience/time.Duration(len(c.agents)), maxAttempt))
		err := do(attempt, c.agents[agent])
		cancel()

		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if !isTransient(err) {
			c.heard()
			return c.explained(err)
		}
		silence := c.missed(agent, began)
		if silence >= patience {
			return fmt.Errorf("%w at %s after %s: %s", ErrUnreachable, c.endpoint, patience, causeOf(err))
		}
		select {
		case <-time.After(apiclient.RetryPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *Client) agent() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

func (c *Client) heard() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.silentSince = time.Time{}
}

// missed turns to the next agent, and returns for how long none has answered.
func (c *Client) missed(agent int, since time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = (agent + 1) % len(c.agents)
	if c.silentSince.IsZero() {
		c.silentSince = since
	}
	return time.Since(c.silentSince)
}

// isTransient reports whether the error is one that a boot, a restart or a failover causes.
func isTransient(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable:
		return !apiclient.ObstacleOf(err.Error()).IsPermanent()
	case codes.DeadlineExceeded, codes.Canceled:
		return true
	case codes.Internal:
		return apiclient.ReasonOf(err) == "" // the stream was reset
	default:
		return errors.Is(err, errStandby)
	}
}

func causeOf(err error) string { return apiclient.Cause(status.Convert(err).Message()) }

var remedies = map[apiclient.Obstacle]string{
	apiclient.SocketForbidden:  "Run as a user who may open the socket",
	apiclient.AgentNotTrusted:  "Check the provider's tls_ca and tls_server_name",
	apiclient.CallerNotTrusted: "Check the provider's tls_cert, and the agent's --tls-client-ca and --tls-client-name",
}

// explained turns an agent's answer into an error for people.
func (c *Client) explained(err error) error {
	switch {
	case err == nil:
		return nil
	case status.Code(err) == codes.Unavailable:
		return fmt.Errorf("cannot connect to %s: %s. %s", c.endpoint, causeOf(err), remedies[apiclient.ObstacleOf(err.Error())])
	default:
		return &RefusedError{Reason: apiclient.ReasonOf(err), Message: causeOf(err), Violations: apiclient.ViolationsOf(err)}
	}
}

// RefusedError is an agent's answer that it has not done what was asked.
type RefusedError struct {
	Reason     string
	Message    string
	Violations []*pb.Violation
}

func (e *RefusedError) Error() string { return "the agent answers: " + e.Message }

// reasonOf returns the stable reason of a refusal, or "".
func reasonOf(err error) string {
	if refused, ok := errors.AsType[*RefusedError](err); ok {
		return refused.Reason
	}
	return ""
}
