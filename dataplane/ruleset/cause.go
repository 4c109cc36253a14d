package ruleset

import "strings"

// Cause is why a packet is dropped.
type Cause string

// The causes, under their names in the API.
const (
	Spoofed         Cause = "SPOOFED"           // the source does not belong on its link
	Invalid         Cause = "INVALID"           // conntrack cannot place the packet in a flow
	FlowCut         Cause = "FLOW_CUT"          // a change denied the flow while it was live
	Unsolicited     Cause = "UNSOLICITED"       // from the uplink, and nothing opens the way
	SourceNotListed Cause = "SOURCE_NOT_LISTED" // not among the forward's sources
	NoTarget        Cause = "NO_TARGET"         // the target is held by another machine, or its link is away
	NoOutbound      Cause = "NO_OUTBOUND"       // the source may not go out, or has no address to leave from
	LinkLocal       Cause = "LINK_LOCAL"        // to the metadata service's range
	InternalDefault Cause = "INTERNAL_DEFAULT"  // between networks, or a network and an unnamed link
	IngressDefault  Cause = "INGRESS_DEFAULT"   // firewall.default_ingress
	EgressDefault   Cause = "EGRESS_DEFAULT"    // firewall.default_egress
	DeniedByRule    Cause = "FIREWALL_RULE"     // a drop or a reject
	ConnectionLimit Cause = "CONNECTION_LIMIT"  // nat.max_connections_per_host
	NetworkFailed   Cause = "NETWORK_FAILED"    // to or from the link of a network that has failed

	// NoRoute has no counter: the kernel drops the packet before the table sees it.
	NoRoute Cause = "NO_ROUTE"
)

// Causes lists every cause that has a counter.
var Causes = []Cause{
	Spoofed, Invalid, FlowCut, Unsolicited, SourceNotListed, NoTarget, NoOutbound, LinkLocal, InternalDefault,
	IngressDefault, EgressDefault, DeniedByRule, ConnectionLimit, NetworkFailed,
}

// Counter names the cause's counter in the table.
func (c Cause) Counter() string { return "drop_" + strings.ToLower(string(c)) }
