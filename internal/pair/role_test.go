package pair

import (
	"errors"
	"testing"
	"time"

	"github.com/gwagent/gwagent/internal/store"
)

// settled returns how a member of a healthy pair sees things.
func settled(role phase) situation {
	now := time.Unix(1_000_000, 0)
	s := situation{
		time: now, phase: role, election: backup, electionSince: now.Add(-time.Hour), syncsFlows: true, sharesLeases: true,
		lineage: store.Lineage{Generation: 5}, heard: now, isReachable: true,
	}
	s.peer = report{isActive: true, isElected: true, isReady: true, rank: 30, holdsAddresses: true, isFenced: true, standbyIsInSync: true}
	if role == active {
		s.election = master
		s.isSettled = true
		s.peer = report{isReady: true}
	}
	s.peer.lineage = s.lineage
	return s
}

// event changes a situation.
type event func(*situation)

func elected(s *situation) { s.election = master }

func outvoted(s *situation) { s.election = backup }

func outvotedFor(d time.Duration) event {
	return func(s *situation) {
		s.election = backup
		s.electionSince = s.time.Add(-d)
	}
}

func unfit(s *situation) { s.unfitSpec = errors.New("no primary") }

func peerUnfit(s *situation) { s.peer.servesAlone = true }

func peerElected(s *situation) { s.peer.isElected = true }

func peerActive(s *situation) { s.peer.isActive = true }

func peerAhead(s *situation) { s.peer.lineage.Generation++ }

func peerLetsGo(s *situation) { s.peer = report{lineage: s.peer.lineage} }

func peerUnfenced(s *situation) { s.peer.isFenced = false }

func peerGone(s *situation) {
	s.heard = s.time.Add(-time.Minute)
	s.isReachable = false
}

func peerSilent(s *situation) { s.heard = s.time.Add(-400 * time.Millisecond) }

func empty(s *situation) { s.lineage = store.Lineage{} }

func lacksUplink(s *situation) { s.lacks = []string{"uplink"} }

func peerLacks(path string) event { return func(s *situation) { s.peer.lacks = []string{path} } }

// lasts lets a second pass, in which the peer is still heard.
func lasts(s *situation) {
	s.time = s.time.Add(time.Second)
	s.heard = s.time
}

func TestWhoIsActive(t *testing.T) {
	for _, c := range []struct {
		name   string
		role   phase
		events []event
		want   move
	}{
		{"a healthy standby", standby, nil, stay},
		{"a healthy active", active, nil, stay},
		{"the fenced active has just died", standby, []event{peerSilent, elected}, promote},
		{"an active with permanent addresses is silent", standby, []event{peerUnfenced, peerSilent, elected}, promoteIfAlone},
		{"the active has long been silent", standby, []event{peerGone, elected}, promoteIfAlone},
		{"only the state's path is cut", standby, []event{peerGone}, stay},
		{"only VRRP is blocked", standby, []event{elected}, stay},
		{"the active has let go", standby, []event{peerLetsGo, elected}, promote},
		{"its last write is still on its way", standby, []event{peerLetsGo, peerAhead, elected}, stay},
		{"an empty machine has not heard its peer", standby, []event{empty, peerGone, elected}, stay},
		{"the standby is the one that is cut off", standby, []event{peerGone, elected, func(s *situation) { s.lacksAll = true }}, stay},
		{"a spec that is not for a pair", standby, []event{unfit, peerGone}, promote},
		{"the same, beside a pair's active", standby, []event{unfit}, stay},

		{"the standby has gone", active, []event{peerGone}, stay},
		{"the active has just lost a link", active, []event{lacksUplink}, stay},
		{"and it stays away", active, []event{lacksUplink, lasts}, yield},
		{"both have lost it", active, []event{peerLacks("uplink"), lacksUplink, lasts}, stay},
		{"each has lost another", active, []event{peerLacks("networks[app]"), lacksUplink, lasts}, stay},
		{"the fitter standby is out of sync", active, []event{func(s *situation) { s.peer.refusal = "a later format" }, lacksUplink, lasts}, stay},
		{"the lost link was the path too", active, []event{peerGone, lacksUplink}, demoteIfReplaced},
		{"its addresses have expired", active, []event{func(s *situation) { s.fence.HasLapsed = true }}, demote},
		{"it wins after a split", active, []event{peerActive}, stay},
		{"it loses after a split", active, []event{peerActive, peerElected, outvoted}, demote},
		{"both are elected, and it was there first", active, []event{peerActive, peerElected, func(s *situation) { s.peer.rank = 21 }}, stay},
		{"its keepalived has just started, and the state's path is cut", active, []event{peerGone, outvotedFor(2 * time.Second)}, demoteIfReplaced},
		{"and the peer stays elected", active, []event{peerGone, outvotedFor(time.Minute)}, demote},
		{"it serves alone, beside a pair's active", active, []event{unfit, peerActive}, demote},
		{"both serve alone", active, []event{unfit, peerActive, peerUnfit}, stay},
		{"the one that serves alone is elected", active, []event{peerActive, peerUnfit, peerElected, outvoted}, stay},
		{"the one that serves alone is ahead", active, []event{peerActive, peerUnfit, peerAhead}, demote},
		{"the standby is elected", active, []event{peerElected, outvoted}, yield},
	} {
		s := settled(c.role)
		for _, happen := range c.events {
			happen(&s)
			s.review()
		}
		if got := s.decide(); got.move != c.want {
			t.Errorf("%s: the decision is %+v, want move %d", c.name, got, c.want)
		}
	}
}
