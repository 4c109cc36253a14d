// Package ruleset says what happens to packets, twice over: Compile renders a
// Policy as an nftables table, and Judge gives the same verdict for one flow in
// user space. It touches no kernel. It is not a public API.
package ruleset

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"

	"github.com/gwagent/gwagent/internal/spec"
)

// Link is an interface index. Unlike a name, it survives a rename. 0 is no link.
type Link int

// Policy is a spec made concrete: links found, addresses chosen, hosts located.
// It must not change once it is in use.
type Policy struct {
	Uplink   Link
	Primary  netip.Addr
	Networks []Network
	Forwards []Forward

	indexOnce sync.Once
	byPort    map[spec.Protocol][]*Forward // sorted by public address and port
}

// Network is a network and its link, which may be absent.
type Network struct {
	*spec.Network
	Link Link
}

// Forward is a forward and its two ends. With no To, it drops what it gets.
type Forward struct {
	*spec.Forward
	Public, To netip.Addr
}

func (f Forward) sameOnTheWire(g Forward) bool {
	if f.Public != g.Public || f.To != g.To {
		return false
	}
	return f.Forward == g.Forward || f.PublicPorts == g.PublicPorts && f.PrivatePorts == g.PrivatePorts &&
		slices.Equal(f.Protocols, g.Protocols) && slices.Equal(f.Sources, g.Sources)
}

// forwardAt returns the forward that takes the given public port, or nil.
func (p *Policy) forwardAt(protocol spec.Protocol, public netip.AddrPort) *Forward {
	p.indexOnce.Do(p.indexForwards)
	forwards := p.byPort[protocol]
	i, _ := slices.BinarySearchFunc(forwards, public, func(f *Forward, public netip.AddrPort) int {
		return cmp.Or(f.Public.Compare(public.Addr()), cmp.Compare(f.PublicPorts.Last, public.Port()))
	})
	if i < len(forwards) && forwards[i].Public == public.Addr() && forwards[i].PublicPorts.Contains(public.Port()) {
		return forwards[i]
	}
	return nil
}

func (p *Policy) indexForwards() {
	p.byPort = map[spec.Protocol][]*Forward{}
	for i, f := range p.Forwards {
		for _, protocol := range f.Protocols {
			p.byPort[protocol] = append(p.byPort[protocol], &p.Forwards[i])
		}
	}
	for _, forwards := range p.byPort {
		slices.SortFunc(forwards, func(a, b *Forward) int {
			return cmp.Or(a.Public.Compare(b.Public), cmp.Compare(a.PublicPorts.Last, b.PublicPorts.Last))
		})
	}
}

// networkOn returns the network on the given link, or nil.
func (p *Policy) networkOn(link Link) *Network {
	for i, n := range p.Networks {
		if n.Link == link && link != 0 {
			return &p.Networks[i]
		}
	}
	return nil
}

// Inside reports whether addr belongs to one of the networks.
func (p *Policy) Inside(addr netip.Addr) bool {
	return slices.ContainsFunc(p.Networks, func(n Network) bool { return n.Subnet.Contains(addr) })
}

// present returns the networks that have a link.
func (p *Policy) present() []Network {
	return slices.DeleteFunc(slices.Clone(p.Networks), func(n Network) bool { return n.Link == 0 })
}
