package dhcp

import (
	"strings"
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestStockClientsBootAndReachTheOutside(t *testing.T) {
	withEachClient(t, func(t *testing.T, client string) {
		gw := Start(t)
		gw.Outside.Serve("X", TCP, ":443")
		a := gw.Host(MacA)
		address := a.Boot(client)
		Equal(t, "the leases", gw.Leases(), []string{address + " " + MacA})
		Reads(t, "the source outside", a.Reaches(TCP, "198.51.100.7:443").From.Addr(), "203.0.113.10")
	})
}

// Once there are classless routes, most clients ignore the router option.
func TestHostsKeepTheirDefaultRouteWhenARouteIsAdded(t *testing.T) {
	t.Parallel()
	for _, client := range []string{"dhclient", "dhcpcd", "networkd", "NetworkManager"} {
		t.Run(client, func(t *testing.T) {
			gw := Start(t)
			a := gw.Host(MacA)
			a.Boot(client)

			// The move makes the client build its routes anew, from the new options alone.
			gw.Apply(
				&pb.Dhcp{Routes: []*pb.Route{{Destination: "10.99.0.0/16", Via: "10.77.0.2"}}},
				&pb.Reservation{Name: "db", Mac: MacA, Ip: "10.77.0.20"},
			)
			a.MovesTo("10.77.0.20")
			Eventually(t, "the host has both routes", func() bool {
				routes := a.Run("ip", "route")
				return strings.Contains(routes, "10.99.0.0/16 via 10.77.0.2 ") && strings.Contains(routes, "default via 10.77.0.1 ")
			})
		})
	}
}

func TestUdhcpcHasADefaultRouteBesideClasslessRoutes(t *testing.T) {
	a := Start(t, &pb.Dhcp{Routes: []*pb.Route{{Destination: "10.99.0.0/16"}}}).Host(MacA)
	a.Boot("udhcpc")
	Eventually(t, "the host has a default route", func() bool { return strings.Contains(a.Run("ip", "route"), "default via 10.77.0.1 ") })
}
