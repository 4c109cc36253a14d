package conntrack

// The numbers in this file are from linux/netfilter/nfnetlink_conntrack.h and
// nf_conntrack_common.h, except where a comment says otherwise.

// Messages.
const (
	msgNew    = 0
	msgGet    = 1
	msgDelete = 2
)

// In the subsystem of expectations: a message, and an attribute of its answer.
const (
	msgExpectStatsPerCPU = 3
	statExpectCreate     = 2
)

// Attributes of an entry.
const (
	attrOriginal       = 1
	attrReply          = 2
	attrStatus         = 3
	attrProtoInfo      = 4
	attrNATSource      = 6
	attrTimeout        = 7
	attrMark           = 8
	attrSent           = 9
	attrReceived       = 10
	attrID             = 12
	attrNATDestination = 13
	attrMaster         = 14
	attrZone           = 18
	attrTimes          = 20
	attrMarkMask       = 21
	attrFilter         = 25
)

// Within a tuple.
const (
	tupleIP    = 1
	tupleProto = 2

	ipV4Source = 1
	ipV4Dest   = 2
	ipV6Source = 3
	ipV6Dest   = 4

	protoNumber     = 1
	protoSourcePort = 2
	protoDestPort   = 3
	protoICMPType   = 5
	protoICMPCode   = 6
	protoICMPv6Type = 8
	protoICMPv6Code = 9
)

// Within attrSent and attrReceived, and within attrTimes.
const (
	counterBytes = 2

	timeStart = 1
	timeStop  = 2
)

// Within a translation.
const (
	natV4Min = 1
	natProto = 3
	natV6Min = 4

	natPortMin = 1
	natPortMax = 2
)

// Within attrProtoInfo. The states are from nf_conntrack_tcp.h.
const (
	infoTCP  = 1
	tcpState = 1

	tcpTimeWait = 7
	tcpClose    = 8
)

// Within attrFilter. The flags are from the kernel's nf_conntrack_netlink.c.
const (
	filterOriginal = 1

	byProtocol = 1 << 3
	byDestPort = 1 << 5
)

// statusAssured is a bit of attrStatus.
const statusAssured = 1 << 2
