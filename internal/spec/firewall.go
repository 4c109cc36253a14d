package spec

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const defaultPriority = 1000

// Direction is the kind of flow that a rule judges.
type Direction uint8

// The directions. Zero is none.
const (
	Ingress Direction = iota + 1
	Egress
	Internal
	Local
)

func (d Direction) String() string {
	return [...]string{"", "ingress", "egress", "internal", "local"}[d]
}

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
	Meta
	Direction Direction
	Action    Action
	Priority  uint32
	Log       bool

	Protocols             []Protocol
	Sources, Destinations Side
	Ports                 Ports
	ICMPType, ICMPCode    OptionalByte

	// Those destinations of an egress allow that name a metadata service. Merging may hide them in wider ones.
	OpensMetadata Ranges
	// Of an ingress allow: the addresses of the networks whose nat.exempt has all of its sources.
	OpensExempt Ranges
}

// Hosts returns the reservations that the rule names, by name.
func (r *Rule) Hosts() []*Reservation {
	return sortedByName(slices.Concat(r.Sources.Hosts, r.Destinations.Hosts))
}

func (r *Rule) uses() (used []Resource) {
	for _, host := range r.Hosts() {
		used = append(used, host)
	}
	return used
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
type Firewall struct {
	Meta
	Ingress, Egress, Local Action
}

// FiltersLocal reports whether any flow to the gateway itself is judged.
func (g *Gateway) FiltersLocal() bool {
	for r := range g.Rules().All() {
		if r.Direction == Local {
			return true
		}
	}
	return g.Firewall().Local == Drop
}

func (p *parser) firewall(meta Meta) Resource {
	at := meta.place()
	src := sourceOf[pb.Firewall](meta)
	return &Firewall{
		Meta:    meta,
		Ingress: optional(p, at.dot("default_ingress"), src.GetDefaultIngress(), keyword(Allow, Drop)),
		Egress:  optional(p, at.dot("default_egress"), src.GetDefaultEgress(), keyword(Allow, Drop)),
		Local:   optional(p, at.dot("default_local"), src.GetDefaultLocal(), keyword(Allow, Drop)),
	}
}

func (p *parser) rule(meta Meta) Resource {
	at := meta.place()
	src := sourceOf[pb.FirewallRule](meta)
	r := &Rule{Meta: meta, Priority: defaultPriority, Log: src.GetLog()}
	if src.Priority != nil {
		r.Priority = src.GetPriority()
	}
	r.Direction, _ = require(p, at.dot("direction"), src.GetDirection(), keyword(Ingress, Egress, Internal, Local))
	r.Action = optional(p, at.dot("action"), src.GetAction(), keyword(Allow, Drop, Reject))

	protocolKnown := true
	if given(src.GetProtocol()) {
		r.Protocols, protocolKnown = read(p, at.dot("protocol"), src.GetProtocol(), parseProtocols)
	}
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

	var destinations []netip.Prefix
	r.Sources, _ = p.side(at.dot("sources"), src.GetSources())
	r.Destinations, destinations = p.side(at.dot("destinations"), src.GetDestinations())
	if r.Direction == Egress && r.Action == Allow {
		r.OpensMetadata = namingMetadata(destinations)
	}
	if r.Direction == Ingress && r.Action == Allow && !r.Sources.IsAny() {
		r.OpensExempt = p.exempting(r.Sources.Likely)
	}
	r.Ports = mergePorts(readAll(p, at.dot("ports"), src.GetPorts(), parsePorts))
	if len(src.GetPorts()) > 0 {
		needs("ports", src.GetPorts()[0], Protocol.hasPorts, "tcp, udp or both")
	}
	r.ICMPType = icmpByte("icmp_type", src.IcmpType)
	r.ICMPCode = icmpByte("icmp_code", src.IcmpCode)
	return r
}

// exempting returns the addresses of the networks that reach all of the peers untranslated.
func (p *parser) exempting(peers Ranges) (addresses Ranges) {
	for _, n := range p.g.networks {
		if n.NAT.Exempt.Covers(peers) {
			addresses = Union(addresses, n.Ranges)
		}
	}
	return addresses
}

func (p *parser) checkByte(at place, n uint32) {
	if n > math.MaxUint8 {
		p.badValue(at, formatUint(n), "is not a number from 0 to 255")
	}
}
