package dnsd

import (
	"encoding/binary"
	"net/netip"
	"sync"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// Limits for one network. Each network has its own, so none can starve another,
// and a host gets only a share, so that it leaves some to its neighbours.
const (
	maxForwarded        = 512
	maxForwardedPerHost = 128
	maxConns            = 128
	maxConnsPerHost     = 32
)

// client is whom a query counts against. Where it can be, that is a MAC:
// a host can send from any number of addresses, its neighbours' among them.
type client struct {
	mark uint32 // the last four bytes of its MAC, as the agent's table copies them to a packet's mark
	addr netip.Addr
}

func clientAt(mac spec.MAC) client { return client{mark: binary.NativeEndian.Uint32(mac[2:])} }

// quotas are one network's. They outlast changes to its view.
type quotas struct {
	forwarded, conns *quota
	replies          tally
}

func newQuotas() *quotas {
	return &quotas{
		forwarded: newQuota(maxForwarded, maxForwardedPerHost),
		conns:     newQuota(maxConns, maxConnsPerHost),
	}
}

// quota bounds how much of something is held, in all and by any one host.
type quota struct {
	limit, hostLimit int

	mu     sync.Mutex
	held   int
	byHost map[client]int
}

func newQuota(limit, hostLimit int) *quota {
	return &quota{limit: limit, hostLimit: hostLimit, byHost: map[client]int{}}
}

// take claims one for host if it holds less than is left, so that a few hosts, or addresses, cannot take all. It never waits.
func (q *quota) take(host client) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byHost[host] >= min(q.hostLimit, q.limit-q.held) {
		return false
	}
	q.held++
	q.byHost[host]++
	return true
}

func (q *quota) release(host client) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.held--
	q.byHost[host]--
	if q.byHost[host] == 0 {
		delete(q.byHost, host)
	}
}

const rationPerSecond = 4

// ration gives each host a few of something every second. Its zero value is ready.
type ration struct {
	mu     sync.Mutex
	since  time.Time
	byHost map[client]int
}

func (r *ration) take(host client) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.since) >= time.Second {
		r.since = time.Now()
		r.byHost = map[client]int{}
	}
	r.byHost[host]++
	return r.byHost[host] <= rationPerSecond
}
