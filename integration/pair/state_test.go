package pair

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func history(m *Member) []*pb.Revision {
	m.T.Helper()
	response, err := m.API.ListRevisions(Patiently(m.T), &pb.ListRevisionsRequest{})
	Check(m.T, err)
	return response.GetRevisions()
}

// agree waits for the pair to settle, and asserts that both have the same state.
func agree(p *Pair) (active, standby *Member) {
	p.T.Helper()
	active, standby = p.Settles()
	Equal(p.T, "the standby's spec, generation and store id", standby.Spec(), active.Spec())
	Equal(p.T, "its history", history(standby), history(active))
	EventuallyEqual(p.T, "its leases", func() (got, want []string) { return standby.Leases(), active.Leases() })
	return active, standby
}

func forwardsOf(m *Member) (names []string) {
	for _, f := range m.Spec().GetSpec().GetForwards() {
		names = append(names, f.GetName())
	}
	return names
}

func TestEitherGatewayTakesAWriteAndBothStoreIt(t *testing.T) {
	p := newPair(t)
	active, standby := p.Start(Reserved("pinned", MacA, ""))
	for port, m := range []*Member{active, standby} {
		Equal(t, "replicated", m.Update(Upserting(ForwardOnPort(80+port))).GetReplicated(), true)
		Equal(t, "the other's spec at once", m.Other().Spec(), m.Spec())
	}
	Equal(t, "the standby's rules", standby.ForwardsInKernel(), active.ForwardsInKernel())
	Equal(t, "its pin", standby.Status().GetReservations()[0].GetEffectiveIp(), active.Status().GetReservations()[0].GetEffectiveIp())

	operator := p.CA.Issue("operator")
	_, own, _ := lab.OwnAddresses(standby.Number)
	remotely := exec.Command("gwagent", "rollback", "--address", own.String()+":7443", "--tls-ca", p.CA.File, "--tls-cert", operator.Cert, "--tls-key", operator.Key)
	Spawn(t, p.Outside.Namespace, remotely).Exits(0)
	Equal(t, "who made a write that was passed on", history(active)[0].GetCaller(), "cert:operator")
	standby.RefusesUpdate(codes.InvalidArgument, Upserting(&pb.Forward{Name: "bad", PublicPort: "many"}))
	agree(p)

	mend := p.CutPath(0)
	standby.WarnsOf("PEER_UNREACHABLE")
	standby.RefusesUpdate(codes.Unavailable, Upserting(ForwardOnPort(90)))
	Equal(t, "replicated, with the peer away", active.Update(Upserting(ForwardOnPort(91))).GetReplicated(), false)
	mend()
	agree(p)
}

func TestAClaimSurvivesAFailover(t *testing.T) {
	p := newPair(t)
	active, standby := p.Start()
	active.Update(UpsertingAs("prod", "1", SSHToA))
	Equal(t, "replicated, with only the claim changed", active.Update(UpsertingAs("prod", "2", SSHToA)).GetReplicated(), true)

	active.Die()
	standby.Takes(pb.Role_ROLE_ACTIVE)
	Equal(t, "the claims", standby.Spec().GetClaims(), UpsertingAs("prod", "2", SSHToA).GetClaims())
	standby.RefusesUpdate(codes.FailedPrecondition, UpsertingAs("test", "3", SSHToA))
}

func TestTheStandbyServesNoHost(t *testing.T) {
	p := newPair(t)
	active, _ := p.Start()
	host := p.Host(MacA).Script()
	host.Lease()
	agree(p)
	link, err := active.Lab.Gateway.Netlink.LinkByName("lan0")
	Check(t, err)
	fromAnother := func(f lab.Frame) bool {
		_, isReply := lab.ParseReply(f)
		return isReply && f.FromMAC.String() != link.Attrs().HardwareAddr.String()
	}
	host.Offered(lab.Discover())
	Equal(t, "the replies that are not the active's", len(host.Seen(fromAnother)), 0)
}

func TestAFirstSpecWaitsUntilThePeerSaysThatItHasNone(t *testing.T) {
	p := newPair(t)
	a, b := p.Members[0], p.Members[1]
	initial := []string{"--initial-spec", a.File("spec.yaml", InManual(t, "pair.md", "Give it a spec", "yaml"))}
	a.Join(initial...)
	_, err := a.API.Apply(Patiently(t), &pb.ApplyRequest{Spec: NewSpec(Floating)})
	Equal(t, "a first write, with no word from the peer", status.Code(err), codes.Unavailable)
	Equal(t, "the generation", a.Status().GetGeneration(), 0)

	b.Join(initial...)
	a.AwaitStatus("the initial spec is applied", AtGeneration(1))
	active, standby := agree(p)
	active.Update(Upserting(ForwardOnPort(80)))
	want := active.Spec()

	standby.Stop()
	active.Die()
	active.LoseDisk()
	active.Boot()
	active.Join(initial...)
	active.WarnsOf("PEER_UNREACHABLE")
	standby.Join(initial...)
	active.AwaitStatus("it has its peer's spec", AtGeneration(2))
	agree(p)
	Equal(t, "the spec of the one that came back empty", active.Spec(), want)
}

func TestTheLongerHistoryWinsWhateverTheRoles(t *testing.T) {
	p := newPair(t)
	ahead, behind := p.Start()
	behind.Stop()
	ahead.Update(Upserting(ForwardOnPort(80)))
	want := ahead.Spec()
	ahead.Die()
	behind.Join()
	behind.Takes(isActive)

	ahead.Boot()
	ahead.Join()
	active, _ := agree(p)
	Equal(t, "the active", active.Number, behind.Number)
	Equal(t, "its spec", active.Spec(), want)
}

func TestAfterAForkTheActivesSpecStaysAndLeasesMerge(t *testing.T) {
	p := newPair(t)
	loser, winner := p.Start()
	before := winner.Spec()
	winner.Stop()
	lost := loser.Update(Upserting(ForwardOnPort(80)))
	p.Host(MacA).Script().Take(IP("10.77.0.110"))
	loser.Stop()
	loser.Die()

	winner.Join()
	winner.Takes(isActive)
	winner.Update(Upserting(ForwardOnPort(81)))
	p.Host(MacB).Script().Take(IP("10.77.0.111"))
	loser.Boot()
	loser.Join()
	winner.AwaitStatus("the fork is in the history", AtGeneration(lost.GetGeneration()+2))
	agree(p)

	Equal(t, "the forwards", forwardsOf(loser), []string{ForwardOnPort(81).GetName()})
	Equal(t, "whether the store id is the same", loser.Spec().GetStoreId() == before.GetStoreId(), false)
	Equal(t, "the leases", loser.Leases(), []string{"10.77.0.110 " + MacA, "10.77.0.111 " + MacB})
	Mentions(t, winner.CLI("history").Exits(0), "lost after a fork")
	winner.CLI("rollback", "3").Exits(0)
	Equal(t, "the forwards that the history has kept", forwardsOf(loser), []string{ForwardOnPort(80).GetName()})
}

func TestAPendingConfirmationSurvivesAFailover(t *testing.T) {
	p := newPair(t)
	first, second := p.Start()
	unconfirmed := func(m *Member, port int, within time.Duration) *pb.Status {
		request := Upserting(ForwardOnPort(port))
		request.ConfirmWithin = durationpb.New(within)
		status := m.Update(request).GetStatus()
		m.Other().AwaitStatus("the standby knows the deadline", func(s *pb.Status) bool { return s.GetConfirmDeadline() != nil })
		return status
	}

	deadline := unconfirmed(first, 80, time.Hour).GetConfirmDeadline().AsTime()
	first.Die()
	Equal(t, "how far the deadline moves", second.Takes(isActive).GetConfirmDeadline().AsTime().Sub(deadline).Round(10*time.Second), 0)
	first.Boot()
	first.Join()
	agree(p)
	first.CLI("confirm").Exits(0)

	unconfirmed(second, 81, 3*time.Second)
	second.Die()
	first.AwaitStatus("the new active undoes the write", AtGeneration(4))
	Equal(t, "the forwards", forwardsOf(first), []string{ForwardOnPort(80).GetName()})
}

func TestAMoveAndAForceRenewNonceSurviveAFailover(t *testing.T) {
	p := newPair(t)
	slow := &pb.Dhcp{RenewTime: "30m", SettleTime: "0s"}
	first, second := p.Start(slow)
	host := p.Host(MacA)
	host.Boot("dhcpcd")
	first.Apply(Floating, slow, Reserved("db", MacA, "10.77.0.21")) // so that dhcpcd has seen a replay counter
	host.MovesTo("10.77.0.21")

	mend := first.LoseIncoming(host.Namespace, "eth0", dhcpv4.ClientPort)
	first.Apply(Floating, slow, Reserved("db", MacA, "10.77.0.20"))
	p.Settles()
	first.Die()
	Equal(t, "the move, at the new active", second.Takes(isActive).GetReservations()[0].GetState(), pb.State_STATE_PENDING)
	mend()
	host.MovesTo("10.77.0.20")
	second.Converges()
}

func TestASingleGatewayBecomesAPairAndAPairASingleGateway(t *testing.T) {
	p := newPair(t)
	old, added := p.Members[0], p.Members[1]
	old.Start()
	old.Apply(SSHToA)
	p.Host(MacB).Script().Take(IP("10.77.0.110"))
	host := p.Host(MacA).At("10.77.0.20")
	host.Serve("a", TCP, ":22")
	Equal(t, "a single gateway's pair status", old.Status().GetPair(), nil)
	Equal(t, "its keepalived", old.Agent.Child("keepalived"), 0)
	Mentions(t, old.CLI("handover").Exits(1), "not the active of a pair")
	old.Stop()

	old.Join()
	added.Join()
	Mentions(t, old.WarnsOf("SPEC_NOT_FOR_PAIR"), "uplink.primary")
	p.Outside.Reaches(TCP, "203.0.113.11:2023")
	old.Apply(Floating, SSHToA)
	active, _ := agree(p)
	Equal(t, "the active", active.Number, old.Number)
	want := old.Spec()

	old.Stop()
	added.Takes(isActive)
	added.Stop()
	added.Start()
	Equal(t, "the spec of the one that is left", added.Spec(), want)
	Equal(t, "its leases", added.Leases(), []string{"10.77.0.110 " + MacB})
	p.Outside.Reaches(TCP, PublicSSH)
}

func TestASpecThatCannotFloatIsRefused(t *testing.T) {
	active, _ := newPair(t).Start()
	for want, edit := range map[string]func(*pb.Spec){
		"uplink.primary": func(s *pb.Spec) { s.Uplink.Primary = "" },
		"networks[app].mac": func(s *pb.Spec) {
			s.Networks[0].Interface = ""
			s.Networks[0].Mac = LateMAC
		},
		"list it in uplink.addresses":       func(s *pb.Spec) { s.Forwards[0].PublicIp = "203.0.113.11" },
		"203.0.113.11 is one machine's own": func(s *pb.Spec) { s.Uplink.Addresses = append(s.Uplink.Addresses, "203.0.113.11/24") },
		"203.0.113.12 is one machine's own": func(s *pb.Spec) { s.Uplink.Addresses = append(s.Uplink.Addresses, "203.0.113.12/24") },
		"list an IPv6 address": func(s *pb.Spec) {
			s.Uplink.Addresses = s.Uplink.Addresses[:1]
			s.Networks[0].Ipv6 = Masqueraded.GetIpv6()
		},
	} {
		spec := proto.CloneOf(NewSpec(Floating, SSHToA))
		edit(spec)
		_, err := active.API.Apply(Patiently(t), &pb.ApplyRequest{Spec: spec})
		if !strings.Contains(status.Convert(err).Message(), want) {
			t.Errorf("the error is %v, want one about %q", err, want)
		}
	}
	Equal(t, "the generation", active.Status().GetGeneration(), 1)
}
