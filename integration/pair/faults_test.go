package pair

import (
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestTheActiveDiesAndReturnsAsTheStandby(t *testing.T) {
	s, first, second := startSite(t)
	first.Die()
	second.Takes(isActive)
	s.isServed()
	second.WarnsOf("PEER_UNREACHABLE")
	Equal(t, "whether a write without the peer is replicated", second.Update(Upserting(ForwardOnPort(80))).GetReplicated(), false)

	first.Boot()
	first.Join()
	s.endsWith(second)
	Equal(t, "the spec of the one that has returned", first.Spec(), second.Spec())

	second.Die()
	first.Takes(isActive)
	s.isServed()
	second.LoseDisk()
	second.Boot()
	second.Join()
	s.endsWith(first)
	Equal(t, "the spec of the one that has returned empty", second.Spec(), first.Spec())
	Equal(t, "its leases", second.Leases(), first.Leases())
	first.CLI("handover").Exits(0)
	s.endsWith(second)
}

func TestOnlyTheActivesAgentDies(t *testing.T) {
	s, first, second := startSite(t)
	first.Agent.Kill()
	second.Takes(isActive)
	EventuallyEqual(t, "the dead agent's addresses", func() (int, int) { return len(first.FloatingAddresses()), 0 })
	s.isServed()
	first.Join()
	s.endsWith(second)
}

func TestTheActivesAgentFreezes(t *testing.T) {
	s, first, second := startSite(t)
	thaw := first.Agent.Freeze()
	second.Takes(isActive)
	s.isServed()
	Equal(t, "the frozen agent's addresses", len(first.FloatingAddresses()), 0)
	thaw()
	s.endsWith(second)
}

func TestTheActiveLosesALink(t *testing.T) {
	t.Parallel()
	for _, link := range []string{"wan0", "lan0"} {
		t.Run(link, func(t *testing.T) {
			s, first, second := startSite(t)
			mend := first.Unplug(link)
			second.Takes(isActive)
			s.endsWith(second)
			second.WarnsOf("STANDBY_CANNOT_SERVE")
			Mentions(t, second.CLI("handover").Exits(1), "the standby cannot serve")
			mend()
			second.StopsWarning()
			s.endsWith(second)
		})
	}
}

func TestTheStandbyDies(t *testing.T) {
	s, active, standby := startSite(t)
	standby.Die()
	active.WarnsOf("PEER_UNREACHABLE")
	s.isServed()

	// Alone, it is no worse than a single gateway: its addresses outlast its agent.
	Eventually(t, "its addresses are for good", func() bool { return !strings.Contains(active.Run("ip", "address"), "dynamic") })
	active.Update(Upserting(&pb.Forward{Name: "counted", PublicPort: "7000", Reservation: "db"}))
	stream := s.Outside.CountedStream("203.0.113.10:7000", s.db, ":7000")
	active.Agent.Kill()
	active.Join()
	Equal(t, "its role at the start", active.Status().GetPair().GetRole(), isActive)
	stream.LostNothing()

	standby.Boot()
	standby.Join()
	s.endsWith(active)
}

func TestEachPathIsCutAndThenBoth(t *testing.T) {
	s, first, second := startSite(t)
	since := first.Status().GetPair().GetSince()
	for path := range 2 {
		mend := s.CutPath(path)
		if path == 0 {
			second.WarnsOf("PEER_UNREACHABLE")
		}
		s.isServed()
		Equal(t, "the standby's role", second.Status().GetPair().GetRole(), isStandby)
		mend()
		s.endsWith(first)
	}

	mendWAN, mendSync := s.CutPath(1), s.CutPath(0)
	second.Takes(isActive)
	s.goesOn()
	mendSync()
	mendWAN()
	s.endsWith(first)
	Equal(t, "since when the incumbent is active", first.Status().GetPair().GetSince(), since)
}

func TestAHandoverAndACleanStopGiveTheRoleAway(t *testing.T) {
	s, first, second := startSite(t)
	Mentions(t, second.CLI("handover").Exits(1), "not the active")
	Mentions(t, first.CLI("handover").Exits(0), "the other gateway is active")
	s.endsWith(second)

	second.Stop()
	Equal(t, "the addresses that a clean stop leaves", len(second.FloatingAddresses()), 0)
	first.Takes(isActive)
	s.isServed()
	Mentions(t, first.CLI("handover").Exits(1), "unreachable")
	first.Stop()
	Equal(t, "the addresses that the last one leaves", first.FloatingAddresses(), allFloating)
	Omits(t, first.Run("ip", "address"), "dynamic")
	s.goesOn()
}
