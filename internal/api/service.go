package api

import (
	"cmp"
	"context"
	"io"
	"net/netip"
	"strings"

	"google.golang.org/grpc"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/pair"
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
	Update(ctx context.Context, w agent.Write, req *pb.UpdateRequest) (agent.Result, error)
	Rollback(ctx context.Context, w agent.Write, generation uint64) (agent.Result, error)
	Confirm(ctx context.Context, caller, storeID string, generation uint64) (replicated bool, err error)
	// Member returns nil unless the agent is one of a pair.
	Member() *pair.Member
	Revisions(path string) (*pb.ListRevisionsResponse, error)
	Spec(generation uint64, withPins bool) (*pb.GetSpecResponse, error)
	Release(caller string, filter agent.LeaseFilter) ([]*pb.Lease, error)
	Flows(ctx context.Context, network spec.Name, filter agent.FlowFilter, size int) (*pb.ListFlowsResponse, error)
	Usage(ctx context.Context, network spec.Name, limit int) (*pb.ListHostUsageResponse, error)
	Backup(ctx context.Context, w io.Writer) error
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

func (s *service) GetSpec(_ context.Context, req *pb.GetSpecRequest) (*pb.GetSpecResponse, error) {
	return s.agent.Spec(req.GetGeneration(), req.GetWithPins())
}

func (s *service) ListRevisions(_ context.Context, req *pb.ListRevisionsRequest) (*pb.ListRevisionsResponse, error) {
	if unknown := spec.UnknownFields(req); len(unknown) > 0 {
		return nil, unknown
	}
	return s.agent.Revisions(strings.TrimSpace(req.GetPath()))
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

	leases, more := s.agent.Leases(filter, pageSize(req.GetPageSize()))
	response := &pb.ListLeasesResponse{Leases: leases}
	if more {
		response.NextPageToken = leases[len(leases)-1].Ip
	}
	return response, nil
}

func (s *service) Explain(_ context.Context, req *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	return s.agent.Explain(req)
}

func (s *service) ReleaseLease(ctx context.Context, req *pb.ReleaseLeaseRequest) (*pb.ReleaseLeaseResponse, error) {
	violations := spec.UnknownFields(req)
	addr := parseOptional(&violations, "ip", strings.TrimSpace(req.GetIp()), netip.ParseAddr)
	filter := agent.LeaseFilter{MAC: parseOptional(&violations, "mac", req.GetMac(), spec.ParseMAC), Within: netip.PrefixFrom(addr, addr.BitLen())}
	if len(violations) == 0 && addr.IsValid() != filter.MAC.IsZero() {
		violations = append(violations, badValue("ip", "give exactly one of ip and mac"))
	}
	if len(violations) > 0 {
		return nil, violations
	}
	leases, err := s.agent.Release(callerOf(ctx), filter)
	return &pb.ReleaseLeaseResponse{Leases: leases}, err
}

func pageSize(asked uint32) int { return int(min(cmp.Or(asked, defaultPageSize), maxPageSize)) }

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
