package lease

import (
	"net/netip"

	"go4.org/netipx"

	"github.com/gwagent/gwagent/internal/spec"
)

// Plan is what the spec says about one scope.
type Plan struct {
	Scope
	Hosts   netipx.IPRange // every address that a host could have
	Gateway netip.Addr
	Pool    netipx.IPRange
	Timers  spec.Timers

	Enabled, Dynamic, Probe bool

	Reserved map[spec.MAC]netip.Addr
	// Withheld addresses belong to machines that the spec names by address.
	// None is handed out, but a host that already has one keeps it.
	Withheld map[netip.Addr]bool
}

// Usable reports whether a host on addr could reach the gateway.
func (p *Plan) Usable(addr netip.Addr) bool { return p.Hosts.Contains(addr) && addr != p.Gateway }

// scope is a plan, and what the book derives from it.
type scope struct {
	Plan
	owners map[netip.Addr]spec.MAC // Reserved, inverted

	cursor        netip.Addr // where the search for a free address resumes
	size, used    int        // of the pool
	holds, claims int
	full          bool // the last search failed, and nothing has been freed since
}

func newScope(plan Plan) *scope {
	s := &scope{Plan: plan, owners: make(map[netip.Addr]spec.MAC, len(plan.Reserved)), cursor: plan.Pool.From()}
	for mac, addr := range plan.Reserved {
		s.owners[addr] = mac
	}
	s.size = s.poolSize()
	return s
}

// dynamic reports whether addr may be given to any host.
func (s *scope) dynamic(addr netip.Addr) bool {
	_, reserved := s.owners[addr]
	return s.Pool.Contains(addr) && addr != s.Gateway && !reserved && !s.Withheld[addr]
}

// serves reports whether the host may have an address at all.
func (s *scope) serves(mac spec.MAC) bool { return s.Dynamic || s.Reserved[mac].IsValid() }

// mayStay reports whether a host may keep addr while it has nowhere better to go.
func (s *scope) mayStay(mac spec.MAC, addr netip.Addr) bool {
	if owner, reserved := s.owners[addr]; reserved {
		return owner == mac
	}
	if s.Reserved[mac].IsValid() {
		return s.Usable(addr) // it moves once, when its own address is free
	}
	return s.Dynamic && s.Usable(addr) && s.Pool.Contains(addr)
}

// settled reports whether addr is where the host should end up.
func (s *scope) settled(mac spec.MAC, addr netip.Addr) bool {
	if target, reserved := s.Reserved[mac]; reserved {
		return addr == target
	}
	return s.mayStay(mac, addr)
}

// contested reports whether h keeps a reservation from its owner.
func (s *scope) contested(addr netip.Addr, h *hold) bool {
	owner, reserved := s.owners[addr]
	return reserved && h != nil && (h.kind != vacant || h.lingers) && (h.kind == declined || h.host != Host{s.Scope, owner})
}
