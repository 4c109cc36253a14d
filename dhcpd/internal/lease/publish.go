package lease

import (
	"net/netip"

	"github.com/gwagent/gwagent/internal/sorted"
)

// draft is the next view. The book writes leases and names straight into it.
// The rest is derived from the book's state: whatever changes a host, an address
// or a scope touches it here, and Publish works out only what was touched.
type draft struct {
	View
	published *View // nil once the draft differs from it

	touchedHosts     []Host
	touchedAddresses []netip.Addr
	touchedScopes    map[*scope]bool
}

// edit returns the view to change. A published view shares its maps with the draft, so they are forked first.
func (d *draft) edit() *View {
	if d.published != nil {
		d.published = nil
		d.scopes = d.scopes.Fork()
		d.byAddr = d.byAddr.Fork()
		d.byHost = d.byHost.Fork()
		d.names = d.names.Fork()
		d.movers = d.movers.Fork()
		d.strays = d.strays.Fork()
		d.blockers = d.blockers.Fork()
		d.quarantined = d.quarantined.Fork()
		d.lingering = d.lingering.Fork()
	}
	return &d.View
}

func (d *draft) show(l *Lease) {
	v := d.edit()
	v.byAddr.Set(l.Addr, l)
	v.byHost.Set(keyOf(l.Host), l)
}

func (d *draft) hide(l *Lease) {
	v := d.edit()
	v.byAddr.Delete(l.Addr)
	v.byHost.Delete(keyOf(l.Host))
}

func (d *draft) touchHost(host Host) { d.touchedHosts = append(d.touchedHosts, host) }

func (d *draft) touchAddress(addr netip.Addr) { d.touchedAddresses = append(d.touchedAddresses, addr) }

func (d *draft) touchLease(l *Lease) {
	d.touchHost(l.Host)
	d.touchAddress(l.Addr)
}

func (d *draft) touchScope(s *scope) {
	if d.touchedScopes == nil {
		d.touchedScopes = map[*scope]bool{}
	}
	d.touchedScopes[s] = true
}

func (d *draft) forgetScopes() {
	d.edit().scopes = sorted.Map[Scope, *scope]{}
	d.touchedScopes = nil
}

// Publish returns a view of the book as it is now, at the cost of what has
// changed. If nothing that a view shows has, it returns the last one.
func (b *Book) Publish() *View {
	d := &b.draft
	for _, host := range d.touchedHosts {
		update(d, &d.movers, host, b.moverOf(host))
		update(d, &d.strays, host, b.strayOf(host))
	}
	for _, addr := range d.touchedAddresses {
		update(d, &d.blockers, addr, b.blockerOf(addr))
		update(d, &d.quarantined, addr, b.quarantineOf(addr))
	}
	for s := range d.touchedScopes {
		d.edit().scopes.Set(s.Scope, new(*s))
	}
	d.touchedHosts = nil
	d.touchedAddresses = nil
	d.touchedScopes = nil

	if d.published == nil {
		d.published = new(d.View)
	}
	return d.published
}

// update sets a key in one of the draft's maps, unless it has that value already. The zero value deletes it.
func update[K sorted.Key[K], V comparable](d *draft, m *sorted.Map[K, V], key K, value V) {
	if m.Get(key) == value {
		return
	}
	d.edit()
	var zero V
	if value == zero {
		m.Delete(key)
	} else {
		m.Set(key, value)
	}
}

func (b *Book) moverOf(host Host) mover {
	m := b.moving[host]
	if m == nil {
		return mover{}
	}
	l := m.lease
	s := b.scopes[host.Scope]
	return mover{
		to:           b.reserved[host],
		deadline:     l.moveDeadline(),
		retry:        l.renewsAfter(s.timers(l.Record, true)) + l.restartTime(),
		leaving:      l.isLeaving(),
		needsAddress: b.Serves(host) && !b.mayStay(s, host, l.Addr) && !b.claims[host].IsValid(),
	}
}

func (b *Book) blockerOf(addr netip.Addr) blocker {
	h := b.contested[addr]
	switch {
	case h == nil:
		return blocker{}
	case h.kind == leased:
		return blocker{kind: h.kind, mac: h.host.MAC, until: b.LeaseOf(h.host).moveDeadline()}
	default:
		return blocker{kind: h.kind, mac: h.host.MAC, until: h.until}
	}
}

func (b *Book) quarantineOf(addr netip.Addr) quarantine {
	h := b.holds[addr]
	if h == nil || h.quarantineReason() == "" {
		return quarantine{}
	}
	return quarantine{h.host.Scope, Conflict{Addr: addr, MAC: h.host.MAC, Reason: h.quarantineReason(), Until: h.until}}
}
