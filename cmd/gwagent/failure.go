package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/apiclient"
	"github.com/gwagent/gwagent/internal/cli/render"
)

var errInterrupted = errors.New("interrupted")

// unreachableError is a failure to reach the agent, and its likely remedy.
type unreachableError struct {
	where, why, remedy string
	permanent          bool // waiting will not help
}

func (e *unreachableError) Error() string {
	return fmt.Sprintf("cannot reach the agent at %s: %s\n%s", e.where, e.why, e.remedy)
}

// isTransient reports whether the error may go away by itself, as when the agent restarts.
func isTransient(err error) bool {
	e, ok := errors.AsType[*unreachableError](err)
	return ok && !e.permanent
}

// friendlyError turns the error of an RPC into one for people.
func (c *client) friendlyError(err error) error {
	s := status.Convert(err)
	if violations := apiclient.ViolationsOf(err); violations != nil {
		return errors.New("the agent refused the request, and nothing changed:\n" + render.Violations(violations))
	}
	if slices.Contains([]string{"NO_ACTIVE", "PEER_MAY_HAVE_SPEC"}, apiclient.ReasonOf(err)) {
		return errors.New(render.Line(s.Message())) // the agent itself can be reached
	}
	switch s.Code() {
	case codes.Unavailable:
		return c.unreachable(s.Message())
	case codes.DeadlineExceeded:
		return c.noAnswer()
	case codes.Unimplemented:
		return fmt.Errorf("the agent at %s is too old for this; upgrade it", c.where())
	case codes.Canceled:
		return errInterrupted
	default:
		return fmt.Errorf("%s (%s)", render.Line(s.Message()), s.Code())
	}
}

func (c *client) where() string { return cmp.Or(c.address, c.socket) }

func (c *client) noAnswer() error {
	return fmt.Errorf("the agent at %s did not answer within %s", c.where(), &c.timeout)
}

func (c *client) unreachable(message string) error {
	obstacle := apiclient.ObstacleOf(message)
	e := &unreachableError{where: c.where(), why: render.Line(apiclient.Cause(message)), permanent: obstacle.IsPermanent()}
	switch {
	case obstacle == apiclient.SocketForbidden:
		e.remedy = "Use sudo, or join the group that owns the socket."
	case c.address == "":
		e.remedy = `Is it running? Start it with "systemctl start gwagent" or "gwagent run", or give its --socket.`
	case obstacle == apiclient.AgentNotTrusted:
		e.remedy = "The agent's certificate was not accepted. Check --tls-ca and --tls-server-name."
	case obstacle == apiclient.CallerNotTrusted:
		e.remedy = "The agent did not accept --tls-cert. Check its dates, and the agent's --tls-client-ca and --tls-client-name."
	case obstacle == apiclient.NotListening:
		e.remedy = "Is it running with --listen, and is that port open to this machine?"
	default:
		e.remedy = "Check that this is the agent's --listen port, and that it accepts --tls-cert."
	}
	return e
}

// outcomeUnknown reports whether a write that failed with err may have been stored.
func outcomeUnknown(err error) bool {
	s := status.Convert(err)
	switch s.Code() {
	case codes.InvalidArgument, codes.FailedPrecondition, codes.Aborted, codes.NotFound, codes.Unimplemented:
		return false
	default:
		return !strings.HasPrefix(s.Message(), "connection error:") // it was never sent
	}
}
