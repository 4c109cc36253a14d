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
	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/dnsd"
	"github.com/gwagent/gwagent/internal/spec"
)

// snapshot is a stored state and what one pass made of it. It does not change,
// so readers need no lock and delay no write.
type snapshot struct {
	state
	kernel   *dataplane.Report
	taken    time.Time
	activity activity
}

type activity struct {
	passes, commits, flowScans, driftRepairs uint64
	lastDrift                                string
	lastDriftAt                              time.Time
}

// Reasons for which a network's DHCP or DNS service has failed.
const (
	portInUse     dataplane.Reason = "PORT_IN_USE"
	serviceFailed dataplane.Reason = "SERVICE_FAILED"
)

// reconcile is one pass.
func (a *Agent) reconcile(stored state) *snapshot {
	defer a.timePass(time.Now())
	select {
	case <-a.wake: // this pass sees whatever it stood for
	default:
	}

	vacancies := a.dhcp.Vacancies()
	report, err := a.kernel.Reconcile(stored.gateway, a.dhcp, addressesOf(vacancies))
	served := a.serveHosts(stored.gateway, report)
	if report.InForce {
		a.dhcp.Cleared(vacancies)
	}
	if a.failures++; err == nil && served {
		a.failures = 0
	}

	next := &snapshot{state: stored, kernel: report, taken: time.Now(), activity: a.current.Load().activity}
	next.activity.add(report)
	a.current.Store(next)
	a.changed.send()
	a.logPass(next)

	select {
	case <-a.inForce:
	default:
		if report.InForce {
			close(a.inForce)
		}
	}
	return next
}

func addressesOf(vacancies []lease.Vacancy) (addresses dataplane.Vacancies) {
	for _, v := range vacancies {
		if addresses.All = append(addresses.All, v.Addr); v.Departed {
			addresses.Departed = append(addresses.Departed, v.Addr)
		}
	}
	return addresses
}

func (act *activity) add(report *dataplane.Report) {
	act.passes++
	act.commits += uint64(report.Commits)
	if report.ScannedFlows {
		act.flowScans++
	}
	if len(report.Drift) > 0 {
		act.driftRepairs++
		act.lastDrift, act.lastDriftAt = strings.Join(report.Drift, "; "), time.Now()
	}
}

// serveHosts runs DHCP and DNS on the networks that are ready. It enters their
// failures in the report, and returns false if there are any.
func (a *Agent) serveHosts(g *spec.Gateway, report *dataplane.Report) bool {
	links := map[spec.Name]dhcpd.Link{}
	var zones []dnsd.Zone
	for i, n := range g.Networks {
		r := report.Networks[i]
		if !r.Ready {
			continue
		}
		links[n.Name.Key()] = dhcpd.Link{Index: int(r.Link.Index), MAC: r.Link.MAC, Carrier: r.Link.Carrier, IPv6: r.IPv6}
		zone := dnsd.Zone{
			Network: n.Name.Key(), Link: int(r.Link.Index), Addresses: []netip.Addr{n.Address}, Prefixes: n.Prefixes(),
			Domain: n.Domain, Recurse: n.Masquerade, Hosts: a.dhcp.Directory(n),
		}
		if r.IPv6 {
			zone.Addresses = append(zone.Addresses, n.IPv6.Address)
		}
		zones = append(zones, zone)
	}

	dhcpErrs, dnsErrs := a.dhcp.Serve(links), a.dns.Configure(zones, g.Upstreams)
	for i, n := range g.Networks {
		if problem := serviceProblem(dhcpErrs[n.Name.Key()], dnsErrs[n.Name.Key()]); problem != nil {
			report.Networks[i].Problem = problem
		}
	}
	return len(dhcpErrs)+len(dnsErrs) == 0
}

func serviceProblem(dhcpErr, dnsErr error) *dataplane.Problem {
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
	problem := &dataplane.Problem{Reason: serviceFailed, Message: strings.Join(messages, "; "), Failed: true}
	if errors.Is(errors.Join(dhcpErr, dnsErr), unix.EADDRINUSE) {
		problem.Reason = portInUse
	}
	return problem
}

// maxLogged bounds the lines that one pass or one write puts in the log.
const maxLogged = 50

// logPass logs repairs, and each problem when it first shows.
func (a *Agent) logPass(s *snapshot) {
	if len(s.kernel.Drift) > 0 {
		a.Log.Warn("repaired drift", "what", s.activity.lastDrift)
	}
	noted := map[string]bool{}
	note := func(list string, name spec.Name, p *dataplane.Problem) {
		if p == nil || len(noted) == maxLogged {
			return
		}
		if name != "" {
			list = spec.Path(list, name)
		}
		key := list + p.Message
		if noted[key] = true; !a.lastNoted[key] {
			a.Log.Warn(p.Message, "resource", list, "reason", p.Reason)
		}
	}
	for _, w := range s.kernel.Warnings {
		note("gateway", "", w)
	}
	note("uplink", "", s.kernel.Uplink.Problem)
	for i, n := range s.kernel.Networks {
		note("networks", s.gateway.Networks[i].Name, n.Problem)
	}
	for f, problem := range s.kernel.ForwardProblems() {
		note("forwards", f.Name, problem)
	}
	for i, static := range s.kernel.StaticNATs {
		note("static_nats", s.gateway.StaticNATs[i].Name, static.Problem)
	}
	a.lastNoted = noted
}
