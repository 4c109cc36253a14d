package pair

import (
	"slices"
	"time"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/store"
)

// phase is the role, or a step between the two.
type phase uint8

const (
	standby   phase = iota
	promoting       // it takes the flows and the addresses
	active
	yielding // it still serves, but takes no write
	demoting // it gives the addresses up
)

// election is keepalived's state, in its own word. It is empty while keepalived does not run.
type election string

const (
	master election = "MASTER"
	backup election = "BACKUP"
	fault  election = "FAULT" // it does not compete
)

// situation is all that a member knows. It is copied freely, so its slices never change.
type situation struct {
	time    time.Time
	version string

	phase      phase
	since      time.Time // of the role
	session    string
	hasResumed bool // it is active because it was so before a restart
	isSettled  bool // the peer has been its standby since it became active
	isLeaving  bool // the agent is stopping
	yieldsVote bool // keepalived is to let the peer win
	handover   bool // an operator has asked for one

	election      election
	electionSince time.Time
	wasOutvoted   bool // keepalived has gone from master to backup
	winsTies      bool
	syncsFlows    bool // conntrackd runs
	missesFlows   bool // but does not hear the peer's
	fence         dataplane.FenceState

	lineage   store.Lineage
	unfitSpec error     // why the stored spec is not for a pair, and so is served alone
	confirmBy time.Time // of an unconfirmed lineage, if it is known
	refusal   string    // why the peer's last state was not taken

	// Of the last pass.
	lacks           []string // the paths of the uplink and the networks that this machine cannot serve
	lacksAll        bool
	lacksGeneration uint64
	macs            []spec.MAC
	lackedAtFirst   []string // when it became active

	peer        report    // the last one; zero before the first
	heard       time.Time // zero if the peer never was
	isReachable bool
	peerTrouble string // why it is not

	sharesLeases bool // with this session of the peer
	leasesBehind int
	isStalled    bool // the peer has kept a write waiting too long

	// Since when something has held without a break, or zero.
	outclassedSince, bothElectedSince, peerUnreadySince time.Time
	blockedAt                                           time.Time // when ARP last found the addresses elsewhere

	announcements  int // rises when the neighbours may have learnt another MAC
	splitBrainsWon int // rises when a second active has lost to this one
	hookHasHeard   hookNews
	failures       [programCount]failure
}

func (s *situation) enter(next phase, now time.Time) {
	s.phase = next
	if next == yielding || next == demoting || next == promoting {
		return
	}
	s.since = now
	s.session = newSession()
	s.hasResumed = false
	s.isSettled = false
	s.yieldsVote = false
	s.handover = false
	s.wasOutvoted = false
	s.sharesLeases = false
	s.blockedAt = time.Time{}
	s.lackedAtFirst = s.lacks
}

// review brings what follows from the other fields up to date.
func (s *situation) review() {
	holds := func(since *time.Time, isSo bool) {
		switch {
		case !isSo:
			*since = time.Time{}
		case since.IsZero():
			*since = s.time
		}
	}
	holds(&s.outclassedSince, s.isOutclassed())
	holds(&s.bothElectedSince, s.isReachable && s.election == master && s.peer.isElected)
	holds(&s.peerUnreadySince, s.isReachable && !s.peer.isReady)
	s.isSettled = s.isSettled || s.phase == active && s.isReachable && !s.peer.isActive
	if s.isReachable && s.lineage.Equal(s.peer.lineage) {
		s.refusal = ""
	}
	s.isStalled = s.isStalled && s.isReachable && !s.peer.lineage.Contains(s.lineage)
	s.lackedAtFirst = slices.DeleteFunc(slices.Clone(s.lackedAtFirst), func(path string) bool { return !slices.Contains(s.lacks, path) })
}

func (s situation) hasLasted(since time.Time, d time.Duration) bool {
	return !since.IsZero() && s.time.Sub(since) >= d
}

func (s situation) wasBlockedWithin(d time.Duration) bool {
	return !s.blockedAt.IsZero() && !s.hasLasted(s.blockedAt, d)
}

func (s situation) isReady() bool { return s.election != "" && s.syncsFlows }

// isInSync reports whether the standby, be it this one or the peer, gets every change.
func (s situation) isInSync() bool {
	if s.phase == standby {
		return s.isReachable && s.peer.isActive && s.peer.standbyIsInSync
	}
	return s.isReachable && !s.peer.isActive && s.peer.isReady && s.sharesLeases && !s.isStalled && s.peer.refusal == "" && s.unfitSpec == nil
}

// hasFitStandby reports whether the peer could take over from this active, and lose nothing.
func (s situation) hasFitStandby() bool {
	return s.phase != standby && s.isInSync() && s.lineage.Generation > 0 && isSubset(s.peer.lacks, s.lacks)
}

// isBehind reports whether the peer has a later state.
func (s situation) isBehind() bool { return s.isReachable && s.peer.lineage.Supersedes(s.lineage) }

// awaitsState reports whether the peer has a later state, which this member has not refused.
func (s situation) awaitsState() bool { return s.isBehind() && s.refusal == "" }

func isSubset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(path string) bool { return !slices.Contains(all, path) })
}
