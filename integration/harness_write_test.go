package integration

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// upserting is the request that adds or replaces some forwards.
func upserting(forwards ...*pb.Forward) *pb.UpdateRequest {
	return &pb.UpdateRequest{Upsert: &pb.Spec{Forwards: forwards}}
}

func (gw *gateway) update(request *pb.UpdateRequest) *pb.UpdateResponse {
	gw.t.Helper()
	response, err := gw.api.Update(patiently(gw.t), request)
	check(gw.t, err)
	return response
}

// refusesUpdate asserts that the request fails with code and changes nothing.
func (gw *gateway) refusesUpdate(code codes.Code, request *pb.UpdateRequest) *status.Status {
	gw.t.Helper()
	before := gw.spec()
	_, err := gw.api.Update(patiently(gw.t), request)
	if status.Code(err) != code {
		gw.t.Fatalf("Update returned %v, want %s", err, code)
	}
	equal(gw.t, "the spec after a refusal", gw.spec(), before)
	return status.Convert(err)
}

// statusWatch is an open WatchStatus call.
type statusWatch struct {
	gw     *gateway
	stream grpc.ServerStreamingClient[pb.Status]
	heard  int
}

func (gw *gateway) watchStatus(api pb.GatewayServiceClient) *statusWatch {
	gw.t.Helper()
	stream, err := api.WatchStatus(patiently(gw.t), &pb.WatchStatusRequest{})
	check(gw.t, err)
	return &statusWatch{gw: gw, stream: stream}
}

func (w *statusWatch) next() *pb.Status {
	w.gw.t.Helper()
	s, err := w.stream.Recv()
	check(w.gw.t, err)
	w.heard++
	return s
}

// until reads on to the first status that satisfies holds.
func (w *statusWatch) until(holds func(*pb.Status) bool) *pb.Status {
	w.gw.t.Helper()
	for {
		if s := w.next(); holds(s) {
			return s
		}
	}
}

func atGeneration(generation uint64) func(*pb.Status) bool {
	return func(s *pb.Status) bool { return s.GetGeneration() == generation }
}

// logs waits for a line of the agent's log that has all of the words.
func (gw *gateway) logs(words ...string) {
	gw.t.Helper()
	eventually(gw.t, fmt.Sprintf("the agent logs %q", words), func() bool {
		return slices.ContainsFunc(strings.Split(gw.agent.output(), "\n"), func(line string) bool {
			return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
		})
	})
}
