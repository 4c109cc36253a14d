package ruleset

import (
	"fmt"
	"strings"
	"testing"
)

// review names the rules a, b and so on. It gives "b<a" if a hides b, and "a" if a opens nothing.
func review(t *testing.T, direction string, rules []string) string {
	t.Helper()
	text := "firewall_rules:\n"
	for i, r := range rules {
		text += fmt.Sprintf("- {name: %c, direction: %s, %s}\n", 'a'+i, direction, r)
	}
	var found []string
	for _, a := range (*Review)(nil).Next(policyOf(t, text).Unchanged()).Advice() {
		finding := string(a.Rule.Name)
		if a.HiddenBy != nil {
			finding += "<" + string(a.HiddenBy.Name)
		}
		found = append(found, finding)
	}
	return strings.Join(found, " ")
}

func TestReview(t *testing.T) {
	for _, test := range []struct{ name, direction, rules, want string }{
		{"a forward's last port", "ingress", "protocol: both, ports: 89-99", ""},
		{"no forward's port", "ingress", "protocol: tcp, ports: [79, 90]", "a"},
		{"no forward's protocol", "ingress", "protocol: udp", "a"},
		{"outside the forward's sources", "ingress", "sources: 203.0.113.0/24", "a"},
		{"a private destination", "ingress", "destinations: 10.77.0.20", "a"},
		{"a static NAT", "ingress", "protocol: icmp, destinations: 192.0.2.2", ""},
		{"a drop that is only a precaution", "ingress", "action: drop, destinations: 192.0.2.99", ""},
		{"egress from no network", "egress", "sources: 10.99.0.0/24", "a"},
		{"link-local egress", "egress", "destinations: 169.254.77.1", ""},
		{"internal, to a network", "internal", "sources: 10.99.0.0/24", ""},
		{"internal, past every network", "internal", "sources: 10.99.0.0/24, destinations: 10.98.0.0/24", "a"},

		{"a network that has a forward", "ingress", "destinations: network:app", ""},
		{"a network that has none", "ingress", "destinations: network:dmz", "a"},
		{"a host that a forward leads to", "ingress", "protocol: tcp, ports: 80, destinations: reservation:web", ""},
		{"a host that nothing leads to", "ingress", "destinations: reservation:idle", "a"},
		{"from inside nat.exempt", "ingress", "sources: 10.200.1.0/24, destinations: 10.78.0.9", ""},
		{"from beyond nat.exempt", "ingress", "sources: 10.0.0.0/8, destinations: 10.78.0.9", "a"},
		{"egress to nat.exempt", "egress", "sources: network:dmz, destinations: 10.200.0.1", ""},
		{"other egress without masquerade", "egress", "sources: network:dmz, destinations: 10.201.0.1", "a"},
		{"the gateway itself", "local", "protocol: tcp, ports: 22", ""},

		{"a host in a named network", "egress", "sources: network:app; sources: reservation:web", "b<a"},
		{"a host, by the address that it may leave", "egress", "sources: 10.77.0.20; sources: reservation:web", ""},
		{"a host, twice", "egress", "sources: [reservation:idle, reservation:web]; sources: reservation:web", "b<a"},
		{"a target is no public address", "ingress", "action: drop, destinations: 10.77.0.0/24; destinations: network:app", ""},
		{"a tie", "egress", "protocol: tcp; action: drop", "a<b"},
		{"an exception", "egress", "protocol: tcp, priority: 1; action: drop", ""},
		{"a twin", "egress", "protocol: tcp; protocol: 6", "b<a"},
		{"ports inside", "egress", "protocol: both, ports: [1-9, 10-20]; protocol: udp, ports: 5-15", "b<a"},
		{"ports astride", "egress", "protocol: tcp, ports: 1-10; protocol: tcp, ports: 5-15", ""},
		{"some sources only", "egress", "sources: 10.77.0.0/25; protocol: tcp", ""},
		{"any type", "egress", "protocol: icmp; protocol: icmp, icmp_type: 8", "b<a"},
		{"one type", "egress", "protocol: icmp, icmp_type: 8; protocol: icmp", ""},
		{"a wide allow does not reach link-local", "egress", "protocol: all; destinations: 169.254.77.1", ""},
		{"a wide drop does", "egress", "action: drop; destinations: 169.254.77.1", "b<a"},
		{"a wide allow does not reach a static NAT", "ingress", "protocol: all; destinations: 192.0.2.2", ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			if got := review(t, test.direction, strings.Split(test.rules, "; ")); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
