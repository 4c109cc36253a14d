package status

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/gwagent/gwagent/dataplane"
	"github.com/gwagent/gwagent/dhcpd"
	"github.com/gwagent/gwagent/internal/flowlog"
	"github.com/gwagent/gwagent/internal/spec"
)

// This file gives flows and packets the names of their hosts, as the flow log writes them.

// hostOf returns the first of the addresses that is a host's, and its network. That is nil if none is.
func (v View) hostOf(addresses ...netip.Addr) (netip.Addr, *spec.Network) {
	for _, addr := range addresses {
		if n := v.Gateway.NetworkOf(addr); n != nil && addr != n.Addressing(spec.FamilyOf(addr)).Gateway {
			return addr, n
		}
	}
	return netip.Addr{}, nil
}

func nameHost(line *flowlog.Line, n *spec.Network, holder dhcpd.Holder) {
	line.Network = n.Name
	line.Reservation = holder.Reservation
	if !holder.MAC.IsZero() {
		line.MAC = holder.MAC.String()
	}
}

// LineOfFlow describes a flow that is live or has just ended. Its Network is empty if neither end is a host.
func (v View) LineOfFlow(f *dataplane.Flow, ended bool) flowlog.Line {
	line := flowlog.Line{
		Time: time.Now().UTC(), Event: flowlog.Open, Protocol: protocolName(f.Protocol),
		Source: flowlog.Endpoint(f.Original.Source), Destination: flowlog.Endpoint(f.Original.Destination),
		TranslatedSource: flowlog.Endpoint(f.TranslatedSource()), TranslatedDestination: flowlog.Endpoint(f.DNAT()),
	}
	if ended {
		line.Event = flowlog.Close
		line.Time = cmp.Or(f.Stop, line.Time).UTC()
		line.Totals = &flowlog.Totals{Start: f.Start.UTC(), Sent: f.Sent, Received: f.Received}
	}
	if v.Kernel == nil { // before the first pass
		return line
	}
	if r := v.Kernel.TranslatorOf(f); r != nil {
		line.Resource = r.Info().Path()
	}
	if addr, n := v.hostOf(f.Original.Source.Addr(), f.Reply.Source.Addr()); n != nil {
		nameHost(&line, n, v.Hosts.HolderAt(addr, f.Start))
	}
	return line
}

// LineOfPacket describes a packet that the table has logged. One from a network is named by its frame, since its source may be forged.
func (v View) LineOfPacket(p dataplane.LoggedPacket) flowlog.Line {
	line := flowlog.Line{
		Time: time.Now().UTC(), Event: flowlog.Drop, Protocol: protocolName(p.Protocol), Cause: string(p.Cause),
		Source: flowlog.Endpoint(p.Source), Destination: flowlog.Endpoint(p.Destination),
	}
	if p.Cause == "" {
		line.Event = flowlog.Open
	}
	if p.Rule != "" {
		line.Resource = spec.Path(spec.KindRule, p.Rule)
	}
	if v.Kernel == nil {
		return line
	}
	if from := v.Kernel.NetworkOn(p.In); from != nil {
		sender := dhcpd.Holder{MAC: p.Sender}
		if r := v.Gateway.ReservationOf(from.Name, p.Sender); r != nil {
			sender.Reservation = r.Name
		}
		nameHost(&line, from, sender)
	} else if addr, to := v.hostOf(p.Destination.Addr()); to != nil {
		nameHost(&line, to, v.Hosts.HolderOf(addr))
	}
	return line
}

func protocolName(p spec.Protocol) string {
	if p == spec.ICMPv6 {
		p = spec.ICMP // as in a rule
	}
	return p.String()
}
