// Package lease decides who may hold which address, for IPv4 and IPv6 alike.
//
// A Book does no I/O and reads no clock. What needs the outside world, a probe
// or a write to disk, it hands back as Work; the client concerned gets Wait,
// and its message is put to the book again once the book wakes it.
//
// One rule gives all of its safety: an address has at most one hold, and passes
// from one host to another only through a vacancy, which ends when the
// dataplane has forgotten the last holder.
//
// It is not a public API.
package lease

import (
	"net/netip"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// Instant is a time on the agent's monotonic clock. The wall clock, which can
// step, has no say in when a lease ends.
type Instant time.Duration

// Add returns the instant d after t.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(d) }

// Scope is one family of one network.
type Scope struct {
	Network spec.Name // in lower case
	Family  spec.Family
}

// Host is a machine in a scope. It is its MAC, whatever client id it sends.
type Host struct {
	Scope
	MAC spec.MAC
}

// Client is what a host says about itself.
type Client struct {
	Hostname string // one clean DNS label, or empty
	XID      uint32 // of its latest request

	// Server is the IPv4 address that it knows the server by, which renumbering leaves behind.
	Server [4]byte

	// IgnoresT1 marks a client that renews at half its lease, whatever it is told.
	IgnoresT1 bool
	// Nonce authenticates a FORCERENEW. It is zero unless the client accepts one.
	Nonce [16]byte
}

// Record is the part of a lease that outlasts the process.
//
// It has no expiry: after a restart, no clock can be trusted to say how long the
// agent was down. A restored lease runs for its whole Term, which is as long as
// any promise made before. So a routine renewal has nothing to write.
type Record struct {
	Host
	Client
	Addr  netip.Addr
	Since Instant
	Term  time.Duration // the longest time that may be granted

	// Serial orders records: a crash in the middle of a move leaves two for one host.
	Serial uint64
}

// Lease is an address that a host holds.
type Lease struct {
	Record
	Renewed Instant // zero if it has not been in this process
	Expires Instant

	renewAt Instant // when the host should next be heard from
	phase   phase
	move    progress
}

// phase is how far the last exchange with a lease's host went.
type phase uint8

const (
	bound       phase = iota
	selected          // bound, but the ACK may have been lost
	told              // to leave
	discovering       // has given the address up, as far as we know
)

// A hold keeps an address from everybody but its host.
type hold struct {
	kind  holdKind
	host  Host
	until Instant // when it lapses, unless it is a lease or a vacancy

	promised Instant // until when an offer of it must be honoured
	heard    Instant // when its host last showed a sign of life
	probing  bool
	storing  bool
	lingers  bool // a vacancy whose last host may not have heard that it has to leave
	fenced   bool // a claim that leaves a vacancy, because its reservation has gone
	departed bool // a vacancy that a host has left
}

type holdKind uint8

const (
	claimed  holdKind = iota // set aside for a host that has not yet taken it
	leased                   // bound to its host
	declined                 // its host found it in use
	occupied                 // its host answered a probe without having a lease
	vacant                   // the dataplane may still lead to its last host
)

const (
	offerTime        = 30 * time.Second
	restTime         = 5 * time.Minute // of a declined or occupied address
	vacancyWait      = 2 * time.Second // after which a client is not kept waiting for one
	probeEvery       = 2 * time.Second // between probes of a machine on somebody else's reservation
	lingerProbeEvery = 500 * time.Millisecond
	hurriedRenew     = 5 * time.Second
	hurriedLease     = time.Minute // udhcpc renews no sooner than 30 s, however short the lease

	// Bounds on what clients can make the book remember.
	maxHolds    = 1 << 17 // in a scope
	maxClaims   = 1 << 13 // in a scope
	maxDeclines = 4       // by one host
	maxFormer   = 1 << 16
)

// Work is what the book needs done, and what it has to tell.
type Work struct {
	Probes []Probe
	Writes []Write
	Nudges []Nudge
	Wake   []Host // whose waiting messages can now be answered
	Events []Event

	Rerouted bool // Locate may answer differently
	Vacated  bool // Vacancies may
	Changed  bool // something else that a status shows has changed
}

// Probe asks whether any machine is using an address. Answer it with Probed.
type Probe struct {
	Scope
	Addr netip.Addr
	// Patient is set when silence would cost a machine its address.
	Patient bool
	// Ignore is a machine whose answer says nothing of the holder.
	Ignore spec.MAC

	hold    *hold
	started Instant
}

// Write stores a record or, with Delete, removes the one at its address. Writes
// must reach the disk in order. Answer each with Stored.
type Write struct {
	Record
	Delete bool

	hold *hold
}

// Nudge prods a host that has to move and is not asking.
type Nudge struct {
	Record
	// Overdue calls for a NAK of the host's last request; otherwise, a FORCERENEW.
	Overdue bool
}

// Event is a change worth logging.
type Event struct {
	Kind EventKind
	Host
	Addr netip.Addr

	From netip.Addr    // of a move
	Took time.Duration // of a move, since it became necessary
}

// EventKind says what happened, in words fit for a log.
type EventKind string

// The events.
const (
	Granted   EventKind = "lease granted"
	Moved     EventKind = "host moved"
	Released  EventKind = "lease released"
	Expired   EventKind = "lease expired"
	Reclaimed EventKind = "lease reclaimed from a silent host"
	Declined  EventKind = "address declined"
	Occupied  EventKind = "address in use without a lease"
)
