package machine

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// damages are shell commands, each with a word that the report of its repair must have.
var damages = map[string]struct{ command, named string }{
	"the table deleted":  {"nft delete table inet gwagent", "table"},
	"the table flushed":  {"nft flush table inet gwagent", "chain"},
	"the table dormant":  {"nft 'add table inet gwagent { flags dormant; }'", "table"},
	"a chain deleted":    {"nft 'flush chain inet gwagent last_look; delete chain inet gwagent last_look'", "last_look"},
	"a policy changed":   {"nft 'add chain inet gwagent transit { policy drop; }'", "transit"},
	"a rule deleted":     {"nft delete rule inet gwagent transit handle " + handleOf("transit", "jump antispoof"), "transit"},
	"a rule replaced":    {"nft replace rule inet gwagent outbound handle " + handleOf("outbound", "goto snat_203.0.113.10") + " snat ip to 203.0.113.11", "outbound"},
	"a rule inserted":    {"nft insert rule inet gwagent transit accept", "transit"},
	"a rule with a set":  {"nft 'add rule inet gwagent egress tcp dport { 25, 465 } counter drop'", "egress"},
	"an element added":   {"nft 'add element inet gwagent pat4 { 203.0.113.10 . tcp . 99 : 10.77.0.20 . 99 }'", "pat4"},
	"an element deleted": {"nft 'delete element inet gwagent pat4 { 203.0.113.10 . tcp . 2023 }'", "pat4"},
	"an element changed": {"nft 'delete element inet gwagent pat4 { 203.0.113.10 . tcp . 2023 };" +
		" add element inet gwagent pat4 { 203.0.113.10 . tcp . 2023 : 10.77.0.21 . 22 }'", "pat4"},
	"a source added":  {"nft 'add element inet gwagent sources4_24 { 203.0.113.10 . udp . 5300 . 198.51.100.0 }'", "sources4_24"},
	"a foreign chain": {"nft 'add chain inet gwagent extra { type filter hook forward priority -5; policy drop; }'", "extra"},
	"a foreign set":   {"nft 'add set inet gwagent extra { type ipv4_addr; elements = { 192.0.2.1 } }; insert rule inet gwagent transit ip saddr @extra drop'", "extra"},
	"a foreign verdict map": {"nft 'add chain inet gwagent extra;" +
		" add map inet gwagent jumps { type ipv4_addr : verdict; elements = { 192.0.2.1 : jump extra } }'", "extra"},
	"a foreign counter":           {"nft add counter inet gwagent extra", "extra"},
	"a public address removed":    {"ip address delete 203.0.113.11/32 dev wan0", "203.0.113.11"},
	"a network's address removed": {"ip address delete 10.77.0.1/24 dev lan0", "10.77.0.1"},
	"a network's link down":       {"ip link set lan0 down", "lan0"},
	"forwarding off":              {"echo 0 >/proc/sys/net/ipv4/ip_forward", "ip_forward"},
	"one link's forwarding off":   {"echo 0 >/proc/sys/net/ipv4/conf/lan0/forwarding", "lan0/forwarding"},
	"redirects on":                {"echo 1 >/proc/sys/net/ipv4/conf/all/send_redirects", "send_redirects"},
}

func handleOf(chain, text string) string {
	return fmt.Sprintf("$(nft --handle list chain inet gwagent %s | sed -n 's/.*%s.*# handle //p')", chain, text)
}

func TestDriftIsRepairedCountedAndLogged(t *testing.T) {
	t.Parallel()
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			gw := NewGateway(t)
			gw.Run("nft", "add table inet foreign; add chain inet foreign transit; add rule inet foreign transit accept")
			gw.Run("ip", "address", "add", "203.0.113.99/24", "dev", "wan0")
			gw.Start()
			gw.Apply(SSHToA, GameTo("10.77.0.20", "192.0.2.0/24"), &pb.Uplink{Addresses: []string{"203.0.113.11"}})
			a := gw.Host(MacA).At("10.77.0.20")
			right := gw.KernelState()
			isRepaired := func(when string) {
				t.Helper()
				activity := gw.Repaired()
				Equal(t, "the kernel after damage "+when, gw.KernelState(), right)
				Equal(t, "the count of repairs", activity.GetDriftRepairs(), 1)
				Mentions(t, activity.GetLastDrift(), damage.named)
				gw.Logs("repaired drift", damage.named)
				a.Receives(gw.Outside.Send(TCP, "203.0.113.10:2023"))
			}

			gw.Run("sh", "-c", damage.command)
			isRepaired("to a running agent")

			gw.Stop()
			gw.Run("sh", "-c", damage.command)
			gw.Start()
			isRepaired("while the agent was down")
			Equal(t, "the generation", gw.Spec().GetGeneration(), 1)
		})
	}
}

func TestFlowsThatBeganWithoutTheRulesetAreJudged(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	x.Run("ip", "route", "add", "10.77.0.0/24", "via", "203.0.113.10")
	out, straight := a.UDPFlow("10.77.0.20:4000", "198.51.100.7:9"), x.UDPFlow("198.51.100.7:4001", "10.77.0.20:9")
	in := x.UDPFlow("198.51.100.7:4002", "203.0.113.10:2023")
	thaw := gw.Agent.Freeze()
	// Conntrack stays on only while some rule needs it.
	gw.Run("nft", "flush ruleset; add table inet foreign; add chain inet foreign tracked; add rule inet foreign tracked ct state new")
	x.Receives(out.Send())
	a.Receives(straight.Send())
	in.Send()

	thaw()
	gw.Repaired()
	Reads(t, "the source outside", x.Receives(out.Send()).From.Addr(), "203.0.113.10")
	unsolicited := straight.Send()
	a.ReceivesOnly(in.Send(), unsolicited)
}

func TestAForeignDropPolicyIsNamedAndLeftAlone(t *testing.T) {
	gw := Start(t)
	watch := gw.WatchStatus(gw.API)
	watch.Next()
	hasWarning := func(s *pb.Status) bool { return strings.Contains(fmt.Sprint(s.GetWarnings()), "FOREIGN_DROP_POLICY") }

	gw.Run("nft", "add table ip docker; add chain ip docker FORWARD { type filter hook forward priority 0; policy drop; }")
	warned := watch.Until(hasWarning)
	Mentions(t, fmt.Sprint(warned.GetWarnings()), "docker", "FORWARD")
	Equal(t, "the count of repairs", warned.GetActivity().GetDriftRepairs(), 0)
	Mentions(t, gw.Run("nft", "list", "table", "ip", "docker"), "policy drop")
	gw.Logs("FOREIGN_DROP_POLICY", "docker")

	gw.Run("nft", "add chain ip docker FORWARD { policy accept; }")
	watch.Until(func(s *pb.Status) bool { return !hasWarning(s) })
}

// occupyTable has another program own a table of the agent's name. Nobody else may change it until that exits.
func occupyTable(gw *Gateway) (owner *Process) {
	gw.T.Helper()
	cmd := exec.Command("nft", "--interactive")
	commands, err := cmd.StdinPipe()
	Check(gw.T, err)
	owner = Spawn(gw.T, gw.Lab.Gateway, cmd)
	_, err = io.WriteString(commands, "add table inet gwagent { flags owner; }\n")
	Check(gw.T, err)
	Eventually(gw.T, "the table has an owner", func() bool { return strings.Contains(gw.Run("nft", "list", "ruleset"), "owner") })
	return owner
}

func TestWhatTheKernelRefusesIsFailedAndRetried(t *testing.T) {
	gw := NewGateway(t)
	owner := occupyTable(gw)
	gw.Start()

	response := gw.Apply(SSHToA)
	Equal(t, "the generation", response.GetGeneration(), 1)
	forward := response.GetStatus().GetForwards()[0]
	Reads(t, "the forward", fmt.Sprint(forward.GetState(), " ", forward.GetReason()), "STATE_FAILED KERNEL_REFUSED")
	Equal(t, "forwarding without rules", gw.Run("cat", "/proc/sys/net/ipv4/ip_forward"), "0\n")
	Mentions(t, gw.CLI("apply", "-f", gw.File("spec.yaml", gw.CLI("get").Exits(0))).Exits(1), "KERNEL_REFUSED")

	owner.Kill()
	gw.Converges()
	gw.Host(MacA).At("10.77.0.20").Receives(gw.Outside.ControlToA())
}

func TestAtRestTheAgentWritesNothingAndIdles(t *testing.T) {
	gw := Start(t, SSHToA, GameTo("10.77.0.20", "192.0.2.0/24"), &pb.Dhcp{RenewTime: "1s"})
	// A host that renews each second is this test's clock.
	a := gw.Host(MacA)
	acks := make(chan lab.Reply, 1000)
	go a.RunDHCP(t.Context(), func(r lab.Reply) { acks <- r }) //nolint:errcheck // It ends with the test.
	renewals := func(n int) {
		Eventually(t, "the host renews", func() bool { return len(acks) >= n })
		for len(acks) > 0 {
			<-acks
		}
	}
	writes := func() string {
		files, err := filepath.Glob(filepath.Join(gw.StateDir, "*"))
		Check(t, err)
		activity := gw.Status().GetActivity()
		seen := fmt.Sprintf("%x %d %d %d\n", gw.RulesetGeneration(), activity.GetCommits(), activity.GetFlowScans(), activity.GetDriftRepairs())
		for _, file := range files {
			info, err := os.Stat(file)
			Check(t, err)
			seen += fmt.Sprintln(file, info.ModTime())
		}
		return seen
	}
	renewals(2)
	before := writes()

	// The first seconds bring events of their own, such as a link's IPv6 address.
	Eventually(t, "five renewals go by with no pass", func() bool {
		passes := gw.Status().GetActivity().GetPasses()
		renewals(5)
		return gw.Status().GetActivity().GetPasses() == passes
	})
	Equal(t, "the traces of writes", writes(), before)
}
