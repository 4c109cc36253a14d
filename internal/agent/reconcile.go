package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/internal/dnsd"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/status"
	"github.com/gwagent/gwagent/internal/store"
)

// putInForce gives a stored write to DHCP, and then to the kernel.
func (a *Agent) putInForce(stored store.State, delta *spec.Delta) *status.Snapshot {
	if delta.New != delta.Old {
		a.dhcp.Configure(delta)
		a.recorder.follow(delta.New)
	}
	return a.reconcile(stored, delta)
}

// reconcileStored is a pass that no write has asked for.
func (a *Agent) reconcileStored() {
	if stored := a.current.Load().State; stored.Gateway != nil {
		a.reconcile(stored, spec.Unchanged(stored.Gateway))
	}
}

// reconcile is one pass. delta leads to the stored gateway.
func (a *Agent) reconcile(stored store.State, delta *spec.Delta) *status.Snapshot {
	started := time.Now()
	select {
	case <-a.wake: // this pass sees whatever it stood for
	default:
	}
	last := a.current.Load()

	isStandby := a.takeRole()
	pending := a.dhcp.Pending() // first, so that the view has all of it
	hosts := a.dhcp.Hosts()
	goal := dataplane.Goal{Delta: delta, Hosts: hosts, Standby: isStandby}
	goal.Rerouted.Names, goal.Rerouted.All = hosts.ReroutedSince(last.PlannedHosts)
	goal.Vacated, goal.Departed = addressesOf(pending.Vacancies)

	kernel, err := a.kernel.Reconcile(goal)
	services := a.serveHosts(stored.Gateway, kernel)
	if kernel.InForce() {
		a.dhcp.Cleared(pending)
	}
	if err == nil && len(services) == 0 {
		a.retry.succeeded()
	} else {
		a.retry.failed()
	}

	next := &status.Snapshot{
		State: stored, AgentVersion: a.Version, Activity: withPassCounted(last.Activity, kernel),
		Kernel: kernel, PlannedHosts: hosts, Services: services, DNSWarning: a.dns.Warning(),
	}
	a.publish(next)
	a.Timings.PassTook(time.Since(started))
	return next
}

func (a *Agent) publish(s *status.Snapshot) {
	a.current.Store(s)
	a.changed.send()
	a.journal.pass(s)
	if a.member != nil {
		a.member.Passed(s.Generation, s.Kernel)
	}
}

func addressesOf(vacancies []dhcpd.Vacancy) (all, departed []netip.Addr) {
	for _, v := range vacancies {
		all = append(all, v.Addr)
		if v.Departed {
			departed = append(departed, v.Addr)
		}
	}
	return all, departed
}

// withPassCounted returns the activity with one more pass in it.
func withPassCounted(activity status.Activity, pass *dataplane.Result) status.Activity {
	activity.Passes++
	activity.Commits += uint64(pass.Commits)
	if pass.Flows.Walked {
		activity.FlowScans++
	}
	if len(pass.Drift) > 0 {
		activity.DriftRepairs++
		activity.LastDrift = strings.Join(pass.Drift, "; ")
		activity.LastDriftAt = time.Now()
	}
	return activity
}

// serveHosts runs DHCP and DNS on the networks that are ready, and returns why it cannot on any.
func (a *Agent) serveHosts(g *spec.Gateway, kernel *dataplane.Result) map[*spec.Network]*problem.Problem {
	links := map[spec.Name]dhcpd.Link{}
	var served []dnsd.Network
	for _, n := range kernel.Networks {
		if n.Ready {
			links[n.Spec.Name.Key()] = dhcpLinkOf(n)
		}
		served = append(served, a.dnsOf(n))
	}
	dhcpErrs := a.dhcp.Serve(links)
	dnsErrs := a.dns.Configure(dnsd.Config{Gateway: g, Uplink: int(kernel.Uplink.Link.Index), Networks: served})

	failures := map[*spec.Network]*problem.Problem{}
	for _, n := range g.Networks() {
		if failure := serviceProblem(dhcpErrs[n.Name.Key()], dnsErrs[n.Name.Key()]); failure != nil {
			failures[n] = failure
		}
	}
	return failures
}

func dhcpLinkOf(n dataplane.Network) dhcpd.Link {
	return dhcpd.Link{Index: int(n.Link.Index), MAC: n.Link.MAC, Carrier: n.Link.Carrier, IPv6: n.IPv6}
}

func (a *Agent) dnsOf(state dataplane.Network) dnsd.Network {
	n := state.Spec
	served := dnsd.Network{Network: n, Link: int(state.Link.Index), Hosts: a.dhcp.Directory(n), BehindRouter: !state.OnLink}
	if !n.DNS.Enabled || !state.Ready {
		return served
	}
	served.Addresses = append(served.Addresses, n.Address)
	if state.IPv6 {
		served.Addresses = append(served.Addresses, n.IPv6.Address)
	}
	return served
}

func serviceProblem(dhcpErr, dnsErr error) *problem.Problem {
	var messages []string
	if dhcpErr != nil {
		messages = append(messages, fmt.Sprint("DHCP is not served: ", dhcpErr))
	}
	if dnsErr != nil {
		messages = append(messages, fmt.Sprint("DNS is not served: ", dnsErr))
	}
	if messages == nil {
		return nil
	}
	reason := problem.ServiceFailed
	if errors.Is(errors.Join(dhcpErr, dnsErr), unix.EADDRINUSE) {
		reason = problem.PortInUse
	}
	return problem.Failed(reason, "%s", strings.Join(messages, "; "))
}
