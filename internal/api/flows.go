package api

import (
	"context"
	"math"
	"regexp"
	"strings"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/status"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// likeAddress also matches a mistyped address, which must not pass for a name.
var likeAddress = regexp.MustCompile(`^[\d.]+$|[:/]`)

func (s *service) ListFlows(ctx context.Context, req *pb.ListFlowsRequest) (*pb.ListFlowsResponse, error) {
	violations := spec.UnknownFields(req)
	filter := agent.FlowFilter{After: parseOptional(&violations, "page_token", req.GetPageToken(), status.ParseFlowToken), Port: uint16(req.GetPort())}
	if req.GetPort() > math.MaxUint16 {
		violations = append(violations, badValue("port", "%d is not a port", req.GetPort()))
	}
	host := strings.TrimSpace(req.GetHost())
	mac, notMAC := spec.ParseMAC(host)
	prefix, notPrefix := spec.ParsePrefix(host)
	switch {
	case notPrefix == nil:
		filter.Within = prefix.Masked()
	case notMAC == nil:
		filter.MAC = mac
	case likeAddress.MatchString(host):
		violations = append(violations, badValue("host", "%s is no name, MAC, address or CIDR", spec.Quote(host)))
	default:
		filter.Name = host
	}
	if len(violations) > 0 {
		return nil, violations
	}
	return s.agent.Flows(ctx, spec.Name(strings.TrimSpace(req.GetNetwork())), filter, pageSize(req.GetPageSize()))
}

func (s *service) ListHostUsage(ctx context.Context, req *pb.ListHostUsageRequest) (*pb.ListHostUsageResponse, error) {
	if unknown := spec.UnknownFields(req); len(unknown) > 0 {
		return nil, unknown
	}
	return s.agent.Usage(ctx, spec.Name(strings.TrimSpace(req.GetNetwork())), pageSize(req.GetLimit()))
}
