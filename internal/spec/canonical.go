package spec

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file turns checked resources back into messages, with defaults filled in
// and one spelling for each meaning. Changes sees only the fields written here.

// Effective returns the network with every default filled in, in canonical spelling.
func (n *Network) Effective() *pb.Network {
	out := &pb.Network{
		Name:       string(n.Name),
		Subnet:     n.Subnet.String(),
		Address:    n.Address.String(),
		Masquerade: new(n.Masquerade),
		Nat: &pb.NetworkNat{
			Addresses: formatAll(n.NAT.Addresses), Draining: formatAll(n.NAT.Draining),
			Sources: n.NAT.Sources.canonical(), MaxConnectionsPerHost: n.NAT.MaxConnections, Exempt: n.NAT.Exempt.canonical(),
		},
		Domain: n.Domain,
		Dhcp:   n.DHCP.canonical(),
		Dns:    n.DNS.canonical(),
	}
	for _, routed := range n.Routed {
		out.RoutedSubnets = append(out.RoutedSubnets, routed.canonical())
	}
	out.Interface, out.Mac = n.Link.canonical()
	if v6 := n.IPv6; v6 != nil {
		out.Ipv6 = &pb.Ipv6{Prefix: v6.Prefix.String(), Address: v6.Address.String(), Routed: new(v6.Routed)}
	}
	return out
}

func (n *Network) canonical() proto.Message { return n.Effective() }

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
		Relays:           d.Relays.canonical(),
		NtpServers:       formatAll(d.NTPServers),
		PushHostname:     d.PushHostname,
		Boot:             d.Boot.canonical(),
		Options:          canonicalOptions(d.Options),
		Ignore:           formatAll(d.ignored),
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

func (u *Uplink) canonical() proto.Message {
	out := &pb.Uplink{Addresses: formatAll(u.Addresses), Primary: formatAddr(u.Primary)}
	out.Interface, out.Mac = u.Link.canonical()
	return out
}

func (r *Reservation) canonical() proto.Message {
	out := &pb.Reservation{
		Name:    string(r.Name),
		Network: string(r.Network.Name.Key()),
		Mac:     r.MAC.String(),
		Ip:      formatAddr(r.IP),
		Ipv6:    formatAddr(r.IPv6),
	}
	out.Boot, out.Options = r.Overrides.Effective()
	return out
}

// Effective returns the overrides in canonical spelling. o may be nil.
func (o *Overrides) Effective() (*pb.Boot, []*pb.DhcpOption) {
	if o == nil {
		return nil, nil
	}
	return o.Boot.canonical(), canonicalOptions(o.Options)
}

func (f *Forward) canonical() proto.Message {
	out := &pb.Forward{
		Name:        string(f.Name),
		Protocol:    formatProtocols(f.Protocols),
		PublicIp:    formatAddr(f.PublicIP),
		PublicPort:  f.PublicPorts.String(),
		Sources:     f.Sources.canonical(),
		PrivatePort: f.PrivatePorts.String(),
		ShadowLocal: f.ShadowLocal,
	}
	out.Reservation, out.PrivateIp = f.Target.canonical()
	return out
}

func (t Target) canonical() (reservation, privateIP string) {
	if t.Reservation == nil {
		return "", t.IP.String()
	}
	return string(t.Reservation.Name.Key()), ""
}

func (rs Ranges) canonical() []string { return formatAll(rs.Prefixes()) }

func (s *StaticNAT) canonical() proto.Message {
	out := &pb.StaticNat{Name: string(s.Name), PublicIp: s.PublicIP.String()}
	out.Reservation, out.PrivateIp = s.Target.canonical()
	return out
}

func (r *Rule) canonical() proto.Message {
	destinations := r.Destinations.canonical()
	listed := map[string]bool{}
	for _, block := range destinations {
		listed[block] = true
	}
	for _, opened := range r.OpensMetadata.canonical() {
		if !listed[opened] {
			destinations = append(destinations, opened)
		}
	}
	return &pb.FirewallRule{
		Name: string(r.Name), Direction: r.Direction.String(), Action: r.Action.String(), Priority: new(r.Priority),
		Protocol: formatProtocols(r.Protocols), Sources: r.Sources.canonical(), Destinations: destinations,
		Ports: formatAll(r.Ports), IcmpType: r.ICMPType.canonical(), IcmpCode: r.ICMPCode.canonical(), Log: r.Log,
	}
}

func (b OptionalByte) canonical() *uint32 {
	if !b.Given {
		return nil
	}
	return new(uint32(b.Value))
}

func formatProtocols(protocols []Protocol) string {
	for word, named := range protocolWords {
		if slices.Equal(protocols, named) {
			return word
		}
	}
	return formatUint(uint32(protocols[0]))
}

// Effective returns the defaults, written out.
func (f *Firewall) Effective() *pb.Firewall {
	return &pb.Firewall{DefaultIngress: f.Ingress.String(), DefaultEgress: f.Egress.String(), DefaultLocal: f.Local.String()}
}

func (f *Firewall) canonical() proto.Message { return f.Effective() }

func (n *NAT) canonical() proto.Message {
	t := n.Timeouts
	format := func(d time.Duration) string {
		if d == 0 {
			return ""
		}
		return FormatDuration(d)
	}
	return &pb.Nat{MaxFlows: n.MaxFlows, Timeouts: &pb.NatTimeouts{
		Udp: format(t.UDP), Icmp: format(t.ICMP),
		TcpEstablished: format(t.TCPEstablished), TcpTransitory: format(t.TCPTransitory), TcpTimeWait: format(t.TCPTimeWait),
	}}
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
