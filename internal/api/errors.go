package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"syscall"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/pair"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	violationsInMessage = 5
	violationsInDetails = 10000

	// These keep one violation small enough for any caller's trailers.
	maxViolationField   = 160 // bytes of a path or a value
	maxViolationMessage = 600
)

// toStatus turns the error of a call into a gRPC status that fits its caller's trailers.
func toStatus(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if passedOn, ok := errors.AsType[passedOnError](err); ok {
		return passedOn.error
	}
	limit := trailerLimitOf(ctx)
	if s, ok := status.FromError(err); ok {
		return cause{code: s.Code(), reason: "TRANSPORT"}.status(clip(s.Message(), limit.messageBytes())).Err()
	}
	violations, ok := errors.AsType[spec.Violations](err)
	// The violations of a stored spec are no fault of the request.
	if !ok || errors.Is(err, agent.ErrUnreadable) {
		return causeOf(err).status(clip(err.Error(), limit.messageBytes())).Err()
	}

	r := refusal{cause: cause{code: codes.InvalidArgument, reason: "INVALID_REQUEST"}, violations: violations, total: len(violations)}
	if truncated, ok := errors.AsType[*spec.TruncatedError](err); ok {
		r.total = truncated.Total
		r.atLeast = truncated.AtLeast
	}
	if errors.Is(err, agent.ErrMachine) {
		r.cause = causeOf(err)
	}
	if len(violations) > 0 && violations[0].Reason == problem.Claimed { // which comes with no other reason
		r.cause = cause{code: codes.FailedPrecondition, reason: string(problem.Claimed)}
	}
	return r.fittedTo(limit).Err()
}

// errorDomain is the domain of every ErrorInfo detail.
const errorDomain = "gwagent"

// cause is a kind of error as callers see it. Programs match on its reason, so a released one never changes.
type cause struct {
	err    error
	code   codes.Code
	reason string
}

var causes = []cause{
	{agent.ErrStale, codes.Aborted, "STALE"},
	{agent.ErrMachine, codes.FailedPrecondition, "MACHINE_CONFLICT"},
	{agent.ErrNoSpec, codes.FailedPrecondition, "NOT_CONFIGURED"},
	{agent.ErrNothingToUndoTo, codes.FailedPrecondition, "NOT_CONFIGURED"},
	{agent.ErrUnreadable, codes.FailedPrecondition, "SPEC_UNREADABLE"},
	{agent.ErrUnconfirmed, codes.FailedPrecondition, "AWAITING_CONFIRMATION"},
	{agent.ErrUndone, codes.FailedPrecondition, "UNDONE"},
	{agent.ErrReserved, codes.FailedPrecondition, "LEASE_RESERVED"},
	{agent.ErrNoRevision, codes.NotFound, "NO_SUCH_GENERATION"},
	{agent.ErrNoLease, codes.NotFound, "NO_SUCH_LEASE"},
	{pair.ErrNotActive, codes.FailedPrecondition, "NOT_ACTIVE"},
	{pair.ErrNoStandby, codes.FailedPrecondition, "NO_STANDBY"},
	{pair.ErrNoActive, codes.Unavailable, "NO_ACTIVE"},
	{pair.ErrPeerMayHaveSpec, codes.Unavailable, "PEER_MAY_HAVE_SPEC"},
	{agent.ErrStopped, codes.Unavailable, "STOPPING"},
	{context.Canceled, codes.Canceled, "CALLER_GONE"},
	{context.DeadlineExceeded, codes.DeadlineExceeded, "CALLER_GONE"},
	{syscall.ENOSPC, codes.ResourceExhausted, "DISK_FULL"},
}

func causeOf(err error) cause {
	if i := slices.IndexFunc(causes, func(c cause) bool { return errors.Is(err, c.err) }); i >= 0 {
		return causes[i]
	}
	return cause{code: codes.Internal, reason: "INTERNAL"}
}

// status puts the ErrorInfo last, so that the other details keep the positions that the first release gave them.
func (c cause) status(message string, details ...protoadapt.MessageV1) *status.Status {
	bare := status.New(c.code, message)
	detailed, err := bare.WithDetails(append(details, &errdetails.ErrorInfo{Domain: errorDomain, Reason: c.reason})...)
	if err != nil {
		return bare
	}
	return detailed
}

// A refusal is the answer to a request that has violations.
type refusal struct {
	cause
	violations spec.Violations
	total      int  // how many were found, which may be more than were kept
	atLeast    bool // the check stopped there
}

func (r refusal) count() string {
	if r.atLeast {
		return fmt.Sprintf("at least %d violations", r.total)
	}
	return fmt.Sprintf("%d violations", r.total)
}

// fittedTo returns the status that lists as many violations as fit.
func (r refusal) fittedTo(limit trailerLimit) *status.Status {
	summary := r.message(limit.messageBytes())
	most := min(len(r.violations), violationsInDetails)
	fitting := sort.Search(most, func(n int) bool {
		return !limit.fits(r.withDetails(summary, n+1))
	})
	return r.withDetails(summary, fitting)
}

// message gives the first violations, cut to maxBytes, and then the total.
func (r refusal) message(maxBytes int) string {
	first := r.violations[:min(len(r.violations), violationsInMessage)].Error()
	message := clip(first, maxBytes)
	someHidden := r.total > violationsInMessage || (r.total > 1 && message != first)
	if someHidden {
		message += fmt.Sprintf("\n(%s in all)", r.count())
	}
	return message
}

// withDetails lists the first n violations twice: in the standard detail, and in the API's own.
func (r refusal) withDetails(summary string, n int) *status.Status {
	standard := &errdetails.BadRequest{}
	own := &pb.Violations{Total: uint32(r.total)}
	for i, v := range r.violations[:n] {
		listed := &pb.Violation{
			Reason:    string(v.Reason),
			Path:      clip(v.Path, maxViolationField),
			Value:     clip(v.Value, maxViolationField),
			OtherPath: clip(v.Other, maxViolationField),
			Message:   clip(v.Message, maxViolationMessage),
			DependsOn: clip(v.DependsOn(), maxViolationField),
		}
		// A client that prints only the list must still show that it is incomplete.
		if i == n-1 && n < r.total {
			listed.Message += fmt.Sprintf("; the list ends here, after %d of %s", n, r.count())
		}
		own.Violations = append(own.Violations, listed)
		standard.FieldViolations = append(standard.FieldViolations,
			&errdetails.BadRequest_FieldViolation{Field: listed.Path, Reason: listed.Reason, Description: listed.Message})
	}
	return r.status(summary, standard, own)
}
