package agent

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/internal/flowlog"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/status"
)

// gapInterval is how often the recorder counts the events that the flow log has missed.
const gapInterval = 2 * time.Second

// recorder feeds the flow log from the kernel. It listens only for what the spec asks for.
type recorder struct {
	log     *flowlog.Log
	view    func() status.View
	changed func()

	mu             sync.Mutex
	gateway        *spec.Gateway // that it follows
	flows, packets *dataplane.Feed

	// Readers take no lock that a pass holds.
	isOn    atomic.Bool
	failure atomic.Pointer[problem.Problem] // why a feed cannot be opened
	drops   dropLedger
}

// follow opens and closes the feeds. It comes before a pass, so that no flow of the new spec is missed.
func (r *recorder) follow(g *spec.Gateway) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g != r.gateway {
		r.gateway = g
		r.openFeeds()
		r.drops.follow(g)
	}
}

func (r *recorder) openFeeds() {
	flows := r.gateway.FlowLog().Translations
	packets := r.gateway.LogsPackets()
	r.isOn.Store(flows || packets)
	var failure *problem.Problem
	flowsErr := keepOpen(&r.flows, flows, func() (*dataplane.Feed, error) { return dataplane.WatchFlows(r.recordFlow) })
	packetsErr := keepOpen(&r.packets, packets, func() (*dataplane.Feed, error) { return dataplane.WatchPackets(r.recordPacket) })
	if err := cmp.Or(flowsErr, packetsErr); err != nil {
		failure = problem.Warning(problem.FlowLogFailing, "the flow log misses events: %v", err)
	}
	before := r.failure.Swap(failure)
	if !failure.Equal(before) {
		r.log.Lose(flowlog.KernelBuffer, 0)
		r.changed()
	}
}

func keepOpen(feed **dataplane.Feed, wanted bool, open func() (*dataplane.Feed, error)) (err error) {
	if *feed != nil && (!wanted || (*feed).Broken()) {
		closeFeed(feed)
	}
	if *feed == nil && wanted {
		*feed, err = open()
	}
	return err
}

func closeFeed(feed **dataplane.Feed) {
	if *feed != nil {
		(*feed).Close()
		*feed = nil
	}
}

func (r *recorder) recordFlow(f *dataplane.Flow, ended bool) {
	if f.DNAT().IsValid() || f.TranslatedSource().IsValid() {
		r.log.Add(r.view().LineOfFlow(f, ended))
	}
}

func (r *recorder) recordPacket(p dataplane.LoggedPacket) {
	r.log.Add(r.view().LineOfPacket(p))
	r.drops.addLine(p.Cause)
}

// run counts the events that the flow log has missed, and reopens broken feeds, until ctx ends.
func (r *recorder) run(ctx context.Context) {
	tick := time.NewTicker(gapInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		if r.isOn.Load() {
			r.checkFeeds()
			r.drops.settle(r.log)
		}
	}
}

func (r *recorder) checkFeeds() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, feed := range []*dataplane.Feed{r.flows, r.packets} {
		if feed == nil {
			continue
		}
		dropped := feed.TakeDropped()
		if dropped > 0 || feed.Broken() {
			r.log.Lose(flowlog.KernelBuffer, dropped)
		}
	}
	r.openFeeds()
}

func (r *recorder) state() status.FlowLog {
	if !r.isOn.Load() {
		return status.FlowLog{}
	}
	health := r.log.Health()
	state := status.FlowLog{IsOn: true, Lines: health.Lines, Lost: health.Lost, Problem: r.failure.Load()}
	if health.Err != nil {
		state.Problem = problem.Warning(problem.FlowLogFailing, "the flow log cannot be written: %v", health.Err)
	}
	return state
}

func (r *recorder) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	closeFeed(&r.flows)
	closeFeed(&r.packets)
	r.log.Close()
}
