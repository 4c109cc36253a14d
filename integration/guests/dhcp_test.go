package guests

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var (
	db      = Reserved("db", MacA, "10.77.0.20")
	dbIP    = IP("10.77.0.20")
	asA     = dhcpv4.WithHwAddr(MAC(MacA))
	noRelay = &pb.Dhcp{Relays: []string{"none"}}
)

func relayedBy(relay netip.Addr) dhcpv4.Modifier { return dhcpv4.WithGatewayIP(relay.AsSlice()) }

// takeover is how a guest would get A's lease: it has the address quarantined, and asks for another in A's name.
func takeover(guest *Script, how ...dhcpv4.Modifier) {
	guest.T.Helper()
	spare := IP("10.77.0.150")
	for _, m := range []lab.Message{
		lab.Decline(dbIP, GatewayIP), lab.Release(dbIP, GatewayIP), lab.Discover(), lab.Reboot(spare).With(lab.ServerID(GatewayIP)), lab.Rebind(dbIP),
	} {
		guest.Ignored(m.With(asA).With(how...))
	}
	guest.Lease() // its own, after the others have been read
}

func TestAGuestCannotSpeakForAHostThatHasBeenHeard(t *testing.T) {
	gw := Start(t, db, SSHToDB)
	a, b := gw.Host(MacA).Script(), gw.Host(MacB).Script()
	a.Lease()
	a.At(dbIP.String()).Serve("A", TCP, ":22")
	session, _ := gw.Outside.Connect(TCP, PublicSSH)
	isUnharmed := func() {
		t.Helper()
		Echoes(t, session, 100)
		Equal(t, "the leases", gw.Leases(), []string{"10.77.0.20 " + MacA, "10.77.0.100 " + MacB})
		Reads(t, "the forward's target", gw.Outside.Call(TCP, PublicSSH).Name, "A")
		Mentions(t, gw.WarnsOf("DHCP_RELAY_REFUSED"), MacB)
	}

	takeover(b)
	takeover(b, relayedBy(IP("10.77.0.100")))
	isUnharmed()

	gw.Agent.Kill()
	gw.Start()
	takeover(b)
	isUnharmed()

	// A reserved host stays protected while it is off.
	a.Ignored(lab.Release(dbIP, GatewayIP))
	EventuallyEqual(t, "the leases", func() (got, want []string) { return gw.Leases(), []string{"10.77.0.100 " + MacB} })
	gw.Stop()
	gw.Start()
	takeover(b)
	Reads(t, "A's address", a.Lease().Address(), dbIP.String())
}

func TestOnlyAListedRelayMayAskForOthers(t *testing.T) {
	gw := Start(t, db, noRelay)
	a, b, relay := gw.Host(MacA).Script(), gw.Host(MacB).Script(), gw.Host(MacC).Script()
	through := relayedBy(IP("10.77.0.2"))
	takeover(b) // A has never been heard
	relay.Ignored(lab.Discover().With(AsStranger(1), through))
	a.Lease()

	gw.Apply(db, &pb.Dhcp{Relays: []string{MacC}})
	gw.StopsWarning()
	relay.Lease(AsStranger(1), through)
	Reads(t, "what the relay gets for a host that has been heard", relay.Lease(asA, through).Address(), dbIP.String())
	b.Ignored(lab.Discover().With(AsStranger(2), through))
	Mentions(t, gw.WarnsOf("DHCP_RELAY_REFUSED"), MacB, "dhcp.relays")
}

func TestSixtyDiscoversTakeOneAddress(t *testing.T) {
	gw := Start(t, &pb.Dhcp{Probe: new(false)})
	b := gw.Host(MacB).Script()
	for n := range 60 {
		b.Offered(lab.Discover().With(lab.Requested(IP(fmt.Sprint("10.77.0.", 100+n)))))
	}
	Equal(t, "the addresses in use", gw.Status().GetNetworks()[0].GetPool().GetUsed(), 1)
}

func TestAHostWithAFullNameResolves(t *testing.T) {
	gw := Start(t)
	address := gw.Host(MacA).Boot("networkd", "[DHCPv4]", "Hostname=web1.example.com")
	Equal(t, "its name", gw.Host(MacB).At("10.77.0.21").Resolve(GatewayIP, "web1.priv"), []string{address})
}

func TestNoGuestGetsATrustedNameOrANeighbours(t *testing.T) {
	named := func(name string) dhcpv4.Modifier { return dhcpv4.WithOption(dhcpv4.OptHostName(name)) }
	gw := Start(t)
	a, b, c := gw.Host(MacA).Script(), gw.Host(MacB).Script(), gw.Host(MacC).At("10.77.0.22")
	older := b.Lease(named("WPAD")).Address()
	Equal(t, "the proxy", c.Resolve(GatewayIP, "wpad.priv"), nil)

	web := []string{a.Lease(named("web")).Address().String()}
	for range 2 {
		b.Acked(lab.Renew(older, GatewayIP).With(named("web")))
		Equal(t, "web", c.Resolve(GatewayIP, "web.priv"), web)
		gw.Stop()
		gw.Start()
	}
	Equal(t, "web, before anyone has renewed", c.Resolve(GatewayIP, "web.priv"), web)
}

func TestADeclinedAddressLosesItsFlows(t *testing.T) {
	gw := Start(t)
	a := gw.Host(MacA).Script()
	address := a.Lease().Address()
	gw.Outside.Receives(a.At(address.String()).ControlOutward())
	flows := func() int { return len(gw.EntryIDs("--proto", "udp", "--src", address.String(), "--dport", "9")) }
	Check(t, gw.Lab.Gateway.SetSysctl("net/netfilter/nf_conntrack_udp_timeout", "3600"))
	gw.Outside.Receives(a.ControlOutward())
	Equal(t, "its flows", flows(), 2)

	a.Ignored(lab.Decline(address, GatewayIP))
	Eventually(t, "its flows have gone", func() bool { return flows() == 0 })
	Reads(t, "why the address is set aside", gw.Status().GetNetworks()[0].GetPool().GetConflicts()[0].GetReason(), "DECLINED")
}

func TestAClientThatTakes576BytesGetsNoMore(t *testing.T) {
	many := &pb.Dhcp{}
	for n := range 110 {
		many.Routes = append(many.Routes, &pb.Route{Destination: fmt.Sprintf("172.16.%d.0/24", n)})
	}
	gw := Start(t, many)
	small := gw.Host(MacA).Script().Lease(dhcpv4.WithOption(dhcpv4.OptMaxMessageSize(576)))
	Equal(t, "whether the packet fits", len(small.Frame.Marshal()) <= 576, true)
	Reads(t, "its router and resolver", fmt.Sprint(small.Router(), small.DNS()), "[10.77.0.1] [10.77.0.1]")
	Mentions(t, gw.WarnsOf("DHCP_REPLY_TOO_LARGE"), "576")
	Equal(t, "the routes of a client that names no limit", len(gw.Host(MacB).Script().Lease().ClasslessStaticRoute()), 111)
}
