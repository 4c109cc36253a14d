package integration

import (
	"net/netip"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// oneAddress is a pool in which the second host shows whether the first let go.
var oneAddress = &pb.Dhcp{Pool: "10.77.0.100-10.77.0.100"}

func TestALeaseIsExtendedByEveryKindOfRequest(t *testing.T) {
	gw := start(t)
	a := gw.host(macA).script()
	address := a.lease().Address()
	if address.Less(ip("10.77.0.100")) || ip("10.77.0.199").Less(address) {
		t.Errorf("leased %s, which is outside the pool", address)
	}

	reads(t, "the renewed address", a.acked(lab.Renew(address, gatewayIP)).Address(), address.String())
	reads(t, "the rebound address", a.acked(lab.Rebind(address)).Address(), address.String())
	reads(t, "the address after a reboot", a.acked(lab.Reboot(address)).Address(), address.String())
	reads(t, "the rediscovered address", a.lease().Address(), address.String())
	equal(t, "the leases", gw.leases(), []string{address.String() + " " + macA})
}

func TestRepliesGoWhereTheClientListens(t *testing.T) {
	gw := start(t)
	a := gw.host(macA).script()

	offer := a.offered(lab.Discover().With(dhcpv4.WithBroadcast(true)))
	reads(t, "the MAC of a reply to the broadcast flag", offer.Frame.ToMAC, "ff:ff:ff:ff:ff:ff")
	reads(t, "its address", offer.Frame.To, "255.255.255.255:68")

	ack := a.acked(lab.Select(offer))
	reads(t, "the MAC of a reply without the flag", ack.Frame.ToMAC, macA)
	reads(t, "its source", ack.Frame.From, "10.77.0.1:67")

	renewal := a.acked(lab.Renew(ack.Address(), gatewayIP))
	reads(t, "the address of a reply to a renewal", renewal.Frame.To, ack.Address().String()+":68")
}

func TestAWrongAddressIsRefused(t *testing.T) {
	gw := start(t, &pb.Reservation{Name: "db", Mac: macC, Ip: "10.77.0.20"})
	a, b := gw.host(macA).script(), gw.host(macB).script()
	taken := a.lease().Address()

	b.nakked(lab.Reboot(ip("192.168.1.50")))
	b.nakked(lab.Reboot(taken))
	b.nakked(lab.Renew(taken, gatewayIP))
	b.nakked(lab.Rebind(ip("10.77.0.20")))
	equal(t, "the leases", gw.leases(), []string{taken.String() + " " + macA})
}

func TestAnUnknownHostKeepsAFreeAddress(t *testing.T) {
	gw := start(t)
	gw.host(macA).script().acked(lab.Renew(ip("10.77.0.120"), gatewayIP))
	gw.host(macB).script().acked(lab.Rebind(ip("10.77.0.121")))
	gw.host(macC).script().acked(lab.Reboot(ip("10.77.0.122")))
	equal(t, "the leases", gw.leases(), []string{"10.77.0.120 " + macA, "10.77.0.121 " + macB, "10.77.0.122 " + macC})
}

func TestChoosingAnotherServerFreesTheOffer(t *testing.T) {
	gw := start(t, oneAddress)
	a, b := gw.host(macA).script(), gw.host(macB).script()
	offer := a.offered(lab.Discover())

	a.ignored(lab.Reboot(offer.Address()).With(lab.ServerID(ip("10.77.0.254"))))
	reads(t, "the next host's address", b.lease().Address(), "10.77.0.100")
	mentions(t, gw.warnsOf("FOREIGN_DHCP_SERVER"), "10.77.0.254")
}

func TestAReleasedAddressGoesToTheNextHost(t *testing.T) {
	gw := start(t, oneAddress)
	a, b := gw.host(macA).script(), gw.host(macB).script()
	address := a.lease().Address()

	b.ignored(lab.Release(address, gatewayIP))
	a.acked(lab.Inform(address))
	equal(t, "the leases after another host's release", gw.leases(), []string{"10.77.0.100 " + macA})

	a.ignored(lab.Release(address, gatewayIP))
	b.take(address)
	equal(t, "the leases", gw.leases(), []string{"10.77.0.100 " + macB})
}

func TestAnExpiredAddressGoesToTheNextHost(t *testing.T) {
	gw := start(t, oneAddress, &pb.Dhcp{LeaseTime: "10s"})
	a, b := gw.host(macA).script(), gw.host(macB).script()
	address := a.lease().Address()

	eventually(t, "the lease expires", func() bool { return len(gw.leases()) == 0 })
	b.take(address)
	a.nakked(lab.Rebind(address))
}

func TestAFullPoolOffersNothing(t *testing.T) {
	gw := start(t, oneAddress, &pb.Reservation{Name: "db", Mac: macC, Ip: "10.77.0.20"})
	gw.host(macA).script().lease()

	gw.host(macB).script().ignored(lab.Discover())
	reads(t, "a reserved host's address", gw.host(macC).script().lease().Address(), "10.77.0.20")
	gw.awaitStatus("the pool shows as full", func(s *pb.Status) bool {
		pool := s.GetNetworks()[0].GetPool()
		return pool.GetSize() == 1 && pool.GetUsed() == 1
	})
	mentions(t, gw.warnsOf("POOL_EXHAUSTED"), "app")
}

func TestADeclinedAddressIsSetAside(t *testing.T) {
	gw := start(t)
	a, b := gw.host(macA).script(), gw.host(macB).script()
	declined := a.lease().Address()

	a.ignored(lab.Decline(declined, gatewayIP))
	for _, h := range []*script{a, b} {
		if h.offered(lab.Discover().With(lab.Requested(declined))).Address() == declined {
			t.Errorf("%s was offered the declined %s", h.MAC, declined)
		}
	}
	conflicts := func(s *pb.Status) []*pb.AddressConflict { return s.GetNetworks()[0].GetPool().GetConflicts() }
	conflict := conflicts(gw.awaitStatus("a conflict shows", func(s *pb.Status) bool { return len(conflicts(s)) > 0 }))[0]
	reads(t, "the conflict", []string{conflict.GetIp(), conflict.GetReason()}, "["+declined.String()+" DECLINED]")
}

func TestInformGetsOptionsAndNoLease(t *testing.T) {
	gw := start(t)
	ack := gw.host(macA).at("10.77.0.50").script().acked(lab.Inform(ip("10.77.0.50")))

	reads(t, "the destination", ack.Frame.To, "10.77.0.50:68")
	reads(t, "the routers", ack.Router(), "[10.77.0.1]")
	reads(t, "the address", ack.Address(), "0.0.0.0")
	equal(t, "whether there is a lease time", ack.Options.Has(dhcpv4.OptionIPAddressLeaseTime), false)
	equal(t, "the leases", gw.leases(), nil)
}

func TestRelayedRequestsAreAnsweredThroughTheRelay(t *testing.T) {
	gw := start(t)
	relay := gw.host(macC).at("10.77.0.2").script()
	circuit := dhcpv4.OptRelayAgentInfo(dhcpv4.OptGeneric(dhcpv4.AgentCircuitIDSubOption, []byte("port 7")))
	relayed := []dhcpv4.Modifier{dhcpv4.WithRelay(ip("10.77.0.2").AsSlice()), dhcpv4.WithHwAddr(hardware(macA)), dhcpv4.WithOption(circuit)}

	ack := relay.lease(relayed...)
	reads(t, "the destination", ack.Frame.To, "10.77.0.2:67")
	reads(t, "giaddr", ack.GatewayIPAddr, "10.77.0.2")
	equal(t, "the relay's option", ack.Options.Get(circuit.Code), circuit.Value.ToBytes())
	equal(t, "the leases", gw.leases(), []string{ack.Address().String() + " " + macA})

	// RFC 2131, 4.3.2: the flag makes the relay broadcast the NAK.
	nak := relay.exchange(lab.Reboot(ip("192.168.1.50")).With(relayed...), dhcpv4.MessageTypeNak)
	equal(t, "the NAK's broadcast flag", nak.IsBroadcast(), true)
}

func TestAHostIsItsMACWhateverItsClientID(t *testing.T) {
	gw := start(t)
	clientID := func(id string) dhcpv4.Modifier { return dhcpv4.WithOption(dhcpv4.OptClientIdentifier([]byte(id))) }
	macID, duid := clientID("\x01"+string(hardware(macA))), clientID("\xff\x00\x00\x00\x01\x00\x04sixteen byte id.")

	a := gw.host(macA).script()
	address := a.lease().Address().String()
	reads(t, "the address with a MAC id", a.lease(macID).Address(), address)
	reads(t, "the address with a DUID", a.lease(duid).Address(), address)
	equal(t, "the leases", gw.leases(), []string{address + " " + macA})

	// Clones of one image send the same id.
	addresses := map[netip.Addr]bool{ip(address): true}
	addresses[gw.host(macB).script().lease(duid).Address()] = true
	addresses[gw.host(macC).script().lease(duid).Address()] = true
	equal(t, "the number of different addresses", len(addresses), 3)
}

func TestWithoutDynamicOnlyReservedHostsAreServed(t *testing.T) {
	gw := start(t, &pb.Dhcp{Dynamic: new(false)}, &pb.Reservation{Name: "db", Mac: macA, Ip: "10.77.0.20"})
	gw.host(macB).script().ignored(lab.Discover())
	reads(t, "the reserved host's address", gw.host(macA).script().lease().Address(), "10.77.0.20")
}

func TestDHCPAnswersOnlyWhereItIsEnabled(t *testing.T) {
	gw := start(t, &pb.Network{Name: "quiet", Interface: "lan1", Subnet: "10.78.0.0/24", Dhcp: &pb.Dhcp{Enabled: new(false)}})
	quiet := gw.hostOn(gw.addLink("lan1", "02:77:ff:00:00:02"), macB)
	gw.converges()

	quiet.script().ignored(lab.Discover())
	gw.outside.script().ignored(lab.Discover())
	address := gw.host(macA).script().lease().Address()
	equal(t, "the leases", gw.leases(), []string{address.String() + " " + macA})
}

func TestMalformedPacketsDoNotStopTheServer(t *testing.T) {
	gw := start(t)
	tap, err := gw.host(macB).Tap()
	check(t, err)
	defer tap.Close()

	whole := lab.Discover().With(dhcpv4.WithHwAddr(hardware(macB))).ToBytes()
	for length := 0; length < len(whole); length += 7 {
		check(t, tap.Write(hardware("ff:ff:ff:ff:ff:ff"), lab.Packet{
			Protocol: udp, Payload: whole[:length],
			From: netip.MustParseAddrPort("0.0.0.0:68"), To: netip.MustParseAddrPort("255.255.255.255:67"),
		}))
	}
	address := gw.host(macA).script().lease().Address()
	equal(t, "the leases", gw.leases(), []string{address.String() + " " + macA})
}
