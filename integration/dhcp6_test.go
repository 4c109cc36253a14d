package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var otherServer = dhcpv6.WithServerID(&dhcpv6.DUIDEN{EnterpriseNumber: 32473, EnterpriseIdentifier: []byte{1}})

func TestOneMACWithThreeDUIDsGetsOneAddress(t *testing.T) {
	gw := start(t, masqueraded)
	a := gw.host(macA)
	for i, duid := range []dhcpv6.DUID{
		&dhcpv6.DUIDLLT{HWType: iana.HWTypeEthernet, Time: 1, LinkLayerAddr: hardware(macB)},
		&dhcpv6.DUIDEN{EnterpriseNumber: 43793, EnterpriseIdentifier: []byte("machine")},
		&dhcpv6.DUIDUUID{},
	} {
		iaid := [4]byte{7, byte(i)}
		reply := a.lease6("fd77::1:1", dhcpv6.WithClientID(duid), func(m dhcpv6.DHCPv6) { m.(*dhcpv6.Message).Options.OneIANA().IaId = iaid })
		reads(t, "the client id", reply.Options.ClientID(), duid.String())
		equal(t, "the IAID", reply.Options.OneIANA().IaId, iaid)
	}
	gw.host(macB).lease6("fd77::1:2") // with the last of those DUIDs
	equal(t, "the leases", gw.leases(), []string{"fd77::1:1 " + macA, "fd77::1:2 " + macB})
}

func TestADHCPv6LeaseIsConfirmedRenewedAndReleased(t *testing.T) {
	gw := start(t, masqueraded)
	a, b := gw.host(macA), gw.host(macB)
	a.hears6(message6(solicit), "ADVERTISE fd77::1:1")
	equal(t, "the leases after an offer", gw.leases(), nil)

	reply := a.hears6(message6(request, "fd77::1:1"), "REPLY fd77::1:1")
	ia := reply.Options.OneIANA()
	equal(t, "the timers", []time.Duration{ia.T1, ia.T2, ia.Options.OneAddress().ValidLifetime}, []time.Duration{5 * time.Second, 2 * time.Minute, time.Hour})
	reads(t, "the DNS servers", reply.Options.DNS(), "[fd77::1]")
	reads(t, "the search list", reply.Options.DomainSearchList(), "[priv]")

	a.hears6(message6(renew, "fd77::1:1"), "REPLY fd77::1:1")
	a.hears6(message6(rebind, "fd77::1:1"), "REPLY fd77::1:1")
	a.hears6(message6(confirm, "fd77::1:1"), "REPLY Success")
	a.hears6(message6(confirm, "fd78::1:1"), "REPLY NotOnLink")
	b.hears6(message6(confirm, "fd77::1:1"), "REPLY NotOnLink")

	b.hears6(message6(release, "fd77::1:1"), "REPLY Success")
	equal(t, "the leases after a stranger's release", gw.leases(), []string{"fd77::1:1 " + macA})
	a.hears6(message6(release, "fd77::1:1"), "REPLY Success")
	equal(t, "the leases after its own", gw.leases(), nil)
}

func TestDHCPv6RapidCommitSkipsTheAdvertise(t *testing.T) {
	gw := start(t, masqueraded)
	reply := gw.host(macA).hears6(with6(message6(solicit), dhcpv6.WithRapidCommit), "REPLY fd77::1:1")
	equal(t, "the reply's rapid commit", reply.GetOneOption(dhcpv6.OptionRapidCommit) != nil, true)
	equal(t, "the leases", gw.leases(), []string{"fd77::1:1 " + macA})
}

func TestAnInformationRequestGetsOptionsAndNoLease(t *testing.T) {
	gw := start(t, masqueraded, &pb.Dhcp{DnsServers: []string{"10.77.0.53", "fd77::53"}, DnsSearch: []string{"a.example", "b.example"}})
	reply := gw.host(macA).hears6(message6(informAbout), "REPLY")
	reads(t, "the DNS servers", reply.Options.DNS(), "[fd77::53]")
	reads(t, "the search list", reply.Options.DomainSearchList(), "[a.example b.example]")
	equal(t, "the leases", gw.leases(), nil)
}

func TestAHostGetsNoSecondAddressAndNoPrefix(t *testing.T) {
	greedy := message6(request)
	greedy.AddOption(&dhcpv6.OptIANA{IaId: [4]byte{2}})
	greedy.AddOption(&dhcpv6.OptIAPD{IaId: [4]byte{3}})
	reply := start(t, masqueraded).host(macA).hears6(greedy, "REPLY fd77::1:1 NoAddrsAvail")
	equal(t, "the delegation", reply.Options.OneIAPD().Options.Status().StatusCode, iana.StatusNoPrefixAvail)
}

func TestDHCPv6MessagesThatAreNotForTheGatewayGetNoReply(t *testing.T) {
	gw := start(t, masqueraded, &pb.Dhcp{Dynamic: new(false)}, reserved6("db", macA, "fd77::20"))
	a, stranger := gw.host(macA), gw.host(macB)
	anonymous := message6(solicit)
	anonymous.Options.Del(dhcpv6.OptionClientID)
	relayed, err := dhcpv6.EncapsulateRelay(message6(solicit), dhcpv6.MessageTypeRelayForward, ip("fd77::2").AsSlice(), ip("fe80::2").AsSlice())
	check(t, err)
	offer := a.hears6(message6(solicit), "ADVERTISE fd77::20")

	stranger.send6(message6(solicit))
	stranger.send6(message6(rebind, "fd77::1:9"))
	for _, m := range []dhcpv6.DHCPv6{
		anonymous, relayed, message6(confirm), message6(dhcpv6.MessageTypeReply),
		with6(message6(solicit), dhcpv6.WithServerID(serverDUID)),
		with6(message6(renew, "fd77::20"), otherServer), with6(message6(request, "fd77::20"), otherServer),
	} {
		a.send6(m)
	}
	grant := a.hears6(message6(request, "fd77::20"), "REPLY fd77::20")
	equal(t, "the count of other replies", len(slices.DeleteFunc(a.heard6(), func(m *dhcpv6.Message) bool {
		return m.TransactionID == offer.TransactionID || m.TransactionID == grant.TransactionID
	})), 0)
	equal(t, "the count of replies to a host without a reservation", len(stranger.heard6()), 0)
}

func TestOneReplyEndsTheOldIPv6AddressAndGivesTheNew(t *testing.T) {
	gw := start(t, masqueraded)
	a := gw.host(macA)
	a.lease6("fd77::1:1")

	gw.apply(masqueraded, reserved6("db", macA, "fd77::20"))
	db := gw.dbShows("AWAITING_RENEWAL")
	equal(t, "the move", []string{db.GetCurrentIpv6(), db.GetEffectiveIpv6()}, []string{"fd77::1:1", "fd77::20"})
	a.hears6(message6(renew, "fd77::1:1"), "REPLY -fd77::1:1 fd77::20")
	a.hears6(message6(rebind, "fd77::1:1"), "REPLY -fd77::1:1 fd77::20") // as if the first were lost
	reads(t, "the current address", gw.converges().GetReservations()[0].GetCurrentIpv6(), "fd77::20")
}

func TestAReservationIsPendingWhileEitherFamilyMoves(t *testing.T) {
	gw := start(t, masqueraded)
	a := gw.host(macA).script()
	first := a.lease().Address()
	a.lease6("fd77::1:1")

	db := &pb.Reservation{Name: "db", Mac: macA, Ip: "10.77.0.20", Ipv6: "fd77::20"}
	gw.apply(masqueraded, db)
	a.hears6(message6(renew, "fd77::1:1"), "REPLY -fd77::1:1 fd77::20")
	mentions(t, gw.dbShows("AWAITING_RENEWAL").GetMessage(), first.String())

	db.Ipv6 = "fd77::21"
	gw.apply(masqueraded, db)
	a.take(ip("10.77.0.20"))
	mentions(t, gw.dbShows("AWAITING_RENEWAL").GetMessage(), "fd77::20")
	a.hears6(message6(renew, "fd77::20"), "REPLY -fd77::20 fd77::21")
	gw.converges()
}

func TestAnIPv6PinOutlastsTheLeaseAndARestart(t *testing.T) {
	gw := start(t, masqueraded)
	a := gw.host(macA)
	a.lease6("fd77::1:1")
	gw.apply(masqueraded, reserved6("db", macA, ""), reserved6("off", macC, ""))
	a.hears6(message6(release, "fd77::1:1"), "REPLY Success")

	gw.stop()
	gw.start()
	reads(t, "the pin of a host that is off", gw.converges().GetReservations()[1].GetEffectiveIpv6(), "fd77::1:ffff")
	gw.host(macB).hears6(message6(solicit, "fd77::1:1"), "ADVERTISE fd77::1:2")
	a.lease6("fd77::1:1")
}

func TestIPv6AddressesInUseOrDeclinedAreSkipped(t *testing.T) {
	gw := start(t, masqueraded)
	gw.host(macB).at("fd77::1:1").lookUp(udp, ip("fd77::1"), "priv", dns.TypeA) // by now it answers for its address
	a := gw.host(macA)
	a.lease6("fd77::1:2")
	a.hears6(message6(decline, "fd77::1:2"), "REPLY Success")
	a.lease6("fd77::1:3")

	var conflicts []string
	for _, c := range gw.status().GetNetworks()[0].GetIpv6Pool().GetConflicts() {
		conflicts = append(conflicts, c.GetIp())
	}
	equal(t, "the conflicts", conflicts, []string{"fd77::1:1", "fd77::1:2"})
}

func TestAReservedIPv6AddressWaitsForItsHolderToFallSilent(t *testing.T) {
	gw := start6(t, masqueraded)
	a, b, x := gw.host(macA), gw.host(macB), gw.outside
	b.lease6("fd77::1:1")
	b.at("fd77::1:1")
	gw.apply(masqueraded, reserved6("db", macA, "fd77::1:1"),
		&pb.Forward{Name: "db", PublicIp: "2001:db8::10", PublicPort: "2023", Reservation: "db"},
		&pb.Forward{Name: "control", PublicIp: "2001:db8::10", PublicPort: "9", PrivateIp: "fd77::30"})
	reads(t, "the forward's reason", gw.status().GetForwards()[0].GetReason(), "TARGET_HELD")
	forbidden := x.send(tcp, "[2001:db8::10]:2023")
	b.at("fd77::30").receivesOnly(x.send(udp, "[2001:db8::10]:9"), forbidden)

	a.lease6("fd77::1:2")
	reads(t, "the blocker", gw.dbShows("ADDRESS_HELD").GetBlockedBy(), macB)
	b.forget()
	b.sees("its answer to a probe", func(f lab.Frame) bool { return isICMPv6(f, 136) && f.From.Addr() == ip("fd77::1:1") })
	a.hears6(message6(renew, "fd77::1:2"), "REPLY fd77::1:2")

	b.run("ip", "address", "delete", "fd77::1:1/64", "dev", "eth0")
	gw.logs("reclaimed", "fd77::1:1")
	a.hears6(message6(renew, "fd77::1:2"), "REPLY -fd77::1:2 fd77::1:1")
}

func TestNamesResolveToIPv6AddressesOverEitherFamily(t *testing.T) {
	gw := start6(t, routed, &pb.Reservation{Name: "db", Mac: macB, Ip: "10.77.0.20", Ipv6: "2001:db8:77::20"})
	a := gw.host(macA).at("10.77.0.30").at("2001:db8:77::30")
	gw.host(macC).lease6("2001:db8:77::1:1", dhcpv6.WithFQDN(0, "Build_Box.example"))

	for _, server := range []string{"10.77.0.1", "2001:db8:77::1"} {
		for _, protocol := range []lab.Protocol{udp, tcp} {
			over := fmt.Sprint(" from ", server, " over ", protocol)
			for name, address := range map[string]string{"db.priv.": "2001:db8:77::20", "build-box.priv.": "2001:db8:77::1:1"} {
				reverse, _ := dns.ReverseAddr(address)
				equal(t, "AAAA"+over, a.lookUp(protocol, ip(server), name, dns.TypeAAAA), []string{address})
				equal(t, "PTR"+over, a.lookUp(protocol, ip(server), reverse, dns.TypePTR), []string{name})
			}
			equal(t, "A"+over, a.lookUp(protocol, ip(server), "db.priv", dns.TypeA), []string{"10.77.0.20"})
			equal(t, "a forwarded name"+over, a.lookUp(protocol, ip(server), "example.com", dns.TypeA), []string{"198.51.100.7"})
		}
	}

	// A routed prefix makes the resolver's address reachable from outside.
	query, err := new(dns.Msg).SetQuestion("db.priv.", dns.TypeAAAA).Pack()
	check(t, err)
	flow := gw.outside.udpFlow("[2001:db8:ffff::7]:4000", "[2001:db8:77::1]:53").packet
	flow.Payload = query
	check(t, gw.outside.Send(flow))
	gw.outside.sees("a refusal of the port", func(f lab.Frame) bool { return isICMPv6(f, 1) })
	gw.outside.neverSaw("an answer", func(f lab.Frame) bool { return f.To.Port() == 4000 }, a.send(udp, "[2001:db8:ffff::7]:9"))
}
