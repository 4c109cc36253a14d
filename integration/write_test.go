package integration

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
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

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

func forwardOnPort(port int) *pb.Forward {
	return &pb.Forward{Name: fmt.Sprint("f", port), Protocol: "tcp", PublicPort: fmt.Sprint(port), PrivateIp: "10.77.0.20"}
}

func TestAnUpdateReplacesAppendsAndDeletes(t *testing.T) {
	dns := &pb.Spec{Dns: &pb.Dns{Upstreams: []string{"198.51.100.53"}}}
	gw := start(t, gameTo("10.77.0.20", "192.0.2.0/24"), sshToA, sshToB, dns)

	response := gw.update(&pb.UpdateRequest{
		Upsert: &pb.Spec{Forwards: []*pb.Forward{forwardOnPort(80), gameTo("10.77.0.21")}},
		Delete: &pb.ResourceNames{Forwards: []string{"SSH", "never-there"}},
	})
	equal(t, "the spec", gw.spec().GetSpec(), newSpec(gameTo("10.77.0.21"), sshToB, forwardOnPort(80), dns))
	equal(t, "the generation", response.GetGeneration(), 2)
	equal(t, "the changes", changeLines(response.GetChanges()), []string{
		"CREATE forwards[f80]", "DELETE forwards[ssh]", "UPDATE forwards[game] private_ip 10.77.0.20>10.77.0.21 sources 192.0.2.0/24>",
	})
	equal(t, "the forwards in the response", response.GetStatus().GetForwards(), []*pb.ForwardStatus{
		{Name: "game", State: pb.State_STATE_APPLIED, PublicIp: "203.0.113.10", TargetIp: "10.77.0.21"},
		{Name: "f80", State: pb.State_STATE_APPLIED, PublicIp: "203.0.113.10", TargetIp: "10.77.0.20"},
	})
	gw.logs("caller=uid:0", "generation=2", "action=update", "forwards[game]", "10.77.0.20 -> 10.77.0.21")

	gw.update(&pb.UpdateRequest{Upsert: &pb.Spec{Dns: &pb.Dns{}}})
	equal(t, "the upstreams after an empty dns", gw.spec().GetSpec().GetDns().GetUpstreams(), nil)
	equal(t, "the generation after an empty update", gw.update(&pb.UpdateRequest{}).GetGeneration(), 3)
}

func TestAnUpdateIsJudgedByItsEndState(t *testing.T) {
	db := &pb.Reservation{Name: "db", Mac: macA, Ip: "10.77.0.20"}
	gw := start(t, db, &pb.Forward{Name: "one", PublicPort: "1", Reservation: "db"}, &pb.Forward{Name: "two", PublicPort: "2", PrivateIp: "10.77.0.21"})
	one, two := &pb.Forward{Name: "one", PublicPort: "2", Reservation: "db"}, &pb.Forward{Name: "two", PublicPort: "1", PrivateIp: "10.77.0.21"}

	mentions(t, fmt.Sprint(violations(gw.refusesUpdate(codes.InvalidArgument, upserting(forwardOnPort(80), one)))), "CONFLICT")
	gw.update(upserting(one, two))
	gw.host(macA).at("10.77.0.20").receives(gw.outside.send(tcp, "203.0.113.10:2"))

	remove := &pb.UpdateRequest{Delete: &pb.ResourceNames{Reservations: []string{"db"}}}
	equal(t, "the violations", violations(gw.refusesUpdate(codes.InvalidArgument, remove)), []string{"IN_USE reservations[db] forwards[one].reservation"})
	remove.Delete.Forwards = []string{"one"}
	gw.update(remove)
	equal(t, "the spec", gw.spec().GetSpec(), newSpec(two))
}

func TestAnUpdateNeedsASpec(t *testing.T) {
	gw := newGateway(t)
	gw.start()
	mentions(t, gw.refusesUpdate(codes.FailedPrecondition, &pb.UpdateRequest{Upsert: newSpec()}).Message(), "Apply")
}

func TestValidateOnlyListsTheChangesAndMakesNone(t *testing.T) {
	gw := start(t, sshToA)
	stored, transactions := gw.spec(), gw.rulesetGeneration()
	wanted := newSpec(sshToA, sshToB, &pb.Reservation{Name: "db", Network: "app", Mac: macA})

	applied, err := gw.api.Apply(patiently(t), &pb.ApplyRequest{Spec: wanted, ValidateOnly: true})
	check(t, err)
	updated := gw.update(&pb.UpdateRequest{Upsert: wanted, ValidateOnly: true})
	equal(t, "the two plans", updated.GetChanges(), applied.GetChanges())
	equal(t, "the generation", updated.GetGeneration(), 1)
	equal(t, "the status", updated.GetStatus(), nil)
	equal(t, "the spec", gw.spec(), stored)
	equal(t, "the kernel's count of transactions", gw.rulesetGeneration(), transactions)

	serve(t, gw.lab.Gateway, "sshd", tcp, ":22")
	gw.refusesUpdate(codes.FailedPrecondition, &pb.UpdateRequest{Upsert: newSpec(forwardOnPort(22)), ValidateOnly: true})
	gw.refusesUpdate(codes.InvalidArgument, &pb.UpdateRequest{Upsert: newSpec(forwardOnPort(0)), ValidateOnly: true})
	equal(t, "the changes when made", gw.update(&pb.UpdateRequest{Upsert: wanted}).GetChanges(), applied.GetChanges())
}

func TestAWriteMayExpectAGeneration(t *testing.T) {
	gw := newGateway(t)
	gw.start()
	apply := func(expected uint64, parts ...proto.Message) codes.Code {
		_, err := gw.api.Apply(patiently(t), &pb.ApplyRequest{Spec: newSpec(parts...), ExpectedGeneration: &expected})
		return status.Code(err)
	}
	equal(t, "expecting a spec that is not there", apply(1), codes.Aborted)
	equal(t, "the first write", apply(0), codes.OK)
	equal(t, "its retry", apply(0), codes.OK)
	equal(t, "another first write", apply(0, sshToA), codes.Aborted)

	outcomes := make([]codes.Code, 10)
	var writers sync.WaitGroup
	for i := range outcomes {
		writers.Go(func() { outcomes[i] = apply(1, forwardOnPort(8000+i)) })
	}
	writers.Wait()
	equal(t, "the winner's spec", gw.spec().GetSpec(), newSpec(forwardOnPort(8000+slices.Index(outcomes, codes.OK))))
	slices.Sort(outcomes)
	equal(t, "the outcomes of a race", outcomes, append([]codes.Code{codes.OK}, slices.Repeat([]codes.Code{codes.Aborted}, 9)...))

	stale := upserting(sshToA)
	stale.ExpectedGeneration = new(uint64(1))
	mentions(t, gw.refusesUpdate(codes.Aborted, stale).Message(), "generation 2")
}

func TestAReplacedGatewayHasAnotherStore(t *testing.T) {
	gw := newGateway(t)
	gw.start()
	store := gw.status().GetStoreId()
	gw.agent.kill()
	gw.start()
	equal(t, "the store after a restart", gw.apply().GetStoreId(), store)
	write := upserting(sshToA)
	write.StoreId, write.ExpectedGeneration = store, new(uint64(1))
	equal(t, "the store of an update", gw.update(write).GetStoreId(), store)

	gw.replaceMachine()
	gw.start()
	equal(t, "the new gateway's generation", gw.apply().GetGeneration(), 1)
	mentions(t, gw.refusesUpdate(codes.Aborted, write).Message(), store, gw.spec().GetStoreId())
	_, err := gw.api.Apply(patiently(t), &pb.ApplyRequest{Spec: newSpec(), StoreId: store})
	equal(t, "the code even of a write that changes nothing", status.Code(err), codes.Aborted)
}

func TestConcurrentUpdatesEachLandOnceAndShowAtOnce(t *testing.T) {
	gw := start(t)
	generations := make([]uint64, 50)
	var writers sync.WaitGroup
	for i := range generations {
		writers.Go(func() {
			forward := forwardOnPort(8000 + i)
			written, err := gw.api.Update(patiently(t), upserting(forward))
			stored, specErr := gw.api.GetSpec(patiently(t), &pb.GetSpecRequest{})
			observed, statusErr := gw.api.GetStatus(patiently(t), &pb.GetStatusRequest{})
			if err := errors.Join(err, specErr, statusErr); err != nil {
				t.Error(err)
				return
			}
			generations[i] = written.GetGeneration()
			// New forwards append, so the generation says where this one is.
			place := written.GetGeneration() - 2
			equal(t, "the forward read back", stored.GetSpec().GetForwards()[place], forward)
			equal(t, "its status", observed.GetForwards()[place], written.GetStatus().GetForwards()[0])
		})
	}
	writers.Wait()
	slices.Sort(generations)
	equal(t, "the distinct generations", len(slices.Compact(generations)), 50)
	equal(t, "the last generation", gw.spec().GetGeneration(), 51)
	equal(t, "the forwards in the kernel", len(gw.forwardsInKernel()), 50)
}

func TestAWriteWhoseReplyWasLostIsSafeToRepeat(t *testing.T) {
	gw := start(t, sshToB)
	write := upserting(sshToA)
	write.Delete, write.ExpectedGeneration = &pb.ResourceNames{Forwards: []string{"ssh-b"}}, new(uint64(1))

	// The caller sends the request, and hangs up without reading the reply.
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	call, err := gw.conn.NewStream(ctx, &grpc.StreamDesc{}, pb.GatewayService_Update_FullMethodName)
	check(t, err)
	check(t, call.SendMsg(write))
	gw.awaitStatus("the write lands", atGeneration(2))
	hangUp()

	again := gw.update(write)
	equal(t, "the generation", again.GetGeneration(), 2)
	equal(t, "the changes", again.GetChanges(), nil)
	equal(t, "the spec", gw.spec().GetSpec(), newSpec(sshToA))
}

func TestBothDetailsOfARefusalListTheSameViolations(t *testing.T) {
	gw := start(t, sshToA)
	refusal := gw.refusesUpdate(codes.InvalidArgument, upserting(
		&pb.Forward{Name: "big", PublicPort: "70000", PrivateIp: "10.77.0.20"},
		&pb.Forward{Name: "lost", PublicPort: "80", Reservation: "nobody"},
		&pb.Forward{Name: "twin", PublicPort: "2020-2029", PrivateIp: "10.77.0.21"},
	))
	if len(refusal.Details()) != 2 {
		t.Fatalf("the details are %v, want two", refusal.Details())
	}
	var got []string
	standard := &errdetails.BadRequest{}
	for _, v := range refusal.Details()[1].(*pb.Violations).GetViolations() {
		got = append(got, fmt.Sprint(v.GetReason(), " ", v.GetPath(), " ", v.GetValue(), " ", v.GetOtherPath()))
		standard.FieldViolations = append(standard.FieldViolations,
			&errdetails.BadRequest_FieldViolation{Reason: v.GetReason(), Field: v.GetPath(), Description: v.GetMessage()})
	}
	slices.Sort(got)
	equal(t, "the violations", got, []string{
		"BAD_VALUE forwards[big].public_port 70000 ",
		"CONFLICT forwards[twin].public_port 2020-2029 forwards[ssh].public_port",
		"MISSING_REFERENCE forwards[lost].reservation nobody ",
	})
	equal(t, "the standard detail", refusal.Details()[0].(*errdetails.BadRequest), standard)
	gw.logs("write refused", "caller=uid:0")
}

func TestAFloodOfViolationsStillReachesTheCaller(t *testing.T) {
	gw := start(t)
	flood := upserting()
	for i := range 30_000 {
		flood.Upsert.Forwards = append(flood.Upsert.Forwards, &pb.Forward{Name: fmt.Sprint("f", i), PublicPort: "ssh", PrivateIp: "10.77.0.20"})
	}
	refusal := gw.refusesUpdate(codes.InvalidArgument, flood)
	mentions(t, refusal.Message(), "30000 violations")
	equal(t, "the violations listed", len(violations(refusal)), 10_000)
}

func withUnknownField[M proto.Message](m M) M {
	m = proto.CloneOf(m)
	m.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	return m
}

func TestFieldsOfANewerVersionAreRefused(t *testing.T) {
	gw := start(t)
	newer := withUnknownField(sshToA)
	equal(t, "the violations", violations(gw.refuses(codes.InvalidArgument, newer)), []string{"BAD_VALUE forwards[ssh] "})
	for path, request := range map[string]*pb.UpdateRequest{
		"request":       withUnknownField(upserting(sshToA)),
		"spec":          {Upsert: withUnknownField(newSpec(sshToA))},
		"forwards[ssh]": upserting(newer),
		"delete":        {Delete: withUnknownField(&pb.ResourceNames{})},
	} {
		equal(t, "the violations", violations(gw.refusesUpdate(codes.InvalidArgument, request)), []string{"BAD_VALUE " + path + " "})
	}

	_, err := gw.api.Apply(patiently(t), withUnknownField(&pb.ApplyRequest{Spec: newSpec(sshToA)}))
	equal(t, "the code of Apply", status.Code(err), codes.InvalidArgument)
	_, err = gw.api.ListLeases(patiently(t), withUnknownField(&pb.ListLeasesRequest{}))
	equal(t, "the code of a filter that cannot be obeyed", status.Code(err), codes.InvalidArgument)
	equal(t, "the generation", gw.spec().GetGeneration(), 1)
}

func TestAnOversizedRequestIsRefusedNamingTheLimit(t *testing.T) {
	gw := start(t)
	huge := &pb.Forward{Name: strings.Repeat("x", 32<<20)}
	mentions(t, gw.refuses(codes.ResourceExhausted, huge).Message(), fmt.Sprint(32<<20))

	everyPort := func(name, public string) *pb.Forward {
		return &pb.Forward{Name: name, PublicIp: public, PublicPort: "1-65535", PrivateIp: "10.77.0.20"}
	}
	mentions(t, gw.refuses(codes.InvalidArgument, everyPort("one", "203.0.113.11"), everyPort("two", "203.0.113.12")).Message(), "131072")
	equal(t, "the generation of the next write", gw.apply(sshToA).GetGeneration(), 2)
}
