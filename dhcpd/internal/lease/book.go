package lease

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

// Book holds the leases of every network. One goroutine may use it at a time.
type Book struct {
	// What the spec says.
	scopes    map[Scope]*scope
	byAddress []*scope // the same, sorted by their addresses
	reserved  map[Host]netip.Addr
	owners    map[netip.Addr]Host // reserved, inverted
	withheld  map[netip.Addr]bool
	followed  map[Host]int // by how many rules

	// What the hosts have done. Their leases and names are in the draft.
	holds  map[netip.Addr]*hold
	claims map[Host]netip.Addr // each host's latest
	former map[Host]endedLease
	direct map[Host]bool // the reserved hosts that have been heard directly, which outlasts their leases

	// What ARP and neighbour discovery have shown.
	sightings map[Host][]netip.Addr // of hosts without a lease, the oldest first
	rechecks  map[Host]Instant      // when to ask a reserved one where it is
	inquiries map[rivalry]Instant   // until when another is needless

	// Indexes of the above, so that nothing routine has to look at every lease.
	moving     map[Host]*move
	contested  map[netip.Addr]*hold // the holds that keep a reserved address from its owner
	vacancies  map[netip.Addr]*hold
	arrivals   map[netip.Addr]*hold
	declines   map[Host]int
	departures map[Host]int
	expiries   expiryQueue
	taken      addressSet // reserved, withheld, or held by more than a vacancy

	follows  bool                // it is the mirror of another book
	unshared map[netip.Addr]bool // what a mirror of this one lacks; nil if there is none

	serial uint64
	work   Work
	draft  draft
}

// NewBook returns a book that holds the given leases and has no plans.
func NewBook(now Instant, records []Record) *Book {
	b := &Book{
		reserved:   map[Host]netip.Addr{},
		owners:     map[netip.Addr]Host{},
		withheld:   map[netip.Addr]bool{},
		followed:   map[Host]int{},
		arrivals:   map[netip.Addr]*hold{},
		holds:      map[netip.Addr]*hold{},
		claims:     map[Host]netip.Addr{},
		former:     map[Host]endedLease{},
		moving:     map[Host]*move{},
		contested:  map[netip.Addr]*hold{},
		vacancies:  map[netip.Addr]*hold{},
		declines:   map[Host]int{},
		departures: map[Host]int{},
		direct:     map[Host]bool{},
		sightings:  map[Host][]netip.Addr{},
		rechecks:   map[Host]Instant{},
		inquiries:  map[rivalry]Instant{},
	}
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.Serial, b.Serial) })
	for _, r := range records {
		if !r.Addr.IsValid() {
			b.direct[r.Host] = true
			continue
		}
		r.Since = min(r.Since, now) // the wall clock may have been set back
		b.serial = r.Serial
		b.bind(now, r, now.Add(r.Term))
	}
	b.work = Work{}
	return b
}

// LeaseOf returns the host's lease, or nil. It belongs to the book.
func (b *Book) LeaseOf(host Host) *Lease { return b.draft.byHost.Get(keyOf(host)) }

// LeaseAt returns the lease on addr, or nil. It belongs to the book.
func (b *Book) LeaseAt(addr netip.Addr) *Lease { return b.draft.byAddr.Get(addr) }

// Owner returns the host that addr is reserved for.
func (b *Book) Owner(addr netip.Addr) (Host, bool) {
	owner, reserved := b.owners[addr]
	return owner, reserved
}

// Held reports whether some machine has addr, or is about to.
func (b *Book) Held(addr netip.Addr) bool {
	h := b.holds[addr]
	return h != nil && h.kind != vacant
}

// HighestSpare returns the highest address, up to limit, that is neither held, reserved nor withheld.
func (b *Book) HighestSpare(limit netip.Addr) netip.Addr { return b.taken.gapAtOrBelow(limit) }

// bind makes a stored record its host's lease, in place of any earlier one.
func (b *Book) bind(now Instant, r Record, expires Instant) {
	l := &Lease{Record: r, renewAt: now.Add(r.Term), nameStored: r.Hostname != ""}
	l.extend(expires)
	event := Event{Kind: Granted, Host: r.Host, Addr: r.Addr}
	moveBegan := now
	if old := b.LeaseOf(r.Host); old != nil {
		event.Kind = Moved
		event.From = old.Addr
		if m := b.moving[r.Host]; m != nil {
			event.Took = now.Sub(m.began)
			moveBegan = m.began
		}
		b.end(now, old)
		if r.Family == spec.IPv6 {
			// A DHCPv4 client drops one address before it asks for the next. A DHCPv6
			// client does so on our reply, which may be lost, so only a probe can tell.
			b.doubtDeparture(now, old.Addr)
		}
	}
	b.dropClaim(r.Host, r.Addr)
	delete(b.former, r.Host)
	delete(b.sightings, r.Host)
	b.list(l)
	b.setHold(r.Addr, &hold{kind: leased, host: r.Host, heard: now})
	if b.isFollowed(r.Host) {
		b.awaitDataplane(l)
	}
	b.reviewMove(moveBegan, l) // if this address is only borrowed, the same move goes on
	b.estimateRenewal(now, l)

	event.Arrived = b.moving[r.Host] == nil
	b.work.Events = append(b.work.Events, event)
	// A host that takes its own reserved address is where its traffic went all along.
	if r.Addr != b.reserved[r.Host] {
		b.reroute(r.Host)
	}
}

// end takes a lease away. Its record stays on disk until its vacancy is cleared.
func (b *Book) end(now Instant, l *Lease) {
	b.unlist(l)
	left := departure(now, l.Host)
	left.ended = l
	// A withheld address goes to nobody next, and its flows may be those of a host that was set up on it by hand.
	left.departed = !b.withheld[l.Addr] || b.owners[l.Addr] != Host{}
	b.setHold(l.Addr, left)
	if b.isFollowed(l.Host) && l.Addr != b.reserved[l.Host] {
		b.doubtDeparture(now, l.Addr)
	}
	b.reroute(l.Host)
	if len(b.former) >= maxFormer {
		clear(b.former)
	}
	b.former[l.Host] = endedLease{l.Addr, now}
}

// endedLease is where a host was, and until when.
type endedLease struct {
	addr netip.Addr
	at   Instant
}

// amend returns a lease that takes the place of old, with another record for the same address. Earlier views keep the old one.
func (b *Book) amend(old *Lease, r Record) *Lease {
	l := &Lease{Record: r, renewAt: old.renewAt, phase: old.phase, nameStored: old.nameStored}
	l.renewed.set(old.renewed.get())
	l.expires.set(old.expires.get())
	m := b.moving[old.Host]
	b.unlist(old)
	b.list(l)
	if m != nil {
		m.lease = l
		b.moving[l.Host] = m
	}
	return l
}

// list enters a lease under its host, its address and its name.
func (b *Book) list(l *Lease) {
	b.draft.show(l)
	b.takeName(l)
	b.noteChange(l.Addr)
}

func (b *Book) unlist(l *Lease) {
	delete(b.moving, l.Host)
	b.draft.hide(l)
	b.draft.touchHost(l.Host)
	b.dropName(l)
	b.noteChange(l.Addr)
}
