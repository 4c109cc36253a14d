package harness

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var seed = flag.Uint64("seed", 1, "seeds the random specs, and the moments of kills")

// Seeded returns random numbers that -seed makes repeatable.
func Seeded(t *testing.T) *rand.Rand {
	t.Logf("-seed=%d", *seed)
	return rand.New(rand.NewPCG(*seed, 0))
}

// specGrowers each add one kind of resource to a random spec, and may use what
// the earlier ones added. They draw on few values, so that successive specs
// fight over the same links, addresses and ports.
var specGrowers = []func(*SpecDraw){
	(*SpecDraw).uplink,
	(*SpecDraw).networks,
	(*SpecDraw).reservations,
	(*SpecDraw).forwards,
	(*SpecDraw).outbound,
	(*SpecDraw).staticNATs,
	(*SpecDraw).ipv6,
	(*SpecDraw).routedSubnets,
	(*SpecDraw).dhcpSettings,
	(*SpecDraw).DNS,
	(*SpecDraw).Firewall,
}

// SpecDraw is a random spec in the making, and the source of its randomness.
type SpecDraw struct {
	*rand.Rand
	Spec    *pb.Spec
	Subnets []string // the first three octets of each network
}

// DrawnSubnets are the first three octets of the subnets that random specs use.
var DrawnSubnets = []string{"10.77.0.", "10.78.0.", "10.79.0.", "172.16.0."}

// DrawSpec draws a valid spec. Its links are among wan0, lan0, lan1, lan2 and absent0.
func DrawSpec(random *rand.Rand) *SpecDraw {
	d := &SpecDraw{Rand: random, Spec: &pb.Spec{}}
	for _, grow := range specGrowers {
		grow(d)
	}
	return d
}

// OneOf returns one of the values. Repeat a value to make it likelier.
func OneOf[T any](d *SpecDraw, values ...T) T { return values[d.IntN(len(values))] }

// SomeOf returns a subset, in any order.
func SomeOf[T any](d *SpecDraw, values ...T) []T {
	return Shuffled(d, values...)[:d.IntN(len(values)+1)]
}

// Shuffled shuffles the values in place, and returns them.
func Shuffled[T any](d *SpecDraw, values ...T) []T {
	d.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
	return values
}

func (d *SpecDraw) uplink() {
	d.Spec.Uplink = &pb.Uplink{
		Interface: "wan0",
		Addresses: SomeOf(d, OneOf(d, "203.0.113.11", "203.0.113.11/24"), "203.0.113.12", "192.0.2.1/28", "192.0.2.2/28", "2001:db8::10/64"),
		Primary:   OneOf(d, "", "", "203.0.113.10", "203.0.113.12"),
	}
}

func (d *SpecDraw) networks() {
	subnets := Shuffled(d, slices.Clone(DrawnSubnets)...)
	names := Shuffled(d, "app", "db", "web", "ops")
	for i, link := range SomeOf(d, "lan0", "lan1", "lan2", "absent0") {
		d.Subnets = append(d.Subnets, subnets[i])
		d.Spec.Networks = append(d.Spec.Networks, &pb.Network{
			Name: names[i], Interface: link,
			Subnet:     subnets[i] + OneOf(d, "0/24", "0/25"),
			Address:    OneOf(d, "", subnets[i]+"126"),
			Masquerade: OneOf(d, nil, new(true), new(false)),
			Dhcp:       &pb.Dhcp{Enabled: OneOf(d, nil, new(false))},
		})
	}
}

// Each reservation has an address, because a pin is meant to depend on history.
func (d *SpecDraw) reservations() {
	for _, subnet := range d.Subnets {
		for _, last := range SomeOf(d, "20", "21", "22") {
			n := len(d.Spec.Reservations)
			d.Spec.Reservations = append(d.Spec.Reservations,
				&pb.Reservation{Name: fmt.Sprint("host", n), Mac: fmt.Sprintf("02:00:00:00:00:%02x", n), Ip: subnet + last})
		}
	}
}

func (d *SpecDraw) forwards() {
	if len(d.Subnets) == 0 {
		return
	}
	for i, first := range SomeOf(d, 1000, 1010, 1020, 1030, 1040, 1050, 1060, 1070) {
		first += d.IntN(5)
		width := OneOf(d, 0, 0, 4)
		f := &pb.Forward{
			Name:        fmt.Sprint("forward", i),
			Protocol:    OneOf(d, "", "tcp", "udp"),
			PublicIp:    OneOf(d, "", "", "203.0.113.10", "203.0.113.11", "192.0.2.2"),
			PublicPort:  fmt.Sprint(first, "-", first+width),
			PrivatePort: OneOf(d, "", "22", fmt.Sprint(8000, "-", 8000+width)),
			Sources:     SomeOf(d, "198.51.100.0/24", "198.51.100.7", OneOf(d, "198.51.101.0/24", "0.0.0.0/0")),
		}
		if len(d.Spec.Reservations) > 0 && OneOf(d, true, false) {
			f.Reservation = OneOf(d, d.Spec.Reservations...).GetName()
		} else {
			f.PrivateIp = OneOf(d, d.Subnets...) + OneOf(d, "30", "31")
		}
		d.Spec.Forwards = append(d.Spec.Forwards, f)
	}
}

func (d *SpecDraw) outbound() {
	for i, subnet := range d.Subnets {
		public := SomeOf(d, "203.0.113.10", "203.0.113.11", "203.0.113.12")
		active := OneOf(d, len(public), d.IntN(len(public)+1))
		d.Spec.Networks[i].Nat = &pb.NetworkNat{
			Addresses: public[:active], Draining: public[active:],
			Sources:               OneOf(d, nil, SomeOf(d, subnet+"20", subnet+"22-"+subnet+"30", subnet+"64/27")),
			MaxConnectionsPerHost: OneOf[uint32](d, 0, 1000, 2000),
			Exempt:                OneOf(d, nil, SomeOf(d, "198.51.100.0/24", "2001:db8:ffff::/48", "169.254.0.0/16")),
		}
	}
	d.Spec.Nat = &pb.Nat{Timeouts: &pb.NatTimeouts{Udp: OneOf(d, "", "45s", "5m"), TcpTransitory: OneOf(d, "", "50s")}}
}

func (d *SpecDraw) staticNATs() {
	if len(d.Subnets) == 0 {
		return
	}
	byAddress := &pb.StaticNat{Name: "by-address", PrivateIp: OneOf(d, d.Subnets...) + OneOf(d, "30", "31")}
	candidates := []*pb.StaticNat{byAddress}
	if len(d.Spec.Reservations) > 0 {
		candidates = append(candidates, &pb.StaticNat{Name: "by-name", Reservation: OneOf(d, d.Spec.Reservations...).GetName()})
	}
	public := Shuffled(d, "192.0.2.1", "192.0.2.2")
	for i, s := range OneOf(d, candidates, SomeOf(d, candidates...)) {
		s.PublicIp = public[i]
		d.Spec.StaticNats = append(d.Spec.StaticNats, s)
	}
}

// Stem6 begins the IPv6 addresses of the network that has this subnet.
func Stem6(subnet string) string {
	return map[string]string{"10.77.0.": "fd77::", "10.78.0.": "fd78::", "10.79.0.": "2001:db8:79::", "172.16.0.": "2001:db8:16::"}[subnet]
}

// ipv6 gives most networks a prefix, and some of them a forward.
func (d *SpecDraw) ipv6() {
	d.Spec.Uplink.Addresses = append(d.Spec.Uplink.Addresses, SomeOf(d, "2001:db8::11")...)
	for i, subnet := range d.Subnets {
		if d.IntN(4) == 0 {
			continue
		}
		stem := Stem6(subnet)
		d.Spec.Networks[i].Ipv6 = &pb.Ipv6{Prefix: stem + "/64", Address: OneOf(d, "", stem+"126"), Routed: OneOf(d, nil, new(true), new(false))}
		f := &pb.Forward{
			Name: fmt.Sprint("ipv6-", i), Protocol: OneOf(d, "", "tcp", "udp"),
			PublicIp: OneOf(d, "2001:db8::10", "2001:db8::11"), PublicPort: fmt.Sprint(1000+10*i, "-", 1000+10*i+OneOf(d, 0, 4)),
			PrivateIp: stem + "30", PrivatePort: OneOf(d, "", "22"), Sources: SomeOf(d, "2001:db8:ffff::/48", "fd77::/64"),
		}
		for _, r := range d.Spec.Reservations {
			last, ours := strings.CutPrefix(r.GetIp(), subnet)
			if !ours {
				continue
			}
			r.Ipv6 = stem + last
			if OneOf(d, true, false) {
				f.PrivateIp = ""
				f.Reservation = r.GetName()
			}
		}
		d.Spec.Forwards = append(d.Spec.Forwards, SomeOf(d, f)...)
	}
}

// RoutedStems begin the addresses that may be routed behind the network that has this subnet, in each family.
func RoutedStems(subnet string) (v4, v6 string) {
	return strings.TrimSuffix(subnet, "0.") + "1.", strings.TrimSuffix(Stem6(subnet), ":") + "1::"
}

func (d *SpecDraw) routedSubnets() {
	for i, subnet := range d.Subnets {
		n := d.Spec.Networks[i]
		v4, v6 := RoutedStems(subnet)
		candidates := []*pb.RoutedSubnet{{Subnet: v4 + OneOf(d, "0/24", "0/26"), Via: OneOf(d, "", subnet+"31", subnet+"31")}}
		if n.GetIpv6() != nil {
			candidates = append(candidates, &pb.RoutedSubnet{Subnet: v6 + "/64", Via: OneOf(d, "", Stem6(subnet)+"31", Stem6(subnet)+"31")})
		}
		n.RoutedSubnets = SomeOf(d, candidates...)

		router := slices.IndexFunc(d.Spec.Reservations, func(r *pb.Reservation) bool { return strings.HasPrefix(r.GetIp(), subnet) })
		for _, routed := range n.RoutedSubnets {
			if router >= 0 && d.IntN(3) == 0 {
				routed.Via = ""
				routed.Reservation = d.Spec.Reservations[router].GetName()
			}
			if strings.HasPrefix(routed.GetSubnet(), v4) && d.IntN(2) == 0 {
				d.Spec.Forwards = append(d.Spec.Forwards, &pb.Forward{Name: fmt.Sprint("routed", i), PublicPort: fmt.Sprint(990 + i), PrivateIp: v4 + "30"})
			}
		}
	}
}

func (d *SpecDraw) dhcpSettings() {
	boot := func() *pb.Boot {
		return OneOf(d, nil, &pb.Boot{Server: OneOf(d, "", "192.0.2.69"), File: "bios", UefiFile: OneOf(d, "", "uefi"), IpxeFile: OneOf(d, "", "menu")})
	}
	options := func() []*pb.DhcpOption {
		return SomeOf(d, &pb.DhcpOption{Code: 66, Text: "tftp"}, &pb.DhcpOption{Code: 150, Ips: []string{"192.0.2.69"}}, &pb.DhcpOption{Code: 43, Hex: "01:00"})
	}
	for _, n := range d.Spec.Networks {
		n.Dhcp.NtpServers = SomeOf(d, "192.0.2.123", "2001:db8::123")
		n.Dhcp.PushHostname = OneOf(d, true, false)
		n.Dhcp.Ignore = SomeOf(d, "02:00:00:00:01:01", "02:00:00:00:01:02")
		n.Dhcp.Boot = boot()
		n.Dhcp.Options = options()
	}
	for _, r := range d.Spec.Reservations {
		r.Boot = boot()
		r.Options = OneOf(d, nil, options())
	}
}

// names returns those of the spec's networks, and of its reservations, each after a prefix.
func (d *SpecDraw) names(networkPrefix, reservationPrefix string) (networks, reservations []string) {
	for _, n := range d.Spec.Networks {
		networks = append(networks, networkPrefix+n.GetName())
	}
	for _, r := range d.Spec.Reservations {
		reservations = append(reservations, reservationPrefix+r.GetName())
	}
	return networks, reservations
}

// DNS draws the settings of all networks, and up to four records.
func (d *SpecDraw) DNS() {
	networks, reservations := d.names("", "")
	for _, n := range d.Spec.Networks {
		n.Dns = &pb.NetworkDns{
			Enabled: OneOf(d, nil, nil, new(false)),
			Sees:    OneOf(d, nil, nil, []string{"*"}, []string{OneOf(d, networks...)}),
			Clients: OneOf(d, nil, SomeOf(d, "10.88.0.0/16", "2001:db8:88::/48", "10.78.0.0/24", "198.51.100.0/24")),
		}
	}
	d.Spec.Dns = &pb.Dns{
		Zones:     SomeOf(d, &pb.DnsZone{Domain: "corp.example", Upstreams: []string{"198.51.100.7"}}),
		CacheSize: OneOf(d, nil, new(uint32(0)), new(uint32(100))),
	}
	d.Spec.DnsRecords = SomeOf(d,
		&pb.DnsRecord{Name: "www", Host: OneOf(d, "www.priv", "*.apps.priv"), Values: []string{"10.77.0.80"}, Ttl: OneOf(d, "", "1m")},
		&pb.DnsRecord{Name: "alias", Host: "alias.priv", Values: []string{OneOf(d, "www.priv", "example.org")}},
		&pb.DnsRecord{Name: "mail", Host: "priv", Type: "MX", Values: []string{"10 www.priv"}, Networks: OneOf(d, nil, SomeOf(d, networks...))})
	if len(reservations) > 0 && d.IntN(2) == 0 {
		d.Spec.DnsRecords = append(d.Spec.DnsRecords, &pb.DnsRecord{Name: "follower", Host: "sql.priv", Reservation: OneOf(d, reservations...)})
	}
}

// ruleBlocks are what random rules match on.
var ruleBlocks = []string{
	"0.0.0.0/0", "198.51.100.7", "203.0.113.0/28", "192.0.2.1", "192.0.2.2", "169.254.77.0/24", "169.0.0.0/8",
	"10.77.0.0/24", "10.78.0.20/31", "10.79.0.30", "10.88.0.0/16", "172.16.0.0/27",
	"::/0", "2001:db8:ffff::7", "2001:db8::/64", "fd77::/64", "fd78::20/127", "2001:db8:79::30", "2001:db8:16::/48", "2001:db8:88::/48",
}

// Firewall draws the firewall's defaults, and up to 15 rules.
func (d *SpecDraw) Firewall() {
	d.Spec.Firewall = &pb.Firewall{
		DefaultIngress: OneOf(d, "", "allow", "drop"), DefaultEgress: OneOf(d, "", "allow", "drop"),
		DefaultLocal: OneOf(d, "", "", "allow", "drop"),
	}
	d.Spec.FlowLog = &pb.FlowLog{Translations: d.IntN(2) == 0, Drops: d.IntN(2) == 0}
	networks, reservations := d.names("network:", "reservation:")
	blocks := func() []string {
		if d.IntN(6) == 0 {
			return slices.Concat(OneOf(d, nil, SomeOf(d, networks...)), SomeOf(d, reservations...), SomeOf(d, OneOf(d, ruleBlocks...)))
		}
		some := SomeOf(d, slices.Clone(ruleBlocks)...)
		stem := OneOf(d, OneOf(d, DrawnSubnets...), Stem6(OneOf(d, DrawnSubnets...)))
		return OneOf(d, nil, nil, nil, some, some, slices.Concat(some, LongList(stem+"%d", 1, 41)))
	}
	for i := range d.IntN(16) {
		r := &pb.FirewallRule{
			Name:      fmt.Sprint("rule", i),
			Direction: OneOf(d, "ingress", "ingress", "egress", "egress", "internal", "internal", "local"),
			Action:    OneOf(d, "", "allow", "drop", "reject"),
			Priority:  OneOf(d, nil, nil, new(uint32(0)), new(uint32(2000))),
			Protocol:  OneOf(d, "", "all", "tcp", "udp", "both", "icmp", "253"),
			Sources:   blocks(), Destinations: blocks(), Log: d.IntN(4) == 0,
		}
		if r.Direction == "ingress" && d.IntN(6) == 0 {
			r.Sources = []string{OneOf(d, "198.51.100.7", "2001:db8:ffff::7")} // which nat.exempt may have
		}
		switch r.Protocol {
		case "tcp", "udp", "both":
			r.Ports = SomeOf(d, "1-22", "443", "1000-1019", "1030-1049", "1060-1062", "1070-65535")
			if d.IntN(4) == 0 {
				r.Ports = append(r.Ports, LongList("%d", 1001, 1079)...)
			}
		case "icmp":
			r.IcmpType = OneOf(d, nil, new(uint32(8)), new(uint32(13)), new(uint32(128)))
			r.IcmpCode = OneOf(d, nil, nil, new(uint32(1)))
		}
		d.Spec.FirewallRules = append(d.Spec.FirewallRules, r)
	}
}
