package api

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/spec"
)

// An error travels in HTTP/2 trailers, and a client hangs up on too large a one.
const (
	violationsInMessage = 5
	violationsInDetails = 10000
)

func toStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	violations, ok := errors.AsType[spec.Violations](err)
	// The violations of a stored spec are no fault of the request.
	if !ok || errors.Is(err, agent.ErrUnreadable) {
		return status.Error(codeOf(err), err.Error())
	}

	message := violations[:min(len(violations), violationsInMessage)].Error()
	if len(violations) > violationsInMessage {
		message += fmt.Sprintf("\n(%d violations in all)", len(violations))
	}
	violations = violations[:min(len(violations), violationsInDetails)]
	request := &errdetails.BadRequest{}
	for _, v := range violations {
		request.FieldViolations = append(request.FieldViolations,
			&errdetails.BadRequest_FieldViolation{Field: v.Path, Reason: string(v.Reason), Description: v.Message})
	}
	code := codes.InvalidArgument
	if errors.Is(err, agent.ErrMachine) {
		code = codes.FailedPrecondition
	}
	detailed, err := status.New(code, message).WithDetails(request, violations.Proto())
	if err != nil {
		return status.Error(code, message)
	}
	return detailed.Err()
}

func codeOf(err error) codes.Code {
	switch {
	case errors.Is(err, agent.ErrStale):
		return codes.Aborted
	case errors.Is(err, agent.ErrNoSpec), errors.Is(err, agent.ErrUnreadable):
		return codes.FailedPrecondition
	case errors.Is(err, agent.ErrStopped):
		return codes.Unavailable
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return status.FromContextError(err).Code()
	case errors.Is(err, syscall.ENOSPC):
		return codes.ResourceExhausted
	default:
		return codes.Internal
	}
}
