package ruleset

import (
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// Packet is the first packet of a flow, and the link that it arrives on.
type Packet struct {
	spec.Packet
	In Link
	// LeftFrom is the public address of a flow that is live already, which may be draining.
	LeftFrom netip.Addr
	// ForeignDNAT is where another table sends the flow, if one does.
	ForeignDNAT netip.AddrPort
}

// The ICMP requests, which are the types that conntrack starts a flow for.
var (
	icmpRequests   = []uint8{8, 13, 15, 17} // echo, timestamp, information and address mask
	icmpv6Requests = []uint8{128, 139}      // echo and node information
)

// opensFlow is false for an ICMP reply or error that answers nothing: conntrack finds it invalid.
func (p Packet) opensFlow() bool {
	switch p.Protocol {
	case spec.ICMP:
		return p.Source.Addr().Is4() && slices.Contains(icmpRequests, p.ICMPType)
	case spec.ICMPv6:
		return p.Source.Addr().Is6() && slices.Contains(icmpv6Requests, p.ICMPType)
	default:
		return true
	}
}

// Routes is the kernel's routing, as far as a verdict depends on it.
type Routes interface {
	// Route returns the link that leads to addr, or local if the gateway takes it itself.
	Route(addr netip.Addr) (link Link, local bool)
	// Forward is Route for a packet that arrives on a link. Routing rules can tell those apart by link and source.
	Forward(in Link, source, destination netip.Addr) (link Link, local bool)
}

// Outcome is what becomes of a flow.
type Outcome int

// The outcomes. The last two are not the agent's to decide.
const (
	Drop Outcome = iota
	Reject
	Allow
	Local    // for the gateway itself
	Unjudged // from an unnamed link, to another or to the uplink
)

// Step is the point on the packet's path that decides a flow. Each stage declares its own.
type Step struct {
	Outcome Outcome
	Cause   problem.Reason // of a Drop or a Reject
	Why     string         // for people
	by      decider
}

// decider is the part of the spec that a step follows.
type decider int

const (
	byNothing decider = iota
	byRule
	byTranslation
	bySendersNetwork
	byIngressDefault
	byEgressDefault
	byLocalDefault
)

// Verdict is what the table does to a flow, and why.
type Verdict struct {
	Step

	Direction spec.Direction // if the flow got as far as the firewall
	class     class          // likewise
	Rule      *spec.Rule     // if one matched
	Forward   *Forward
	StaticNAT *StaticNAT
	From      *Network // if it comes from one

	// Of a flow that passes:
	Out  Link
	DNAT netip.AddrPort
	SNAT netip.Addr
}

// DecidedBy returns the path of the part of the spec that decides the flow, if one does.
func (v *Verdict) DecidedBy() string {
	switch {
	case v.by == byRule:
		return v.Rule.Path()
	case v.by == byTranslation:
		return v.TranslatedBy()
	case v.by == bySendersNetwork && v.From != nil:
		return v.From.Path()
	case v.by == byIngressDefault:
		return "firewall.default_ingress"
	case v.by == byEgressDefault:
		return "firewall.default_egress"
	case v.by == byLocalDefault:
		return "firewall.default_local"
	default:
		return ""
	}
}

// Denies reports whether the table drops or rejects the flow.
func (v *Verdict) Denies() bool { return v.Outcome == Drop || v.Outcome == Reject }

// TranslatedBy returns the path of the forward or static NAT that takes the flow, if one does.
func (v *Verdict) TranslatedBy() string {
	switch {
	case v.Forward != nil:
		return v.Forward.Path()
	case v.StaticNAT != nil:
		return v.StaticNAT.Path()
	default:
		return ""
	}
}

// Keeps reports whether a live flow that has these translations may go on as it is.
func (v *Verdict) Keeps(dnat netip.AddrPort, snat netip.Addr) bool {
	if dnat != v.DNAT {
		return false
	}
	// A flow need not move just because its host would now pick another address of the pool.
	pooled := v.Direction == spec.Egress && v.StaticNAT == nil && snat.Is4() && v.SNAT.IsValid()
	return snat == v.SNAT || pooled && (includes(v.From.Pool, snat) || includes(v.From.Draining, snat))
}
