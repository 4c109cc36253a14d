package render

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// longList is the most applied resources of one kind that are shown unasked.
const longList = 20

// Status gives the headline, a table for each kind of resource, and any warnings.
func (v View) Status(s *pb.Status) string {
	blocks := []string{v.firstLine(s) + v.pair(s.GetPair()) + v.Confirmation(s)}
	for _, l := range lists(s, v.Spec) {
		blocks = append(blocks, v.list(l))
	}
	blocks = append(blocks, v.routes(s)+v.firewall(s)+v.counters(s)+v.notes(s)+v.Warnings(s))
	return strings.Join(slices.DeleteFunc(blocks, func(b string) bool { return b == "" }), "\n")
}

// firstLine is the headline and the number of warnings. The number comes last, so that a script can match the start.
func (v View) firstLine(s *pb.Status) string {
	headline := v.Headline(s)
	if len(s.GetWarnings()) == 0 {
		return headline
	}
	return fmt.Sprintf("%s (%s)\n", strings.TrimSuffix(headline, "\n"), v.paint(yellow, count(len(s.GetWarnings()), "warning")))
}

// Headline is one line that starts with "converged", "pending", "failed" or "not configured".
func (v View) Headline(s *pb.Status) string {
	switch {
	case s.GetConverged():
		return fmt.Sprintf("%s, generation %d\n", v.paint(green, "converged"), s.GetGeneration())
	case s.GetReason() != "" && s.GetReason() != "NOT_CONFIGURED":
		return fmt.Sprintf("%s: %s\n", v.paint(red, "failed"), withReason(s.GetMessage(), s.GetReason()))
	case s.GetGeneration() == 0:
		return v.paint(yellow, "not configured") + ": send a spec with \"gwagent apply -f FILE\"\n"
	}
	word := v.paint(yellow, "pending")
	if Failures(s) > 0 {
		word = v.paint(red, "failed")
	}
	return fmt.Sprintf("%s, generation %d: %d of %s not applied\n",
		word, s.GetGeneration(), len(unapplied(s)), count(len(resources(s)), "resource"))
}

// list gives the table of one kind of resource.
func (v View) list(l list) string {
	notApplied := slices.DeleteFunc(slices.Clone(l.resources), resource.applied)
	applied := len(l.resources) - len(notApplied)

	shown := l.resources
	summary := ""
	if applied > longList && !v.All && !l.neverSummarised {
		shown = notApplied
		summary = fmt.Sprintf("%d %s applied (--all lists them)\n", applied, l.field)
	}
	if len(shown) == 0 {
		return summary
	}
	t := newTable(l.headings, "STATE")
	for _, r := range shown {
		t.row(r.cells, v.state(r))
	}
	return t.String() + summary
}

// networkLines gives a labelled line for each of a network's items. Of a long list it gives the start, unless all is asked for.
func (v View) networkLines(label string, n *pb.NetworkStatus, items []string) string {
	var b strings.Builder
	for i, item := range items {
		if i == longList && !v.All {
			fmt.Fprintf(&b, "%s: %d more in %s (--all lists them)\n", label, len(items)-i, Line(n.GetName()))
			break
		}
		fmt.Fprintf(&b, "%s: %s\n", label, item)
	}
	return b.String()
}

// routes says where the routed subnets lead.
func (v View) routes(s *pb.Status) string {
	var b strings.Builder
	for _, n := range s.GetNetworks() {
		var routes []string
		for _, routed := range n.GetRoutedSubnets() {
			route := routed.GetSubnet() + " in " + n.GetName()
			if routed.GetVia() != "" {
				route += ", via " + routed.GetVia()
			}
			routes = append(routes, Line(route))
		}
		b.WriteString(v.networkLines("routed", n, routes))
	}
	return b.String()
}

// firewall gives the defaults that are closed, the exemptions from NAT, and what the names in rules stand for.
func (v View) firewall(s *pb.Status) string {
	var b strings.Builder
	f := s.GetFirewall()
	if slices.Contains([]string{f.GetDefaultIngress(), f.GetDefaultEgress(), f.GetDefaultLocal()}, "drop") {
		fmt.Fprintf(&b, "by default: ingress %s, egress %s, local %s\n", Line(f.GetDefaultIngress()), Line(f.GetDefaultEgress()), Line(f.GetDefaultLocal()))
	}
	for _, n := range s.GetNetworks() {
		if exempt := n.GetEffective().GetNat().GetExempt(); len(exempt) > 0 {
			fmt.Fprintf(&b, "exempt from NAT: %s, for %s\n", v.few(exempt), Line(n.GetName()))
		}
	}
	named := map[string]string{}
	for _, r := range s.GetFirewallRules() {
		for _, host := range r.GetHosts() {
			named[host.GetReservation()] = host.GetReservation() + " is " + orElse(strings.Join(host.GetIps(), " "), "nowhere")
		}
	}
	if len(named) > 0 {
		fmt.Fprintf(&b, "in rules: %s\n", v.few(slices.Sorted(maps.Values(named))))
	}
	return b.String()
}

// few joins the start of a list, unless all is asked for.
func (v View) few(items []string) string {
	const most = 4
	if len(items) <= most || v.All {
		return Line(strings.Join(items, ", "))
	}
	return fmt.Sprintf("%s and %d more (--all lists them)", Line(strings.Join(items[:most], ", ")), len(items)-most)
}

// counters gives the counters that are in no table, if they are above zero.
func (v View) counters(s *pb.Status) string {
	var b strings.Builder
	for _, n := range s.GetNetworks() {
		for _, d := range n.GetDraining() {
			fmt.Fprintf(&b, "draining: %s has %s of %s left\n", Line(d.GetIp()), count(int(d.GetFlows()), "flow"), Line(n.GetName()))
		}
		var overLimit []string
		for _, h := range n.GetOverLimit() {
			host := h.GetIp()
			if h.GetMac() != "" {
				host += " from " + h.GetMac()
			}
			overLimit = append(overLimit, fmt.Sprintf("%s in %s, %s dropped", Line(host), Line(n.GetName()), count(int(h.GetDrops()), "packet")))
		}
		b.WriteString(v.networkLines("over its limit", n, overLimit))
	}
	var drops []string
	for _, d := range s.GetDrops() {
		if d.GetPackets() > 0 {
			drops = append(drops, fmt.Sprintf("%d %s", d.GetPackets(), Line(d.GetCause())))
		}
	}
	if drops != nil {
		fmt.Fprintf(&b, "dropped: %s\n", strings.Join(drops, ", "))
	}
	if log := s.GetFlowLog(); log != nil {
		fmt.Fprintf(&b, "flow log: %s, %d lost\n", count(int(log.GetLines()), "line"), log.GetLost())
	}
	if c := s.GetConntrack(); c.GetFlows() > 0 {
		fmt.Fprintf(&b, "flows: %d of %d\n", c.GetFlows(), c.GetMaxFlows())
	}
	return b.String()
}

// notes tell of trouble that the agent dealt with by itself.
func (v View) notes(s *pb.Status) string {
	var b strings.Builder
	for _, n := range s.GetNetworks() {
		for _, r := range n.GetRefused() {
			fmt.Fprintf(&b, "refused: %s in %s, %s (%s)\n", Line(r.GetMac()), Line(n.GetName()), v.relative(r.GetTime()), Line(r.GetReason()))
		}
		var conflicts []string
		for _, c := range slices.Concat(n.GetPool().GetConflicts(), n.GetIpv6Pool().GetConflicts()) {
			user := withReason(orElse(c.GetMac(), "another machine"), c.GetReason())
			retry := orElse(v.relative(c.GetUntil()), "later")
			conflicts = append(conflicts, fmt.Sprintf("%s in %s, used by %s, tried again %s", Line(c.GetIp()), Line(n.GetName()), user, retry))
		}
		b.WriteString(v.networkLines("set aside", n, conflicts))
	}
	if a := s.GetActivity(); a.GetDriftRepairs() > 0 {
		fmt.Fprintf(&b, "drift: repaired %s, last %s: %s\n",
			count(int(a.GetDriftRepairs()), "time"), v.relative(a.GetLastDriftTime()), Line(a.GetLastDrift()))
	}
	return b.String()
}

// Warnings gives a line for each of the status's warnings.
func (v View) Warnings(s *pb.Status) string { return v.warnings(s.GetWarnings()) }

func (v View) warnings(warnings []*pb.Warning) string {
	var b strings.Builder
	for _, w := range warnings {
		fmt.Fprintf(&b, "%s: %s\n", v.paint(yellow, "warning"), withReason(w.GetMessage(), w.GetReason()))
	}
	return b.String()
}
