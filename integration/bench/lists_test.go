package bench

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// A growingList is one way in which a spec can grow.
type growingList struct {
	path, shape string // the field, and what else is special
	size        int    // the larger of the two that are compared
	part        func(n int) proto.Message
}

func (l growingList) name() string {
	if l.shape == "" {
		return l.path
	}
	return l.path + "," + l.shape
}

func nthOption(i int) *pb.DhcpOption { return &pb.DhcpOption{Code: uint32(150 + i), Text: "x"} }

func addressOption(n int) []*pb.DhcpOption {
	return []*pb.DhcpOption{{Code: 150, Ips: listOf(n, nthSource)}}
}

func withOptions(reservations int, options []*pb.DhcpOption) *pb.Spec {
	return &pb.Spec{Reservations: listOf(reservations, func(i int) *pb.Reservation {
		r := nthReservation(i)
		r.Options = options
		return r
	})}
}

var growingLists = []growingList{
	{"uplink.addresses", "", 2000, func(n int) proto.Message { return ExtraAddresses(listOf(n, nthPublic)...) }},
	{"uplink.addresses", "very many", 20_000, func(n int) proto.Message { return ExtraAddresses(listOf(n, nthPublic)...) }},
	{"networks", "", 60, func(n int) proto.Message { return &pb.Spec{Networks: listOf(n, nthNetwork)} }},
	{"networks.nat.addresses", "", 2000, func(n int) proto.Message { return natOnUplink(&pb.NetworkNat{Addresses: listOf(n, nthPublic)}) }},
	{"networks.nat.addresses", "absent", 50_000, func(n int) proto.Message { return NATOf(&pb.NetworkNat{Addresses: listOf(n, nthPublic)}) }},
	{"networks.nat.draining", "", 2000, func(n int) proto.Message { return natOnUplink(&pb.NetworkNat{Draining: listOf(n, nthPublic)}) }},
	{"networks.nat.draining", "absent", 50_000, func(n int) proto.Message { return NATOf(&pb.NetworkNat{Draining: listOf(n, nthPublic)}) }},
	{"networks.nat.sources", "", 30_000, func(n int) proto.Message {
		return NATOf(&pb.NetworkNat{Sources: listOf(n, func(i int) string { return nthAddress("10.77.0.2", 2*i) })})
	}},
	{"networks.dhcp.pool", "", 60_000, func(n int) proto.Message { return &pb.Dhcp{Pool: poolFirst + "-" + nthAddress(poolFirst, n)} }},
	{"networks.dhcp.relays", "", 60, func(n int) proto.Message {
		return &pb.Dhcp{Relays: listOf(n, func(i int) string { return nthReservation(i).GetMac() })}
	}},
	{"networks.dhcp.ignore", "", 4000, func(n int) proto.Message {
		return &pb.Dhcp{Ignore: listOf(n, func(i int) string { return nthReservation(i).GetMac() })}
	}},
	// A DHCP reply has room for no more of these.
	{"networks.dhcp.ntp_servers", "", 200, func(n int) proto.Message { return &pb.Dhcp{NtpServers: listOf(n, nthSource)} }},
	{"networks.dhcp.options", "", 100, func(n int) proto.Message { return &pb.Dhcp{Options: listOf(n, nthOption)} }},
	{"networks.dhcp.options.ips", "", 200, func(n int) proto.Message { return &pb.Dhcp{Options: addressOption(n)} }},
	{"reservations.options", "ten each", 60_000, func(n int) proto.Message { return withOptions(n, listOf(10, nthOption)) }},
	{"reservations.options.ips", "ten each", 60_000, func(n int) proto.Message { return withOptions(n, addressOption(10)) }},
	{"networks.dhcp.dns_servers", "", 200, func(n int) proto.Message { return &pb.Dhcp{DnsServers: listOf(n, nthSource)} }},
	{"networks.dhcp.dns_search", "", 100, func(n int) proto.Message {
		return &pb.Dhcp{DnsSearch: listOf(n, func(i int) string { return fmt.Sprint("d", i) })}
	}},
	{"networks.dhcp.routes", "", 100, func(n int) proto.Message {
		return &pb.Dhcp{Routes: listOf(n, func(i int) *pb.Route { return &pb.Route{Destination: nthSource(i)} })}
	}},

	{"reservations", "", 60_000, func(n int) proto.Message { return &pb.Spec{Reservations: listOf(n, nthReservation)} }},
	{"reservations", "pinned", 60_000, func(n int) proto.Message { return &pb.Spec{Reservations: listOf(n, nthPin)} }},

	{"forwards", "", 100_000, func(n int) proto.Message { return &pb.Spec{Forwards: listOf(n, nthForward)} }},
	{"forwards", "a reservation each", 50_000, func(n int) proto.Message {
		return &pb.Spec{Reservations: listOf(n, nthReservation), Forwards: listOf(n, func(i int) *pb.Forward { return following(nthForward(i), i) })}
	}},
	{"forwards", "one reservation", 100_000, func(n int) proto.Message {
		return &pb.Spec{Reservations: listOf(1, nthReservation), Forwards: listOf(n, func(i int) *pb.Forward { return following(nthForward(i), 0) })}
	}},
	{"forwards", "an absent address each", 100_000, func(n int) proto.Message {
		return forwardsWith(n, func(i int, f *pb.Forward) { f.PublicIp = nthPublic(i) })
	}},
	{"forwards", "4 sources each", 10_000, func(n int) proto.Message { return forwardsWithSources(n, 4) }},
	{"forwards", "4 shared sources", 10_000, func(n int) proto.Message {
		return forwardsWith(n, func(_ int, f *pb.Forward) { f.Sources = listOf(4, nthSource) })
	}},
	{"forwards.public_port", "", 50_000, func(n int) proto.Message { return wideForward(n, 0) }},
	{"forwards.sources", "", 50_000, func(n int) proto.Message { return wideForward(1, n) }},
	{"forwards.sources", "as many ports", 2000, func(n int) proto.Message { return wideForward(n, n) }},

	{"static_nats", "", 2000, func(n int) proto.Message {
		return &pb.Spec{Uplink: &pb.Uplink{Addresses: listOf(n, nthPublic)}, StaticNats: listOf(n, nthStaticNAT)}
	}},
	{"static_nats", "absent", 60_000, func(n int) proto.Message { return &pb.Spec{StaticNats: listOf(n, nthStaticNAT)} }},

	{"firewall_rules", "", 1000, func(n int) proto.Message { return rulesWithLists(n, 1) }},
	{"firewall_rules", "lists of 20", 1000, func(n int) proto.Message { return rulesWithLists(n, 20) }},
	{"firewall_rules", "100 shared ports", 1000, func(n int) proto.Message { return rulesSharingPorts(n, 100) }},
	{"firewall_rules", "100 forwards each", 1000, func(n int) proto.Message {
		return &pb.Spec{FirewallRules: rulesWithLists(n, 1).GetFirewallRules(), Forwards: listOf(100*n, nthForward)}
	}},
	{"firewall_rules", "50 closed forwards each", 1000, func(n int) proto.Message {
		spec := forwardsWith(50*n, func(_ int, f *pb.Forward) { f.Sources = []string{"192.0.2.0/24"} })
		spec.FirewallRules = listOf(n, func(i int) *pb.FirewallRule {
			return &pb.FirewallRule{Name: fmt.Sprint("rule", i), Direction: "ingress", Sources: []string{nthSource(i)}}
		})
		return spec
	}},
	{"firewall_rules.sources", "", 50_000, func(n int) proto.Message { return twoRules(&pb.FirewallRule{Sources: listOf(n, nthSource)}) }},
	{"firewall_rules.destinations", "", 50_000, func(n int) proto.Message { return twoRules(&pb.FirewallRule{Destinations: listOf(n, nthSource)}) }},
	{"firewall_rules.ports", "", 30_000, func(n int) proto.Message { return twoRules(&pb.FirewallRule{Ports: listOf(n, nthPort)}) }},

	{"firewall_rules", "naming 50 hosts each", 1000, func(n int) proto.Message {
		return &pb.Spec{Reservations: listOf(50*n, nthReservation), FirewallRules: listOf(n, func(i int) *pb.FirewallRule {
			hosts := listOf(50, func(j int) string { return "reservation:" + nthReservation(50*i+j).GetName() })
			return &pb.FirewallRule{Name: fmt.Sprint("rule", i), Direction: "egress", Action: "drop", Sources: hosts}
		})}
	}},

	{"networks.nat.exempt", "", 4000, func(n int) proto.Message { return NATOf(&pb.NetworkNat{Exempt: listOf(n, nthSource)}) }},
	{"networks.routed_subnets", "", 1000, func(n int) proto.Message {
		return &pb.Network{RoutedSubnets: listOf(n, func(i int) *pb.RoutedSubnet {
			return &pb.RoutedSubnet{Subnet: nthAddress("100.64.0.0", 512*i) + "/24", Via: nthReservation(i).GetIp()}
		})}
	}},
	{"networks.dns.clients", "", 4000, func(n int) proto.Message { return &pb.Network{Dns: &pb.NetworkDns{Clients: listOf(n, nthSource)}} }},
	{"networks.dns.sees", "", 60, func(n int) proto.Message { return seeingEachOther(n) }},
	{"dns.zones", "", 1000, func(n int) proto.Message { return zonesWith(n, 1) }},
	{"dns.zones.upstreams", "ten each", 1000, func(n int) proto.Message { return zonesWith(n, 10) }},
	{"dns_records", "", 60_000, func(n int) proto.Message { return recordsWith(n, 1) }},
	{"dns_records.values", "ten each", 60_000, func(n int) proto.Message { return recordsWith(n, 10) }},
	{"dns_records.networks", "", 60_000, func(n int) proto.Message { return recordsWith(n, 1, "app") }},
	{"dns.upstreams", "", 50_000, func(n int) proto.Message { return &pb.Spec{Dns: &pb.Dns{Upstreams: listOf(n, nthSource)}} }},
}

func zonesWith(n, upstreams int) *pb.Spec {
	return &pb.Spec{Dns: &pb.Dns{Zones: listOf(n, func(i int) *pb.DnsZone {
		return &pb.DnsZone{Domain: fmt.Sprint("zone", i), Upstreams: listOf(upstreams, nthSource)}
	})}}
}

func recordsWith(n, values int, networks ...string) *pb.Spec {
	return &pb.Spec{DnsRecords: listOf(n, func(i int) *pb.DnsRecord {
		return &pb.DnsRecord{Name: fmt.Sprint("r", i), Host: fmt.Sprint("r", i, ".priv"), Values: listOf(values, nthSource), Networks: networks}
	})}
}

func seeingEachOther(n int) *pb.Spec {
	networks := listOf(n, nthNetwork)
	for _, network := range networks {
		network.Dns = &pb.NetworkDns{Sees: listOf(n, func(i int) string { return networks[i].GetName() })}
	}
	return &pb.Spec{Networks: networks}
}

func nthPublic(n int) string { return nthAddress("198.18.0.1", n) }

// nthPort is every other port, so that no two merge into a range.
func nthPort(n int) string { return fmt.Sprint(1 + 2*n) }

func nthNetwork(n int) *pb.Network {
	return &pb.Network{
		Name: fmt.Sprint("net", n), Interface: fmt.Sprint("net", n), Subnet: fmt.Sprintf("10.78.%d.0/24", n),
		Ipv6: &pb.Ipv6{Prefix: fmt.Sprintf("fd78:%x::/64", n)},
	}
}

func nthPin(n int) *pb.Reservation {
	r := nthReservation(n)
	r.Ip = ""
	return r
}

func nthStaticNAT(n int) *pb.StaticNat {
	return &pb.StaticNat{Name: fmt.Sprint("static", n), PublicIp: nthPublic(n), PrivateIp: nthAddress("10.77.4.0", n)}
}

// natOnUplink also puts the addresses on the uplink, where they take effect.
func natOnUplink(nat *pb.NetworkNat) *pb.Spec {
	n := nthNetwork(0)
	n.Nat = nat
	return &pb.Spec{Uplink: &pb.Uplink{Addresses: slices.Concat(nat.GetAddresses(), nat.GetDraining())}, Networks: []*pb.Network{n}}
}

func forwardsWith(count int, change func(n int, f *pb.Forward)) *pb.Spec {
	spec := &pb.Spec{Forwards: listOf(count, nthForward)}
	for n, f := range spec.GetForwards() {
		change(n, f)
	}
	return spec
}

// forwardsWithSources gives each forward sources of its own.
func forwardsWithSources(count, sources int) *pb.Spec {
	return forwardsWith(count, func(n int, f *pb.Forward) {
		f.Sources = listOf(sources, func(i int) string { return nthSource(n*sources + i) })
	})
}

func wideForward(ports, sources int) *pb.Forward {
	return &pb.Forward{Name: "wide", PublicPort: fmt.Sprint(10_000, "-", 10_000+ports-1), PrivateIp: busyTarget, Sources: listOf(sources, nthSource)}
}

// rulesWithLists gives each rule sources and ports of its own.
func rulesWithLists(count, length int) *pb.Spec {
	return RulesOf(listOf(count, func(n int) *pb.FirewallRule {
		return &pb.FirewallRule{
			Name: fmt.Sprint("rule", n), Protocol: "tcp", Direction: []string{"ingress", "egress", "internal"}[n%3],
			Sources: listOf(length, func(i int) string { return nthSource(n*length + i) }),
			Ports:   listOf(length, func(i int) string { return nthPort((n*length + i) % 32_000) }),
		}
	})...)
}

// rulesSharingPorts differ only in their sources, so that a search for hidden rules compares all of their ports.
func rulesSharingPorts(count, ports int) *pb.Spec {
	spec := rulesWithLists(count, 1)
	for _, r := range spec.GetFirewallRules() {
		r.Direction = "ingress"
		r.Ports = listOf(ports, nthPort)
	}
	return spec
}

// twoRules have the same lists, so that the agent compares those with each other.
func twoRules(lists *pb.FirewallRule) *pb.Spec {
	spec := FirewallRules("name: first, direction: ingress, protocol: both", "name: second, direction: ingress, protocol: both")
	for _, r := range spec.GetFirewallRules() {
		proto.Merge(r, lists)
	}
	return spec
}

func TestEveryListOfTheSpecHasABenchmark(t *testing.T) {
	var visit func(prefix string, fields protoreflect.FieldDescriptors)
	visit = func(prefix string, fields protoreflect.FieldDescriptors) {
		for i := range fields.Len() {
			field := fields.Get(i)
			path := prefix + string(field.Name())
			if field.IsList() && !slices.ContainsFunc(growingLists, func(l growingList) bool { return l.path == path }) {
				t.Errorf("growingLists has nothing for %s", path)
			}
			if field.Message() != nil {
				visit(path+".", field.Message().Fields())
			}
		}
	}
	visit("", (&pb.Spec{}).ProtoReflect().Descriptor().Fields())
}

// BenchmarkLists gives each list of the spec to a new agent, and then ten times as long a list to another.
func BenchmarkLists(b *testing.B) {
	for _, list := range growingLists {
		b.Run(list.name(), func(b *testing.B) {
			table := newResults(b)
			size := shrunk(list.size)
			short := newListCosts(b, list, size/10)
			long := newListCosts(b, list, size)
			for range fullOrQuick(3, 1) {
				short.sample()
				long.sample()
				if slices.Max(long.apply.samples) > 5000 {
					break // so slow that noise hardly matters
				}
			}
			table.row(fmt.Sprint("ms to apply ", size), &long.apply, &short.apply, atMostTimes(15))
			table.row("ms then to add a forward and read the status", &long.update, &short.update, atMostTimes(15))
			table.row("CPU ms for both, with work left for later", &long.cpu, &short.cpu, atMostTimes(15))
			table.row("MiB above idle, at the peak", &long.memory, &short.memory, atMostTimes(15))
		})
	}
}

// listCosts are the samples of one spec.
type listCosts struct {
	b    *testing.B
	spec *pb.Spec

	apply, update, cpu, memory series
}

func newListCosts(b *testing.B, list growingList, size int) *listCosts {
	named := series{name: fmt.Sprint(size)}
	return &listCosts{b: b, spec: wideSpec(list.part(size)), apply: named, update: named, cpu: named, memory: named}
}

func (c *listCosts) sample() {
	gw := bareGateway(c.b)
	plugNetworks(gw, c.spec)
	gw.Attach(Spawn(c.b, gw.Lab.Gateway, cappedDaemon(gw)))
	defer gw.Agent.Kill()
	gw.Status() // it is ready
	idleCPU := cpuTime(gw.Agent)
	idleMiB := residentMiB(gw.Agent)

	applied := withinLimit(gw, func(ctx context.Context) error { return applyWhole(ctx, gw, c.spec) })
	c.apply.add(applied)
	if applied == never {
		c.update.add(never)
		c.cpu.add(never)
	} else {
		settle(gw.Agent)
		c.update.add(withinLimit(gw, func(ctx context.Context) error { return addForwardAndRead(ctx, gw) }))
		settle(gw.Agent)
		c.cpu.add((cpuTime(gw.Agent) - idleCPU).Seconds() * 1000)
	}
	c.memory.add(max(1, gw.Agent.PeakMiB()-idleMiB)) // less than that is noise
}

// plugNetworks gives the gateway a link for each network that has none.
func plugNetworks(gw *Gateway, spec *pb.Spec) {
	for i, n := range spec.GetNetworks()[1:] {
		gw.AddLink(n.GetInterface(), fmt.Sprintf("02:77:fe:00:00:%02x", i))
	}
}

func applyWhole(ctx context.Context, gw *Gateway, spec *pb.Spec) error {
	response, err := gw.API.Apply(ctx, &pb.ApplyRequest{Spec: spec})
	if err != nil {
		return err
	}
	return nothingFailed(response.GetStatus())
}

func addForwardAndRead(ctx context.Context, gw *Gateway) error {
	if _, err := gw.API.Update(ctx, Upserting(busyForward(busyTarget))); err != nil {
		return err
	}
	_, err := gw.API.GetStatus(ctx, &pb.GetStatusRequest{})
	return err
}
