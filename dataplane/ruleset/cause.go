package ruleset

import "strings"

// Cause is why a packet is dropped. Each has a counter in the table.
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
)

// Causes lists every cause.
var Causes = []Cause{
	Spoofed, Invalid, FlowCut, Unsolicited, SourceNotListed, NoTarget, NoOutbound, LinkLocal, InternalDefault,
}

func (c Cause) counter() string { return "drop_" + strings.ToLower(string(c)) }
