package spec

import (
	"cmp"
	"iter"
	"math"
	"net/netip"
	"strings"

	"github.com/gwagent/gwagent/internal/sorted"
)

// indexes let a write be checked against the rest of a gateway without reading it.
type indexes struct {
	holders
	users sorted.Map[reference, Resource]
	named sorted.Map[netip.Addr, int] // how often each machine is named by address
}

// holders has the things that only one resource may have, and which has them.
type holders struct {
	links         sorted.Map[LinkSelector, Resource]
	reservedMACs  sorted.Map[macOnNetwork, *Reservation]
	reservedIPs   sorted.Map[netip.Addr, *Reservation]
	publicPorts   sorted.Map[PublicPort, *Forward]
	staticPublics sorted.Map[netip.Addr, *StaticNAT]
	staticHosts   sorted.Map[staticHost, *StaticNAT]
	recordHosts   sorted.Map[recordAt, *Record]
}

func (x indexes) fork() indexes {
	return indexes{
		holders: holders{
			links:         x.links.Fork(),
			reservedMACs:  x.reservedMACs.Fork(),
			reservedIPs:   x.reservedIPs.Fork(),
			publicPorts:   x.publicPorts.Fork(),
			staticPublics: x.staticPublics.Fork(),
			staticHosts:   x.staticHosts.Fork(),
			recordHosts:   x.recordHosts.Fork(),
		},
		users: x.users.Fork(),
		named: x.named.Fork(),
	}
}

// index records what r refers to. What it holds, it took as it was parsed.
func (x *indexes) index(r Resource) {
	for _, used := range r.uses() {
		x.users.Set(reference{used.Info().Slot, r.Info().Slot}, r)
	}
	for _, addr := range r.namedHosts() {
		x.named.Set(addr, x.named.Get(addr)+1)
	}
}

func (x *indexes) unindex(r Resource) {
	r.release(&x.holders)
	for _, used := range r.uses() {
		x.users.Delete(reference{used.Info().Slot, r.Info().Slot})
	}
	for _, addr := range r.namedHosts() {
		if others := x.named.Get(addr) - 1; others > 0 {
			x.named.Set(addr, others)
		} else {
			x.named.Delete(addr)
		}
	}
}

// UsersOf yields the resources that refer to a reservation, in the spec's order.
func (g *Gateway) UsersOf(r Resource) iter.Seq[Resource] {
	used := r.Info().Slot
	return g.users.Between(reference{used: used}, reference{used, Slot{kindCount, math.MaxUint64}})
}

// NamesHostAt reports whether the spec names a machine by this address: as the
// target of a forward or a static NAT, or as a router. DHCP withholds such an address from other hosts.
func (g *Gateway) NamesHostAt(addr netip.Addr) bool { return g.named.Get(addr) > 0 }

// NamedHosts yields, in order, the addresses for which NamesHostAt holds.
func (g *Gateway) NamedHosts() iter.Seq[netip.Addr] { return g.named.Keys() }

// ReservationOf returns the reservation of a MAC on the named network, or nil.
func (g *Gateway) ReservationOf(network Name, mac MAC) *Reservation {
	n := g.Network(network)
	if n == nil {
		return nil
	}
	return g.reservedMACs.Get(macOnNetwork{n.Position, mac})
}

// ForwardOn returns the forward that takes a public port, or nil.
func (g *Gateway) ForwardOn(port PublicPort) *Forward { return g.publicPorts.Get(port) }

// ForwardsOn yields the forwards that declare a public address, once for each port that they take.
func (g *Gateway) ForwardsOn(public netip.Addr) iter.Seq[*Forward] {
	return g.publicPorts.Between(PublicPort{Addr: public}, PublicPort{public, math.MaxUint8, math.MaxUint16})
}

// StaticNATOn returns the static NAT that has a public address, or nil.
func (g *Gateway) StaticNATOn(public netip.Addr) *StaticNAT { return g.staticPublics.Get(public) }

// StaticNATTo returns the static NAT whose private_ip is addr, or nil.
func (g *Gateway) StaticNATTo(addr netip.Addr) *StaticNAT {
	s := g.staticHosts.Get(staticHost{addr: addr})
	if s == nil || s.Target.Reservation != nil {
		return nil
	}
	return s
}

// reference says that one resource uses another.
type reference struct{ used, user Slot }

func (r reference) Compare(other reference) int {
	if order := r.used.Compare(other.used); order != 0 {
		return order
	}
	return r.user.Compare(other.user)
}

type macOnNetwork struct {
	network Position
	mac     MAC
}

func (m macOnNetwork) Compare(other macOnNetwork) int {
	return cmp.Or(m.network.Compare(other.network), m.mac.Compare(other.mac))
}

// PublicPort is one port of one protocol on a public address.
//
// In a gateway an unset address stands for the primary. Only the machine knows
// which that is, so here it differs from every declared address.
type PublicPort struct {
	Addr     netip.Addr
	Protocol Protocol
	Port     uint16
}

// Compare orders ports by address, then protocol, then number.
func (p PublicPort) Compare(other PublicPort) int {
	if p.Addr != other.Addr {
		return p.Addr.Compare(other.Addr)
	}
	if p.Protocol != other.Protocol {
		return cmp.Compare(p.Protocol, other.Protocol)
	}
	return cmp.Compare(p.Port, other.Port)
}

// staticHost is the private end of a static NAT: by address if the spec gives one, and else by reservation.
type staticHost struct {
	addr        netip.Addr
	reservation Name
}

func (h staticHost) Compare(other staticHost) int {
	return cmp.Or(h.addr.Compare(other.addr), h.reservation.Compare(other.reservation))
}

// Compare orders selectors, so that they can key a map.
func (s LinkSelector) Compare(other LinkSelector) int {
	return cmp.Or(strings.Compare(s.Interface, other.Interface), s.MAC.Compare(other.MAC))
}
