package integration

import (
	"fmt"
	"slices"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var sshToDB = &pb.Forward{Name: "ssh", PublicPort: "2023", Reservation: "db", PrivatePort: "22"}

func asksFor(address string) func(lab.Frame) bool {
	return func(f lab.Frame) bool {
		return f.ARP != nil && f.ARP.SenderIP == gatewayIP && f.ARP.TargetIP == ip(address)
	}
}

func TestAReplacementTakesTheAddressOfADeadHost(t *testing.T) {
	gw := start(t, sshToDB, reserved("db", macA, "10.77.0.20"))
	a, b := gw.host(macA), gw.host(macB)
	a.serve("A", tcp, ":22")
	b.serve("B", tcp, ":22")
	a.script().lease()
	a.at("10.77.0.20")
	reads(t, "the first target", gw.outside.call(tcp, "203.0.113.10:2023").Name, "A")
	check(t, a.DeleteLink(lab.HostLink))
	b.forget()

	gw.apply(sshToDB, reserved("db", macB, "10.77.0.20"))
	b.startClient("dhclient")
	b.movesTo("10.77.0.20")
	if probes := len(b.seen(asksFor("10.77.0.20"))); probes < 3 {
		t.Errorf("the lease was reclaimed after %d probes, want 3", probes)
	}
	gw.converges()
	omits(t, gw.run("ip", "neighbour"), macA)
	reads(t, "the new target", gw.outside.reaches(tcp, "203.0.113.10:2023").Name, "B")
	equal(t, "the leases", gw.leases(), []string{"10.77.0.20 " + macB})
}

func TestALiveHolderMovesOutFirst(t *testing.T) {
	gw := start(t, reserved("db", macA, "10.77.0.20"))
	a, b := gw.host(macA), gw.host(macB)
	b.boot("networkd")
	holder := a.startClient("dhclient")
	a.movesTo("10.77.0.20")
	thaw := holder.freeze()

	gw.apply(reserved("db", macB, "10.77.0.20"))
	status := gw.dbShows("ADDRESS_HELD")
	reads(t, "the blocker", status.GetBlockedBy(), macA)
	equal(t, "whether there is a deadline", status.GetMoveDeadline() != nil, true)
	b.renews()
	equal(t, "the waiting host's addresses", b.addresses(), []string{"10.77.0.100"})

	thaw()
	gw.allMoveTo(map[*host]string{a: "10.77.0.101", b: "10.77.0.20"})
	gw.converges()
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
			gw := start(t, &pb.Dhcp{Dynamic: &c.dynamic})
			var hosts []*host
			for _, mac := range []string{macA, macB, macC}[:len(c.clients)] {
				hosts = append(hosts, gw.host(mac))
			}
			rotate := func(by int) map[*host]string {
				parts, want := []proto.Message{&pb.Dhcp{Dynamic: &c.dynamic}}, map[*host]string{}
				for i, h := range hosts {
					want[h] = fmt.Sprint("10.77.0.", 20+(i+by)%len(hosts))
					parts = append(parts, reserved(fmt.Sprint("host", i), h.MAC.String(), want[h]))
				}
				gw.apply(parts...)
				return want
			}
			first := rotate(0)
			for i, h := range hosts {
				h.startClient(c.clients[i])
			}
			gw.allMoveTo(first)

			gw.allMoveTo(rotate(1))
			gw.converges()
			equal(t, "the number of leases", len(gw.leases()), len(hosts))
		})
	}
}

func TestAHostThatIgnoresItsNAKKeepsItsAddressFromOthers(t *testing.T) {
	gw := start(t)
	a, b, old := gw.host(macA).script(), gw.host(macB).script(), ip("10.77.0.120")
	a.take(old)
	gw.apply(reserved("db", macA, "10.77.0.20"))
	renew := lab.Renew(old, gatewayIP)
	a.nakked(renew)

	reads(t, "the current address", gw.dbShows("MOVE_OVERDUE").GetCurrentIp(), "10.77.0.120")
	equal(t, "the xid of a repeated NAK", a.nextDHCP(dhcpv4.MessageTypeNak).TransactionID, renew.TransactionID)
	b.nakked(lab.Reboot(old))
	if b.offered(lab.Discover().With(lab.Requested(old))).Address() == old {
		t.Errorf("another host was offered %s", old)
	}

	reads(t, "the address that it takes at last", a.lease().Address(), "10.77.0.20")
	gw.converges()
}

func TestAHostWhoseAddressIsHeldBorrowsOneAndItsForwardsFollowOnlyIt(t *testing.T) {
	gw := start(t, reserved("web", macA, "10.77.0.20"))
	a, b, x := gw.host(macA).script(), gw.host(macB).script(), gw.outside
	a.lease()
	a.at("10.77.0.20")
	toA := &pb.Forward{Name: "web", PublicPort: "80", Reservation: "web"}

	gw.apply(reserved("web", macA, "10.77.0.21"), reserved("db", macB, "10.77.0.20"), sshToDB, toA)
	reads(t, "the forward's reason", gw.status().GetForwards()[0].GetReason(), "TARGET_HELD")
	early := x.send(udp, "203.0.113.10:2023")

	offer := b.offered(lab.Discover())
	reads(t, "the borrowed address", offer.Address(), "10.77.0.100")
	// What was offered is acknowledged, although the reservation is now free.
	gw.apply(reserved("web", macA, "10.77.0.21"), reserved("db", macB, "10.77.0.22"), sshToDB, toA)
	b.acked(lab.Select(offer))
	gw.apply(reserved("web", macA, "10.77.0.21"), reserved("db", macB, "10.77.0.20"), sshToDB, toA)
	b.at("10.77.0.100")

	late := x.send(udp, "203.0.113.10:2023")
	reads(t, "the target", b.receives(late).To, "10.77.0.100:22")
	a.receivesOnly(x.send(udp, "203.0.113.10:80"), early, late)
}

func TestAReservedAddressWaitsForASquatterToLeave(t *testing.T) {
	gw := start(t, reserved("db", macA, "10.77.0.20"))
	squatter := gw.host(macC).at("10.77.0.20")
	a := gw.host(macA)
	reads(t, "the borrowed address", a.boot("dhclient"), "10.77.0.100")
	reads(t, "the blocker", gw.dbShows("ADDRESS_IN_USE").GetBlockedBy(), macC)

	check(t, squatter.DeleteLink(lab.HostLink))
	a.movesTo("10.77.0.20")
}

func TestProbesSkipAMachineThatDropsPing(t *testing.T) {
	gw := start(t)
	check(t, gw.host(macC).at("10.77.0.100").SetSysctl("net/ipv4/icmp_echo_ignore_all", "1"))

	reads(t, "the address", gw.host(macA).script().lease().Address(), "10.77.0.101")
	var conflicts []string
	for _, c := range gw.status().GetNetworks()[0].GetPool().GetConflicts() {
		conflicts = append(conflicts, c.GetIp(), c.GetMac(), c.GetReason())
	}
	equal(t, "the conflicts", conflicts, []string{"10.77.0.100", macC, "ANSWERS_PROBE"})
}

func TestProbesHoldUpNoOtherClient(t *testing.T) {
	const newcomers = 20
	gw := start(t)
	a := gw.host(macA).script()
	address := gw.host(macB).script().lease().Address()

	thaw := gw.agent.freeze() // so that it finds them all queued, in this order
	for i := range newcomers {
		check(t, a.conn.Send(lab.Discover().With(asStranger(i))))
	}
	check(t, a.conn.Send(lab.Rebind(address).With(dhcpv4.WithHwAddr(hardware(macB)))))
	thaw()

	var kinds []dhcpv4.MessageType
	eventually(t, "all are answered", func() bool {
		kinds = nil
		for _, frame := range a.seen(func(f lab.Frame) bool { return f.Protocol == udp }) {
			if reply, ok := lab.ParseReply(frame); ok {
				kinds = append(kinds, reply.MessageType())
			}
		}
		return len(kinds) > newcomers
	})
	equal(t, "the place of the renewal among the replies", slices.Index(kinds, dhcpv4.MessageTypeAck), 0)
}
