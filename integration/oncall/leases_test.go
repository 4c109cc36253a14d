package oncall

import (
	"slices"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestARunningHostLeavesALeaseThatIsTakenBack(t *testing.T) {
	gw := Start6(t, Masqueraded, &pb.Dhcp{RenewTime: "2s"})
	a := gw.Host(MacA)
	v4, v6 := a.BootDualStack("dhclient")
	Mentions(t, gw.CLI("release", MacA).Exits(0), v4, v6)
	gw.Logs("lease taken back", "caller=uid:0", "ip="+v4)
	Eventually(t, "it leaves its IPv4 address", func() bool { return !slices.Contains(a.Addresses(), v4) })
	a.MovesIntoPool(v6)
	EventuallyEqual(t, "the leases on its former addresses", func() (int, int) { return len(gw.LeasesIn(v4)) + len(gw.LeasesIn(v6)), 0 })
}

func TestNobodyGetsAReleasedAddressWhileItsHostIsOnIt(t *testing.T) {
	gw := Start(t, &pb.Dhcp{Pool: "10.77.0.100-10.77.0.100"})
	a, b := gw.Host(MacA), gw.Host(MacB).Script()
	dhcp := a.Script()
	address := dhcp.Lease().Address()
	a.At(address.String())
	gw.CLI("release", address.String()).Exits(0)
	gw.Agent.Kill()
	gw.Start()

	Check(t, b.Conn.Send(lab.Discover()))
	refuses(gw, MacB, "POOL_EXHAUSTED")
	Equal(t, "the leases", gw.Leases(), []string{address.String() + " " + MacA})
	a.IP("address flush dev eth0")
	b.Take(address)
	dhcp.Nakked(lab.Renew(address, GatewayIP))
}

func TestReleaseSaysWhyItCannot(t *testing.T) {
	gw := Start(t, db)
	gw.Host(MacA).Script().Lease()
	for request, want := range map[*pb.ReleaseLeaseRequest]string{
		{Ip: "10.77.0.20"}:            "FailedPrecondition LEASE_RESERVED",
		{Mac: MacB}:                   "NotFound NO_SUCH_LEASE",
		{Mac: "db"}:                   "InvalidArgument INVALID_REQUEST",
		{Ip: "10.77.0.20", Mac: MacA}: "InvalidArgument INVALID_REQUEST",
		{}:                            "InvalidArgument INVALID_REQUEST",
	} {
		_, err := gw.API.ReleaseLease(Patiently(t), request)
		failsAs(t, err, want)
	}
}

// refuses waits until a host is the latest that the network has turned away.
func refuses(gw *Gateway, mac, reason string) []*pb.RefusedHost {
	gw.T.Helper()
	return gw.AwaitStatus(mac+" is refused as "+reason, func(s *pb.Status) bool {
		refused := s.GetNetworks()[0].GetRefused()
		return len(refused) > 0 && refused[0].GetMac() == mac && refused[0].GetReason() == reason
	}).GetNetworks()[0].GetRefused()
}

func TestTheStatusListsTheLastHostsThatWereTurnedAway(t *testing.T) {
	gw := Start(t, &pb.Dhcp{Dynamic: new(false), Ignore: []string{MacB}})
	a, b := gw.Host(MacA).Script(), gw.Host(MacB).Script()
	for n := range 40 {
		Check(t, a.Conn.Send(lab.Discover().With(AsStranger(n))))
	}
	Check(t, a.Conn.Send(lab.Discover()))
	Equal(t, "how many are kept", len(refuses(gw, MacA, "NOT_RESERVED")), 32)
	Check(t, b.Conn.Send(lab.Discover()))
	refuses(gw, MacB, "IGNORED")

	gw.Apply()
	Equal(t, "the refusals once everybody is served", gw.Status().GetNetworks()[0].GetRefused(), nil)
}
