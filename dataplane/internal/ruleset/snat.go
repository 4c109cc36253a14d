package ruleset

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// outbound rewrites the source of a flow that has been allowed. It names its addresses:
// "masquerade" could pick one that the agent added, and forgets every flow when the link flaps.
func (c *compiler) outbound() {
	var rules []Rule
	for _, n := range c.present() {
		// Within one network, a hairpin's reply has to come back through the gateway.
		for _, family := range n.Families() {
			hairpin := c.fromAny(n.Ranges.Of(family)).after(ctStatus.has(statusDNAT), n.toItself())
			rules = append(rules, hairpin.then(snatTo(n.Addressing(family).Gateway))...)
		}
	}
	rules = append(rules,
		rule(oif.compare(expr.CmpOpNeq, c.Uplink.bytes()), accept),
		rule(iif.notIn(networkLinks), accept),
	)
	for _, n := range c.networks {
		// Translating a source to itself keeps a later table, such as a leftover masquerade rule, from choosing another.
		for _, f := range c.families {
			exempt := c.between(n.Ranges.Of(f.version), n.NAT.Exempt)
			rules = append(rules, exempt.then(f.saddr.load(1), Rule{f.translate(expr.NATTypeSourceNAT)})...)
		}
	}
	rules = append(rules, c.ifStaticNATs(fields{ipv4.saddr}.load(), goToMapped(staticExits))...)
	rules = append(rules, c.ifStaticNATs(fields{ipv4.saddr}.load(), mappedBy(staticOut), Rule{ipv4.translate(expr.NATTypeSourceNAT)})...)
	for _, n := range c.networks {
		if len(n.Pool) > 0 {
			rules = append(rules, c.fromAny(n.Ranges.Of(spec.IPv4)).then(c.goToExitOf(n.Pool))...)
		}
		if c.masquerades6(n) {
			rules = append(rules, c.fromAny(n.Ranges.Of(spec.IPv6)).then(goTo(exitChain(c.Primary6)))...)
		}
	}
	c.chain("outbound", hookOutbound, rules...)
}

// hairpinSource returns the gateway's address if a translated flow goes back into the network that it came from.
func (j *judgement) hairpinSource() netip.Addr {
	if j.From == nil || j.Out != j.From.Link {
		return netip.Addr{}
	}
	return j.From.Addressing(spec.FamilyOf(j.DNAT.Addr())).Gateway
}

// publicSource returns the address that a flow to the uplink leaves from, if it has one.
func (j *judgement) publicSource() netip.Addr {
	source := j.packet.Source.Addr()
	switch {
	case source.Is6():
		return j.Primary6
	case j.StaticNAT != nil:
		return j.StaticNAT.PublicIP
	case !j.From.Masquerade || !j.From.NAT.Sources.Contains(source):
		return netip.Addr{}
	case len(j.From.Pool) > 0:
		return stickyAddress(j.From.Pool, source)
	case includes(j.From.Draining, j.packet.LeftFrom):
		return j.packet.LeftFrom
	default:
		return netip.Addr{}
	}
}

func (c *compiler) goToExitOf(pool []netip.Addr) Rule {
	if len(pool) == 1 {
		return goTo(exitChain(pool[0]))
	}
	definition := nftables.Set{KeyType: ipv4.saddr.kind, Size: 256, IsMap: true, DataType: nftables.TypeVerdict}
	name := c.fixedSet("pool_exits4", fmt.Append(nil, pool), definition, func() Elements {
		choices := Elements{}
		for lastByte := range 256 {
			host := netip.AddrFrom4([4]byte{3: byte(lastByte)})
			choices[Key(host.AsSlice())] = Value(exitChain(stickyAddress(pool, host)))
		}
		return choices
	})
	lastByte := fields{ipv4.saddr.under([]byte{0, 0, 0, 0xff})}
	return rule(lastByte.load(), goToMapped(name))
}

// stickyAddress picks a host's public address by the last byte of its own. It is
// a rendezvous hash: when an address comes or goes, only that address's hosts change.
func stickyAddress(pool []netip.Addr, host netip.Addr) (best netip.Addr) {
	var bestWeight uint64
	for _, public := range pool {
		bytes := public.As4()
		weight := uint64(binary.BigEndian.Uint32(bytes[:]))<<8 | uint64(host.As4()[3])
		for range 3 {
			weight = (weight ^ weight>>31) * 0x9e3779b97f4a7c15
		}
		if weight >= bestWeight {
			best = public
			bestWeight = weight
		}
	}
	return best
}

// lastLook catches flows that were judged for one link and are now routed to
// the uplink, and flows that began while the table was missing.
func (c *compiler) lastLook() {
	rules := []Rule{
		rule(oif.compare(expr.CmpOpNeq, c.Uplink.bytes()), accept),
		// Here the gateway's own neighbour discovery, too, seems to have come from the uplink.
		rule(ctStatus.has(statusDNAT), c.isUplink(iif), jump("back_to_uplink")),
	}
	for _, n := range c.networks {
		private := n.Ranges.Without(n.untranslated())
		rules = append(rules, c.between(private, n.NAT.Exempt).then(accept)...)
		rules = append(rules, c.fromAny(private).then(iif.in(networkLinks), drop(problem.NoOutbound))...)
	}
	c.chain("last_look", hookLastLook, rules...)
}
