// Package dhcpd serves DHCP on the private networks, and moves running hosts to
// their reserved addresses. It is not a public API.
//
// This package speaks the two protocols, and publishes a view of the hosts. It stands on four others:
//
//	internal/lease    who may hold which address
//	internal/leasedb  the lease file and its writer
//	internal/wire     sockets, filters, framing and probes
//	internal/ra       router advertisements
//
// A message takes this path. Its link's reader parses it (reader.go). The responder
// decides the answer, which is all that happens under DHCP's lock (responder.go,
// dhcp4.go, dhcp6.go), and publishes what changed (hosts.go). Then the server
// encodes the reply and sends it (reply4.go, reply6.go).
package dhcpd

import (
	"errors"
	"io/fs"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/dhcpd/internal/leasedb"
	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

// The lease book's types that callers see.
type (
	// Scope is one address family of one network.
	Scope = lease.Scope
	// Instant is a time on the lease clock. Hosts.Epoch relates it to the time of day.
	Instant = lease.Instant
	// Vacancy is an address that goes to nobody until it is Cleared.
	Vacancy = lease.Vacancy
	// Arrival is a lease that is not acknowledged until it is Cleared.
	Arrival = lease.Arrival
	// Move is why a host is not yet where it should be.
	Move = lease.Move
	// Usage is the use of a pool.
	Usage = lease.Usage
	// Conflict is a quarantined address.
	Conflict = lease.Conflict
)

// Events is how the server calls for attention. Hosts already shows what a call is about. None of them may block.
type Events struct {
	Rerouted func() // Locate, AddressesOf or Pending may answer differently
	Changed  func() // a status may read differently
	Unshared func() // TakeChanges has more

	Moved    func(took time.Duration)
	Received func(from, to netip.AddrPort) // a client's message, which has left a conntrack entry
}

// Server is the DHCP service of all networks. Its methods may be called concurrently, except where they say.
type Server struct {
	responder *responder
	links     *linkSet
	file      *leasedb.File
	writer    *leasedb.Writer

	clock      clock
	events     Events
	log        *slog.Logger
	clientLog  *clientLog
	neighbours func() []neighbour.Entry // in the kernel's cache

	isPaired, isStandby bool // only Serve uses these

	stop    chan struct{}
	running sync.WaitGroup
}

// Open loads the stored leases. The server is silent until Configure and Serve.
// expectsFile says that an agent has served from this directory, so that a missing file is a loss.
func Open(stateDir string, expectsFile bool, log *slog.Logger, events Events) *Server {
	clock := newClock(time.Now)
	file, records, loss := leasedb.Open(stateDir, clock.epoch)
	var s *Server
	s = newServer(log, events, clock, records, func(writes []lease.Write) error { return file.Commit(writes, s.records) })
	s.file = file
	s.neighbours = kernelNeighbours
	if loss != nil && (expectsFile || !errors.Is(loss, fs.ErrNotExist)) {
		log.Warn("starting without the stored leases; hosts are adopted as they renew", "error", loss)
		s.update(func(Instant) { s.responder.editHosts().fileLoss = loss })
	}
	s.writer.Add() // even an empty commit makes a file that is missing, flawed or outdated anew, and finds a read-only disk
	s.running.Go(func() { s.writer.Run(s.stop) })
	s.running.Go(s.keepTime)
	return s
}

func (s *Server) records() []lease.Record { return inspect(s.responder, (*lease.Book).Records) }

// FileName is that of the lease file in the state directory.
const FileName = leasedb.FileName

// Image returns the bytes of a lease file that holds the leases as they are now.
func (s *Server) Image() ([]byte, error) { return leasedb.Image(s.records(), s.clock.epoch()) }

// CheckFile returns why the lease file in a directory cannot be used, if it cannot.
func CheckFile(dir string) error {
	file, _, err := leasedb.Open(dir, time.Now)
	return errors.Join(err, file.Close())
}

// Revoke takes back the lease on an address.
func (s *Server) Revoke(addr netip.Addr) {
	s.update(func(now Instant) { s.responder.book.Revoke(now, addr) })
}

func newServer(log *slog.Logger, events Events, clock clock, records []lease.Record, commit func([]lease.Write) error) *Server {
	s := &Server{
		links:      &linkSet{},
		clock:      clock,
		events:     events,
		log:        log,
		clientLog:  newClientLog(),
		neighbours: func() []neighbour.Entry { return nil },
		stop:       make(chan struct{}),
	}
	s.writer = leasedb.NewWriter(commit, s.stored)
	blank := Hosts{gateway: spec.Blank(), clock: clock, links: s.links}
	s.responder = newResponder(lease.NewBook(clock.instant(), records), s.writer, blank)
	return s
}

// Close stops serving. Hosts keep their leases and their routes.
func (s *Server) Close() error {
	closeLinks(s.links.all())
	s.update(func(Instant) { s.responder.book.Flush() })
	close(s.stop)
	s.running.Wait()
	return s.file.Close()
}

// Hosts returns the latest view of the hosts. It takes no lock.
func (s *Server) Hosts() *Hosts { return s.responder.published.Load() }

// Pending is what waits for the dataplane.
type Pending struct {
	Vacancies []Vacancy
	Arrivals  []Arrival
}

// Pending returns what waits for the dataplane.
// Call it before Hosts, so that the view knows of every host that has left or taken one of the addresses.
func (s *Server) Pending() Pending {
	return inspect(s.responder, func(b *lease.Book) Pending { return Pending{b.Vacancies(), b.Arrivals()} })
}

// Cleared says that the dataplane follows such a view: nothing leads to the vacancies, and the rules cover the arrivals.
func (s *Server) Cleared(p Pending) {
	if len(p.Vacancies)+len(p.Arrivals) == 0 {
		return
	}
	s.update(func(Instant) {
		s.responder.book.Cleared(p.Vacancies)
		s.responder.book.Admitted(p.Arrivals)
	})
}

// update runs changes under the responder's lock, and then does what they gave rise to.
func (s *Server) update(changes ...func(now Instant)) {
	out := s.responder.update(s.clock, changes)
	if out.rerouted {
		s.events.Rerouted()
	}
	if out.changed {
		s.events.Changed()
	}
	if out.unshared {
		s.events.Unshared()
	}
	for _, r := range out.replies {
		if l := s.links.get(r.scope()); l != nil {
			l.send(r)
		}
	}
	for _, p := range out.probes {
		s.probe(p)
	}
	for _, e := range out.events {
		s.announce(e)
	}
	for _, warning := range out.notices {
		s.log.Warn(warning.Message, "reason", warning.Reason)
	}
}

// probe asks on the link whether an address is in use, and tells the book.
func (s *Server) probe(p lease.Probe) {
	tell := func(answers wire.Answers) {
		s.update(func(now Instant) { s.responder.book.Probed(now, p, lease.Answers(answers)) })
	}
	l := s.links.get(p.Scope)
	n := s.Hosts().gateway.Network(p.Network)
	if l == nil || n == nil || !l.carrier.Load() {
		tell(wire.Answers{})
		return
	}
	l.prober.Start(&wire.Probe{
		From: n.Addressing(p.Family).Gateway, Target: p.Addr, Patient: p.Patient, Expected: p.Expected, Ignore: p.Ignore,
		Done: func(answers wire.Answers) {
			answers.Sent = answers.Sent && l.carrier.Load() // if that went meanwhile, nobody could have answered
			tell(answers)
		},
	})
}

// stored takes the outcome of a batch from the writer.
func (s *Server) stored(writes []lease.Write, err error) {
	wasFailing := s.Hosts().storeErr != nil
	if err != nil && !wasFailing {
		s.log.Error("cannot store leases; new hosts and moves wait", "error", err)
	}
	if err == nil && wasFailing {
		s.log.Info("storing leases again")
	}
	s.update(func(now Instant) {
		s.responder.editHosts().storeErr = err
		s.responder.book.Stored(now, writes, err == nil)
	})
}

func (s *Server) keepTime() {
	defer s.responder.ticker.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-s.responder.ticker.C:
			s.tick()
		}
	}
}

func (s *Server) tick() {
	s.update(s.responder.tick)
	for _, l := range s.links.all() {
		s.advertiseIfDue(l)
	}
}
