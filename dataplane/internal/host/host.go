// Package host reads and changes the gateway's own network stack, outside
// nftables: links, addresses, routes, neighbours, sysctls and listening sockets.
// It compares before it writes, and records in a ledger what it will have to undo.
package host

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/internal/problem"
)

// Config is what a Host is opened with.
type Config struct {
	StateDir string
	APIPort  uint16 // the TCP port that the agent's API listens on, or 0
	IsPaired bool

	// Progress is called now and then during long work.
	Progress func()
	// WhileSaving is called now and then while the disk keeps the caller waiting. It may not use the Host.
	WhileSaving func()
}

// Host is the network stack of one namespace. One goroutine may use it at a time.
type Host struct {
	progress  func()
	rtnl      *netlink.Handle
	ledger    *ledger
	announcer *announcer
	changes   *changeFlag
	fence     *Fence

	machine   *plan.Machine // as last read
	hasRules  bool          // for routing, as last read
	refused   map[plan.Address]bool
	routed    map[plan.Route]bool // the agent's routes, as they were last read back
	sysctls   sysctls
	tables    tableWatch
	listeners listenerWatch
	routers   routerWatch
	drift     []string
}

// Open takes over whatever an earlier agent left, and changes nothing.
func Open(config Config) (*Host, error) {
	h := &Host{progress: config.Progress, machine: plan.NewMachine(nil, nil), refused: map[plan.Address]bool{}}
	var err error
	h.ledger, err = openLedger(config.StateDir, config.WhileSaving)
	if err != nil {
		return nil, err
	}
	h.rtnl, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("dial rtnetlink: %w", err), h.ledger.close())
	}
	h.announcer, err = newAnnouncer()
	if err != nil {
		h.rtnl.Close()
		return nil, errors.Join(err, h.ledger.close())
	}
	h.changes, err = newChangeFlag()
	if err != nil {
		h.rtnl.Close()
		h.announcer.close()
		return nil, errors.Join(err, h.ledger.close())
	}
	h.fence, err = newFence(config.IsPaired)
	if err != nil {
		h.rtnl.Close()
		h.announcer.close()
		h.changes.close()
		return nil, errors.Join(err, h.ledger.close())
	}
	h.sysctls = resumeSysctls(h.ledger.Originals)
	h.listeners = watchListeners(config.APIPort)
	return h, nil
}

// Close leaves everything in force.
func (h *Host) Close() error {
	h.rtnl.Close()
	h.announcer.close()
	h.changes.close()
	h.fence.rtnl.Close()
	h.routers.cache.Close()
	return h.ledger.close()
}

// Installed reports whether an agent has put a spec in force since the machine
// started. From then on, what differs from the spec is drift and not a first load.
func (h *Host) Installed() bool { return h.sysctls.installed }

// RulesetVersion returns the version of the ruleset that an agent last put in force.
func (h *Host) RulesetVersion() int { return max(h.ledger.Ruleset, 1) }

// SetRulesetVersion records the version of the ruleset that is now in force.
func (h *Host) SetRulesetVersion(version int) { h.ledger.setRuleset(version) }

// SaveLedger stores what has been done since it was last stored.
func (h *Host) SaveLedger() { h.ledger.save() }

// Touched reports whether something that sends no event has changed: a sysctl, a table's limit,
// whether a router answers, or the listeners since they were as given. It is cheap enough to poll.
func (h *Host) Touched(listeners []plan.Listener) bool {
	return h.listeners.differFrom(listeners) || h.sysctlsTouched() || h.tables.changed() || h.routers.changed() || h.ledger.saveErr != nil
}

// TakeDrift returns the outside changes that have been undone since it was last called.
func (h *Host) TakeDrift() []string {
	drift := h.drift
	h.drift = nil
	return drift
}

func (h *Host) noteDrift(format string, args ...any) {
	h.drift = append(h.drift, problem.Text(format, args...))
}

// LedgerWarnings says what is wrong with the ledger's file.
func (h *Host) LedgerWarnings() []*problem.Problem { return h.ledger.warnings() }

// HadLedger reports whether an agent has ever made a pass with this state directory, as of the start.
func (h *Host) HadLedger() bool { return h.ledger.existed }

// LedgerHadVersion reports whether that agent recorded the version of its ruleset, as the first release did not.
func (h *Host) LedgerHadVersion() bool { return h.ledger.hadVersion }

// LedgerIsMissing makes LedgerWarnings report that the file should have been there.
func (h *Host) LedgerIsMissing() { h.ledger.damage = errors.New(ledgerFile + " is missing") }
