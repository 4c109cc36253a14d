package agent

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/gwagent/gwagent/internal/status"
)

const (
	// pollInterval is how often the loop looks for drift that sends no event.
	pollInterval = 400 * time.Millisecond
	// minPause lets a burst of events collapse into one pass.
	minPause = 50 * time.Millisecond

	// So many repairs of the table in a row skip that pause, and one more after each interval.
	// A program that never stops changing the table is answered at the usual pace.
	promptRepairs        = 10
	promptRepairInterval = 5 * time.Second

	firstRetry = 250 * time.Millisecond
	lastRetry  = 8 * time.Second
)

// Run keeps the gateway reconciled, and serves writes, until ctx ends.
func (a *Agent) Run(ctx context.Context) error {
	defer close(a.stopped)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.links.Run(ctx, a.reconcileSoon) })
	group.Go(func() error {
		if err := a.kernel.WatchTable(ctx, func() { signal(a.tableChanged) }); err != nil {
			a.Log.Warn("a change to the table is now found only by polling", "error", err)
		}
		return nil
	})
	group.Go(func() error {
		a.mendStore(ctx)
		return nil
	})
	group.Go(func() error {
		a.recorder.run(ctx)
		return nil
	})
	group.Go(func() error {
		a.undoUnconfirmed(ctx)
		return nil
	})
	if a.member != nil {
		group.Go(func() error { return a.member.Run(ctx) })
	}
	a.loop(ctx)
	return group.Wait()
}

func (a *Agent) reconcileSoon() { signal(a.wake) }

// signal never waits: one signal that is pending stands for any number.
func signal(pending chan<- struct{}) {
	select {
	case pending <- struct{}{}:
	default:
	}
}

// onLoop runs job on the loop, and waits for it. The caller must have the write turn, which keeps the loop running.
func (a *Agent) onLoop(job func()) {
	done := make(chan struct{})
	a.jobs <- func() {
		defer close(done)
		job()
	}
	<-done
}

// loop is the only goroutine that changes the kernel. A write, a host moving, a
// link event and drift all come to the same pass. It never waits for a spec to
// be checked or saved, so neither a large write nor a slow disk delays a repair.
//
// A nil channel below is a case that is switched off.
func (a *Agent) loop(ctx context.Context) {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	repairs := rate.NewLimiter(rate.Every(promptRepairInterval), promptRepairs)
	wake := a.wake
	stopping := ctx.Done()
	var pauseOver <-chan time.Time
	var lastTurn chan<- struct{}

	for {
		select {
		case job := <-a.jobs:
			job()
		case <-poll.C:
			a.progress()
			if wake != nil && a.passIsDue() {
				a.reconcileSoon()
			}
		case <-wake:
			started := time.Now()
			a.reconcileStored()
			// Pausing as long as it worked, the loop leaves time for writes however busy the machine is.
			wake = nil
			pauseOver = time.After(max(minPause, time.Since(started)))
		case <-pauseOver:
			wake = a.wake
		case <-a.tableChanged:
			// Even if the table has been put back since, flows may have begun without it.
			a.kernel.SuspectFlows()
			a.reconcileSoon()
			skipsPause := repairs.Allow()
			if skipsPause {
				wake = a.wake
			}
		case <-stopping:
			// A write that has begun still needs the loop, so it stops once it has the turn itself.
			stopping = nil
			lastTurn = a.writeTurn
		case lastTurn <- struct{}{}:
			return
		}
	}
}

func (a *Agent) passIsDue() bool {
	last := a.current.Load()
	if last.Gateway == nil {
		return false
	}
	return a.retry.due() || a.servicesChanged(last) || last.Kernel.InForce() && a.kernel.Touched()
}

// servicesChanged reports whether a socket of DHCP or DNS has failed, or the machine's resolvers have come or gone.
func (a *Agent) servicesChanged(last *status.Snapshot) bool {
	return a.dhcp.Broken() || a.dns.Broken() || !a.dns.Warning().Equal(last.DNSWarning)
}

// backoff spaces out the attempts that follow one that failed.
type backoff struct {
	wait time.Duration // zero after a success
	next time.Time
}

func (b *backoff) succeeded() { b.wait = 0 }

func (b *backoff) failed() {
	b.wait = min(max(firstRetry, 2*b.wait), lastRetry)
	b.next = time.Now().Add(b.wait)
}

func (b *backoff) due() bool { return b.wait > 0 && !time.Now().Before(b.next) }
