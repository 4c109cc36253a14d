package guests

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/mdlayher/arp"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// addSecondCard plugs a host in once more. Linux answers for all of its addresses on both.
func addSecondCard(gw *Gateway, h *Host) {
	Check(gw.T, gw.Lab.LAN.Plug(h.Namespace, "eth1", MAC(MacC)))
	Check(gw.T, h.SetSysctl("net/ipv4/conf/all/rp_filter", "0"))
	Check(gw.T, h.SetSysctl("net/ipv4/conf/eth1/rp_filter", "0"))
	h.IP("link set eth1 up")
}

// settled returns the status once the agent has looked into all that it has overheard so far.
// A newcomer's probe takes as long as each step of that, and begins later.
func settled(gw *Gateway) *pb.Status {
	newcomer := gw.Host("02:77:00:00:00:0e").Script()
	for n := range 3 {
		newcomer.Offered(lab.Discover().With(lab.Requested(netip.AddrFrom4([4]byte{10, 77, 0, 190 + byte(n)}))))
	}
	return gw.Status()
}

func isUndisturbed(gw *Gateway) {
	gw.T.Helper()
	s := settled(gw)
	Equal(gw.T, "the warnings", ReasonsOf(s.GetWarnings()), nil)
	Equal(gw.T, "converged", s.GetConverged(), true)
	Equal(gw.T, "the conflicts", s.GetNetworks()[0].GetPool().GetConflicts(), nil)
	Omits(gw.T, gw.Agent.Output(), "TARGET_HELD", "without a lease")
}

func TestASecondCardIsNoConflict(t *testing.T) {
	gw := Start(t, db, SSHToDB)
	a := gw.Host(MacA).At(dbIP.String())
	addSecondCard(gw, a)
	a.Serve("A", TCP, ":22")
	Reads(t, "the forward's target", gw.Outside.Reaches(TCP, PublicSSH).Name, "A")
	Reads(t, "its lease", a.Script().Acked(lab.Renew(dbIP, GatewayIP)).Address(), dbIP.String())
	isUndisturbed(gw)
	Reads(t, "the forward's target afterwards", gw.Outside.Call(TCP, PublicSSH).Name, "A")
}

func TestTwoCardsWithALeaseEachAreNoImpostors(t *testing.T) {
	gw := Start(t, db, SSHToDB)
	a := gw.Host(MacA)
	a.Script().Lease()
	other := a.Script().Lease(func(m *dhcpv4.DHCPv4) { m.ClientHWAddr = MAC(MacC) }).Address()
	a.At(dbIP.String()).Serve("A", TCP, ":22")
	addSecondCard(gw, a)
	// Its replies leave by the second card, which then asks for the gateway from the first card's address.
	a.IP("address add " + other.String() + "/24 dev eth1\nroute replace default via 10.77.0.1 dev eth1")
	Reads(t, "the forward's target", gw.Outside.Reaches(TCP, PublicSSH).Name, "A")
	isUndisturbed(gw)
}

func TestADuplicateAddressProbeIsNoClaim(t *testing.T) {
	gw := Start(t, db, SSHToDB)
	guest := gw.Guest(MacB)
	ask := func() error {
		guest.SendARP(arp.OperationRequest, netip.IPv4Unspecified(), dbIP)
		return nil
	}
	a := gw.Host(MacA)
	stop := a.Repeat(20*time.Millisecond, ask)
	Reads(t, "A's address", a.Script().Lease().Address(), dbIP.String())
	isUndisturbed(gw)
	stop()
}

func TestSecondaryAndFloatingAddressesAreLeftAlone(t *testing.T) {
	floating := &pb.Forward{Name: "floating", PublicPort: "80", PrivateIp: "10.77.0.30"}
	gw := Start(t, db, SSHToDB, floating)
	a, b, x := gw.Host(MacA), gw.Host(MacB), gw.Outside
	a.Script().Lease()
	a.At(dbIP.String())
	b.At(b.Script().Lease().Address().String())
	for _, holder := range []*Host{a, b, a} {
		holder.IP("address add 10.77.0.30/24 dev eth0\nneighbour flush dev eth0")
		x.Receives(holder.SendFrom("10.77.0.30", UDP, "198.51.100.7:9"))
		tap, err := holder.Tap()
		Check(t, err)
		Check(t, tap.WriteARP(MAC("ff:ff:ff:ff:ff:ff"), arp.OperationRequest, IP("10.77.0.30"), IP("10.77.0.30")))
		Check(t, tap.Close())
		holder.Receives(x.Send(UDP, "203.0.113.10:80"))
		holder.IP("address delete 10.77.0.30/24 dev eth0")
	}
	isUndisturbed(gw)
}

func TestAGuestThatClaimsAnothersAddressIsNamed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		claim func(*Guest)
		says  []string
	}{
		"by a forged reply":   {func(g *Guest) { g.SendARP(arp.OperationReply, dbIP, GatewayIP) }, []string{"10.77.0.20", MacA}},
		"by a request":        {func(g *Guest) { g.SendARP(arp.OperationRequest, dbIP, GatewayIP) }, []string{"10.77.0.20", MacA}},
		"the gateway's":       {func(g *Guest) { g.SendARP(arp.OperationRequest, GatewayIP, GatewayIP) }, []string{"10.77.0.1", "the gateway"}},
		"by an advertisement": {func(g *Guest) { g.Send(advertisement("fd77::20")) }, []string{"fd77::20", MacA}},
		"the IPv6 router's":   {func(g *Guest) { g.Send(advertisement("fe80::1")) }, []string{"fe80::1", "the gateway"}},
	} {
		t.Run(name, func(t *testing.T) {
			gw := Start6(t, Masqueraded, &pb.Reservation{Name: "db", Mac: MacA, Ip: dbIP.String(), Ipv6: "fd77::20"}, SSHToDB)
			a := gw.Host(MacA)
			a.Script().Lease()
			a.Lease6("fd77::20")
			a.At(dbIP.String()).At("fd77::20")

			c.claim(gw.Guest(MacB))
			Mentions(t, gw.WarnsOf("ADDRESS_CLAIMED"), append(c.says, MacB)...)
			Equal(t, "the leases", gw.Leases(), []string{"10.77.0.20 " + MacA, "fd77::20 " + MacA})
			Equal(t, "converged", gw.Status().GetConverged(), true)
		})
	}
}

func advertisement(target string) lab.Packet {
	const overrides = 0x20
	return lab.Packet{
		Protocol: lab.ICMPv6, From: netip.MustParseAddrPort("[fe80::b]:0"), To: netip.MustParseAddrPort("[ff02::1]:0"),
		Payload: slices.Concat([]byte{136, 4: overrides, 7: 0}, IP(target).AsSlice()),
	}
}

func TestAHostWithALeaseFromAnEarlierServerIsPendingUntilItAsks(t *testing.T) {
	gw := Start(t)
	a := gw.Host(MacA).At("10.77.0.50")
	a.Serve("A", TCP, ":22")
	gw.Outside.Receives(a.ControlOutward())

	pinned := gw.Apply(Reserved("db", MacA, ""), SSHToDB).GetStatus()
	Reads(t, "the pin", pinned.GetReservations()[0].GetEffectiveIp(), "10.77.0.50")
	Reads(t, "the forward's target", gw.Outside.Call(TCP, PublicSSH).Name, "A")
	isUndisturbed(gw)

	moved := gw.Apply(db, SSHToDB).GetStatus()
	Equal(t, "converged, in the write's reply", moved.GetConverged(), false)
	Mentions(t, gw.DBShows("HOST_ELSEWHERE").GetMessage(), "10.77.0.50", "restart its DHCP client")
	gw.Stop()
	a.Receives(gw.Outside.Answering(gw.Outside.Receives(a.ControlOutward())).Send()) // the kernel now knows where it is
	gw.Start()
	Reads(t, "the reason in the first status after a restart", gw.Status().GetReservations()[0].GetReason(), "HOST_ELSEWHERE")

	a.IP("address flush dev eth0")
	Reads(t, "its address once it asks", a.Boot("dhclient"), dbIP.String())
	gw.Converges()
}

func TestTheFirstSpecPinsAHostWhereTheMachineHasSeenIt(t *testing.T) {
	gw := NewGateway(t)
	gw.IP("link set lan0 up\naddress add 10.77.0.1/24 dev lan0")
	Serve(t, gw.Lab.Gateway, "earlier server", TCP, ":80")
	gw.Host(MacA).At("10.77.0.50").Reaches(TCP, "10.77.0.1:80")
	gw.Start()
	Reads(t, "the pin", gw.Apply(Reserved("db", MacA, "")).GetStatus().GetReservations()[0].GetEffectiveIp(), "10.77.0.50")
}
