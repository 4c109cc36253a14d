package ruleset

import (
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// A pair's own traffic passes whatever the local rules say. Neither VRRP nor conntrackd
// authenticates, so those are taken only from the peer's addresses, and only on the links that lead to them.

// FlowSyncPort is conntrackd's, on the first path.
const FlowSyncPort = 3780

const vrrp spec.Protocol = 112

// Pair is the other gateway. Its zero value is none.
type Pair struct {
	Peers   []netip.Addr // one for each path
	APIPort uint16
}

// Exists reports whether the gateway is one of a pair.
func (p Pair) Exists() bool { return len(p.Peers) > 0 }

var stepNotFromPeer = Step{Drop, problem.Spoofed, "only the peer may send that, by the link that leads to it", byNothing}

func (c *compiler) fromPeer() (rules []Rule) {
	if !c.Pair.Exists() {
		return nil
	}
	flowSync := rule(protocol(spec.UDP), dport.inPorts(spec.PortRange{First: FlowSyncPort, Last: FlowSyncPort}))
	api := rule(protocol(spec.TCP), dport.inPorts(spec.PortRange{First: c.Pair.APIPort, Last: c.Pair.APIPort}))
	for i, peer := range c.Pair.Peers {
		f := familyOf(peer)
		from := rule(f.only(), f.saddr.is(peer.AsSlice()...))
		rules = append(rules, rule(from, protocol(vrrp), routedBack, accept), rule(from, protocol(vrrp), drop(problem.Spoofed)))
		if i == 0 {
			rules = append(rules, rule(from, flowSync, routedBack, accept), rule(from, api, routedBack, accept))
		}
	}
	return append(rules, rule(flowSync, drop(problem.Spoofed)))
}

func (j *judgement) fromPeer() (step Step, decided bool) {
	if !j.Pair.Exists() {
		return step, false
	}
	p := j.packet
	isElection := p.Protocol == vrrp && slices.Contains(j.Pair.Peers, p.Source.Addr())
	isFlowSync := p.Protocol == spec.UDP && p.Destination.Port() == FlowSyncPort
	isAPI := p.Protocol == spec.TCP && p.Destination.Port() == j.Pair.APIPort
	isOurs := isElection || (isFlowSync || isAPI) && p.Source.Addr() == j.Pair.Peers[0]
	if isOurs && !j.isRoutedElsewhere() {
		return stepEssential, true
	}
	return stepNotFromPeer, isElection || isFlowSync
}
