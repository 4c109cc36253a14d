package api

import (
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"time"

	"github.com/gwagent/gwagent/internal/lab"
	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// The cases of the fields for outbound NAT, static NAT and the firewall.
func init() {
	twoMore := fieldValues{"uplink.addresses": []string{"203.0.113.11", "203.0.113.12"}}
	static := twoMore.and(fieldValues{"static_nats.name": "one", "static_nats.public_ip": "203.0.113.11", "static_nats.private_ip": "10.77.0.30"})
	// As it stands, this rule shuts the forward ssh.
	rule := fieldValues{"firewall_rules.direction": "ingress", "firewall_rules.action": "drop", "firewall_rules.protocol": "tcp"}
	icmpRule := rule.and(fieldValues{"firewall_rules.direction": "egress", "firewall_rules.protocol": "icmp"})
	open := leads(TCP, PublicSSH, "10.77.0.30:22")
	shut := closedAt(TCP, PublicSSH)
	fromPrimary, fromEleven := leavesFrom("203.0.113.10"), leavesFrom("203.0.113.11")

	maps.Copy(fieldCases, map[string]fieldCase{
		"networks.nat.addresses": {given: twoMore, from: []string{}, to: []string{"203.0.113.11"}, was: fromPrimary, is: fromEleven},
		"networks.nat.draining":  {from: []string{}, to: []string{"203.0.113.10"}, was: fromPrimary, is: staysIn},
		"networks.nat.sources":   {from: []string{"10.77.0.31"}, to: []string{"10.77.0.16/28"}, was: staysIn, is: fromPrimary},
		"networks.nat.max_connections_per_host": {
			from: uint32(1), to: uint32(2), was: both(fromPrimary, staysIn), is: both(both(fromPrimary, fromPrimary), staysIn),
		},

		"static_nats.name":       {given: static, from: "one", to: "renamed", was: fromEleven, is: fromEleven},
		"static_nats.public_ip":  {given: static, from: "203.0.113.11", to: "203.0.113.12", was: fromEleven, is: leavesFrom("203.0.113.12")},
		"static_nats.private_ip": {given: static, from: "10.77.0.31", to: "10.77.0.30", was: fromPrimary, is: fromEleven},
		"static_nats.reservation": {
			given: static.and(fieldValues{"static_nats.private_ip": ""}), from: "db", to: "target", was: fromPrimary, is: fromEleven,
		},

		"firewall_rules.name":         {given: rule, from: "rule", to: "renamed", was: shut, is: shut},
		"firewall_rules.direction":    {given: rule, from: "egress", to: "ingress", was: open, is: shut},
		"firewall_rules.action":       {given: rule, from: "allow", to: "drop", was: open, is: shut},
		"firewall_rules.protocol":     {given: rule, from: "icmp", to: "tcp", was: open, is: shut},
		"firewall_rules.sources":      {given: rule, from: []string{"192.0.2.1"}, to: []string{"203.0.113.1"}, was: open, is: shut},
		"firewall_rules.destinations": {given: rule, from: []string{"10.77.0.30"}, to: []string{"203.0.113.10"}, was: open, is: shut},
		"firewall_rules.ports":        {given: rule, from: []string{"22"}, to: []string{"2023"}, was: open, is: shut},
		"firewall_rules.icmp_type":    {given: icmpRule, from: uint32(TimestampRequest), to: uint32(EchoRequest4), was: pingLeaves, is: pingStaysIn},
		"firewall_rules.icmp_code":    {given: icmpRule, from: uint32(1), to: uint32(0), was: pingLeaves, is: pingStaysIn},
		"firewall_rules.log":          {given: rule, from: false, to: true, was: both(shut, logsNothing), is: both(shut, logs("resource=firewall_rules[rule]"))},
		"flow_log.translations":       {from: false, to: true, was: both(open, logsNothing), is: both(open, logs("resource=forwards[ssh]"))},
		"flow_log.drops":              {given: rule, from: false, to: true, was: both(shut, logsNothing), is: both(shut, logs("event=drop"))},
		"firewall_rules.priority": { // against the rule that allows the control's port
			given: rule, from: uint32(1001), to: uint32(999), was: leads(TCP, "203.0.113.10:9", "10.77.0.30:9"), is: closedAt(TCP, "203.0.113.10:9"),
		},

		"firewall.default_ingress": {from: "allow", to: "drop", was: open, is: shut},
		"firewall.default_egress":  {from: "allow", to: "drop", was: fromPrimary, is: staysIn},

		"nat.timeouts.udp":             remembers(UDP, fromPrimary),
		"nat.timeouts.icmp":            remembers(ICMP4, pingLeaves),
		"nat.timeouts.tcp_established": remembers(TCP, closesEnds(0)),
		"nat.timeouts.tcp_transitory":  remembers(TCP, closesEnds(1)),
		"nat.timeouts.tcp_time_wait":   remembers(TCP, closesEnds(2)),

		// The table is the whole machine's, so only the VM test can resize it. Here the status says so, and traffic flows.
		"nat.max_flows": {
			from: uint32(50_001), to: uint32(50_002), was: both(fromPrimary, warnsOf("max_flows is 50001")), is: both(fromPrimary, warnsOf("max_flows is 50002")),
		},
	})
}

func (v fieldValues) and(more fieldValues) fieldValues {
	all := maps.Clone(v)
	maps.Copy(all, more)
	return all
}

func logs(field string) sight { return func(r *rig) { r.LogsFlow(field) } }

func logsNothing(r *rig) {
	Omits(r.T, r.Run("nft", "list", "ruleset"), " log ")
	Equal(r.T, "the flow log", r.FlowLog(), nil)
}

func warnsOf(text string) sight {
	return func(r *rig) { Mentions(r.T, fmt.Sprint(r.Status().GetWarnings()), text) }
}

func pingLeaves(r *rig) { r.Outside.Receives(r.target.SendICMP(EchoRequest4, 0, "198.51.100.7")) }

func pingStaysIn(r *rig) {
	forbidden := r.target.SendICMP(EchoRequest4, 0, "198.51.100.7")
	r.Outside.ReceivesOnly(r.target.ControlOutward(), forbidden)
}

// closesEnds opens a connection, and closes that many of its ends.
func closesEnds(n int) sight {
	return func(r *rig) {
		near, far := r.Outside.Session(PublicSSH, r.target, ":22")
		for _, end := range []TCPEnd{near, far}[:n] {
			Check(r.T, end.Conn.Close())
		}
	}
}

var secondsLeft = regexp.MustCompile(`(?m)^\w+ +\d+ (\d+) `)

// remembers is the case of a timeout, which shows in the conntrack entry of the flow that open makes.
func remembers(protocol lab.Protocol, open sight) fieldCase {
	lasts := func(want time.Duration) sight {
		return both(open, func(r *rig) {
			Eventually(r.T, fmt.Sprint("a flow has about ", want, " left"), func() bool {
				for _, match := range secondsLeft.FindAllStringSubmatch(r.Run("conntrack", "--dump", "--proto", fmt.Sprint(uint8(protocol))), -1) {
					if seconds, _ := strconv.Atoi(match[1]); (time.Duration(seconds) * time.Second).Round(time.Hour) == want {
						return true
					}
				}
				return false
			})
		})
	}
	return fieldCase{from: "1h", to: "2h", was: lasts(time.Hour), is: lasts(2 * time.Hour)}
}
