package packets

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// listRule drops what 10.77.0.20, .22 and so on send to ports 1-2, 1000, 1002 and so on, and 65535.
func listRule(length int) *pb.FirewallRule {
	return &pb.FirewallRule{
		Name: "listed", Direction: "egress", Action: "drop", Protocol: "both",
		Sources:      slices.Concat(LongList("10.77.0.%d", 20, 18+2*length), LongList("fd00::%d:0/112", 2, 2*length)),
		Destinations: slices.Concat(LongList("198.51.100.%d", 7, 3+2*length), []string{"240.0.0.0/4"}, LongList("2001:db8::%d:0/112", 2, 2*length)),
		Ports:        append(LongList("%d", 1000, 994+2*length), "1-2", "65535"),
	}
}

func obeysListRule(gw *Gateway, a *Host) {
	gw.T.Helper()
	x := gw.Outside
	for _, port := range []int{1, 2, 1000, 1002, 65535} {
		to := fmt.Sprint("198.51.100.7:", port)
		first, second := a.SendFrom("10.77.0.20", UDP, to), a.SendFrom("10.77.0.22", TCP, to)
		x.ReceivesOnly(a.SendFrom("10.77.0.21", UDP, to), first, second)
	}
	for _, to := range []string{"198.51.100.7:3", "198.51.100.7:999", "198.51.100.7:1001", "198.51.100.7:65534", "198.51.100.8:1000"} {
		x.Receives(a.SendFrom("10.77.0.20", UDP, to))
	}
	x.Receives(a.SendFrom("10.77.0.19", UDP, "198.51.100.7:1000"))
}

var listSet = regexp.MustCompile(`inet_service_\w+`)

func TestListsOfAnyLengthMatchExactly(t *testing.T) {
	gw := Start(t)
	a := gw.Host(MacA).At("10.77.0.20")
	for length, isSet := range map[int]bool{4: false, 12: false, 13: true, 100: true} {
		Equal(t, "converged", gw.Apply(listRule(length)).GetStatus().GetConverged(), true)
		Equal(t, fmt.Sprint("a list of ", length, " is a set"), listSet.MatchString(gw.Run("nft", "list", "ruleset")), isSet)
		obeysListRule(gw, a)
	}
}

// A set this long is read back key by key, where a shorter one is dumped.
func TestAVeryLongListLoadsInOneCommit(t *testing.T) {
	gw := Start(t)
	rule := listRule(20)
	rule.Ports = append(LongList("%d", 1000, 9000), "1-2", "65535")
	before := gw.Status().GetActivity().GetCommits()
	Equal(t, "the commits", gw.Apply(rule).GetStatus().GetActivity().GetCommits()-before, 1)
	obeysListRule(gw, gw.Host(MacA).At("10.77.0.20"))
}

func TestDriftInALongListIsRepaired(t *testing.T) {
	gw := Start(t, listRule(20))
	set := listSet.FindString(gw.Run("nft", "list", "ruleset"))
	right := gw.KernelState()
	for i, damage := range []string{"add element inet gwagent %s { 3-999 }", "delete element inet gwagent %s { 1000 }", "flush set inet gwagent %s"} {
		gw.Run("nft", fmt.Sprintf(damage, set))
		status := gw.AwaitStatus("the set is repaired", func(s *pb.Status) bool { return s.GetActivity().GetDriftRepairs() > uint64(i) })
		Mentions(t, status.GetActivity().GetLastDrift(), set)
		Equal(t, "the kernel after "+damage, gw.KernelState(), right)
	}
	obeysListRule(gw, gw.Host(MacA).At("10.77.0.20"))
}

func TestARulesetInUseLoadsAgainWithItsCounts(t *testing.T) {
	t.Parallel()
	for _, length := range []int{4, 20} {
		t.Run(fmt.Sprint("lists of ", length), func(t *testing.T) {
			gw := Start(t, SSHToA, ThreeMore, listRule(length),
				NATOf(&pb.NetworkNat{Addresses: []string{"203.0.113.12", "203.0.113.13"}, MaxConnectionsPerHost: 30}),
				&pb.StaticNat{Name: "b", PublicIp: "203.0.113.11", PrivateIp: "10.77.0.21"},
				FirewallRules("name: 1.ping-me, direction: ingress, action: reject, protocol: icmp, icmp_type: 8, icmp_code: 0"))
			a, x := gw.Host(MacA).At("10.77.0.20"), gw.Outside
			obeysListRule(gw, a)
			for range 31 {
				a.SendFrom("10.77.0.99", UDP, "198.51.100.7:9")
			}
			a.Receives(x.ControlToA())
			public := gw.LeavesFrom(a, "10.77.0.20")
			counts := gw.Counts()
			Equal(t, "the drops over the limit", counts["CONNECTION_LIMIT"], 1)
			gw.Stop()

			gw.Run("nft", "--file", gw.File("saved.nft", "flush ruleset\n"+gw.Run("nft", "list", "ruleset")))
			obeysListRule(gw, a)
			Equal(t, "A's source", gw.LeavesFrom(a, "10.77.0.20"), public)
			Equal(t, "B's source", gw.LeavesFrom(a, "10.77.0.21"), "203.0.113.11")

			gw.Start()
			gw.Converges()
			counts["FIREWALL_RULE"] *= 2
			counts["firewall_rules[listed]"] *= 2
			Equal(t, "the counts", gw.Counts(), counts)
			obeysListRule(gw, a)
		})
	}
}
