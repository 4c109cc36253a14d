// Package pair makes two agents one gateway. keepalived elects the active, conntrackd carries the
// flows, and the agents send each other the spec and the leases. Each of these has a goroutine:
//
//	peer.go        listens to the peer's reports; service.go sends ours
//	conduct.go     changes the role, as role.go decides
//	fence.go       keeps the addresses and keepalived alive while the agent is
//	spec_sync.go   sends the spec, if this agent is ahead
//	lease_sync.go  sends the leases, if this agent is active
//	keepalived.go, conntrackd.go, watchdog.go and hook.go run the other programs
//
// They share one value, the situation. A change to it wakes them all, and each looks again.
package pair

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/internal/boltfile"
	"github.com/gwagent/gwagent/internal/store"
)

// Config is what the flags say about a pair.
type Config struct {
	Peers  []netip.Addr // one for each election path; the first also carries the state
	TLS    func() (*tls.Config, error)
	Dir    string // for the other programs' files
	OnRole string // a program, or empty
}

// FindPrograms returns what to install, if anything.
func FindPrograms() error {
	for _, p := range []program{keepalived, conntrackd} {
		if _, err := exec.LookPath(p.String()); err != nil {
			return fmt.Errorf("a pair needs %s on the PATH; install keepalived and conntrackd (conntrack-tools on RPM systems), and leave their own services off", p)
		}
	}
	return nil
}

// Check returns what is missing to run a pair.
func (c Config) Check() error {
	if err := FindPrograms(); err != nil {
		return err
	}
	if c.OnRole == "" {
		return nil
	}
	if _, err := exec.LookPath(c.OnRole); err != nil {
		return fmt.Errorf("--on-role: %w", err)
	}
	return nil
}

// Gateway is the agent, as its member sees it.
type Gateway interface {
	// FollowRole makes a pass under the role that IsStandby gives.
	FollowRole(ctx context.Context) error
	// FinishWrites returns once the writes that have begun are stored.
	FinishWrites(ctx context.Context) error
	// Receive takes the peer's records: changes to the base, or a whole state if that is nil.
	Receive(ctx context.Context, base *store.Lineage, records []boltfile.Record) error
}

// Parts are those of the agent that its member uses.
type Parts struct {
	Gateway Gateway
	Fence   *dataplane.Fence
	Leases  *dhcpd.Server
	APIPort uint16
	Version string
	Log     *slog.Logger
	Changed func() // Status may read differently
}

// Member is one agent's part in a pair. Any goroutine may use it.
type Member struct {
	Config
	Parts
	leasesChanged chan struct{}
	stopped       chan struct{}
	progress      progress

	mu      sync.Mutex
	now     situation
	changed chan struct{} // closed at the next change
	shown   shownStatus

	state  store.State       // as it is stored
	steps  []step            // that lead to it, and that the peer may lack
	kernel *dataplane.Result // of the last pass
	link   *link             // to the peer, while it is reachable
}

// link is one connection to the peer. Its context ends with it.
type link struct {
	*grpc.ClientConn
	ctx context.Context //nolint:containedctx // It is the connection's lifetime.
}

// New returns the member of an agent that has loaded its state. One that resumes was active when it stopped, and nobody has taken over.
func New(config Config, parts Parts, stored store.State, resumes bool) *Member {
	m := &Member{Config: config, Parts: parts, leasesChanged: make(chan struct{}, 1), stopped: make(chan struct{}), changed: make(chan struct{})}
	m.Progress()
	m.now.enter(standby, time.Now())
	m.now.electionSince = time.Now()
	m.now.version = parts.Version
	m.Stored(stored)
	if resumes || m.now.unfitSpec != nil {
		m.now.enter(active, time.Now())
		m.now.hasResumed = true
	}
	return m
}

// Run takes part in the pair until ctx ends. The addresses then stay as they are.
func (m *Member) Run(ctx context.Context) error {
	defer close(m.stopped)
	if err := os.RemoveAll(m.Dir); err != nil {
		return fmt.Errorf("clear the directory of keepalived and conntrackd: %w", err)
	}
	if err := os.Mkdir(m.Dir, 0o700); err != nil {
		return fmt.Errorf("make a directory for keepalived and conntrackd: %w", err)
	}
	defer os.RemoveAll(m.Dir)

	var running sync.WaitGroup
	for _, job := range []func(context.Context){
		m.watchPeer, m.conduct, m.keepAlive, m.sendSpec, m.sendLeases, m.runKeepalived, m.runConntrackd, m.runWatchdog, m.runHook, m.announce,
	} {
		running.Go(func() { job(ctx) })
	}
	running.Wait()
	return nil
}

// look returns the situation, and a channel that is closed when it changes.
func (m *Member) look() (situation, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.situationLocked(), m.changed
}

func (m *Member) situationLocked() situation {
	s := m.now
	s.time = time.Now()
	return s
}

// update changes the situation under the lock.
func (m *Member) update(change func(s *situation)) {
	m.mu.Lock()
	m.now.time = time.Now()
	change(&m.now)
	m.now.review()
	close(m.changed)
	m.changed = make(chan struct{})
	news := m.shown.update(m.now.status(m.Peers[0]))
	m.mu.Unlock()
	if news != nil {
		news.log(m.Log)
		m.Changed()
	}
}

// await returns the first situation that satisfies holds, or false if ctx ends before.
func (m *Member) await(ctx context.Context, holds func(situation) bool) (situation, bool) {
	for {
		s, changed := m.look()
		if holds(s) {
			return s, true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return s, false
		}
	}
}

// awaitWithin is await with a limit.
func (m *Member) awaitWithin(ctx context.Context, limit time.Duration, holds func(situation) bool) (situation, bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return m.await(ctx, holds)
}

// pause sleeps for d. It returns false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// IsStandby reports whether a pass is to leave the addresses off.
func (m *Member) IsStandby() bool {
	s, _ := m.look()
	return s.phase == standby || s.phase == demoting || m.Fence.State().HasLapsed
}

// Passed takes the outcome of a pass over a generation.
func (m *Member) Passed(generation uint64, kernel *dataplane.Result) {
	lacks, lacksAll := kernel.Lacks()
	m.update(func(s *situation) {
		m.kernel = kernel
		s.fence = m.Fence.State()
		s.lacks = lacks
		s.lacksAll = lacksAll
		s.lacksGeneration = generation
		s.macs = kernel.MACs()
	})
}

func newSession() string { return rand.Text() }
