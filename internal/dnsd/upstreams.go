package dnsd

import (
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// deadFor is how long an upstream that did not answer is tried last.
const deadFor = 30 * time.Second

// upstreams knows which resolvers to ask, and in which order.
type upstreams struct {
	log       *slog.Logger
	conntrack Conntrack
	patience  time.Duration
	now       func() time.Time

	mu         sync.Mutex
	given, own []netip.AddrPort
	system     systemResolvers
	health     map[netip.AddrPort]health
}

// health is when an upstream last did each of these.
type health struct{ answered, failed, logged time.Time }

func (h health) isDead(now time.Time) bool {
	return now.Sub(h.failed) < deadFor && !h.answered.After(h.failed)
}

func newUpstreams(log *slog.Logger, conntrack Conntrack) *upstreams {
	return &upstreams{
		log:       log,
		conntrack: conntrack,
		system:    systemResolvers{resolvConf: "/etc/resolv.conf", behindStub: "/run/systemd/resolve/resolv.conf"},
		patience:  patience,
		now:       time.Now,
		health:    map[netip.AddrPort]health{},
	}
}

// set takes the spec's upstreams, and the server's own addresses, where a query would loop.
func (u *upstreams) set(given, own []netip.AddrPort) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.given = given
	u.own = own
}

// ordered returns the resolvers to try: the live ones, then the dead.
func (u *upstreams) ordered() []netip.AddrPort {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := u.now()
	all := u.given
	if len(all) == 0 {
		all = u.system.current(now)
	}
	var live, dead []netip.AddrPort
	for _, server := range all {
		switch {
		case u.isOwn(server):
		case u.health[server].isDead(now):
			dead = append(dead, server)
		default:
			live = append(live, server)
		}
	}
	return append(live, dead...)
}

func (u *upstreams) isOwn(server netip.AddrPort) bool {
	return slices.Contains(u.own, onTheWire(server))
}

func (u *upstreams) markAlive(server netip.AddrPort) {
	u.mu.Lock()
	defer u.mu.Unlock()
	h := u.health[server]
	h.answered = u.now()
	u.health[server] = h
}

// markDead spares a server that has answered another query meanwhile, or a host could discredit
// it by asking for a slow name. It logs at most once in deadFor, however many queries fail.
func (u *upstreams) markDead(server netip.AddrPort, asked time.Time, cause error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	h := u.health[server]
	now := u.now()
	if h.answered.After(asked) || h.isDead(now) {
		return
	}
	h.failed = now
	if now.Sub(h.logged) >= deadFor {
		h.logged = now
		u.log.Warn("a DNS upstream did not answer", "upstream", server, "error", cause)
	}
	u.health[server] = h
}
