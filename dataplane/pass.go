package dataplane

import (
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/internal/flows"
	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// Goal is what one pass is to bring about.
type Goal struct {
	// Delta leads to the gateway. If it starts from the last pass's, this one costs what has changed.
	Delta    *spec.Delta
	Hosts    Hosts
	Rerouted Rerouted
	// Standby asks for all the rules, and for none of the addresses.
	Standby bool

	// Vacated are private addresses that are about to go to another machine.
	// Departed are those of them that a host has left, and whose flows go with it.
	Vacated, Departed []netip.Addr
}

// pass is one run of Reconcile.
type pass struct {
	*Dataplane
	Goal

	upgrading bool // the table in the kernel is an earlier release's
	judged    flows.Tally

	// Failures that hold back only their own link.
	uplinkErr   error
	networkErrs map[*spec.Network]error
}

// Reconcile makes the kernel match the goal, and returns what it read back.
// Once that is InForce, nothing leads to the vacated addresses' last holders any more.
// After an error the result still stands, and it should be called again.
func (d *Dataplane) Reconcile(goal Goal) (*Result, error) {
	p := &pass{Dataplane: d, Goal: goal, networkErrs: map[*spec.Network]error{}}
	p.upgrading = d.host.Installed() && d.host.RulesetVersion() != ruleset.Version
	d.isStandby = goal.Standby
	run := p.run
	if goal.Standby {
		run = p.standBy
	}
	err := run()
	d.host.HoldAddresses()
	d.host.WatchRouters(d.plan.Routers())
	d.host.SaveLedger()
	return p.result(err), errors.Join(err, p.uplinkErr, errors.Join(slices.Collect(maps.Values(p.networkErrs))...))
}

// run has two main steps. The rules say what may pass, and presence, which is the
// addresses, makes traffic come. Their order keeps every instant closed: a link
// gets its rules before its address, and loses its address before its rules.
func (p *pass) run() error {
	if err := p.host.Refresh(); err != nil {
		p.replan(p.host.Machine())
		return err
	}
	uplink, public := p.host.Machine().PublicAddresses(p.Delta.New.Uplink())
	p.uplinkErr = p.host.RemoveAddresses(keptOn(uplink, p.host.Machine().WithoutMisordered(public, p.pair)))

	// The rules are made for the public addresses that are about to come.
	missing := p.host.Machine().Missing(public)
	expected := slices.DeleteFunc(slices.Clone(missing), p.host.Refused)
	err := p.applyRules(p.host.Machine().With(expected))
	if len(missing) > 0 {
		// Even without rules, since the API may listen on one of them.
		p.uplinkErr = errors.Join(p.uplinkErr, p.host.AddAddresses(missing))
		// Plan again from what was read back. If the kernel did as expected this commits
		// nothing, and if the first attempt failed this is its retry.
		err = p.applyRules(p.host.Machine())
	}
	if err != nil {
		return err
	}

	if err := p.applyPresence(public); err != nil {
		return err
	}
	if p.host.HasRoutingRules() {
		// The kernel can say where those take a network's traffic only once it has its address and forwards.
		if err := p.applyRules(p.host.Machine()); err != nil {
			return err
		}
	}
	return p.reconcileFlows()
}

// keptOn matches the wanted addresses of one link, and all of any other.
func keptOn(link ruleset.Link, wanted []plan.Address) func(plan.Address) bool {
	isWanted := among(wanted)
	return func(a plan.Address) bool { return a.Link != link || isWanted(a) }
}

func keepNone(plan.Address) bool { return false }

func among(addresses []plan.Address) func(plan.Address) bool {
	set := make(map[plan.Address]bool, len(addresses))
	for _, a := range addresses {
		set[a] = true
	}
	return func(a plan.Address) bool { return set[a] }
}

func (d *Dataplane) nextPlan(goal Goal, machine *plan.Machine, lookup plan.Lookup) (*plan.Plan, *ruleset.Change) {
	listeners, _ := d.host.SteadyListeners()
	return d.plan.Next(plan.Input{
		Delta: goal.Delta, Machine: machine, RunsIPv6: d.host.RunsIPv6, Lookup: lookup,
		Listeners: listeners, Hosts: goal.Hosts, Rerouted: goal.Rerouted, Pair: d.pair,
	})
}

// replan brings the plan up to date with the goal and a machine.
func (p *pass) replan(machine *plan.Machine) *ruleset.Change {
	lookup := p.host.Lookup
	if p.Standby {
		lookup = p.lookUpOwn
	}
	next, change := p.nextPlan(p.Goal, machine, lookup)
	p.plan = next
	p.review = p.review.Next(change)
	if change.StopsDraining() {
		p.flows.SuspectAll()
	}
	p.progress()

	// The plan has taken these in, so a second one in this pass starts from here.
	p.Delta = spec.Unchanged(next.Gateway)
	p.Rerouted = Rerouted{}
	return change
}

// applyRules puts the table and the sysctls in force. It gives no link an address.
func (p *pass) applyRules(machine *plan.Machine) error {
	change := p.replan(machine)
	policy := change.After
	hasRules := func(a plan.Address) bool { return a.Link == policy.Uplink || policy.NetworkOn(a.Link) != nil }
	if err := p.host.RemoveAddresses(hasRules); err != nil {
		return err
	}
	if err := p.syncTable(change); err != nil {
		return err
	}
	p.others.refresh(policy, machine, len(p.drift) > 0)
	return p.host.SetSysctls(p.plan)
}

// syncTable commits a change, and notes which flows that puts in doubt.
func (d *Dataplane) syncTable(change *ruleset.Change) error {
	synced, err := d.table.Sync(change)
	d.commits += synced.Commits
	switch {
	case synced.Commits == 0:
	case synced.AsPlanned && err == nil:
		d.flows.Suspect(change)
	default:
		d.flows.SuspectAll()
	}
	if err != nil {
		return err
	}
	if synced.Drift != "" && d.host.Installed() && d.host.RulesetVersion() == ruleset.Version {
		d.drift = append(d.drift, "nftables: "+synced.Drift)
	}
	d.host.SetRulesetVersion(ruleset.Version)
	return nil
}

// guardTable repairs the table while a pass waits for the disk, which can take seconds.
// If it cannot, the table stays touched, and the next pass reports why.
func (d *Dataplane) guardTable() {
	if policy := d.plan.Policy; policy == d.table.InForce() && d.table.Touched() {
		_ = d.syncTable(policy.Unchanged())
	}
}

// applyPresence makes the gateway reachable on its networks, and announces its addresses.
func (p *pass) applyPresence(public []plan.Address) error {
	wanted := slices.Clone(public)
	for _, n := range p.plan.Networks {
		if n.On.Index == 0 {
			continue
		}
		wanted = append(wanted, n.Addresses()...)
		if err := p.host.BringUp(n); err != nil {
			p.networkErrs[n.Network] = err
		}
	}
	// Only now, so that a subnet whose gateway address changes never lacks its route.
	if err := p.host.RemoveAddresses(among(wanted)); err != nil {
		return err
	}
	p.host.Announce(wanted)
	return p.applyRoutes()
}

// applyRoutes installs the routes of the routed subnets.
func (p *pass) applyRoutes() error {
	var wanted []plan.Route
	for _, n := range p.plan.Networks {
		if p.networkErrs[n.Network] == nil {
			wanted = append(wanted, n.Routes...)
		}
	}
	if len(wanted) == 0 && len(p.host.Machine().OwnRoutes()) == 0 {
		return nil
	}
	refused, err := p.host.SetRoutes(wanted)
	for _, r := range wanted {
		if cause := refused[r.Destination]; cause != nil {
			p.networkErrs[p.plan.Gateway.NetworkOf(r.Destination.Addr())] = cause
		}
	}
	return err
}

func (p *pass) reconcileFlows() error {
	// After a restart, a translation that the policy lacks may be another table's, or that of a forward which was
	// deleted just before. The other tables' rules tell which, unless a legacy table cannot be listed. Such a table
	// shows in the foreign_dnat counters once it has translated a flow; an earlier release's table has no such counters.
	tableWasStale := p.commits > 0 && !p.upgrading
	mayBeHidden := p.upgrading || p.others.haveTranslatedInward() && !p.others.translatesInward()
	var err error
	p.judged, err = p.flows.Reconcile(flows.Job{
		Policy: p.plan.Policy, Departed: p.Departed, OwnsDNAT: tableWasStale || !mayBeHidden, MaySend: p.others.maySend,
	})
	if err != nil {
		return err
	}
	return p.forgetNeighbours()
}

func (p *pass) forgetNeighbours() error {
	for _, addr := range p.Vacated {
		for _, n := range p.plan.Policy.Networks {
			if n.Link == 0 || !n.Contains(addr) {
				continue
			}
			if err := p.host.ForgetNeighbour(n.Link, addr); err != nil {
				return err
			}
		}
	}
	return nil
}
