package flows

import (
	"cmp"

	"github.com/gwagent/gwagent/dataplane/internal/conntrack"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// forExpected decides a flow that a helper opened, such as FTP's data connection. No rule
// can name its ports, so it is allowed for as long as its master would be, even if that has ended.
func (j *judge) forExpected(f *conntrack.Flow) action {
	in, fromGateway := j.routes.Route(f.Master.Source.Addr())
	if fromGateway {
		return leave
	}
	public := cmp.Or(f.SNAT(), f.Original.Destination.Addr()) // as the host opened this flow, or its peer did
	master := ruleset.Packet{In: in, LeftFrom: public, Packet: spec.Packet{
		Protocol: f.MasterProtocol, Source: f.Master.Source, Destination: f.Master.Destination,
	}}
	verdict := j.policy.Judge(master, j.routes)
	refused := verdict.Denies() && verdict.Cause != problem.NoRoute
	forwardIsGone := j.previous != nil && j.previous.Translates(master) && !j.policy.Translates(master)
	endsOnGateway := verdict.Outcome == ruleset.Local && !f.DNAT().IsValid() && !f.SNAT().IsValid()
	switch {
	case (verdict.Outcome == ruleset.Allow || endsOnGateway) && IsCut(f):
		return restore
	case (refused || forwardIsGone) && !IsCut(f):
		return cut
	default:
		return leave
	}
}
