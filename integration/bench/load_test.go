package bench

import (
	"slices"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// load is one server's answers a second, and the microseconds of its CPU that each takes.
// Where the generator fills its own core, only the second tells the servers apart.
type load struct {
	rate, cpu *series
	lastRate  float64
}

// newLoad takes a function that calls measure once.
func newLoad(name string, sample func(*load)) *load {
	l := &load{cpu: &series{name: name}}
	l.rate = &series{name: name, take: func() float64 {
		sample(l)
		return l.lastRate
	}}
	return l
}

// measure takes a function that returns how many answers it got.
func (l *load) measure(server *Process, work func() float64) {
	var answers float64
	before := cpuTime(server)
	took := millisecondsOf(func() { answers = work() })
	l.cpu.add(float64((cpuTime(server) - before).Microseconds()) / answers)
	l.lastRate = answers * 1000 / took
}

// compareLoads holds the first to the best of the others.
func compareLoads(table *results, what string, rounds int, all []*load, rate, cpu goal) {
	var rates, cpus []*series
	for _, l := range all {
		rates = append(rates, l.rate)
		cpus = append(cpus, l.cpu)
	}
	interleave(rounds, rates...)
	table.row(what+", a second", rates[0], slices.MaxFunc(rates[1:], byMedian), rate)
	table.row(what+", µs of CPU each", cpus[0], slices.MinFunc(cpus[1:], byMedian), cpu)
}
