package dataplane

import (
	"net/netip"

	"github.com/gwagent/gwagent/dataplane/internal/flows"
	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

// Preview returns what Reconcile would find if the kernel did all that it is asked, and changes nothing.
// What shows only once a network is up, such as another table's drops, is left as it is now.
func (d *Dataplane) Preview(goal Goal) (*Result, error) {
	if err := d.host.Refresh(); err != nil {
		return nil, err
	}
	machine := d.host.Machine()
	uplink, public := machine.PublicAddresses(goal.Delta.New.Uplink())
	machine = machine.Keeping(keptOn(uplink, public)).With(machine.Missing(public))
	next, change := d.nextPlan(goal, machine, d.lookUpAhead)

	r := &Result{
		Uplink: next.Uplink, plan: next, review: d.review.Next(change), machine: machine, tables: d.host.Tables(),
		foreign: d.others.rules, translatesInward: d.others.warnsOfInwardTranslation(),
	}
	for _, n := range next.Networks {
		r.Networks = append(r.Networks, Network{
			Spec: n.Network, Problem: n.Problem, Link: machine.Link(n.On.Index), Pool: n.Pool, Ready: n.On.Index != 0, IPv6: n.HasIPv6,
		})
	}
	d.addWarnings(r)

	var err error
	r.Flows, err = d.flows.Preview(flows.Job{Policy: next.Policy, OwnsDNAT: true, MaySend: d.others.maySend}, change)
	return r, err
}

// lookUpAhead takes the gateway's own route for that of a host which the kernel would not yet accept on its link.
func (d *Dataplane) lookUpAhead(in ruleset.Link, source, destination netip.Addr) []plan.Route {
	if n := d.plan.Policy.NetworkOn(in); n == nil || !n.Contains(source) {
		return d.lookUpOwn(in, source, destination)
	}
	return d.host.Lookup(in, source, destination)
}

func (d *Dataplane) lookUpOwn(_ ruleset.Link, _, destination netip.Addr) []plan.Route {
	return d.host.Lookup(0, netip.Addr{}, destination)
}
