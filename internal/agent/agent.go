// Package agent is the daemon's core: the stored spec, the one loop that
// reconciles it, and the status. It carries "who holds which address" from
// dhcpd to the dataplane and to DNS, which know nothing of each other.
package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/internal/dnsd"
)

// Config is what an agent is started with.
type Config struct {
	StateDir string
	Version  string
	APIPort  uint16 // of the TCP listener, which no forward may shadow; 0 if there is none
	Log      *slog.Logger
	Timings  Timings
	// Heartbeat is called several times a second by the loop itself, so it stops when the loop is stuck.
	Heartbeat func()
}

// Agent runs one gateway. Its exported methods may be called concurrently.
type Agent struct {
	Config
	dhcp    *dhcpd.Server
	writes  chan func()
	wake    chan struct{}
	stopped chan struct{}
	inForce chan struct{}
	current atomic.Pointer[snapshot]
	changed broadcast
	meter   dataplane.Meter
	closers []func() error

	// Only the loop uses these.
	store     *store
	kernel    *dataplane.Dataplane
	links     *dataplane.LinkEvents
	dns       *dnsd.Server
	failures  int // of the latest passes, in a row
	lastNoted map[string]bool
}

// Open loads the stored state and, if that holds a spec, puts it in force.
func Open(config Config) (_ *Agent, err error) {
	a := &Agent{
		Config: config, writes: make(chan func()), wake: make(chan struct{}, 1),
		stopped: make(chan struct{}), inForce: make(chan struct{}),
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, a.Close())
		}
	}()

	lock, err := lockStateDir(a.StateDir)
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, lock.Close)
	var stored state
	if a.store, stored, err = openStore(a.StateDir); err != nil {
		return nil, err
	}
	a.closers = append(a.closers, a.store.file.Close)
	if a.kernel, err = dataplane.Open(a.StateDir, a.APIPort); err != nil {
		return nil, err
	}
	a.closers = append(a.closers, a.kernel.Close)
	if a.links, err = dataplane.SubscribeLinks(); err != nil {
		return nil, err
	}
	a.closers = append(a.closers, func() error { a.links.Close(); return nil })
	events := dhcpd.Events{Rerouted: a.reconcileSoon, Changed: a.changed.send, Moved: a.Timings.MoveTook}
	if a.dhcp, err = dhcpd.Open(a.StateDir, a.Log, events); err != nil {
		return nil, err
	}
	a.dns = dnsd.New(a.Log)
	a.closers = append(a.closers, a.dhcp.Close, func() error { a.dns.Close(); a.meter.Close(); return nil })

	a.start(stored)
	return a, nil
}

func (a *Agent) start(stored state) {
	a.current.Store(&snapshot{state: stored})
	if stored.gateway != nil {
		a.dhcp.Configure(stored.gateway, stored.pins)
		a.reconcile(stored)
		return
	}
	if stored.unreadable != nil {
		a.Log.Error("leaving the kernel as it is until a spec is applied", "error", stored.unreadable)
	}
	close(a.inForce)
}

// InForce is closed once the stored spec has been put in force, or at once if there is none.
func (a *Agent) InForce() <-chan struct{} { return a.inForce }

// Close releases everything, once Run has returned. The rules stay in force.
func (a *Agent) Close() error {
	var errs []error
	for i := len(a.closers) - 1; i >= 0; i-- {
		errs = append(errs, a.closers[i]())
	}
	return errors.Join(errs...)
}

// Cleanup undoes what an agent with this state has done to the kernel. It keeps the spec and the leases.
func Cleanup(stateDir string, force bool) error {
	lock, err := lockStateDir(stateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	kernel, err := dataplane.Open(stateDir, 0)
	if err != nil {
		return err
	}
	err = kernel.Cleanup(force)
	if errors.Is(err, dataplane.ErrNoLedger) {
		err = fmt.Errorf("%s: %w\nGive the agent's --state-dir. --force removes the table alone, and leaves forwarding on", stateDir, err)
	}
	return errors.Join(err, kernel.Close())
}

func lockStateDir(dir string) (*os.File, error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("open the state directory: %w", err)
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("an agent is running with the state in %s; stop it first", dir), lock.Close())
	}
	return lock, nil
}

// broadcast wakes any number of waiters, and never waits for them.
type broadcast struct {
	mu   sync.Mutex
	next chan struct{}
}

func (b *broadcast) wait() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

func (b *broadcast) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}
