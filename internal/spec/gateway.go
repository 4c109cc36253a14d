// Package spec turns the API's Spec message, which keeps a user's spelling,
// into a Gateway, which is typed, defaulted and known to be consistent.
//
// A Gateway never changes. A write makes the next one, which shares all that the
// write did not touch, and a Delta that lists the rest. Everything downstream
// works from that Delta, so a write costs what it changes.
package spec

import (
	"iter"
	"net/netip"

	"github.com/gwagent/gwagent/internal/sorted"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Gateway is a checked spec, the addresses that the agent has pinned for it, and the claims on its resources.
type Gateway struct {
	resources [kindCount]collection
	networks  []*Network // in order: there are few, and every address is looked up among them
	indexes
	pins   pins
	claims sorted.Map[ID, Claim]
	size   size
}

// Blank returns the gateway that a first spec is compared with. It has no uplink, and nothing but defaults.
func Blank() *Gateway {
	g := &Gateway{}
	for _, kind := range kinds {
		if kind.fallback != nil {
			g.add(kind.fallback)
		}
	}
	return g
}

// Uplink returns the public link.
func (g *Gateway) Uplink() *Uplink { return listOf[*Uplink](g, KindUplink).Get("") }

// Networks returns the private networks in the spec's order. The caller must not change the slice.
func (g *Gateway) Networks() []*Network { return g.networks }

// Reservations returns the hosts that have a fixed address.
func (g *Gateway) Reservations() List[*Reservation] { return listOf[*Reservation](g, KindReservation) }

// Forwards returns the port forwards.
func (g *Gateway) Forwards() List[*Forward] { return listOf[*Forward](g, KindForward) }

// StaticNATs returns the hosts that have a public address of their own.
func (g *Gateway) StaticNATs() List[*StaticNAT] { return listOf[*StaticNAT](g, KindStaticNAT) }

// Rules returns the firewall rules. Their order in the spec means nothing: see CompareRules.
func (g *Gateway) Rules() List[*Rule] { return listOf[*Rule](g, KindRule) }

// Records returns the DNS records.
func (g *Gateway) Records() List[*Record] { return listOf[*Record](g, KindRecord) }

// Firewall returns what happens when no rule matches.
func (g *Gateway) Firewall() *Firewall { return listOf[*Firewall](g, KindFirewall).Get("") }

// DNS returns the DNS settings that all networks share.
func (g *Gateway) DNS() *DNS { return listOf[*DNS](g, KindDNS).Get("") }

// NAT returns the NAT settings that all networks share.
func (g *Gateway) NAT() *NAT { return listOf[*NAT](g, KindNAT).Get("") }

// Resources returns the resources of one kind.
func (g *Gateway) Resources(kind Kind) List[Resource] { return listOf[Resource](g, kind) }

func listOf[R Resource](g *Gateway, kind Kind) List[R] { return List[R]{&g.resources[kind]} }

// All yields every resource, in the spec's order.
func (g *Gateway) All() iter.Seq[Resource] {
	return func(yield func(Resource) bool) {
		for kind := range kindCount {
			for r := range g.Resources(kind).All() {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// Len returns how many resources the spec has, less the single ones that it leaves out.
func (g *Gateway) Len() int { return g.size.resources }

// Network returns the network with the given name, ignoring case, or nil.
func (g *Gateway) Network(name Name) *Network { return listOf[*Network](g, KindNetwork).Get(name) }

// NetworkOf returns the network that contains addr, or nil.
func (g *Gateway) NetworkOf(addr netip.Addr) *Network {
	for _, n := range g.networks {
		if n.Contains(addr) {
			return n
		}
	}
	return nil
}

// Message returns the spec as it was sent. It shares its resources' messages with g, so they must not be changed.
func (g *Gateway) Message() *pb.Spec {
	message := &pb.Spec{}
	for r := range g.All() {
		if meta := r.Info(); meta.Source != nil {
			meta.Kind.AddTo(message, meta.Source)
		}
	}
	return message
}

// fork returns a copy of g that can be changed.
func (g *Gateway) fork() *Gateway {
	next := &Gateway{networks: g.networks, indexes: g.indexes.fork(), pins: g.pins.fork(), claims: g.claims.Fork(), size: g.size}
	for kind := range kindCount {
		next.resources[kind] = g.resources[kind].fork()
	}
	return next
}

// add files a parsed resource in a fork.
func (g *Gateway) add(r Resource) {
	meta := r.Info()
	g.resources[meta.Kind].inOrder.Set(meta.Position, r)
	g.fileByName(r)
	g.index(r)
	if n, ok := r.(*Network); ok {
		g.networks = append(g.networks, n)
	}
}

// fileByName goes by the name as it was sent. Even a bad one is filed, so that references to it are not reported too.
func (g *Gateway) fileByName(r Resource) {
	meta := r.Info()
	g.resources[meta.Kind].byName.Set(keyIn(meta.Source), r)
}

// remove takes a resource other than a network out of a fork. Networks go by clear.
func (g *Gateway) remove(r Resource) {
	meta := r.Info()
	resources := &g.resources[meta.Kind]
	resources.inOrder.Delete(meta.Position)
	resources.byName.Delete(meta.Name.Key())
	g.unindex(r)
}

// clear takes every resource out of a fork.
func (g *Gateway) clear() { *g = Gateway{pins: g.pins, claims: g.claims, size: g.size} }
