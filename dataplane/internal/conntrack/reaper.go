package conntrack

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	// linger is how long an entry outlives its last use. A resolver sends its A and AAAA
	// queries from one port, and the second may be unread when the first has been answered.
	linger = 10 * time.Millisecond
	// longestCloseWait ends the attempts on a TCP connection whose peer does not close it.
	longestCloseWait = 4 * time.Second
)

// Reaper deletes the entries of flows that the agent's own servers have finished with.
// The kernel would keep each for 30 s or more, and a DNS query makes two.
//
// Not tracking those flows at all would cost every forwarded packet one more chain, and
// break them wherever another table admits replies by state, or redirects port 53.
//
// Its zero value is ready, and any goroutine may use it.
type Reaper struct {
	mu       sync.Mutex
	conn     nfnl.Conn
	flows    map[ownFlow]*usage
	sweepDue bool
	closed   bool
}

type ownFlow struct {
	protocol spec.Protocol
	Tuple
}

type usage struct {
	holders int
	// Once there are no holders, the entry goes at idleSince plus wait.
	idleSince time.Time
	wait      time.Duration
}

// Hold marks a flow as in use until release is called, which must be once. The addresses are those
// that the agent's socket sees, so a flow that another table redirected to it keeps its entry.
func (r *Reaper) Hold(protocol spec.Protocol, client, server netip.AddrPort) (release func()) {
	flow := ownFlow{protocol, Tuple{client, server}}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.flows == nil {
		r.flows = map[ownFlow]*usage{}
	}
	u := r.flows[flow]
	if u == nil {
		u = &usage{}
		r.flows[flow] = u
	}
	u.holders++
	return func() { r.release(u) }
}

func (r *Reaper) release(u *usage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	u.holders--
	u.idleSince = time.Now()
	u.wait = linger
	r.scheduleSweep()
}

func (r *Reaper) scheduleSweep() {
	if !r.sweepDue {
		r.sweepDue = true
		time.AfterFunc(linger, r.sweep)
	}
}

// sweep keeps the lock while it deletes, so that it never takes the entry of a new query that has drawn the same port.
func (r *Reaper) sweep() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sweepDue = false
	if r.closed {
		return
	}

	var deletions []nfnl.Request
	now := time.Now()
	for flow, u := range r.flows {
		switch {
		case u.holders > 0:
		case now.Sub(u.idleSince) < u.wait:
			r.scheduleSweep()
		case !r.stillClosing(flow):
			deletions = append(deletions, flow.request(msgDelete))
			delete(r.flows, flow)
		case u.wait < longestCloseWait:
			u.wait *= 2
			r.scheduleSweep()
		default:
			delete(r.flows, flow)
		}
	}
	for batch := range slices.Chunk(deletions, editsPerBatch) {
		_ = r.conn.DoAll(batch, func(nfnl.Attrs) {}) // an entry that stays times out by itself
	}
}

// stillClosing reports whether a TCP connection has packets to come. Without its entry they would be dropped as invalid.
func (r *Reaper) stillClosing(flow ownFlow) bool {
	if flow.protocol != spec.TCP {
		return false
	}
	var entry Flow
	err := r.conn.Do(flow.request(msgGet), entry.decode)
	return err == nil && !entry.Closed
}

func (f ownFlow) request(message uint8) nfnl.Request {
	key := nfnl.Attrs{}.WithNested(attrOriginal, encodeTuple(f.protocol, f.Tuple))
	return nfnl.Request{Subsystem: unix.NFNL_SUBSYS_CTNETLINK, Type: message, Family: familyOf(f.Source.Addr()), Attrs: key}
}

// Close releases the socket. The remaining entries time out by themselves.
func (r *Reaper) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.conn.Close()
}
