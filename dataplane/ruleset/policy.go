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
	Frame
	Forwards []*Forward // nil in the place of one that is left out

	indexOnce, rulesOnce sync.Once
	indexed              index
	byClass              [classes][]*spec.Rule
}

// Frame is all of a policy but its forwards.
type Frame struct {
	Uplink     Link
	IPv6       bool       // the spec uses it
	Primary6   netip.Addr // what masqueraded prefixes leave from
	Networks   []Network
	Closed     []Link // of networks that have failed: nothing passes them
	StaticNATs []StaticNAT
	Rules      []*spec.Rule
	Firewall   spec.Firewall
}

// Network is a network and its link, which may be absent.
type Network struct {
	*spec.Network
	Link Link

	// Those of its public addresses that are on the uplink. With no Pool, it cannot go out.
	Pool, Draining []netip.Addr
}

// routes reports whether addr is one of the network's that the outside sees as it is.
func (n Network) routes(addr netip.Addr) bool {
	return n.IPv6 != nil && n.IPv6.Routed && n.IPv6.Prefix.Contains(addr)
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

// StopsDraining reports whether p ends flows that old let drain. That shows nowhere in the table.
func (p *Policy) StopsDraining(old *Policy) bool {
	return slices.ContainsFunc(old.Networks, func(before Network) bool {
		n := p.networkOn(before.Link)
		return n != nil && slices.ContainsFunc(before.Draining, func(addr netip.Addr) bool { return !slices.Contains(n.Draining, addr) })
	})
}

// index finds translations by address. It is built when a flow is first judged.
type index struct {
	forwards                        map[spec.Protocol]map[netip.Addr][]*Forward // sorted by port
	staticByPublic, staticByPrivate map[netip.Addr]*StaticNAT
}

func (p *Policy) index() *index {
	p.indexOnce.Do(func() {
		x := index{
			forwards:       map[spec.Protocol]map[netip.Addr][]*Forward{spec.TCP: {}, spec.UDP: {}},
			staticByPublic: map[netip.Addr]*StaticNAT{}, staticByPrivate: map[netip.Addr]*StaticNAT{},
		}
		for _, f := range p.Forwards {
			if f == nil {
				continue
			}
			for _, protocol := range f.Protocols {
				x.forwards[protocol][f.Public] = append(x.forwards[protocol][f.Public], f)
			}
		}
		for _, byAddress := range x.forwards {
			for _, forwards := range byAddress {
				slices.SortFunc(forwards, func(a, b *Forward) int { return cmp.Compare(a.PublicPorts.Last, b.PublicPorts.Last) })
			}
		}
		for i, s := range p.StaticNATs {
			x.staticByPublic[s.PublicIP], x.staticByPrivate[s.To] = &p.StaticNATs[i], &p.StaticNATs[i]
		}
		p.indexed = x
	})
	return &p.indexed
}

// endingFrom returns those of the sorted forwards whose ports end at or after port.
func endingFrom(forwards []*Forward, port uint16) []*Forward {
	i, _ := slices.BinarySearchFunc(forwards, port, func(f *Forward, port uint16) int { return cmp.Compare(f.PublicPorts.Last, port) })
	return forwards[i:]
}

// forwardAt returns the forward that takes the given public port, or nil.
func (p *Policy) forwardAt(protocol spec.Protocol, public netip.AddrPort) *Forward {
	rest := endingFrom(p.index().forwards[protocol][public.Addr()], public.Port())
	if len(rest) > 0 && rest[0].PublicPorts.Contains(public.Port()) {
		return rest[0]
	}
	return nil
}

// networkOn returns the network on the given link, or nil.
func (p *Policy) networkOn(link Link) *Network {
	for i := range p.Networks {
		if n := &p.Networks[i]; n.Link == link && link != 0 {
			return n
		}
	}
	return nil
}

// Inside reports whether addr belongs to one of the networks.
func (p *Policy) Inside(addr netip.Addr) bool {
	return slices.ContainsFunc(p.Networks, func(n Network) bool { return n.Contains(addr) })
}
