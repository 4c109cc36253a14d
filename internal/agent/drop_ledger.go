package agent

import (
	"maps"
	"sync"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/flowlog"
	"github.com/gwagent/gwagent/internal/problem"
)

// dropLedger finds the drops that were above their rate, by holding the table's counters against the lines.
type dropLedger struct {
	meter *dataplane.Meter

	mu sync.Mutex
	// accounted is what each counter read when logging began, plus the lines and the gaps since. It is nil while drops are not logged.
	accounted map[problem.Reason]uint64
	// read is the counters at the last call of settle. The lines of those packets have all come by the next.
	read map[problem.Reason]uint64
}

func (l *dropLedger) counters() (map[problem.Reason]uint64, error) {
	totals, err := l.meter.Totals()
	return maps.Collect(totals.Drops()), err
}

func (l *dropLedger) follow(logsDrops bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !logsDrops:
		l.accounted = nil
	case l.accounted == nil:
		l.accounted, _ = l.counters() // without a table, they start from zero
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
	now, err := l.counters()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil || l.accounted == nil {
		return
	}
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
