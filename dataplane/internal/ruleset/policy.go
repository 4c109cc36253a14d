// Package ruleset says what happens to packets, twice over: Layout and Elements
// render a Policy as an nftables table, and Judge gives the same verdict for one
// flow in user space. Each stage of the packet's path has one file, with its
// two halves side by side. The package touches no kernel.
package ruleset

import (
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/sorted"
	"github.com/gwagent/gwagent/internal/spec"
)

// Link is an interface index. Unlike a name, it survives a rename. 0 is no link.
type Link int

// Policy is a spec made concrete: links found, addresses chosen, hosts located.
// It does not change. A Change makes the next one, which shares most of it.
type Policy struct {
	Frame
	frameLayout func() *Layout // compiled once, for all the policies that have this frame
	firewall    *firewall
	hosts       namedHosts

	forwards        sorted.Map[spec.PublicPort, *Forward] // by their last port, once for each protocol
	sourceShapes    sorted.Map[sourceShape, int]          // how many forwards use each
	staticByPublic  sorted.Map[netip.Addr, *StaticNAT]
	staticByPrivate sorted.Map[netip.Addr, *StaticNAT]

	listeners []spec.PublicPort // the ports that the gateway's own sockets have on pool addresses, sorted
	exits     sorted.Map[netip.Addr, *exit]
}

// Frame is the part of a policy that the table's fixed chains are made of: the links and their addresses.
type Frame struct {
	Uplink     Link
	BridgeMACs []spec.MAC // if the uplink is a bridge, those that reach the gateway itself: its own and its ports'
	IPv6       bool       // the spec uses it
	Primary6   netip.Addr // what masqueraded prefixes leave from
	Networks   []Network
	Closed     []Link // of networks that have failed: nothing passes them
	Detours    []Detour
	Pair       Pair

	hasStaticNATs bool
	filtersLocal  bool // the firewall judges flows to the gateway itself
	namesTargets  bool // an ingress rule has a name among its destinations
}

// Network is a network and its link, which may be absent.
type Network struct {
	*spec.Network
	Link    Link
	HasMACs bool // the link is an Ethernet

	// Those of its public addresses that are on the uplink, sorted. With no Pool, it cannot go out.
	Pool, Draining []netip.Addr
	Guarded        []GuardedSubnet // in address order
}

// GuardedSubnet is a routed subnet that only one host may send from.
type GuardedSubnet struct {
	Prefix netip.Prefix
	Sender spec.MAC
}

// Forward is a forward and its two ends. With no To, it drops what it gets.
type Forward struct {
	*spec.Forward
	Public, To netip.Addr
}

// StaticNAT is a static NAT and its private end. With no To, it drops what it gets.
type StaticNAT struct {
	*spec.StaticNAT
	To netip.Addr
}

// goesOut reports whether the host leaves from the static NAT's address.
func (s *StaticNAT) goesOut() bool { return s.To.IsValid() && s.Target.Network.Masquerade }

// ForwardOn returns the forward that takes a public port, or nil.
func (p *Policy) ForwardOn(port spec.PublicPort) *Forward {
	// Forwards do not overlap, so only the first that ends at or after the port can have it.
	last, f, found := p.forwards.Ceiling(port)
	if !found || last.Addr != port.Addr || last.Protocol != port.Protocol || !f.PublicPorts.Contains(port.Port) {
		return nil
	}
	return f
}

// StaticNATOn returns the static NAT that has a public address, or nil.
func (p *Policy) StaticNATOn(public netip.Addr) *StaticNAT { return p.staticByPublic.Get(public) }

// StaticNATTo returns the static NAT that leads to a private address, or nil.
func (p *Policy) StaticNATTo(private netip.Addr) *StaticNAT { return p.staticByPrivate.Get(private) }

// translations lists all the forwards and static NATs.
func (p *Policy) translations() (all Translations) {
	for port, f := range p.forwards.All() {
		if port.Protocol == f.Protocols[0] {
			all.Forwards = append(all.Forwards, f)
		}
	}
	all.StaticNATs = slices.Collect(p.staticByPublic.Values())
	return all
}

// Inside reports whether addr belongs to one of the networks.
func (f *Frame) Inside(addr netip.Addr) bool {
	return slices.ContainsFunc(f.Networks, func(n Network) bool { return n.Contains(addr) })
}

// NetworkOn returns the network on the given link, or nil.
func (f *Frame) NetworkOn(link Link) *Network {
	for i := range f.Networks {
		if n := &f.Networks[i]; n.Link == link && link != 0 {
			return n
		}
	}
	return nil
}

// names reports whether the link is the uplink or a network's.
func (f *Frame) names(link Link) bool {
	return link != 0 && link == f.Uplink || f.NetworkOn(link) != nil
}

// untranslated returns those of the network's addresses that the outside sees as they are.
func (n Network) untranslated() spec.Ranges {
	if n.IPv6 == nil || !n.IPv6.Routed {
		return nil
	}
	return n.Ranges.Of(spec.IPv6)
}

// routes reports whether addr is in the network's routed IPv6 ranges, and so is not translated.
func (n Network) routes(addr netip.Addr) bool { return n.untranslated().Contains(addr) }

// includes reports whether a sorted list has addr.
func includes(addresses []netip.Addr, addr netip.Addr) bool {
	_, found := slices.BinarySearchFunc(addresses, addr, netip.Addr.Compare)
	return found
}
