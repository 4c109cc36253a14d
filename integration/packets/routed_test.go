package packets

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"google.golang.org/grpc/codes"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func routed(subnets ...*pb.RoutedSubnet) *pb.Network { return &pb.Network{RoutedSubnets: subnets} }

var podsBehindNode = routed(&pb.RoutedSubnet{Subnet: "10.244.0.0/24", Reservation: "node"})

func TestARoutedSubnetCountsAsItsNetworks(t *testing.T) {
	toPod := &pb.Forward{Name: "pod", PublicPort: "8080", PrivateIp: "10.244.0.7"}
	noMail := FirewallRules("name: no-mail, direction: egress, action: drop, protocol: tcp, ports: 25, sources: network:app")
	gw := Start(t, podsBehindNode, Reserved("node", MacA, "10.77.0.20"), toPod, noMail)
	node, other, x := gw.Host(MacA).At("10.77.0.20"), gw.Host(MacB).At("10.77.0.21"), gw.Outside
	pod := gw.AddPod(node, "10.244.0.")
	pod.Serve("pod", TCP, ":8080")
	other.Serve("other", TCP, ":80")
	x.Serve("peer", TCP, "198.51.100.7:80")

	Reads(t, "the pod's source outside", pod.Reaches(TCP, "198.51.100.7:80").From.Addr(), "203.0.113.10")
	Reads(t, "who answers the forward", x.Call(TCP, "203.0.113.10:8080").Name, "pod")
	Reads(t, "the source of its own hairpin", pod.Call(TCP, "203.0.113.10:8080").From.Addr(), "10.77.0.1")
	Reads(t, "who answers a neighbour of its node", other.Call(TCP, "10.244.0.7:8080").Name, "pod")
	Reads(t, "the source that this neighbour sees", pod.Call(TCP, "10.77.0.21:80").From.Addr(), "10.244.0.7")
	for _, protocol := range []lab.Protocol{UDP, TCP} {
		Equal(t, "its node's name", pod.LookUp(protocol, GatewayIP, "node.priv", dns.TypeA), []string{"10.77.0.20"})
	}
	mail := pod.Send(TCP, "198.51.100.7:25")
	x.ReceivesOnly(pod.ControlOutward(), mail)

	Mentions(t, gw.CLI("status").Exits(0), "routed: 10.244.0.0/24 in app, via 10.77.0.20")
	gw.StopsWarning()
	gw.Apply(podsBehindNode, Reserved("node", MacA, "10.77.0.20"), NATOf(&pb.NetworkNat{Sources: []string{"10.77.0.0/24"}}))
	forbidden := pod.ControlOutward()
	x.ReceivesOnly(node.ControlOutward(), forbidden)
}

func TestARoutedPrefixGoesOutAsItsNetworksDoes(t *testing.T) {
	InEachMode(t, func(t *testing.T, m Mode6) {
		stem := strings.TrimSuffix(m.Prefix, ":") + "1::"
		node := Reserved6("node", MacA, m.Prefix+"20")
		gw, a, _, x := m.Start(t, node, routed(&pb.RoutedSubnet{Subnet: stem + "/64", Reservation: "node"}))
		pod := gw.AddPod(a, stem)
		x.Serve("peer", TCP, Peer6+":80")
		want := strings.Replace(m.LeavesFrom, m.Prefix+"20", stem+"7", 1)
		Reads(t, "the pod's source outside", pod.Reaches(TCP, Peer6+":80").From.Addr(), want)
	})
}

func TestOnlyItsHostMaySendFromARoutedSubnet(t *testing.T) {
	gw := Start(t, podsBehindNode, Reserved("node", MacA, "10.77.0.20"), SSHToA)
	node, forger, x := gw.Host(MacA).At("10.77.0.20"), gw.Host(MacB).At("10.77.0.21"), gw.Outside
	Serve(t, gw.Lab.Gateway, "gateway", UDP, ":7")

	outward := forger.SendFrom("10.244.0.7", UDP, "198.51.100.7:9")
	hairpin := forger.SendFrom("10.244.0.7", UDP, PublicSSH)
	around := forger.SendFrom("10.244.0.7", UDP, "10.244.0.8:9")
	forger.SendFrom("10.244.0.7", UDP, "10.77.0.1:7")
	x.ReceivesOnly(node.SendFrom("10.244.0.7", UDP, "198.51.100.7:9"), outward)
	node.ReceivesOnly(x.ControlToA(), hairpin, around)
	Equal(t, "the packets dropped as spoofed", gw.Counts()["SPOOFED"], 4)
}

func TestARouteFollowsItsHostAndIsRepaired(t *testing.T) {
	quick := &pb.Dhcp{RenewTime: "1s"}
	gw := Start(t, quick, podsBehindNode, Reserved("node", MacA, "10.77.0.20"))
	node := gw.Host(MacA)
	node.Boot("dhclient")
	pod := gw.AddPod(node, "10.244.0.")
	gw.Outside.Serve("peer", TCP, "198.51.100.7:80")
	pod.Reaches(TCP, "198.51.100.7:80")
	session, _ := pod.Connect(TCP, "198.51.100.7:80")

	gw.Apply(quick, podsBehindNode, Reserved("node", MacA, "10.77.0.21"))
	node.MovesTo("10.77.0.21")
	gw.AwaitStatus("the route follows", func(s *pb.Status) bool { return s.GetNetworks()[0].GetRoutedSubnets()[0].GetVia() == "10.77.0.21" })
	Echoes(t, session, 1000)
	Equal(t, "the repairs so far", gw.Status().GetActivity().GetDriftRepairs(), 0)

	for _, damage := range []string{
		"route delete 10.244.0.0/24",
		"link set lan0 down",
		"route replace 10.244.0.0/24 via 10.77.0.97 proto 103",
		"route replace 10.244.0.0/24 via 10.77.0.98",
		"route prepend 10.244.0.0/24 via 10.77.0.99",
	} {
		gw.IP(damage)
		Eventually(t, "the route is back after "+damage, func() bool {
			return strings.HasPrefix(gw.Run("ip", "route", "show", "10.244.0.0/24"), "10.244.0.0/24 via 10.77.0.21 dev lan0")
		})
	}
	Mentions(t, gw.Repaired().GetLastDrift(), "route 10.244.0.0/24")

	gw.Stop()
	gw.CLI("cleanup", "--state-dir", gw.StateDir).Exits(0)
	Omits(t, gw.Run("ip", "route"), "via 10.77.0.21")
}

func TestARoutedSubnetIsUnreachableWhileItsHostHasNoAddress(t *testing.T) {
	gw := Start(t)
	squatter := gw.Host(MacB).Script()
	squatter.Take(IP("10.77.0.120"))
	squatter.At("10.77.0.120")
	gw.Apply(podsBehindNode, Reserved("node", MacA, "10.77.0.120"), &pb.Forward{Name: "pod", PublicPort: "8080", PrivateIp: "10.244.0.7"})

	Reads(t, "the network's reason", gw.Status().GetNetworks()[0].GetReason(), "TARGET_HELD")
	Mentions(t, gw.Run("ip", "route"), "unreachable 10.244.0.0/24")
	forbidden := gw.Outside.Send(UDP, "203.0.113.10:8080")
	squatter.ReceivesOnly(gw.Outside.Answering(gw.Outside.Receives(squatter.ControlOutward())).Send(), forbidden)

	gw.Apply()
	Omits(t, gw.Run("ip", "route"), "10.244.")
}

func TestTheStatusSaysWhenTheSystemMisroutesARoutedSubnet(t *testing.T) {
	gw := Start(t, routed(&pb.RoutedSubnet{Subnet: "10.244.0.0/16"}))
	Mentions(t, gw.WarnsOf("SUBNET_ROUTED_ELSEWHERE"), "10.244.0.0/16", "has no route over lan0")
	gw.IP("route add 10.244.0.0/16 via 10.77.0.20")
	gw.StopsWarning()

	// The system's route stays, behind the agent's.
	gw.Apply(routed(&pb.RoutedSubnet{Subnet: "10.244.0.0/16", Via: "10.77.0.21"}))
	Mentions(t, gw.Run("ip", "route", "get", "10.244.0.7"), "via 10.77.0.21")
	gw.IP("route add 10.244.9.0/24 via 203.0.113.1")
	Mentions(t, gw.WarnsOf("SUBNET_ROUTED_ELSEWHERE"), "10.244.9.0/24 via 203.0.113.1 dev wan0")
	gw.Apply()
	Mentions(t, gw.Run("ip", "route", "get", "10.244.0.7"), "via 10.77.0.20")

	refusal := gw.Refuses(codes.FailedPrecondition, routed(&pb.RoutedSubnet{Subnet: "203.0.0.0/16"}))
	Mentions(t, refusal.Message(), "routed_subnets", "wan0")
}

func TestManyRoutedSubnetsEachKeepTheirSender(t *testing.T) {
	network := routed()
	spec := &pb.Spec{}
	for i := range 40 {
		name := fmt.Sprint("node", i)
		subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 244, byte(2 * i), 0}), 24+i%2)
		network.RoutedSubnets = append(network.RoutedSubnets, &pb.RoutedSubnet{Subnet: subnet.String(), Reservation: name})
		spec.Reservations = append(spec.Reservations, Reserved(name, fmt.Sprintf("02:77:00:00:00:%02x", i), fmt.Sprint("10.77.0.", 10+i)))
	}
	gw := Start(t, network, spec)
	tenth := gw.Host(MacA).At("10.77.0.20")
	var forbidden []Probe
	for _, source := range []string{"10.244.18.7", "10.244.21.7", "10.244.22.7"} {
		forbidden = append(forbidden, tenth.SendFrom(source, UDP, "198.51.100.7:9"))
	}
	gw.Outside.ReceivesOnly(tenth.SendFrom("10.244.20.7", UDP, "198.51.100.7:9"), forbidden...)
}

func TestAnIPv6RouteNeitherReplacesTheSystemsNorSharesItsTraffic(t *testing.T) {
	gw := Start6(t, Masqueraded)
	routes := func() string { return gw.Run("ip", "-6", "route", "show", "fd99::/64") }
	gw.IP("route add fd99::/64 via fd77::30 dev lan0 metric 1")
	reply := gw.Apply(Masqueraded, routed(&pb.RoutedSubnet{Subnet: "fd99::/64", Via: "fd77::20"}))
	Mentions(t, reply.GetStatus().GetNetworks()[0].GetMessage(), "the system has one with the same metric")
	Mentions(t, routes(), "via fd77::30")

	gw.IP("route del fd99::/64")
	gw.Converges()
	gw.IP("route append fd99::/64 via fd77::31 dev lan0 metric 1")
	gw.Repaired()
	Omits(t, routes(), "fd77::31")
}

func TestAForwardIntoAnUnreachableSubnetIsPending(t *testing.T) {
	gw := Start(t)
	squatter := gw.Host(MacB).Script()
	squatter.Take(IP("10.77.0.120"))
	squatter.At("10.77.0.120")
	reply := gw.Apply(podsBehindNode, Reserved("node", MacA, "10.77.0.120"), &pb.Forward{Name: "pod", PublicPort: "8080", PrivateIp: "10.244.0.7"})
	Reads(t, "its reason", reply.GetStatus().GetForwards()[0].GetReason(), "TARGET_HELD")
	Reads(t, "the link that a pod's packet comes by", gw.Explain("tcp", "10.244.0.7", "198.51.100.7:80").GetInInterface(), "lan0")
}
