package integration

import (
	"net/netip"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestANeighbourOnTheUplinkCannotRouteToAHost(t *testing.T) {
	gw := start(t, sshToA)
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	x.run("ip", "route", "add", "10.77.0.0/24", "via", "203.0.113.10")

	forwardedPort, otherPort := x.send(tcp, "10.77.0.20:22"), x.send(udp, "10.77.0.20:9")
	a.receivesOnly(x.send(tcp, "203.0.113.10:2023"), forwardedPort, otherPort)
}

func TestAForgedSourceDoesNotPass(t *testing.T) {
	gw := start(t, sshToA)
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside

	private, public := a.sendFrom("10.99.0.5", udp, "198.51.100.7:9"), a.sendFrom("203.0.113.77", udp, "198.51.100.7:9")
	x.receivesOnly(a.send(udp, "198.51.100.7:9"), private, public)

	insider := x.sendFrom("10.77.0.21", udp, "203.0.113.10:2023")
	a.receivesOnly(x.send(udp, "203.0.113.10:2023"), insider)
}

// unnamedHost adds a host behind a link that the operating system configures
// and the spec does not name.
func (gw *gateway) unnamedHost(link, linkMAC, address string) *host {
	gw.t.Helper()
	h := gw.hostOn(gw.addLink(link, linkMAC), macC).at(address)
	router := netip.PrefixFrom(ip(address), 24).Masked().Addr().Next()
	check(gw.t, gw.lab.Gateway.SetUp(link))
	check(gw.t, gw.lab.Gateway.AddAddress(link, netip.PrefixFrom(router, 24)))
	return h
}

func TestLinksOutsideTheSpecAreKeptApartFromItsNetworks(t *testing.T) {
	gw := start(t, sshToA)
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	one := gw.unnamedHost("other1", "02:77:ff:00:01:01", "10.88.1.5")
	two := gw.unnamedHost("other2", "02:77:ff:00:01:02", "10.88.2.5")
	x.run("ip", "route", "add", "10.88.0.0/16", "via", "203.0.113.10")

	inward := one.send(udp, "10.77.0.20:9")
	a.receivesOnly(x.send(udp, "203.0.113.10:2023"), inward)

	// Traffic between two such links is none of the agent's business.
	fromNetwork, fromUplink := a.send(udp, "10.88.1.5:9"), x.send(udp, "10.88.1.5:9")
	one.receivesOnly(two.send(udp, "10.88.1.5:9"), fromNetwork, fromUplink)
}

func TestNetworksAreKeptApart(t *testing.T) {
	gw := start(t, sshToA, &pb.Network{Name: "other", Interface: "lan1", Subnet: "10.78.0.0/24"})
	a, b := gw.host(macA).at("10.77.0.20"), gw.hostOn(gw.addLink("lan1", "02:77:ff:00:00:02"), macB).at("10.78.0.20")
	gw.converges()

	direct := b.send(tcp, "10.77.0.20:22")
	a.receivesOnly(b.send(tcp, "203.0.113.10:2023"), direct)
}

// A cloud's metadata service lives in this range, and trusts the gateway.
func TestHostsCannotReachLinkLocalAddressesBeyondTheUplink(t *testing.T) {
	gw := start(t)
	a, x := gw.host(macA).at("10.77.0.20"), gw.outside
	check(t, x.AddAddress("lo", netip.MustParsePrefix("169.254.77.1/32")))
	x.serve("X", tcp, "169.254.77.1:80")

	linkLocal := a.send(tcp, "169.254.77.1:80")
	x.receivesOnly(a.send(tcp, "198.51.100.7:80"), linkLocal)

	answer, err := gw.lab.Gateway.Call(patiently(t), "tcp", "169.254.77.1:80")
	check(t, err)
	reads(t, "the caller when the gateway itself asks", answer.From.Addr(), lab.Public.String())
}
