package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func withRule(fields string) string {
	return withNetworks(app) + list("firewall_rules", "{name: r, "+fields+"}")
}

func withNAT(fields string) string {
	return withNetworks("{name: app, interface: lan0, subnet: 10.77.0.0/24, nat: {" + fields + "}}")
}

func prints(t *testing.T, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("got %s, want %s", text, want)
	}
}

func TestOneMistakeInNATOrFirewallOneViolation(t *testing.T) {
	const nat, r = "networks[app].nat", "firewall_rules[r]"
	egress := func(fields string) string { return withRule("direction: egress, " + fields) }
	static := func(fields string) string {
		return withNAT("addresses: 192.0.2.9") + list("reservations", db) +
			list("static_nats", "{name: a, public_ip: 192.0.2.1, reservation: db}", "{name: b, "+fields+"}")
	}
	for _, test := range []struct{ name, spec, want string }{
		{"active and draining", withNAT("addresses: 192.0.2.1, draining: 192.0.2.1"), "CONFLICT " + nat + ".draining[0] " + nat + ".addresses[0]"},
		{"private pool address", withNAT("addresses: 10.77.0.9"), "CONFLICT " + nat + ".addresses[0] networks[app].subnet"},
		{"IPv6 pool address", withNAT("addresses: '2001:db8::1'"), "BAD_VALUE " + nat + ".addresses[0]"},
		{"sources too wide", withNAT("sources: 10.77.0.0/23"), "BAD_VALUE " + nat + ".sources[0]"},
		{"sources backwards", withNAT("sources: 10.77.0.9-10.77.0.5"), "BAD_VALUE " + nat + ".sources[0]"},

		{"no public address", static("private_ip: 10.77.0.30"), "BAD_VALUE static_nats[b].public_ip"},
		{"shared address", static("public_ip: 192.0.2.1, private_ip: 10.77.0.30"), "CONFLICT static_nats[b].public_ip static_nats[a].public_ip"},
		{"pool's address", static("public_ip: 192.0.2.9, private_ip: 10.77.0.30"), "CONFLICT static_nats[b].public_ip " + nat + ".addresses"},
		{"same host", static("public_ip: 192.0.2.2, private_ip: 10.77.0.20"), "CONFLICT static_nats[b].private_ip static_nats[a].reservation"},
		{"unknown host", static("public_ip: 192.0.2.2, reservation: web"), "MISSING_REFERENCE static_nats[b].reservation"},

		{"no direction", withRule("action: drop"), "BAD_VALUE " + r + ".direction"},
		{"unknown action", egress("action: deny"), "BAD_VALUE " + r + ".action"},
		{"unknown protocol", egress("protocol: tpc, ports: 22"), "BAD_VALUE " + r + ".protocol"},
		{"protocol too large", egress("protocol: 256"), "BAD_VALUE " + r + ".protocol"},
		{"ports of all", egress("protocol: all, ports: 22"), "CONFLICT " + r + ".ports " + r + ".protocol"},
		{"port zero", egress("protocol: tcp, ports: 0"), "BAD_VALUE " + r + ".ports[0]"},
		{"type of tcp", egress("protocol: tcp, icmp_type: 0"), "CONFLICT " + r + ".icmp_type " + r + ".protocol"},
		{"code too large", egress("protocol: icmp, icmp_code: 256"), "BAD_VALUE " + r + ".icmp_code"},
		{"host bits", egress("destinations: 192.0.2.1/24"), "BAD_VALUE " + r + ".destinations[0]"},
		{"blank source", egress("sources: [' ']"), "BAD_VALUE " + r + ".sources[0]"},

		{"reject by default", uplink + "firewall: {default_egress: reject}", "BAD_VALUE firewall.default_egress"},
		{"no time", uplink + "nat: {timeouts: {udp: 0s}}", "BAD_VALUE nat.timeouts.udp"},
		{"too long", uplink + "nat: {timeouts: {icmp: 25d}}", "BAD_VALUE nat.timeouts.icmp"},
		{"too few flows", uplink + "nat: {max_flows: 1023}", "BAD_VALUE nat.max_flows"},
		{"too many flows", uplink + "nat: {max_flows: 2147483648}", "BAD_VALUE nat.max_flows"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := spec.Parse(message(t, test.spec))
			checkViolations(t, err, test.want)
		})
	}
}

func TestListsAreSortedAndMerged(t *testing.T) {
	r := gateway(t, withRule("direction: INGRESS, protocol: Both, ports: [65535, 81-90, 80, 85, 22], "+
		"sources: ['fd00::/127', 192.0.2.128/25, 192.0.2.0/25, 192.0.2.7]")).Rules().Get("r")
	prints(t, []any{r.Direction, r.Action, r.Priority, r.Protocols, r.Ports}, "[ingress allow 1000 [tcp udp] [22 80-90 65535]]")
	prints(t, r.Sources.Listed, "[192.0.2.0-192.0.2.255 fd00::-fd00::1]")

	nat := gateway(t, withNAT("addresses: [192.0.2.2, 192.0.2.1], sources: [10.77.0.8/29, 10.77.0.2 - 10.77.0.7]")).Networks()[0].NAT
	prints(t, nat, "{[192.0.2.1 192.0.2.2] [] [10.77.0.2-10.77.0.15] 0 []}")
}

func TestZeroIsAValueInARule(t *testing.T) {
	r := gateway(t, withRule("direction: egress, protocol: icmp, priority: 0, icmp_type: 0")).Rules().Get("r")
	prints(t, []any{r.Priority, r.ICMPType, r.ICMPCode}, "[0 {true 0} {false 0}]")
}

func TestParsePacket(t *testing.T) {
	request := func(words string) *pb.ExplainRequest {
		w := strings.Fields(words)
		return &pb.ExplainRequest{Protocol: w[0], From: w[1], To: w[2]}
	}
	for words, want := range map[string]string{
		"TCP 192.0.2.1 192.0.2.2:80":   "6 192.0.2.1:0 192.0.2.2:80 8",
		"icmp 192.0.2.1:5 192.0.2.2:5": "1 192.0.2.1:0 192.0.2.2:0 8",
		"icmp fd00::1 fd00::2":         "58 [fd00::1]:0 [fd00::2]:0 128",
	} {
		p, err := spec.ParsePacket(request(words))
		checkViolations(t, err)
		prints(t, fmt.Sprint(uint8(p.Protocol), p.Source, p.Destination, p.ICMPType), want)
	}
	for words, want := range map[string]string{
		"all 192.0.2.1 192.0.2.2":    "BAD_VALUE protocol",
		"udp 192.0.2.1 192.0.2.2":    "BAD_VALUE to",
		"udp db 192.0.2.2:53":        "BAD_VALUE from",
		"udp 192.0.2.1 [fd00::2]:53": "CONFLICT to from",
	} {
		_, err := spec.ParsePacket(request(words))
		checkViolations(t, err, want)
	}
	_, err := spec.ParsePacket(&pb.ExplainRequest{Protocol: "icmp", From: "192.0.2.1", To: "192.0.2.2", IcmpCode: 256})
	checkViolations(t, err, "BAD_VALUE icmp_code")
}

func TestALinkLocalDestinationCountsBesideAWiderOne(t *testing.T) {
	wide := gateway(t, withRule("direction: egress, destinations: [0.0.0.0/0]"))
	opening := gateway(t, withRule("direction: egress, destinations: [0.0.0.0/0, 169.254.77.1]"))
	prints(t, wide.Rules().Get("r").OpensMetadata, "[]")
	prints(t, opening.Rules().Get("r").OpensMetadata, "[169.254.77.1-169.254.77.1]")
	prints(t, len(changesBetween(t, wide, opening)), "1")
}
