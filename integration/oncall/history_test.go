package oncall

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func revisions(gw *Gateway, path string) []*pb.Revision {
	gw.T.Helper()
	response, err := gw.API.ListRevisions(Patiently(gw.T), &pb.ListRevisionsRequest{Path: path})
	Check(gw.T, err)
	return response.GetRevisions()
}

func specAt(gw *Gateway, request *pb.GetSpecRequest) *pb.Spec {
	gw.T.Helper()
	response, err := gw.API.GetSpec(Patiently(gw.T), request)
	Check(gw.T, err)
	return response.GetSpec()
}

func rollBack(gw *Gateway, generation uint64) *pb.RollbackResponse {
	gw.T.Helper()
	response, err := gw.API.Rollback(Patiently(gw.T), &pb.RollbackRequest{Generation: generation})
	Check(gw.T, err)
	return response
}

func TestARollbackToAnyGenerationBringsBackItsSpecItsPinsAndItsKernel(t *testing.T) {
	gw := NewGateway(t)
	random := Seeded(t)
	gw.AddLink("lan1", LateMAC)
	gw.AddLink("lan2", "02:77:ff:00:00:03")
	gw.Start()
	type state struct {
		Spec, WithPins *pb.Spec
		Kernel         []string
	}
	current := func() state {
		return state{gw.Spec().GetSpec(), specAt(gw, &pb.GetSpecRequest{WithPins: true}), gw.KernelState()}
	}
	var states []state
	note := func() {
		if int(gw.Spec().GetGeneration()) > len(states) {
			states = append(states, current())
		}
	}

	for step := 0; step < 40 && !t.Failed(); step++ {
		if step < 3 || random.IntN(2) == 0 {
			gw.ApplySpec(DrawSpec(random).Spec)
			note()
			continue
		}
		if random.IntN(4) == 0 {
			gw.Agent.Kill()
			gw.Start()
		}
		i := random.IntN(len(states))
		generation := uint64(i + 1)
		Equal(t, "an earlier spec", specAt(gw, &pb.GetSpecRequest{Generation: generation}), states[i].Spec)
		rollBack(gw, generation)
		Equal(t, fmt.Sprint("the state after a rollback to ", generation), current(), states[i])
		note()
	}
}

func TestARollbackGivesAPinItsAddressBack(t *testing.T) {
	gw := Start(t, Reserved("db", MacA, ""))
	pinned := gw.Status().GetReservations()[0].GetEffectiveIp()
	gw.Apply(Reserved("db", MacA, ""), Reserved("web", MacB, pinned))
	gw.Apply(Reserved("db", MacA, ""))
	Equal(t, "the spec, which differs only in its pin", gw.Spec().GetSpec(), specAt(gw, &pb.GetSpecRequest{Generation: 1}))

	Mentions(t, gw.CLI("diff", "--generation", "1", "--exit-code").Exits(2), "PIN_CHANGES", "to "+pinned)
	Equal(t, "the generation", rollBack(gw, 1).GetGeneration(), 4)
	Reads(t, "the host's address", gw.Host(MacA).Script().Lease().Address(), pinned)
	Mentions(t, gw.CLI("get", "--pins").Exits(0), "ip: "+pinned)
	Omits(t, gw.CLI("get").Exits(0), "ip: ")
	Equal(t, "the generation after a repeat", rollBack(gw, 1).GetGeneration(), 4)
}

func TestTheHistoryHasTheLastHundredWritesWithTheirCallersAndComments(t *testing.T) {
	gw := Start(t)
	for port := 2; port <= 103; port++ {
		request := Upserting(ForwardOnPort(port))
		request.Comment = fmt.Sprint("ticket ", port)
		gw.Update(request)
	}
	gw.Update(Upserting(ForwardOnPort(103))) // which changes nothing
	all := revisions(gw, "")
	gw.Agent.Kill()
	gw.Start()
	Equal(t, "the history after a crash", revisions(gw, ""), all)

	Equal(t, "its length", len(all), 100)
	oldest := all[99]
	Reads(t, "the oldest", []any{oldest.GetGeneration(), oldest.GetCaller(), oldest.GetComment(), oldest.GetCreated()}, "[4 uid:0 ticket 4 1]")
	Equal(t, "the forwards in generation 4", len(specAt(gw, &pb.GetSpecRequest{Generation: 4}).GetForwards()), 3)
	Equal(t, "the history of one forward", revisions(gw, "forwards[F50]"), all[53:54])
	for _, generation := range []uint64{3, 104} {
		_, err := gw.API.Rollback(Patiently(t), &pb.RollbackRequest{Generation: generation})
		failsAs(t, err, "NotFound NO_SUCH_GENERATION")
		Mentions(t, gw.CLI("get", "--generation", fmt.Sprint(generation)).Exits(1), "which has 4 to 103")
	}
}

func TestARollbackIsCheckedLikeAnyWrite(t *testing.T) {
	gw := Start(t, SSHToA)
	gw.Apply()
	_, err := gw.API.Rollback(Patiently(t), &pb.RollbackRequest{Generation: 1, ExpectedGeneration: new(uint64(1))})
	failsAs(t, err, "Aborted STALE")
	_, err = gw.API.Rollback(Patiently(t), &pb.RollbackRequest{})
	failsAs(t, err, "InvalidArgument INVALID_REQUEST")
	_, err = gw.API.Rollback(Patiently(t), &pb.RollbackRequest{Generation: 1, Comment: strings.Repeat("x", 1001)})
	failsAs(t, err, "InvalidArgument INVALID_REQUEST")
	Serve(t, gw.Lab.Gateway, "sshd", TCP, ":2023")
	_, err = gw.API.Rollback(Patiently(t), &pb.RollbackRequest{Generation: 1})
	failsAs(t, err, "FailedPrecondition MACHINE_CONFLICT")
	Equal(t, "the generation", gw.Spec().GetGeneration(), 2)
}

func TestACommentStaysText(t *testing.T) {
	gw := Start(t)
	request := Upserting(SSHToA)
	request.Comment = "one\x1b[2J\nlevel=ERROR"
	gw.Update(request)
	gw.Logs("msg=write", `comment="one\x1b[2J\nlevel=ERROR"`)
	Mentions(t, gw.CLI("history").Exits(0), `one\x1b[2J\nlevel=ERROR`)
}

func TestTheShellCompletesNamesAndKeywords(t *testing.T) {
	gw := Start(t, Reserved("db", MacA, "10.77.0.20"), SSHToDB)
	gw.Host(MacA).Script().Lease()
	for line, want := range map[string]string{
		"flows --host d": "db", "top --network a": "app", "release 10": "10.77.0.20", "leases --mac 02": MacA,
		"history forwards[": "forwards[ssh]", "rollback 1": "1", "explain --protocol t": "tcp", "roll": "rollback",
	} {
		offered := gw.Run("env", append([]string{"GWAGENT_SOCKET=" + gw.Socket, "gwagent", "__complete"}, strings.Fields(line)...)...)
		Equal(t, "what completes "+line, strings.Fields(offered)[0], want)
	}
}
