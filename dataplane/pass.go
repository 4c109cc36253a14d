package dataplane

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// Vacancies are private addresses that are about to go to another machine.
type Vacancies struct {
	All      []netip.Addr
	Departed []netip.Addr // those that a host has left, and whose flows go with it
}

// pass is one run of Reconcile.
type pass struct {
	*Dataplane
	gateway *spec.Gateway
	drift   []string
}

// Reconcile makes the kernel match the gateway, and reports what it read back.
// Once that is InForce, nothing leads to the vacancies' last holders any more.
// After an error the report still stands, and it should be called again.
func (d *Dataplane) Reconcile(g *spec.Gateway, hosts Hosts, vacancies Vacancies) (*Report, error) {
	p := &pass{Dataplane: d, gateway: g}
	report, err := p.run(hosts, vacancies)
	d.ledger.save()
	report.Drift, report.Warnings = p.drift, d.warnings(report)
	d.last = report
	report.machine, report.foreign = d.machine, d.table.Foreign().DropPolicies
	return report, err
}

func (p *pass) run(hosts Hosts, vacancies Vacancies) (*Report, error) {
	if err := p.lookAgain(); err != nil {
		report := p.resolve(p.gateway, hosts, p.listeners.steady, p.last)
		report.failAll(err)
		return report, err
	}

	// Public addresses come first, since the policy is made of those that are there.
	uplink, _ := p.machine.find(p.gateway.Uplink.Link)
	public := p.uplinkAddresses(uplink)
	uplinkErr := errors.Join(
		p.removeAddresses(func(a address) bool { return a.Link != uplink.Index || slices.Contains(public, a) }),
		p.addAddresses(public),
	)
	report := p.resolve(p.gateway, hosts, p.listeners.steady, p.last)
	if uplinkErr != nil {
		report.Uplink.Problem = refused(uplinkErr)
	}

	err := p.enforce(report, public, vacancies)
	if report.InForce = err == nil; !report.InForce {
		report.failAll(err)
	}
	errs := []error{uplinkErr, err}
	for i, n := range p.gateway.Networks {
		r := &report.Networks[i]
		r.Link = p.machine.link(r.Link.Index)
		missing := slices.IndexFunc(networkAddresses(n, r), func(a address) bool { return !p.machine.has(a) })
		r.Ready, r.IPv6 = r.Link.Up && missing != 0, r.IPv6 && missing < 0
		if r.Problem != nil && r.Problem.Reason == KernelRefused && err == nil {
			errs = append(errs, errors.New(r.Problem.Message))
		}
	}
	return report, errors.Join(errs...)
}

// enforce puts the report's policy in force. The order keeps every instant
// closed: a link loses its address before its rules, and gets its rules before
// its address and before forwarding is on.
func (p *pass) enforce(report *Report, public []address, vacancies Vacancies) error {
	policy := report.policy
	err := p.removeAddresses(func(a address) bool {
		return a.Link == policy.Uplink || slices.ContainsFunc(policy.Networks, func(n ruleset.Network) bool { return n.Link == a.Link })
	})
	if err != nil {
		return err
	}

	result, err := p.table.Sync(policy)
	report.Commits = result.Commits
	flowsAgreed := !p.flowsStale && result.Drift == "" && result.Commits <= 1
	p.flowsStale = p.flowsStale || result.Commits > 0 || policy.StopsDraining(p.flowsJudgedBy)
	if err != nil {
		return err
	}
	if result.Drift != "" && p.installed {
		p.drift = append(p.drift, "nftables: "+result.Drift)
	}
	if err := p.syncSettings(append(wantedSettings(policy, p.gateway.Timeouts), p.ipv6Settings(report)...)); err != nil {
		return err
	}
	p.installed, p.resumed = true, false

	wanted := slices.Clone(public)
	for i, n := range p.gateway.Networks {
		if r := &report.Networks[i]; r.Link.Index != 0 {
			addresses := networkAddresses(n, r)
			wanted = append(wanted, addresses...)
			if err := p.bringUp(r.Link, addresses); err != nil {
				r.Problem = refused(err)
				report.holdBack(n)
			}
		}
	}
	// Only now, so that a subnet whose gateway address changes never lacks its route.
	if err := p.removeAddresses(func(a address) bool { return slices.Contains(wanted, a) }); err != nil {
		return err
	}
	p.announcer.announce(p.machine, wanted)

	if p.routesMoved() {
		p.flowsStale, flowsAgreed = true, false
	}
	if report.ScannedFlows = p.flowsStale || len(vacancies.Departed) > 0; report.ScannedFlows {
		if err := p.scanFlows(report, flowsAgreed, vacancies.Departed); err != nil {
			return err
		}
	}
	p.flowsStale, p.flowsJudgedBy = false, policy
	return p.forgetNeighbours(policy, vacancies.All)
}

func (d *Dataplane) lookAgain() error {
	m, err := d.readMachine()
	if err == nil {
		d.machine = m
	}
	return err
}
