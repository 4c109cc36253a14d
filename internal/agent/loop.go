package agent

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// pollInterval is how often the loop looks for drift that sends no event.
	pollInterval = 400 * time.Millisecond
	// minRest lets a burst of events collapse into one pass.
	minRest = 50 * time.Millisecond

	firstRetry, lastRetry = 250 * time.Millisecond, 8 * time.Second
)

// Run keeps the gateway reconciled, and serves writes, until ctx ends.
func (a *Agent) Run(ctx context.Context) error {
	defer close(a.stopped)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.links.Run(ctx, a.reconcileSoon) })
	a.loop(ctx)
	return group.Wait()
}

func (a *Agent) reconcileSoon() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

// loop is the only goroutine that changes the store or the kernel. A write, a
// host moving, a link event and drift all come to the same pass.
func (a *Agent) loop(ctx context.Context) {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	wake := a.wake
	var rested <-chan time.Time

	for {
		select {
		case <-ctx.Done():
			return
		case write := <-a.writes:
			write()
		case <-poll.C:
			a.Heartbeat()
			if wake != nil && a.passIsDue() {
				a.reconcileSoon()
			}
		case <-wake:
			started := time.Now()
			if stored := a.current.Load().state; stored.gateway != nil {
				a.reconcile(stored)
			}
			// Resting as long as it worked, the loop leaves time for writes however busy the machine is.
			wake, rested = nil, time.After(max(minRest, time.Since(started)))
		case <-rested:
			wake = a.wake
		}
	}
}

func (a *Agent) passIsDue() bool {
	last := a.current.Load()
	if last.gateway == nil {
		return false
	}
	if a.failures > 0 && time.Since(last.taken) >= min(lastRetry, firstRetry<<min(a.failures-1, 8)) {
		return true
	}
	return last.kernel.InForce && a.kernel.Touched()
}
