package spec_test

import (
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Each spec has one mistake, so it must give exactly one violation.
func TestOneMistakeOneViolation(t *testing.T) {
	const (
		dhcp      = "networks[app].dhcp"
		badSubnet = "BAD_VALUE networks[app].subnet"
	)
	// Everything here depends on the subnet.
	subnet := func(cidr string) string {
		return withNetworks("{name: app, interface: lan0, subnet: "+cidr+", address: 10.77.0.9, "+
			"dhcp: {pool: 10.77.0.100-10.77.0.199, routes: [{destination: 10.88.0.0/16, via: 10.77.0.5}]}}") +
			list("reservations", db, "{name: web, network: app, mac: 02:77:00:00:00:0b, ip: 10.77.0.21}") +
			list("forwards", ssh, "{name: f, public_port: 1, private_ip: 10.77.0.30}")
	}
	second := func(fields string) string { return withNetworks(app, "{name: b, "+fields+"}") }
	addresses := func(items string) string {
		return "uplink: {interface: wan0, addresses: [" + items + "]}\n" + list("networks", app)
	}
	reservation := func(fields string) string { return withReservations(db, "{name: r, "+fields+"}") }
	forward := func(fields string) string { return withForwards(ssh, "{name: f, "+fields+"}") }
	toDB := func(fields string) string { return forward("reservation: db, " + fields) }

	for _, test := range []struct{ name, spec, want string }{
		{"no uplink", "", "BAD_VALUE uplink"},
		{"no link", "uplink: {}", "BAD_VALUE uplink"},
		{"two selectors", "uplink: {interface: wan0, mac: 02:00:00:00:00:01}", "CONFLICT uplink.mac uplink.interface"},
		{"repeated address", addresses("2001:db8::1, 2001:DB8::1/64"), "CONFLICT uplink.addresses[1] uplink.addresses[0]"},
		{"private address", addresses("10.77.0.9"), "CONFLICT uplink.addresses[0] networks[app].subnet"},
		{"multicast address", addresses("224.0.0.1"), "BAD_VALUE uplink.addresses[0]"},
		{"address on /0", addresses("192.0.2.1/0"), "BAD_VALUE uplink.addresses[0]"},

		{"no subnet", subnet(`""`), badSubnet},
		{"host bits", subnet("10.77.0.1/24"), badSubnet},
		{"too small", subnet("10.77.0.0/31"), badSubnet},
		{"too large", subnet("10.0.0.0/7"), badSubnet},
		{"IPv6 subnet", subnet("fd00::/16"), badSubnet},
		{"loopback", subnet("127.0.0.0/24"), badSubnet},
		{"around link-local", subnet("169.0.0.0/8"), badSubnet},
		{"multicast", subnet("239.0.0.0/24"), badSubnet},
		{"overlap", second("interface: lan1, subnet: 10.0.0.0/8"), "CONFLICT networks[b].subnet networks[app].subnet"},
		{"link twice", second("interface: lan0, subnet: 10.1.0.0/24"), "CONFLICT networks[b].interface networks[app].interface"},
		{"on the uplink", second("interface: wan0, subnet: 10.1.0.0/24"), "CONFLICT networks[b].interface uplink.interface"},
		{"address outside", second("interface: lan1, subnet: 10.1.0.0/24, address: 10.2.0.1"), "BAD_VALUE networks[b].address"},
		{"long domain", second("interface: lan1, subnet: 10.1.0.0/24, domain: " + strings.Repeat("a.", 95) + "a"), "BAD_VALUE networks[b].domain"},

		{"pool to broadcast", withDHCP("pool: 10.77.0.9-10.77.0.255"), "BAD_VALUE " + dhcp + ".pool"},
		{"pool backwards", withDHCP("pool: 10.77.0.9-10.77.0.8"), "BAD_VALUE " + dhcp + ".pool"},
		{"pool of the gateway", withDHCP("pool: 10.77.0.1-10.77.0.1"), "BAD_VALUE " + dhcp + ".pool"},
		{"short lease", withDHCP("lease_time: 2s"), "BAD_VALUE " + dhcp + ".lease_time"},
		{"endless lease", withDHCP("lease_time: 4294967295"), "BAD_VALUE " + dhcp + ".lease_time"},
		{"bad lease", withDHCP("lease_time: long, renew_time: 2h"), "BAD_VALUE " + dhcp + ".lease_time"},
		{"fraction", withDHCP("renew_time: 1.5s"), "BAD_VALUE " + dhcp + ".renew_time"},
		{"zero T1", withDHCP("renew_time: 0"), "BAD_VALUE " + dhcp + ".renew_time"},
		{"T1 at the lease", withDHCP("renew_time: 1h"), "CONFLICT " + dhcp + ".renew_time " + dhcp + ".lease_time"},
		{"T1 past default T2", withDHCP("renew_time: 55m"), "CONFLICT " + dhcp + ".renew_time " + dhcp + ".rebind_time"},
		{"T2 at the lease", withDHCP("rebind_time: 1h"), "CONFLICT " + dhcp + ".rebind_time " + dhcp + ".lease_time"},
		{"small MTU", withDHCP("mtu: 575"), "BAD_VALUE " + dhcp + ".mtu"},
		{"large MTU", withDHCP("mtu: 65536"), "BAD_VALUE " + dhcp + ".mtu"},
		{"via outside", withDHCP("routes: [{destination: 10.8.0.0/16, via: 10.9.0.1}]"), "BAD_VALUE " + dhcp + ".routes[0].via"},
		{"second default route", withDHCP("routes: [{destination: 0.0.0.0/0}]"), "CONFLICT " + dhcp + ".routes[0].destination " + dhcp + ".push_default_route"},
		{
			"route twice", withDHCP("routes: [{destination: 10.8.0.1}, {destination: 10.8.0.1/32}]"),
			"CONFLICT " + dhcp + ".routes[1].destination " + dhcp + ".routes[0].destination",
		},
		{"reply too large", withDHCP("dns_servers: [" + strings.Repeat("192.0.2.1, ", 260) + "]"), "BAD_VALUE " + dhcp},

		{"name twice", withReservations(db, "{name: DB, mac: 02:77:00:00:00:0b, network: app}"), "CONFLICT reservations[1].name reservations[db].name"},
		{
			"bad name, referred to",
			withReservations("{name: a b, mac: 02:77:00:00:00:0b, network: app}") + list("forwards", "{name: f, public_port: 1, reservation: a b}"),
			"BAD_VALUE reservations[0].name",
		},
		{"IP twice", reservation("mac: 02:77:00:00:00:0b, ip: 10.77.0.20"), "CONFLICT reservations[r].ip reservations[db].ip"},
		{"MAC twice", reservation("mac: 02-77-00-00-00-0A, network: APP"), "CONFLICT reservations[r].mac reservations[db].mac"},
		{"no MAC", reservation("network: app"), "BAD_VALUE reservations[r].mac"},
		{"no network", reservation("mac: 02:77:00:00:00:0b"), "BAD_VALUE reservations[r].network"},
		{"unknown network", reservation("mac: 02:77:00:00:00:0b, network: x, ip: 10.9.0.9"), "MISSING_REFERENCE reservations[r].network"},
		{"gateway's address", reservation("mac: 02:77:00:00:00:0b, ip: 10.77.0.1"), "CONFLICT reservations[r].ip networks[app].address"},
		{"network address", reservation("mac: 02:77:00:00:00:0b, ip: 10.77.0.0"), "BAD_VALUE reservations[r].ip"},
		{"broadcast address", reservation("mac: 02:77:00:00:00:0b, ip: 10.77.0.255"), "BAD_VALUE reservations[r].ip"},
		{"outside its network", reservation("mac: 02:77:00:00:00:0b, network: app, ip: 10.9.0.9"), "BAD_VALUE reservations[r].ip"},

		{"both against tcp", toDB("public_port: 2020-2030"), "CONFLICT forwards[f].public_port forwards[ssh].public_port"},
		{"protocol all", toDB("protocol: all, public_port: 2023"), "BAD_VALUE forwards[f].protocol"},
		{"no port", toDB("private_port: 1-2"), "BAD_VALUE forwards[f].public_port"},
		{"unequal ranges", toDB("public_port: 1-3, private_port: 1-2"), "BAD_VALUE forwards[f].private_port"},
		{"IPv6 public", toDB("public_port: 2023, public_ip: 2001:db8::1"), "CONFLICT forwards[f].reservation networks[app].ipv6.prefix"},
		{"private public", toDB("public_port: 2023, public_ip: 10.77.0.9"), "CONFLICT forwards[f].public_ip networks[app].subnet"},
		{"IPv6 source", toDB(`public_port: 1, sources: [192.0.2.1, "::/0"]`), "BAD_VALUE forwards[f].sources[1]"},
		{"source's host bits", toDB("public_port: 1, sources: [192.0.2.1/24]"), "BAD_VALUE forwards[f].sources[0]"},
		{"two targets", toDB("public_port: 1, private_ip: 10.77.0.9"), "CONFLICT forwards[f].private_ip forwards[f].reservation"},
		{"no target", forward("public_port: 1"), "BAD_VALUE forwards[f]"},
		{"unknown reservation", forward("public_port: 1, reservation: x"), "MISSING_REFERENCE forwards[f].reservation"},
		{"to the gateway", forward("public_port: 1, private_ip: 10.77.0.1"), "CONFLICT forwards[f].private_ip networks[app].address"},
		{"to nowhere", forward("public_port: 1, private_ip: 10.9.0.9"), "BAD_VALUE forwards[f].private_ip"},

		{"DNS loop", withNetworks(app) + "dns: {upstreams: [10.77.0.1]}", "CONFLICT dns.upstreams[0] networks[app].address"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := spec.Parse(message(t, test.spec))
			checkViolations(t, err, test.want)
		})
	}
}

func TestNearMissesAreValid(t *testing.T) {
	for name, text := range map[string]string{
		"uplink alone":      uplink,
		"smallest subnet":   withNetworks("{name: a, mac: 02:00:00:00:00:01, subnet: 10.0.0.0/30, address: 10.0.0.2}"),
		"own default route": withDHCP("push_default_route: false, routes: [{destination: 0.0.0.0/0, via: 10.77.0.5}]"),
		"one MAC, two networks": withNetworks(app, "{name: b, interface: lan1, subnet: 10.78.0.0/24}") +
			list("reservations", db, "{name: r, mac: 02:77:00:00:00:0a, network: b}"),
		"given against defaulted": withForwards(ssh, "{name: f, public_ip: 203.0.113.10, public_port: 2023, reservation: db}"),
	} {
		t.Run(name, func(t *testing.T) {
			_, err := spec.Parse(message(t, text))
			checkViolations(t, err)
		})
	}
}

func TestEveryViolationAtOnce(t *testing.T) {
	_, err := spec.Parse(&pb.Spec{
		Networks:     []*pb.Network{nil},
		Reservations: []*pb.Reservation{nil},
		Forwards: []*pb.Forward{
			{Name: "a", PublicPort: "1", Reservation: "x"},
			{Name: "b", PublicPort: "2", PrivateIp: "10.0.0.2"},
			{Name: "c", PublicPort: "1-2", PrivateIp: "10.0.0.2"},
		},
	})
	checkViolations(t, err,
		"BAD_VALUE uplink",
		"BAD_VALUE networks[0].name", "BAD_VALUE networks[0]", "BAD_VALUE networks[0].subnet",
		"BAD_VALUE reservations[0].name", "BAD_VALUE reservations[0].mac", "BAD_VALUE reservations[0].network",
		"MISSING_REFERENCE forwards[a].reservation",
		"CONFLICT forwards[c].public_port forwards[a].public_port",
		"CONFLICT forwards[c].public_port forwards[b].public_port")
}
