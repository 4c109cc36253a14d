package pair

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/problem"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	// blockedElectionTime is far longer than two masters that hear each other need to settle it.
	blockedElectionTime = 3 * time.Second
	// startTime is far longer than an agent needs to start its programs.
	startTime = 2 * time.Second
)

// Status is a member's part of the agent's status. It does not change.
type Status struct {
	Pair     *pb.PairStatus
	Warnings []*problem.Problem
}

// Status returns the member's status as it is now.
func (m *Member) Status() Status {
	s, _ := m.look()
	return s.status(m.Peers[0])
}

func apiRole(isActive bool) pb.Role {
	if isActive {
		return pb.Role_ROLE_ACTIVE
	}
	return pb.Role_ROLE_STANDBY
}

func (s situation) status(peer netip.Addr) Status {
	own, theirs := s.lineage.Generation, s.peer.lineage.Generation
	out := &pb.PairStatus{
		Role: apiRole(s.roleName() == "active"), Since: timestamppb.New(s.since), Peer: peer.String(), PeerReachable: s.isReachable,
		// Until the fence is up, the standby would not take over from an agent that freezes.
		InSync:       s.isInSync() && s.isReady() && !s.losesFlows() && (s.fence.IsUp || !s.wantsFence()),
		LeasesBehind: uint64(s.leasesBehind),
	}
	if !s.heard.IsZero() {
		out.GenerationsBehind = max(own, theirs) - min(own, theirs)
	}
	if s.isReachable {
		out.PeerRole = apiRole(s.peer.isActive)
		out.PeerVersion = s.peer.version
		out.LeasesBehind += uint64(s.peer.leasesBehind)
	}
	return Status{out, s.warnings(peer)}
}

func (s situation) warnings(peer netip.Addr) (found []*problem.Problem) {
	warn := func(reason problem.Reason, format string, args ...any) {
		found = append(found, problem.Warning(reason, format, args...))
	}
	switch {
	case s.unfitSpec != nil:
		first, _, _ := strings.Cut(s.unfitSpec.Error(), "\n")
		warn(problem.SpecNotForPair, "this gateway serves alone, until its spec is changed: %s", first)
	case !s.isReachable && s.peerTrouble == "": // the first try is under way
	case !s.isReachable:
		warn(problem.PeerUnreachable, "cannot reach the peer at %s: %s", peer, s.peerTrouble)
	case s.whyNotInSync() != "":
		warn(problem.PeerOutOfSync, "%s", s.whyNotInSync())
	case s.isInSync() && s.standbyLacks() != "":
		warn(problem.StandbyCannotServe, "%s", s.standbyLacks())
	}
	if s.phase == standby && s.wasBlockedWithin(3*abstentionTime) {
		warn(problem.AddressesTaken, "this gateway stays standby, since another machine answers for the floating addresses")
	}
	if s.hasLasted(s.bothElectedSince, blockedElectionTime) {
		warn(problem.ElectionBlocked, "the two keepaliveds do not hear each other; allow IP protocol 112 between the machines")
	}
	for p, f := range s.failures {
		if f.message != "" && !s.hasLasted(f.at, failureMemory) {
			warn(problem.PairProgramFailed, "%s has failed, and is run again: %s", program(p), f.message)
		}
	}
	return found
}

// whyNotInSync is empty, too, while the two are just catching up.
func (s situation) whyNotInSync() string {
	switch {
	case s.refusal != "":
		return "this gateway does not have the peer's spec: " + s.refusal
	case s.peer.refusal != "":
		return "the peer does not have this gateway's spec: " + s.peer.refusal
	case s.isStalled:
		return "the peer does not keep up with the writes"
	case s.lineage.ForksFrom(s.peer.lineage):
		return "each gateway has taken writes that the other lacks, and the active's will stay"
	case s.hasLasted(s.peerUnreadySince, startTime):
		return "the peer's keepalived or conntrackd does not run"
	case s.losesFlows():
		return fmt.Sprintf("the two conntrackds do not hear each other, so a failover would end every connection; allow UDP %d on the first path", dataplane.FlowSyncPort)
	default:
		return ""
	}
}

// losesFlows does not make the standby unfit: a failover without the flows is still better than none.
func (s situation) losesFlows() bool { return s.isReachable && (s.missesFlows || s.peer.missesFlows) }

// standbyLacks names the links that only the active can serve, if there are any.
func (s situation) standbyLacks() string {
	ofStandby, ofActive := s.peer.lacks, s.lacks
	if s.phase == standby {
		ofStandby, ofActive = ofActive, ofStandby
	}
	missing := slices.DeleteFunc(slices.Clone(ofStandby), func(path string) bool { return slices.Contains(ofActive, path) })
	if len(missing) == 0 || s.peer.lacksGeneration != s.lacksGeneration {
		return ""
	}
	return "the standby cannot serve " + strings.Join(missing, ", ")
}

func (s situation) whyNoStandby() string {
	switch {
	case s.lineage.Generation == 0:
		return "there is no spec yet"
	case s.unfitSpec != nil:
		return "the spec is not for a pair"
	case !s.isReachable:
		return "it is unreachable"
	default:
		return cmp.Or(s.whyNotInSync(), s.standbyLacks(), "it is not yet in sync")
	}
}

// shownStatus is the last status that was logged and announced to watchers.
type shownStatus struct{ Status }

// news are the warnings that have come and gone.
type news struct{ come, gone []*problem.Problem }

// update returns nil if no more than the lag has changed.
func (shown *shownStatus) update(next Status) *news {
	next.Pair.GenerationsBehind = 0
	next.Pair.LeasesBehind = 0
	last := shown.Status
	shown.Status = next
	if proto.Equal(last.Pair, next.Pair) && slices.EqualFunc(last.Warnings, next.Warnings, (*problem.Problem).Equal) {
		return nil
	}
	without := func(these, those []*problem.Problem) []*problem.Problem {
		return slices.DeleteFunc(slices.Clone(these), func(p *problem.Problem) bool {
			return slices.ContainsFunc(those, func(other *problem.Problem) bool { return other.Reason == p.Reason })
		})
	}
	return &news{come: without(next.Warnings, last.Warnings), gone: without(last.Warnings, next.Warnings)}
}

func (n *news) log(log *slog.Logger) {
	for _, p := range n.come {
		log.Warn(p.Message, "reason", p.Reason)
	}
	for _, p := range n.gone {
		log.Info("no longer so", "reason", p.Reason)
	}
}
