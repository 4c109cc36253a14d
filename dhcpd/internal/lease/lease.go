// Package lease decides who may hold which address, for IPv4 and IPv6 alike.
//
// A Book does no I/O and reads no clock. What needs the outside world, a probe
// or a write to disk, it hands back as Work; the client concerned gets Wait,
// and its message is put to the book again once the book wakes it. Other
// goroutines read a View, which the book publishes and never changes.
//
// One rule gives all of its safety: an address has at most one hold, and passes
// from one host to another only through a vacancy, which ends when the
// dataplane has forgotten the last holder.
//
//	free -> claimed -> leased -----------------> vacant -> free
//	           |          |                        ^
//	           +----------+-> declined, occupied --+
package lease

import (
	"cmp"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// Instant is a time on the agent's monotonic clock. The wall clock, which can
// step, has no say in when a lease ends. Zero means "never".
type Instant time.Duration

// Add returns the instant d after t.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(d) }

// Sub returns the time from earlier to t.
func (t Instant) Sub(earlier Instant) time.Duration { return time.Duration(t - earlier) }

// Scope is one address family of one network.
type Scope struct {
	Network spec.Name // in lower case
	Family  spec.Family
}

// Compare orders scopes by network, then by family.
func (s Scope) Compare(other Scope) int {
	return cmp.Or(cmp.Compare(s.Network, other.Network), cmp.Compare(s.Family, other.Family))
}

// Host is a machine in a scope. It is known by its MAC, whatever client id it sends.
type Host struct {
	Scope
	MAC spec.MAC
}

// Compare orders hosts by MAC, then by scope.
func (h Host) Compare(other Host) int {
	if order := h.MAC.Compare(other.MAC); order != 0 {
		return order
	}
	return h.Scope.Compare(other.Scope)
}

// In returns the same machine in the other address family, or in this one.
func (h Host) In(family spec.Family) Host { return Host{Scope{h.Network, family}, h.MAC} }

// Nonce is the key that authenticates a FORCERENEW (RFC 6704).
type Nonce [16]byte

// IsZero reports whether there is no key.
func (n Nonce) IsZero() bool { return n == Nonce{} }

// Client is what a host says about itself.
type Client struct {
	Hostname string // one clean DNS label, or empty
	XID      uint32 // the transaction id of its latest request

	// Server is the DHCPv4 server id that it knows. After the gateway's address changes, that is the old one.
	Server [4]byte

	// IgnoresT1 marks a client that renews at half its lease, whatever it is told.
	IgnoresT1 bool
	// Direct is set once it has spoken from its own MAC, and not through a relay.
	Direct bool
	// Nonce is zero unless the client accepts a FORCERENEW.
	Nonce Nonce
}

// renewsAfter returns how long the client waits before it renews a lease with these timers.
func (c Client) renewsAfter(t spec.Timers) time.Duration {
	if c.IgnoresT1 {
		return t.Lease / 2
	}
	return t.Renew
}

// Record is the part of a lease that is stored.
//
// It has no expiry: after a restart, no clock can be trusted to say how long the
// agent was down. A restored lease runs for its whole Term, which is as long as
// any promise made before. So a routine renewal has nothing to write.
//
// It has the host's name only if the host owns that. A record without
// an address says only that a reserved host has been heard directly.
type Record struct {
	Host
	Client
	Addr  netip.Addr
	Since Instant       // when the host took the address
	Term  time.Duration // the longest lease time that may be granted

	// Revoked is set once an operator has taken the lease back. It lasts until the host has left.
	Revoked bool

	// Serial orders records: a crash in the middle of a move leaves two for one host.
	Serial uint64
}

// Lease is an address that a host holds.
//
// Views share it with the book, since a copy of each would nearly double the memory that
// leases take. So what a Binding shows is either atomic, or changed only by Book.amend.
type Lease struct {
	Record
	renewed sharedInstant // zero if it has not been acknowledged in this process
	expires sharedInstant

	renewAt    Instant // when the host should next be heard from
	phase      phase
	nameStored bool // its record on disk has the name
}

// extend never shortens the lease. An earlier, longer promise stands, because the host may not hear the later one.
func (l *Lease) extend(until Instant) { l.expires.set(max(until, l.expires.get())) }

// sharedInstant is a time that the book changes while views read it.
type sharedInstant struct{ value atomic.Int64 }

func (s *sharedInstant) get() Instant  { return Instant(s.value.Load()) }
func (s *sharedInstant) set(t Instant) { s.value.Store(int64(t)) }

// phase is how far the last exchange with a lease's host went.
type phase uint8

const (
	bound       phase = iota
	selected          // it took up an offer, but the ACK may have been lost
	refused           // it was sent a NAK, and should leave the address
	discovering       // it looks for an address, so it has probably left this one
)

// isLeaving reports whether the host has been told to leave its address, or has begun to.
func (l *Lease) isLeaving() bool { return l.phase == refused || l.phase == discovering }

const (
	offerTime      = 30 * time.Second // for which an offer is honoured
	quarantineTime = 5 * time.Minute  // of a declined or occupied address
	vacancyWait    = 2 * time.Second  // the longest that a client is kept waiting for a vacancy to clear

	// The timers of a host that has to move, or is likely to.
	shortRenew = 5 * time.Second
	shortLease = time.Minute // udhcpc renews no sooner than 30 s, however short the lease

	// Bounds on what clients can make the book remember.
	maxHolds      = 1 << 17 // in a scope
	maxClaims     = 1 << 13 // in a scope
	maxDeclines   = 4       // by one host
	maxDepartures = 4       // by one host, that the dataplane has yet to clear
	maxFormer     = 1 << 16
)
