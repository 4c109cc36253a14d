package api

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/apiclient"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// stockClient accepts 8 KiB of trailers, as gRPC does in most languages.
var stockClient = grpc.WithMaxHeaderListSize(8 << 10)

// awkwardTexts grow when they are quoted, percent-encoded or made valid UTF-8.
var awkwardTexts = []string{"x", "%", "\x01", "é", "😀", "\xff", "a\xff"}

var validating = fakeAgent{apply: func(s *pb.Spec) error {
	_, err := spec.Parse(s)
	return err
}}

func failingWith(err error) fakeAgent {
	return fakeAgent{
		apply: func(*pb.Spec) error { return err },
		watch: func(context.Context, func(*pb.Status) error) error { return err },
	}
}

// mistypedSubnet has one violation for each of n reservations.
func mistypedSubnet(n int) *pb.ApplyRequest {
	s := &pb.Spec{
		Uplink:   &pb.Uplink{Interface: "wan0"},
		Networks: []*pb.Network{{Name: "app", Interface: "lan0", Subnet: "10.78.0.0/16"}},
	}
	for i := range n {
		s.Reservations = append(s.Reservations, &pb.Reservation{
			Name: fmt.Sprint("host-", i),
			Mac:  fmt.Sprintf("02:00:00:00:%02x:%02x", i/256, i%256),
			Ip:   fmt.Sprintf("10.77.%d.%d", i/256, i%256),
		})
	}
	return &pb.ApplyRequest{Spec: s}
}

// listedIn checks that err is a refusal with the given code and total, whose two details agree.
func listedIn(t *testing.T, err error, code codes.Code, total int) []*pb.Violation {
	t.Helper()
	refusal := status.Convert(err)
	if refusal.Code() != code || len(refusal.Details()) != 3 {
		t.Fatalf("got %v with %d details, want %s with three", err, len(refusal.Details()), code)
	}
	standard := refusal.Details()[0].(*errdetails.BadRequest).GetFieldViolations()
	own := refusal.Details()[1].(*pb.Violations)
	listed := own.GetViolations()
	if len(listed) == 0 || len(listed) != len(standard) || int(own.GetTotal()) != total {
		t.Fatalf("the details list %d and %d of %d violations, want some of %d", len(standard), len(listed), own.GetTotal(), total)
	}

	if total > violationsInMessage && !strings.HasSuffix(refusal.Message(), fmt.Sprintf("(%d violations in all)", total)) {
		t.Errorf("the message lacks the total: %s", refusal.Message())
	}
	last := listed[len(listed)-1].GetMessage()
	saysCut := strings.HasSuffix(last, fmt.Sprintf("after %d of %d violations", len(listed), total))
	if saysCut != (len(listed) < total) {
		t.Errorf("%d of %d are listed, and the last says: %s", len(listed), total, last)
	}
	return listed
}

func TestARefusalFitsAStockClient(t *testing.T) {
	client := pb.NewGatewayServiceClient(connect(t, validating, stockClient))
	for total := 1; total <= 100; total++ {
		_, err := client.Apply(t.Context(), mistypedSubnet(total))
		listed := listedIn(t, err, codes.InvalidArgument, total)
		if len(listed) < min(total, 20) {
			t.Errorf("only %d of %d violations are listed", len(listed), total)
		}
	}
}

func TestViolationsOfAnyTextFitAStockClient(t *testing.T) {
	for _, text := range awkwardTexts {
		for _, length := range []int{10, 50, 200, 10000} {
			long := strings.Repeat(text, length)
			violation := spec.Violation{Reason: problem.MissingReference, Path: long, Value: long, Other: long, Message: long}
			violations := slices.Repeat(spec.Violations{violation}, 300)
			conn := connect(t, failingWith(fmt.Errorf("%w: %w", agent.ErrMachine, violations)), stockClient)

			_, err := pb.NewGatewayServiceClient(conn).Apply(t.Context(), &pb.ApplyRequest{})
			listedIn(t, err, codes.FailedPrecondition, len(violations))
		}
	}
}

func TestOtherErrorsFitAStockClient(t *testing.T) {
	for _, text := range awkwardTexts {
		long := strings.Repeat(text, 10000)
		for code, failure := range map[codes.Code]error{
			codes.Aborted:            fmt.Errorf("%w: %s", agent.ErrStale, long),
			codes.FailedPrecondition: fmt.Errorf("%w: %w", agent.ErrUnreadable, spec.Violations{{Message: long}}),
			codes.NotFound:           status.Error(codes.NotFound, long),
		} {
			client := pb.NewGatewayServiceClient(connect(t, failingWith(failure), stockClient))
			_, applyErr := client.Apply(t.Context(), &pb.ApplyRequest{})
			watch, err := client.WatchStatus(t.Context(), &pb.WatchStatusRequest{})
			check(t, err)
			_, watchErr := watch.Recv()
			if status.Code(applyErr) != code || status.Code(watchErr) != code {
				t.Errorf("%q: got %v and %v, want %s", text, applyErr, watchErr, code)
			}
		}
	}
}

func TestALongLeaseFilterIsRefusedWithinAStockClientsLimit(t *testing.T) {
	client := pb.NewGatewayServiceClient(connect(t, fakeAgent{}, stockClient))
	long := strings.Repeat("é", 50000)
	_, err := client.ListLeases(t.Context(), &pb.ListLeasesRequest{PageToken: long, Mac: long, Ip: long})
	listedIn(t, err, codes.InvalidArgument, 3)
}

func TestACallerThatAsksGetsTheLongList(t *testing.T) {
	const total = 12000
	for _, test := range []struct{ limit, atLeast, atMost int }{
		{limit: 64 << 10, atLeast: 200, atMost: 400},
		{limit: 16 << 20, atLeast: violationsInDetails, atMost: violationsInDetails},
	} {
		request := mistypedSubnet(total)
		conn := connect(t, validating, grpc.WithMaxHeaderListSize(uint32(test.limit)))
		ctx := metadata.AppendToOutgoingContext(t.Context(), apiclient.MaxErrorBytesKey, strconv.Itoa(test.limit))

		_, err := pb.NewGatewayServiceClient(conn).Apply(ctx, request)
		listed := listedIn(t, err, codes.InvalidArgument, total)
		if len(listed) < test.atLeast || len(listed) > test.atMost {
			t.Errorf("%d bytes hold %d violations, want %d to %d", test.limit, len(listed), test.atLeast, test.atMost)
		}
	}
}

func TestASenselessLimitMeansTheDefault(t *testing.T) {
	client := pb.NewGatewayServiceClient(connect(t, validating, stockClient))
	for _, limit := range []string{"", "0", "-1", "100", "lots"} {
		ctx := metadata.AppendToOutgoingContext(t.Context(), apiclient.MaxErrorBytesKey, limit)
		_, err := client.Apply(ctx, mistypedSubnet(100))
		listedIn(t, err, codes.InvalidArgument, 100)
	}
}
