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

// Reconcile walks the flows once, if any may need it, and reports whether it had to.
func (r *Reconciler) Reconcile(job Job) (walked bool, err error) {
	if len(job.Departed) > 0 || r.routesChanged() {
		r.SuspectAll()
	}
	walked = r.Due()
	if walked {
		err = r.walk(job)
	}
	if err == nil {
		r.judgedBy = job.Policy
		r.suspects = scope{}
	}
	return walked, err
}

// routesChanged reports whether flows are cut that other routes might let through.
func (r *Reconciler) routesChanged() bool {
	if r.cutBy == nil {
		return false
	}
	routes, err := r.readRoutes()
	return err != nil || !routes.Equal(r.cutBy)
}

func (r *Reconciler) walk(job Job) error {
	if count, _, err := host.ConntrackUsage(); err == nil && count == 0 {
		r.cutBy = nil
		return nil // even an empty table takes milliseconds to walk
	}
	routes, err := r.readRoutes()
	if err != nil {
		return err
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
	if r.suspects.all {
		r.cutBy = nil
	}
	visit := func(f *conntrack.Flow) {
		if !r.suspects.includes(f) {
			return
		}
		d := j.decideByAnyRoute(f, marked)
		r.carryOut(d, f)
		staysCut := d.action == cut || d.action == leave && isCut(f)
		if staysCut && r.cutBy == nil {
			r.cutBy = routes
		}
	}
	if port, ok := r.suspects.onlyTCPPort(); ok {
		return r.table.WalkPort(port, visit)
	}
	return r.table.Walk(visit)
}

func (r *Reconciler) carryOut(d decision, f *conntrack.Flow) {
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
