package agent

import (
	"context"
	"sync"
	"time"

	"github.com/gwagent/gwagent/internal/status"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// pauseFactor keeps all the watchers of a large gateway together to a fifth of a core.
const pauseFactor = 4

// Watch sends the status, and then each change of it, until send fails or ctx
// ends. Changes that come while send blocks collapse into the latest. Watchers
// share the messages, so send must not change them.
func (a *Agent) Watch(ctx context.Context, send func(*pb.Status) error) error {
	a.feed.join()
	defer a.feed.leave()
	var sent uint64
	for {
		// Nothing here refers to the message once send has it, so a watcher that does not read keeps none alive.
		message, latest := a.feed.latest(a.Status, &a.changed)
		if latest.version != sent {
			if err := send(message); err != nil {
				return err
			}
			sent = latest.version
		}
		if err := a.awaitChange(ctx, latest.outdated, latest.pauseUntil); err != nil {
			return err
		}
	}
}

// awaitChange returns once changed is closed and the time has come.
func (a *Agent) awaitChange(ctx context.Context, changed <-chan struct{}, notBefore time.Time) error {
	pauseOver := time.After(max(minPause, time.Until(notBefore)))
	for changed != nil || pauseOver != nil {
		select {
		case <-changed:
			changed = nil
		case <-pauseOver:
			pauseOver = nil
		case <-ctx.Done():
			return ctx.Err()
		case <-a.stopped:
			return ErrStopped
		}
	}
	return nil
}

// feed builds each status once for all the watchers. That of a large gateway takes tens of megabytes.
type feed struct {
	mu       sync.Mutex
	watchers int
	message  *pb.Status
	last     edition // of that message
}

// edition describes one status that the feed has built.
type edition struct {
	version uint64 // rises when more than the counters has changed

	started    time.Time
	pauseUntil time.Time
	outdated   <-chan struct{} // closed once the status may read differently
}

func (f *feed) join() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watchers++
}

func (f *feed) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watchers--
	if f.watchers == 0 {
		f.message = nil
		f.last = edition{}
	}
}

// latest returns a status that has every change made before the call.
func (f *feed) latest(build func() *pb.Status, changed *broadcast) (*pb.Status, edition) {
	asked := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last.serves(asked) {
		return f.message, f.last
	}

	next := edition{version: f.last.version, started: time.Now(), outdated: changed.wait()}
	message := build()
	if f.message == nil || !status.SameButForCounters(f.message, message) {
		next.version++
	}
	next.pauseUntil = time.Now().Add(pauseFactor * time.Since(next.started))
	f.message = message
	f.last = next
	return message, next
}

// serves reports whether the edition will do for a watcher that asked at the given time.
func (e edition) serves(asked time.Time) bool {
	if e.started.After(asked) {
		return true
	}
	select {
	case <-e.outdated:
		return false
	default:
		return asked.Before(e.pauseUntil) // or its counters are too old
	}
}
