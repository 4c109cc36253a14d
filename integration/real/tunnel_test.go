package real

import (
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
)

func TestATunnelsUsersGetNATForwardsAndDNS(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]string{
		"with a subnet, as wg-quick sets it up": "address add 10.99.0.1/24 dev tun0",
		"point to point, as OpenVPN can":        "address add 10.99.0.1 peer 10.99.0.254 dev tun0\nroute add 10.99.0.0/24 via 10.99.0.254",
		"with no address":                       "",
	} {
		t.Run(name, func(t *testing.T) {
			gw := NewGateway(t)
			user := gw.AddTunnel()
			gw.IP("link set tun0 up\n" + setUp)
			gw.Start()
			gw.Apply(FromYAML(InManual(t, "machines.md", "## A tunnel's users", "yaml")))
			gw.Converges()
			gw.StopsWarning()
			a := gw.Host(MacA).At("10.77.0.20")
			a.Serve("a", TCP, ":22")
			user.Serve("laptop", TCP, ":443")
			gw.Outside.Serve("peer", TCP, peerService)

			Reads(t, "the source that the peer sees", user.Reaches(TCP, peerService).From.Addr(), "203.0.113.10")
			Reads(t, "who answers the forward", gw.Outside.Reaches(TCP, "203.0.113.10:8443").Name, "laptop")
			Equal(t, "a name outside", user.Resolve(IP("10.99.0.1"), "example.org"), []string{lab.Peer.String()})
			Reads(t, "the source that a host sees", user.Reaches(TCP, "10.77.0.20:22").From.Addr(), "10.99.0.2")
			Equal(t, "the obstacles", ReasonsOf(gw.Explain("tcp", "198.51.100.7", "203.0.113.10:8443").GetObstacles()), nil)
		})
	}
}
