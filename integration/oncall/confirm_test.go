package oncall

import (
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	"github.com/gwagent/gwagent/internal/lab/testca"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// closingSSH deletes SSHToA, unless it is confirmed.
func closingSSH(within time.Duration) *pb.UpdateRequest {
	return &pb.UpdateRequest{Delete: &pb.ResourceNames{Forwards: []string{"ssh"}}, ConfirmWithin: durationpb.New(within)}
}

func confirm(gw *Gateway, generation uint64) error {
	_, err := gw.API.Confirm(Patiently(gw.T), &pb.ConfirmRequest{Generation: generation})
	return err
}

// undoes waits until generation 3 has undone closingSSH.
func undoes(t *testing.T, gw *Gateway) {
	t.Helper()
	status := gw.AwaitStatus("the write is undone", AtGeneration(3))
	Equal(t, "the deadline", status.GetConfirmDeadline(), nil)
	Equal(t, "the spec", gw.Spec().GetSpec(), specAt(gw, &pb.GetSpecRequest{Generation: 1}))
	undo := revisions(gw, "")[0]
	Reads(t, "the undo", []any{undo.GetRolledBackTo(), undo.GetUndidUnconfirmed()}, "[1 true]")
	failsAs(t, confirm(gw, 2), "FailedPrecondition UNDONE")
}

func TestAWriteThatCutsOffItsOwnCallerUndoesItself(t *testing.T) {
	gw := NewGateway(t)
	ca := testca.New(t)
	gw.Start(gw.ListenFlags(ca)...)
	gw.Apply()
	operator := ca.Issue("operator")
	remotely := func(args ...string) *Process {
		args = append(args, "--address", "203.0.113.10:7443", "--tls-ca", ca.File, "--tls-cert", operator.Cert, "--tls-key", operator.Key)
		return Spawn(t, gw.Outside.Namespace, exec.Command("gwagent", args...))
	}
	closed := gw.File("closed.yaml", gw.CLI("get").Exits(0)+"firewall: {default_local: drop}\n")

	Mentions(t, remotely("apply", closed).Exits(1), "confirm_within")
	apply := remotely("apply", closed, "--confirm-within", "2s")
	undoes(t, gw)
	if gw.Counts()["FLOW_CUT"] == 0 {
		t.Error("the caller was never cut off")
	}
	apply.Exits(0)
	Mentions(t, remotely("confirm").Exits(1), "has been undone")
	Mentions(t, remotely("rollback").Exits(1), "has been undone already")
	gw.Update(Upserting(SSHToA))
	Mentions(t, remotely("confirm").Exits(1), "no write awaits")
	Mentions(t, remotely("history").Exits(0), "cert:operator", "not confirmed in time")
}

func TestAConfirmedWriteStays(t *testing.T) {
	gw, a, b, x := TwoHosts(t)
	deadline := gw.Update(closingSSH(time.Hour)).GetStatus().GetConfirmDeadline().AsTime()
	Mentions(t, gw.CLI("status").Exits(0), "unconfirmed: generation 2 is undone in")

	repeat := gw.Update(closingSSH(2 * time.Hour))
	Equal(t, "a repeat's generation", repeat.GetGeneration(), 2)
	Equal(t, "how far it moves the deadline", repeat.GetStatus().GetConfirmDeadline().AsTime().Sub(deadline).Round(time.Minute), 0)
	_, err := gw.API.Update(Patiently(t), Upserting(ForwardOnPort(80)))
	failsAs(t, err, "FailedPrecondition AWAITING_CONFIRMATION")
	failsAs(t, confirm(gw, 1), "Aborted STALE")

	Check(t, confirm(gw, 2))
	Check(t, confirm(gw, 2))
	gw.Agent.Kill()
	gw.Start()
	Equal(t, "the deadline", gw.Status().GetConfirmDeadline(), nil)
	forbidden := x.ControlToA()
	b.Receives(x.ControlToB())
	a.ReceivesOnly(b.Send(UDP, "10.77.0.20:9"), forbidden)
	Equal(t, "the next generation", gw.Update(Upserting(ForwardOnPort(80))).GetGeneration(), 3)
}

func TestTheTimerOfASettledWriteUndoesNoLaterOne(t *testing.T) {
	gw := Start(t, SSHToA)
	gw.Update(closingSSH(2 * time.Second))
	if confirm(gw, 2) != nil { // the machine has stalled
		undoes(t, gw)
		return
	}
	later := Upserting(ForwardOnPort(80))
	later.ConfirmWithin = durationpb.New(3 * time.Second)
	gw.Update(later)
	gw.AwaitStatus("the later write is undone", AtGeneration(4))
	Equal(t, "the forwards", len(gw.Spec().GetSpec().GetForwards()), 0)
}

func TestAnUnconfirmedWriteIsUndone(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*Gateway){
		"by a rollback": func(gw *Gateway) { gw.CLI("rollback").Exits(0) },
		"by a restart": func(gw *Gateway) {
			gw.Stop()
			gw.Start()
		},
		"by a reboot": func(gw *Gateway) {
			gw.Agent.Kill()
			Check(gw.T, gw.Lab.RebootGateway())
			gw.Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			gw, a, _, x := TwoHosts(t)
			a.Serve("a", TCP, ":22")
			gw.Update(closingSSH(time.Hour))
			end(gw)
			undoes(t, gw)
			x.Reaches(TCP, PublicSSH)
			Equal(t, "the drift reported", gw.Status().GetActivity().GetLastDrift(), "")
		})
	}
}

func TestTheUndoNeedsNeitherTheDiskNorTheMachinesConsent(t *testing.T) {
	gw := NewGateway(t)
	var failing atomic.Bool
	gw.StartWithFaultyDisk(failing.Load)
	gw.Apply(SSHToA, SSHToB)
	request := closingSSH(time.Hour)
	request.Delete.Forwards = []string{"ssh", "ssh-b"}
	gw.Update(request)
	Serve(t, gw.Lab.Gateway, "in the way", TCP, ":2024")
	failing.Store(true)

	rollBack(gw, 1)
	undoes(t, gw)
	gw.Host(MacA).At("10.77.0.20").Receives(gw.Outside.ControlToA())
	gw.WarnsOf("SPEC_STORE_FAILING")
	gw.Agent.Kill()
	gw.Start()
	undoes(t, gw)
}

func TestAConfirmationThatIsNotStoredDoesNotCount(t *testing.T) {
	gw := NewGateway(t)
	var failing atomic.Bool
	gw.StartWithFaultyDisk(failing.Load)
	gw.Apply(SSHToA)
	gw.Update(closingSSH(3 * time.Second))
	failing.Store(true)
	if confirm(gw, 2) == nil {
		t.Error("it succeeds")
	}
	undoes(t, gw)
}

func TestAnUndoDoesNotMakeTheUndoneGenerationConverge(t *testing.T) {
	gw := Start(t, db)
	gw.Host(MacA).Script().Lease()
	moved := fileOf(gw, Reserved("db", MacA, "10.77.0.30"))
	for range 4 {
		Omits(t, gw.CLI("apply", moved, "--wait", "--confirm-within", "1s").Exits(1), "converged")
	}
}

func TestConfirmWithinHasItsBounds(t *testing.T) {
	gw := NewGateway(t)
	gw.Start()
	_, err := gw.API.Apply(Patiently(t), &pb.ApplyRequest{Spec: NewSpec(), ConfirmWithin: durationpb.New(time.Minute)})
	failsAs(t, err, "FailedPrecondition NOT_CONFIGURED")
	gw.Apply(SSHToA)
	for _, within := range []time.Duration{-time.Second, 0, 25 * time.Hour} {
		_, err = gw.API.Update(Patiently(t), closingSSH(within))
		failsAs(t, err, "InvalidArgument INVALID_REQUEST")
	}
}
