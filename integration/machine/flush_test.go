package machine

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/google/nftables"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// queuedEvents matches a netfilter socket that has joined a group, and has bytes waiting.
var queuedEvents = regexp.MustCompile(`(?m)^\S+ +12 +\d+ +0*[1-9a-f]\w* +[1-9]`)

// A poll finds nothing wrong with a table that has been put back. Only the event tells of the gap.
func TestAGapInTheTableIsHeardOfEvenAfterABurstOfOtherEvents(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	x.Run("ip", "route", "add", "10.77.0.0/24", "via", "203.0.113.10")
	var elements []string
	for i := range 60_000 {
		elements = append(elements, fmt.Sprint(i))
	}
	// Frozen, the agent lets its subscription overflow.
	thaw := gw.Agent.Freeze()
	gw.Run("nft", "-f", gw.File("burst.nft", "table inet other { set s { type mark; elements = { "+strings.Join(elements, ",")+" }; }; }"))
	thaw()
	Eventually(t, "the agent has read its events", func() bool {
		return !queuedEvents.MatchString(gw.Run("cat", "/proc/net/netlink"))
	})

	straight := x.UDPFlow("198.51.100.7:4001", "10.77.0.20:9")
	thaw = gw.Agent.Freeze()
	gw.Run("nft", "add table inet gwagent { flags dormant; }; add chain inet other tracked; add rule inet other tracked ct state new")
	a.Receives(straight.Send())
	wakeTheTable(gw)
	thaw()

	Eventually(t, "the flow is cut", func() bool {
		return strings.Contains(gw.Run("conntrack", "--dump", "--proto", "udp", "--sport", "4001"), "mark=2147483648")
	})
	forbidden := straight.Send()
	a.ReceivesOnly(x.ControlToA(), forbidden)
	Equal(t, "the count of repairs", gw.Status().GetActivity().GetDriftRepairs(), 0)
}

// wakeTheTable clears the flag "dormant", for which nft 1.1 has no command.
func wakeTheTable(gw *Gateway) {
	gw.T.Helper()
	Check(gw.T, gw.Lab.Gateway.Do(func() error {
		var conn nftables.Conn
		conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "gwagent"})
		return conn.Flush()
	}))
}

// An event that the agent took for damage would make it judge every flow.
func TestNeitherItsOwnCommitsNorOtherTablesAreTakenForDamage(t *testing.T) {
	gw := Start(t)
	scans := gw.Status().GetActivity().GetFlowScans()
	const writes = 20
	for i := range writes {
		gw.Run("nft", "add table ip gwagent; add table inet other; delete table inet other")
		gw.Update(Upserting(ForwardOnPort(1000 + i)))
	}

	// Events come in order, so by this repair all the earlier ones have been read.
	gw.Run("nft", "flush ruleset")
	got := gw.Repaired().GetFlowScans() - scans
	if got > writes+2 { // the poll and the event may each start a pass
		t.Errorf("%d writes and a flush took %d walks of the flows", writes, got)
	}
}

func TestEachOfManyFlushesIsRepaired(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	right := gw.KernelState()
	for repairs := range uint64(15) {
		gw.Run("nft", "flush ruleset")
		gw.AwaitStatus("the repair", func(s *pb.Status) bool { return s.GetActivity().GetDriftRepairs() > repairs })
	}
	Equal(t, "the kernel", gw.KernelState(), right)
	a.Receives(x.ControlToA())
}

// ownsTable reports whether the table is safe from other programs.
func ownsTable(gw *Gateway) bool {
	gw.T.Helper()
	edit := Spawn(gw.T, gw.Lab.Gateway, exec.Command("nft", "--check", "insert rule inet gwagent transit accept"))
	Eventually(gw.T, "nft ends", edit.Exited)
	return strings.Contains(edit.Output(), "Operation not permitted")
}

func TestAnOwnedTableOutlastsAFlushAndTheAgent(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	x.Run("ip", "route", "add", "10.77.0.0/24", "via", "203.0.113.10")
	plain := gw.KernelState()
	restart := func(flags ...string) *pb.Activity {
		t.Helper()
		gw.Agent.Kill()
		forbidden := x.Send(UDP, "10.77.0.20:9")
		a.ReceivesOnly(x.ControlToA(), forbidden)
		gw.Start(flags...)
		activity := gw.Converges().GetActivity()
		Equal(t, "the count of repairs", activity.GetDriftRepairs(), 0)
		return activity
	}

	restart("--own-table")
	unsupported := strings.Contains(fmt.Sprint(gw.Status().GetWarnings()), "OWN_TABLE_UNSUPPORTED")
	Equal(t, "whether the table is owned", ownsTable(gw), !unsupported)
	if unsupported {
		return // before Linux 6.9
	}

	thaw := gw.Agent.Freeze()
	gw.Run("nft", "flush ruleset")
	forbidden := x.Send(UDP, "10.77.0.20:9")
	a.ReceivesOnly(x.ControlToA(), forbidden)
	thaw()

	Equal(t, "the commits that adopt the table", restart("--own-table").GetCommits(), 0)
	Equal(t, "whether it is owned again", ownsTable(gw), true)
	gw.Update(Upserting(ForwardOnPort(443)))
	a.Receives(x.Send(TCP, "203.0.113.10:443"))
	Equal(t, "the connections counted", gw.Status().GetForwards()[2].GetConnections(), 1)
	gw.Apply(SSHToA, SSHToB)

	restart()
	Equal(t, "the kernel without the flag", gw.KernelState(), plain)
	gw.Run("sh", "-c", "nft list ruleset | nft --check -f -")
}

func TestAnOrphanedTableIsRepairedOrCleanedUp(t *testing.T) {
	gw := NewGateway(t)
	gw.Start("--own-table")
	gw.Apply(SSHToA)
	a := gw.Host(MacA).At("10.77.0.20")
	owned := ownsTable(gw)

	for _, damage := range []string{"flush chain inet gwagent last_look; delete chain inet gwagent last_look", "flush ruleset"} {
		gw.Stop()
		gw.Run("nft", damage)
		gw.Start("--own-table")
		Equal(t, "the commits after "+damage, gw.Repaired().GetCommits(), 1)
		Equal(t, "whether the table is owned", ownsTable(gw), owned)
		a.Receives(gw.Outside.ControlToA())
	}

	gw.Stop()
	gw.CLI("cleanup", "--state-dir", gw.StateDir).Exits(0)
	Equal(t, "the ruleset", gw.Run("nft", "list", "ruleset"), "")
}
