package bench

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

var quick = flag.Bool("quick", false, "take too few samples to mean anything, to check that the benchmarks work")

func fullOrQuick[T any](full, short T) T {
	if *quick {
		return short
	}
	return full
}

// series is the samples of one measure from one contender.
type series struct {
	name    string
	samples []float64
	take    func() float64
	// apart is set if the samples were not taken in turn with those that they are compared with.
	apart bool
}

func (s *series) add(sample float64) { s.samples = append(s.samples, sample) }

func (s *series) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s.samples))[min(int(q*float64(len(s.samples))), len(s.samples)-1)]
}

func (s *series) median() float64 { return s.quantile(0.5) }

// String gives the median and the quartiles.
func (s *series) String() string {
	if len(s.samples) == 1 {
		return figure(s.median())
	}
	return fmt.Sprintf("%s (%s-%s)", figure(s.median()), figure(s.quantile(0.25)), figure(s.quantile(0.75)))
}

func single(name string, sample float64) *series {
	return &series{name: name, samples: []float64{sample}}
}

func byMedian(a, b *series) int { return cmp.Compare(a.median(), b.median()) }

// interleave samples each series in turn, so that a change in the machine's speed
// reaches all alike. Each round starts one later, so that none is always first.
func interleave(rounds int, all ...*series) {
	for round := range rounds {
		for i := range all {
			s := all[(round+i)%len(all)]
			s.add(s.take())
		}
	}
}

// ratio compares round with round where it can, which cancels that drift.
func ratio(ours, peer *series) float64 {
	if peer.apart || len(ours.samples) != len(peer.samples) {
		return ours.median() / peer.median()
	}
	var ratios series
	for i, sample := range ours.samples {
		ratios.add(sample / peer.samples[i])
	}
	return ratios.median()
}

func figure(x float64) string {
	switch {
	case math.IsInf(x, 0):
		return "never"
	case x >= 100:
		return strconv.FormatFloat(x, 'f', 0, 64)
	default:
		return strconv.FormatFloat(x, 'g', 3, 64)
	}
}

func millisecondsOf(f func()) float64 {
	began := time.Now()
	f()
	return time.Since(began).Seconds() * 1000
}

// goal is a row's target. The zero goal only reports.
type goal struct {
	text string
	met  func(ours, peer *series) bool
}

func atMost(limit float64) goal {
	return goal{fmt.Sprint("<= ", limit), func(ours, _ *series) bool { return ours.median() <= limit }}
}

func atMostTimes(limit float64) goal {
	return goal{fmt.Sprint("<= ", limit, "x"), func(ours, peer *series) bool { return ratio(ours, peer) <= limit }}
}

func atLeastTimes(limit float64) goal {
	return goal{fmt.Sprint(">= ", limit, "x"), func(ours, peer *series) bool { return ratio(ours, peer) >= limit }}
}

func atMostPeerPlus(margin float64) goal {
	return goal{fmt.Sprint("<= peer + ", margin), func(ours, peer *series) bool {
		return !math.IsInf(ours.median(), 0) && ours.median() <= peer.median()+margin
	}}
}

// results is a benchmark's table. It is printed when the benchmark ends.
type results struct{ rows []string }

func newResults(b *testing.B) *results {
	r := &results{}
	b.ReportMetric(0, "ns/op")
	began := time.Now()
	b.Cleanup(func() {
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintf(table, "\n%s, %.0f s\tGWAGENT\tBESIDE\t\tRATIO\tTARGET\n%s\n",
			b.Name(), time.Since(began).Seconds(), strings.Join(r.rows, "\n"))
		Check(b, table.Flush())
	})
	return r
}

// row adds a measure. The peer may be nil.
func (r *results) row(measure string, ours, peer *series, g goal) {
	cells := []string{measure, ours.String(), "", "", "", ""}
	if peer != nil {
		cells[2] = peer.name
		cells[3] = peer.String()
		if x := ratio(ours, peer); x > 0 && !math.IsInf(x, 0) {
			cells[4] = figure(x) + "x"
		}
	}
	if g.met != nil {
		cells[5] = g.text + ", MISSED"
		if g.met(ours, peer) {
			cells[5] = g.text + ", met"
		}
	}
	r.rows = append(r.rows, strings.Join(cells, "\t"))
}
