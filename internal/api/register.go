package api

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// register adds the service to a server, such that every method has its request
// prechecked and its error passed through toStatus. An interceptor could not do
// that, because it runs after the request is decoded.
func register(server *grpc.Server, s *service) {
	description := pb.GatewayService_ServiceDesc
	description.Methods = slices.Clone(description.Methods)
	for i, method := range description.Methods {
		description.Methods[i].Handler = wrapMethod(method.Handler)
	}
	description.Streams = slices.Clone(description.Streams)
	for i, stream := range description.Streams {
		description.Streams[i].Handler = wrapStream(stream.Handler)
	}
	server.RegisterService(&description, s)
}

func wrapMethod(handle grpc.MethodHandler) grpc.MethodHandler {
	return func(s any, ctx context.Context, decode func(any) error, interceptor grpc.UnaryServerInterceptor) (any, error) {
		checkAndDecode := func(message any) error {
			request := &checkedRequest{message: message.(proto.Message)}
			if err := decode(request); err != nil {
				return err
			}
			if request.violations != nil {
				return request.violations
			}
			return nil
		}
		response, err := handle(s, ctx, checkAndDecode, interceptor)
		return response, toStatus(ctx, err)
	}
}

// wrapStream has no precheck, since the requests of the streams have no fields.
func wrapStream(handle grpc.StreamHandler) grpc.StreamHandler {
	return func(s any, stream grpc.ServerStream) error {
		return toStatus(stream.Context(), handle(s, stream))
	}
}
