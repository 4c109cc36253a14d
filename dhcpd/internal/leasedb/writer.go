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
	// enoughLeases ends that wait. A commit's ACKs leave in one burst, and a relay's socket holds only some 160.
	enoughLeases = 32
)

// Writer commits leases in batches: those that come in during one sync share the next.
type Writer struct {
	commit func([]lease.Write) error
	report func([]lease.Write, error)
	ready  chan struct{} // there are writes
	full   chan struct{} // there are enoughLeases

	mu    sync.Mutex
	queue []lease.Write

	// Only Run uses these.
	lastCommit time.Time
	gatherFrom time.Time // the end of the last gatherPause
}

// NewWriter returns a writer that passes each batch to commit, and then its outcome to report.
func NewWriter(commit func([]lease.Write) error, report func([]lease.Write, error)) *Writer {
	return &Writer{commit: commit, report: report, ready: make(chan struct{}, 1), full: make(chan struct{}, 1)}
}

// Add queues writes, and never waits for the disk. Even with none, a commit follows.
func (w *Writer) Add(writes ...lease.Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue = append(w.queue, writes...)
	signal(w.ready)
	if len(w.queue) >= enoughLeases {
		signal(w.full)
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
	if w.fillsWithin(gatherTime / 2) {
		return
	}
	halfway := w.queued()
	if !w.fillsWithin(gatherTime/2) && w.queued() == halfway {
		w.gatherFrom = time.Now().Add(gatherPause)
	}
}

// fillsWithin waits for enoughLeases.
func (w *Writer) fillsWithin(patience time.Duration) bool {
	select {
	case <-w.full:
		return true
	case <-time.After(patience):
		return false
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
	unsignal(w.ready)
	unsignal(w.full)
	w.mu.Unlock()

	err := w.commit(batch)
	w.report(batch, err)
	return err == nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func unsignal(c <-chan struct{}) {
	select {
	case <-c:
	default:
	}
}
