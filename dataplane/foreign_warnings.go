package dataplane

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gwagent/gwagent/dataplane/internal/foreign"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
)

// maxNamed bounds the chains or targets that one message lists.
const maxNamed = 4

var countedAt = map[foreign.Hook]string{foreign.Forward: "packets to or from a network", foreign.Input: "hosts' DNS queries"}

// findWarnings puts no packet count in a message: the text would change with each poll, and start a pass.
func (o *otherTables) findWarnings() (found []*problem.Problem) {
	if o.err != nil {
		found = append(found, problem.Warning(problem.ForeignTablesUnreadable, "%v", o.err))
	}
	for _, s := range o.blockers {
		found = append(found, s.warning())
	}
	for _, c := range ruleset.Checkpoints {
		if o.blockages[c].Active {
			found = append(found, o.blockageWarning(c)...)
		}
	}
	for _, e := range o.rules.Translations {
		found = append(found, o.translationWarning(e)...)
	}
	return found
}

func (s blockingChain) warning() *problem.Problem {
	switch s.harm {
	case untracks:
		return problem.Warning(problem.ForeignNotrack,
			"%s exempts all %s network %s from conntrack, without which they cannot pass", s.chain, s.what, s.network)
	case translatesSource:
		return problem.Warning(problem.ForeignTranslation,
			"%s chooses the source of all %s network %s, before the agent can", s.chain, s.what, s.network)
	default:
		return problem.Warning(problem.ForeignDropPolicy,
			"%s drops all %s network %s, at the %s hook", s.chain, s.what, s.network, s.chain.HookName())
	}
}

func (o *otherTables) blockageWarning(c ruleset.Checkpoint) []*problem.Problem {
	isNamed := func(s blockingChain) bool { return s.chain.Hook == c.Point && s.chain.Sees(c.Family) }
	if slices.ContainsFunc(o.blockers, isNamed) {
		return nil
	}
	where := "no rule that the agent can read explains it, so see iptables-legacy-save"
	if suspects := o.site.suspects(o.rules, c); len(suspects) > 0 {
		where = "see " + listed(suspects)
	}
	return []*problem.Problem{problem.Warning(problem.ForeignDropPolicy,
		"another filter drops %s over IPv%d that the agent accepts; %s", countedAt[c.Point], c.Family, where)}
}

func (o *otherTables) translationWarning(e foreign.Effect) []*problem.Problem {
	var inward []foreign.Target
	for _, t := range e.DNAT {
		inside := o.site.hasHost(t.Addr)
		mayBeInside := t == foreign.Target{} && o.haveTranslatedInward()
		if (inside || mayBeInside) && len(inward) <= maxNamed && !slices.Contains(inward, t) {
			inward = append(inward, t)
		}
	}
	if len(inward) == 0 {
		return nil
	}
	return []*problem.Problem{problem.Warning(problem.ForeignTranslation,
		"%s translates flows into a network, to %s; the agent judges them as ingress to a forward", e.Chain, listed(inward))}
}

func listed[T fmt.Stringer](things []T) string {
	var names []string
	for _, t := range things[:min(len(things), maxNamed)] {
		names = append(names, t.String())
	}
	if len(things) > maxNamed {
		names = append(names, "and more")
	}
	return strings.Join(names, ", ")
}

// warnsOfInwardTranslation reports whether ingress rules also judge flows that no forward or static NAT takes.
func (o *otherTables) warnsOfInwardTranslation() bool {
	return o.rules != nil && slices.ContainsFunc(o.rules.Translations, func(e foreign.Effect) bool { return o.translationWarning(e) != nil })
}
