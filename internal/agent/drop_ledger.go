package agent

import (
	"maps"
	"slices"
	"sync"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/flowlog"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// dropLedger counts the drops that the log's rate limit has suppressed, by comparing the table's counters with the lines logged.
type dropLedger struct {
	meter *dataplane.Meter

	mu       sync.Mutex
	logsAll  bool
	logRules []*spec.Rule // that deny and have log, which are all that is logged otherwise
	// accounted is what each counter read when logging began, plus the lines and the gaps since. It is nil while drops are not logged.
	accounted map[problem.Reason]uint64
	// read is the counters at the last call of settle. The lines of those packets have all come by the next.
	read map[problem.Reason]uint64
}

// logged returns the counts of the drops that should have a line.
func (l *dropLedger) logged(totals *dataplane.Counters) map[problem.Reason]uint64 {
	if l.logsAll {
		return maps.Collect(totals.Drops())
	}
	var hits uint64
	for _, r := range l.logRules {
		hits += totals.Hits(r)
	}
	return map[problem.Reason]uint64{problem.DeniedByRule: hits}
}

// follow counts afresh if a gateway logs other drops than the last.
func (l *dropLedger) follow(g *spec.Gateway) {
	logsAll := g.FlowLog().Drops
	var rules []*spec.Rule
	for r := range g.Rules().All() {
		if r.Log && r.Action != spec.Allow && !logsAll {
			rules = append(rules, r)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if logsAll == l.logsAll && slices.Equal(rules, l.logRules) {
		return
	}
	l.logsAll = logsAll
	l.logRules = rules
	l.accounted = nil
	if logsAll || rules != nil {
		totals, _ := l.meter.Totals() // without a table, they start from zero
		l.accounted = l.logged(totals)
		l.read = maps.Clone(l.accounted)
	}
}

func (l *dropLedger) addLine(cause problem.Reason) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.accounted != nil {
		l.accounted[cause]++
	}
}

func (l *dropLedger) settle(log *flowlog.Log) {
	totals, err := l.meter.Totals()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil || l.accounted == nil {
		return
	}
	now := l.logged(totals)
	for cause, earlier := range l.read {
		if earlier > l.accounted[cause] {
			log.LeaveOut(string(cause), earlier-l.accounted[cause])
			l.accounted[cause] = earlier
		}
		if now[cause] < earlier { // the table has been made anew
			l.accounted[cause] = now[cause]
		}
	}
	l.read = now
}
