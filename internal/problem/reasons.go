package problem

// Reason is a stable name for a problem. Programs match on it, so a released one never changes.
// The manual gives a remedy for each, and a test holds the two lists equal.
type Reason string

// Why a request is refused.
const (
	BadValue         Reason = "BAD_VALUE"
	Conflict         Reason = "CONFLICT"
	MissingReference Reason = "MISSING_REFERENCE"
	InUse            Reason = "IN_USE"
	Claimed          Reason = "CLAIMED"
)

// Why the gateway has no spec in force.
const (
	NotConfigured  Reason = "NOT_CONFIGURED"
	SpecUnreadable Reason = "SPEC_UNREADABLE"
)

// Why a resource is pending.
const (
	LinkAbsent      Reason = "LINK_ABSENT"
	LinkDown        Reason = "LINK_DOWN"
	NoPublicAddress Reason = "NO_PUBLIC_ADDRESS"
	NetworkNotReady Reason = "NETWORK_NOT_READY"
	TargetHeld      Reason = "TARGET_HELD"
	FollowingHost   Reason = "FOLLOWING_HOST"
)

// Why a host has not moved yet.
const (
	AwaitingRenewal   Reason = "AWAITING_RENEWAL"    // the host is told at its next renewal
	AwaitingRequest   Reason = "AWAITING_REQUEST"    // it has been told, and has yet to ask for its new address
	MoveOverdue       Reason = "MOVE_OVERDUE"        // it should have been heard from by now
	HostElsewhere     Reason = "HOST_ELSEWHERE"      // it has no lease, and is seen only at another address
	AddressHeld       Reason = "ADDRESS_HELD"        // another host has to move first
	AddressInUse      Reason = "ADDRESS_IN_USE"      // a machine without a lease is on the address
	AddressDeclined   Reason = "ADDRESS_DECLINED"    // a host found the address in use
	PoolExhausted     Reason = "POOL_EXHAUSTED"      // there is no address to move to; also a warning
	DHCPDisabled      Reason = "DHCP_DISABLED"       // nothing can tell the host
	LeaseStoreFailing Reason = "LEASE_STORE_FAILING" // its next lease could not be stored; also a warning
)

// Why an address of a pool is quarantined.
const (
	AnswersProbe Reason = "ANSWERS_PROBE"
	Declined     Reason = "DECLINED"
)

// Why a resource has failed.
const (
	LinkAmbiguous   Reason = "LINK_AMBIGUOUS"
	LinkInUse       Reason = "LINK_IN_USE"
	SubnetOverlap   Reason = "SUBNET_OVERLAP"
	RouteConflict   Reason = "ROUTE_CONFLICT"
	IPv6Disabled    Reason = "IPV6_DISABLED"
	PortInUse       Reason = "PORT_IN_USE"
	ServiceFailed   Reason = "SERVICE_FAILED"
	PortConflict    Reason = "PORT_CONFLICT"
	ShadowsListener Reason = "SHADOWS_LISTENER"
	ShadowsAPI      Reason = "SHADOWS_API"
	PrimaryAddress  Reason = "PRIMARY_ADDRESS"
	KernelRefused   Reason = "KERNEL_REFUSED"
)

// Warnings.
const (
	RuleHidden          Reason = "RULE_HIDDEN"
	RuleNamesAddress    Reason = "RULE_NAMES_ADDRESS"
	AllowOpensNothing   Reason = "ALLOW_OPENS_NOTHING"
	LinkIsPort          Reason = "LINK_IS_PORT"
	NoCarrier           Reason = "NO_CARRIER"
	NoIPv6Uplink        Reason = "NO_IPV6_UPLINK"
	NoFreePorts         Reason = "NO_FREE_PORTS"
	ForeignDHCPServer   Reason = "FOREIGN_DHCP_SERVER"
	DHCPRelayRefused    Reason = "DHCP_RELAY_REFUSED"
	AddressClaimed      Reason = "ADDRESS_CLAIMED"
	HostFlooding        Reason = "HOST_FLOODING"
	DHCPReplyTooLarge   Reason = "DHCP_REPLY_TOO_LARGE"
	OwnTableUnsupported Reason = "OWN_TABLE_UNSUPPORTED"
	NoDNSUpstream       Reason = "NO_DNS_UPSTREAM"
	DNSThroughStub      Reason = "DNS_THROUGH_STUB"
	DHCPMTUTooLarge     Reason = "DHCP_MTU_TOO_LARGE"
	DHCPDNSUnreachable  Reason = "DHCP_DNS_UNREACHABLE"
	DHCPRouteDropped    Reason = "DHCP_ROUTE_DROPPED"
	SpecLost            Reason = "SPEC_LOST"
	SpecStoreFailing    Reason = "SPEC_STORE_FAILING"
	LeasesLost          Reason = "LEASES_LOST"
	LedgerProblem       Reason = "LEDGER_PROBLEM"
	ListenersUnknown    Reason = "LISTENERS_UNKNOWN"
	CountersUnreadable  Reason = "COUNTERS_UNREADABLE"
	ConntrackNearlyFull Reason = "CONNTRACK_NEARLY_FULL"
	ConntrackTableSmall Reason = "CONNTRACK_TABLE_SMALL"
	MaxFlowsNotInForce  Reason = "MAX_FLOWS_NOT_IN_FORCE"
	NeighbourTableSmall Reason = "NEIGHBOUR_TABLE_SMALL"
)

// Warnings about the machine's routes.
const (
	NoDefaultRoute        Reason = "NO_DEFAULT_ROUTE"
	DefaultRouteElsewhere Reason = "DEFAULT_ROUTE_ELSEWHERE" // also why a packet is dropped
	SubnetRoutedElsewhere Reason = "SUBNET_ROUTED_ELSEWHERE"
	RouteOverridden       Reason = "ROUTE_OVERRIDDEN"
)

// Warnings about the tables of other programs. The first three are also obstacles.
const (
	ForeignDropPolicy       Reason = "FOREIGN_DROP_POLICY" // by a rule too, despite its name
	ForeignTranslation      Reason = "FOREIGN_TRANSLATION"
	ForeignNotrack          Reason = "FOREIGN_NOTRACK"
	ForeignTablesUnreadable Reason = "FOREIGN_TABLES_UNREADABLE"
)

// What may stop a flow that the table allows.
const (
	NotInForce             Reason = "NOT_IN_FORCE"
	BridgedHairpin         Reason = "BRIDGED_HAIRPIN"
	RepliesRoutedElsewhere Reason = "REPLIES_ROUTED_ELSEWHERE"
	HostNotThere           Reason = "HOST_NOT_THERE"
	NoNeighbourReply       Reason = "NO_ARP_REPLY" // also a warning, for the uplink's router
)

// Why a packet is dropped.
const (
	Spoofed         Reason = "SPOOFED"           // the source does not belong on its link
	Invalid         Reason = "INVALID"           // conntrack cannot place the packet in a flow
	FlowCut         Reason = "FLOW_CUT"          // a change denied the flow while it was live
	Unsolicited     Reason = "UNSOLICITED"       // from the uplink, and nothing opens the way
	SourceNotListed Reason = "SOURCE_NOT_LISTED" // not among the forward's sources
	NoTarget        Reason = "NO_TARGET"         // the target is held by another machine, or its link is away
	NoOutbound      Reason = "NO_OUTBOUND"       // the source may not go out, or has no address to leave from
	LinkLocal       Reason = "LINK_LOCAL"        // to a metadata service, or the range that most are in
	InternalDefault Reason = "INTERNAL_DEFAULT"  // between networks, or a network and an unnamed link
	IngressDefault  Reason = "INGRESS_DEFAULT"   // firewall.default_ingress
	EgressDefault   Reason = "EGRESS_DEFAULT"    // firewall.default_egress
	LocalDefault    Reason = "LOCAL_DEFAULT"     // firewall.default_local
	DeniedByRule    Reason = "FIREWALL_RULE"     // a drop or a reject
	ConnectionLimit Reason = "CONNECTION_LIMIT"  // nat.max_connections_per_host
	NetworkFailed   Reason = "NETWORK_FAILED"    // to or from the link of a network that has failed
	NoRoute         Reason = "NO_ROUTE"          // the kernel drops it before the table sees it
)

// Why DHCP turns a host away, besides PoolExhausted.
const (
	NotReserved Reason = "NOT_RESERVED" // and the network has no dynamic hosts
	Ignored     Reason = "IGNORED"
)

// What follows from a write.
const (
	PinChanges Reason = "PIN_CHANGES"
	HostMoves  Reason = "HOST_MOVES"
	FlowsCut   Reason = "FLOWS_CUT"
	FlowsReset Reason = "FLOWS_RESET"
)

// A warning about the flow log.
const (
	FlowLogFailing Reason = "FLOW_LOG_FAILING"
)

// Warnings of a pair.
const (
	PeerUnreachable     Reason = "PEER_UNREACHABLE"
	PeerOutOfSync       Reason = "PEER_OUT_OF_SYNC"
	StandbyCannotServe  Reason = "STANDBY_CANNOT_SERVE"
	SpecNotForPair      Reason = "SPEC_NOT_FOR_PAIR"
	AddressDoesNotFloat Reason = "ADDRESS_DOES_NOT_FLOAT"
	AddressesTaken      Reason = "ADDRESSES_TAKEN"
	ElectionBlocked     Reason = "ELECTION_BLOCKED"
	PairProgramFailed   Reason = "PAIR_PROGRAM_FAILED"
)
