// Package dhcpd serves DHCP on the private networks, and moves running hosts to
// their reserved addresses. The decisions are package lease's; this package is
// the wire, the probes and the disk. It is not a public API.
package dhcpd

import (
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	// Waking up is most of what an idle agent costs, so it ticks fast only while a host waits.
	busyTick, idleTick = 250 * time.Millisecond, time.Second
	// A message that has waited this long has been sent again, or given up on.
	maxWait = 10 * time.Second
	// nakPause lets a host finish dropping its address before it is offered the next.
	// If a lease overtakes that, systemd-networkd 252 can never use the old address again.
	nakPause = 200 * time.Millisecond
)

// Events is how the server calls for attention. None of its functions may block.
type Events struct {
	Rerouted func() // Locate or Vacancies may answer differently
	Changed  func() // a status may read differently

	Moved func(took time.Duration)
}

// Server is the DHCP service of all networks. Its methods may be called concurrently.
type Server struct {
	log     *slog.Logger
	chatter *rate.Limiter // of log lines that any client can cause
	events  Events
	clock   lease.Clock
	writer  *writer
	version atomic.Uint64
	ticker  *time.Ticker
	stop    chan struct{}
	running sync.WaitGroup

	mu        sync.Mutex
	book      *lease.Book
	config    *config
	links     map[lease.Scope]*link
	waiting   map[lease.Host]waiter
	pausing   map[lease.Host]lease.Instant // until when, after a NAK
	rivals    map[spec.Name]rival
	tickEvery time.Duration
	storeErr  error
	outbox    []func() // to run once mu is released
}

// An exchange puts one client message to the book, and queues the reply. It
// returns false if the answer has to wait.
type exchange func(now lease.Instant) (done bool)

type waiter struct {
	retry exchange
	since lease.Instant
}

// Open loads the stored leases. The server is silent until Configure and Serve.
func Open(stateDir string, log *slog.Logger, events Events) (*Server, error) {
	clock := lease.SystemClock()
	store, records, err := lease.OpenStore(stateDir, clock)
	if err != nil {
		return nil, err
	}
	if store.Damage != nil {
		log.Warn("starting without the stored leases; hosts are adopted as they renew", "error", store.Damage)
	}
	s := newServer(log, events, clock, store, records)
	s.running.Go(func() { s.writer.run(s.stop, s.stored) })
	s.running.Go(s.keepTime)
	return s, nil
}

func newServer(log *slog.Logger, events Events, clock lease.Clock, store *lease.Store, records []lease.Record) *Server {
	return &Server{
		log: log, chatter: rate.NewLimiter(20, 200), events: events, clock: clock,
		writer: newWriter(store), stop: make(chan struct{}), ticker: time.NewTicker(idleTick), tickEvery: idleTick,
		book: lease.NewBook(clock.Now(), records), config: &config{},
		links: map[lease.Scope]*link{}, waiting: map[lease.Host]waiter{}, rivals: map[spec.Name]rival{},
		pausing: map[lease.Host]lease.Instant{},
	}
}

// Close stops serving. Hosts keep their leases and their routes.
func (s *Server) Close() error {
	closeAll(slices.Collect(maps.Values(s.links)))
	s.update(func(lease.Instant) { s.book.Flush() })
	close(s.stop)
	s.running.Wait()
	return s.writer.store.Close()
}

// Configure puts a gateway's networks and reservations in force. Only one
// goroutine may call it, or Pin, at a time.
func (s *Server) Configure(g *spec.Gateway, pins Pins) {
	if g.SameButForForwards(s.config.gateway) {
		c, touched := s.config.withForwardsOf(g)
		s.update(func(now lease.Instant) {
			s.config = c
			for _, addr := range touched {
				s.book.Withhold(now, addr, c.withheld[addr] > 0)
			}
		})
		return
	}
	c := newConfig(g, pins)
	plans := c.plans()
	s.update(func(now lease.Instant) {
		s.config = c
		s.version.Add(1)
		s.book.Configure(now, plans)
		for host := range s.waiting {
			s.wake(now, host)
		}
		s.book.Tick(now)
	})
}

// Locate returns where traffic for a reservation's host should go, if anywhere.
func (s *Server) Locate(r *spec.Reservation, family spec.Family) netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.book.Locate(hostOf(r, family))
}

// Version changes whenever Locate may answer differently.
func (s *Server) Version() uint64 { return s.version.Load() }

// Vacancies lists the addresses that go to nobody until they are Cleared.
func (s *Server) Vacancies() []lease.Vacancy {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.book.Vacancies()
}

// Cleared frees vacancies that no translation leads to any more.
func (s *Server) Cleared(vacancies []lease.Vacancy) {
	if len(vacancies) > 0 {
		s.update(func(lease.Instant) { s.book.Cleared(vacancies) })
	}
}

// update changes the book, and then does the work that this gave rise to.
// Nothing under the lock waits for the disk or the network.
func (s *Server) update(change func(now lease.Instant)) {
	s.mu.Lock()
	now := s.clock.Now()
	change(now)
	for s.dispatch(now, s.book.TakeWork()) {
		continue
	}
	s.pace()
	outbox := s.outbox
	s.outbox = nil
	s.mu.Unlock()

	for _, send := range outbox {
		send()
	}
}

// dispatch reports whether the book may have more work.
func (s *Server) dispatch(now lease.Instant, work lease.Work) bool {
	s.writer.add(work.Writes)
	for _, p := range work.Probes {
		s.startProbe(now, p)
	}
	for _, n := range work.Nudges {
		s.nudge(n)
	}
	for _, host := range work.Wake {
		s.wake(now, host)
	}
	for _, e := range work.Events {
		s.logEvent(e)
		s.timeMove(now, e)
	}
	if work.Rerouted {
		s.version.Add(1)
	}
	if work.Rerouted || work.Vacated {
		s.events.Rerouted()
	}
	if work.Changed {
		s.events.Changed()
	}
	return len(work.Probes)+len(work.Wake) > 0
}

// handle runs an exchange now or, if it has to wait, in place of the host's earlier one.
func (s *Server) handle(host lease.Host, x exchange) {
	s.update(func(now lease.Instant) {
		if delete(s.waiting, host); !x(now) {
			s.waiting[host] = waiter{x, now}
		}
	})
}

func (s *Server) wake(now lease.Instant, host lease.Host) {
	if w, ok := s.waiting[host]; ok && w.retry(now) {
		delete(s.waiting, host)
	}
}

func (s *Server) pause(host lease.Host) {
	if s.book.LeaseOf(host) != nil {
		s.pausing[host] = s.clock.Now().Add(nakPause)
	}
}

func (s *Server) startProbe(now lease.Instant, p lease.Probe) {
	l, n := s.links[p.Scope], s.config.networks[p.Network]
	if l == nil || n == nil || !l.Carrier {
		s.book.Probed(now, p, spec.MAC{}, false)
		return
	}
	s.outbox = append(s.outbox, func() {
		l.prober.start(n.Addressing(p.Family).Gateway, p, func(answer spec.MAC, sent bool) {
			s.update(func(now lease.Instant) { s.book.Probed(now, p, answer, sent && l.Carrier) })
		})
	})
}

func (s *Server) stored(writes []lease.Write, err error) {
	s.update(func(now lease.Instant) {
		if failing := err != nil; failing && s.storeErr == nil {
			s.log.Error("cannot store leases; new hosts and moves wait", "error", err)
		} else if !failing && s.storeErr != nil {
			s.log.Info("storing leases again")
		}
		s.storeErr = err
		s.book.Stored(now, writes, err == nil)
	})
}

func (s *Server) pace() {
	every := idleTick
	if s.book.Moving()+len(s.pausing) > 0 {
		every = busyTick
	}
	if every != s.tickEvery {
		s.tickEvery = every
		s.ticker.Reset(every)
	}
}

func (s *Server) keepTime() {
	defer s.ticker.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-s.ticker.C:
			s.update(s.tick)
		}
	}
}

func (s *Server) tick(now lease.Instant) {
	s.book.Tick(now)
	for _, l := range s.links {
		s.advertise(now, l)
	}
	for host, until := range s.pausing {
		if now >= until {
			delete(s.pausing, host)
			s.wake(now, host)
		}
	}
	for host, w := range s.waiting {
		if now > w.since.Add(maxWait) {
			delete(s.waiting, host)
		}
	}
	for network, r := range s.rivals {
		if now > r.seen.Add(rivalMemory) {
			delete(s.rivals, network)
			s.events.Changed()
		}
	}
}

func (s *Server) logEvent(e lease.Event) {
	if e.Kind != lease.Moved && e.Kind != lease.Reclaimed && !s.chatter.Allow() {
		return
	}
	attrs := []any{"network", e.Network, "mac", e.MAC, "ip", e.Addr}
	if e.Kind == lease.Moved {
		attrs = append(attrs, "from", e.From, "took", e.Took.Round(time.Millisecond))
	}
	if r := s.config.reservationOf(e.Host); r != nil {
		attrs = append(attrs, "reservation", r.Name)
	}
	s.outbox = append(s.outbox, func() { s.log.Info(string(e.Kind), attrs...) })
}
