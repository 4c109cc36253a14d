package dataplane

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/gwagent/gwagent/dataplane/internal/conntrack"
	"github.com/gwagent/gwagent/dataplane/internal/flows"
	"github.com/gwagent/gwagent/dataplane/internal/nflog"
	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// This file shows the traffic as it is now. All of it works over sockets of its own, from any goroutine, and so delays no pass.

type (
	// Flow is a conntrack entry. It is valid only during the call that receives it.
	Flow = conntrack.Flow
	// Feed is a subscription to flows or packets.
	Feed = nfnl.Feed
)

// WalkFlows calls visit with every live flow.
func WalkFlows(visit func(*Flow)) error {
	var table conntrack.Table
	defer table.Close()
	return table.Walk(visit)
}

// IsCut reports whether a write has denied the flow.
func IsCut(f *Flow) bool { return flows.IsCut(f) }

// WatchFlows calls each with every flow that opens or ends.
func WatchFlows(each func(f *Flow, ended bool)) (*Feed, error) { return conntrack.Watch(each) }

// LoggedPacket is one that the table has passed to the flow log.
type LoggedPacket struct {
	nflog.Packet
	Cause problem.Reason // empty if it is allowed
	Rule  spec.Name      // that it matched, if any
}

// WatchPackets calls each with every such packet.
func WatchPackets(each func(LoggedPacket)) (*Feed, error) {
	feed, err := nflog.Watch(ruleset.LogGroup, func(p nflog.Packet) {
		logged := LoggedPacket{Packet: p}
		logged.Cause, logged.Rule = ruleset.ParseLabel(p.Label)
		each(logged)
	})
	if err != nil {
		return nil, fmt.Errorf("take nflog group %d: %w", ruleset.LogGroup, err)
	}
	return feed, nil
}

// TranslatorOf returns the forward or static NAT that gives a flow the translation that it has, or nil.
func (r *Result) TranslatorOf(f *Flow) spec.Resource {
	policy := r.plan.Policy
	public := f.Original.Destination
	target := f.DNAT().Addr()
	if !target.IsValid() {
		return staticNATWith(policy, f.SNAT(), f.Original.Source.Addr())
	}
	forward := policy.ForwardOn(spec.PublicPort{Addr: public.Addr(), Protocol: f.Protocol, Port: public.Port()})
	if forward != nil && forward.To == target {
		return forward.Forward
	}
	return staticNATWith(policy, public.Addr(), target)
}

func staticNATWith(policy *ruleset.Policy, public, private netip.Addr) spec.Resource {
	if s := policy.StaticNATOn(public); s != nil && s.To == private {
		return s.StaticNAT
	}
	return nil
}

// NetworkOn returns the network on a link, or nil.
func (r *Result) NetworkOn(link int) *spec.Network {
	if n := r.plan.Policy.NetworkOn(ruleset.Link(link)); n != nil {
		return n.Network
	}
	return nil
}

// Traffic is what a link has carried since it was made.
type Traffic struct{ BytesIn, BytesOut, PacketsIn, PacketsOut uint64 }

// TrafficOfNetworks reads the counters of the networks' links. It leaves out those that it cannot read.
func (r *Result) TrafficOfNetworks() map[spec.Name]Traffic {
	all := map[spec.Name]Traffic{}
	for _, n := range r.Networks {
		if n.Link.Index == 0 {
			continue
		}
		link, err := netlink.LinkByIndex(int(n.Link.Index))
		if err == nil && link.Attrs().Statistics != nil {
			s := link.Attrs().Statistics
			all[n.Spec.Name.Key()] = Traffic{s.RxBytes, s.TxBytes, s.RxPackets, s.TxPackets}
		}
	}
	return all
}
