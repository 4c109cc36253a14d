package machine

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/mdlayher/ndp"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var sshToA6 = &pb.Forward{Name: "ssh6", PublicIp: "2001:db8::10", PublicPort: "2023", PrivateIp: "fd77::20", PrivatePort: "22"}

// advertisesItself makes the host a default router, for the kernels that listen.
func advertisesItself(h *Host, from string) {
	h.T.Helper()
	payload, err := ndp.MarshalMessage(&ndp.RouterAdvertisement{RouterLifetime: 30 * *Patience})
	Check(h.T, err)
	h.Write6(lab.Packet{Protocol: lab.ICMPv6, Payload: payload, From: netip.AddrPortFrom(IP(from), 0), To: netip.MustParseAddrPort("[ff02::1]:0")})
}

func defaultRoutes6(gw *Gateway) string { return gw.Run("ip", "-6", "route", "show", "default") }

func TestTheUplinkKeepsALearntDefaultRouteAndGetsItsSysctlsBack(t *testing.T) {
	gw := Start6(t)
	x := gw.Outside
	Check(t, x.SetSysctl("net/ipv6/conf/all/forwarding", "1")) // or its answers would deny that it is a router
	learns := func() {
		t.Helper()
		gw.Run("ip", "-6", "route", "delete", "default")
		advertisesItself(x, "fe80::ff")
		Eventually(t, "the uplink learns a route", func() bool { return strings.Contains(defaultRoutes6(gw), "via fe80::ff dev wan0 proto ra") })
	}
	learns()
	before := gw.KernelState()

	gw.Apply(Masqueraded)
	a := gw.Host(MacA).At("fd77::20")
	advertisesItself(a, "fe80::bad")
	x.Receives(a.Send(UDP, Peer6+":9"))
	Omits(t, defaultRoutes6(gw), "lan0")
	learns()

	gw.Stop()
	gw.Start()
	x.Receives(a.Send(UDP, Peer6+":9"))
	Equal(t, "the count of repairs", gw.Converges().GetActivity().GetDriftRepairs(), 0)

	gw.Apply()
	Equal(t, "the kernel without a prefix", gw.KernelState(), before)
	Omits(t, gw.Run("ip", "address"), "fe80::1/")
	Mentions(t, defaultRoutes6(gw), "proto ra")
}

func TestCleanupUndoesIPv6(t *testing.T) {
	gw := NewGateway(t)
	before := gw.KernelState()
	gw.Start()
	gw.Apply(Masqueraded, &pb.Uplink{Addresses: []string{"2001:db8::11/64"}})
	gw.Stop()
	gw.CLI("cleanup", "--state-dir", gw.StateDir).Exits(0)
	Equal(t, "the kernel", gw.KernelState(), before)
}

func TestWithIPv6DisabledOnlyTheIPv6HalfFails(t *testing.T) {
	gw := NewGateway(t)
	disable := func(value string) { Check(t, gw.Lab.Gateway.SetSysctl("net/ipv6/conf/all/disable_ipv6", value)) }
	disable("1")
	gw.Start()
	a := gw.Host(MacA).At("10.77.0.20").Script()
	servesIPv4 := func() {
		t.Helper()
		a.Lease()
		a.Receives(gw.Outside.Send(TCP, "203.0.113.10:2023"))
		gw.Outside.Receives(a.ControlOutward())
		Equal(t, "a forwarded name", a.Resolve(GatewayIP, "example.com"), []string{"198.51.100.7"})
	}
	gw.Apply(SSHToA)
	Equal(t, "the warnings", gw.Converges().GetWarnings(), nil)
	servesIPv4()

	gw.Apply(SSHToA, Masqueraded)
	status := gw.Status()
	Reads(t, "the network", []any{status.GetNetworks()[0].GetState(), status.GetNetworks()[0].GetReason()}, "[STATE_FAILED IPV6_DISABLED]")
	Equal(t, "the IPv4 forward", status.GetForwards()[0].GetState(), pb.State_STATE_APPLIED)
	servesIPv4()

	disable("0")
	gw.Converges()
	a.Lease6("fd77::1:1")
}

func TestAMasqueradedPrefixStaysInUntilTheUplinkHasAnAddress(t *testing.T) {
	gw := Start6(t, Masqueraded)
	a, x := gw.Host(MacA).At("10.77.0.20").At("fd77::20"), gw.Outside
	out := a.UDPFlow("[fd77::20]:4000", Peer6+":9")
	x.Receives(out.Send())
	gw.Run("ip", "route", "replace", "::/0", "via", "fe80::ff", "dev", "wan0")

	gw.Run("ip", "address", "delete", "2001:db8::10/64", "dev", "wan0")
	Mentions(t, gw.WarnsOf("NO_IPV6_UPLINK"), "app")
	forbidden := []Probe{out.Send(), a.Send(UDP, Peer6+":9")}
	x.ReceivesOnly(a.ControlOutward(), forbidden...)

	Check(t, gw.Lab.Gateway.AddAddress("wan0", netip.MustParsePrefix("2001:db8::12/64")))
	gw.StopsWarning()
	Reads(t, "the source outside", x.Receives(out.Send()).From.Addr(), "2001:db8::12")
	x.NeverSaw("a private source", FromPrivateAddress, a.ControlOutward())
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
			gw := Start6(t, Masqueraded, sshToA6, &pb.Uplink{Addresses: []string{"2001:db8::11"}})
			a := gw.Host(MacA).At("fd77::20")
			right := gw.KernelState()
			gw.Run("sh", "-c", command)
			Mentions(t, gw.Repaired().GetLastDrift(), named)
			Equal(t, "the kernel", gw.KernelState(), right)
			a.Receives(gw.Outside.Send(TCP, "[2001:db8::10]:2023"))
			a.Lease6("fd77::1:1")
			a.Run("ping", "-c1", "fe80::1%eth0")
		})
	}
}

func TestTheListedDualStackRulesetLoadsAgain(t *testing.T) {
	InEachMode(t, func(t *testing.T, m Mode6) {
		gw, a, _, x := m.Start(t, SSHToA, m.Forward("2023", "20", "2001:db8::/64"), RulesOf(
			&pb.FirewallRule{Name: "ping", Direction: "ingress", Protocol: "icmp", IcmpType: new(uint32(128)), Destinations: []string{m.Prefix + "/64"}},
			&pb.FirewallRule{Name: "mixed", Direction: "egress", Action: "reject", Destinations: []string{"192.0.2.0/24", "2001:db8:1::/48", "2001:db8:3::1", "2001:db8:5::/64"}}))
		gw.Stop()
		saved := gw.Run("nft", "--stateless", "list", "ruleset")
		reloaded := loadAndList(gw, saved)

		// nft 1.1 does not always list a test of the family that the next test implies.
		tersely := strings.NewReplacer("meta nfproto ipv6 ct original ip6", "ct original ip6").Replace
		Equal(t, "the listing", tersely(reloaded), tersely(saved))
		Reads(t, "the forward's target", a.Receives(x.Send(TCP, "[2001:db8::10]:2023")).To, m.Of("20", "22"))
		Reads(t, "the source outside", x.Receives(a.Send(UDP, Peer6+":9")).From.Addr(), m.LeavesFrom)
	})
}

func TestTheFullSampleServesBothFamilies(t *testing.T) {
	gw := NewGateway(t)
	Check(t, gw.Lab.AddIPv6())
	vault := gw.HostOn(gw.AddLink("lan1", "02:77:00:00:01:01"), MacC).At("10.78.0.9")
	gw.Start()
	gw.CLI("apply", "--wait", "-f", Samples+"valid/full.yaml").Exits(0)
	db, web, x := gw.Host(MacA), gw.Host(MacB), gw.Outside
	db.StartClient("networkd", "--dual-stack")
	web4, web6 := web.BootDualStack("dhclient")
	db.MovesTo("10.77.0.20")
	db.MovesTo("fd77::20")
	status := gw.Converges()
	Equal(t, "the warnings", status.GetWarnings(), nil)
	Equal(t, "web's pins", []string{web4, web6}, []string{status.GetReservations()[1].GetEffectiveIp(), status.GetReservations()[1].GetEffectiveIpv6()})
	Mentions(t, gw.CLI("status").Exits(0), "fd77::20", web6)
	Mentions(t, gw.CLI("leases").Exits(0), "fd77::20", web6)

	x.Serve("X", TCP, ":443")
	Reads(t, "db's IPv4 source", db.Reaches(TCP, "198.51.100.7:443").From.Addr(), "203.0.113.11")
	Reads(t, "web's IPv4 source", web.Reaches(TCP, "198.51.100.7:443").From.Addr(), "203.0.113.13")
	Reads(t, "db's IPv6 source", db.Reaches(TCP, Peer6+":443").From.Addr(), "2001:db8::10")
	Mentions(t, db.Run("ip", "route"), "10.88.0.0/16 via 10.77.0.5")
	Equal(t, "web by name", db.Resolve(IP("fd77::1"), "web.app.internal"), []string{web4})
	Equal(t, "the UDP timeout", slices.Contains(gw.SysctlLines(), "/proc/sys/net/netfilter/nf_conntrack_udp_timeout_stream:30"), true)

	forbidden := []Probe{db.Send(TCP, Peer6+":25"), db.Send(TCP, "198.51.100.7:587"), vault.Send(UDP, "198.51.100.7:9")}
	x.ReceivesOnly(db.Send(UDP, Peer6+":9"), forbidden...)
	forbidden = []Probe{x.Send(TCP, "203.0.113.10:2023"), x.Send(TCP, "[fd77::20]:22")}
	db.ReceivesOnly(x.SendFrom("198.51.100.7", TCP, "203.0.113.10:2023"), forbidden...)
	forbidden = []Probe{x.Send(TCP, "203.0.113.13:22")}
	web.ReceivesOnly(x.Send(TCP, "203.0.113.13:443"), forbidden...)
	forbidden = []Probe{db.Send(TCP, "10.78.0.9:22")}
	vault.ReceivesOnly(db.Send(TCP, "10.78.0.9:8200"), forbidden...)

	applied := gw.Spec()
	gw.CLI("apply", "-f", gw.File("got.yaml", gw.CLI("get").Exits(0))).Exits(0)
	Equal(t, "the spec after applying what get printed", gw.Spec(), applied)
}
