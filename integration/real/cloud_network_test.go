package real

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// A cloud's private network is routed, and its hosts never hear the gateway's ARP:
//
//	gateway 10.77.0.2/32 ──[ LAN ]── 10.77.0.1 router 10.77.1.1 ──[ ]── A 10.77.1.20

const cloudRoutes = `
	link set lan0 up
	address add 10.77.0.2/32 dev lan0
	route add 10.77.0.1 dev lan0
	route add 10.77.0.0/16 via 10.77.0.1 metric 1024`

// inCloudNetwork is the network "app" with the gateway at an address. The cloud serves DHCP.
func inCloudNetwork(address string) *pb.Network {
	return &pb.Network{Subnet: "10.77.0.0/16", Address: address, Dhcp: &pb.Dhcp{Enabled: new(false)}}
}

func forwardTo(host string) *pb.Forward {
	return &pb.Forward{Name: "ssh", PublicPort: "2023", PrivateIp: host, PrivatePort: "22"}
}

func addCloudNetwork(gw *Gateway) (a *Host) {
	behind, err := gw.Lab.AddSwitch()
	Check(gw.T, err)
	router := gw.Host(MacC)
	Check(gw.T, behind.Plug(router.Namespace, "eth1", MAC("02:77:fe:00:00:01")))
	Check(gw.T, router.SetSysctl("net/ipv4/ip_forward", "1"))
	router.IP(`
		address add 10.77.0.1/24 dev eth0
		link set eth1 up
		address add 10.77.1.1/24 dev eth1
		route add default via 10.77.0.2`)
	a = gw.HostOn(behind, MacA).At("10.77.1.20")
	a.Serve("a", TCP, ":22")
	gw.Outside.Serve("peer", TCP, peerService)
	return a
}

func passesTraffic(gw *Gateway, a *Host, address string) {
	gw.T.Helper()
	Reads(gw.T, "the source that the peer sees", a.Reaches(TCP, peerService).From.Addr(), "203.0.113.10")
	Reads(gw.T, "where the forward leads", gw.Outside.Reaches(TCP, PublicSSH).To, address+":22")
	Reads(gw.T, "where a hairpin leads", a.Reaches(TCP, PublicSSH).To, address+":22")
}

func TestTheMainJobBehindTheCloudsRouter(t *testing.T) {
	gw := NewGateway(t)
	a := addCloudNetwork(gw)
	gw.IP(cloudRoutes)
	routes := gw.Run("ip", "route")
	gw.Start()

	// By default the gateway would take the subnet's first address, which is the router's.
	refusal := gw.Refuses(codes.FailedPrecondition, inCloudNetwork(""))
	Mentions(t, refusal.Message(), "networks[app].address", "10.77.0.0/16 via 10.77.0.1 dev lan0")

	gw.Apply(inCloudNetwork("10.77.0.2"), forwardTo("10.77.1.20"))
	gw.Converges()
	gw.StopsWarning()
	passesTraffic(gw, a, "10.77.1.20")
	Equal(t, "a name outside", a.Resolve(IP("10.77.0.2"), "example.org"), []string{lab.Peer.String()})
	Equal(t, "the obstacles", ReasonsOf(gw.Explain("tcp", "198.51.100.7", PublicSSH).GetObstacles()), nil)

	// It is the cloud that moves a host here, and the forward is told.
	a.IP("address flush dev eth0")
	a.At("10.77.1.21")
	gw.Update(Upserting(forwardTo("10.77.1.21")))
	passesTraffic(gw, a, "10.77.1.21")

	Equal(t, "the routes", gw.Run("ip", "route"), routes)
	gw.Stop()
	gw.CLI("cleanup", "--state-dir", gw.StateDir).Exits(0)
	Equal(t, "the routes after cleanup", gw.Run("ip", "route"), routes)
}

func TestTheAgentsRouteGoesOnceTheCloudHasSetUpItsOwn(t *testing.T) {
	gw := Start(t, inCloudNetwork("10.77.0.2"), forwardTo("10.77.1.20"))
	a := addCloudNetwork(gw)
	gw.IP(cloudRoutes)
	EventuallyEqual(t, "the addresses", func() (got, want []string) {
		return gw.AddressLines(), []string{"lan0 10.77.0.2/32", "wan0 203.0.113.10/24"}
	})
	passesTraffic(gw, a, "10.77.1.20")
}

func TestAFurtherAddressInACloudNetworkBringsNoRoute(t *testing.T) {
	gw := NewGateway(t)
	a := addCloudNetwork(gw)
	gw.IP(cloudRoutes)
	gw.Start()
	gw.Apply(inCloudNetwork("10.77.0.3"), forwardTo("10.77.1.20"))
	Equal(t, "the addresses", gw.AddressLines(), []string{"lan0 10.77.0.2/32", "lan0 10.77.0.3/32", "wan0 203.0.113.10/24"})
	passesTraffic(gw, a, "10.77.1.20")
}

func TestAPartOfTheCloudsRangeWithoutTheGatewayDrawsAWarning(t *testing.T) {
	gw := NewGateway(t)
	a := addCloudNetwork(gw)
	gw.IP(cloudRoutes)
	gw.Start()
	gw.Apply(&pb.Network{Subnet: "10.77.1.0/24", Address: "10.77.1.2", Dhcp: &pb.Dhcp{Pool: "10.77.1.100-10.77.1.199"}})
	Mentions(t, gw.WarnsOf("ROUTE_OVERRIDDEN"), "app", "10.77.0.0/16 via 10.77.0.1 dev lan0")

	gw.Apply(inCloudNetwork("10.77.0.2"), forwardTo("10.77.1.20"))
	gw.StopsWarning()
	passesTraffic(gw, a, "10.77.1.20")
}
