package integration

import (
	"net"
	"slices"
	"testing"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func withEachDualStackClient(t *testing.T, test func(t *testing.T, client string)) {
	t.Parallel()
	for _, client := range dualStackClients {
		t.Run(client, func(t *testing.T) { test(t, client) })
	}
}

// briskly keeps a story of several moves short.
var briskly = &pb.Dhcp{RenewTime: "3s"}

func TestStockClientsChangeIPv6AddressWhileIPv4StaysUp(t *testing.T) {
	withEachDualStackClient(t, func(t *testing.T, client string) {
		gw := start6(t, masqueraded, briskly)
		a, x := gw.host(macA), gw.outside
		a.serve("A", tcp, ":22")
		x.serve("X", tcp, ":443")
		v4, automatic := a.bootDualStack(client)
		a.reaches(tcp, "198.51.100.7:443")
		near, far := a.session("198.51.100.7:80", x, ":80")
		stream := a.countedStream("198.51.100.7:9", x, ":9")

		ssh := &pb.Forward{Name: "ssh", PublicIp: "2001:db8::10", PublicPort: "2023", Reservation: "db", PrivatePort: "22"}
		for _, step := range []struct{ declared, want string }{
			{"", automatic}, {"fd77::20", "fd77::20"}, {"fd77::21", "fd77::21"}, {"", "fd77::21"},
		} {
			gw.apply(masqueraded, briskly, reserved6("db", macA, step.declared), ssh)
			a.movesTo(step.want)
			db := gw.converges().GetReservations()[0]
			equal(t, "the reservation", []string{db.GetEffectiveIpv6(), db.GetCurrentIpv6(), db.GetCurrentIp()}, []string{step.want, step.want, v4})
			reads(t, "the target", x.reaches(tcp, "[2001:db8::10]:2023").To, net.JoinHostPort(step.want, "22"))
		}

		gw.apply(masqueraded, briskly)
		automatic = a.movesIntoPool("")
		equal(t, "the leases", gw.leases(), []string{v4 + " " + macA, automatic + " " + macA})
		reads(t, "the source outside", a.reaches(tcp, "[2001:db8:ffff::7]:443").From.Addr(), "2001:db8::10")

		stream.lostNothing()
		x.receives(near.send())
		a.receives(far.send())
	})
}

func TestStockClientsSwapIPv6Addresses(t *testing.T) {
	t.Parallel()
	for pair := range slices.Chunk(dualStackClients, 2) {
		t.Run(pair[0]+" and "+pair[1], func(t *testing.T) {
			gw := start6(t, masqueraded, briskly, reserved6("a", macA, "fd77::20"), reserved6("b", macB, "fd77::21"))
			a, b := gw.host(macA), gw.host(macB)
			a.startClient(pair[0], "--dual-stack")
			b.startClient(pair[1], "--dual-stack")
			gw.allMoveTo(map[*host]string{a: "fd77::20", b: "fd77::21"})

			gw.apply(masqueraded, briskly, reserved6("a", macA, "fd77::21"), reserved6("b", macB, "fd77::20"))
			gw.allMoveTo(map[*host]string{a: "fd77::21", b: "fd77::20"})
			gw.converges()
		})
	}
}

func TestStockClientsKeepIPv6AcrossARestartAndFollowANewPrefix(t *testing.T) {
	withEachDualStackClient(t, func(t *testing.T, client string) {
		gw := start6(t, masqueraded, briskly)
		a, x := gw.host(macA), gw.outside
		x.serve("X", tcp, ":443")
		_, address := a.bootDualStack(client)
		a.reaches(tcp, "[2001:db8:ffff::7]:443")
		stream := a.countedStream("[2001:db8:ffff::7]:9", x, ":9")

		gw.agent.kill()
		gw.start()
		a.renews6()
		a.renews6()
		equal(t, "the addresses", a.addresses6(), []string{address})
		stream.lostNothing()

		gw.apply(routed, briskly)
		address = a.movesIntoPool(address)
		if client != "dhcpcd" { // 9.4 hears the withdrawal, and keeps its route
			a.routes6("fd77::/64", false)
		}
		reads(t, "the source outside", a.reaches(tcp, "[2001:db8:ffff::7]:443").From.Addr(), address)

		gw.apply(briskly)
		a.routes6("default", false)
	})
}
