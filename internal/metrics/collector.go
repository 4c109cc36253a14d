package metrics

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// A label's values come from a fixed set, or are the names of networks.
var (
	info           = gauge("info", "Always 1.", "version")
	converged      = gauge("converged", "1 if there is a spec and all of its resources are applied.")
	generation     = gauge("generation", "The generation of the spec; 0 before the first.")
	resources      = gauge("resources", "Resources in the spec.", "kind", "state")
	warnings       = gauge("warnings", "Warnings in the status.", "reason")
	driftRepairs   = counter("drift_repairs_total", "Passes that undid an outside change.")
	movesPending   = gauge("moves_pending", "Hosts that have yet to move.", "network", "family")
	movesOverdue   = gauge("moves_overdue", "Hosts that should have moved by now.", "network", "family")
	poolSize       = gauge("pool_addresses", "Addresses that the pool can hand out.", "network", "family")
	poolUsed       = gauge("pool_addresses_used", "Pool addresses that are leased, offered or set aside.", "network", "family")
	dhcpReceived   = counter("dhcp_received_total", "DHCP messages from clients.", "network", "family", "type")
	dhcpSent       = counter("dhcp_sent_total", "DHCP messages to clients.", "network", "family", "type")
	dnsReplies     = counter("dns_replies_total", "DNS queries answered.", "network", "rcode")
	drops          = counter("dropped_packets_total", "Packets that the agent's table dropped.", "cause")
	networkBytes   = counter("network_bytes_total", "Bytes on a network's link: in from its hosts, or out to them.", "network", "direction")
	networkPackets = counter("network_packets_total", "Packets on a network's link.", "network", "direction")
	flowLogLines   = counter("flow_log_lines_total", "Lines written to the flow log.")
	flowLogLost    = counter("flow_log_lost_total", "Events that got no line in the flow log, but for drops above their rate.")
	pairActive     = gauge("pair_active", "1 if this agent is the active of a pair, and 0 if it is the standby.")
	pairReachable  = gauge("pair_peer_reachable", "1 if the other agent answers.")
	pairInSync     = gauge("pair_in_sync", "1 if the standby gets every write, lease and flow.")
	pairLag        = gauge("pair_lag", "What one agent has and the other lacks.", "kind")
	flows          = gauge("conntrack_flows", "Flows in the connection tracking table.")
	maxFlows       = gauge("conntrack_max_flows", "The most flows that the connection tracking table holds.")
)

var states = map[pb.State]string{pb.State_STATE_APPLIED: "applied", pb.State_STATE_PENDING: "pending", pb.State_STATE_FAILED: "failed"}

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("gwagent_"+name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) metric {
	return metric{gauge(name, help, labels...).desc, prometheus.CounterValue}
}

// collector builds every series anew from a sample, so those of a removed network go with it.
type collector struct{ latest atomic.Pointer[agent.Sample] }

// Describe promises nothing, since the series come and go.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	sample := c.latest.Load()
	out := scrape(metrics)
	out.convergence(sample)
	out.hosts(sample)
	out.packets(sample.Status)
	out.pair(sample.Status.GetPair())
}

type scrape chan<- prometheus.Metric

func (out scrape) add(m metric, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(m.desc, m.kind, value, labels...)
}

func (out scrape) addWhether(m metric, isSo bool) {
	if isSo {
		out.add(m, 1)
	} else {
		out.add(m, 0)
	}
}

// addEach adds a series for each key, which is its last label.
func (out scrape) addEach(m metric, counts map[string]uint64, labels ...string) {
	for key, n := range counts {
		out.add(m, float64(n), append(labels, key)...)
	}
}

func (out scrape) convergence(s *agent.Sample) {
	out.add(info, 1, s.Status.GetAgentVersion())
	out.add(generation, float64(s.Status.GetGeneration()))
	out.add(driftRepairs, float64(s.Status.GetActivity().GetDriftRepairs()))
	out.addWhether(converged, s.Status.GetConverged())
	for kind := range spec.Kinds() {
		if !kind.HasState() {
			continue
		}
		for state, name := range states {
			out.add(resources, float64(s.Resources[kind][state]), kind.String(), name)
		}
	}
	byReason := map[string]uint64{}
	for _, w := range s.Status.GetWarnings() {
		byReason[w.GetReason()]++
	}
	out.addEach(warnings, byReason)
}

func (out scrape) pair(p *pb.PairStatus) {
	if p == nil {
		return
	}
	out.addWhether(pairActive, p.GetRole() == pb.Role_ROLE_ACTIVE)
	out.addWhether(pairReachable, p.GetPeerReachable())
	out.addWhether(pairInSync, p.GetInSync())
	out.addEach(pairLag, map[string]uint64{"generations": p.GetGenerationsBehind(), "leases": p.GetLeasesBehind()})
}

func (out scrape) hosts(s *agent.Sample) {
	for _, n := range s.Status.GetNetworks() {
		for family, pool := range map[spec.Family]*pb.PoolStatus{spec.IPv4: n.GetPool(), spec.IPv6: n.GetIpv6Pool()} {
			if pool != nil {
				labels := []string{strings.ToLower(n.GetName()), familyLabel(family)}
				out.add(poolSize, float64(pool.GetSize()), labels...)
				out.add(poolUsed, float64(pool.GetUsed()), labels...)
			}
		}
	}
	for scope, tally := range s.DHCP {
		labels := []string{string(scope.Network), familyLabel(scope.Family)}
		out.add(movesPending, float64(tally.Moving), labels...)
		out.add(movesOverdue, float64(tally.Overdue), labels...)
		out.addEach(dhcpReceived, tally.Received, labels...)
		out.addEach(dhcpSent, tally.Sent, labels...)
	}
	for network, t := range s.Traffic {
		out.addEach(networkBytes, map[string]uint64{"in": t.BytesIn, "out": t.BytesOut}, string(network))
		out.addEach(networkPackets, map[string]uint64{"in": t.PacketsIn, "out": t.PacketsOut}, string(network))
	}
	for network, replies := range s.DNS {
		out.addEach(dnsReplies, replies, string(network))
	}
}

func familyLabel(family spec.Family) string { return fmt.Sprintf("ipv%d", family) }

func (out scrape) packets(s *pb.Status) {
	for _, d := range s.GetDrops() {
		out.add(drops, float64(d.GetPackets()), d.GetCause())
	}
	if log := s.GetFlowLog(); log != nil {
		out.add(flowLogLines, float64(log.GetLines()))
		out.add(flowLogLost, float64(log.GetLost()))
	}
	if c := s.GetConntrack(); c.GetMaxFlows() > 0 {
		out.add(flows, float64(c.GetFlows()))
		out.add(maxFlows, float64(c.GetMaxFlows()))
	}
}
