// Package dataplane makes the kernel match a gateway: links, addresses,
// sysctls, the nftables table and the live flows. It compares before it writes
// and reads back after, so a pass over a gateway that is right writes nothing.
// It is not a public API.
package dataplane

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/conntrack"
	"github.com/gwagent/gwagent/dataplane/internal/nft"
	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

const listenerInterval = 2 * time.Second

// Dataplane is the kernel of one network namespace. One goroutine may use it at a time.
type Dataplane struct {
	apiPort   uint16
	rtnl      *netlink.Handle
	table     nft.Table
	flows     conntrack.Table
	ledger    *ledger
	announcer *announcer

	// What the last pass saw and left.
	last          *Report
	machine       *machine
	settings      []setting
	listeners     listenerWatch
	listenersRead time.Time
	flowsJudgedBy *ruleset.Policy
	flowsStale    bool
	cutByRoutes   *routes // those by which flows were judged, while some are cut

	installed bool // in this boot, so a difference is drift and not a first load
	resumed   bool // from an earlier process, whose settings' values we do not know
}

// Open takes over whatever an earlier agent left in the kernel, and changes
// nothing. apiPort is the TCP port that no forward may shadow, or 0.
func Open(stateDir string, apiPort uint16) (*Dataplane, error) {
	d := &Dataplane{apiPort: apiPort, machine: &machine{}, flowsStale: true}
	var err error
	if d.ledger, err = openLedger(stateDir); err != nil {
		return nil, err
	}
	if d.rtnl, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return nil, errors.Join(fmt.Errorf("dial rtnetlink: %w", err), d.ledger.file.Close())
	}
	if d.announcer, err = newAnnouncer(); err != nil {
		d.rtnl.Close()
		return nil, errors.Join(err, d.ledger.file.Close())
	}
	d.settings = slices.Clone(d.ledger.Originals)
	d.installed = len(d.settings) > 0
	d.resumed = d.installed
	for range 2 { // whatever listens at the start counts at once
		d.listeners.see(d.readListeners())
	}
	return d, nil
}

// Close leaves everything in force.
func (d *Dataplane) Close() error {
	d.rtnl.Close()
	d.table.Close()
	d.flows.Close()
	d.announcer.close()
	return d.ledger.file.Close()
}

func (d *Dataplane) resolve(g *spec.Gateway, hosts Hosts, listeners []listener, earlier *Report) *Report {
	return resolver{gateway: g, seen: d.machine, added: d.ledger.Addresses, listeners: listeners, hosts: hosts, earlier: earlier}.resolve()
}

// Check returns the conflicts with the machine that going from current (which
// may be nil) to next would cause. One that is there already blocks no write.
func (d *Dataplane) Check(current, next *spec.Gateway, hosts Hosts) (spec.Violations, error) {
	if err := d.lookAgain(); err != nil {
		return nil, err
	}
	listeners, _ := d.readListeners() // if they cannot be read, a warning says so
	d.listeners.forget(listeners)

	if next.SameButForForwards(current) {
		s := spec.SpliceOf(current.Forwards, next.Forwards)
		before, after := *current, *next
		before.Forwards, after.Forwards = current.Forwards[s.Start:s.OldEnd], next.Forwards[s.Start:s.NextEnd]
		current, next = &before, &after
	}
	conflicts := d.resolve(next, hosts, listeners, nil).conflicts()
	if len(conflicts) == 0 || current == nil {
		return conflicts, nil
	}
	known := map[spec.Violation]bool{}
	for _, v := range d.resolve(current, hosts, listeners, nil).conflicts() {
		known[v] = true
	}
	return slices.DeleteFunc(conflicts, func(v spec.Violation) bool { return known[v] }), nil
}

// Touched reports whether something that sends no event has changed since the
// last pass: a table, a sysctl or a listener. It is cheap enough to poll.
func (d *Dataplane) Touched() bool {
	if time.Since(d.listenersRead) >= listenerInterval {
		d.listenersRead = time.Now()
		d.listeners.see(d.readListeners())
	}
	listenersChanged := !slices.Equal(d.listeners.steady, d.last.forwards.listeners)
	return listenersChanged || d.table.Touched() || d.settingsTouched() || d.ledger.err != nil
}

func (d *Dataplane) warnings(r *Report) []*Problem {
	found := d.ledger.warnings()
	for _, c := range d.table.Foreign().DropPolicies {
		found = append(found, foreignDrop(c))
	}
	links := []Link{r.Uplink.Link}
	for _, n := range r.Networks {
		links = append(links, n.Link)
	}
	for _, link := range links {
		if link.Up && !link.Carrier {
			found = append(found, warning(NoCarrier, "%s has no carrier", link.Name))
		}
	}
	for _, n := range r.policy.Networks {
		if n.IPv6 != nil && !n.IPv6.Routed && !r.policy.Primary6.IsValid() {
			found = append(found, warning(NoIPv6Uplink, "hosts of network %s cannot go out over IPv6: the uplink has no IPv6 address", n.Name))
		}
	}
	if d.listeners.err != nil {
		found = append(found, warning(ListenersUnknown, "a forward may shadow a service on the gateway: %v", d.listeners.err))
	}
	return found
}

func foreignDrop(c nft.DropPolicy) *Problem {
	return warning(ForeignDropPolicy, "chain %q of table %q has policy drop at the %s hook; it can drop what the agent accepts",
		c.Chain, c.Family+" "+c.Table, c.Hook)
}

// ErrNoLedger means that there is a table, but no record of the sysctls and addresses that go with it.
var ErrNoLedger = errors.New("the agent's table is in force, but this state directory has no record of its sysctls and addresses")

// Cleanup undoes the agent's work, in the order that keeps the gateway closed:
// the sysctls, then its addresses, then its table. Removing the table alone
// would leave an open router, so that takes force.
func (d *Dataplane) Cleanup(force bool) error {
	exists, err := d.table.Exists()
	if err != nil {
		return err
	}
	if exists && !d.installed && !force {
		return ErrNoLedger
	}
	defer d.ledger.save()
	p := &pass{Dataplane: d}
	if err := p.lookAgain(); err != nil {
		return err
	}
	if err := p.restoreSettings([]setting{promoteSecondaries}); err != nil {
		return err
	}
	if err := p.removeAddresses(func(address) bool { return false }); err != nil {
		return err
	}
	return errors.Join(d.table.Remove(), p.restoreSettings(nil))
}
