package ruleset

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// The uplink may be a bridge with other machines on it, such as a hypervisor's guests. With br_netfilter, the frames
// that it switches between them cross transit too, as if routed from the uplink to the uplink. They are not the agent's to judge.

var (
	fromEthernet   = iifType.is(binary.NativeEndian.AppendUint16(nil, unix.ARPHRD_ETHER)...)
	destinationMAC = header(nftables.TypeEtherAddr, expr.PayloadBaseLLHeader, 0)

	// The links that a packet's two addresses are routed to, or 0.
	sourceRoute      = routeOf(expr.Fib{FlagSADDR: true})
	destinationRoute = routeOf(expr.Fib{FlagDADDR: true})

	neverRouted = []netip.Prefix{netip.MustParsePrefix("224.0.0.0/3"), netip.MustParsePrefix("ff00::/8"), netip.MustParsePrefix("fe80::/10")}
)

func routeOf(lookup expr.Fib) field {
	return field{kind: nftables.TypeIFIndex, fetch: func(r uint32) expr.Any {
		fib := lookup
		fib.Register = r
		fib.ResultOIF = true
		return &fib
	}}
}

// bridged returns transit's rule for the frames that the uplink's bridge switches, if it is a bridge.
func (c *compiler) bridged() []Rule {
	if c.BridgeMACs == nil {
		return nil
	}
	var rules []Rule
	for _, own := range c.BridgeMACs {
		rules = append(rules, rule(fromEthernet, destinationMAC.is(own[:]...), back)) // so it is being routed
	}
	rules = append(rules, rule(ctState.lacks(expr.CtStateBitNEW), accept))
	for _, prefix := range neverRouted {
		rules = append(rules, rule(to(prefix), accept))
	}
	// A new flow leaves a conntrack entry. With an address that is behind
	// the gateway, the same packet sent to the gateway's MAC would then pass.
	rules = append(rules, c.fromAny(c.inside).then(back)...)
	rules = append(rules, c.toAny(c.inside).then(back)...)
	for _, route := range []field{sourceRoute, destinationRoute} {
		rules = append(rules, rule(route.compare(expr.CmpOpNeq, native(0)), route.compare(expr.CmpOpNeq, c.Uplink.bytes()), back))
	}
	c.chain("bridged", Hook{}, append(rules, accept)...)
	return []Rule{rule(c.isUplink(iif), c.isUplink(oif), jump("bridged"))}
}

// MayBeBridged reports whether a live flow that is not translated may only be switched by the uplink's bridge.
// Its conntrack entry does not tell.
func (p *Policy) MayBeBridged(first Packet, v *Verdict) bool {
	isOutside := !p.Inside(first.Source.Addr()) && !p.Inside(first.Destination.Addr())
	return p.BridgeMACs != nil && first.In == p.Uplink && v.Out == p.Uplink && isOutside
}
