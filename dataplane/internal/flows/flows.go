// Package flows keeps the live flows in line with the policy. The table judges
// only a flow's first packet, so after a change the conntrack entries are judged
// again, by the same function that answers Explain.
package flows

import (
	"net/netip"

	"github.com/gwagent/gwagent/dataplane/internal/conntrack"
	"github.com/gwagent/gwagent/dataplane/internal/host"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

// Reconciler knows which flows may disagree with the policy, and mends them. One goroutine may use it at a time.
type Reconciler struct {
	table      conntrack.Table
	readRoutes func() (*host.Routes, error)

	judgedBy *ruleset.Policy // what the flows last agreed with, if that is known
	suspects scope           // those that may have stopped agreeing since
	cutBy    *host.Routes    // while some flows are cut, the routes by which they were judged
}

// New returns a reconciler that trusts no flow yet. progress is called now and then during a walk.
func New(readRoutes func() (*host.Routes, error), progress func()) *Reconciler {
	r := &Reconciler{readRoutes: readRoutes, suspects: scope{all: true}}
	r.table.OnProgress(progress)
	return r
}

// Close releases the sockets.
func (r *Reconciler) Close() { r.table.Close() }

// Suspect has the flows that a change concerns judged again.
func (r *Reconciler) Suspect(change *ruleset.Change) { r.suspects.add(change) }

// SuspectAll has every flow judged again.
func (r *Reconciler) SuspectAll() { r.suspects.all = true }

// Distrust forgets what the flows last agreed with, since they are to come from elsewhere.
func (r *Reconciler) Distrust() {
	r.judgedBy = nil
	r.SuspectAll()
}

// Due reports whether there are flows to judge.
func (r *Reconciler) Due() bool { return !r.suspects.empty() }

// Job is one call of Reconcile.
type Job struct {
	Policy *ruleset.Policy
	// Departed are the addresses that a host has left. Its flows are deleted.
	Departed []netip.Addr
	// OwnsDNAT says that a translation into a network is the agent's, unless MaySend says otherwise. It matters only at the first call.
	OwnsDNAT bool
	// MaySend reports whether another table's rules may translate a flow to a destination.
	MaySend func(first ruleset.Packet, destination netip.AddrPort) bool
}

// Tally is what a walk did to the flows. It leaves out those that have closed, and those of hosts that have left.
type Tally struct {
	Walked     bool
	Cut, Reset int // dropped both ways; translated anew
}

// Reconcile walks the flows once, if any may need it.
func (r *Reconciler) Reconcile(job Job) (tally Tally, err error) {
	if len(job.Departed) > 0 || r.routesChanged() {
		r.SuspectAll()
	}
	if r.suspects.all {
		r.cutBy = nil
	}
	tally, err = r.walk(job, r.suspects, r.carryOut)
	if err == nil {
		r.judgedBy = job.Policy
		r.suspects = scope{}
	}
	return tally, err
}

// Preview counts what Reconcile would do after a change, and touches no flow.
func (r *Reconciler) Preview(job Job, change *ruleset.Change) (Tally, error) {
	var concerned scope
	concerned.add(change)
	return r.walk(job, concerned, func(decision, *conntrack.Flow, *host.Routes) {})
}

// routesChanged reports whether flows are cut that other routes might let through.
func (r *Reconciler) routesChanged() bool {
	if r.cutBy == nil {
		return false
	}
	routes, err := r.readRoutes()
	return err != nil || !routes.Equal(r.cutBy)
}

// walk judges the flows in a scope, and passes each decision on with the routes that it went by.
func (r *Reconciler) walk(job Job, suspects scope, act func(decision, *conntrack.Flow, *host.Routes)) (Tally, error) {
	tally := Tally{Walked: !suspects.empty()}
	if !tally.Walked {
		return tally, nil
	}
	if count, _, err := host.ConntrackUsage(); err == nil && count == 0 {
		return tally, nil // even an empty table takes milliseconds to walk
	}
	routes, err := r.readRoutes()
	if err != nil {
		return tally, err
	}
	// The default route comes and goes with the uplink's address, and a moment without it must cut nothing.
	routes.Fallback = job.Policy.Uplink
	marked := routes.ForEachMark()

	j := &judge{
		policy: job.Policy, routes: routes, isOwn: routes.IsOwn, departed: map[netip.Addr]bool{},
		previous: r.judgedBy, ownsDNAT: job.OwnsDNAT, maySend: job.MaySend,
	}
	for _, addr := range job.Departed {
		j.departed[addr] = true
	}
	visit := func(f *conntrack.Flow) {
		if !suspects.includes(f) {
			return
		}
		d := j.decideByAnyRoute(f, marked)
		act(d, f, routes)
		switch {
		case f.Closed || j.hasDeparted(f):
		case d.action == cut:
			tally.Cut++
		case d.action == forget || d.action == retarget:
			tally.Reset++
		}
	}
	if port, ok := suspects.onlyTCPPort(); ok {
		err = r.table.WalkPort(port, visit)
	} else {
		err = r.table.Walk(visit)
	}
	return tally, err
}

func (r *Reconciler) carryOut(d decision, f *conntrack.Flow, routes *host.Routes) {
	staysCut := d.action == cut || d.action == leave && IsCut(f)
	if staysCut && r.cutBy == nil {
		r.cutBy = routes
	}
	switch d.action {
	case cut:
		r.table.SetMark(f, ruleset.DeniedMark, ruleset.DeniedMark)
	case restore:
		r.table.SetMark(f, 0, ruleset.DeniedMark)
	case forget:
		r.table.Delete(f)
	case retarget:
		r.table.Retarget(f, d.inbound, d.dnat, d.snat)
	case leave:
	}
}
