package ruleset

import (
	"fmt"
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
//	queries    maxQueryRate of DNS over UDP
//	discovery  maxDiscoveryRate of solicitations, each of which can add an entry to the neighbour table
//
// The last three lie far above any honest use. The agent deletes the entries of DHCP and DNS once it has
// answered, so those two are for packets that it never sees: half-open connections, and what overflows a socket.
const (
	maxServiceFlows                     = 1024
	maxQueryRate, maxQueryBurst         = 10_000, 2_000
	maxDiscoveryRate, maxDiscoveryBurst = 20, 100

	// maxHosts sizes the sets that count by host.
	maxHosts = 65536
)

// OverLimitSets count, by address, the packets that a limit has dropped.
var OverLimitSets = []string{overLimitSet(ipv4), overLimitSet(ipv6)}

func overLimitSet(f *family) string { return fmt.Sprint("over_limit", f.version) }

// The ports that DHCPv4 and DHCPv6 servers listen on.
var dhcpPorts = map[spec.Family]uint16{spec.IPv4: 67, spec.IPv6: 547}

var sourceMAC = header(nftables.TypeEtherAddr, expr.PayloadBaseLLHeader, 6)

// isOneHost matches the frames that count by their source MAC. A host can forge any address, but the switch checks that.
func (n Network) isOneHost() (_ Rule, ever bool) {
	r := fromEthernet
	for _, relay := range n.DHCP.Relays.MACs {
		r = rule(r, sourceMAC.compare(expr.CmpOpNeq, relay[:]))
	}
	return r, n.DHCP.Enabled
}

// A meter is one of a host's allowances.
type meter struct {
	kind  string
	size  uint32   // an element keeps the size that it was made with, so each has its own sets
	over  expr.Any // matches a packet that is over it
	byMAC bool     // where the network's hosts can be told apart by that
}

func flowMeter(kind string, limit uint32) meter {
	return meter{kind: kind, size: limit, over: &expr.Connlimit{Count: limit, Flags: expr.NFT_CONNLIMIT_F_INV}, byMAC: true}
}

func rateMeter(kind string, perSecond, burst uint32) meter {
	over := &expr.Limit{Type: expr.LimitTypePkts, Rate: uint64(perSecond), Unit: expr.LimitTimeSecond, Burst: burst, Over: true}
	return meter{kind: kind, size: perSecond, over: over, byMAC: true}
}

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

		in := iif.is(n.Link.bytes()...)
		transit = append(transit, rule(in, ipv4.only(), c.isUplink(oif), c.meter(n, outbound)), rule(in, other))
		for _, family := range n.Families() {
			f := families[family]
			local = append(local,
				rule(in, n.toDNS(f), protocol(spec.UDP), dport.is(0, DNSPort), accept),
				rule(in, n.toDNS(f), protocol(spec.TCP), dport.is(0, DNSPort), service),
				rule(in, f.only(), protocol(spec.UDP), dport.is(portBytes(dhcpPorts[family])...), service))
			overLimit = append(overLimit, rule(from(n.Addressing(family).Prefix), fields{f.saddr}.tally(overLimitSet(f))))
		}
		local = append(local, rule(in, other))
	}
	for _, f := range c.families {
		c.set(nftables.Set{Name: overLimitSet(f), KeyType: f.saddr.kind, Size: maxHosts, Dynamic: true, HasTimeout: true, Timeout: time.Hour})
	}
	c.chain("over_limit", Hook{}, append(overLimit, drop(problem.ConnectionLimit))...)
	c.chain("limits", Hook{}, append(transit, accept)...)
	c.chain("local_limits", Hook{}, append(local, accept)...)
}

func (n Network) toDNS(f *family) Rule {
	return rule(f.only(), f.daddr.is(n.Addressing(f.version).Gateway.AsSlice()...))
}

// queries renders the chain that sees DNS over UDP. It copies the end of the sender's MAC to the packet's
// mark, which is the only way for the server's socket to learn it. So the server's quotas cannot be forged either.
func (c *compiler) queries() {
	setMark := Rule{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true}}
	endOfMAC := header(nftables.TypeMark, expr.PayloadBaseLLHeader, 8)

	var rules []Rule
	for _, n := range c.present() {
		own := []Rule{rule(Rule{&expr.Immediate{Register: 1, Data: native(0)}}, setMark)}
		if isOneHost, ever := n.isOneHost(); ever {
			own = append(own, rule(isOneHost, endOfMAC.load(1), setMark))
		}
		if n.NAT.MaxConnections > 0 {
			own = append(own, c.meter(n, rateMeter("queries", maxQueryRate, maxQueryBurst)))
		}
		chain := fmt.Sprint("queries_from_", n.Name.Key())
		c.chain(chain, Hook{}, own...)
		for _, family := range n.Families() {
			rules = append(rules, rule(iif.is(n.Link.bytes()...), n.toDNS(families[family]), goTo(chain)))
		}
	}
	c.chain("queries", Hook{}, rules...)
}

// solicitations returns the rules that limit neighbour discovery, which conntrack does not track.
func (c *compiler) solicitations() (rules []Rule) {
	const routerSolicitation, neighbourSolicitation = 133, 135
	for _, n := range c.present() {
		if n.NAT.MaxConnections > 0 && n.IPv6 != nil {
			solicits := rule(ipv6.only(), protocol(spec.ICMPv6), icmpType.between([]byte{routerSolicitation}, []byte{neighbourSolicitation}))
			rules = append(rules, rule(iif.is(n.Link.bytes()...), solicits, c.meter(n, rateMeter("discovery", maxDiscoveryRate, maxDiscoveryBurst))))
		}
	}
	return rules
}

// meter renders a chain that accepts a network's packet unless its host is over the allowance, and returns the way to it.
func (c *compiler) meter(n Network, m meter) Rule {
	count := func(keyName string, key fields) Rule {
		set := nftables.Set{Name: fmt.Sprintf("%s%s_%d", m.kind, keyName, m.size), KeyType: key.kind(), Size: 2 * maxHosts, Dynamic: true}
		operation := uint32(unix.NFT_DYNSET_OP_ADD)
		if _, isRate := m.over.(*expr.Limit); isRate { // a count goes with its last flow, but a rate has to time out
			set.HasTimeout = true
			set.Timeout = time.Minute
			operation = unix.NFT_DYNSET_OP_UPDATE
		}
		c.set(set)
		return rule(key.note(set.Name, operation, m.over), goTo("over_limit"))
	}

	var rules []Rule
	if isOneHost, ever := n.isOneHost(); ever && m.byMAC {
		rules = append(rules, rule(isOneHost, count("_mac", fields{iif, sourceMAC})), rule(isOneHost, accept))
	}
	for _, f := range c.families {
		rules = append(rules, rule(f.only(), count(fmt.Sprint(f.version), fields{f.saddr})))
	}
	chain := fmt.Sprintf("count_%s_from_%s", m.kind, n.Name.Key())
	c.chain(chain, Hook{}, append(rules, accept)...)
	return goTo(chain)
}
