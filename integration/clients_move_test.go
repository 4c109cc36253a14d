package integration

import (
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// withEachClient runs a test once for each stock client.
func withEachClient(t *testing.T, test func(t *testing.T, client string)) {
	t.Parallel()
	for _, client := range stockClients {
		t.Run(client, func(t *testing.T) { test(t, client) })
	}
}

func TestStockClientsFollowAFirstAndAChangedReservation(t *testing.T) {
	withEachClient(t, func(t *testing.T, client string) {
		gw := start(t)
		a := gw.host(macA)
		a.serve("A", tcp, ":22")
		a.boot(client)

		for _, address := range []string{"10.77.0.20", "10.77.0.21"} {
			gw.apply(reserved("db", macA, address), &pb.Forward{Name: "ssh", PublicPort: "2023", Reservation: "db", PrivatePort: "22"})
			a.movesTo(address)
			reads(t, "the current address", gw.converges().GetReservations()[0].GetCurrentIp(), address)
			reads(t, "the target", gw.outside.reaches(tcp, "203.0.113.10:2023").To, address+":22")
			equal(t, "the leases", gw.leases(), []string{address + " " + macA})
		}
	})
}

func TestStockClientsKeepTheirAddressAcrossARestart(t *testing.T) {
	withEachClient(t, func(t *testing.T, client string) {
		gw := start(t)
		a := gw.host(macA)
		address := a.boot(client)
		lost := a.watchAddresses()

		gw.agent.kill()
		gw.start()
		a.renews()
		equal(t, "the addresses", a.addresses(), []string{address})
		equal(t, "the NAKs", len(a.dhcpMessages(dhcpv4.MessageTypeNak)), 0)

		// Events come in order, so this one shows that none is still on its way.
		a.run("sh", "-c", "ip address add 192.0.2.1/32 dev lo && ip address del 192.0.2.1/32 dev lo")
		eventually(t, "the marker is lost", func() bool { return slices.Contains(lost(), "192.0.2.1") })
		equal(t, "the addresses lost", lost(), []string{"192.0.2.1"})
	})
}

// earlyRebind shortens the wait of a host whose renewals no longer reach the gateway.
var earlyRebind = &pb.Dhcp{RenewTime: "5s", RebindTime: "10s"}

func TestStockClientsFollowTheGatewayToANewAddress(t *testing.T) {
	withEachClient(t, func(t *testing.T, client string) {
		gw := start(t, earlyRebind)
		a := gw.host(macA)
		address := a.boot(client)

		gw.apply(earlyRebind, &pb.Network{Address: "10.77.0.254"})
		eventually(t, "the host has the new router", func() bool {
			routes, err := a.Netlink.RouteGet(lab.Peer.AsSlice())
			return err == nil && routes[0].Gw.String() == "10.77.0.254"
		})
		a.movesTo(address)
	})
}

func TestStockClientsFollowARenumberedSubnet(t *testing.T) {
	withEachClient(t, func(t *testing.T, client string) {
		gw := start(t, earlyRebind)
		gw.outside.serve("X", tcp, ":443")
		a := gw.host(macA)
		a.boot(client)
		a.reaches(tcp, "198.51.100.7:443")

		gw.apply(earlyRebind, &pb.Network{Subnet: "10.88.0.0/24", Dhcp: &pb.Dhcp{Pool: "10.88.0.100-10.88.0.100"}})
		a.run("ip", "neighbour", "flush", "all") // as on a busy host: now no renewal can reach the gateway
		a.movesTo("10.88.0.100")
		reads(t, "the source outside", a.reaches(tcp, "198.51.100.7:443").From.Addr(), "203.0.113.10")
		equal(t, "the leases", gw.leases(), []string{"10.88.0.100 " + macA})
	})
}

// With T2 far off, networkd would not ask again for 25 minutes.
func TestNetworkdMovesAfterALostRenewal(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(*gateway){
		"same agent":      func(*gateway) {},
		"restarted agent": func(gw *gateway) { gw.stop(); gw.start() },
	} {
		t.Run(name, func(t *testing.T) {
			lateRebind := &pb.Dhcp{RenewTime: "5s", RebindTime: "50m"}
			gw := start(t, lateRebind)
			a := gw.host(macA)
			a.boot("networkd")
			a.renews()
			mend := gw.loseOnTheLAN(dhcpv4.ServerPort)
			lost := a.nextDHCP(dhcpv4.MessageTypeRequest)
			meanwhile(gw)
			mend()

			a.forget()
			gw.apply(lateRebind, reserved("db", macA, "10.77.0.20"))
			a.movesTo("10.77.0.20")
			equal(t, "the NAK's xid", a.nthDHCP(dhcpv4.MessageTypeNak, 0).TransactionID, lost.TransactionID)
			reads(t, "the address in its next request", a.nthDHCP(dhcpv4.MessageTypeRequest, 0).RequestedIPAddress(), "10.77.0.20")
		})
	}
}

func TestForceRenewMovesDhcpcdLongBeforeItsRenewal(t *testing.T) {
	t.Parallel()
	slow := &pb.Dhcp{RenewTime: "30m", SettleTime: "0s"}
	db := reserved("db", macA, "10.77.0.20")
	for name, reserve := range map[string]func(*gateway, *host){
		"at once": func(gw *gateway, _ *host) { gw.apply(slow, db) },
		"the first is lost": func(gw *gateway, a *host) {
			mend := gw.loseIncoming(a.Namespace, "eth0", dhcpv4.ClientPort)
			gw.apply(slow, db)
			a.nthDHCP(forceRenew, 0)
			equal(gw.t, "the NAKs so far", len(a.dhcpMessages(dhcpv4.MessageTypeNak)), 0)
			mend()
		},
		"after a restart": func(gw *gateway, _ *host) {
			gw.stop()
			gw.start()
			gw.apply(slow, db)
		},
	} {
		t.Run(name, func(t *testing.T) {
			gw := start(t, slow)
			a := gw.host(macA)
			a.boot("dhcpcd")
			reserve(gw, a)
			a.movesTo("10.77.0.20")

			gw.apply(slow, reserved("db", macA, "10.77.0.21"))
			a.movesTo("10.77.0.21")
		})
	}
}

func TestUdhcpcGetsAShortLeaseOnlyWhileItIsYoung(t *testing.T) {
	gw := start(t)
	a := gw.host(macA)
	a.boot("udhcpc")
	equal(t, "the young lease", a.nthDHCP(dhcpv4.MessageTypeAck, 0).IPAddressLeaseTime(0), time.Minute)

	gw.apply(&pb.Dhcp{SettleTime: "1s"})
	equal(t, "the settled lease", a.nthDHCP(dhcpv4.MessageTypeAck, 1).IPAddressLeaseTime(0), time.Hour)
}

func TestRapidCommitSkipsTheOffer(t *testing.T) {
	gw := start(t)
	a := gw.host(macA)
	address := a.boot("dhcpcd", "--option", "rapid_commit")
	equal(t, "the ACK's rapid commit", a.nthDHCP(dhcpv4.MessageTypeAck, 0).Options.Has(dhcpv4.OptionRapidCommit), true)
	equal(t, "the offers", len(a.dhcpMessages(dhcpv4.MessageTypeOffer)), 0)
	equal(t, "the leases", gw.leases(), []string{address + " " + macA})

	unasked := gw.host(macB).script().lease()
	equal(t, "rapid commit for a host that did not ask", unasked.Options.Has(dhcpv4.OptionRapidCommit), false)
}

func TestOnlyTheHostsThatAChangeConcernsMove(t *testing.T) {
	gw := start(t, reserved("db", macC, "10.77.0.20"))
	a, b, c := gw.host(macA), gw.host(macB), gw.host(macC)
	reads(t, "the first address", a.boot("dhclient"), "10.77.0.100")
	reads(t, "the second address", b.boot("networkd"), "10.77.0.101")
	reads(t, "the reserved address", c.boot("dhclient"), "10.77.0.20")
	lostByA, lostByC := a.watchAddresses(), c.watchAddresses()

	gw.apply(&pb.Dhcp{Pool: "10.77.0.99-10.77.0.100"}, reserved("db", macC, "10.77.0.20"))
	b.movesTo("10.77.0.99")
	c.renews()
	equal(t, "what the reserved host lost", lostByC(), nil)

	gw.apply(&pb.Dhcp{Pool: "10.77.0.98-10.77.0.100"})
	gw.allMoveTo(map[*host]string{a: "10.77.0.100", b: "10.77.0.99", c: "10.77.0.98"})
	equal(t, "what the bystander lost", lostByA(), nil)
}
