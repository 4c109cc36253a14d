package dataplane

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"go4.org/netipx"

	"github.com/gwagent/gwagent/dataplane/internal/foreign"
	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// site is the networks, as far as it matters what other tables do to them: one entry for each family of each.
type site []siteNetwork

type siteNetwork struct {
	name         spec.Name
	prefix       netip.Prefix
	ranges       spec.Ranges // the prefix, and the routed subnets
	link, uplink foreign.Link
	gateway      netip.Addr
	goesOut      bool // unless a rule forbids it
	hasDNS       bool // its hosts are told to ask the gateway
	hasForwards  bool // the gateway has a TCP forward in this family
}

func siteOf(policy *ruleset.Policy, machine *plan.Machine) (s site) {
	for _, n := range policy.Networks {
		for _, family := range n.Families() {
			own := n.Addressing(family)
			s = append(s, siteNetwork{
				name: n.Name, prefix: own.Prefix, ranges: n.Ranges.Of(family), gateway: own.Gateway,
				link: foreignLink(machine, n.Link), uplink: foreignLink(machine, policy.Uplink),
				goesOut:     policy.GoesOutByDefault(n, family),
				hasDNS:      n.DNS.Enabled && n.DHCP.PushDNS && slices.Contains(n.DHCP.DNSServers, own.Gateway),
				hasForwards: policy.Forwards(family, spec.TCP),
			})
		}
	}
	return s
}

func foreignLink(machine *plan.Machine, link ruleset.Link) foreign.Link {
	return foreign.Link{Index: link, Name: machine.Link(link).Name}
}

func (s site) equal(other site) bool { return reflect.DeepEqual(s, other) }

func (n siteNetwork) family() spec.Family { return spec.FamilyOf(n.prefix.Addr()) }

// hasHost reports whether addr may be a host's.
func (s site) hasHost(addr netip.Addr) bool {
	return slices.ContainsFunc(s, func(n siteNetwork) bool { return n.ranges.Contains(addr) && addr != n.gateway })
}

// A need is a kind of packet without which a network's hosts cannot work.
type need struct {
	what   string // for people, ending where the network's name follows
	packet foreign.Packet
	path   []foreign.Hook
	toHost bool // the host is its destination, and not its source
}

var (
	throughGateway = []foreign.Hook{foreign.Prerouting, foreign.Forward, foreign.Postrouting}
	toGateway      = []foreign.Hook{foreign.Prerouting, foreign.Input}
	fromGateway    = []foreign.Hook{foreign.Output, foreign.Postrouting}
)

// anyClientPort stands for the ports that resolvers send from.
const anyClientPort = 49152

// needs leaves the hosts' addresses and the far end unknown, so a filter that lets any of them pass meets the need.
func (n siteNetwork) needs() (needs []need) {
	if n.link.Index == 0 {
		return nil
	}
	add := func(what string, path []foreign.Hook, p foreign.Packet) {
		p.Family = n.family()
		if p.State != foreign.New || p.In != n.uplink { // a flow to a forward is translated halfway through its hook
			p.Translated = foreign.Known(false)
		}
		needs = append(needs, need{what, p, path, p.Out == n.link})
	}
	if n.goesOut {
		tcp := spec.Packet{Protocol: spec.TCP}
		add("connections to the uplink from", throughGateway,
			foreign.Packet{Packet: tcp, In: n.link, Out: n.uplink, State: foreign.New, ToGateway: foreign.Known(false)})
		add("replies from the uplink to", throughGateway, foreign.Packet{Packet: tcp, In: n.uplink, Out: n.link, State: foreign.Established})
	}
	if n.hasForwards {
		add("connections to forwards, such as those into", []foreign.Hook{foreign.Prerouting},
			foreign.Packet{Packet: spec.Packet{Protocol: spec.TCP}, In: n.uplink, Out: n.link, State: foreign.New})
	}
	if n.hasDNS {
		server := netip.AddrPortFrom(n.gateway, ruleset.DNSPort)
		client := netip.AddrPortFrom(netip.Addr{}, anyClientPort)
		query := spec.Packet{Protocol: spec.UDP, Source: client, Destination: server}
		reply := spec.Packet{Protocol: spec.UDP, Source: server, Destination: client}
		add("DNS queries from", toGateway, foreign.Packet{Packet: query, In: n.link, State: foreign.New, ToGateway: foreign.Known(true)})
		add("DNS replies to", fromGateway, foreign.Packet{Packet: reply, Out: n.link, State: foreign.Established})
	}
	return needs
}

// blockingChain is another table's chain that breaks every packet of one need.
type blockingChain struct {
	chain   *foreign.Chain
	harm    harm
	what    string
	network spec.Name
}

type harm int

const (
	drops            harm = iota
	untracks              // the agent then drops them as invalid
	translatesSource      // before the agent can
)

// blockingChains lists the chains that break a need of any network, each once.
func (s site) blockingChains(rules *foreign.Ruleset) (found []blockingChain) {
	for _, n := range s {
		for _, need := range n.needs() {
			blame := func(h harm, chains []*foreign.Chain) {
				for _, chain := range chains {
					if !slices.ContainsFunc(found, func(known blockingChain) bool { return known.chain == chain }) {
						found = append(found, blockingChain{chain, h, need.what, n.name})
					}
				}
			}
			for _, hook := range need.path {
				blame(drops, mustDrop(rules, hook, need.packet))
				blame(drops, n.mustDropByAddress(rules, hook, need))
			}
			blame(untracks, n.mustUntrack(rules, need))
			blame(translatesSource, n.mustSNATFirst(rules, need))
		}
	}
	return found
}

func mustDrop(rules *foreign.Ruleset, hook foreign.Hook, p foreign.Packet) (chains []*foreign.Chain) {
	for _, e := range rules.Drops(hook, p) {
		if e.MustDrop() {
			chains = append(chains, e.Chain)
		}
	}
	return chains
}

// forEveryHost returns the chains that find returns both for the subnet's first host and for its last.
func (n siteNetwork) forEveryHost(need need, find func(foreign.Packet) []*foreign.Chain) []*foreign.Chain {
	forHost := func(host netip.Addr) []*foreign.Chain {
		p := need.packet
		if need.toHost {
			p.Destination = netip.AddrPortFrom(host, p.Destination.Port())
		} else {
			p.Source = netip.AddrPortFrom(host, p.Source.Port())
		}
		return find(p)
	}
	first := forHost(plan.SomeHost(n.prefix, n.gateway))
	last := forHost(netipx.PrefixLastIP(n.prefix).Prev())
	return slices.DeleteFunc(first, func(c *foreign.Chain) bool { return !slices.Contains(last, c) || !seesHost(c, need.toHost) })
}

// mustDropByAddress finds chains that go by the hosts' addresses, as a filter of private sources does.
// A list of single hosts can fool it, so it looks only where no checkpoint would tell.
func (n siteNetwork) mustDropByAddress(rules *foreign.Ruleset, hook foreign.Hook, need need) []*foreign.Chain {
	chains := n.forEveryHost(need, func(p foreign.Packet) []*foreign.Chain { return mustDrop(rules, hook, p) })
	return slices.DeleteFunc(chains, func(c *foreign.Chain) bool { return ruleset.IsCounted(c.Hook, c.Priority) })
}

// mustUntrack is for the needs that cross the gateway. Its own DNS works without conntrack.
func (n siteNetwork) mustUntrack(rules *foreign.Ruleset, need need) []*foreign.Chain {
	if need.packet.In.Index == 0 || need.packet.Out.Index == 0 {
		return nil
	}
	return append(rules.Untracking(need.packet), n.forEveryHost(need, rules.Untracking)...)
}

// mustSNATFirst finds chains that choose the source of the hosts' connections, so that the spec's addresses and ports are not used.
func (n siteNetwork) mustSNATFirst(rules *foreign.Ruleset, need need) []*foreign.Chain {
	if need.packet.Out != n.uplink {
		return nil
	}
	return n.forEveryHost(need, func(p foreign.Packet) (chains []*foreign.Chain) {
		for _, e := range rules.SNAT(p) {
			if e.MustSNAT() && e.Chain.Priority <= ruleset.SNATPriority {
				chains = append(chains, e.Chain)
			}
		}
		return chains
	})
}

// seesHost is false where a packet has the public address in place of the host's.
func seesHost(c *foreign.Chain, toHost bool) bool {
	if toHost {
		return c.Hook != foreign.Prerouting || !c.IsNAT && c.Priority > *nftables.ChainPriorityNATDest
	}
	return c.Hook != foreign.Postrouting || c.IsNAT || c.Priority < *nftables.ChainPriorityNATSource
}

// suspects returns the chains that may drop a packet that the checkpoint counts.
func (s site) suspects(rules *foreign.Ruleset, c ruleset.Checkpoint) (chains []*foreign.Chain) {
	for _, n := range s {
		if n.family() != c.Family || n.link.Index == 0 {
			continue
		}
		packets := []foreign.Packet{{In: n.link}, {Out: n.link}}
		if c.Point == foreign.Input {
			query := spec.Packet{Destination: netip.AddrPortFrom(n.gateway, ruleset.DNSPort)}
			packets = []foreign.Packet{{Packet: query, In: n.link, ToGateway: foreign.Known(true)}}
		}
		for _, p := range packets {
			p.Family = c.Family
			for _, e := range rules.Drops(c.Point, p) {
				if !slices.Contains(chains, e.Chain) {
					chains = append(chains, e.Chain)
				}
			}
		}
	}
	return chains
}

// mayTranslate reports whether some rule may translate a flow of the given kind.
func (s site) mayTranslate(rules *foreign.Ruleset, kind ruleset.ForeignDNAT) bool {
	fits := func(t foreign.Target) bool {
		inside := s.hasHost(t.Addr)
		return t == foreign.Target{} || !t.Redirect && inside == kind.IntoNetwork
	}
	return slices.ContainsFunc(rules.Translations, func(e foreign.Effect) bool {
		return e.Chain.Sees(kind.Family) && slices.ContainsFunc(e.DNAT, fits)
	})
}
