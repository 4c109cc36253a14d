package spec

import (
	"fmt"
	"net/netip"
	"strconv"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file turns checked resources back into messages, with defaults filled in
// and one spelling for each meaning. Diff sees only the fields written here.

// Effective returns the network with every default filled in, in canonical spelling.
func (n *Network) Effective() *pb.Network {
	out := &pb.Network{
		Name:       string(n.Name),
		Subnet:     n.Subnet.String(),
		Address:    n.Address.String(),
		Masquerade: new(n.Masquerade),
		Domain:     n.Domain,
		Dhcp:       n.DHCP.canonical(),
	}
	out.Interface, out.Mac = n.Link.canonical()
	return out
}

func (d *DHCP) canonical() *pb.Dhcp {
	out := &pb.Dhcp{
		Enabled:          new(d.Enabled),
		Dynamic:          new(d.Dynamic),
		Pool:             d.Pool.String(),
		LeaseTime:        FormatDuration(d.Lease),
		RenewTime:        FormatDuration(d.Renew),
		RebindTime:       FormatDuration(d.Rebind),
		SettleTime:       FormatDuration(d.Settle),
		Probe:            new(d.Probe),
		PushDefaultRoute: new(d.PushDefaultRoute),
		PushDns:          new(d.PushDNS),
		DnsServers:       formatAll(d.DNSServers),
		DnsSearch:        append([]string(nil), d.DNSSearch...),
		Mtu:              uint32(d.MTU),
	}
	for _, r := range d.Routes {
		out.Routes = append(out.Routes, &pb.Route{Destination: r.Destination.String(), Via: r.Via.String()})
	}
	return out
}

func (s LinkSelector) canonical() (name, mac string) {
	if s.MAC.IsZero() {
		return s.Interface, ""
	}
	return "", s.MAC.String()
}

func (u *Uplink) canonical() *pb.Uplink {
	out := &pb.Uplink{Addresses: formatAll(u.Addresses)}
	out.Interface, out.Mac = u.Link.canonical()
	return out
}

func (r *Reservation) canonical() *pb.Reservation {
	return &pb.Reservation{
		Name:    string(r.Name),
		Network: string(r.Network.Name.Key()),
		Mac:     r.MAC.String(),
		Ip:      formatAddr(r.IP),
	}
}

func (f *Forward) canonical() *pb.Forward {
	out := &pb.Forward{
		Name:        string(f.Name),
		Protocol:    "both",
		PublicIp:    formatAddr(f.PublicIP),
		PublicPort:  f.PublicPorts.String(),
		PrivateIp:   formatAddr(f.Target.IP),
		PrivatePort: f.PrivatePorts.String(),
		ShadowLocal: f.ShadowLocal,
	}
	if len(f.Protocols) == 1 {
		out.Protocol = f.Protocols[0].String()
	}
	if r := f.Target.Reservation; r != nil {
		out.Reservation = string(r.Name.Key())
	}
	for _, source := range f.Sources {
		out.Sources = append(out.Sources, formatAll(source.Prefixes())...)
	}
	return out
}

func (g *Gateway) canonicalDNS() *pb.Dns {
	return &pb.Dns{Upstreams: formatAll(g.Upstreams)}
}

// formatAddr writes an unset address as an unset field.
func formatAddr(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}

func formatUint(n uint32) string { return strconv.FormatUint(uint64(n), 10) }

func formatAll[T fmt.Stringer](values []T) []string {
	var texts []string
	for _, v := range values {
		texts = append(texts, v.String())
	}
	return texts
}
