package dhcpd

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/dhcpd/internal/leasedb"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	// Waking up is most of what an idle agent costs, so it ticks fast only while a host is moving.
	busyTick, idleTick = 250 * time.Millisecond, time.Second
	// A request that has waited this long has been sent again, or given up on.
	maxWait = 10 * time.Second
	// nakPause lets a host finish dropping its address before it is offered the next.
	// If a lease overtakes that, systemd-networkd 252 can never use the old address again.
	nakPause = 200 * time.Millisecond
)

// responder decides the answers to clients. Its lock is the one that every client
// waits for, so nothing under it touches the disk, the network or the log.
type responder struct {
	published atomic.Pointer[Hosts]
	peer      atomic.Pointer[[]spec.MAC]
	writer    *leasedb.Writer
	ticker    *time.Ticker

	mu        sync.Mutex
	book      *lease.Book
	networks  map[spec.Name]*network // by key
	waiting   map[lease.Host]waiter
	paused    map[lease.Host]Instant // until when, after a NAK
	noticed   map[noticeKey]noticeTimes
	tickEvery time.Duration

	lastDeparture Instant

	// The results of the update that is under way.
	nextHosts *Hosts // nil unless it differs from the published view
	outbox    outbox
}

// request is a client's message in either protocol.
type request interface {
	// admit runs under the responder's lock, and reports whether the message is for us and its sender may speak for its host.
	admit(r *responder, now Instant) bool
	// isDirect reports whether its host has sent it itself.
	isDirect() bool
	// answer runs under the responder's lock. The reply is nil if there is none. With
	// wait, answer is called again when the book wakes the host.
	answer(r *responder, now Instant) (_ reply, wait bool)
}

// reply is an answer that has been decided. It is encoded and sent once the lock is released.
type reply interface {
	scope() Scope
	frames() []frame
}

type waiter struct {
	request
	since Instant
}

// outbox is what an update leaves for the server to do.
type outbox struct {
	replies  []reply
	probes   []lease.Probe
	events   []lease.Event
	notices  []*problem.Problem // that are new
	rerouted bool
	changed  bool
	unshared bool
}

func newResponder(book *lease.Book, writer *leasedb.Writer, hosts Hosts) *responder {
	r := &responder{
		writer:    writer,
		ticker:    time.NewTicker(idleTick),
		book:      book,
		waiting:   map[lease.Host]waiter{},
		paused:    map[lease.Host]Instant{},
		noticed:   map[noticeKey]noticeTimes{},
		tickEvery: idleTick,
	}
	hosts.leases = book.Publish()
	r.published.Store(&hosts)
	return r
}

// inspect asks the book a question that changes nothing.
func inspect[T any](r *responder, question func(*lease.Book) T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return question(r.book)
}

// update runs changes under the lock. It publishes the hosts before it returns
// the replies, so no client learns of an address before DNS and the dataplane can.
func (r *responder) update(clock clock, changes []func(now Instant)) outbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := clock.instant()
	for _, change := range changes {
		change(now)
		r.takeWork(now)
	}
	r.publish()
	r.setPace()
	out := r.outbox
	r.outbox = outbox{}
	return out
}

// takeWork passes the book's work on. A request that it wakes may give rise to more.
func (r *responder) takeWork(now Instant) {
	for {
		work := r.book.TakeWork()
		if len(work.Writes) > 0 {
			r.writer.Add(work.Writes...) // under the lock, so that they stay in order
		}
		for _, n := range work.Nudges {
			r.nudge(now, n)
		}
		for _, impostor := range work.Impostors {
			r.noticeImpostor(now, impostor)
		}
		for _, e := range work.Events {
			r.noteDeparture(now, e)
		}
		if len(work.Rerouted) > 0 {
			r.editHosts().noteRerouted(work.Rerouted)
		}
		r.outbox.probes = append(r.outbox.probes, work.Probes...)
		r.outbox.events = append(r.outbox.events, work.Events...)
		r.outbox.rerouted = r.outbox.rerouted || work.NeedsDataplane || len(work.Rerouted) > 0
		r.outbox.changed = r.outbox.changed || work.Changed
		r.outbox.unshared = r.outbox.unshared || work.NeedsSharing

		if len(work.Wake) == 0 {
			return
		}
		for _, host := range work.Wake {
			r.wake(now, host)
		}
	}
}

// editHosts returns the view that this update will publish.
func (r *responder) editHosts() *Hosts {
	if r.nextHosts == nil {
		r.nextHosts = new(*r.published.Load())
	}
	return r.nextHosts
}

func (r *responder) latestHosts() *Hosts { return cmp.Or(r.nextHosts, r.published.Load()) }

func (r *responder) publish() {
	if leases := r.book.Publish(); leases != r.published.Load().leases {
		r.editHosts().leases = leases
	}
	if r.nextHosts != nil {
		r.nextHosts.version++
		r.published.Store(r.nextHosts)
		r.nextHosts = nil
	}
}

// receive answers a request or, if it has to wait, keeps it in place of the host's earlier one.
func (r *responder) receive(now Instant, host lease.Host, req request) {
	admitted := req.admit(r, now)
	if admitted {
		r.waiting[host] = waiter{req, now}
		r.wake(now, host)
	}
}

// wake tries to answer the host's waiting request, if it has one.
func (r *responder) wake(now Instant, host lease.Host) {
	w, ok := r.waiting[host]
	if !ok {
		return
	}
	if r.ignores(host) {
		delete(r.waiting, host)
		r.noteRefusal(now, host, problem.Ignored)
		return
	}
	reply, wait := w.answer(r, now)
	if w.isDirect() {
		r.book.NoteDirect(host)
	}
	if !wait {
		delete(r.waiting, host)
	}
	if reason := r.book.WhyNoAddress(host); reason != "" {
		r.noteRefusal(now, host, reason)
	}
	if reply != nil {
		r.outbox.replies = append(r.outbox.replies, reply)
	}
}

func (r *responder) ignores(host lease.Host) bool {
	n := r.networks[host.Network]
	return n != nil && n.DHCP.Ignores(host.MAC)
}

// pauseAfterNAK holds back the next offer to a host that has an address to drop.
func (r *responder) pauseAfterNAK(now Instant, host lease.Host) {
	if r.book.LeaseOf(host) != nil {
		r.paused[host] = now.Add(nakPause)
	}
}

func (r *responder) tick(now Instant) {
	r.book.Tick(now)
	for host, until := range r.paused {
		if now >= until {
			delete(r.paused, host)
			r.wake(now, host)
		}
	}
	for host, w := range r.waiting {
		if now > w.since.Add(maxWait) {
			delete(r.waiting, host)
		}
	}
	r.expireNotices(now)
}

func (r *responder) setPace() {
	every := idleTick
	if r.book.Moving() || len(r.paused) > 0 {
		every = busyTick
	}
	if every != r.tickEvery {
		r.tickEvery = every
		r.ticker.Reset(every)
	}
}
