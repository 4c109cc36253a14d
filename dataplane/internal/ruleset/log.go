package ruleset

import (
	"slices"
	"strings"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// The table passes packets to the flow log by nflog. Each has a label: the cause of its drop, if it is
// dropped; a space; and the rule that it matched, if it did. Drops are rate-limited before they are copied, so a flood costs no more.

const (
	// LogGroup is the nflog group: "gw".
	LogGroup = 0x6777

	dropsPerSecond, dropsInBurst = 10, 100
)

// ParseLabel reads the label of a logged packet.
func ParseLabel(label string) (cause problem.Reason, rule spec.Name) {
	before, after, _ := strings.Cut(label, " ")
	return problem.Reason(before), spec.Name(after)
}

func logAs(cause problem.Reason, matched spec.Name) Rule {
	label := strings.TrimRight(string(cause)+" "+string(matched), " ")
	log := Rule{&expr.Log{Key: 1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_PREFIX, Group: LogGroup, Data: slices.Clip([]byte(label))}}
	if cause == "" {
		return log
	}
	return rule(Rule{&expr.Limit{Type: expr.LimitTypePkts, Rate: dropsPerSecond, Unit: expr.LimitTimeSecond, Burst: dropsInBurst}}, log)
}

// logMatch is a rule of its own, since a limit that is reached ends the rule that it is in.
func logMatch(r *spec.Rule, match Rule) *Rule {
	switch {
	case r.Action != spec.Allow:
		return new(rule(match, logAs(problem.DeniedByRule, r.Name)))
	case r.Log:
		return new(rule(match, logAs("", r.Name)))
	default:
		return nil
	}
}

// logDrops sends each drop, but those of the firewall's rules, through the log of its cause.
func (b *builder) logDrops() {
	causes := map[string]problem.Reason{}
	for _, cause := range Causes {
		if cause != problem.DeniedByRule {
			causes[DropCounter(cause)] = cause
			b.chain("log_"+DropCounter(cause), Hook{}, logAs(cause, ""))
		}
	}
	isDropCounter := func(e expr.Any) bool {
		counter, is := e.(*expr.Objref)
		return is && causes[counter.Name] != ""
	}

	added := map[string]bool{}
	for i, chain := range slices.Clone(b.Chains) {
		b.Chains[i].Rules = slices.Clone(chain.Rules) // earlier layouts share them
		for j, r := range chain.Rules {
			at := slices.IndexFunc(*r, isDropCounter)
			if at < 0 {
				continue
			}
			counter := (*r)[at].(*expr.Objref).Name
			verdict := (*r)[at+1:]
			target := "logged_" + counter
			if _, rejects := verdict[len(verdict)-1].(*expr.Reject); rejects {
				target += "_reject"
			}
			if !added[target] {
				added[target] = true
				b.chain(target, Hook{}, jump("log_"+counter), verdict)
			}
			b.Chains[i].Rules[j] = new(rule((*r)[:at+1], goTo(target)))
		}
	}
}
