package api

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/apiclient"
	"github.com/gwagent/gwagent/internal/mtls"
	"github.com/gwagent/gwagent/internal/pair"
	pairpb "github.com/gwagent/gwagent/proto/gwagent/pair/v1"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// In this metadata, a standby describes the caller of a call that it passes on.
const (
	callerKey     = "gwagent-caller-bin"
	callerFromKey = "gwagent-caller-from"
	callerToKey   = "gwagent-caller-to"
)

// forTheActive are the calls that a standby passes on, each with its kind of response.
var forTheActive = map[string]proto.Message{
	pb.GatewayService_Apply_FullMethodName:         &pb.ApplyResponse{},
	pb.GatewayService_Update_FullMethodName:        &pb.UpdateResponse{},
	pb.GatewayService_Rollback_FullMethodName:      &pb.RollbackResponse{},
	pb.GatewayService_Confirm_FullMethodName:       &pb.ConfirmResponse{},
	pb.GatewayService_ReleaseLease_FullMethodName:  &pb.ReleaseLeaseResponse{},
	pb.GatewayService_Explain_FullMethodName:       &pb.ExplainResponse{},
	pb.GatewayService_ListFlows_FullMethodName:     &pb.ListFlowsResponse{},
	pb.GatewayService_ListHostUsage_FullMethodName: &pb.ListHostUsageResponse{},
}

// passedOnError is an error from the active, which the standby returns to its caller unchanged.
type passedOnError struct{ error }

// firstCaller is whoever called the standby that has passed a call on. Its zero value is its key in a context.
type firstCaller struct {
	name       string
	connection agent.Connection // to the standby, which has the same rules
}

func withFirstCaller(ctx context.Context, name string) context.Context {
	end := func(key string) netip.AddrPort {
		parsed, _ := netip.ParseAddrPort(strings.Join(metadata.ValueFromIncomingContext(ctx, key), "")) // a caller on the socket has none
		return parsed
	}
	return context.WithValue(ctx, firstCaller{}, firstCaller{name, agent.Connection{From: end(callerFromKey), To: end(callerToKey)}})
}

func isFromPeer(ctx context.Context, m *pair.Member) bool {
	p, _ := peer.FromContext(ctx)
	info, isTLS := p.AuthInfo.(credentials.TLSInfo)
	return isTLS && mtls.NamesAddress(info.State.PeerCertificates[0], m.Peers[0])
}

// toTheActive has a call answered by whichever agent is active. None is passed on twice.
func toTheActive(m *pair.Member) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, answer grpc.UnaryHandler) (any, error) {
		kind, isForTheActive := forTheActive[info.FullMethod]
		if !isForTheActive {
			return answer(ctx, request)
		}
		active, err := m.Active(ctx)
		callers := metadata.ValueFromIncomingContext(ctx, callerKey)
		isPassedOn := len(callers) > 0 && isFromPeer(ctx, m)
		switch {
		case err != nil:
			return nil, err
		case active == nil && isPassedOn:
			return answer(withFirstCaller(ctx, callers[0]), request)
		case active == nil:
			return answer(ctx, request)
		case isPassedOn:
			return nil, pair.ErrNoActive
		}

		headers := metadata.MD{callerKey: {callerOf(ctx)}, apiclient.MaxErrorBytesKey: metadata.ValueFromIncomingContext(ctx, apiclient.MaxErrorBytesKey)}
		headers.Set(callerFromKey, connectionOf(ctx).From.String())
		headers.Set(callerToKey, connectionOf(ctx).To.String())
		response := kind.ProtoReflect().New().Interface()
		err = active.Invoke(metadata.NewOutgoingContext(ctx, headers), info.FullMethod, request, response)
		switch {
		case status.Code(err) == codes.Canceled && ctx.Err() == nil: // the connection has been given up
			return nil, pair.ErrNoActive
		case err != nil:
			return nil, passedOnError{err}
		default:
			return response, nil
		}
	}
}

// registerPair adds the service that only the peer may call.
func registerPair(server *grpc.Server, m *pair.Member) {
	description := pairpb.PairService_ServiceDesc
	description.Streams = slices.Clone(description.Streams)
	for i, stream := range description.Streams {
		description.Streams[i].Handler = func(s any, call grpc.ServerStream) error {
			if !isFromPeer(call.Context(), m) {
				return status.Errorf(codes.PermissionDenied, "only a certificate that names %s may call this", m.Peers[0])
			}
			return stream.Handler(s, call)
		}
	}
	server.RegisterService(&description, m.Service())
}

func (s *service) Handover(context.Context, *pb.HandoverRequest) (*pb.HandoverResponse, error) {
	if s.agent.Member() == nil {
		return nil, pair.ErrNotActive
	}
	return &pb.HandoverResponse{}, s.agent.Member().Handover()
}
