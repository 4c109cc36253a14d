package api

import (
	"cmp"
	"context"
	"net/netip"
	"strings"

	"google.golang.org/grpc"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const defaultPageSize, maxPageSize = 1000, 10000

type service struct {
	pb.UnimplementedGatewayServiceServer
	agent *agent.Agent
}

func (s service) Apply(ctx context.Context, req *pb.ApplyRequest) (*pb.ApplyResponse, error) {
	if len(req.ProtoReflect().GetUnknown()) > 0 {
		return nil, toStatus(spec.UnknownFields(req))
	}
	w := agent.Write{Caller: callerOf(ctx), ValidateOnly: req.ValidateOnly, ExpectedGeneration: req.ExpectedGeneration, StoreID: req.StoreId}
	r, err := s.agent.Apply(ctx, w, cmp.Or(req.Spec, &pb.Spec{}))
	if err != nil {
		return nil, toStatus(err)
	}
	return &pb.ApplyResponse{Generation: r.Generation, StoreId: r.StoreID, Changes: r.Changes, Status: r.Status}, nil
}

func (s service) Update(ctx context.Context, req *pb.UpdateRequest) (*pb.UpdateResponse, error) {
	if unknown := spec.UnknownFields(req); len(unknown) > 0 {
		return nil, toStatus(unknown)
	}
	w := agent.Write{Caller: callerOf(ctx), ValidateOnly: req.ValidateOnly, ExpectedGeneration: req.ExpectedGeneration, StoreID: req.StoreId}
	r, err := s.agent.Update(ctx, w, req.Upsert, req.Delete)
	if err != nil {
		return nil, toStatus(err)
	}
	return &pb.UpdateResponse{Generation: r.Generation, StoreId: r.StoreID, Changes: r.Changes, Status: r.Status}, nil
}

func (s service) GetSpec(context.Context, *pb.GetSpecRequest) (*pb.GetSpecResponse, error) {
	response, err := s.agent.Spec()
	return response, toStatus(err)
}

func (s service) GetStatus(context.Context, *pb.GetStatusRequest) (*pb.Status, error) {
	return s.agent.Status(), nil
}

func (s service) WatchStatus(_ *pb.WatchStatusRequest, stream grpc.ServerStreamingServer[pb.Status]) error {
	return toStatus(s.agent.Watch(stream.Context(), stream.Send))
}

func (s service) ListLeases(_ context.Context, req *pb.ListLeasesRequest) (*pb.ListLeasesResponse, error) {
	f := fields{violations: spec.UnknownFields(req)}
	filter := agent.LeaseFilter{
		// The token is the last address sent, so leases that come and go shift no page.
		After:   optional(&f, "page_token", req.PageToken, netip.ParseAddr),
		MAC:     optional(&f, "mac", req.Mac, spec.ParseMAC),
		Within:  optional(&f, "ip", req.Ip, spec.ParsePrefix),
		Network: spec.Name(strings.TrimSpace(req.Network)), MovingOnly: req.MovingOnly,
	}
	if len(f.violations) > 0 {
		return nil, toStatus(f.violations)
	}
	leases, more := s.agent.Leases(filter, int(min(cmp.Or(req.PageSize, defaultPageSize), maxPageSize)))
	response := &pb.ListLeasesResponse{Leases: leases}
	if more {
		response.NextPageToken = leases[len(leases)-1].Ip
	}
	return response, nil
}

func (s service) Explain(_ context.Context, req *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	response, err := s.agent.Explain(req)
	return response, toStatus(err)
}

// fields collects what is wrong with a request's fields.
type fields struct{ violations spec.Violations }

func optional[T any](f *fields, path, text string, parse func(string) (T, error)) (value T) {
	if text == "" {
		return value
	}
	value, err := parse(text)
	if err != nil {
		f.violations = append(f.violations, spec.Violation{Reason: spec.BadValue, Path: path, Value: text, Message: err.Error()})
	}
	return value
}
