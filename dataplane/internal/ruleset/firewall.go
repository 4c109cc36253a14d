package ruleset

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// A class is a kind of flow that has its own chain of rules, and its own outcome when none matches.
type class int

const (
	toForward class = iota
	toHost          // static NAT, or a routed prefix
	toUplink
	toLinkLocal // and to the metadata services outside that range
	internal

	classCount
)

var classes = [classCount]struct {
	direction spec.Direction
	chain     string
	allowed   Rule // what an allowed flow does next
}{
	toForward:   {spec.Ingress, "forward_rules", back},
	toHost:      {spec.Ingress, "host_rules", back},
	toUplink:    {spec.Egress, "egress_rules", goTo("limits")},
	toLinkLocal: {spec.Egress, "link_local_rules", goTo("limits")},
	internal:    {spec.Internal, "internal_rules", goTo("limits")},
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
)

// firewall is a gateway's rules and defaults. It does not change.
type firewall struct {
	rules     []*firewallRule             // in the spec's order
	byClass   [classCount][]*firewallRule // in the order in which they are tried
	fallbacks [classCount]Step
	layout    func() *Layout // compiled once
}

// firewallRule is a rule of the spec, and all that is derived from it. It passes from one firewall to the next.
type firewallRule struct {
	*spec.Rule
	step     Step
	views    [classCount]*spec.Rule // the rule as it applies to each class, if it does
	compiled func() *compiledRule
}

type compiledRule struct {
	sets  []*Set
	rules [classCount][]*Rule
}

func newFirewall(g *spec.Gateway, earlier *firewall) *firewall {
	known := make(map[*spec.Rule]*firewallRule, len(earlier.rules))
	for _, r := range earlier.rules {
		known[r.Rule] = r
	}
	f := &firewall{fallbacks: fallbacksOf(g.Firewall())}
	f.layout = sync.OnceValue(f.compile)
	for r := range g.Rules().All() {
		if known[r] == nil {
			known[r] = newFirewallRule(r)
		}
		f.rules = append(f.rules, known[r])
	}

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
	}
	if defaults.Ingress == spec.Drop {
		fallbacks[toForward] = stepIngressClosed
	}
	if defaults.Egress == spec.Drop {
		fallbacks[toUplink] = stepEgressClosed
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
	r.compiled = sync.OnceValue(r.compile)
	return r
}

// view returns the rule as it applies to the class, or nil if it does not.
func (c class) view(r *spec.Rule) *spec.Rule {
	allows := r.Action == spec.Allow
	switch {
	case r.Direction != classes[c].direction:
		return nil
	case c == toHost && allows && r.Destinations == nil:
		return nil
	case c == toLinkLocal && !matchesMetadata(r, spec.IPv4) && !matchesMetadata(r, spec.IPv6):
		return nil
	case c == toLinkLocal && allows:
		// A wide allow must not open the metadata service in passing.
		if r.OpensMetadata == nil {
			return nil
		}
		narrow := *r
		narrow.Destinations = r.OpensMetadata
		return &narrow
	default:
		return r
	}
}

// admits reports whether a rule's addresses, of which none means any, include some of these.
func admits(listed, these spec.Ranges) bool { return listed == nil || listed.Overlaps(these) }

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
			chain.Rules = append(chain.Rules, r.compiled().rules[c]...)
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
		hasWay = n.IPv6.Routed || p.Primary6.IsValid()
	}
	return hasWay && p.Uplink != 0 && p.firewall.fallbacks[toUplink].Outcome == Allow
}

// filter lets the class's rules decide.
func (j *judgement) filter(c class) Step {
	j.Direction = classes[c].direction
	j.class = c
	for _, r := range j.firewall.byClass[c] {
		if matches(r.views[c], j.packet) {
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
			compiled.rules[c] = append(compiled.rules[c], new(rule(match, count(RuleCounter(view)), verdicts[r.Action])))
		}
	}
	compiled.sets = b.Sets
	return compiled
}

// match returns tests of which any one means that the rule applies: one for each family and protocol.
func (b *builder) match(r *spec.Rule, c class) []Rule {
	addresses := b.matchAddresses(r, c)
	if r.Protocols == nil {
		return addresses
	}
	var ports []span
	for _, p := range r.Ports {
		ports = append(ports, span{binary.BigEndian.AppendUint16(nil, p.First), binary.BigEndian.AppendUint16(nil, p.Last)})
	}
	details := rule(icmpType.isGiven(r.ICMPType), icmpCode.isGiven(r.ICMPCode), b.amongSpans(c.destinationPort(), ports))

	var tests []Rule
	for _, test := range addresses {
		for _, p := range r.Protocols {
			tests = append(tests, rule(test, protocol(p), details))
		}
	}
	return tests
}

func (b *builder) matchAddresses(r *spec.Rule, c class) (tests []Rule) {
	if r.Sources == nil && r.Destinations == nil {
		return []Rule{nil} // one test, which both families pass
	}
	for _, f := range []*family{ipv4, ipv6} {
		sources := r.Sources.Of(f.version)
		destinations := r.Destinations.Of(f.version)
		if (r.Sources == nil || len(sources) > 0) && (r.Destinations == nil || len(destinations) > 0) {
			tests = append(tests, rule(f.only(), b.among(f.saddr, sources), b.among(c.destination(f), destinations)))
		}
	}
	return tests
}

// destination is the address that the sender gave. The rules of forwards
// also run after another table's translation, when only conntrack knows it.
func (c class) destination(f *family) field {
	if c != toForward {
		return f.daddr
	}
	return f.originalDaddr
}

// destinationPort is destination for the port.
func (c class) destinationPort() field {
	if c != toForward {
		return dport
	}
	return originalDport
}

func (f field) isGiven(b spec.OptionalByte) Rule {
	if !b.Given {
		return nil
	}
	return f.is(b.Value)
}

func matches(r *spec.Rule, p Packet) bool {
	byteMatches := func(b spec.OptionalByte, value uint8) bool { return !b.Given || b.Value == value }
	port := p.Destination.Port()
	return (r.Protocols == nil || slices.Contains(r.Protocols, p.Protocol)) &&
		(r.Sources == nil || r.Sources.Contains(p.Source.Addr())) &&
		(r.Destinations == nil || r.Destinations.Contains(p.Destination.Addr())) &&
		(r.Ports == nil || r.Ports.Overlaps(spec.PortRange{First: port, Last: port})) &&
		byteMatches(r.ICMPType, p.ICMPType) && byteMatches(r.ICMPCode, p.ICMPCode)
}
