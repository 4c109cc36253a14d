package spec

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const defaultPriority = 1000

// LinkLocal holds the cloud's metadata service, which trusts the gateway's address.
var LinkLocal = netip.MustParsePrefix("169.254.0.0/16")

// Direction is the kind of flow that a rule judges.
type Direction uint8

// The directions. Zero is none.
const (
	Ingress Direction = iota + 1
	Egress
	Internal
)

func (d Direction) String() string { return [...]string{"", "ingress", "egress", "internal"}[d] }

// Action is what a rule does.
type Action uint8

// The actions. Among rules of one priority, the greater comes first.
const (
	Allow Action = iota
	Reject
	Drop
)

func (a Action) String() string { return [...]string{"allow", "reject", "drop"}[a] }

// Rule is a firewall rule. An empty list, or a byte not given, matches anything.
type Rule struct {
	Name      Name
	Direction Direction
	Action    Action
	Priority  uint32

	Protocols             []Protocol
	Sources, Destinations Ranges
	Ports                 []PortRange // sorted and merged
	ICMPType, ICMPCode    OptionalByte

	// Those destinations of an egress allow that were written inside LinkLocal. Merging may hide them in wider ones.
	OpensLinkLocal Ranges
}

// OptionalByte is a number that a rule may leave open.
type OptionalByte struct {
	Given bool
	Value uint8
}

// CompareRules orders rules as they are tried. Names settle the last ties, so that list order never matters.
func CompareRules(a, b *Rule) int {
	if order := cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(b.Action, a.Action)); order != 0 {
		return order
	}
	return cmp.Compare(a.Name.Key(), b.Name.Key())
}

// Firewall says what happens when no rule matches: Allow or Drop.
type Firewall struct{ Ingress, Egress Action }

func (p *parser) firewall(src *pb.Firewall) {
	action := func(field, text string) Action {
		return optional(p, place{field: "firewall." + field}, text, keyword(Allow, Drop))
	}
	p.g.Firewall = Firewall{action("default_ingress", src.GetDefaultIngress()), action("default_egress", src.GetDefaultEgress())}
}

// optional is read for a field whose default is the zero value.
func optional[T any](p *parser, at place, text string, parse func(string) (T, error)) (value T) {
	if given(text) {
		value, _ = read(p, at, text, parse)
	}
	return value
}

func (p *parser) ruleList(srcs []*pb.FirewallRule) {
	p.rules = newRoster(rulesList, len(srcs))
	for _, src := range srcs {
		p.g.Rules = append(p.g.Rules, p.rule(cmp.Or(src, &pb.FirewallRule{})))
	}
}

func (p *parser) rule(src *pb.FirewallRule) *Rule {
	at := p.enrol(&p.rules, src.GetName())
	r := &Rule{Name: at.name, Priority: *cmp.Or(src.Priority, new(uint32(defaultPriority)))}
	r.Direction, _ = require(p, at.dot("direction"), src.GetDirection(), keyword(Ingress, Egress, Internal))
	r.Action = optional(p, at.dot("action"), src.GetAction(), keyword(Allow, Drop, Reject))

	before := len(p.Violations)
	r.Protocols = optional(p, at.dot("protocol"), src.GetProtocol(), parseProtocols)
	protocolKnown := len(p.Violations) == before
	// Ignoring a field that the protocol lacks would widen the rule.
	needs := func(field, value string, has func(Protocol) bool, protocols string) {
		if protocolKnown && !slices.ContainsFunc(r.Protocols, has) {
			p.conflict(at.dot(field), value, "needs "+protocols+" in", at.dot("protocol"))
		}
	}
	icmpByte := func(field string, n *uint32) OptionalByte {
		if n == nil {
			return OptionalByte{}
		}
		needs(field, formatUint(*n), Protocol.isICMP, "icmp")
		p.checkByte(at.dot(field), *n)
		return OptionalByte{true, uint8(*n)}
	}

	r.Sources = p.blocks(at.dot("sources"), src.GetSources(), parseAnyBlock)
	destinations := readAll(p, at.dot("destinations"), src.GetDestinations(), parseAnyBlock)
	if r.Destinations = RangesOf(destinations...); r.Direction == Egress && r.Action == Allow {
		r.OpensLinkLocal = RangesOf(slices.DeleteFunc(destinations, func(d netip.Prefix) bool {
			return d.Bits() < LinkLocal.Bits() || !LinkLocal.Contains(d.Addr())
		})...)
	}
	if r.Ports = mergePorts(readAll(p, at.dot("ports"), src.GetPorts(), parsePorts)); len(src.GetPorts()) > 0 {
		needs("ports", src.GetPorts()[0], Protocol.hasPorts, "tcp, udp or both")
	}
	r.ICMPType, r.ICMPCode = icmpByte("icmp_type", src.IcmpType), icmpByte("icmp_code", src.IcmpCode)
	return r
}

func (p *parser) checkByte(at place, n uint32) {
	if n > math.MaxUint8 {
		p.badValue(at, formatUint(n), "is not a number from 0 to 255")
	}
}

func mergePorts(ranges []PortRange) (merged []PortRange) {
	slices.SortFunc(ranges, func(a, b PortRange) int { return cmp.Compare(a.First, b.First) })
	for _, r := range ranges {
		if n := len(merged) - 1; n >= 0 && int(r.First) <= int(merged[n].Last)+1 {
			merged[n].Last = max(merged[n].Last, r.Last)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}
