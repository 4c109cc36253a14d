package api

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	maxComment = 1000

	minConfirmWithin = time.Second
	maxConfirmWithin = 24 * time.Hour
)

// writeRequest is what the requests of all writes have.
type writeRequest interface {
	GetValidateOnly() bool
	GetStoreId() string
	GetComment() string
	GetConfirmWithin() *durationpb.Duration
}

// writeOf takes the violations that the request is known to have already.
func writeOf(ctx context.Context, req writeRequest, expected *uint64, violations spec.Violations) (agent.Write, error) {
	w := agent.Write{
		Caller: callerOf(ctx), Connection: connectionOf(ctx), Comment: req.GetComment(), ValidateOnly: req.GetValidateOnly(),
		ExpectedGeneration: expected, StoreID: req.GetStoreId(), ConfirmWithin: req.GetConfirmWithin().AsDuration(),
	}
	if len(w.Comment) > maxComment {
		violations = append(violations, badValue("comment", "has %d bytes, and the limit is %d", len(w.Comment), maxComment))
	}
	if req.GetConfirmWithin() != nil && (w.ConfirmWithin < minConfirmWithin || w.ConfirmWithin > maxConfirmWithin) {
		violations = append(violations, badValue("confirm_within", "%s is not from 1s to 24h", w.ConfirmWithin))
	}
	if len(violations) > 0 {
		return w, violations
	}
	return w, nil
}

func badValue(path, format string, args ...any) spec.Violation {
	return spec.Violation{Reason: problem.BadValue, Path: path, Message: fmt.Sprintf(format, args...)}
}

func (s *service) Apply(ctx context.Context, req *pb.ApplyRequest) (*pb.ApplyResponse, error) {
	// Unknown fields within the spec are left to the validator, which lists them among the other violations.
	if len(req.ProtoReflect().GetUnknown()) > 0 {
		return nil, spec.UnknownFields(req)
	}
	write, err := writeOf(ctx, req, req.ExpectedGeneration, nil)
	if err != nil {
		return nil, err
	}
	r, err := s.agent.Apply(ctx, write, cmp.Or(req.GetSpec(), &pb.Spec{}))
	return &pb.ApplyResponse{
		Generation: r.Generation, StoreId: r.StoreID, Changes: r.Changes, Status: r.Status, Effects: r.Effects, Warnings: r.Warnings, Replicated: r.Replicated,
	}, err
}

func (s *service) Update(ctx context.Context, req *pb.UpdateRequest) (*pb.UpdateResponse, error) {
	write, err := writeOf(ctx, req, req.ExpectedGeneration, spec.UnknownFields(req))
	if err != nil {
		return nil, err
	}
	r, err := s.agent.Update(ctx, write, req)
	return &pb.UpdateResponse{
		Generation: r.Generation, StoreId: r.StoreID, Changes: r.Changes, Status: r.Status, Effects: r.Effects, Warnings: r.Warnings, Replicated: r.Replicated,
	}, err
}

func (s *service) Rollback(ctx context.Context, req *pb.RollbackRequest) (*pb.RollbackResponse, error) {
	write, err := writeOf(ctx, req, req.ExpectedGeneration, append(spec.UnknownFields(req), needGeneration(req.GetGeneration())...))
	if err != nil {
		return nil, err
	}
	r, err := s.agent.Rollback(ctx, write, req.GetGeneration())
	return &pb.RollbackResponse{
		Generation: r.Generation, StoreId: r.StoreID, Changes: r.Changes, Status: r.Status, Effects: r.Effects, Warnings: r.Warnings, Replicated: r.Replicated,
	}, err
}

func (s *service) Confirm(ctx context.Context, req *pb.ConfirmRequest) (*pb.ConfirmResponse, error) {
	if violations := append(spec.UnknownFields(req), needGeneration(req.GetGeneration())...); len(violations) > 0 {
		return nil, violations
	}
	replicated, err := s.agent.Confirm(ctx, callerOf(ctx), req.GetStoreId(), req.GetGeneration())
	return &pb.ConfirmResponse{Replicated: replicated}, err
}

func needGeneration(generation uint64) spec.Violations {
	if generation == 0 {
		return spec.Violations{badValue("generation", "is required")}
	}
	return nil
}
