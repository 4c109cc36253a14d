// Package spec turns the API's Spec message, which keeps a user's spelling,
// into a Gateway, which is typed, defaulted and known to be consistent.
package spec

import (
	"net/netip"
	"strings"
	"time"

	"go4.org/netipx"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Name is a resource's name, as written. Names are compared ignoring case.
type Name string

// Key returns n in lower case, for comparing and for keying a map.
func (n Name) Key() Name { return Name(strings.ToLower(string(n))) }

// Gateway is a checked spec. Nothing in it changes after Parse. Its lists keep
// the spec's order, and each resource is at the index of its message in Source.
type Gateway struct {
	Source *pb.Spec

	Uplink       Uplink
	Networks     []*Network
	Reservations []*Reservation
	Forwards     []*Forward
	StaticNATs   []*StaticNAT
	Rules        []*Rule
	Firewall     Firewall
	Timeouts     Timeouts
	Upstreams    []netip.AddrPort // none: the gateway's own resolvers

	digest digest
}

// LinkSelector finds a link by name or, if Interface is empty, by MAC.
type LinkSelector struct {
	Interface string
	MAC       MAC
}

// String returns the interface name or the MAC.
func (s LinkSelector) String() string {
	if s.Interface != "" {
		return s.Interface
	}
	return s.MAC.String()
}

// Uplink is the public link.
type Uplink struct {
	Link      LinkSelector
	Addresses []netip.Prefix // host bits kept, sorted
}

// Network is a private link and the subnet on it.
type Network struct {
	Name       Name
	Link       LinkSelector
	Subnet     netip.Prefix
	Address    netip.Addr
	Masquerade bool
	NAT        NAT
	Domain     string // lower case, no final dot
	DHCP       DHCP
	IPv6       *IPv6Settings // nil without a prefix
}

// Prefixes returns the network's addresses, one prefix for each of its families.
func (n *Network) Prefixes() []netip.Prefix {
	if n.IPv6 == nil {
		return []netip.Prefix{n.Subnet}
	}
	return []netip.Prefix{n.Subnet, n.IPv6.Prefix}
}

// Contains reports whether addr belongs to the network.
func (n *Network) Contains(addr netip.Addr) bool {
	return n.Subnet.Contains(addr) || n.IPv6 != nil && n.IPv6.Prefix.Contains(addr)
}

// Hosts returns the subnet without its network and broadcast addresses.
func (n *Network) Hosts() netipx.IPRange {
	all := netipx.RangeOfPrefix(n.Subnet)
	return netipx.IPRangeFrom(all.From().Next(), all.To().Prev())
}

// DHCP is one network's DHCP service.
type DHCP struct {
	Enabled, Dynamic, Probe   bool
	PushDefaultRoute, PushDNS bool

	// Pool holds only host addresses, but may span the gateway's and reserved ones.
	Pool netipx.IPRange
	Timers

	DNSServers []netip.Addr
	DNSSearch  []string
	Routes     []Route
	MTU        uint16 // 0: not sent
}

// Timers are a lease's times, in whole seconds, with Renew < Rebind < Lease.
type Timers struct {
	Lease, Renew, Rebind, Settle time.Duration
}

// Route is a route that hosts get through DHCP.
type Route struct {
	Destination netip.Prefix
	Via         netip.Addr
}

// Reservation gives a host a fixed address.
type Reservation struct {
	Name     Name
	Network  *Network
	MAC      MAC
	IP, IPv6 netip.Addr // zero: the agent pins one
}

// Declared returns the reservation's address of one family, if the spec gives it.
func (r *Reservation) Declared(family Family) netip.Addr {
	if family == IPv6 {
		return r.IPv6
	}
	return r.IP
}

// Target is the private end of a translation: a reservation's host, wherever it
// is now, or else a fixed address.
type Target struct {
	Network     *Network
	Reservation *Reservation
	IP          netip.Addr
}

// Forward sends public ports to a private host.
type Forward struct {
	Name         Name
	Protocols    []Protocol // TCP, UDP or both, in that order
	PublicIP     netip.Addr // zero: the primary
	PublicPorts  PortRange
	Target       Target
	PrivatePorts PortRange // one port, or as many as PublicPorts

	// Sources are sorted, merged and of the forward's family. None means anyone.
	Sources     Ranges
	ShadowLocal bool
}

// PrivatePort returns the port that the given public port maps to.
func (f *Forward) PrivatePort(public uint16) uint16 {
	if f.PrivatePorts.Len() == 1 {
		return f.PrivatePorts.First
	}
	return f.PrivatePorts.First + (public - f.PublicPorts.First)
}

// Network returns the network with the given name, ignoring case, or nil.
func (g *Gateway) Network(name Name) *Network {
	for _, n := range g.Networks {
		if strings.EqualFold(string(n.Name), string(name)) {
			return n
		}
	}
	return nil
}

// NetworkOf returns the network that contains addr, or nil.
func (g *Gateway) NetworkOf(addr netip.Addr) *Network {
	for _, n := range g.Networks {
		if n.Contains(addr) {
			return n
		}
	}
	return nil
}
