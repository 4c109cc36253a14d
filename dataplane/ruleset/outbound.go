package ruleset

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/spec"
)

// Static NATs. As with forwards, each map has a set of its keys beside it.
const (
	staticPublic, staticIn   = "static_public4", "static_in4"
	staticPrivate, staticOut = "static_private4", "static_out4"

	maxHosts = 65536
)

// OverLimit is the set that counts, by host, the packets dropped for a connection limit.
const OverLimit = "over_limit4"

func (c *compiler) staticSets() {
	addr := ipv4.saddr.kind
	public := c.set(nftables.Set{Name: staticPublic, KeyType: addr, Size: maxHosts})
	private := c.set(nftables.Set{Name: staticPrivate, KeyType: addr, Size: maxHosts})
	in := c.set(nftables.Set{Name: staticIn, KeyType: addr, Size: maxHosts, IsMap: true, DataType: addr})
	out := c.set(nftables.Set{Name: staticOut, KeyType: addr, Size: maxHosts, IsMap: true, DataType: addr})
	for _, s := range c.StaticNATs {
		outer, inner := s.PublicIP.AsSlice(), s.To.AsSlice()
		if public[Key(outer)] = ""; !s.To.IsValid() {
			continue
		}
		if in[Key(outer)] = Value(inner); s.Target.Network.Masquerade {
			private[Key(inner)], out[Key(inner)] = "", Value(outer)
		}
	}
}

// ifStaticNATs spares every new flow a lookup while there are none.
func (c *compiler) ifStaticNATs(terms ...Rule) []Rule {
	if len(c.StaticNATs) == 0 {
		return nil
	}
	return []Rule{rule(ipv4.only(), rule(terms...))}
}

func (c *compiler) egress() {
	var rules []Rule
	for _, prefix := range c.prefixes() {
		// While a network's link is away, the default route would take its traffic.
		rules = append(rules, rule(to(prefix), drop(NoTarget)))
	}
	c.chain("egress", Hook{}, append(rules, jump("may_leave"), rule(to(spec.LinkLocal), goTo("link_local_rules")), goTo("egress_rules"))...)

	mayLeave := c.ifStaticNATs(ipv4.saddr.in(staticPrivate), back)
	for _, n := range c.networks {
		if len(n.Pool) > 0 {
			mayLeave = append(mayLeave, rule(ipv4.only(), c.among(ipv4.saddr, n.NAT.Sources), back))
		}
		if n.IPv6 != nil && (n.IPv6.Routed || c.Primary6.IsValid()) {
			mayLeave = append(mayLeave, rule(from(n.IPv6.Prefix), back))
		}
	}
	c.chain("may_leave", Hook{}, append(mayLeave, drop(NoOutbound))...)
	c.firewallChain("link_local_rules", toLinkLocal, goTo("limits"))
	c.firewallChain("egress_rules", toUplink, goTo("limits"))
	c.limits()
}

func (c *compiler) limits() {
	addr := ipv4.saddr.kind
	c.set(nftables.Set{Name: OverLimit, KeyType: addr, Size: maxHosts, Dynamic: true, HasTimeout: true, Timeout: time.Hour})
	c.chain("over_limit", Hook{}, rule(ipv4.only(), fields{ipv4.saddr}.tally(OverLimit)), drop(ConnectionLimit))

	var rules []Rule
	for _, n := range c.networks {
		if limit := n.NAT.MaxConnections; limit > 0 {
			// An element keeps the limit that it was made with, so each limit has its own set.
			name := fmt.Sprint("limit4_", limit)
			if !c.defined[name] {
				c.set(nftables.Set{Name: name, KeyType: addr, Size: 2 * maxHosts, Dynamic: true})
			}
			over := &expr.Connlimit{Count: limit, Flags: expr.NFT_CONNLIMIT_F_INV}
			rules = append(rules, rule(from(n.Subnet), fields{ipv4.saddr}.note(name, unix.NFT_DYNSET_OP_ADD, over), goTo("over_limit")))
		}
	}
	c.chain("limits", Hook{}, append(rules, accept)...)
}

// outbound names its addresses: "masquerade" could pick one that the agent
// added, and forgets every flow when the link flaps.
func (c *compiler) outbound() {
	var rules []Rule
	for _, n := range c.present() {
		// Within one network, a hairpin's reply has to come back through the gateway.
		for _, family := range n.Families() {
			own := n.Addressing(family)
			rules = append(rules, rule(ctStatus.has(statusDNAT), n.toItself(), from(own.Prefix), snatTo(own.Gateway)))
		}
	}
	rules = append(rules,
		rule(oif.compare(expr.CmpOpNeq, c.Uplink.bytes()), accept),
		rule(iif.notIn(networks), accept),
	)
	rules = append(rules, c.ifStaticNATs(fields{ipv4.saddr}.load(), mappedBy(staticOut), Rule{ipv4.translate(expr.NATTypeSourceNAT)})...)
	for _, n := range c.networks {
		if len(n.Pool) > 0 {
			rules = append(rules, rule(from(n.Subnet), c.snatToPool(n.Pool)))
		}
		if n.IPv6 != nil && !n.IPv6.Routed && c.Primary6.IsValid() {
			rules = append(rules, rule(from(n.IPv6.Prefix), snatTo(c.Primary6)))
		}
	}
	c.chain("outbound", hookOutbound, rules...)
}

func (c *compiler) snatToPool(pool []netip.Addr) Rule {
	if len(pool) == 1 {
		return snatTo(pool[0])
	}
	choices := Elements{}
	for low := range 256 {
		host := netip.AddrFrom4([4]byte{3: byte(low)})
		choices[Key(host.AsSlice())] = Value(stickyAddress(pool, host).AsSlice())
	}
	addr := ipv4.saddr.kind
	name := c.sharedSet("pool4", fmt.Append(nil, pool), nftables.Set{KeyType: addr, Size: 256, IsMap: true, DataType: addr}, choices)
	return rule(ipv4.saddr.and([]byte{0, 0, 0, 0xff}), mappedBy(name), Rule{ipv4.translate(expr.NATTypeSourceNAT)})
}

// stickyAddress picks a host's public address by the last byte of its own. It is
// a rendezvous hash: when an address comes or goes, only that address's hosts change.
func stickyAddress(pool []netip.Addr, host netip.Addr) netip.Addr {
	weight := func(public netip.Addr) uint64 {
		x := uint64(binary.BigEndian.Uint32(public.AsSlice()))<<8 | uint64(host.As4()[3])
		for range 3 {
			x = (x ^ x>>31) * 0x9e3779b97f4a7c15
		}
		return x
	}
	return slices.MaxFunc(pool, func(a, b netip.Addr) int { return cmp.Compare(weight(a), weight(b)) })
}

// lastLook catches flows that were judged for one link and are now routed to
// the uplink, and flows that began while the table was missing.
func (c *compiler) lastLook() {
	rules := []Rule{
		rule(oif.compare(expr.CmpOpNeq, c.Uplink.bytes()), accept),
		// Here the gateway's own neighbour discovery, too, seems to have come from the uplink.
		rule(ctStatus.has(statusDNAT), c.isUplink(iif), drop(NoTarget)),
	}
	for _, n := range c.networks {
		for _, prefix := range n.Prefixes() {
			if !n.routes(prefix.Addr()) {
				rules = append(rules, rule(from(prefix), iif.in(networks), drop(NoOutbound)))
			}
		}
	}
	c.chain("last_look", hookLastLook, rules...)
}
