package host

import (
	"maps"
	"slices"
	"time"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/internal/neighbour"
)

const routersInterval = 2 * time.Second

// routerWatch finds the routers that do not answer ARP or neighbour discovery.
// It sends nothing while they answer: the traffic that they carry keeps their neighbour entries fresh.
type routerWatch struct {
	cache      neighbour.Cache
	routers    []plan.Router
	silent     map[plan.Router]bool
	unresolved map[plan.Router]bool // at the last look
	readAt     time.Time
}

// WatchRouters replaces the routers that Touched polls.
func (h *Host) WatchRouters(routers []plan.Router) { h.routers.routers = routers }

// SilentRouters returns those of the routers that did not answer at the last poll.
func (h *Host) SilentRouters(routers []plan.Router) []plan.Router {
	return slices.DeleteFunc(slices.Clone(routers), func(r plan.Router) bool { return !h.routers.silent[r] })
}

// changed reports whether a router has fallen silent, or answers again. It looks only now and then.
func (w *routerWatch) changed() bool {
	if len(w.routers) == 0 || time.Since(w.readAt) < routersInterval {
		return false
	}
	w.readAt = time.Now()

	wasSilent := w.silent
	wasUnresolved := w.unresolved
	w.silent = map[plan.Router]bool{}
	w.unresolved = map[plan.Router]bool{}
	for _, r := range w.routers {
		// While packets keep coming, the kernel starts asking again as soon as it has given up.
		entry := w.cache.Get(int(r.Link), r.Addr)
		w.unresolved[r] = entry.Unresolved()
		if entry.Unresolved() && wasUnresolved[r] || wasSilent[r] && !entry.Resolved() {
			w.silent[r] = true
			w.cache.Resolve(int(r.Link), r.Addr) // so that its return shows even if the hosts have given up
		}
	}
	return !maps.Equal(w.silent, wasSilent)
}
