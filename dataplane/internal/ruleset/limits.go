package ruleset

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// The limits keep one host from filling the conntrack table. They have no half in user space:
// only the kernel knows how many flows a host has. With nat.max_connections_per_host, each host has:
//
//	outbound   that many IPv4 flows to the uplink
//	other      that many again: hairpin, internal, IPv6, and to the gateway itself
//	service    maxServiceFlows to the agent's DHCP, and to its DNS over TCP
//	unread     maxUnreadQueries flows to its DNS over UDP
//	queries    maxQueryRate of those packets
//	addresses  maxAddressRate of new IPv6 sources, each of which can add an entry to the neighbour table
//
// The last four lie far above any honest use. The agent deletes the entries of DHCP and DNS once it has answered,
// so their counts are for packets that it never sees: half-open connections, bad checksums, and what overflows a socket.
const (
	maxServiceFlows                 = 1024 // too few to fill a listener's backlog
	maxUnreadQueries                = 4096
	maxQueryRate, maxQueryBurst     = 10_000, 2_000
	maxAddressRate, maxAddressBurst = 10, 100
	addressMemory                   = 30 * time.Second

	// maxHosts sizes the sets that count by host.
	maxHosts = 65536
)

// OverLimitSets count the packets that a limit has dropped. A key is an address, which a MAC may follow.
var OverLimitSets = []string{"over_limit4", "over_limit6", "over_limit_mac4", "over_limit_mac6"}

// OverLimitKey decodes a key of OverLimitSets.
func OverLimitKey(key Key) (addr netip.Addr, mac spec.MAC) {
	const paddedMACLen = 8
	b := []byte(key)
	if addr, ok := netip.AddrFromSlice(b); ok {
		return addr, spec.MAC{}
	}
	addr, _ = netip.AddrFromSlice(b[:len(b)-paddedMACLen])
	return addr, spec.MAC(b[len(b)-paddedMACLen:])
}

// The ports that DHCPv4 and DHCPv6 servers listen on.
var dhcpPorts = map[spec.Family]uint16{spec.IPv4: 67, spec.IPv6: 547}

// limits renders the chains that accepted flows go to: "limits" if they cross the gateway, and "local_limits" if they end there.
func (c *compiler) limits() {
	transit := []Rule{rule(ctState.lacks(expr.CtStateBitNEW), accept), rule(ctStatus.has(statusConfirmed), accept)}
	local := []Rule{rule(ctStatus.has(statusConfirmed), accept)}
	var overLimit []Rule
	for _, n := range c.present() {
		limit := n.NAT.MaxConnections
		if limit == 0 {
			continue
		}
		outbound := flowMeter("limit", limit)
		// Until the spec says who may stand for many hosts, any machine may, so each of its addresses has its own count.
		outbound.byMAC = n.DHCP.Relays.Restricted
		other := c.meter(n, flowMeter("other", limit))
		service := c.meter(n, flowMeter("service", maxServiceFlows))
		unread := c.meter(n, flowMeter("unread", maxUnreadQueries))

		in := n.isIn()
		transit = append(transit, c.newAddresses(n)...)
		transit = append(transit, rule(in, ipv4.only(), c.isUplink(oif), c.meter(n, outbound)), rule(in, other))
		for _, family := range n.Families() {
			f := families[family]
			local = append(local,
				rule(in, n.toDNS(f), protocol(spec.UDP), dport.is(0, DNSPort), unread),
				rule(in, n.toDNS(f), protocol(spec.TCP), dport.is(0, DNSPort), service),
				rule(in, f.only(), protocol(spec.UDP), dport.is(portBytes(dhcpPorts[family])...), service))
			overLimit = append(overLimit, c.nameOverLimit(n, f))
		}
		local = append(local, rule(in, other))
	}
	c.chain("over_limit", Hook{}, append(overLimit, drop(problem.ConnectionLimit))...)
	c.chain("limits", Hook{}, append(transit, accept)...)
	c.chain("local_limits", Hook{}, append(local, accept)...)
}

// nameOverLimit returns the rule that notes who is over a limit. Where that is a MAC, the address may be a neighbour's.
func (c *compiler) nameOverLimit(n Network, f *family) Rule {
	name := fmt.Sprint("over_limit", f.version)
	match := rule(f.only(), c.among(f.saddr, n.Ranges.Of(f.version)))
	sender := fields{f.saddr}
	if n.DHCP.Relays.Restricted && n.HasMACs {
		name = fmt.Sprint("over_limit_mac", f.version)
		match = rule(fromEthernet, match)
		sender = append(sender, sourceMAC)
	}
	c.set(nftables.Set{Name: name, KeyType: sender.kind(), Size: maxHosts, Dynamic: true, HasTimeout: true, Timeout: time.Hour})
	return rule(match, sender.tally(name))
}

func (n Network) toDNS(f *family) Rule {
	return rule(f.only(), f.daddr.is(n.Addressing(f.version).Gateway.AsSlice()...))
}

// dnsServers returns the addresses at which the agent answers for the network.
func (n Network) dnsServers() (servers spec.Ranges) {
	if !n.DNS.Enabled {
		return nil
	}
	for _, family := range n.Families() {
		servers = append(servers, spec.Only(n.Addressing(family).Gateway)...)
	}
	return servers
}

// queries renders the chain that sees DNS over UDP. It copies the end of the sender's MAC to the packet's
// mark, which is the only way for the server's socket to learn it. So the server's quotas cannot be forged either.
func (c *compiler) queries() {
	setMark := Rule{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true}}
	endOfMAC := header(nftables.TypeMark, expr.PayloadBaseLLHeader, 8)

	var shared spec.Ranges // the servers that hosts of other networks may ask too
	for _, n := range c.present() {
		if n.DNS.Clients != nil {
			shared = spec.Union(shared, n.dnsServers())
		}
	}
	var rules []Rule
	for _, n := range c.present() {
		own := []Rule{rule(Rule{&expr.Immediate{Register: 1, Data: native(0)}}, setMark)}
		if isOneHost, ever := n.isOneHost(); ever {
			own = append(own, rule(isOneHost, endOfMAC.load(1), setMark))
		}
		if n.NAT.MaxConnections > 0 {
			own = append(own, c.meterThen(back, n, rateMeter("queries", maxQueryRate, maxQueryBurst)))
		}
		chain := fmt.Sprint("queries_from_", n.Name.Key())
		c.chain(chain, Hook{}, own...)
		rules = append(rules, c.toAny(spec.Union(shared, n.dnsServers())).after(n.isIn()).then(goTo(chain))...)
	}
	c.chain("queries", Hook{}, rules...)
}

// discovery returns the first rules for what a network sends to the gateway itself over IPv6, tracked or not.
func (c *compiler) discovery() (rules []Rule) {
	const routerSolicitation, redirect = 133, 137
	nextHeader := header(nftables.TypeInetProto, expr.PayloadBaseNetworkHeader, 6)
	for _, n := range c.present() {
		if n.NAT.MaxConnections == 0 || n.IPv6 == nil {
			continue
		}
		// Behind an extension header, the kernel would heed a claim that the agent does not overhear.
		hidden := rule(ipv6.only(), protocol(spec.ICMPv6), icmpType.between([]byte{routerSolicitation}, []byte{redirect}),
			nextHeader.compare(expr.CmpOpNeq, []byte{byte(spec.ICMPv6)}))
		rules = append(rules, rule(n.isIn(), hidden, drop(problem.Invalid)))
		rules = append(rules, c.newAddresses(n)...)
	}
	return rules
}

// newAddresses returns the rule, if any, that limits how fast a network's hosts take up IPv6 addresses.
func (c *compiler) newAddresses(n Network) []Rule {
	isOneHost, ever := n.isOneHost()
	if !ever || n.IPv6 == nil {
		return nil
	}
	return []Rule{rule(n.isIn(), ipv6.only(), isOneHost, jump(addressesChain))}
}

const addressesChain = "new_addresses"

// addresses renders addressesChain. Unlike a meter's chain, it returns a packet that is within the limit.
func (c *compiler) addresses() {
	if !slices.ContainsFunc(c.present(), func(n Network) bool { return n.NAT.MaxConnections > 0 && c.newAddresses(n) != nil }) {
		return
	}
	const known = "addresses6"
	pair := fields{ipv6.saddr, sourceMAC}
	c.set(nftables.Set{Name: known, KeyType: pair.kind(), Size: 2 * maxHosts, Dynamic: true, HasTimeout: true, Timeout: addressMemory})
	c.chain(addressesChain, Hook{},
		rule(fromEthernet, ipv6.only(), pair.in(known), back),
		rule(fromEthernet, c.count(rateMeter("addresses", maxAddressRate, maxAddressBurst), "_mac", fields{iif, sourceMAC})),
		rule(fromEthernet, ipv6.only(), pair.load(), Rule{&expr.Dynset{SrcRegKey: 1, SetName: known, Operation: unix.NFT_DYNSET_OP_ADD}}))
}
