package ruleset

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// A class is a kind of flow that has its own chain of rules, and its own outcome when none matches.
type class int

const (
	toForward  class = iota
	toHost           // static NAT, or a routed prefix
	fromExempt       // to a private address, from a peer that nat.exempt lists
	toUplink
	toLinkLocal // and to the metadata services outside that range
	internal
	local

	classCount
)

var classes = [classCount]struct {
	direction spec.Direction
	chain     string
	allowed   Rule // what an allowed flow does next
}{
	toForward:   {spec.Ingress, "forward_rules", back},
	toHost:      {spec.Ingress, "host_rules", back},
	fromExempt:  {spec.Ingress, "exempt_rules", back},
	toUplink:    {spec.Egress, "egress_rules", goTo("limits")},
	toLinkLocal: {spec.Egress, "link_local_rules", goTo("limits")},
	internal:    {spec.Internal, "internal_rules", goTo("limits")},
	local:       {spec.Local, "local_rules", accept},
}

// What becomes of a flow that no rule matches.
var (
	stepIngressOpen     = Step{Allow, "", "no rule matches, and firewall.default_ingress allows it", byTranslation}
	stepIngressClosed   = Step{Drop, problem.IngressDefault, "no rule allows it", byIngressDefault}
	stepHostClosed      = Step{Drop, problem.Unsolicited, "inbound is closed until a rule with its address among the destinations allows it", byTranslation}
	stepEgressOpen      = Step{Allow, "", "no rule matches", byEgressDefault}
	stepEgressClosed    = Step{Drop, problem.EgressDefault, "no rule allows it", byEgressDefault}
	stepLinkLocal       = Step{Drop, problem.LinkLocal, "only an allow that names it opens a metadata service or 169.254.0.0/16", byNothing}
	stepInternalDefault = Step{Drop, problem.InternalDefault, "a network is closed to other links until an internal rule allows it", byNothing}
	stepLocalOpen       = Step{Allow, "", "it is for the gateway itself, and no local rule matches", byLocalDefault}
	stepLocalClosed     = Step{Drop, problem.LocalDefault, "it is for the gateway itself, and no local rule allows it", byLocalDefault}
)

// firewall is a gateway's rules and defaults. It does not change.
type firewall struct {
	rules     []*firewallRule             // in the spec's order
	byClass   [classCount][]*firewallRule // in the order in which they are tried
	fallbacks [classCount]Step
	logsDrops bool
	layout    func() *Layout // compiled once

	groups   map[groupID]*hostGroup
	groupsOf map[spec.Name][]*hostGroup // by the key of each reservation that a rule names
}

func (f *firewall) filtersLocal() bool {
	return len(f.byClass[local]) > 0 || f.fallbacks[local].Outcome != Allow
}

func (f *firewall) namesTargets() bool {
	return slices.ContainsFunc(f.byClass[toForward], func(r *firewallRule) bool { return r.Destinations.HasNames() })
}

// firewallRule is a rule of the spec, and all that is derived from it. It passes from one firewall to the next.
type firewallRule struct {
	*spec.Rule
	step     Step
	views    [classCount]*spec.Rule // the rule as it applies to each class, if it does
	groups   []*hostGroup
	compiled func() *compiledRule
}

type compiledRule struct {
	sets  []*Set
	rules [classCount][]alternative
}

// alternative is one of the ways in which a rule matches.
type alternative struct {
	log    *Rule // nil for an allow that is not logged
	decide *Rule
}

func newFirewall(g *spec.Gateway, earlier *firewall) *firewall {
	known := make(map[*spec.Rule]*firewallRule, len(earlier.rules))
	for _, r := range earlier.rules {
		known[r.Rule] = r
	}
	f := &firewall{fallbacks: fallbacksOf(g.Firewall()), logsDrops: g.FlowLog().Drops}
	f.layout = sync.OnceValue(f.compile)
	for r := range g.Rules().All() {
		if known[r] == nil {
			known[r] = newFirewallRule(r)
		}
		f.rules = append(f.rules, known[r])
	}

	f.indexGroups()

	inOrder := slices.Clone(f.rules)
	slices.SortFunc(inOrder, func(a, b *firewallRule) int { return spec.CompareRules(a.Rule, b.Rule) })
	for _, r := range inOrder {
		for c, view := range r.views {
			if view != nil {
				f.byClass[c] = append(f.byClass[c], r)
			}
		}
	}
	return f
}

func fallbacksOf(defaults *spec.Firewall) [classCount]Step {
	fallbacks := [classCount]Step{
		toForward: stepIngressOpen, toHost: stepHostClosed, toUplink: stepEgressOpen, toLinkLocal: stepLinkLocal, internal: stepInternalDefault,
		fromExempt: stepUnsolicited, local: stepLocalOpen,
	}
	if defaults.Ingress == spec.Drop {
		fallbacks[toForward] = stepIngressClosed
	}
	if defaults.Egress == spec.Drop {
		fallbacks[toUplink] = stepEgressClosed
	}
	if defaults.Local == spec.Drop {
		fallbacks[local] = stepLocalClosed
	}
	return fallbacks
}

func newFirewallRule(source *spec.Rule) *firewallRule {
	r := &firewallRule{Rule: source}
	r.step = Step{Allow, "", fmt.Sprintf("it is the first %s rule that matches", r.Direction), byRule}
	switch r.Action {
	case spec.Drop:
		r.step = Step{Drop, problem.DeniedByRule, r.step.Why, byRule}
	case spec.Reject:
		r.step = Step{Reject, problem.DeniedByRule, r.step.Why, byRule}
	case spec.Allow:
	}
	for c := range classCount {
		r.views[c] = c.view(source)
	}
	r.groups = groupsIn(r.views[:])
	r.compiled = sync.OnceValue(r.compile)
	return r
}

// view returns the rule as it applies to the class, or nil if it does not.
func (c class) view(r *spec.Rule) *spec.Rule {
	allows := r.Action == spec.Allow
	switch {
	case r.Direction != classes[c].direction:
		return nil
	case c == toHost && allows && r.Destinations.IsAny():
		return nil
	case c == fromExempt && allows:
		narrow := *r
		var opensAny bool
		narrow.Destinations, opensAny = r.Destinations.Within(r.OpensExempt)
		if !opensAny {
			return nil
		}
		return &narrow
	case c == toLinkLocal && !matchesMetadata(r, spec.IPv4) && !matchesMetadata(r, spec.IPv6):
		return nil
	case c == toLinkLocal && allows:
		// A wide allow must not open the metadata service in passing.
		if r.OpensMetadata == nil {
			return nil
		}
		narrow := *r
		narrow.Destinations = spec.SideOf(r.OpensMetadata)
		return &narrow
	default:
		return r
	}
}

// admits reports whether a rule's side includes some of these addresses, with its hosts where they belong.
func admits(side spec.Side, these spec.Ranges) bool {
	return side.IsAny() || side.Likely.Overlaps(these)
}

// RuleCounter names the counter of a rule's hits. It is by name, so it outlasts every change but the rule's deletion.
func RuleCounter(r *spec.Rule) string { return "rule_" + string(r.Name.Key()) }

// compile renders a chain for each class.
func (f *firewall) compile() *Layout {
	var b builder
	for _, r := range f.rules {
		b.Counters = append(b.Counters, RuleCounter(r.Rule))
		for _, set := range r.compiled().sets {
			b.define(set)
		}
	}
	for c := range classCount {
		chain := Chain{Name: classes[c].chain}
		for _, r := range f.byClass[c] {
			for _, a := range r.compiled().rules[c] {
				if a.log != nil && (r.Log || f.logsDrops) {
					chain.Rules = append(chain.Rules, a.log)
				}
				chain.Rules = append(chain.Rules, a.decide)
			}
		}
		chain.Rules = append(chain.Rules, new(f.lastRule(c)))
		b.Chains = append(b.Chains, chain)
	}
	return &b.Layout
}

// lastRule takes the flows of a class that no rule has matched.
func (f *firewall) lastRule(c class) Rule {
	switch fallback := f.fallbacks[c]; {
	case fallback.Outcome == Allow:
		return classes[c].allowed
	case c == internal:
		return goTo(detoursChain)
	default:
		return drop(fallback.Cause)
	}
}

// GoesOutByDefault reports whether a network's hosts reach the uplink over a family unless a rule forbids it.
func (p *Policy) GoesOutByDefault(n Network, family spec.Family) bool {
	hasWay := len(n.Pool) > 0
	if family == spec.IPv6 {
		hasWay = p.CanLeaveOverIPv6(n.Network)
	}
	return hasWay && p.Uplink != 0 && p.firewall.fallbacks[toUplink].Outcome == Allow
}

// filter lets the class's rules decide.
func (j *judgement) filter(c class) Step { return j.filterTo(j.packet.Destination.Addr(), c) }

// filterTo is filter for a flow that is translated to a target, which may be unknown.
func (j *judgement) filterTo(target netip.Addr, c class) Step {
	j.Direction = classes[c].direction
	j.class = c
	for _, r := range j.firewall.byClass[c] {
		if j.matches(r.views[c], j.packet, target) {
			j.Rule = r.Rule
			return r.step
		}
	}
	if c == toHost && j.StaticNAT == nil {
		return stepUnsolicited // the same drop, but a routed prefix has no resource to blame
	}
	return j.firewall.fallbacks[c]
}

func (r *firewallRule) compile() *compiledRule {
	var b builder
	compiled := &compiledRule{}
	for c, view := range r.views {
		if view == nil {
			continue
		}
		verdicts := map[spec.Action]Rule{spec.Allow: classes[c].allowed, spec.Drop: drop(problem.DeniedByRule), spec.Reject: goTo("refuse")}
		for _, match := range b.match(view, class(c)) {
			compiled.rules[c] = append(compiled.rules[c], alternative{logMatch(r.Rule, match), new(rule(match, count(RuleCounter(view)), verdicts[r.Action]))})
		}
	}
	compiled.sets = b.Sets
	for _, group := range r.groups {
		compiled.sets = append(compiled.sets, group.definitions()...)
	}
	return compiled
}
