package integration

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/mdlayher/ndp"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var sshToA6 = &pb.Forward{Name: "ssh6", PublicIp: "2001:db8::10", PublicPort: "2023", PrivateIp: "fd77::20", PrivatePort: "22"}

// advertisesItself makes the host a default router, for the kernels that listen.
func (h *host) advertisesItself(from string) {
	h.t.Helper()
	payload, err := ndp.MarshalMessage(&ndp.RouterAdvertisement{RouterLifetime: 30 * *patience})
	check(h.t, err)
	h.write6(lab.Packet{Protocol: lab.ICMPv6, Payload: payload, From: netip.AddrPortFrom(ip(from), 0), To: netip.MustParseAddrPort("[ff02::1]:0")})
}

func (gw *gateway) defaultRoutes6() string { return gw.run("ip", "-6", "route", "show", "default") }

func TestTheUplinkKeepsALearntDefaultRouteAndGetsItsSysctlsBack(t *testing.T) {
	gw := start6(t)
	x := gw.outside
	check(t, x.SetSysctl("net/ipv6/conf/all/forwarding", "1")) // or its answers would deny that it is a router
	learns := func() {
		t.Helper()
		gw.run("ip", "-6", "route", "delete", "default")
		x.advertisesItself("fe80::ff")
		eventually(t, "the uplink learns a route", func() bool { return strings.Contains(gw.defaultRoutes6(), "via fe80::ff dev wan0 proto ra") })
	}
	learns()
	before := gw.kernelState()

	gw.apply(masqueraded)
	a := gw.host(macA).at("fd77::20")
	a.advertisesItself("fe80::bad")
	x.receives(a.send(udp, peer6+":9"))
	omits(t, gw.defaultRoutes6(), "lan0")
	learns()

	gw.stop()
	gw.start()
	x.receives(a.send(udp, peer6+":9"))
	equal(t, "the count of repairs", gw.converges().GetActivity().GetDriftRepairs(), 0)

	gw.apply()
	equal(t, "the kernel without a prefix", gw.kernelState(), before)
	omits(t, gw.run("ip", "address"), "fe80::1/")
	mentions(t, gw.defaultRoutes6(), "proto ra")
}

func TestCleanupUndoesIPv6(t *testing.T) {
	gw := newGateway(t)
	before := gw.kernelState()
	gw.start()
	gw.apply(masqueraded, &pb.Uplink{Addresses: []string{"2001:db8::11/64"}})
	gw.stop()
	gw.cli("cleanup", "--state-dir", gw.stateDir).exits(0)
	equal(t, "the kernel", gw.kernelState(), before)
}

func TestWithIPv6DisabledOnlyTheIPv6HalfFails(t *testing.T) {
	gw := newGateway(t)
	disable := func(value string) { check(t, gw.lab.Gateway.SetSysctl("net/ipv6/conf/all/disable_ipv6", value)) }
	disable("1")
	gw.start()
	a := gw.host(macA).at("10.77.0.20").script()
	servesIPv4 := func() {
		t.Helper()
		a.lease()
		a.receives(gw.outside.send(tcp, "203.0.113.10:2023"))
		gw.outside.receives(a.controlOutward())
		equal(t, "a forwarded name", a.resolve(gatewayIP, "example.com"), []string{"198.51.100.7"})
	}
	gw.apply(sshToA)
	equal(t, "the warnings", gw.converges().GetWarnings(), nil)
	servesIPv4()

	gw.apply(sshToA, masqueraded)
	status := gw.status()
	reads(t, "the network", []any{status.GetNetworks()[0].GetState(), status.GetNetworks()[0].GetReason()}, "[STATE_FAILED IPV6_DISABLED]")
	equal(t, "the IPv4 forward", status.GetForwards()[0].GetState(), pb.State_STATE_APPLIED)
	servesIPv4()

	disable("0")
	gw.converges()
	a.lease6("fd77::1:1")
}

func TestAMasqueradedPrefixStaysInUntilTheUplinkHasAnAddress(t *testing.T) {
	gw := start6(t, masqueraded)
	a, x := gw.host(macA).at("10.77.0.20").at("fd77::20"), gw.outside
	out := a.udpFlow("[fd77::20]:4000", peer6+":9")
	x.receives(out.send())
	gw.run("ip", "route", "replace", "::/0", "via", "fe80::ff", "dev", "wan0")

	gw.run("ip", "address", "delete", "2001:db8::10/64", "dev", "wan0")
	mentions(t, gw.warnsOf("NO_IPV6_UPLINK"), "app")
	forbidden := []probe{out.send(), a.send(udp, peer6+":9")}
	x.receivesOnly(a.controlOutward(), forbidden...)

	check(t, gw.lab.Gateway.AddAddress("wan0", netip.MustParsePrefix("2001:db8::12/64")))
	gw.stopsWarning()
	reads(t, "the source outside", x.receives(out.send()).From.Addr(), "2001:db8::12")
	x.neverSaw("a private source", fromPrivateAddress, a.controlOutward())
}

func TestIPv6DriftIsRepaired(t *testing.T) {
	t.Parallel()
	for named, command := range map[string]string{
		"pat6":           "nft 'delete element inet gwagent pat6 { 2001:db8::10 . tcp . 2023 }'",
		"table":          "nft delete table inet gwagent",
		"fd77::1":        "ip address delete fd77::1/64 dev lan0",
		"fe80::1":        "ip address delete fe80::1/64 dev lan0",
		"2001:db8::11":   "ip address delete 2001:db8::11/128 dev wan0",
		"lan0":           "ip link set lan0 down",
		"all/forwarding": "echo 0 >/proc/sys/net/ipv6/conf/all/forwarding",
		"wan0/accept_ra": "echo 1 >/proc/sys/net/ipv6/conf/wan0/accept_ra",
		"lan0/forward":   "echo 0 >/proc/sys/net/ipv6/conf/lan0/forwarding",
	} {
		t.Run(named, func(t *testing.T) {
			gw := start6(t, masqueraded, sshToA6, &pb.Uplink{Addresses: []string{"2001:db8::11"}})
			a, right := gw.host(macA).at("fd77::20"), gw.kernelState()
			gw.run("sh", "-c", command)
			mentions(t, gw.repaired().GetLastDrift(), named)
			equal(t, "the kernel", gw.kernelState(), right)
			a.receives(gw.outside.send(tcp, "[2001:db8::10]:2023"))
			a.lease6("fd77::1:1")
			a.run("ping", "-c1", "fe80::1%eth0")
		})
	}
}

func TestTheListedDualStackRulesetLoadsAgain(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode6) {
		gw, a, _, x := m.start(t, sshToA, m.forward("2023", "20", "2001:db8::/64"), ruled6(
			&pb.FirewallRule{Name: "ping", Direction: "ingress", Protocol: "icmp", IcmpType: new(uint32(128)), Destinations: []string{m.prefix + "/64"}},
			&pb.FirewallRule{Name: "mixed", Direction: "egress", Action: "reject", Destinations: []string{"192.0.2.0/24", "2001:db8:1::/48", "2001:db8:3::1", "2001:db8:5::/64"}}))
		gw.stop()
		saved := gw.run("nft", "--stateless", "list", "ruleset")
		gw.run("nft", "flush", "ruleset")
		gw.run("nft", "--file", gw.file("saved.nft", saved))

		equal(t, "the listing", gw.run("nft", "--stateless", "list", "ruleset"), saved)
		reads(t, "the forward's target", a.receives(x.send(tcp, "[2001:db8::10]:2023")).To, m.of("20", "22"))
		reads(t, "the source outside", x.receives(a.send(udp, peer6+":9")).From.Addr(), m.leavesFrom)
	})
}

func TestTheFullSampleServesBothFamilies(t *testing.T) {
	gw := newGateway(t)
	check(t, gw.lab.AddIPv6())
	vault := gw.hostOn(gw.addLink("lan1", "02:77:00:00:01:01"), macC).at("10.78.0.9")
	gw.start()
	gw.cli("apply", "--wait", "-f", samples+"valid/full.yaml").exits(0)
	db, web, x := gw.host(macA), gw.host(macB), gw.outside
	db.startClient("networkd", "--dual-stack")
	web4, web6 := web.bootDualStack("dhclient")
	db.movesTo("10.77.0.20")
	db.movesTo("fd77::20")
	status := gw.converges()
	equal(t, "the warnings", status.GetWarnings(), nil)
	equal(t, "web's pins", []string{web4, web6}, []string{status.GetReservations()[1].GetEffectiveIp(), status.GetReservations()[1].GetEffectiveIpv6()})
	mentions(t, gw.cli("status").exits(0), "fd77::20", web6)
	mentions(t, gw.cli("leases").exits(0), "fd77::20", web6)

	x.serve("X", tcp, ":443")
	reads(t, "db's IPv4 source", db.reaches(tcp, "198.51.100.7:443").From.Addr(), "203.0.113.11")
	reads(t, "web's IPv4 source", web.reaches(tcp, "198.51.100.7:443").From.Addr(), "203.0.113.13")
	reads(t, "db's IPv6 source", db.reaches(tcp, peer6+":443").From.Addr(), "2001:db8::10")
	mentions(t, db.run("ip", "route"), "10.88.0.0/16 via 10.77.0.5")
	equal(t, "web by name", db.resolve(ip("fd77::1"), "web.app.internal"), []string{web4})
	equal(t, "the UDP timeout", slices.Contains(gw.sysctlLines(), "/proc/sys/net/netfilter/nf_conntrack_udp_timeout_stream:30"), true)

	forbidden := []probe{db.send(tcp, peer6+":25"), db.send(tcp, "198.51.100.7:587"), vault.send(udp, "198.51.100.7:9")}
	x.receivesOnly(db.send(udp, peer6+":9"), forbidden...)
	forbidden = []probe{x.send(tcp, "203.0.113.10:2023"), x.send(tcp, "[fd77::20]:22")}
	db.receivesOnly(x.sendFrom("198.51.100.7", tcp, "203.0.113.10:2023"), forbidden...)
	forbidden = []probe{x.send(tcp, "203.0.113.13:22")}
	web.receivesOnly(x.send(tcp, "203.0.113.13:443"), forbidden...)
	forbidden = []probe{db.send(tcp, "10.78.0.9:22")}
	vault.receivesOnly(db.send(tcp, "10.78.0.9:8200"), forbidden...)

	applied := gw.spec()
	gw.cli("apply", "-f", gw.file("got.yaml", gw.cli("get").exits(0))).exits(0)
	equal(t, "the spec after applying what get printed", gw.spec(), applied)
}
