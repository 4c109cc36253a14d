package oncall

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestAClaimIsStoredLikeAnyChange(t *testing.T) {
	gw := Start(t)
	gw.Update(UpsertingAs("prod", "1", SSHToA))
	Equal(t, "the generation after a repeat", gw.Update(UpsertingAs("prod", "1", SSHToA)).GetGeneration(), 2)
	failsAs(t, gw.RefusesUpdate(codes.FailedPrecondition, UpsertingAs("test", "1", SSHToA)).Err(), "FailedPrecondition CLAIMED")

	ruleset := gw.RulesetGeneration()
	takeover := gw.Update(UpsertingAs("prod", "2", SSHToA))
	Equal(t, "the generation after a takeover", takeover.GetGeneration(), 3)
	Equal(t, "its changes", takeover.GetChanges(), nil)
	Equal(t, "the ruleset", gw.RulesetGeneration(), ruleset)

	gw.Agent.Kill()
	gw.Start()
	Equal(t, "the claims", gw.Spec().GetClaims(), UpsertingAs("prod", "2", SSHToA).GetClaims())
}

func TestARollbackKeepsPresentClaimsAndRestoresThoseOfWhatItBringsBack(t *testing.T) {
	gw := Start(t)
	gw.Update(UpsertingAs("prod", "1", SSHToA, SSHToB))
	gw.Update(UpsertingAs("prod", "2", SSHToA))
	gw.Update(&pb.UpdateRequest{Delete: &pb.ResourceNames{Forwards: []string{SSHToB.GetName()}}})

	gw.CLI("rollback", "2").Exits(0)
	Equal(t, "the claims", gw.Spec().GetClaims(), []*pb.Claim{
		{Path: "forwards[ssh]", Owner: "prod", Uid: "2"}, {Path: "forwards[ssh-b]", Owner: "prod", Uid: "1"},
	})
}

func TestAnUnconfirmedTakeoverIsUndone(t *testing.T) {
	gw := Start(t)
	gw.Update(UpsertingAs("prod", "1", SSHToA))
	takeover := UpsertingAs("prod", "2", SSHToA)
	takeover.ConfirmWithin = durationpb.New(time.Second)
	gw.Update(takeover)

	gw.AwaitStatus("it is undone", AtGeneration(4))
	Equal(t, "the claims", gw.Spec().GetClaims(), UpsertingAs("prod", "1", SSHToA).GetClaims())
}
