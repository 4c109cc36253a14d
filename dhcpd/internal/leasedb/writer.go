package leasedb

import (
	"sync"
	"time"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
)

const (
	retryInterval = time.Second
	// gatherTime is how long a commit that follows closely on another waits for more leases. A commit costs as much CPU as ten exchanges.
	gatherTime = 10 * time.Millisecond
	// gatherPause is how long commits go without that wait, once one has brought no more leases.
	gatherPause = time.Second
)

// Writer commits leases in batches: those that come in during one sync share the next.
type Writer struct {
	commit func([]lease.Write) error
	report func([]lease.Write, error)
	ready  chan struct{}

	mu    sync.Mutex
	queue []lease.Write

	// Only Run uses these.
	lastCommit time.Time
	gatherFrom time.Time // the end of the last gatherPause
}

// NewWriter returns a writer that passes each batch to commit, and then its outcome to report.
func NewWriter(commit func([]lease.Write) error, report func([]lease.Write, error)) *Writer {
	return &Writer{commit: commit, report: report, ready: make(chan struct{}, 1)}
}

// Add queues writes, and never waits for the disk. Even with none, a commit follows.
func (w *Writer) Add(writes ...lease.Write) {
	w.mu.Lock()
	w.queue = append(w.queue, writes...)
	w.mu.Unlock()
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

// Run commits until stop is closed, and then what is left. After a failure it
// keeps trying, with empty batches if need be, so that recovery is noticed.
func (w *Writer) Run(stop <-chan struct{}) {
	var retry <-chan time.Time
	for {
		select {
		case <-w.ready:
		case <-retry:
		case <-stop:
			for ok := true; ok && w.Pending(); {
				ok = w.CommitBatch() // whose report may queue more
			}
			return
		}
		w.gather()
		retry = nil
		if ok := w.CommitBatch(); !ok {
			retry = time.After(retryInterval)
		}
		w.lastCommit = time.Now()
	}
}

// gather delays a commit while leases come in a steady stream, so that more share it. If none comes in the second half
// of the wait, the next may be waiting for this commit, as behind a client that asks for one at a time. So it pauses.
func (w *Writer) gather() {
	if time.Since(w.lastCommit) > gatherTime/2 || time.Now().Before(w.gatherFrom) {
		return
	}
	time.Sleep(gatherTime / 2)
	halfway := w.queued()
	time.Sleep(gatherTime / 2)
	if w.queued() == halfway {
		w.gatherFrom = time.Now().Add(gatherPause)
	}
	select {
	case <-w.ready: // the coming commit takes those writes, so an empty one need not follow
	default:
	}
}

// Pending reports whether any writes are queued.
func (w *Writer) Pending() bool { return w.queued() > 0 }

func (w *Writer) queued() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.queue)
}

// CommitBatch commits what is queued. Only one goroutine may call it, or Run, at a time.
func (w *Writer) CommitBatch() (ok bool) {
	w.mu.Lock()
	batch := w.queue
	w.queue = nil
	w.mu.Unlock()

	err := w.commit(batch)
	w.report(batch, err)
	return err == nil
}
