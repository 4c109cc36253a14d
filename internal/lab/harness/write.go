package harness

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Apply replaces the spec with NewSpec(parts...).
func (gw *Gateway) Apply(parts ...proto.Message) *pb.ApplyResponse {
	gw.T.Helper()
	return gw.ApplySpec(NewSpec(parts...))
}

// ApplySpec replaces the spec with one that must be accepted.
func (gw *Gateway) ApplySpec(spec *pb.Spec) *pb.ApplyResponse {
	gw.T.Helper()
	response, err := gw.API.Apply(Patiently(gw.T), &pb.ApplyRequest{Spec: spec})
	Check(gw.T, err)
	return response
}

// Refuses asserts that NewSpec(parts...) fails with code and changes nothing.
func (gw *Gateway) Refuses(code codes.Code, parts ...proto.Message) *status.Status {
	gw.T.Helper()
	before := gw.Spec()
	_, err := gw.API.Apply(Patiently(gw.T), &pb.ApplyRequest{Spec: NewSpec(parts...)})
	if status.Code(err) != code {
		gw.T.Fatalf("Apply returned %v, want %s", err, code)
	}
	Equal(gw.T, "the spec after a refusal", gw.Spec(), before)
	return status.Convert(err)
}

// Upserting is the request that adds or replaces some forwards.
func Upserting(forwards ...*pb.Forward) *pb.UpdateRequest {
	return &pb.UpdateRequest{Upsert: &pb.Spec{Forwards: forwards}}
}

// UpsertingAs is Upserting with a claim on each forward.
func UpsertingAs(owner, uid string, forwards ...*pb.Forward) *pb.UpdateRequest {
	request := Upserting(forwards...)
	for _, f := range forwards {
		request.Claims = append(request.Claims, &pb.Claim{Path: "forwards[" + f.GetName() + "]", Owner: owner, Uid: uid})
	}
	return request
}

// Update sends a request that must succeed.
func (gw *Gateway) Update(request *pb.UpdateRequest) *pb.UpdateResponse {
	gw.T.Helper()
	response, err := gw.API.Update(Patiently(gw.T), request)
	Check(gw.T, err)
	return response
}

// RefusesUpdate asserts that the request fails with code and changes nothing.
func (gw *Gateway) RefusesUpdate(code codes.Code, request *pb.UpdateRequest) *status.Status {
	gw.T.Helper()
	before := gw.Spec()
	_, err := gw.API.Update(Patiently(gw.T), request)
	if status.Code(err) != code {
		gw.T.Fatalf("Update returned %v, want %s", err, code)
	}
	Equal(gw.T, "the spec after a refusal", gw.Spec(), before)
	return status.Convert(err)
}

// StatusWatch is an open WatchStatus call.
type StatusWatch struct {
	gw     *Gateway
	Stream grpc.ServerStreamingClient[pb.Status]
	Heard  int
}

// WatchStatus opens a watch through a client, such as gw.API.
func (gw *Gateway) WatchStatus(api pb.GatewayServiceClient) *StatusWatch {
	gw.T.Helper()
	stream, err := api.WatchStatus(Patiently(gw.T), &pb.WatchStatusRequest{})
	Check(gw.T, err)
	return &StatusWatch{gw: gw, Stream: stream}
}

// Next waits for the next status.
func (w *StatusWatch) Next() *pb.Status {
	w.gw.T.Helper()
	s, err := w.Stream.Recv()
	Check(w.gw.T, err)
	w.Heard++
	return s
}

// Until reads on to the first status that satisfies holds.
func (w *StatusWatch) Until(holds func(*pb.Status) bool) *pb.Status {
	w.gw.T.Helper()
	for {
		s := w.Next()
		if holds(s) {
			return s
		}
	}
}

// AtGeneration matches the status of one generation.
func AtGeneration(generation uint64) func(*pb.Status) bool {
	return func(s *pb.Status) bool { return s.GetGeneration() == generation }
}

// Logs waits for a line of the agent's log that has all of the words.
func (gw *Gateway) Logs(words ...string) {
	gw.T.Helper()
	Eventually(gw.T, fmt.Sprintf("the agent logs %q", words), func() bool {
		return slices.ContainsFunc(strings.Split(gw.Agent.Output(), "\n"), func(line string) bool {
			return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
		})
	})
}
