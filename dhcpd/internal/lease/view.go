package lease

import (
	"cmp"
	"encoding/binary"
	"iter"
	"net/netip"
	"time"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/sorted"
	"github.com/gwagent/gwagent/internal/spec"
)

// View is the book at one moment. Any number of goroutines may read it.
type View struct {
	scopes      sorted.Map[Scope, *scope] // copies
	byAddr      sorted.Map[netip.Addr, *Lease]
	byHost      sorted.Map[hostKey, *Lease]
	names       sorted.Map[hostname, spec.MAC]
	movers      sorted.Map[Host, mover]
	strays      sorted.Map[Host, stray]
	blockers    sorted.Map[netip.Addr, blocker]
	quarantined sorted.Map[netip.Addr, quarantine]
	lingering   sorted.Map[hostAddress, netip.Addr]

	storeFailing bool
}

// hostKey is a Host that compares fast, since each message looks its sender up several times.
type hostKey struct {
	macAndFamily uint64
	network      spec.Name
}

func keyOf(h Host) hostKey {
	var packed [8]byte
	copy(packed[:], h.MAC[:])
	packed[len(h.MAC)] = byte(h.Family)
	return hostKey{binary.BigEndian.Uint64(packed[:]), h.Network}
}

func (k hostKey) Compare(other hostKey) int {
	if k.macAndFamily != other.macAndFamily {
		return cmp.Compare(k.macAndFamily, other.macAndFamily)
	}
	return k.network.Compare(other.network)
}

// hostname is a host's name within a network.
type hostname struct {
	network spec.Name
	label   string
}

func (n hostname) Compare(other hostname) int {
	if n.label != other.label {
		return cmp.Compare(n.label, other.label)
	}
	return cmp.Compare(n.network, other.network)
}

// mover is a host that has to move.
type mover struct {
	to       netip.Addr    // its reserved address, if it has one
	deadline Instant       // if nothing is in its way
	retry    time.Duration // from one renewal until it has moved at the next
	leaving  bool          // it has been told

	// It may not stay where it is, and nothing is set aside for it. So unless
	// its reserved address is free, it needs one from the pool.
	needsAddress bool
}

// stray is a reserved host without a lease that is seen only at other addresses.
type stray struct{ at, to netip.Addr }

// blocker is what keeps a reserved address from its owner.
type blocker struct {
	kind  holdKind
	mac   spec.MAC
	until Instant // when it should be out of the way
}

type quarantine struct {
	scope Scope
	Conflict
}

// Binding is a lease as a view shows it. Its two times are the latest, even in
// an older view, so that a routine renewal has nothing to publish.
type Binding struct {
	Host
	Addr     netip.Addr
	Hostname string // as the host asked for it; another may have it

	Since, Expires Instant
	Renewed        Instant // zero if it has not been acknowledged in this process
}

func bindingOf(l *Lease) (Binding, bool) {
	if l == nil {
		return Binding{}, false
	}
	return Binding{Host: l.Host, Addr: l.Addr, Hostname: l.Hostname, Since: l.Since, Expires: l.expires.get(), Renewed: l.renewed.get()}, true
}

// LeaseOf returns the host's lease, if it has one.
func (v *View) LeaseOf(host Host) (Binding, bool) { return bindingOf(v.byHost.Get(keyOf(host))) }

// LeaseAt returns the lease on addr, if there is one.
func (v *View) LeaseAt(addr netip.Addr) (Binding, bool) {
	return bindingOf(v.byAddr.Get(addr))
}

// LeasesFrom yields the leases in address order, starting at first.
func (v *View) LeasesFrom(first netip.Addr) iter.Seq[Binding] {
	return func(yield func(Binding) bool) {
		for _, l := range v.byAddr.From(first) {
			if binding, _ := bindingOf(l); !yield(binding) {
				return
			}
		}
	}
}

// Named returns the host that has taken the given name.
func (v *View) Named(network spec.Name, label string) (spec.MAC, bool) {
	return v.names.Lookup(hostname{network, label})
}

// Locate returns where traffic for a host should go: the address that it holds
// or, failing that, its reserved one, unless another machine has that.
func (v *View) Locate(host Host, reserved netip.Addr) netip.Addr {
	s := v.scopes.Get(host.Scope)
	if l, ok := v.LeaseOf(host); ok && s != nil && s.Usable(l.Addr) {
		return l.Addr
	}
	if _, blocked := v.blockers.Lookup(reserved); blocked {
		return netip.Addr{}
	}
	return reserved
}

// Blocker returns the other machine that is on a reserved address, if one is known.
func (v *View) Blocker(reserved netip.Addr) spec.MAC {
	b := v.blockers.Get(reserved)
	if b.kind == declined {
		return spec.MAC{} // that MAC found the address in use, and did not say by whom
	}
	return b.mac
}

// Moving reports whether any host has to move.
func (v *View) Moving() bool { return v.movers.Len() > 0 }

// Movers yields the hosts that have to move, also those that have no lease to be moved by.
func (v *View) Movers() iter.Seq[Host] {
	return func(yield func(Host) bool) {
		for host := range v.movers.All() {
			if !yield(host) {
				return
			}
		}
		for host := range v.strays.All() {
			if !yield(host) {
				return
			}
		}
	}
}

// Move is why a host is not yet where it should be.
type Move struct {
	From     netip.Addr
	To       netip.Addr // its reserved address, if it has one
	Reason   problem.Reason
	Deadline Instant // an estimate; zero if there is none
	Blocker  spec.MAC
}

// MoveOf returns the host's pending move, or nil.
func (v *View) MoveOf(now Instant, host Host) *Move {
	if s, strays := v.strays.Lookup(host); strays {
		return &Move{From: s.at, To: s.to, Reason: problem.HostElsewhere, Blocker: v.Blocker(s.to)}
	}
	m, moving := v.movers.Lookup(host)
	if !moving {
		return nil
	}
	reason, deadline := v.awaited(now, v.scopes.Get(host.Scope), m)
	l, _ := v.LeaseOf(host)
	return &Move{From: l.Addr, To: m.to, Reason: reason, Deadline: deadline, Blocker: v.Blocker(m.to)}
}

// awaited returns what a move waits for, and when it should be over.
func (v *View) awaited(now Instant, s *scope, m mover) (problem.Reason, Instant) {
	b, blocked := v.blockers.Lookup(m.to)
	needsPool := m.needsAddress && (blocked || !m.to.IsValid())
	switch {
	case !s.Enabled:
		return problem.DHCPDisabled, 0
	case v.storeFailing:
		return problem.LeaseStoreFailing, 0
	case needsPool && s.poolFull:
		return problem.PoolExhausted, 0
	case blocked && b.kind == declined:
		return problem.AddressDeclined, b.until.Add(shortRenew + renewSlack)
	case blocked && b.kind == occupied:
		return problem.AddressInUse, 0
	case blocked:
		return problem.AddressHeld, max(b.until, m.deadline).Add(m.retry)
	case now > m.deadline:
		return problem.MoveOverdue, m.deadline
	case m.leaving:
		return problem.AwaitingRequest, m.deadline
	default:
		return problem.AwaitingRenewal, m.deadline
	}
}

// Backlog counts the hosts that have yet to move.
type Backlog struct {
	Moving  int
	Overdue int // of those
}

// Backlogs returns the backlog of every scope.
func (v *View) Backlogs(now Instant) map[Scope]*Backlog {
	backlogs := make(map[Scope]*Backlog, v.scopes.Len())
	for id := range v.scopes.All() {
		backlogs[id] = &Backlog{}
	}
	for host, m := range v.movers.All() {
		backlogs[host.Scope].Moving++
		if reason, _ := v.awaited(now, v.scopes.Get(host.Scope), m); reason == problem.MoveOverdue {
			backlogs[host.Scope].Overdue++
		}
	}
	return backlogs
}

// Usage is the use of a scope's pool.
type Usage struct {
	Size, Used int
	Held       int        // the addresses that hosts have, in the pool or outside it; an offer does not count
	Exhausted  bool       // a host has been turned away, and nothing has been freed since
	Conflicts  []Conflict // in address order
}

// Conflict is an address that is quarantined, because something else is using it.
type Conflict struct {
	Addr   netip.Addr
	MAC    spec.MAC // that declined it, or that answered a probe
	Reason problem.Reason
	Until  Instant
}

// Usages returns the use of every pool.
func (v *View) Usages() map[Scope]*Usage {
	usages := make(map[Scope]*Usage, v.scopes.Len())
	for id, s := range v.scopes.All() {
		usages[id] = &Usage{Size: s.poolSize, Used: s.poolUsed, Held: s.holds - s.claims, Exhausted: s.poolFull || s.atLimit()}
	}
	for q := range v.quarantined.Values() {
		if u := usages[q.scope]; u != nil {
			u.Conflicts = append(u.Conflicts, q.Conflict)
		}
	}
	return usages
}
