package integration

import (
	"strings"
	"testing"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestStockClientsBootAndReachTheOutside(t *testing.T) {
	t.Parallel()
	for _, client := range stockClients {
		t.Run(client, func(t *testing.T) {
			gw := start(t)
			gw.outside.serve("X", tcp, ":443")
			a := gw.host(macA)
			address := a.boot(client)
			equal(t, "the leases", gw.leases(), []string{address + " " + macA})
			reads(t, "the source outside", a.reaches(tcp, "198.51.100.7:443").From.Addr(), "203.0.113.10")
		})
	}
}

// Once there are classless routes, most clients ignore the router option.
func TestHostsKeepTheirDefaultRouteWhenARouteIsAdded(t *testing.T) {
	t.Parallel()
	for _, client := range []string{"dhclient", "dhcpcd", "networkd", "NetworkManager"} {
		t.Run(client, func(t *testing.T) {
			gw := start(t)
			a := gw.host(macA)
			a.boot(client)

			// The move makes the client build its routes anew, from the new options alone.
			gw.apply(
				&pb.Dhcp{Routes: []*pb.Route{{Destination: "10.99.0.0/16", Via: "10.77.0.2"}}},
				&pb.Reservation{Name: "db", Mac: macA, Ip: "10.77.0.20"},
			)
			a.movesTo("10.77.0.20")
			eventually(t, "the host has both routes", func() bool {
				routes := a.run("ip", "route")
				return strings.Contains(routes, "10.99.0.0/16 via 10.77.0.2 ") && strings.Contains(routes, "default via 10.77.0.1 ")
			})
		})
	}
}

func TestUdhcpcHasADefaultRouteBesideClasslessRoutes(t *testing.T) {
	a := start(t, &pb.Dhcp{Routes: []*pb.Route{{Destination: "10.99.0.0/16"}}}).host(macA)
	a.boot("udhcpc")
	eventually(t, "the host has a default route", func() bool { return strings.Contains(a.run("ip", "route"), "default via 10.77.0.1 ") })
}
