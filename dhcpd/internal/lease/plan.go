package lease

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/gwagent/gwagent/internal/spec"
)

// Plan is what a network's settings say about one scope.
type Plan struct {
	Scope
	Hosts   netipx.IPRange // every address that a host could have
	Gateway netip.Addr
	Pool    netipx.IPRange
	Timers  spec.Timers

	Enabled bool // DHCP is served
	Dynamic bool // also to hosts without a reservation
	Probe   bool // an address is probed before it is offered
}

// Usable reports whether a host on addr could reach the gateway.
func (p *Plan) Usable(addr netip.Addr) bool { return p.Hosts.Contains(addr) && addr != p.Gateway }

// inPool reports whether addr is one of the pool's. The pool's range may span the gateway's own address.
func (p *Plan) inPool(addr netip.Addr) bool { return p.Pool.Contains(addr) && addr != p.Gateway }

// poolCapacity counts the addresses for which inPool holds. No pool has more than 2^24.
func (p *Plan) poolCapacity() int {
	first, last := p.Pool.From().As16(), p.Pool.To().As16()
	n := int(binary.BigEndian.Uint32(last[12:])-binary.BigEndian.Uint32(first[12:])) + 1
	if p.Pool.Contains(p.Gateway) {
		n--
	}
	return n
}

// scope is a plan, and the state of its pool.
type scope struct {
	Plan

	cursor   netip.Addr // where the search for a free address resumes
	poolSize int        // its dynamic addresses
	poolUsed int        // those of them that have a hold
	poolFull bool       // the last search failed, and nothing has been freed since
	holds    int
	claims   int
}

// atLimit reports whether the scope remembers as much as strangers may make it.
func (s *scope) atLimit() bool { return s.holds >= maxHolds || s.claims >= maxClaims }

// scopeOf returns the scope in which a host could have addr, or nil.
func (b *Book) scopeOf(addr netip.Addr) *scope {
	i, _ := slices.BinarySearchFunc(b.byAddress, addr, func(s *scope, addr netip.Addr) int { return s.Hosts.To().Compare(addr) })
	if i < len(b.byAddress) && b.byAddress[i].Hosts.Contains(addr) {
		return b.byAddress[i]
	}
	return nil
}

// servedScope returns the host's scope, or nil if DHCP is not served there.
func (b *Book) servedScope(host Host) *scope {
	if s := b.scopes[host.Scope]; s != nil && s.Enabled && !b.follows {
		return s
	}
	return nil
}

// isDynamic reports whether addr may be given to any host of the scope.
func (b *Book) isDynamic(s *scope, addr netip.Addr) bool {
	_, reserved := b.owners[addr]
	return s.inPool(addr) && !reserved && !b.withheld[addr]
}

// Serves reports whether the host may be given an address at all.
func (b *Book) Serves(host Host) bool {
	s := b.servedScope(host)
	return s != nil && (s.Dynamic || b.reserved[host].IsValid())
}

// mayStay reports whether a host may keep addr while it has nowhere better to go.
func (b *Book) mayStay(s *scope, host Host, addr netip.Addr) bool {
	if b.isRevoked(host, addr) {
		return false
	}
	if owner, reserved := b.owners[addr]; reserved {
		return owner == host
	}
	if b.reserved[host].IsValid() {
		return s.Usable(addr) // so that it moves only once, when its own address is free
	}
	return s.Dynamic && s.inPool(addr)
}

// belongsAt reports whether addr is where the host should end up.
func (b *Book) belongsAt(s *scope, host Host, addr netip.Addr) bool {
	if target, reserved := b.reserved[host]; reserved {
		return addr == target
	}
	return b.mayStay(s, host, addr)
}
