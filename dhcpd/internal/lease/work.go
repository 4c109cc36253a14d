package lease

import (
	"net/netip"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// Work is what the book needs done, and what it has to tell.
type Work struct {
	Probes    []Probe
	Writes    []Write
	Nudges    []Nudge
	Wake      []Host // whose waiting messages may now have an answer
	Events    []Event
	Impostors []Impostor

	Rerouted       []Host // reserved hosts for which View.Locate or View.AddressesOf may answer differently
	NeedsDataplane bool   // Vacancies or Arrivals has more to list
	NeedsSharing   bool   // TakeChanges has more
	Changed        bool   // something else that a status shows has changed
}

// TakeWork returns the work that has come up since it was last called.
func (b *Book) TakeWork() Work {
	work := b.work
	b.work = Work{}
	return work
}

// Probe asks whether any machine is using an address. Answer it with Probed.
type Probe struct {
	Scope
	Addr netip.Addr
	// Patient is set when silence would cost a machine its address.
	Patient bool
	// Expected is a machine whose answer matters even if another is quicker.
	Expected spec.MAC
	// Ignore is a machine whose answer does not count.
	Ignore spec.MAC

	asker   asker
	started Instant
}

// Answers is the outcome of a probe.
type Answers struct {
	Sent     bool     // otherwise silence proves nothing
	Expected bool     // that machine answered
	Other    spec.MAC // another that did
}

// asker is the part of the book that wants to know.
type asker interface {
	probed(b *Book, now Instant, p Probe, answers Answers)
}

// Impostor is a machine that says that it has another's address, and so may get its traffic.
type Impostor struct {
	Host
	Addr   netip.Addr
	Victim spec.MAC // zero for the gateway
}

// Write stores a record or, with Delete, removes the one in its place. Writes
// must reach the disk in order. Answer each with Stored.
type Write struct {
	Record
	Delete bool

	hold *hold
}

// Nudge is an unasked message to a host that has to move and is not renewing.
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

	// Of a move:
	From    netip.Addr
	Took    time.Duration // since it became necessary; zero if the host moved of its own accord
	Arrived bool          // Addr is where the host belongs, not an address that it borrows on the way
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

func (b *Book) report(kind EventKind, host Host, addr netip.Addr) {
	b.work.Events = append(b.work.Events, Event{Kind: kind, Host: host, Addr: addr})
}

func (b *Book) wake(host Host) { b.work.Wake = append(b.work.Wake, host) }

// wakeOwner wakes the host that addr is reserved for, which may be waiting for it.
func (b *Book) wakeOwner(addr netip.Addr) {
	if owner, reserved := b.owners[addr]; reserved {
		b.wake(owner)
	}
}

// reroute notes that a host's traffic may have to go elsewhere. Only reserved hosts have traffic that follows them.
func (b *Book) reroute(host Host) {
	if b.reserved[host].IsValid() {
		b.work.Rerouted = append(b.work.Rerouted, host)
	}
}
