package leasedb

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
)

// running returns a writer whose disk takes no time, and a channel with an entry for each of its commits.
func running(t *testing.T) (*Writer, chan struct{}) {
	commits := make(chan struct{}, 1000)
	w := NewWriter(func([]lease.Write) error { return nil }, func([]lease.Write, error) { commits <- struct{}{} })
	go w.Run(t.Context().Done())
	return w, commits
}

func TestASteadyStreamOfLeasesSharesCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, commits := running(t)
		for range 1000 {
			w.Add(lease.Write{})
			time.Sleep(time.Millisecond)
		}
		time.Sleep(gatherTime)
		synctest.Wait()
		if len(commits) > 110 || w.Pending() {
			t.Errorf("%d commits; some are still pending: %t", len(commits), w.Pending())
		}
	})
}

func TestAFastStreamIsNotHeldUpIntoBursts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, commits := running(t)
		for range 1000 {
			w.Add(lease.Write{})
			time.Sleep(50 * time.Microsecond)
			if waiting := w.queued(); waiting > enoughLeases {
				t.Fatalf("%d leases wait for one commit", waiting)
			}
		}
		time.Sleep(gatherTime)
		synctest.Wait()
		if len(commits) > 1000/enoughLeases+2 {
			t.Errorf("%d commits", len(commits))
		}
	})
}

func TestAClientThatWaitsForEachLeaseIsHeldUpOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, commits := running(t)
		began := time.Now()
		for range 100 {
			w.Add(lease.Write{})
			<-commits
		}
		if waited := time.Since(began); waited != gatherTime {
			t.Errorf("it has waited %s", waited)
		}
	})
}
