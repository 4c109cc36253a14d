package dataplane

import (
	"errors"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/gwagent/gwagent/dataplane/internal/conntrack"
	"github.com/gwagent/gwagent/dataplane/internal/host"
	"github.com/gwagent/gwagent/dataplane/internal/nft"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// Meter reads the kernel's counters over sockets of its own, so that it delays
// no pass. Its zero value is ready, and any goroutine may use it.
type Meter struct {
	mu    sync.Mutex
	table nft.Reader
	flows conntrack.Table
}

// Counters is one reading of the kernel's counters, which outlast the agent.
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

// Totals reads what does not grow with the forwards, the hosts or the flows. It returns what it could read, even with an error.
func (m *Meter) Totals() (*Counters, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &Counters{}
	c.Flows, c.MaxFlows, _ = host.ConntrackUsage() // zero until conntrack has been loaded
	var err error
	c.named, err = m.table.Counters()
	return c, err
}

// Read is Totals, and also the counts for each forwarded port, each offender and each draining address.
func (m *Meter) Read(g *spec.Gateway) (*Counters, error) {
	c, totalsErr := m.Totals()
	m.mu.Lock()
	defer m.mu.Unlock()
	var portsErr, overLimitErr, drainingErr error
	c.ports, portsErr = m.table.Tallies(ruleset.ConnectionSets...)
	c.overLimit, overLimitErr = m.table.Tallies(ruleset.OverLimitSets...)
	c.draining, drainingErr = m.countDraining(g)
	return c, errors.Join(totalsErr, portsErr, overLimitErr, drainingErr)
}

// countDraining costs a walk of the live flows, but only while an address is draining.
func (m *Meter) countDraining(g *spec.Gateway) (map[drain]uint64, error) {
	if !slices.ContainsFunc(g.Networks(), func(n *spec.Network) bool { return len(n.NAT.Draining) > 0 }) {
		return nil, nil
	}
	counts := map[drain]uint64{}
	err := m.flows.Walk(func(f *conntrack.Flow) {
		if !f.Closed && !IsCut(f) {
			counts[drain{g.NetworkOf(f.Original.Source.Addr()), f.SNAT()}]++
		}
	})
	return counts, err
}

// Connections returns how many flows a forward on the given address has admitted. c may be nil.
func (c *Counters) Connections(f *spec.Forward, public netip.Addr) (n uint64) {
	if c == nil || len(c.ports) == 0 {
		return 0
	}
	for port := range f.PortsOn(public) {
		n += c.ports[ruleset.PortKey(port)]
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
func (c *Counters) Drops() iter.Seq2[problem.Reason, uint64] {
	return func(yield func(problem.Reason, uint64) bool) {
		for _, cause := range ruleset.Causes {
			if !yield(cause, c.named[ruleset.DropCounter(cause)]) {
				return
			}
		}
	}
}

// Offender is a sender that has lately been over a limit.
type Offender struct {
	Addr  netip.Addr
	MAC   spec.MAC // zero unless the network has dhcp.relays
	Drops uint64
}

// OverLimit yields a network's offenders, in a fixed order.
func (c *Counters) OverLimit(n *spec.Network) iter.Seq[Offender] {
	return func(yield func(Offender) bool) {
		if n.NAT.MaxConnections == 0 {
			return
		}
		for _, key := range slices.Sorted(maps.Keys(c.overLimit)) {
			addr, mac := ruleset.OverLimitKey(key)
			if n.Contains(addr) && !yield(Offender{addr, mac, c.overLimit[key]}) {
				return
			}
		}
	}
}
