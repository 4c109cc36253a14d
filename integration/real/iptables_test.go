package real

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestLeftoverForwardsObeyTheFirewallUntilTheyAreRemoved(t *testing.T) {
	inEachBackend(t, func(t *testing.T, backend string) {
		m := machine{Gateway: NewGateway(t)}
		Check(t, m.Lab.AddIPv6())
		old := install(m.Gateway, backend)
		old.run(`iptables -t nat -A POSTROUTING -o wan0 -j MASQUERADE
			iptables -t nat -A PREROUTING -p udp --dport 7000 -j DNAT --to-destination 10.77.0.21:22
			ip6tables -t nat -A PREROUTING -p udp --dport 7000 -j DNAT --to-destination [fd77::21]:22`)
		m.Start()
		closed := &pb.Firewall{DefaultIngress: "drop"}
		const control = "name: control, direction: ingress, protocol: udp, ports: 2024"
		m.apply(Masqueraded, SSHToB, closed, FirewallRules(control))
		b := m.Host(MacB).At("10.77.0.21").At("fd77::21")
		x := m.Outside

		v4 := x.UDPFlow("198.51.100.7:4000", "203.0.113.10:7000")
		v6 := x.UDPFlow(Peer6+":4000", "[2001:db8::10]:7000")
		forbidden := []Probe{v4.Send(), v6.Send()}
		b.ReceivesOnly(x.ControlToB(), forbidden...)
		awaitWarnings(m.Gateway, "FOREIGN_TRANSLATION", `chain "PREROUTING"`, "10.77.0.21:22", "[fd77::21]:22")
		Mentions(t, obstacles(m.Gateway, "udp", "198.51.100.7", "203.0.113.10:7000"), "FOREIGN_TRANSLATION", "nat", "INGRESS_DEFAULT")
		Equal(t, "the obstacles to TCP", obstacles(m.Gateway, "tcp", "198.51.100.7", "203.0.113.10:7000"), "")

		m.apply(Masqueraded, SSHToB, closed, FirewallRules(control, "name: old, direction: ingress, protocol: udp, ports: 7000"))
		b.Receives(v4.Send())
		b.Receives(v6.Send())
		m.Stop()
		m.Start()
		b.Receives(v4.Send())
		b.Receives(v6.Send())
		x.Send(UDP, "203.0.113.10:7000") // a new agent learns of a legacy table from a new flow
		awaitWarnings(m.Gateway, "FOREIGN_TRANSLATION")

		old.run(InManual(t, "machines.md", "## Leftover iptables rules", "sh"))
		m.mainJob()
	})
}

func TestTheAgentCreatesNoLegacyTable(t *testing.T) {
	gw, a, _, x := TwoHosts(t)
	gw.Run("iptables-nft", "-t", "nat", "-A", "PREROUTING", "-p", "udp", "--dport", "7000", "-j", "DNAT", "--to-destination", "10.77.0.20")
	gw.Run("iptables-nft", "-A", "FORWARD", "-p", "udp", "--dport", "25", "-j", "DROP")
	a.Receives(x.Send(UDP, "203.0.113.10:7000"))
	a.Send(UDP, "198.51.100.7:25")
	awaitWarnings(gw, "FOREIGN_TRANSLATION", foreignDrop)
	Equal(t, "the legacy tables", gw.Run("cat", "/proc/net/ip_tables_names", "/proc/net/ip6_tables_names"), "")
}

// foreignRules are tests that each drop some of the packets below. Explain must know which.
var foreignRules = map[string][]string{
	"iptables": {
		"-p udp --dport 1000:1001", "-p tcp ! --dport 1000", "-p tcp --syn", "! -p tcp", "-p tcp -m multiport --dports 22,1001:1005",
		"-s 10.77.0.16/28 ! -d 203.0.113.0/24", "-i lan+ -p udp", "! -o wan0", "-m conntrack --ctstate DNAT",
		"-p udp -m conntrack ! --ctstate ESTABLISHED -m comment --comment any", "-p tcp -m state --state NEW", "-p udp -m addrtype ! --dst-type LOCAL",
	},
	"nft": {
		"udp dport 1000-1001 drop", "tcp dport != { 22, 1000 } drop", "tcp dport { 1-22, 1002-65535 } drop", "ip saddr 10.77.0.0/24 udp dport > 1000 drop",
		"ip saddr 10.77.0.20 ip daddr 198.51.100.7 ip protocol tcp drop", `iifname "lan*" oif != wan0 drop`, "ct status dnat counter reject",
		"ct state { new, related } meta l4proto udp drop", "ip daddr . tcp dport { 198.51.100.7 . 1000, 10.77.0.21 . 22 } drop",
		"ip saddr @hosts tcp flags syn drop", "iifname vmap { lan0 : return, wan0 : drop }", "fib saddr . iif oif exists meta l4proto udp drop",
	},
}

const firstSourcePort = 4000

// loadRules returns commands that load all of the rules, each for the packets from one source port. The port before those is dropped.
func loadRules(program string, rules []string) string {
	var text strings.Builder
	if program == "nft" {
		fmt.Fprintln(&text, "table inet other { set hosts { type ipv4_addr; flags interval; elements = { 10.77.0.0/24 }; }; }")
		fmt.Fprintln(&text, "add chain inet other forward { type filter hook forward priority 0; }")
		fmt.Fprintln(&text, "add rule inet other forward udp sport", firstSourcePort-1, "drop")
		for i, rule := range rules {
			fmt.Fprintf(&text, "add chain inet other c%d; add rule inet other c%[1]d %s\n", i, rule)
			fmt.Fprintf(&text, "add rule inet other forward th sport %d goto c%d\n", firstSourcePort+i, i)
		}
		return "nft --file - <<END\n" + text.String() + "END"
	}
	fmt.Fprintln(&text, "-A FORWARD -p udp --sport", firstSourcePort-1, "-j DROP")
	for i, rule := range rules {
		fmt.Fprintf(&text, "-N c%d\n-A c%[1]d\n-A c%[1]d %s -j DROP\n", i, rule)
		fmt.Fprintf(&text, "-A FORWARD -p tcp --sport %d -j c%d\n-A FORWARD -p udp --sport %[1]d -g c%[2]d\n", firstSourcePort+i, i)
	}
	return program + "-restore <<END\n*filter\n" + text.String() + "COMMIT\nEND"
}

func addrPort(addr string, port uint16) netip.AddrPort { return netip.AddrPortFrom(IP(addr), port) }

func TestExplainKnowsWhichPacketsAnotherTableDrops(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"iptables-nft", "iptables-legacy", "nft"} {
		t.Run(program, func(t *testing.T) {
			gw, a, b, x := TwoHosts(t)
			dialect, _, _ := strings.Cut(program, "-")
			rules := foreignRules[dialect]
			gw.Run("sh", "-ec", loadRules(program, rules))
			a.SendPacket(lab.Packet{Protocol: UDP, From: addrPort("10.77.0.20", firstSourcePort-1), To: addrPort("198.51.100.7", 9)})
			awaitWarnings(gw, foreignDrop, "see chain")

			for i, rule := range rules {
				outcomes := map[bool]int{}
				for _, path := range []struct {
					sender, receiver *Host
					from, to         string
					port             uint16
					control          func() Probe
				}{
					{a, x, "10.77.0.20", "198.51.100.7", 1000, a.ControlOutward},
					{a, x, "10.77.0.20", "198.51.100.7", 1002, a.ControlOutward},
					{x, b, "198.51.100.7", "203.0.113.10", 2024, x.ControlToB},
					{a, b, "10.77.0.20", "203.0.113.10", 2024, a.ControlToB},
				} {
					for _, protocol := range []lab.Protocol{TCP, UDP} {
						p := lab.Packet{Protocol: protocol, Flags: lab.SYN, From: addrPort(path.from, uint16(firstSourcePort+i)), To: addrPort(path.to, path.port)}
						probe := path.sender.SendPacket(p)
						path.receiver.Receives(path.control())
						dropped := len(path.receiver.Seen(probe.Is)) == 0
						outcomes[dropped]++
						said := obstacles(gw, protocol.String(), p.From.String(), p.To.String())
						if dropped != strings.Contains(said, " drops it") || !dropped && said != "" {
							t.Errorf("%s: dropped is %t for %v, but Explain says %q", rule, dropped, p, said)
						}
					}
				}
				if len(outcomes) != 2 {
					t.Errorf("%s treats all of the packets alike", rule)
				}
			}
		})
	}
}

func TestARuleThatExemptsHostsFromConntrackIsNamed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ add, remove string }{
		"nft": {
			"nft 'table inet raw { chain early { type filter hook prerouting priority raw; ip saddr 10.77.0.0/24 notrack counter accept; }; }'",
			"nft delete table inet raw",
		},
		"CT":      {"iptables-nft -t raw -A PREROUTING -i lan0 -j CT --notrack", "iptables-nft -t raw -F"},
		"NOTRACK": {"iptables-nft -t raw -A PREROUTING -i lan0 -j NOTRACK", "iptables-nft -t raw -F"},
	} {
		t.Run(name, func(t *testing.T) {
			gw, a, _, x := TwoHosts(t)
			gw.Run("sh", "-ec", c.add)
			lost := a.ControlOutward()
			awaitWarnings(gw, "FOREIGN_NOTRACK", "raw", "network app")
			Mentions(t, obstacles(gw, "tcp", "10.77.0.20", peerService), "FOREIGN_NOTRACK")

			gw.Run("sh", "-ec", c.remove)
			gw.Run("iptables-nft", "-t", "raw", "-A", "PREROUTING", "-p", "udp", "-d", "10.77.0.1", "-j", "NOTRACK") // harmless
			gw.StopsWarning()
			x.ReceivesOnly(a.ControlOutward(), lost)
		})
	}
}

func TestATableThatChoosesTheHostsSourceFirstIsNamed(t *testing.T) {
	gw, a, _, _ := TwoHosts(t, ThreeMore)
	table := "table ip early { chain out { type nat hook postrouting priority %d; ip saddr 10.77.0.0/24 snat to 203.0.113.12; }; }"
	gw.Run("nft", fmt.Sprintf(table, 50))
	awaitWarnings(gw, "FOREIGN_TRANSLATION", `chain "out"`, "source")
	Mentions(t, gw.LeavesFrom(a, "10.77.0.20"), "203.0.113.12")

	gw.Run("nft", "delete table ip early; "+fmt.Sprintf(table, 100))
	gw.StopsWarning()
	Mentions(t, gw.LeavesFrom(a, "10.77.0.20"), "203.0.113.10")
}
