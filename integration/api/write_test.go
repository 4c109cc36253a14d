package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// changeLines spells changes as "ACTION path", and " field old>new" for each field.
func changeLines(changes []*pb.Change) (lines []string) {
	for _, c := range changes {
		line := strings.TrimPrefix(c.GetAction().String(), "CHANGE_ACTION_") + " " + c.GetPath()
		for _, f := range c.GetFields() {
			line += fmt.Sprintf(" %s %s>%s", f.GetField(), f.GetOldValue(), f.GetNewValue())
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return lines
}

func TestAnUpdateReplacesAppendsAndDeletes(t *testing.T) {
	dns := &pb.Spec{Dns: &pb.Dns{Upstreams: []string{"198.51.100.53"}}}
	gw := Start(t, GameTo("10.77.0.20", "192.0.2.0/24"), SSHToA, SSHToB, dns)

	response := gw.Update(&pb.UpdateRequest{
		Upsert: &pb.Spec{Forwards: []*pb.Forward{ForwardOnPort(80), GameTo("10.77.0.21")}},
		Delete: &pb.ResourceNames{Forwards: []string{"SSH", "never-there"}},
	})
	Equal(t, "the spec", gw.Spec().GetSpec(), NewSpec(GameTo("10.77.0.21"), SSHToB, ForwardOnPort(80), dns))
	Equal(t, "the generation", response.GetGeneration(), 2)
	Equal(t, "the changes", changeLines(response.GetChanges()), []string{
		"CREATE forwards[f80] protocol >tcp public_port >80 private_ip >10.77.0.20 private_port >80",
		"DELETE forwards[ssh] protocol both> public_port 2023> private_ip 10.77.0.20> private_port 22>",
		"UPDATE forwards[game] private_ip 10.77.0.20>10.77.0.21 sources 192.0.2.0/24>",
	})
	Equal(t, "the forwards in the response", response.GetStatus().GetForwards(), []*pb.ForwardStatus{
		{Name: "game", State: pb.State_STATE_APPLIED, PublicIp: "203.0.113.10", TargetIp: "10.77.0.21"},
		{Name: "f80", State: pb.State_STATE_APPLIED, PublicIp: "203.0.113.10", TargetIp: "10.77.0.20"},
	})
	gw.Logs("caller=uid:0", "generation=2", "action=update", "forwards[game]", "10.77.0.20 -> 10.77.0.21")

	gw.Update(&pb.UpdateRequest{Upsert: &pb.Spec{Dns: &pb.Dns{}}})
	Equal(t, "the upstreams after an empty dns", gw.Spec().GetSpec().GetDns().GetUpstreams(), nil)
	Equal(t, "the generation after an empty update", gw.Update(&pb.UpdateRequest{}).GetGeneration(), 3)
}

func TestAnUpdateIsJudgedByItsEndState(t *testing.T) {
	db := &pb.Reservation{Name: "db", Mac: MacA, Ip: "10.77.0.20"}
	gw := Start(t, db, &pb.Forward{Name: "one", PublicPort: "1", Reservation: "db"}, &pb.Forward{Name: "two", PublicPort: "2", PrivateIp: "10.77.0.21"})
	one, two := &pb.Forward{Name: "one", PublicPort: "2", Reservation: "db"}, &pb.Forward{Name: "two", PublicPort: "1", PrivateIp: "10.77.0.21"}

	Mentions(t, fmt.Sprint(violations(gw.RefusesUpdate(codes.InvalidArgument, Upserting(ForwardOnPort(80), one)))), "CONFLICT")
	gw.Update(Upserting(one, two))
	gw.Host(MacA).At("10.77.0.20").Receives(gw.Outside.Send(TCP, "203.0.113.10:2"))

	remove := &pb.UpdateRequest{Delete: &pb.ResourceNames{Reservations: []string{"db"}}}
	Equal(t, "the violations", violations(gw.RefusesUpdate(codes.InvalidArgument, remove)), []string{"IN_USE reservations[db] forwards[one].reservation"})
	remove.Delete.Forwards = []string{"one"}
	gw.Update(remove)
	Equal(t, "the spec", gw.Spec().GetSpec(), NewSpec(two))
}

func TestAnUpdateNeedsASpec(t *testing.T) {
	gw := NewGateway(t)
	gw.Start()
	Mentions(t, gw.RefusesUpdate(codes.FailedPrecondition, &pb.UpdateRequest{Upsert: NewSpec()}).Message(), "Apply")
}

func TestValidateOnlyListsTheChangesAndMakesNone(t *testing.T) {
	gw := Start(t, SSHToA)
	stored := gw.Spec()
	transactions := gw.RulesetGeneration()
	wanted := NewSpec(SSHToA, SSHToB, &pb.Reservation{Name: "db", Network: "app", Mac: MacA})

	applied, err := gw.API.Apply(Patiently(t), &pb.ApplyRequest{Spec: wanted, ValidateOnly: true})
	Check(t, err)
	updated := gw.Update(&pb.UpdateRequest{Upsert: wanted, ValidateOnly: true})
	Equal(t, "the two plans", updated.GetChanges(), applied.GetChanges())
	Equal(t, "the generation", updated.GetGeneration(), 1)
	Equal(t, "the status", updated.GetStatus(), nil)
	Equal(t, "the spec", gw.Spec(), stored)
	Equal(t, "the kernel's count of transactions", gw.RulesetGeneration(), transactions)

	Serve(t, gw.Lab.Gateway, "sshd", TCP, ":22")
	gw.RefusesUpdate(codes.FailedPrecondition, &pb.UpdateRequest{Upsert: NewSpec(ForwardOnPort(22)), ValidateOnly: true})
	gw.RefusesUpdate(codes.InvalidArgument, &pb.UpdateRequest{Upsert: NewSpec(ForwardOnPort(0)), ValidateOnly: true})
	Equal(t, "the changes when made", gw.Update(&pb.UpdateRequest{Upsert: wanted}).GetChanges(), applied.GetChanges())
}

func TestAWriteMayExpectAGeneration(t *testing.T) {
	gw := NewGateway(t)
	gw.Start()
	apply := func(expected uint64, parts ...proto.Message) codes.Code {
		_, err := gw.API.Apply(Patiently(t), &pb.ApplyRequest{Spec: NewSpec(parts...), ExpectedGeneration: &expected})
		return status.Code(err)
	}
	Equal(t, "expecting a spec that is not there", apply(1), codes.Aborted)
	Equal(t, "the first write", apply(0), codes.OK)
	Equal(t, "its retry", apply(0), codes.OK)
	Equal(t, "another first write", apply(0, SSHToA), codes.Aborted)

	outcomes := make([]codes.Code, 10)
	var writers sync.WaitGroup
	for i := range outcomes {
		writers.Go(func() { outcomes[i] = apply(1, ForwardOnPort(8000+i)) })
	}
	writers.Wait()
	Equal(t, "the winner's spec", gw.Spec().GetSpec(), NewSpec(ForwardOnPort(8000+slices.Index(outcomes, codes.OK))))
	slices.Sort(outcomes)
	Equal(t, "the outcomes of a race", outcomes, append([]codes.Code{codes.OK}, slices.Repeat([]codes.Code{codes.Aborted}, 9)...))

	stale := Upserting(SSHToA)
	stale.ExpectedGeneration = new(uint64(1))
	Mentions(t, gw.RefusesUpdate(codes.Aborted, stale).Message(), "generation 2")
}

func TestAReplacedGatewayHasAnotherStore(t *testing.T) {
	gw := NewGateway(t)
	gw.Start()
	store := gw.Status().GetStoreId()
	gw.Agent.Kill()
	gw.Start()
	Equal(t, "the store after a restart", gw.Apply().GetStoreId(), store)
	write := Upserting(SSHToA)
	write.StoreId = store
	write.ExpectedGeneration = new(uint64(1))
	Equal(t, "the store of an update", gw.Update(write).GetStoreId(), store)

	gw.ReplaceMachine()
	gw.Start()
	Equal(t, "the new gateway's generation", gw.Apply().GetGeneration(), 1)
	Mentions(t, gw.RefusesUpdate(codes.Aborted, write).Message(), store, gw.Spec().GetStoreId())
	_, err := gw.API.Apply(Patiently(t), &pb.ApplyRequest{Spec: NewSpec(), StoreId: store})
	Equal(t, "the code even of a write that changes nothing", status.Code(err), codes.Aborted)
}

func TestConcurrentUpdatesEachLandOnceAndShowAtOnce(t *testing.T) {
	gw := Start(t)
	generations := make([]uint64, 50)
	var writers sync.WaitGroup
	for i := range generations {
		writers.Go(func() {
			forward := ForwardOnPort(8000 + i)
			written, err := gw.API.Update(Patiently(t), Upserting(forward))
			stored, specErr := gw.API.GetSpec(Patiently(t), &pb.GetSpecRequest{})
			observed, statusErr := gw.API.GetStatus(Patiently(t), &pb.GetStatusRequest{})
			if err := errors.Join(err, specErr, statusErr); err != nil {
				t.Error(err)
				return
			}
			generations[i] = written.GetGeneration()
			// New forwards append, so the generation says where this one is.
			place := written.GetGeneration() - 2
			Equal(t, "the forward read back", stored.GetSpec().GetForwards()[place], forward)
			Equal(t, "its status", observed.GetForwards()[place], written.GetStatus().GetForwards()[0])
		})
	}
	writers.Wait()
	slices.Sort(generations)
	Equal(t, "the distinct generations", len(slices.Compact(generations)), 50)
	Equal(t, "the last generation", gw.Spec().GetGeneration(), 51)
	Equal(t, "the forwards in the kernel", len(gw.ForwardsInKernel()), 50)
}

func TestAWriteWhoseReplyWasLostIsSafeToRepeat(t *testing.T) {
	gw := Start(t, SSHToB)
	write := Upserting(SSHToA)
	write.Delete = &pb.ResourceNames{Forwards: []string{"ssh-b"}}
	write.ExpectedGeneration = new(uint64(1))

	// The caller sends the request, and hangs up without reading the reply.
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	call, err := gw.Conn.NewStream(ctx, &grpc.StreamDesc{}, pb.GatewayService_Update_FullMethodName)
	Check(t, err)
	Check(t, call.SendMsg(write))
	gw.AwaitStatus("the write lands", AtGeneration(2))
	hangUp()

	again := gw.Update(write)
	Equal(t, "the generation", again.GetGeneration(), 2)
	Equal(t, "the changes", again.GetChanges(), nil)
	Equal(t, "the spec", gw.Spec().GetSpec(), NewSpec(SSHToA))
}

func TestBothDetailsOfARefusalListTheSameViolations(t *testing.T) {
	gw := Start(t, SSHToA)
	refusal := gw.RefusesUpdate(codes.InvalidArgument, Upserting(
		&pb.Forward{Name: "big", PublicPort: "70000", PrivateIp: "10.77.0.20"},
		&pb.Forward{Name: "lost", PublicPort: "80", Reservation: "nobody"},
		&pb.Forward{Name: "twin", PublicPort: "2020-2029", PrivateIp: "10.77.0.21"},
	))
	if len(refusal.Details()) != 3 {
		t.Fatalf("the details are %v, want those two and a reason", refusal.Details())
	}
	var got []string
	standard := &errdetails.BadRequest{}
	for _, v := range refusal.Details()[1].(*pb.Violations).GetViolations() {
		got = append(got, fmt.Sprint(v.GetReason(), " ", v.GetPath(), " ", v.GetValue(), " ", v.GetOtherPath()))
		standard.FieldViolations = append(standard.FieldViolations,
			&errdetails.BadRequest_FieldViolation{Reason: v.GetReason(), Field: v.GetPath(), Description: v.GetMessage()})
	}
	slices.Sort(got)
	Equal(t, "the violations", got, []string{
		"BAD_VALUE forwards[big].public_port 70000 ",
		"CONFLICT forwards[twin].public_port 2020-2029 forwards[ssh].public_port",
		"MISSING_REFERENCE forwards[lost].reservation nobody ",
	})
	Equal(t, "the standard detail", refusal.Details()[0].(*errdetails.BadRequest), standard)
	gw.Logs("write refused", "caller=uid:0")
}

func TestAFloodOfViolationsStillReachesTheCaller(t *testing.T) {
	gw := Start(t)
	flood := Upserting()
	for i := range 30_000 {
		flood.Upsert.Forwards = append(flood.Upsert.Forwards, &pb.Forward{Name: fmt.Sprint("f", i), PublicPort: "ssh", PrivateIp: "10.77.0.20"})
	}
	refusal := gw.RefusesUpdate(codes.InvalidArgument, flood)
	Mentions(t, refusal.Message(), "30000 violations")
	if listed := len(violations(refusal)); listed < 10 || listed > 40 {
		t.Errorf("%d violations are listed, want what fits in 8 KiB", listed)
	}

	asking := metadata.AppendToOutgoingContext(Patiently(t), "gwagent-max-error-bytes", fmt.Sprint(16<<20))
	_, err := gw.API.Update(asking, flood)
	Mentions(t, status.Convert(err).Message(), "30000 violations")
	Equal(t, "the violations listed for a caller that asks", len(violations(status.Convert(err))), 10_000)
}

func TestFieldsOfANewerVersionAreRefused(t *testing.T) {
	gw := Start(t)
	newer := WithUnknownField(SSHToA)
	Equal(t, "the violations", violations(gw.Refuses(codes.InvalidArgument, newer)), []string{"BAD_VALUE forwards[ssh] "})
	for path, request := range map[string]*pb.UpdateRequest{
		"request":       WithUnknownField(Upserting(SSHToA)),
		"spec":          {Upsert: WithUnknownField(NewSpec(SSHToA))},
		"forwards[ssh]": Upserting(newer),
		"delete":        {Delete: WithUnknownField(&pb.ResourceNames{})},
	} {
		Equal(t, "the violations", violations(gw.RefusesUpdate(codes.InvalidArgument, request)), []string{"BAD_VALUE " + path + " "})
	}

	_, err := gw.API.Apply(Patiently(t), WithUnknownField(&pb.ApplyRequest{Spec: NewSpec(SSHToA)}))
	Equal(t, "the code of Apply", status.Code(err), codes.InvalidArgument)
	_, err = gw.API.ListLeases(Patiently(t), WithUnknownField(&pb.ListLeasesRequest{}))
	Equal(t, "the code of a filter that cannot be obeyed", status.Code(err), codes.InvalidArgument)
	Equal(t, "the generation", gw.Spec().GetGeneration(), 1)
}

func TestAnOversizedRequestIsRefusedNamingTheLimit(t *testing.T) {
	gw := Start(t)
	huge := &pb.Forward{Name: strings.Repeat("x", 32<<20)}
	Mentions(t, gw.Refuses(codes.ResourceExhausted, huge).Message(), fmt.Sprint(32<<20))

	everyPort := func(name, public string) *pb.Forward {
		return &pb.Forward{Name: name, PublicIp: public, PublicPort: "1-65535", PrivateIp: "10.77.0.20"}
	}
	Mentions(t, gw.Refuses(codes.InvalidArgument, everyPort("one", "203.0.113.11"), everyPort("two", "203.0.113.12")).Message(), "131072")
	Equal(t, "the generation of the next write", gw.Apply(SSHToA).GetGeneration(), 2)
}
