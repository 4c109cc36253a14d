package lease

import (
	"encoding/binary"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

// LeaseOf returns the host's lease, or nil. It belongs to the book.
func (b *Book) LeaseOf(host Host) *Lease { return b.leases[host] }

// LeaseAt returns the lease on addr, or nil. It belongs to the book.
func (b *Book) LeaseAt(addr netip.Addr) *Lease {
	if h := b.holds[addr]; h != nil && h.kind == leased {
		return b.leases[h.host]
	}
	return nil
}

// Leases yields every lease, in no order. They belong to the book.
func (b *Book) Leases() iter.Seq[*Lease] { return maps.Values(b.leases) }

// Moving returns how many hosts have to move.
func (b *Book) Moving() int { return len(b.moving) }

// Taken reports whether some machine has addr, or is about to.
func (b *Book) Taken(addr netip.Addr) bool {
	h := b.holds[addr]
	return h != nil && h.kind != vacant
}

// Usage is the use of a scope's pool.
type Usage struct {
	Size, Used int
	Exhausted  bool // a host has been turned away, and nothing has been freed since
	Conflicts  []Conflict
}

// Conflict is an address that rests because something else is using it.
type Conflict struct {
	Addr     netip.Addr
	MAC      spec.MAC
	Declined bool // by that MAC; otherwise it answered a probe
	Until    Instant
}

// Usages returns the use of every pool.
func (b *Book) Usages() map[Scope]*Usage {
	usages := make(map[Scope]*Usage, len(b.scopes))
	for id, s := range b.scopes {
		usages[id] = &Usage{Size: s.size, Used: s.used, Exhausted: s.full || s.holds >= maxHolds || s.claims >= maxClaims}
	}
	for addr, h := range b.resting {
		if u := usages[h.host.Scope]; u != nil {
			u.Conflicts = append(u.Conflicts, Conflict{addr, h.host.MAC, h.kind == declined, h.until})
		}
	}
	for _, u := range usages {
		slices.SortFunc(u.Conflicts, func(a, b Conflict) int { return a.Addr.Compare(b.Addr) })
	}
	return usages
}

func (s *scope) poolSize() int {
	low := func(addr netip.Addr) int {
		bytes := addr.As16()
		return int(binary.BigEndian.Uint32(bytes[12:]))
	}
	kept := map[netip.Addr]bool{s.Gateway: true}
	maps.Copy(kept, s.Withheld)
	for addr := range s.owners {
		kept[addr] = true
	}
	size := low(s.Pool.To()) - low(s.Pool.From()) + 1
	for addr := range kept {
		if s.Pool.Contains(addr) {
			size--
		}
	}
	return size
}

// name is a host name within a network. The first host to use one keeps it.
type name struct {
	network spec.Name
	label   string
}

// Named returns the host that goes by the given name.
func (b *Book) Named(network spec.Name, label string) (spec.MAC, bool) {
	mac, ok := b.names[name{network, label}]
	return mac, ok
}

func (b *Book) takeName(l *Lease) {
	if _, taken := b.Named(l.Network, l.Hostname); !taken && l.Hostname != "" {
		b.names[name{l.Network, l.Hostname}] = l.MAC
	}
}

func (b *Book) dropName(l *Lease) {
	for _, family := range []spec.Family{spec.IPv4, spec.IPv6} {
		if other := b.leases[Host{Scope{l.Network, family}, l.MAC}]; other != nil && other != l && other.Hostname == l.Hostname {
			return
		}
	}
	if mac, _ := b.Named(l.Network, l.Hostname); mac == l.MAC {
		delete(b.names, name{l.Network, l.Hostname})
	}
}
