package pair

import "time"

// This file decides the role, and has no side effects. keepalived's election settles the role,
// unless the agents know better: who has the later spec, who has lost a link, who still holds the addresses.

const (
	// freshness is how old a report may be that overrules the election. A dead peer's is older by the time that keepalived misses it.
	freshness = 250 * time.Millisecond
	// fenceTrust is how long the peer's addresses are sure to stay fenced after it has said so.
	fenceTrust = time.Second
	// electionTime is more than a keepalived that hears nobody needs to become the master.
	electionTime = 1500 * time.Millisecond
	// outclassedTime keeps a link that comes up on both machines from moving the role.
	outclassedTime = 300 * time.Millisecond
	// electionPatience is how long a standby waits for a keepalived that does not run.
	electionPatience = 5 * time.Second
	// abstentionTime lets the keepalived of an active win back an election that it has missed.
	abstentionTime = time.Second
)

// move is what to do about the role.
type move uint8

const (
	stay move = iota
	promote
	promoteIfAlone // unless ARP finds the addresses elsewhere
	yield          // in good order
	demote
	demoteIfReplaced // if ARP finds the addresses at the peer
)

// decision is a move, and its cause for the log.
type decision struct {
	move
	why string
}

func (s situation) decide() decision {
	if s.phase == standby {
		return s.decideAsStandby()
	}
	return s.decideAsActive()
}

// hearsPeer is stricter than isReachable, which a dead peer stays until its connection is given up.
func (s situation) hearsPeer() bool { return s.isReachable && !s.hasLasted(s.heard, freshness) }

func (s situation) decideAsStandby() decision {
	isFresh := s.hearsPeer()
	isElected := s.election == master || s.election == "" && s.hasLasted(s.electionSince, electionPatience)
	switch {
	case s.unfitSpec != nil && !s.hasFitActive():
		return decision{promote, "its spec is not for a pair"}
	case !isElected || !s.competes() || s.awaitsState():
		return decision{}
	case isFresh && (s.peer.isActive || s.peer.isElected && s.peer.rank > s.rank()):
		return decision{}
	case s.lacksAll && !s.heard.IsZero() && !s.isReachable:
		return decision{} // it is the one that is cut off
	}

	hasLetGo := isFresh && !s.peer.holdsAddresses && s.peer.lineage.Generation > 0
	isFenced := s.peer.isFenced && !s.hasLasted(s.heard, fenceTrust)
	if hasLetGo || isFenced || s.lineage.Generation == 0 {
		return decision{promote, "it is elected"}
	}
	return decision{promoteIfAlone, "it is elected, and nobody else has the addresses"}
}

func (s situation) decideAsActive() decision {
	// A keepalived that starts also loses to a standby's, which may have an old spec and soon abstains.
	isNotElected := s.election == backup && s.hasLasted(s.electionSince, electionTime)
	isOutvoted := s.election == backup && (s.wasOutvoted || s.hasLasted(s.electionSince, electionPatience))
	hasLostALink := !isSubset(s.lacks, s.lackedAtFirst)
	switch {
	case s.fence.HasLapsed:
		return decision{demote, "it has stalled, and its addresses have expired"}
	case s.unfitSpec != nil && s.hasFitActive():
		return decision{demote, "the peer serves a pair's spec"}
	case s.unfitSpec != nil:
		return decision{}
	case s.lineage.Generation == 0 && s.isReachable && !s.mayStartEmpty():
		return decision{demote, "the peer has a spec, and it has none"}
	case s.hearsPeer() && s.peer.isActive && s.losesToPeer():
		return decision{demote, "both were active"}
	case s.hearsPeer() && s.election != master && s.peer.isElected && s.hasFitStandby():
		return decision{yield, "the peer is elected"}
	case s.handover:
		return decision{yield, "of a handover"}
	case s.hasLasted(s.outclassedSince, outclassedTime):
		return decision{yield, "the peer can serve more"}
	case s.hearsPeer():
		return decision{}
	case isOutvoted && !s.isReachable:
		return decision{demote, "the peer is elected"}
	case isNotElected && !s.isReachable:
		return decision{demoteIfReplaced, "the peer is elected, and has taken over"}
	case hasLostALink && !s.heard.IsZero():
		return decision{demoteIfReplaced, "it has lost a link, and the peer has taken over"}
	default:
		return decision{}
	}
}

// losesToPeer goes by the election if that has one winner, as it has unless VRRP is blocked.
func (s situation) losesToPeer() bool {
	if s.peer.servesAlone {
		return s.isBehind()
	}
	if isElected := s.election == master; isElected != s.peer.isElected {
		return !isElected
	}
	return s.rank() < s.peer.rank
}

// hasFitActive reports whether the peer serves a pair's spec, which this member's does not supersede.
func (s situation) hasFitActive() bool {
	return s.isReachable && s.peer.isActive && !s.peer.servesAlone && !s.lineage.Supersedes(s.peer.lineage)
}

// isOutclassed reports whether the standby can serve all that this active does, and more.
func (s situation) isOutclassed() bool {
	if s.phase == standby || !s.hearsPeer() || s.peer.isActive || !s.peer.isReady || !isSubset(s.peer.lacks, s.lacks) {
		return false
	}
	hasMoreLinks := s.peer.lacksGeneration == s.lacksGeneration && len(s.peer.lacks) < len(s.lacks)
	hasLaterSpec := s.isBehind() && s.refusal != ""
	return s.isInSync() && hasMoreLinks || hasLaterSpec
}

// mayStartEmpty reports whether the peer has answered that it has no spec either.
func (s situation) mayStartEmpty() bool { return s.isReachable && s.peer.lineage.Generation == 0 }

// competes reports whether keepalived may make this member the master.
func (s situation) competes() bool {
	switch {
	case s.phase != standby:
		return !s.yieldsVote
	case s.isLeaving || s.wasBlockedWithin(abstentionTime):
		return false
	case s.lineage.Generation == 0 && !s.mayStartEmpty():
		return false
	case s.isReachable && s.peer.isActive:
		return s.peer.standbyIsInSync && isSubset(s.lacks, s.peer.lacks) || s.peer.refusal != ""
	default:
		return true
	}
}

// rank is added to keepalived's priority. It decides only between two masters, and then for the incumbent.
func (s situation) rank() uint32 {
	var rank uint32
	switch {
	case s.phase == standby:
	case s.isSettled:
		rank = 30
	case s.hasResumed:
		rank = 10
	default:
		rank = 20
	}
	if s.winsTies {
		rank++
	}
	return rank
}
