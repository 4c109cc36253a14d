package packets

import (
	"errors"
	"net/netip"
	"regexp"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var ruleLine = regexp.MustCompile(`(?m)^\t\t.* # handle \d+$`)

// rulesInKernel returns each rule with its handle, which shows whether it has been written again.
func rulesInKernel(gw *Gateway) []string {
	return ruleLine.FindAllString(gw.Run("nft", "--stateless", "--handle", "list", "table", "inet", "gwagent"), -1)
}

// streamFrom has a host send to the peer each millisecond, from whichever address it has then. Each
// datagram starts a flow of its own, so that no conntrack entry stands in for the rule.
func streamFrom(h *Host, port uint16) (stop func() int) {
	return h.Repeat(time.Millisecond, func() error {
		conn, err := h.Dial(h.T.Context(), "udp", netip.AddrPortFrom(lab.Peer, port).String())
		if err != nil {
			return nil //nolint:nilerr // Between two addresses it has no route.
		}
		_, _ = conn.Write([]byte("stream"))
		return conn.Close()
	})
}

func TestNotOnePacketPassesARuleByNameWhileItsHostMovesAndSwaps(t *testing.T) {
	t.Parallel()
	for _, client := range []string{"dhclient", "dhcpcd", "networkd", "NetworkManager"} {
		t.Run(client, func(t *testing.T) {
			spec := func(caged, free string) []proto.Message {
				return []proto.Message{
					&pb.Dhcp{RenewTime: "1s"}, Reserved("caged", MacA, caged), Reserved("free", MacB, free),
					FirewallRules("name: cage, direction: egress, action: drop, sources: reservation:caged"),
				}
			}
			gw := Start(t, spec("10.77.0.20", "10.77.0.21")...)
			caged, free, x := gw.Host(MacA), gw.Host(MacB), gw.Outside
			stop := streamFrom(caged, 7000)
			caged.Boot(client)
			free.Boot("dhclient")
			rules := rulesInKernel(gw)

			for _, step := range [][2]string{{"10.77.0.22", "10.77.0.21"}, {"10.77.0.21", "10.77.0.22"}} {
				gw.Apply(spec(step[0], step[1])...)
				gw.AllMoveTo(map[*Host]string{caged: step[0], free: step[1]})
				dropped := gw.Counts()["FIREWALL_RULE"]
				Eventually(t, "the stream goes on", func() bool { return gw.Counts()["FIREWALL_RULE"] > dropped+50 })
			}
			stop()
			x.Serve("peer", TCP, ":80")
			free.Reaches(TCP, "198.51.100.7:80")
			x.NeverSaw("the stream", func(f lab.Frame) bool { return f.To.Port() == 7000 }, free.ControlOutward())
			Equal(t, "the rules and their handles", rulesInKernel(gw), rules)
			gw.AwaitStatus("the rule stands for the new address alone", func(s *pb.Status) bool {
				return proto.Equal(s.GetFirewallRules()[0].GetHosts()[0], &pb.NamedHost{Reservation: "caged", Ips: []string{"10.77.0.21"}})
			})
		})
	}
}

func TestARuleByNameCoversABorrowedAddressFromBeforeItsACK(t *testing.T) {
	gw := Start(t)
	holder, caged, x := gw.Host(MacB).Script(), gw.Host(MacA).Script(), gw.Outside
	holder.Take(IP("10.77.0.120"))
	holder.At("10.77.0.120")
	gw.Apply(Reserved("caged", MacA, "10.77.0.120"), FirewallRules("name: cage, direction: egress, action: drop, sources: reservation:caged"))
	caged.At("10.77.0.250") // so that it knows the gateway's MAC, and can send at once
	x.Receives(caged.ControlOutward())

	borrowed := caged.Lease().Address().String()
	forbidden := caged.SendFrom(borrowed, UDP, "198.51.100.7:9")
	x.ReceivesOnly(holder.ControlOutward(), forbidden)
}

func TestANameAsAnIngressDestinationCoversAllThatLeadsThere(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"reservation:db", "network:app"} {
		t.Run(name, func(t *testing.T) {
			db := &pb.Reservation{Name: "db", Mac: MacA, Ip: "10.77.0.20", Ipv6: "2001:db8:77::20"}
			far := &pb.Forward{Name: "far", PublicPort: "2025", PrivateIp: "10.78.0.20", PrivatePort: "22"}
			byAddress := &pb.Forward{Name: "by-address", PublicPort: "2026", PrivateIp: "10.77.0.20", PrivatePort: "23"}
			gw := Start6(t, Routed, LateNetwork, db, SSHToDB, byAddress, far, ThreeMore, StaticToA, FromYAML("firewall: {default_ingress: drop}"), FirewallRules(
				"name: refuse, direction: ingress, action: reject, protocol: tcp, ports: 80, destinations: "+name,
				"name: in, direction: ingress, protocol: tcp, ports: [80, 443, 2023, 2025, 2026], destinations: "+name))
			other := gw.HostOn(gw.AddLink("lan1", LateMAC), MacB).At("10.78.0.20")
			a, x := gw.Host(MacA).At("10.77.0.20").At("2001:db8:77::20"), gw.Outside
			gw.Converges()

			for _, public := range []string{PublicSSH, "203.0.113.10:2026", "203.0.113.11:443", "[2001:db8:77::20]:443"} {
				privatePort := x.Send(TCP, "203.0.113.11:22")
				a.ReceivesOnly(x.Send(TCP, public), privatePort)
			}
			forbidden := x.Send(TCP, "203.0.113.10:2025")
			other.ReceivesOnly(x.Answering(x.Receives(other.ControlOutward())).Send(), forbidden)
			_, err := x.Dial(Patiently(t), "tcp", "203.0.113.11:80")
			Equal(t, "whether a rejected caller is refused", errors.Is(err, syscall.ECONNREFUSED), true)

			counts := gw.Counts()
			Equal(t, "the connections of the open forward and the closed", []uint64{counts["forwards[ssh]"], counts["forwards[far]"]}, []uint64{1, 0})
			Reads(t, "what Explain blames", gw.Explain("tcp", "198.51.100.7", PublicSSH).GetResource(), "firewall_rules[in]")
		})
	}
}

func TestANewRuleByNameCutsTheHostsLiveFlowsInBothFamilies(t *testing.T) {
	db := &pb.Reservation{Name: "db", Mac: MacA, Ip: "10.77.0.20", Ipv6: "fd77::20"}
	gw := Start6(t, Masqueraded, db)
	a, b, x := gw.Host(MacA).At("10.77.0.20").At("fd77::20"), gw.Host(MacB).At("10.77.0.21"), gw.Outside
	flows := []UDPFlow{a.UDPFlow("10.77.0.20:5000", "198.51.100.7:5000"), a.UDPFlow("[fd77::20]:5000", Peer6+":5000")}
	for _, flow := range flows {
		x.Receives(flow.Send())
	}
	gw.Apply(Masqueraded, db, FirewallRules("name: cage, direction: egress, action: drop, sources: reservation:db"))
	for _, flow := range flows {
		forbidden := flow.Send()
		x.ReceivesOnly(b.ControlOutward(), forbidden)
	}
}

func TestARuleByAddressDrawsAWarningBeforeAndAfterItsHostMoves(t *testing.T) {
	byAddress := FirewallRules("name: cage, direction: egress, action: drop, sources: 10.77.0.20")
	gw := Start(t, Reserved("db", MacA, "10.77.0.20"), byAddress)
	db := gw.Host(MacA).Script()
	db.Lease()
	Mentions(t, gw.WarnsOf("RULE_NAMES_ADDRESS"), "firewall_rules[cage]", "if it moves", "reservation:db")

	reply := gw.Apply(Reserved("db", MacA, "10.77.0.21"), byAddress)
	Mentions(t, reply.GetStatus().GetWarnings()[0].GetMessage(), "10.77.0.20", "reservation:db")
	Reads(t, "the new address", db.Lease().Address(), "10.77.0.21")
	unconfirmed := Upserting(SSHToA) // which the start undoes
	unconfirmed.ConfirmWithin = durationpb.New(time.Hour)
	gw.Update(unconfirmed)
	gw.Stop()
	gw.Start()
	Mentions(t, gw.WarnsOf("RULE_NAMES_ADDRESS"), "10.77.0.20", "has moved", "reservation:db")

	gw.Apply(Reserved("db", MacA, "10.77.0.21"), FirewallRules("name: cage, direction: egress, action: drop, sources: reservation:db"))
	gw.StopsWarning()
}

var cage = FirewallRules("name: cage, direction: egress, action: drop, sources: reservation:caged")

func TestAHostThatDeclinesItsAddressIsStillNamedByIt(t *testing.T) {
	gw := Start(t, Reserved("caged", MacA, "10.77.0.20"), cage)
	a, b := gw.Host(MacA).Script(), gw.Host(MacB).At("10.77.0.21")
	a.Lease()
	a.At("10.77.0.20")
	passes := gw.Status().GetActivity().GetPasses()
	Check(t, a.Conn.Send(lab.Decline(IP("10.77.0.20"), GatewayIP)))
	gw.AwaitStatus("a pass has followed the decline", func(s *pb.Status) bool {
		return s.GetActivity().GetPasses() > passes && s.GetReservations()[0].GetCurrentIp() == ""
	})
	forbidden := a.ControlOutward()
	gw.Outside.ReceivesOnly(b.ControlOutward(), forbidden)
	Mentions(t, gw.CLI("status").Exits(0), "in rules: caged is 10.77.0.20")
}

func TestAnAddressThatAHostHasNotLeftIsStillNamedAfterARestart(t *testing.T) {
	gw := Start(t)
	a, b := gw.Host(MacA).Script(), gw.Host(MacB).At("10.77.0.21")
	a.Take(IP("10.77.0.120"))
	a.At("10.77.0.120")
	gw.Apply(Reserved("caged", MacA, "10.77.0.20"), cage)
	Reads(t, "its new lease", a.Lease().Address(), "10.77.0.20")
	gw.Stop()
	gw.Start()
	forbidden := a.ControlOutward()
	gw.Outside.ReceivesOnly(b.ControlOutward(), forbidden)
	Equal(t, "what the name stands for", gw.Status().GetFirewallRules()[0].GetHosts()[0].GetIps(), []string{"10.77.0.20", "10.77.0.120"})
}
