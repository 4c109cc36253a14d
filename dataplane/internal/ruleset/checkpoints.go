package ruleset

import (
	"fmt"
	"math"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/gwagent/gwagent/internal/spec"
)

// A Checkpoint counts the packets that the agent accepts at a hook twice: before the other tables'
// filters, and after them. The difference is what those dropped, whichever backend they use.
// Packets between other links, such as a container's, are not counted: their fate is not the agent's business.
type Checkpoint struct {
	Point  nftables.ChainHook
	Family spec.Family
}

var (
	forwardHook = *nftables.ChainHookForward
	inputHook   = *nftables.ChainHookInput

	// Checkpoints lists them all.
	Checkpoints = []Checkpoint{{forwardHook, spec.IPv4}, {forwardHook, spec.IPv6}, {inputHook, spec.IPv4}, {inputHook, spec.IPv6}}

	checkpointStems = map[nftables.ChainHook]string{forwardHook: "transit", inputHook: "dns"}
)

// DNSPort is where hosts ask the agent. It reads DHCP from packet sockets, which no filter precedes.
const DNSPort = 53

// The two counts of a checkpoint.
const (
	accepted = "accepted"
	passed   = "passed"
)

// Accepted names the counter that comes before the other filters.
func (c Checkpoint) Accepted() string { return c.counter(accepted) }

// Passed names the one after them.
func (c Checkpoint) Passed() string { return c.counter(passed) }

// IsCounted reports whether a chain lies between the two counts of a checkpoint.
func IsCounted(point nftables.ChainHook, priority nftables.ChainPriority) bool {
	return (point == forwardHook || point == inputHook) && priority > hookTransit.Priority
}

func (c Checkpoint) counter(stage string) string {
	return counterName(checkpointStems[c.Point], c.Family, stage)
}

func counterName(stem string, family spec.Family, end string) string {
	return fmt.Sprintf("%s%d_%s", stem, family, end)
}

func (c *compiler) checkpoints() {
	for _, checkpoint := range Checkpoints {
		c.Counters = append(c.Counters, checkpoint.Accepted(), checkpoint.Passed())
	}
	c.countTransit(accepted, hookTransit.Priority+1)
	c.countTransit(passed, math.MaxInt32)
	c.countDNS(accepted, hookTransit.Priority)
	c.countDNS(passed, hookNoSocket.Priority-1) // whose refusals are the agent's own
}

func (c *compiler) countTransit(stage string, priority nftables.ChainPriority) {
	var rules []Rule
	for _, f := range c.families {
		if ranges := c.inside.Of(f.version); len(ranges) > 0 {
			counted := rule(count(Checkpoint{forwardHook, f.version}.counter(stage)), accept)
			rules = append(rules,
				rule(f.only(), c.among(f.saddr, ranges), counted),
				rule(f.only(), c.among(f.daddr, ranges), counted))
		}
	}
	c.chain("transit_"+stage, Hook{nftables.ChainTypeFilter, forwardHook, priority}, rules...)
}

func (c *compiler) countDNS(stage string, priority nftables.ChainPriority) {
	var servers spec.Ranges
	for _, n := range c.networks {
		servers = spec.Union(servers, n.dnsServers())
	}
	rules := []Rule{
		rule(iif.notIn(networkLinks), accept),
		rule(ctState.has(expr.CtStateBitINVALID), accept), // local drops those
	}
	for _, f := range c.families {
		ranges := servers.Of(f.version)
		if len(ranges) == 0 {
			continue
		}
		for _, p := range portProtocols {
			rules = append(rules,
				rule(f.only(), c.among(f.daddr, ranges), protocol(p), dport.is(0, DNSPort), count(Checkpoint{inputHook, f.version}.counter(stage))))
		}
	}
	c.chain("dns_"+stage, Hook{nftables.ChainTypeFilter, inputHook, priority}, rules...)
}
