package guests

import (
	"net/netip"
	"os/exec"
	"testing"

	"github.com/mdlayher/arp"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	"github.com/gwagent/gwagent/internal/lab/testca"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// These hold the manual to the truth where it says what the agent does not prevent.

func TestAForgedMACIsLeftToTheSwitch(t *testing.T) {
	gw := Start(t, db, noRelay)
	gw.Host(MacA).Script().Lease()
	gw.Host(MacA).Script().Ignored(lab.Release(dbIP, GatewayIP))
	Eventually(t, "the lease has gone", func() bool { return len(gw.Leases()) == 0 })
}

func TestAForgedARPReplyDivertsAForwardAndIsLeftToTheSwitch(t *testing.T) {
	gw := Start(t, db, SSHToDB, noRelay)
	a, b := gw.Host(MacA), gw.Host(MacB)
	a.Script().Lease()
	a.At(dbIP.String()).Receives(gw.Outside.ControlToA())
	tap, err := b.Tap()
	Check(t, err)
	defer tap.Close()

	Eventually(t, "the guest gets the forward's traffic", func() bool {
		Check(t, tap.WriteARP(MAC("ff:ff:ff:ff:ff:ff"), arp.OperationRequest, dbIP, dbIP))
		gw.Outside.ControlToA()
		return len(b.Seen(func(f lab.Frame) bool { return f.To == netip.AddrPortFrom(dbIP, 22) && f.ToMAC.String() == MacB })) > 0
	})
	Mentions(t, gw.WarnsOf("ADDRESS_CLAIMED"), MacB)
}

func TestAGuestThatAnswersForTheWholePoolIsNamed(t *testing.T) {
	gw := Start(t, &pb.Dhcp{Pool: "10.77.0.100-10.77.0.103"}, db, noRelay)
	gw.Host(MacB).At("10.77.0.21").IP("route add local 10.77.0.96/28 dev eth0")
	newcomer := gw.Host(MacC).Script()
	newcomer.Ignored(lab.Discover())
	Mentions(t, gw.WarnsOf("POOL_EXHAUSTED"), MacB)
	Reads(t, "a reserved host's address", gw.Host(MacA).Script().Lease().Address(), dbIP.String())
}

func TestAnotherDHCPServerIsNamedAndLeftToTheSwitch(t *testing.T) {
	gw := Start(t)
	gw.Host(MacA).Script().Ignored(lab.Reboot(IP("10.77.0.9")).With(lab.ServerID(IP("10.77.0.21"))))
	Mentions(t, gw.WarnsOf("FOREIGN_DHCP_SERVER"), "10.77.0.21")
}

func TestEgressRulesDoNotApplyToForwardedDNS(t *testing.T) {
	gw, a, _, x := TwoHosts(t, &pb.Firewall{DefaultEgress: "drop"})
	forbidden := a.Send(UDP, "198.51.100.53:53")
	Equal(t, "a name outside", a.Resolve(GatewayIP, "example.org"), []string{lab.Peer.String()})
	Equal(t, "the host's own queries that left", len(x.Seen(forbidden.Is)), 0)
	Equal(t, "the drops", gw.Counts()["EGRESS_DEFAULT"], 1)
}

func TestDHCPIsHeardAheadOfEveryFilter(t *testing.T) {
	gw := Start(t)
	gw.Run("nft", "table netdev shut { chain early { type filter hook ingress device lan0 priority -500; ip protocol udp counter drop; }; }")
	gw.Host(MacA).Script().Lease()
	Omits(t, gw.Run("nft", "list", "table", "netdev", "shut"), "packets 0 ")
}

func TestTrafficBetweenUnnamedLinksIsNotFiltered(t *testing.T) {
	gw := Start(t)
	one := gw.UnnamedHost("one", LateMAC, "10.98.0.5")
	other := gw.UnnamedHost("other", "02:77:ff:00:00:03", "10.99.0.5")
	other.Receives(one.Send(UDP, "10.99.0.5:9"))
}

func TestTheAgentsUserCouldEditAnyTable(t *testing.T) {
	gw := NewGateway(t)
	cmd := exec.Command("nft", "add", "table", "inet", "other")
	cmd.SysProcAttr = gw.Daemon().SysProcAttr
	Spawn(t, gw.Lab.Gateway, cmd).Exits(0)
}

func TestTheStateIsForTheAgentsUserAloneAndHoldsNoKey(t *testing.T) {
	gw := NewGateway(t)
	gw.Start(gw.ListenFlags(testca.New(t))...)
	gw.Apply()
	gw.Host(MacA).Script().Lease()
	Equal(t, "the files and their modes", gw.Run("sh", "-ec", `cd "$0" && stat -c '%a %n' . *`, gw.StateDir),
		"700 .\n600 kernel.db\n600 leases.db\n600 spec.db\n")
	Equal(t, "the files with a key", gw.Run("sh", "-c", `grep -rl PRIVATE "$0"; true`, gw.StateDir), "")
}
