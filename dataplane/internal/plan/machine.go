package plan

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// RouterPrefix is the link-local address that the gateway has on every IPv6 network.
var RouterPrefix = netip.PrefixFrom(neighbour.Router, 64)

// Link is a network interface. The zero value is an absent one.
type Link struct {
	Index       ruleset.Link
	Name        string // fit to print
	KernelName  string // which may be any bytes
	MAC         spec.MAC
	MTU         int
	Up, Carrier bool
	Bond        bool
	Master      ruleset.Link
	Bridge      bool
	Loopback    bool
}

// Address is an address on a link. The ledger stores it as JSON.
type Address struct {
	Link   ruleset.Link `json:"link"`
	Prefix netip.Prefix `json:"prefix"`
}

// Assigned is an address that a link has.
type Assigned struct {
	Address
	Ours     bool // the agent added it
	Unstable bool // temporary, deprecated, or not yet known to be unique
}

// Machine is the kernel's links, addresses and routes at one moment. It does not change.
type Machine struct {
	Links     []Link
	Addresses []Assigned // those of global scope, and RouterPrefix, in the kernel's order

	byIndex  map[ruleset.Link]Link
	assigned map[Address]bool
	systems  []Address // those that the agent did not add
	routes   routeTable
}

// NewMachine returns a machine with the given links and addresses, and the routes of its main table.
func NewMachine(links []Link, addresses []Assigned, routes ...Route) *Machine {
	m := &Machine{Links: links, Addresses: addresses, byIndex: map[ruleset.Link]Link{}, assigned: map[Address]bool{}}
	m.routes = newRouteTable(routes, addresses)
	for _, link := range links {
		m.byIndex[link.Index] = link
	}
	for _, a := range addresses {
		m.assigned[a.Address] = true
		if !a.Ours {
			m.systems = append(m.systems, a.Address)
		}
	}
	return m
}

// With returns the machine as it will be once the agent has added some addresses.
func (m *Machine) With(added []Address) *Machine {
	if len(added) == 0 {
		return m
	}
	next := *m
	next.Addresses = slices.Clone(m.Addresses)
	next.assigned = maps.Clone(m.assigned)
	for _, a := range added {
		next.Addresses = append(next.Addresses, Assigned{Address: a, Ours: true})
		next.assigned[a] = true
	}
	return &next
}

// Keeping returns the machine as it will be once the agent has removed those of its addresses that are not kept.
func (m *Machine) Keeping(isKept func(Address) bool) *Machine {
	next := *m
	next.Addresses = nil
	next.assigned = map[Address]bool{}
	for _, a := range m.Addresses {
		if !a.Ours || isKept(a.Address) {
			next.Addresses = append(next.Addresses, a)
			next.assigned[a.Address] = true
		}
	}
	return &next
}

// Link returns the link with the given index.
func (m *Machine) Link(index ruleset.Link) Link { return m.byIndex[index] }

// Has reports whether the address is on its link.
func (m *Machine) Has(a Address) bool { return m.assigned[a] }

// isLocal reports whether the system has the address, on any link.
func (m *Machine) isLocal(addr netip.Addr) bool {
	return slices.ContainsFunc(m.systems, func(a Address) bool { return a.Prefix.Addr() == addr })
}

// Missing returns those of the addresses that are not on their links.
func (m *Machine) Missing(addresses []Address) []Address {
	return slices.DeleteFunc(slices.Clone(addresses), m.Has)
}

// Find returns the one link that the selector names, or why there is none.
func (m *Machine) Find(selector spec.LinkSelector) (Link, *problem.Problem) {
	found := m.matching(selector)
	switch len(found) {
	case 0:
		return Link{}, problem.Pending(problem.LinkAbsent, "waiting for link %s", selector)
	case 1:
		return found[0], nil
	default:
		return Link{}, problem.Failed(problem.LinkAmbiguous, "%s and %s both have MAC %s; name the link by its interface",
			found[0].Name, found[1].Name, selector.MAC)
	}
}

func (m *Machine) matching(selector spec.LinkSelector) (found []Link) {
	for _, link := range m.Links {
		if link.Name == selector.Interface || selector.Interface == "" && link.MAC == selector.MAC {
			found = append(found, link)
		}
	}
	return found
}

// Listener is a socket on the gateway that a forward could shadow.
type Listener struct {
	Protocol spec.Protocol
	Addr     netip.AddrPort
	Link     ruleset.Link // if it is bound to one
	V6Only   bool
	IsAPI    bool
	// MaybeClient marks a UDP port that the kernel also hands out to clients, as WireGuard's usual one is.
	MaybeClient bool
}

// receives reports whether the listener takes what arrives on the uplink for the public address.
func (l Listener) receives(public netip.Addr, uplink ruleset.Link) bool {
	addr := l.Addr.Addr()
	switch {
	case l.Link != 0 && l.Link != uplink:
		return false
	case addr == netip.IPv6Unspecified():
		return public.Is6() || !l.V6Only
	case addr == netip.IPv4Unspecified():
		return !public.Is6()
	default:
		return addr == public
	}
}
