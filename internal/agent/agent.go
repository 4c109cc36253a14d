// Package agent is the daemon's core: the writes, the one loop that puts them in
// force, and the snapshot that every reader uses. It carries "who holds which
// address" from dhcpd to the dataplane and to DNS, which know nothing of each other.
package agent

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/internal/dnsd"
	"github.com/gwagent/gwagent/internal/flowlog"
	"github.com/gwagent/gwagent/internal/pair"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/status"
	"github.com/gwagent/gwagent/internal/store"
)

// Config is what an agent is started with.
type Config struct {
	StateDir string
	Version  string
	APIPort  uint16 // of the TCP listener, which no forward may shadow; 0 if there is none
	OwnTable bool   // let no other program change or flush the table
	Log      *slog.Logger
	FlowLog  io.WriteCloser
	Pair     pair.Config // without peers, the agent stands alone
	Timings  Timings
	// Heartbeat is called, from any goroutine, while the loop is idle or gets on with a pass. It stops when the loop is stuck.
	Heartbeat func()
}

// Timings hears how long things took. Its methods may not block.
type Timings interface {
	PassTook(time.Duration)
	MoveTook(time.Duration)
}

// Agent runs one gateway. Its exported methods may be called concurrently.
type Agent struct {
	Config
	dhcp     *dhcpd.Server
	dns      *dnsd.Server
	meter    dataplane.Meter
	recorder *recorder
	member   *pair.Member
	walks    chan struct{} // a semaphore for the callers that dump conntrack
	closers  []func() error

	// DHCP and DNS each have their own, so that a flood of queries delays no renewal.
	dhcpFlows, dnsFlows dataplane.Reaper

	current atomic.Pointer[status.Snapshot]
	changed broadcast // the status may read differently
	feed    feed

	// writeTurn is a lock that can be waited for in a select. Only its holder uses the store.
	writeTurn    chan struct{}
	store        *store.Store
	storeProblem atomic.Pointer[problem.Problem] // why writes are refused
	storeFailed  chan struct{}
	receiving    atomic.Pointer[chan struct{}] // closed once the peer's last state is in force

	jobs         chan func() // for the loop to run
	wake         chan struct{}
	tableChanged chan struct{} // by another program
	stopped      chan struct{}

	// Only the loop uses these.
	kernel  *dataplane.Dataplane
	links   *dataplane.LinkEvents
	retry   backoff
	journal journal
}

// Open loads the stored state and, if that holds a spec, makes the first pass.
func Open(config Config) (*Agent, error) {
	a := &Agent{
		Config:       config,
		writeTurn:    make(chan struct{}, 1),
		storeFailed:  make(chan struct{}, 1),
		walks:        make(chan struct{}, maxWalks),
		jobs:         make(chan func()),
		wake:         make(chan struct{}, 1),
		tableChanged: make(chan struct{}, 1),
		stopped:      make(chan struct{}),
		journal:      journal{log: config.Log},
	}
	stored, err := a.openParts()
	if err != nil {
		return nil, errors.Join(err, a.Close())
	}

	if len(a.Pair.Peers) > 0 {
		a.joinPair(stored)
	}
	// A standby leaves an unconfirmed write alone, since it may have been confirmed at the active.
	if stored.Unconfirmed && !a.isStandby() {
		a.kernel.ExpectAnotherSpec()
		stored, err = a.undoAtStart(stored)
		if err != nil {
			return nil, errors.Join(err, a.Close())
		}
	}
	a.current.Store(&status.Snapshot{State: stored, AgentVersion: a.Version})
	if stored.Lost {
		a.Log.Error("the stored spec is missing; leaving the kernel as it is until one is applied")
	}
	if stored.Gateway != nil {
		a.putInForce(stored, spec.Whole(stored.Gateway))
		if a.recorder.isOn.Load() {
			a.recorder.log.Lose(flowlog.NotRunning, 0)
		}
		return a, nil
	}
	if stored.Unreadable != nil {
		a.Log.Error("leaving the kernel as it is until a spec is applied", "error", stored.Unreadable)
	}
	return a, nil
}

func (a *Agent) openParts() (stored store.State, err error) {
	unlock, err := lock(a.StateDir)
	if err != nil {
		return stored, err
	}
	a.closers = append(a.closers, unlock)

	a.store, stored = store.Open(a.StateDir)
	a.noteStoreHealth(a.store.Mend(stored))
	a.closers = append(a.closers, a.closeStore)

	a.kernel, err = dataplane.Open(dataplane.Config{StateDir: a.StateDir, APIPort: a.APIPort, OwnTable: a.OwnTable, Peers: a.Pair.Peers, Progress: a.progress})
	if err != nil {
		return stored, err
	}
	a.closers = append(a.closers, a.kernel.Close, infallible(a.meter.Close))

	a.links, err = dataplane.SubscribeLinks()
	if err != nil {
		return stored, err
	}
	a.closers = append(a.closers, infallible(a.links.Close))

	// The first release made its lease file only with the first lease. Later ones make it at the start.
	expectsLeases := stored.Gateway != nil && (!stored.Outdated || a.kernel.LastRunByLaterRelease())
	a.dhcp = dhcpd.Open(a.StateDir, expectsLeases, a.Log, dhcpd.Events{
		Rerouted: a.reconcileSoon, Changed: a.changed.send, Moved: a.Timings.MoveTook, Received: a.reapDHCPFlow,
		Unshared: func() { a.member.LeasesChanged() },
	})
	a.dns = dnsd.New(a.Log, &a.dnsFlows)
	a.closers = append(a.closers, infallible(a.dhcpFlows.Close), infallible(a.dnsFlows.Close), a.dhcp.Close, infallible(a.dns.Close))

	a.recorder = &recorder{log: flowlog.New(a.FlowLog, a.changed.send), view: a.hostsView, changed: a.changed.send, drops: dropLedger{meter: &a.meter}}
	a.closers = append(a.closers, infallible(a.recorder.close))
	return stored, nil
}

func infallible(f func()) func() error {
	return func() error {
		f()
		return nil
	}
}

// Close releases everything, once Run has returned. The rules stay in force.
func (a *Agent) Close() error {
	var errs []error
	for _, closePart := range slices.Backward(a.closers) {
		errs = append(errs, closePart())
	}
	return errors.Join(errs...)
}

// Cleanup undoes what an agent with this state has done to the kernel. It keeps the spec and the leases.
func Cleanup(stateDir string, force bool) error {
	unlock, err := lock(stateDir)
	if err != nil {
		return err
	}
	kernel, err := dataplane.Open(dataplane.Config{StateDir: stateDir, Progress: func() {}})
	if err != nil {
		return errors.Join(err, unlock())
	}
	err = kernel.Cleanup(force)
	if errors.Is(err, dataplane.ErrNoLedger) {
		err = fmt.Errorf("%s: %w\nGive the agent's --state-dir. --force removes the table alone, and leaves forwarding on", stateDir, err)
	}
	return errors.Join(err, kernel.Close(), unlock())
}
