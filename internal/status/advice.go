package status

import (
	"slices"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// maxFragileRules bounds the warnings about rules that still work.
const maxFragileRules = 20

// addressAdvice warns of rules that list a reserved host's address, and so do not follow it. Before the host
// moves, only a drop or a reject is worth that: an allow then fails closed, which shows by itself.
func (v View) addressAdvice() (found []*problem.Problem) {
	for _, left := range v.LeftBehind {
		found = append(found, problem.Warning(problem.RuleNamesAddress,
			"%s lists %s, and does not follow the host that is moving or has moved from there; write reservation:%s instead",
			v.Gateway.Rules().Get(left.Rule).Path(), left.Address, left.Reservation))
	}
	for rule := range v.Gateway.Rules().All() {
		isWarned := slices.ContainsFunc(v.LeftBehind, func(left spec.LeftBehind) bool { return left.Rule == rule.Name.Key() })
		if rule.Action == spec.Allow || isWarned || len(found) >= maxFragileRules {
			continue
		}
		for _, addr := range rule.Singles() {
			if r := v.Gateway.ReservationAt(addr); r != nil {
				found = append(found, problem.Warning(problem.RuleNamesAddress,
					"%s lists %s, and stops applying to that host if it moves; write reservation:%s instead", rule.Path(), addr, r.Name))
				break
			}
		}
	}
	return found
}
