package lease

import "net/netip"

// A lease that is taken back makes its host move, like one that a write has put outside the pool.

// Revoke takes back the lease on addr, if there is one.
func (b *Book) Revoke(now Instant, addr netip.Addr) {
	l := b.LeaseAt(addr)
	if l == nil || l.Revoked {
		return
	}
	revoked := l.Record
	revoked.Revoked = true
	l = b.amend(l, revoked)
	b.save(l)
	b.reviewMove(now, l)
	b.work.Changed = true
}

// isRevoked is false for a host's reserved address: a later reservation wins.
func (b *Book) isRevoked(host Host, addr netip.Addr) bool {
	l := b.LeaseOf(host)
	return l != nil && l.Revoked && l.Addr == addr && addr != b.reserved[host]
}

// probeRevoked checks, if that is due, whether the host of a lease that is taken back is still there.
func (b *Book) probeRevoked(now Instant, l *Lease) {
	h := b.holds[l.Addr]
	due := !h.probing && now >= h.promised && now >= h.heard.Add(blockerProbeGap)
	if due && b.isRevoked(l.Host, l.Addr) && b.servedScope(l.Host) != nil {
		b.startProbe(now, l.Scope, l.Addr, h)
	}
}
