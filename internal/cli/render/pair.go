package render

import (
	"fmt"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var roles = map[pb.Role]string{pb.Role_ROLE_ACTIVE: "active", pb.Role_ROLE_STANDBY: "standby"}

// pair gives a line about the role and the peer, if there is one.
func (v View) pair(p *pb.PairStatus) string {
	if p == nil {
		return ""
	}
	state := v.paint(red, "unreachable")
	switch {
	case p.GetInSync():
		state = roles[p.GetPeerRole()] + ", " + v.paint(green, "in sync")
	case p.GetPeerReachable():
		state = roles[p.GetPeerRole()] + ", " + v.paint(yellow, "not in sync")
	}
	if p.GetGenerationsBehind()+p.GetLeasesBehind() > 0 {
		state += fmt.Sprintf("; the lag is %s and %s", count(int(p.GetGenerationsBehind()), "generation"), count(int(p.GetLeasesBehind()), "lease"))
	}
	return fmt.Sprintf("pair: %s for %s; the peer %s is %s\n", roles[p.GetRole()], span(v.Now.Sub(p.GetSince().AsTime())), Line(p.GetPeer()), state)
}

// Unreplicated says so if only one agent of a pair has a write.
func (v View) Unreplicated(w Write) string {
	if w.GetStatus().GetPair() == nil || w.GetReplicated() {
		return ""
	}
	return v.paint(yellow, "not replicated") + ": only this gateway has the write, so a failover would lose it\n"
}
