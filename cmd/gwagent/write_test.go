package main

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestWriteRequests(t *testing.T) {
	requests := make(chan *pb.ApplyRequest, 1)
	(&mockAgent{apply: func(r *pb.ApplyRequest) (*pb.ApplyResponse, error) {
		requests <- r
		return &pb.ApplyResponse{}, nil
	}}).serve(t)

	for line, want := range map[string]*pb.ApplyRequest{
		"apply -f -": {},
		"apply -f - --expected-generation 0 --store-id s": {ExpectedGeneration: proto.Uint64(0), StoreId: "s"},
		"diff -f - --exit-code":                           {ValidateOnly: true},
	} {
		invoke(t, strings.Fields(line)...).exits(0)
		want.Spec = &pb.Spec{Uplink: &pb.Uplink{Interface: "wan0"}}
		if got := <-requests; !proto.Equal(got, want) {
			t.Errorf("%s: sent %v, want %v", line, got, want)
		}
	}
}

func TestWritesAskForTheLongListOfViolations(t *testing.T) {
	agent := &mockAgent{apply: dbAdded(dbApplied(2)), metadata: make(chan metadata.MD, 1)}
	agent.serve(t)
	for _, command := range []string{"apply", "diff"} {
		invoke(t, command, "-f", "-").exits(0)
		sent := <-agent.metadata
		sameText(t, strings.Join(sent.Get("gwagent-max-error-bytes"), ","), "16777216")
	}
}

func TestApplyAndDiff(t *testing.T) {
	(&mockAgent{apply: dbAdded(dbPending(2, "AWAITING_RENEWAL"))}).serve(t)
	sameText(t, invoke(t, "apply", "-f", "-").exits(0), dbAddedText+"reservations[db] pending: AWAITING_RENEWAL\n")

	const plan = "+ reservations[db]\n1 to add, 0 to change, 0 to remove\n"
	sameText(t, invoke(t, "diff", "-f", "-").exits(0), plan)
	sameText(t, invoke(t, "diff", "-f", "-", "--exit-code").exits(2), plan)
}

func TestApplyReportsFailedResources(t *testing.T) {
	(&mockAgent{apply: dbAdded(dbStatus(2, pb.State_STATE_FAILED, "NO_ROOM"))}).serve(t)
	for _, wait := range []string{"--wait=false", "--wait"} {
		sameText(t, invoke(t, "apply", "-f", "-", wait).exits(1, "is stored", "\nreservations[db] failed: NO_ROOM\n"), dbAddedText)
	}
}

func TestApplyErrors(t *testing.T) {
	refusal, err := status.New(codes.InvalidArgument, "2 violations").WithDetails(&pb.Violations{Violations: []*pb.Violation{
		{Reason: "BAD_VALUE", Path: "uplink.mac", Message: "is no MAC"},
		{Reason: "BAD_VALUE", Path: "networks[\x1b\n]", Message: "is no name"},
	}})
	if err != nil {
		t.Fatal(err)
	}
	for want, s := range map[string]*status.Status{
		"the agent refused the request, and nothing changed:\nuplink.mac: is no MAC (BAD_VALUE)\nnetworks[\\x1b\\n]: is no name (BAD_VALUE)": refusal,

		"the generation is 3 (Aborted)": status.New(codes.Aborted, "the generation is 3"),

		"disk full (Internal)\nThe spec may or may not be stored; applying it again is safe": status.New(codes.Internal, "disk full"),
	} {
		(&mockAgent{apply: func(*pb.ApplyRequest) (*pb.ApplyResponse, error) { return nil, s.Err() }}).serve(t)
		in := invoke(t, "apply", "-f", "-")
		in.exits(1)
		sameText(t, in.stderr.String(), "gwagent: "+want+"\n")
	}
}

func TestCheck(t *testing.T) {
	testSocket(t)
	sameText(t, invoke(t, "check", "-f", "-").exits(0), "standard input is valid\n")

	if err := os.WriteFile("bad.yaml", []byte("uplink: {mac: zz}\ndns: {upstreams: [x]}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	invoke(t, "check", "-f", "bad.yaml").exits(1, "bad.yaml is not a valid spec:\n", "uplink.mac: ", "dns.upstreams")
	invoke(t, "check", "-f", "absent.yaml").exits(1, "absent.yaml: no such file")
	invoke(t, "check").exits(1, "give one spec file")
}
