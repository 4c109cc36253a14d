package dhcp

import (
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// withEachClient runs a test once for each stock client.
func withEachClient(t *testing.T, test func(t *testing.T, client string)) {
	t.Parallel()
	for _, client := range StockClients {
		t.Run(client, func(t *testing.T) { test(t, client) })
	}
}

func TestStockClientsFollowAFirstAndAChangedReservation(t *testing.T) {
	withEachClient(t, func(t *testing.T, client string) {
		gw := Start(t)
		a := gw.Host(MacA)
		a.Serve("A", TCP, ":22")
		a.Boot(client)

		for _, address := range []string{"10.77.0.20", "10.77.0.21"} {
			gw.Apply(Reserved("db", MacA, address), &pb.Forward{Name: "ssh", PublicPort: "2023", Reservation: "db", PrivatePort: "22"})
			a.MovesTo(address)
			Reads(t, "the current address", gw.Converges().GetReservations()[0].GetCurrentIp(), address)
			Reads(t, "the target", gw.Outside.Reaches(TCP, "203.0.113.10:2023").To, address+":22")
			Equal(t, "the leases", gw.Leases(), []string{address + " " + MacA})
		}
	})
}

func TestStockClientsKeepTheirAddressAcrossARestart(t *testing.T) {
	withEachClient(t, func(t *testing.T, client string) {
		gw := Start(t)
		a := gw.Host(MacA)
		address := a.Boot(client)
		// udhcpc's script adds its address with the wrong netmask, and replaces it before it adds the route.
		Eventually(t, "the host has a router", func() bool {
			_, err := a.Netlink.RouteGet(lab.Peer.AsSlice())
			return err == nil
		})
		lost := a.WatchAddresses()

		gw.Agent.Kill()
		gw.Start()
		a.Renews()
		Equal(t, "the addresses", a.Addresses(), []string{address})
		Equal(t, "the NAKs", len(a.DHCPMessages(dhcpv4.MessageTypeNak)), 0)

		// Events come in order, so this one shows that none is still on its way.
		a.Run("sh", "-c", "ip address add 192.0.2.1/32 dev lo && ip address del 192.0.2.1/32 dev lo")
		Eventually(t, "the marker is lost", func() bool { return slices.Contains(lost(), "192.0.2.1") })
		Equal(t, "the addresses lost", lost(), []string{"192.0.2.1"})
	})
}

// earlyRebind shortens the wait of a host whose renewals no longer reach the gateway.
var earlyRebind = &pb.Dhcp{RenewTime: "5s", RebindTime: "10s"}

func TestStockClientsFollowTheGatewayToANewAddress(t *testing.T) {
	withEachClient(t, func(t *testing.T, client string) {
		gw := Start(t, earlyRebind)
		a := gw.Host(MacA)
		address := a.Boot(client)

		gw.Apply(earlyRebind, &pb.Network{Address: "10.77.0.254"})
		Eventually(t, "the host has the new router", func() bool {
			routes, err := a.Netlink.RouteGet(lab.Peer.AsSlice())
			return err == nil && routes[0].Gw.String() == "10.77.0.254"
		})
		a.MovesTo(address)
	})
}

func TestStockClientsFollowARenumberedSubnet(t *testing.T) {
	withEachClient(t, func(t *testing.T, client string) {
		gw := Start(t, earlyRebind)
		gw.Outside.Serve("X", TCP, ":443")
		a := gw.Host(MacA)
		a.Boot(client)
		a.Reaches(TCP, "198.51.100.7:443")

		gw.Apply(earlyRebind, &pb.Network{Subnet: "10.88.0.0/24", Dhcp: &pb.Dhcp{Pool: "10.88.0.100-10.88.0.100"}})
		a.Run("ip", "neighbour", "flush", "all") // as on a busy host: now no renewal can reach the gateway
		a.MovesTo("10.88.0.100")
		Reads(t, "the source outside", a.Reaches(TCP, "198.51.100.7:443").From.Addr(), "203.0.113.10")
		Equal(t, "the leases", gw.Leases(), []string{"10.88.0.100 " + MacA})
	})
}

// With T2 far off, networkd would not ask again for 25 minutes.
func TestNetworkdMovesAfterALostRenewal(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(*Gateway){
		"same agent": func(*Gateway) {},
		"restarted agent": func(gw *Gateway) {
			gw.Stop()
			gw.Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			lateRebind := &pb.Dhcp{RenewTime: "5s", RebindTime: "50m"}
			gw := Start(t, lateRebind)
			a := gw.Host(MacA)
			a.Boot("networkd")
			a.Renews()
			mend := gw.LoseOnTheLAN(dhcpv4.ServerPort)
			lost := a.NextDHCP(dhcpv4.MessageTypeRequest)
			meanwhile(gw)
			mend()

			a.Forget()
			gw.Apply(lateRebind, Reserved("db", MacA, "10.77.0.20"))
			a.MovesTo("10.77.0.20")
			Equal(t, "the NAK's xid", a.NthDHCP(dhcpv4.MessageTypeNak, 0).TransactionID, lost.TransactionID)
			for _, request := range a.DHCPMessages(dhcpv4.MessageTypeRequest) {
				if request.ClientIPAddr.Equal(lost.ClientIPAddr) {
					t.Error("the host renewed again, so the NAK was not unasked")
				}
			}
		})
	}
}

func TestForceRenewMovesDhcpcdLongBeforeItsRenewal(t *testing.T) {
	t.Parallel()
	slow := &pb.Dhcp{RenewTime: "30m", SettleTime: "0s"}
	db := Reserved("db", MacA, "10.77.0.20")
	for name, reserve := range map[string]func(*Gateway, *Host){
		"at once": func(gw *Gateway, _ *Host) { gw.Apply(slow, db) },
		"the first is lost": func(gw *Gateway, a *Host) {
			mend := gw.LoseIncoming(a.Namespace, "eth0", dhcpv4.ClientPort)
			gw.Apply(slow, db)
			a.NthDHCP(ForceRenew, 0)
			Equal(gw.T, "the NAKs so far", len(a.DHCPMessages(dhcpv4.MessageTypeNak)), 0)
			mend()
		},
		"after a restart": func(gw *Gateway, _ *Host) {
			gw.Stop()
			gw.Start()
			gw.Apply(slow, db)
		},
	} {
		t.Run(name, func(t *testing.T) {
			gw := Start(t, slow)
			a := gw.Host(MacA)
			a.Boot("dhcpcd")
			reserve(gw, a)
			a.MovesTo("10.77.0.20")

			gw.Apply(slow, Reserved("db", MacA, "10.77.0.21"))
			a.MovesTo("10.77.0.21")
		})
	}
}

func TestUdhcpcGetsAShortLeaseOnlyWhileItIsYoung(t *testing.T) {
	gw := Start(t)
	a := gw.Host(MacA)
	a.Boot("udhcpc")
	Equal(t, "the young lease", a.NthDHCP(dhcpv4.MessageTypeAck, 0).IPAddressLeaseTime(0), time.Minute)

	gw.Apply(&pb.Dhcp{SettleTime: "1s"})
	Equal(t, "the settled lease", a.NthDHCP(dhcpv4.MessageTypeAck, 1).IPAddressLeaseTime(0), time.Hour)
}

func TestRapidCommitSkipsTheOffer(t *testing.T) {
	gw := Start(t)
	a := gw.Host(MacA)
	address := a.Boot("dhcpcd", "--option", "rapid_commit")
	Equal(t, "the ACK's rapid commit", a.NthDHCP(dhcpv4.MessageTypeAck, 0).Options.Has(dhcpv4.OptionRapidCommit), true)
	Equal(t, "the offers", len(a.DHCPMessages(dhcpv4.MessageTypeOffer)), 0)
	Equal(t, "the leases", gw.Leases(), []string{address + " " + MacA})

	unasked := gw.Host(MacB).Script().Lease()
	Equal(t, "rapid commit for a host that did not ask", unasked.Options.Has(dhcpv4.OptionRapidCommit), false)
}

func TestOnlyTheHostsThatAChangeConcernsMove(t *testing.T) {
	gw := Start(t, Reserved("db", MacC, "10.77.0.20"))
	a, b, c := gw.Host(MacA), gw.Host(MacB), gw.Host(MacC)
	Reads(t, "the first address", a.Boot("dhclient"), "10.77.0.100")
	Reads(t, "the second address", b.Boot("networkd"), "10.77.0.101")
	Reads(t, "the reserved address", c.Boot("dhclient"), "10.77.0.20")
	lostByA := a.WatchAddresses()
	lostByC := c.WatchAddresses()

	gw.Apply(&pb.Dhcp{Pool: "10.77.0.99-10.77.0.100"}, Reserved("db", MacC, "10.77.0.20"))
	b.MovesTo("10.77.0.99")
	c.Renews()
	Equal(t, "what the reserved host lost", lostByC(), nil)

	gw.Apply(&pb.Dhcp{Pool: "10.77.0.98-10.77.0.100"})
	gw.AllMoveTo(map[*Host]string{a: "10.77.0.100", b: "10.77.0.99", c: "10.77.0.98"})
	Equal(t, "what the bystander lost", lostByA(), nil)
}
