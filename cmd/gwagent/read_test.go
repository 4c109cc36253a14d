package main

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestGet(t *testing.T) {
	(&mockAgent{}).serve(t)
	invoke(t, "get").exits(1, "no spec yet")

	(&mockAgent{spec: &pb.Spec{Uplink: &pb.Uplink{Interface: "wan0"}}}).serve(t)
	sameText(t, invoke(t, "get").exits(0), testSpec)
	sameText(t, invoke(t, "get", "--json").exits(0), "{\n  \"uplink\": {\n    \"interface\": \"wan0\"\n  }\n}\n")
}

func TestStatusJSONHasDefaults(t *testing.T) {
	(&mockAgent{statuses: []*pb.Status{{}}}).serve(t)
	got := invoke(t, "status", "--json").exits(0)
	for _, want := range []string{`"converged": false`, `"generation": "0"`, `"store_id": ""`} {
		if !strings.Contains(got, want) {
			t.Errorf("lacks %s:\n%s", want, got)
		}
	}
}

func TestLargeStatus(t *testing.T) {
	s := &pb.Status{Generation: 1, Converged: true}
	for range 70_000 { // over gRPC's default limit of 4 MiB
		s.Forwards = append(s.Forwards, &pb.ForwardStatus{Name: strings.Repeat("f", 63), State: pb.State_STATE_APPLIED})
	}
	(&mockAgent{statuses: []*pb.Status{s}}).serve(t)
	sameText(t, invoke(t, "status").exits(0), "converged, generation 1\n\n70000 forwards applied (--all lists them)\n")
	if got := strings.Count(invoke(t, "status", "--all").exits(0), "applied\n"); got != 70_000 {
		t.Errorf("--all lists %d", got)
	}
}

func TestStatusWatch(t *testing.T) {
	socket := testSocket(t)
	first := (&mockAgent{statuses: []*pb.Status{dbPending(1, "HELD"), dbApplied(1)}}).serveOn(t, listenForTest(t, "unix", socket))
	in := invoke(t, "status", "--watch", "--json")
	in.until("STATE_APPLIED", 1)
	first.Stop()
	in.until("waiting:", 1)
	(&mockAgent{statuses: []*pb.Status{dbApplied(2)}}).serveOn(t, listenForTest(t, "unix", socket))
	in.until(`"generation":"2"`, 1)
	in.interrupt()
	if got := in.exits(0); strings.Count(got, "\n") != 3 {
		t.Errorf("want a line for each status:\n%s", got)
	}
}

func TestLeasesFollowsPages(t *testing.T) {
	(&mockAgent{leases: func(r *pb.ListLeasesRequest) *pb.ListLeasesResponse {
		if r.GetNetwork() != "app" || r.GetMac() != "m" || r.GetIp() != "10.0.0.0/24" || !r.GetMovingOnly() {
			return &pb.ListLeasesResponse{}
		}
		if r.GetPageToken() == "" {
			return &pb.ListLeasesResponse{Leases: []*pb.Lease{{Ip: "10.0.0.2"}}, NextPageToken: "more"}
		}
		return &pb.ListLeasesResponse{Leases: []*pb.Lease{{Ip: "10.0.0.3"}}}
	}}).serve(t)
	sameText(t, invoke(t, "leases").exits(0), "no leases\n")

	text := invoke(t, "leases", "--json", "--network", "app", "--mac", "m", "--ip", "10.0.0.0/24", "--moving").exits(0)
	var got pb.ListLeasesResponse
	if err := protojson.Unmarshal([]byte(text), &got); err != nil || len(got.GetLeases()) != 2 || got.GetNextPageToken() != "" {
		t.Errorf("%v:\n%s", err, text)
	}
}
