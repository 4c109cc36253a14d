package dhcpd

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/gwagent/gwagent/dhcpd/lease"
)

const storeRetry = time.Second

// writer commits leases in groups: those that come in during one sync share the next.
type writer struct {
	store *lease.Store
	ready chan struct{}

	mu    sync.Mutex
	queue []lease.Write
}

func newWriter(store *lease.Store) *writer {
	w := &writer{store: store, ready: make(chan struct{}, 1)}
	if store.Damage != nil {
		w.ready <- struct{}{} // to set the damaged file aside
	}
	return w
}

func (w *writer) add(writes []lease.Write) {
	if len(writes) == 0 {
		return
	}
	w.mu.Lock()
	w.queue = append(w.queue, writes...)
	w.mu.Unlock()
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

// run reports each commit to done. After a failure it keeps trying, so that recovery is noticed.
func (w *writer) run(stop <-chan struct{}, done func([]lease.Write, error)) {
	var retry <-chan time.Time
	unerased := map[netip.Addr]lease.Write{} // a failed lease is asked for again, but nobody repeats a delete
	for stopping := false; !stopping; {
		select {
		case <-stop:
			stopping = true
		case <-w.ready:
		case <-retry:
		}
		w.mu.Lock()
		batch := w.queue
		w.queue = nil
		w.mu.Unlock()
		if stopping && len(batch) == 0 {
			return
		}

		var earlier []lease.Write
		for _, write := range unerased {
			earlier = append(earlier, write)
		}
		err := w.store.Write(slices.Concat(earlier, batch))
		if retry = nil; err == nil {
			clear(unerased)
		} else {
			retry = time.After(storeRetry)
			for _, write := range batch {
				if write.Delete {
					unerased[write.Addr] = write
				}
			}
		}
		done(batch, err)
	}
}
