package api

import (
	"cmp"
	"context"
	"net/netip"
	"strings"

	"google.golang.org/grpc"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	defaultPageSize = 1000
	maxPageSize     = 10000
)

// Agent is what the API needs of an [agent.Agent].
type Agent interface {
	Apply(ctx context.Context, w agent.Write, source *pb.Spec) (agent.Result, error)
	Update(ctx context.Context, w agent.Write, upsert *pb.Spec, remove *pb.ResourceNames) (agent.Result, error)
	Spec() (*pb.GetSpecResponse, error)
	Status() *pb.Status
	// Watch must not change a status that it has sent. Watchers that are sent
	// the same pointer share one encoding.
	Watch(ctx context.Context, send func(*pb.Status) error) error
	Leases(filter agent.LeaseFilter, limit int) (leases []*pb.Lease, more bool)
	Explain(request *pb.ExplainRequest) (*pb.ExplainResponse, error)
}

// service is the GatewayService. Its methods return plain errors, which register turns into gRPC's.
type service struct {
	pb.UnimplementedGatewayServiceServer
	agent    Agent
	statuses *statusEncodings
}

func (s *service) Apply(ctx context.Context, req *pb.ApplyRequest) (*pb.ApplyResponse, error) {
	// Unknown fields within the spec are left to the validator, which lists them among the other violations.
	if len(req.ProtoReflect().GetUnknown()) > 0 {
		return nil, spec.UnknownFields(req)
	}
	write := agent.Write{
		Caller:             callerOf(ctx),
		Connection:         connectionOf(ctx),
		ValidateOnly:       req.ValidateOnly,
		ExpectedGeneration: req.ExpectedGeneration,
		StoreID:            req.StoreId,
	}
	result, err := s.agent.Apply(ctx, write, cmp.Or(req.Spec, &pb.Spec{}))
	if err != nil {
		return nil, err
	}
	return &pb.ApplyResponse{Generation: result.Generation, StoreId: result.StoreID, Changes: result.Changes, Status: result.Status}, nil
}

func (s *service) Update(ctx context.Context, req *pb.UpdateRequest) (*pb.UpdateResponse, error) {
	if unknown := spec.UnknownFields(req); len(unknown) > 0 {
		return nil, unknown
	}
	write := agent.Write{
		Caller:             callerOf(ctx),
		Connection:         connectionOf(ctx),
		ValidateOnly:       req.ValidateOnly,
		ExpectedGeneration: req.ExpectedGeneration,
		StoreID:            req.StoreId,
	}
	result, err := s.agent.Update(ctx, write, req.Upsert, req.Delete)
	if err != nil {
		return nil, err
	}
	return &pb.UpdateResponse{Generation: result.Generation, StoreId: result.StoreID, Changes: result.Changes, Status: result.Status}, nil
}

func (s *service) GetSpec(context.Context, *pb.GetSpecRequest) (*pb.GetSpecResponse, error) {
	return s.agent.Spec()
}

func (s *service) GetStatus(context.Context, *pb.GetStatusRequest) (*pb.Status, error) {
	return s.agent.Status(), nil
}

func (s *service) WatchStatus(_ *pb.WatchStatusRequest, stream grpc.ServerStreamingServer[pb.Status]) error {
	return s.agent.Watch(stream.Context(), func(status *pb.Status) error {
		encoded, err := s.statuses.of(status)
		if err != nil {
			return err
		}
		return stream.SendMsg(encoded)
	})
}

func (s *service) ListLeases(_ context.Context, req *pb.ListLeasesRequest) (*pb.ListLeasesResponse, error) {
	violations := spec.UnknownFields(req)
	filter := agent.LeaseFilter{
		// The token is the last address sent, so leases that come and go shift no page.
		After:      parseOptional(&violations, "page_token", req.PageToken, netip.ParseAddr),
		MAC:        parseOptional(&violations, "mac", req.Mac, spec.ParseMAC),
		Within:     parseOptional(&violations, "ip", req.Ip, spec.ParsePrefix),
		Network:    spec.Name(strings.TrimSpace(req.Network)),
		MovingOnly: req.MovingOnly,
	}
	if len(violations) > 0 {
		return nil, violations
	}

	pageSize := min(cmp.Or(req.PageSize, defaultPageSize), maxPageSize)
	leases, more := s.agent.Leases(filter, int(pageSize))
	response := &pb.ListLeasesResponse{Leases: leases}
	if more {
		response.NextPageToken = leases[len(leases)-1].Ip
	}
	return response, nil
}

func (s *service) Explain(_ context.Context, req *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	return s.agent.Explain(req)
}

// parseOptional parses a request's field, unless it is empty. A bad value is added to violations.
func parseOptional[T any](violations *spec.Violations, path, text string, parse func(string) (T, error)) T {
	var unset T
	if text == "" {
		return unset
	}
	value, err := parse(text)
	if err != nil {
		*violations = append(*violations, spec.Violation{Reason: problem.BadValue, Path: path, Value: text, Message: err.Error()})
		return unset
	}
	return value
}
