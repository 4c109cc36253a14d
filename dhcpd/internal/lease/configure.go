package lease

import (
	"maps"
	"net/netip"
	"slices"
)

// Reservation keeps an address for a host.
type Reservation struct {
	Host
	Addr netip.Addr
}

// Change is a change of the spec. The book takes it as a whole, so two hosts can swap addresses in one.
type Change struct {
	// Plans, unless it is nil, replaces all the plans. Leases of a scope that has
	// none stay until they expire, so that a network that comes back finds its hosts.
	Plans []Plan

	Unreserve, Reserve []Reservation

	// A withheld address belongs to a machine that the spec names by address.
	// It is not handed out, but a host that already has it keeps it.
	Unwithhold, Withhold []netip.Addr

	// A host is in these once for each firewall rule that ceases or begins to name it.
	Unfollow, Follow []Host
}

// Configure puts a change in force. It costs what the change lists, unless the
// plans differ: then it looks at every address.
func (b *Book) Configure(now Instant, c Change) {
	for _, r := range c.Unreserve {
		b.unreserve(r)
	}
	for _, r := range c.Reserve {
		b.reserve(r)
	}
	for _, addr := range c.Unwithhold {
		b.setWithheld(addr, false)
	}
	for _, addr := range c.Withhold {
		b.setWithheld(addr, true)
	}
	for _, host := range c.Unfollow {
		countDown(b.followed, host)
	}
	for _, host := range c.Follow {
		b.followed[host]++
	}
	replanned := c.Plans != nil && !b.hasPlans(c.Plans)
	if replanned {
		b.replan(now, c.Plans)
	}

	b.followDirect(c)
	for _, r := range c.Unreserve {
		if b.owners[r.Addr].MAC != r.MAC {
			b.requireClearing(now, r.Host, r.Addr)
		}
	}
	for _, addr := range c.Unwithhold {
		b.requireClearing(now, Host{}, addr)
	}

	if c.Follow != nil {
		b.doubtFollowed(now)
	}

	// Hosts are probed and nudged at once, which saves their moves a tick.
	for _, r := range slices.Concat(c.Unreserve, c.Reserve) {
		b.followReservation(now, r)
	}
	if replanned {
		b.Tick(now)
	}
}

func (b *Book) reserve(r Reservation) {
	b.countInPool(r.Addr, -1)
	b.reserved[r.Host] = r.Addr
	b.owners[r.Addr] = r.Host
	b.countInPool(r.Addr, +1)
	b.reviewAddress(r.Addr)
	b.reroute(r.Host)
}

func (b *Book) unreserve(r Reservation) {
	b.reroute(r.Host)
	b.countInPool(r.Addr, -1)
	delete(b.reserved, r.Host)
	delete(b.owners, r.Addr)
	b.countInPool(r.Addr, +1)
	b.reviewAddress(r.Addr)
}

func (b *Book) setWithheld(addr netip.Addr, withheld bool) {
	b.countInPool(addr, -1)
	if withheld {
		b.withheld[addr] = true
	} else {
		delete(b.withheld, addr)
	}
	b.countInPool(addr, +1)
	b.reviewAddress(addr)
}

// countInPool adds addr, if it is dynamic, to its pool's size and use, or with -1 takes it out.
func (b *Book) countInPool(addr netip.Addr, n int) {
	s := b.scopeOf(addr)
	if s == nil || !b.isDynamic(s, addr) {
		return
	}
	s.poolSize += n
	if b.holds[addr] != nil {
		s.poolUsed += n
	}
	if n > 0 {
		b.setPoolFull(s, false)
	}
	b.draft.touchScope(s)
}

// followReservation looks again at the two hosts that a new or deleted reservation
// concerns: its own, and the one that is on its address.
func (b *Book) followReservation(now Instant, r Reservation) {
	b.wake(r.Host)
	if len(b.sightings[r.Host]) > 0 {
		b.draft.touchHost(r.Host)
		b.reviewSightings(now, r.Host)
	}
	if h := b.holds[r.Addr]; h != nil {
		b.wake(h.host)
	}
	b.probeBlocker(now, r.Addr)
	for _, l := range []*Lease{b.LeaseOf(r.Host), b.LeaseAt(r.Addr)} {
		if l == nil {
			continue
		}
		b.reviewMove(now, l)
		if m := b.moving[l.Host]; m != nil {
			b.urgeMove(now, m)
		}
	}
}

func (b *Book) hasPlans(plans []Plan) bool {
	isNew := func(p Plan) bool { return b.scopes[p.Scope] == nil || b.scopes[p.Scope].Plan != p }
	return len(plans) == len(b.scopes) && !slices.ContainsFunc(plans, isNew)
}

// replan replaces the scopes, and works out again all that depends on them.
func (b *Book) replan(now Instant, plans []Plan) {
	b.replaceScopes(plans)
	for _, addr := range b.heldUnderOldNames() {
		b.followRename(now, addr)
	}
	b.recount()
	b.refileSightings(now)
	for l := range b.draft.byHost.Values() {
		b.reviewMove(now, l)
		b.estimateRenewal(now, l)
	}
	for addr := range b.contested {
		b.draft.touchAddress(addr)
	}
	b.work.Changed = true
}

func (b *Book) replaceScopes(plans []Plan) {
	old := b.scopes
	b.scopes = make(map[Scope]*scope, len(plans))
	b.draft.forgetScopes()
	for _, plan := range plans {
		s := &scope{Plan: plan, cursor: plan.Pool.From()}
		if previous := old[plan.Scope]; previous != nil && s.Pool.Contains(previous.cursor) {
			s.cursor = previous.cursor
		}
		b.scopes[plan.Scope] = s
		b.draft.touchScope(s)
	}
	b.byAddress = slices.SortedFunc(maps.Values(b.scopes), func(a, b *scope) int { return a.Hosts.To().Compare(b.Hosts.To()) })
}

// recount counts every scope's pool and holds afresh.
func (b *Book) recount() {
	for _, s := range b.scopes {
		s.poolSize = s.poolCapacity()
		s.poolUsed = 0
		s.holds = 0
		s.claims = 0
	}
	keepOutOfPool := func(addr netip.Addr) {
		if s := b.scopeOf(addr); s != nil && s.inPool(addr) {
			s.poolSize--
		}
	}
	for addr := range b.owners {
		keepOutOfPool(addr)
	}
	for addr := range b.withheld {
		if _, reserved := b.owners[addr]; !reserved {
			keepOutOfPool(addr)
		}
	}
	for addr, h := range b.holds {
		b.countHold(addr, h, +1)
	}
}

// heldUnderOldNames returns, in order, the addresses whose holds name another network than the one that now has them.
func (b *Book) heldUnderOldNames() (addrs []netip.Addr) {
	for addr, h := range b.holds {
		if s := b.scopeOf(addr); s != nil && s.Scope != h.host.Scope {
			addrs = append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs
}

// followRename hands a hold, and any lease, to the network that now has its address.
func (b *Book) followRename(now Instant, addr netip.Addr) {
	h := b.holds[addr]
	host := Host{b.scopeOf(addr).Scope, h.host.MAC}
	if l := b.LeaseAt(addr); l != nil {
		if b.LeaseOf(host) != nil {
			b.end(now, l) // a host has one lease in a scope
			h = b.holds[addr]
		} else {
			renamed := l.Record
			renamed.Host = host
			b.save(b.amend(l, renamed))
		}
	}
	b.removeHold(addr)
	h.host = host
	b.setHold(addr, h)
}
