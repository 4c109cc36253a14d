package dnsd

import (
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// deadFor is how long an upstream that did not answer is tried last.
const deadFor = 30 * time.Second

// upstreams knows which resolvers to ask, and in which order.
type upstreams struct {
	log       *slog.Logger
	conntrack Conntrack
	patience  time.Duration
	now       func() time.Time

	mu           sync.Mutex
	given, own   []netip.AddrPort
	zones        []spec.Zone
	zonesVersion uint64
	version      uint64           // rises whenever any of the resolvers change
	lastSystem   []netip.AddrPort // as of that version
	system       systemResolvers
	health       map[netip.AddrPort]health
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
func (u *upstreams) set(settings *spec.DNS, own []netip.AddrPort) (zonesVersion uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	sameZone := func(a, b spec.Zone) bool { return a.Domain == b.Domain && slices.Equal(a.Upstreams, b.Upstreams) }
	zonesChanged := !slices.EqualFunc(u.zones, settings.Zones, sameZone)
	if zonesChanged {
		u.zonesVersion++
	}
	if zonesChanged || !slices.Equal(u.given, settings.Upstreams) {
		u.version++
	}
	u.given = settings.Upstreams
	u.zones = settings.Zones
	u.own = own
	return u.zonesVersion
}

// currentVersion also notices a change of the gateway's own resolvers.
func (u *upstreams) currentVersion() uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.given) > 0 {
		return u.version
	}
	if system := u.system.current(u.now()); !slices.Equal(system, u.lastSystem) {
		u.lastSystem = system
		u.version++
	}
	return u.version
}

// ordered returns a zone's resolvers, or else the usual ones: first the live, then the dead.
func (u *upstreams) ordered(zone []netip.AddrPort) []netip.AddrPort {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := u.now()
	all := zone
	if len(all) == 0 {
		all = u.given
	}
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
