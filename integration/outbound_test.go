package integration

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var threeMore = extraAddresses("203.0.113.11", "203.0.113.12", "203.0.113.13")

func natOf(nat *pb.NetworkNat) *pb.Network { return &pb.Network{Nat: nat} }

func poolOf(addresses ...string) *pb.Network { return natOf(&pb.NetworkNat{Addresses: addresses}) }

func TestHostsStickToTheirAddressAsThePoolGrows(t *testing.T) {
	gw := start(t, threeMore, poolOf("203.0.113.11", "203.0.113.12"))
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	flows, before := map[string]udpFlow{}, map[string]string{}
	for last := 20; last < 44; last++ {
		host := fmt.Sprint("10.77.0.", last)
		flows[host] = a.udpFlow(fmt.Sprint(host, ":40", last), "198.51.100.7:9")
		before[host] = x.receives(flows[host].send()).From.Addr().String()
		equal(t, "the address of another flow of "+host, gw.leavesFrom(a, host), before[host])
	}
	equal(t, "the addresses in use", slices.Compact(slices.Sorted(maps.Values(before))), []string{"203.0.113.11", "203.0.113.12"})

	gw.apply(threeMore, poolOf("203.0.113.13", "203.0.113.12", "203.0.113.11"))
	moved := 0
	for host, flow := range flows {
		reads(t, "the live flow of "+host, x.receives(flow.send()).From.Addr(), before[host])
		if now := gw.leavesFrom(a, host); now != before[host] {
			equal(t, "the new address of "+host, now, "203.0.113.13")
			moved++
		}
	}
	if moved == 0 || moved > len(flows)/2 {
		t.Errorf("%d of %d hosts moved to the third address", moved, len(flows))
	}
}

func TestAChangedAddressTakesEffectAtOnce(t *testing.T) {
	gw, a, _, x := twoHosts(t, threeMore)
	serve(t, gw.lab.Gateway, "sshd", tcp, ":22")
	login, _ := x.connect(tcp, "203.0.113.10:22")
	flow := a.udpFlow("10.77.0.20:4000", "198.51.100.7:9")
	back := x.answering(x.receives(flow.send()))

	gw.apply(sshToA, threeMore, poolOf("203.0.113.11"))
	reads(t, "the source outside", x.receives(flow.send()).From.Addr(), "203.0.113.11")
	toOldAddress := back.send()
	a.receivesOnly(x.controlToA(), toOldAddress)
	echoes(t, login, 100)
}

func TestADrainingAddressKeepsItsFlowsUntilItIsDropped(t *testing.T) {
	gw, a, _, x := twoHosts(t, threeMore)
	serve(t, gw.lab.Gateway, "sshd", tcp, ":22")
	login, _ := x.connect(tcp, "203.0.113.10:22")
	short, shortFar := a.session("198.51.100.7:80", x, ":80")
	long, longFar := a.session("198.51.100.7:81", x, ":81")
	left := func(flows uint64) {
		t.Helper()
		gw.awaitStatus(fmt.Sprint(flows, " flows are left"), func(s *pb.Status) bool { return s.GetNetworks()[0].GetDraining()[0].GetFlows() == flows })
	}

	gw.apply(sshToA, threeMore, natOf(&pb.NetworkNat{Addresses: []string{"203.0.113.11"}, Draining: []string{"203.0.113.10"}}))
	equal(t, "the source of a new flow", gw.leavesFrom(a, "10.77.0.20"), "203.0.113.11")
	gw.stop()
	gw.start()
	reads(t, "the source of an old flow", x.receives(long.send()).From.Addr(), "203.0.113.10")
	a.receives(longFar.send())
	left(2)
	check(t, short.conn.Close())
	check(t, shortFar.conn.Close())
	left(1)
	mentions(t, gw.cli("status").exits(0), "draining: 203.0.113.10 has 1 flow of app left")

	gw.apply(sshToA, threeMore, poolOf("203.0.113.11"))
	outward, inward := long.send(), longFar.send()
	x.receivesOnly(a.controlOutward(), outward)
	a.receivesOnly(x.controlToA(), inward)
	echoes(t, login, 100)
}

func TestAPoolAddressThatIsMissingIsSkipped(t *testing.T) {
	gw := start(t, extraAddresses("203.0.113.11"), poolOf("203.0.113.11", "203.0.113.12"))
	network := gw.status().GetNetworks()[0]
	equal(t, "the reason", network.GetReason(), "NO_PUBLIC_ADDRESS")
	equal(t, "the addresses in use", network.GetNatAddresses(), []string{"203.0.113.11"})
	equal(t, "the source outside", gw.leavesFrom(gw.host(macA).at("10.77.0.20"), "10.77.0.20"), "203.0.113.11")

	gw.run("ip", "address", "add", "203.0.113.12/32", "dev", "wan0")
	equal(t, "the addresses in use", gw.converges().GetNetworks()[0].GetNatAddresses(), []string{"203.0.113.11", "203.0.113.12"})
}

func TestOnlyTheListedSourcesGoOut(t *testing.T) {
	gw, a, b, x := twoHosts(t)
	live := b.udpFlow("10.77.0.21:4000", "198.51.100.7:9")
	x.receives(live.send())

	gw.apply(sshToB, natOf(&pb.NetworkNat{Sources: []string{"10.77.0.10-10.77.0.20", "10.77.0.22", "10.77.0.128/25"}}))
	old, fresh := live.send(), b.controlOutward()
	x.receivesOnly(a.controlOutward(), old, fresh)
	x.receives(b.answering(b.receives(x.controlToB())).send())
	equal(t, "the counts", gw.counts(), map[string]uint64{"FLOW_CUT": 1, "NO_OUTBOUND": 1, "forwards[ssh-b]": 1})
}

func TestAHostOverItsLimitIsNamedAndHarmsNoOther(t *testing.T) {
	limited := natOf(&pb.NetworkNat{MaxConnectionsPerHost: 3})
	gw, a, b, x := twoHosts(t, limited)
	first := a.udpFlow("10.77.0.20:4000", "198.51.100.7:9")
	for _, p := range []probe{first.send(), a.controlOutward(), a.controlOutward()} {
		x.receives(p)
	}

	// Neither another change nor a restart gives the host a fresh allowance.
	gw.apply(sshToA, limited)
	gw.stop()
	gw.start()
	fourth, fifth := a.controlOutward(), a.send(tcp, "198.51.100.7:80")
	x.receivesOnly(b.controlOutward(), fourth, fifth)
	x.receives(first.send())
	a.receives(x.controlToA())
	equal(t, "the hosts over the limit", gw.status().GetNetworks()[0].GetOverLimit(), []*pb.HostOverLimit{{Ip: "10.77.0.20", Drops: 2}})
	equal(t, "the drops", gw.counts()["CONNECTION_LIMIT"], 2)
	mentions(t, gw.cli("status").exits(0), "over its limit: 10.77.0.20 in app, 2 packets dropped")
	equal(t, "A's obstacles", reasonsOf(gw.explain("udp", "10.77.0.20", "198.51.100.7:9").GetObstacles()), []string{"CONNECTION_LIMIT"})
	equal(t, "B's obstacles", reasonsOf(gw.explain("udp", "10.77.0.21", "198.51.100.7:9").GetObstacles()), nil)

	gw.run("conntrack", "--delete", "--proto", "udp", "--sport", "4000")
	x.serve("X", udp, "198.51.100.7:99")
	equal(t, "the service once a flow has ended", a.reaches(udp, "198.51.100.7:99").Name, "X")
}

func TestATimeoutThatIsLeftOutGetsItsOldValueBack(t *testing.T) {
	const udpTimeout = "net/netfilter/nf_conntrack_udp_timeout"
	gw := newGateway(t)
	check(t, gw.lab.Gateway.SetSysctl(udpTimeout, "77"))
	gw.start()
	gw.apply()
	before := gw.sysctlLines()

	gw.apply(fromYAML("nat: {timeouts: {udp: 10s, icmp: 11s, tcp_established: 24d, tcp_transitory: 13s, tcp_time_wait: 14s}}"))
	mentions(t, fmt.Sprint(gw.sysctlLines()), "udp_timeout:10 ", "udp_timeout_stream:10 ", "icmp_timeout:11 ", "established:2073600 ", "syn_sent:13 ", "time_wait:14 ")
	check(t, gw.lab.Gateway.SetSysctl(udpTimeout, "5"))
	mentions(t, gw.repaired().GetLastDrift(), udpTimeout)

	gw.stop()
	gw.start()
	gw.apply()
	equal(t, "the sysctls", gw.sysctlLines(), before)
}
