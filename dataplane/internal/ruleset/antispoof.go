package ruleset

import (
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/google/nftables"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// antispoof lets a network use only its own addresses, and nobody else use them.
func (c *compiler) antispoof() {
	rules := append(c.ownSources(back), rule(iif.in(networkLinks), drop(problem.Spoofed)))
	c.chain("antispoof", Hook{}, append(rules, c.fromAny(c.inside).then(drop(problem.Spoofed))...)...)
}

// spoofed cannot know the sender's MAC, and takes a guarded subnet's packet to come from the right one.
func (j *judgement) spoofed() bool {
	if j.From != nil {
		return !j.From.Contains(j.packet.Source.Addr())
	}
	return j.Inside(j.packet.Source.Addr())
}

// ownSources returns rules that give verdict to each network's packets that have one of its own addresses.
func (c *compiler) ownSources(verdict Rule) (rules []Rule) {
	for _, n := range c.present() {
		rules = append(rules, c.fromAny(n.Ranges.Without(n.guardedRanges())).after(n.isIn()).then(verdict)...)
		rules = append(rules, c.fromTheirSenders(n.Guarded).after(n.isIn(), fromEthernet).then(verdict)...)
	}
	return rules
}

func (n Network) guardedRanges() (ranges spec.Ranges) {
	for _, g := range n.Guarded {
		ranges = append(ranges, spec.RangesOf(g.Prefix)...)
	}
	return spec.Union(ranges)
}

// fromGuarded matches the packets on a network's link that have a guarded subnet's source, whoever sends them.
func (c *compiler) fromGuarded(n Network) tests { return c.fromAny(n.guardedRanges()).after(n.isIn()) }

// fromTheirSenders matches a packet from one of the subnets, in a frame from its host.
// As for a forward's sources, that takes a hash lookup for each prefix length in use.
func (c *compiler) fromTheirSenders(subnets []GuardedSubnet) (all tests) {
	for _, f := range bothFamilies {
		byLength := map[int][]GuardedSubnet{}
		for _, g := range subnets {
			if familyOf(g.Prefix.Addr()) == f {
				byLength[g.Prefix.Bits()] = append(byLength[g.Prefix.Bits()], g)
			}
		}
		for _, bits := range slices.Sorted(maps.Keys(byLength)) {
			same := byLength[bits]
			key := fields{f.saddr.under(net.CIDRMask(bits, same[0].Prefix.Addr().BitLen())), sourceMAC}
			definition := nftables.Set{KeyType: key.kind(), Size: uint32(len(same))}
			name := c.fixedSet(fmt.Sprint("senders", f.version), fmt.Append(nil, same), definition, func() Elements { return senderElements(same) })
			all = append(all, rule(f.only(), key.in(name)))
		}
	}
	return all
}

func senderElements(subnets []GuardedSubnet) Elements {
	elements := Elements{}
	for _, g := range subnets {
		padding := []byte{0, 0}
		elements[Key(slices.Concat(g.Prefix.Addr().AsSlice(), g.Sender[:], padding))] = ""
	}
	return elements
}
