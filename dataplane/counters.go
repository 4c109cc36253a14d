package dataplane

import (
	"errors"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"github.com/gwagent/gwagent/dataplane/internal/conntrack"
	"github.com/gwagent/gwagent/dataplane/internal/nft"
	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// Meter reads the kernel's counters over sockets of its own, so that it delays
// no pass. Its zero value is ready, and any goroutine may use it.
type Meter struct {
	mu    sync.Mutex
	table nft.Reader
	flows conntrack.Table
}

// Counters is one reading. They live in the kernel, so they outlast the agent.
type Counters struct {
	Flows, MaxFlows uint64

	named            map[string]uint64
	ports, overLimit map[ruleset.Key]uint64
	draining         map[drain]uint64
}

type drain struct {
	network *spec.Network
	public  netip.Addr
}

// Close releases the sockets.
func (m *Meter) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.table.Close()
	m.flows.Close()
}

// Read returns what it could read, even with an error.
func (m *Meter) Read(g *spec.Gateway) (*Counters, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &Counters{Flows: conntrackNumber("count"), MaxFlows: conntrackNumber("max"), draining: map[drain]uint64{}}
	var errs [4]error
	c.named, errs[0] = m.table.Counters()
	c.ports, errs[1] = m.table.Tallies(ruleset.ConnectionSets...)
	c.overLimit, errs[2] = m.table.Tallies(ruleset.OverLimit)

	// Only a drain costs a walk of the live flows.
	if slices.ContainsFunc(g.Networks, func(n *spec.Network) bool { return len(n.NAT.Draining) > 0 }) {
		errs[3] = m.flows.Walk(conntrack.Port{}, func(f *conntrack.Flow) {
			if !f.Closed && f.Mark&ruleset.DeniedMark == 0 {
				c.draining[drain{g.NetworkOf(f.Original.Source.Addr()), f.SNAT()}]++
			}
		})
	}
	return c, errors.Join(errs[:]...)
}

// Totals is Read without what grows with the forwards, the hosts or the flows.
func (m *Meter) Totals() (*Counters, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	named, err := m.table.Counters()
	return &Counters{Flows: conntrackNumber("count"), MaxFlows: conntrackNumber("max"), named: named}, err
}

// conntrackNumber is zero until conntrack has been loaded.
func conntrackNumber(name string) uint64 {
	text, _ := sysctl{Path: "netfilter/nf_conntrack_" + name}.read(&machine{})
	n, _ := strconv.ParseUint(text, 10, 64)
	return n
}

// Connections returns how many flows a forward on the given address has admitted. c may be nil.
func (c *Counters) Connections(f *spec.Forward, public netip.Addr) (n uint64) {
	if c == nil || len(c.ports) == 0 {
		return 0
	}
	for p := range portsOf(f) {
		n += c.ports[ruleset.PortKey(public, p.protocol, p.port)]
	}
	return n
}

// Hits returns how often a rule has decided. c may be nil.
func (c *Counters) Hits(r *spec.Rule) uint64 {
	if c == nil {
		return 0
	}
	return c.named[ruleset.RuleCounter(r)]
}

// Draining returns how many of a network's flows still leave from a public address.
func (c *Counters) Draining(n *spec.Network, public netip.Addr) uint64 {
	return c.draining[drain{n, public}]
}

// Drops yields every cause and its packets.
func (c *Counters) Drops() iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		for _, cause := range ruleset.Causes {
			if !yield(string(cause), c.named[cause.Counter()]) {
				return
			}
		}
	}
}

// OverLimit yields, in address order, the network's hosts that have lately been over its limit, and their drops.
func (c *Counters) OverLimit(n *spec.Network) iter.Seq2[netip.Addr, uint64] {
	return func(yield func(netip.Addr, uint64) bool) {
		if n.NAT.MaxConnections == 0 {
			return
		}
		for _, key := range slices.Sorted(maps.Keys(c.overLimit)) {
			if host, _ := netip.AddrFromSlice([]byte(key)); n.Contains(host) && !yield(host, c.overLimit[key]) {
				return
			}
		}
	}
}
