package spec

import (
	"bytes"
	"net"
	"net/netip"
	"strconv"
)

// MAC is an Ethernet address. Unlike net.HardwareAddr, it can key a map.
type MAC [6]byte

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// Compare orders MACs by their bytes.
func (m MAC) Compare(other MAC) int { return bytes.Compare(m[:], other[:]) }

// IsZero reports whether m is unset.
func (m MAC) IsZero() bool { return m == MAC{} }

// IsHost reports whether a single machine can have m as its address.
func (m MAC) IsHost() bool { return !m.IsZero() && m[0]&1 == 0 }

// Protocol is an IP protocol number.
type Protocol uint8

// The protocols that the spec has names for.
const (
	ICMP   Protocol = 1
	TCP    Protocol = 6
	UDP    Protocol = 17
	ICMPv6 Protocol = 58
)

func (p Protocol) String() string {
	switch p {
	case ICMP:
		return "icmp"
	case TCP:
		return "tcp"
	case UDP:
		return "udp"
	default:
		return strconv.Itoa(int(p))
	}
}

// hasPorts reports whether the agent can match and forward the protocol's ports.
func (p Protocol) hasPorts() bool { return p == TCP || p == UDP }

// isICMP reports whether p is either family's ICMP.
func (p Protocol) isICMP() bool { return p == ICMP || p == ICMPv6 }

// Family is an IP version.
type Family uint8

// The two families.
const (
	IPv4 Family = 4
	IPv6 Family = 6
)

// FamilyOf returns the family of addr. An unset address counts as IPv4, as the primary does.
func FamilyOf(addr netip.Addr) Family {
	if addr.Is6() {
		return IPv6
	}
	return IPv4
}
