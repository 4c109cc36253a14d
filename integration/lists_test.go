package integration

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// listRule drops what 10.77.0.20, .22 and so on send to ports 1-2, 1000, 1002 and so on, and 65535.
func listRule(length int) *pb.FirewallRule {
	return &pb.FirewallRule{
		Name: "listed", Direction: "egress", Action: "drop", Protocol: "both",
		Sources:      slices.Concat(longList("10.77.0.%d", 20, 18+2*length), longList("fd00::%d:0/112", 2, 2*length)),
		Destinations: slices.Concat(longList("198.51.100.%d", 7, 3+2*length), []string{"240.0.0.0/4"}, longList("2001:db8::%d:0/112", 2, 2*length)),
		Ports:        append(longList("%d", 1000, 994+2*length), "1-2", "65535"),
	}
}

func (gw *gateway) obeysListRule(a *host) {
	gw.t.Helper()
	x := gw.outside
	for _, port := range []int{1, 2, 1000, 1002, 65535} {
		to := fmt.Sprint("198.51.100.7:", port)
		first, second := a.sendFrom("10.77.0.20", udp, to), a.sendFrom("10.77.0.22", tcp, to)
		x.receivesOnly(a.sendFrom("10.77.0.21", udp, to), first, second)
	}
	for _, to := range []string{"198.51.100.7:3", "198.51.100.7:999", "198.51.100.7:1001", "198.51.100.7:65534", "198.51.100.8:1000"} {
		x.receives(a.sendFrom("10.77.0.20", udp, to))
	}
	x.receives(a.sendFrom("10.77.0.19", udp, "198.51.100.7:1000"))
}

var listSet = regexp.MustCompile(`inet_service_\w+`)

func TestListsOfAnyLengthMatchExactly(t *testing.T) {
	gw := start(t)
	a := gw.host(macA).at("10.77.0.20")
	for length, isSet := range map[int]bool{4: false, 12: false, 13: true, 100: true} {
		equal(t, "converged", gw.apply(listRule(length)).GetStatus().GetConverged(), true)
		equal(t, fmt.Sprint("a list of ", length, " is a set"), listSet.MatchString(gw.run("nft", "list", "ruleset")), isSet)
		gw.obeysListRule(a)
	}
}

func TestDriftInALongListIsRepaired(t *testing.T) {
	gw := start(t, listRule(20))
	set, right := listSet.FindString(gw.run("nft", "list", "ruleset")), gw.kernelState()
	for i, damage := range []string{"add element inet gwagent %s { 3-999 }", "delete element inet gwagent %s { 1000 }", "flush set inet gwagent %s"} {
		gw.run("nft", fmt.Sprintf(damage, set))
		status := gw.awaitStatus("the set is repaired", func(s *pb.Status) bool { return s.GetActivity().GetDriftRepairs() > uint64(i) })
		mentions(t, status.GetActivity().GetLastDrift(), set)
		equal(t, "the kernel after "+damage, gw.kernelState(), right)
	}
	gw.obeysListRule(gw.host(macA).at("10.77.0.20"))
}

func TestARulesetInUseLoadsAgainWithItsCounts(t *testing.T) {
	t.Parallel()
	for _, length := range []int{4, 20} {
		t.Run(fmt.Sprint("lists of ", length), func(t *testing.T) {
			gw := start(t, sshToA, threeMore, listRule(length),
				natOf(&pb.NetworkNat{Addresses: []string{"203.0.113.12", "203.0.113.13"}, MaxConnectionsPerHost: 30}),
				&pb.StaticNat{Name: "b", PublicIp: "203.0.113.11", PrivateIp: "10.77.0.21"},
				firewallRules("name: 1.ping-me, direction: ingress, action: reject, protocol: icmp, icmp_type: 8, icmp_code: 0"))
			a, x := gw.host(macA).at("10.77.0.20"), gw.outside
			gw.obeysListRule(a)
			for range 31 {
				a.sendFrom("10.77.0.99", udp, "198.51.100.7:9")
			}
			a.receives(x.controlToA())
			public, counts := gw.leavesFrom(a, "10.77.0.20"), gw.counts()
			equal(t, "the drops over the limit", counts["CONNECTION_LIMIT"], 1)
			gw.stop()

			gw.run("nft", "--file", gw.file("saved.nft", "flush ruleset\n"+gw.run("nft", "list", "ruleset")))
			gw.obeysListRule(a)
			equal(t, "A's source", gw.leavesFrom(a, "10.77.0.20"), public)
			equal(t, "B's source", gw.leavesFrom(a, "10.77.0.21"), "203.0.113.11")

			gw.start()
			gw.converges()
			counts["FIREWALL_RULE"] *= 2
			counts["firewall_rules[listed]"] *= 2
			equal(t, "the counts", gw.counts(), counts)
			gw.obeysListRule(a)
		})
	}
}
