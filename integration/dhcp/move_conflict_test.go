package dhcp

import (
	"fmt"
	"slices"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func asksFor(address string) func(lab.Frame) bool {
	return func(f lab.Frame) bool {
		return f.ARP != nil && f.ARP.SenderIP == GatewayIP && f.ARP.TargetIP == IP(address)
	}
}

func TestAReplacementTakesTheAddressOfADeadHost(t *testing.T) {
	gw := Start(t, SSHToDB, Reserved("db", MacA, "10.77.0.20"))
	a, b := gw.Host(MacA), gw.Host(MacB)
	a.Serve("A", TCP, ":22")
	b.Serve("B", TCP, ":22")
	a.Script().Lease()
	a.At("10.77.0.20")
	Reads(t, "the first target", gw.Outside.Call(TCP, "203.0.113.10:2023").Name, "A")
	Check(t, a.DeleteLink(lab.HostLink))
	b.Forget()

	gw.Apply(SSHToDB, Reserved("db", MacB, "10.77.0.20"))
	b.StartClient("dhclient")
	b.MovesTo("10.77.0.20")
	if probes := len(b.Seen(asksFor("10.77.0.20"))); probes < 3 {
		t.Errorf("the lease was reclaimed after %d probes, want 3", probes)
	}
	gw.Converges()
	Omits(t, gw.Run("ip", "neighbour"), MacA)
	Reads(t, "the new target", gw.Outside.Reaches(TCP, "203.0.113.10:2023").Name, "B")
	Equal(t, "the leases", gw.Leases(), []string{"10.77.0.20 " + MacB})
}

func TestALiveHolderMovesOutFirst(t *testing.T) {
	gw := Start(t, Reserved("db", MacA, "10.77.0.20"))
	a, b := gw.Host(MacA), gw.Host(MacB)
	b.Boot("networkd")
	holder := a.StartClient("dhclient")
	a.MovesTo("10.77.0.20")
	thaw := holder.Freeze()

	gw.Apply(Reserved("db", MacB, "10.77.0.20"))
	status := gw.DBShows("ADDRESS_HELD")
	Reads(t, "the blocker", status.GetBlockedBy(), MacA)
	Equal(t, "whether there is a deadline", status.GetMoveDeadline() != nil, true)
	b.Renews()
	Equal(t, "the waiting host's addresses", b.Addresses(), []string{"10.77.0.100"})

	thaw()
	gw.AllMoveTo(map[*Host]string{a: "10.77.0.101", b: "10.77.0.20"})
	gw.Converges()
}

func TestHostsTradeAddressesInOneWrite(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		clients []string
		dynamic bool
	}{
		"swap":                  {[]string{"dhclient", "dhcpcd"}, true},
		"ring":                  {[]string{"dhclient", "networkd", "NetworkManager"}, true},
		"swap, reserved only":   {[]string{"networkd", "networkd"}, false},
		"a ring, reserved only": {[]string{"dhclient", "dhclient", "dhclient"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			gw := Start(t, &pb.Dhcp{Dynamic: &c.dynamic})
			var hosts []*Host
			for _, mac := range []string{MacA, MacB, MacC}[:len(c.clients)] {
				hosts = append(hosts, gw.Host(mac))
			}
			rotate := func(by int) map[*Host]string {
				parts := []proto.Message{&pb.Dhcp{Dynamic: &c.dynamic}}
				want := map[*Host]string{}
				for i, h := range hosts {
					want[h] = fmt.Sprint("10.77.0.", 20+(i+by)%len(hosts))
					parts = append(parts, Reserved(fmt.Sprint("host", i), h.MAC.String(), want[h]))
				}
				gw.Apply(parts...)
				return want
			}
			first := rotate(0)
			for i, h := range hosts {
				h.StartClient(c.clients[i])
			}
			gw.AllMoveTo(first)

			gw.AllMoveTo(rotate(1))
			gw.Converges()
			Equal(t, "the number of leases", len(gw.Leases()), len(hosts))
		})
	}
}

func TestAHostThatIgnoresItsNAKKeepsItsAddressFromOthers(t *testing.T) {
	gw := Start(t)
	a := gw.Host(MacA).Script()
	b := gw.Host(MacB).Script()
	old := IP("10.77.0.120")
	a.Take(old)
	gw.Apply(Reserved("db", MacA, "10.77.0.20"))
	renew := lab.Renew(old, GatewayIP)
	a.Nakked(renew)

	Reads(t, "the current address", gw.DBShows("MOVE_OVERDUE").GetCurrentIp(), "10.77.0.120")
	Equal(t, "the xid of a repeated NAK", a.NextDHCP(dhcpv4.MessageTypeNak).TransactionID, renew.TransactionID)
	b.Nakked(lab.Reboot(old))
	if b.Offered(lab.Discover().With(lab.Requested(old))).Address() == old {
		t.Errorf("another host was offered %s", old)
	}

	Reads(t, "the address that it takes at last", a.Lease().Address(), "10.77.0.20")
	gw.Converges()
}

func TestAHostWhoseAddressIsHeldBorrowsOneAndItsForwardsFollowOnlyIt(t *testing.T) {
	gw := Start(t, Reserved("web", MacA, "10.77.0.20"))
	a, b, x := gw.Host(MacA).Script(), gw.Host(MacB).Script(), gw.Outside
	a.Lease()
	a.At("10.77.0.20")
	toA := &pb.Forward{Name: "web", PublicPort: "80", Reservation: "web"}

	gw.Apply(Reserved("web", MacA, "10.77.0.21"), Reserved("db", MacB, "10.77.0.20"), SSHToDB, toA)
	Reads(t, "the forward's reason", gw.Status().GetForwards()[0].GetReason(), "TARGET_HELD")
	early := x.Send(UDP, "203.0.113.10:2023")

	offer := b.Offered(lab.Discover())
	Reads(t, "the borrowed address", offer.Address(), "10.77.0.100")
	// What was offered is acknowledged, although the reservation is now free.
	gw.Apply(Reserved("web", MacA, "10.77.0.21"), Reserved("db", MacB, "10.77.0.22"), SSHToDB, toA)
	b.Acked(lab.Select(offer))
	gw.Apply(Reserved("web", MacA, "10.77.0.21"), Reserved("db", MacB, "10.77.0.20"), SSHToDB, toA)
	b.At("10.77.0.100")

	late := x.Send(UDP, "203.0.113.10:2023")
	Reads(t, "the target", b.Receives(late).To, "10.77.0.100:22")
	a.ReceivesOnly(x.Send(UDP, "203.0.113.10:80"), early, late)
}

func TestAReservedAddressWaitsForASquatterToLeave(t *testing.T) {
	gw := Start(t, Reserved("db", MacA, "10.77.0.20"))
	squatter := gw.Host(MacC).At("10.77.0.20")
	a := gw.Host(MacA)
	Reads(t, "the borrowed address", a.Boot("dhclient"), "10.77.0.100")
	Reads(t, "the blocker", gw.DBShows("ADDRESS_IN_USE").GetBlockedBy(), MacC)

	Check(t, squatter.DeleteLink(lab.HostLink))
	a.MovesTo("10.77.0.20")
}

func TestProbesSkipAMachineThatDropsPing(t *testing.T) {
	gw := Start(t)
	Check(t, gw.Host(MacC).At("10.77.0.100").SetSysctl("net/ipv4/icmp_echo_ignore_all", "1"))

	Reads(t, "the address", gw.Host(MacA).Script().Lease().Address(), "10.77.0.101")
	var conflicts []string
	for _, c := range gw.Status().GetNetworks()[0].GetPool().GetConflicts() {
		conflicts = append(conflicts, c.GetIp(), c.GetMac(), c.GetReason())
	}
	Equal(t, "the conflicts", conflicts, []string{"10.77.0.100", MacC, "ANSWERS_PROBE"})
}

func TestProbesHoldUpNoOtherClient(t *testing.T) {
	const newcomers = 20
	gw := Start(t, &pb.Dhcp{Relays: []string{MacA}})
	a := gw.Host(MacA).Script()
	address := gw.Host(MacB).Script().Lease().Address()

	thaw := gw.Agent.Freeze() // so that it finds them all queued, in this order
	for i := range newcomers {
		Check(t, a.Conn.Send(lab.Discover().With(AsStranger(i))))
	}
	Check(t, a.Conn.Send(lab.Rebind(address).With(dhcpv4.WithHwAddr(MAC(MacB)))))
	thaw()

	var kinds []dhcpv4.MessageType
	Eventually(t, "all are answered", func() bool {
		kinds = nil
		for _, frame := range a.Seen(func(f lab.Frame) bool { return f.Protocol == UDP }) {
			if reply, ok := lab.ParseReply(frame); ok {
				kinds = append(kinds, reply.MessageType())
			}
		}
		return len(kinds) > newcomers
	})
	Equal(t, "the place of the renewal among the replies", slices.Index(kinds, dhcpv4.MessageTypeAck), 0)
}
