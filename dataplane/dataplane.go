// Package dataplane makes the kernel match a gateway: links, addresses,
// sysctls, the nftables table and the live flows. It compares before it writes
// and reads back after, so a pass over a gateway that is right writes nothing.
// It is not a public API.
//
// The decisions are made by the pure packages plan and ruleset, and by the judge
// in flows. This package only puts their results in force, in a safe order.
package dataplane

import (
	"context"
	"errors"
	"net/netip"

	"github.com/gwagent/gwagent/dataplane/internal/conntrack"
	"github.com/gwagent/gwagent/dataplane/internal/flows"
	"github.com/gwagent/gwagent/dataplane/internal/host"
	"github.com/gwagent/gwagent/dataplane/internal/nft"
	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

type (
	// Hosts is where the reserved hosts are, at one moment.
	Hosts = plan.Hosts
	// Rerouted names the reservations whose hosts may have moved since the last pass.
	Rerouted = plan.Rerouted
	// LinkEvents is a subscription to changes of links, addresses and routes.
	LinkEvents = host.LinkEvents
	// Reaper deletes the conntrack entries that the agent's own servers have finished with.
	Reaper = conntrack.Reaper
)

// SubscribeLinks starts to collect events. Call it before the first pass, so that none is missed.
func SubscribeLinks() (*LinkEvents, error) { return host.SubscribeLinks() }

// Config is what a Dataplane is opened with.
type Config struct {
	StateDir string
	APIPort  uint16       // the TCP port that no forward may shadow, or 0
	OwnTable bool         // let no other program change or flush the table, where the kernel can
	Peers    []netip.Addr // the other gateway of a pair
	// Progress is called now and then, from any goroutine, for as long as a long pass gets on.
	Progress func()
}

// Dataplane is the kernel of one network namespace. One goroutine may use it at a time.
type Dataplane struct {
	progress func()
	host     *host.Host
	table    *nft.Table
	flows    *flows.Reconciler
	others   *otherTables

	plan   *plan.Plan
	review *ruleset.Review // of that plan's policy
	routes routeCache

	pair      ruleset.Pair
	isStandby bool // in the last pass

	// Since the last result.
	commits        int
	drift          []string
	expectsChanges bool
}

// Open takes over whatever an earlier agent left in the kernel, and changes nothing.
func Open(config Config) (*Dataplane, error) {
	d := &Dataplane{progress: config.Progress, plan: plan.Empty()}
	if len(config.Peers) > 0 {
		d.pair = ruleset.Pair{Peers: config.Peers, APIPort: config.APIPort}
	}
	var err error
	d.host, err = host.Open(host.Config{
		StateDir: config.StateDir, APIPort: config.APIPort, IsPaired: d.pair.Exists(), Progress: d.progress, WhileSaving: d.guardTable,
	})
	if err != nil {
		return nil, err
	}
	ownership := nft.Shared
	if config.OwnTable {
		ownership = nft.Wanted
	}
	d.table = nft.New(ownership, d.progress)
	d.flows = flows.New(d.host.Routes, d.progress)
	d.others = newOtherTables(d.table, d.progress)
	if !d.host.HadLedger() {
		if hasTable, _ := d.table.Exists(); hasTable { // the first pass reports a kernel that does not answer
			d.host.LedgerIsMissing()
		}
	}
	return d, nil
}

// LastRunByLaterRelease reports whether the last agent to use this state directory, in any boot, was newer than the first release.
func (d *Dataplane) LastRunByLaterRelease() bool { return d.host.LedgerHadVersion() }

// Close leaves everything in force.
func (d *Dataplane) Close() error {
	d.table.Close()
	d.flows.Close()
	d.others.reader.Close()
	return d.host.Close()
}

// Check returns the conflicts with the machine that a write would cause. One that is there already blocks no write.
func (d *Dataplane) Check(delta *spec.Delta) (spec.Violations, error) {
	if err := d.host.Refresh(); err != nil {
		return nil, err
	}
	conflicts := plan.Conflicts(delta, d.host.Machine(), d.host.CurrentListeners())
	if delta.Touches(spec.KindUplink) || delta.Touches(spec.KindNetwork) {
		conflicts = append(conflicts, plan.FloatingConflicts(delta.New, d.host.Machine(), d.pair)...)
	}
	return conflicts, nil
}

// Connection is the two ends of a TCP connection to the gateway.
type Connection struct{ From, To netip.AddrPort }

// CheckCaller returns the violation of a gateway whose local rules would cut a connection, if they would.
func (d *Dataplane) CheckCaller(c Connection, g *spec.Gateway, hosts Hosts) (spec.Violations, error) {
	routes, err := d.host.Routes()
	if err != nil || routes.IsOwn(c.From.Addr()) || d.pair.Exists() && c.From.Addr() == d.pair.Peers[0] {
		return nil, err
	}
	in, _ := routes.Route(c.From.Addr())
	first := ruleset.Packet{In: in, Packet: spec.Packet{Protocol: spec.TCP, Source: c.From, Destination: c.To}}
	return plan.CutsOff(first, g, d.host.Machine(), hosts), nil
}

// WatchTable calls changed when another program has changed the table, until ctx ends.
// It may miss a change, which Touched does not. It may run beside the other methods.
func (d *Dataplane) WatchTable(ctx context.Context, changed func()) error {
	return d.table.Events().Run(ctx, changed)
}

// ExpectAnotherSpec says that the kernel holds another spec than the next pass brings, so that what differs is no drift.
func (d *Dataplane) ExpectAnotherSpec() { d.expectsChanges = true }

// SuspectFlows has the next pass judge every live flow, even if it finds the table right.
func (d *Dataplane) SuspectFlows() { d.flows.SuspectAll() }

// Touched reports whether something that may have sent no event has changed since
// the last pass: a table, a sysctl, a listener, or what another filter drops. It is cheap enough to poll.
func (d *Dataplane) Touched() bool {
	return d.host.Touched(d.plan.Listeners) || d.table.Due() || d.flows.Due() && !d.isStandby || d.others.poll()
}

// ErrNoLedger means that there is a table, but no record of the sysctls and addresses that go with it.
var ErrNoLedger = errors.New("the agent's table is in force, but this state directory has no record of its sysctls and addresses")

// Cleanup undoes the agent's work, in the order that keeps the gateway closed:
// the sysctls, then its routes and addresses, then its table. Removing the table alone
// would leave an open router, so that takes force.
func (d *Dataplane) Cleanup(force bool) error {
	exists, err := d.table.Exists()
	if err != nil {
		return err
	}
	if exists && !d.host.Installed() && !force {
		return ErrNoLedger
	}
	if d.host.HadLedger() { // or the directory would look as if its spec had gone
		defer d.host.SaveLedger()
	}
	if err := d.host.Refresh(); err != nil {
		return err
	}
	if err := d.host.StopForwarding(); err != nil {
		return err
	}
	if _, err := d.host.SetRoutes(nil); err != nil {
		return err
	}
	if err := d.host.RemoveAddresses(keepNone); err != nil {
		return err
	}
	return errors.Join(d.table.Remove(), d.host.RestoreSysctls())
}
