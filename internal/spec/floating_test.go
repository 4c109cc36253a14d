package spec_test

import (
	"testing"

	"github.com/gwagent/gwagent/internal/spec"
)

const floatingUplink = "uplink: {interface: wan0, primary: 203.0.113.10, addresses: [203.0.113.10/24]}\n"

func TestAPairsSpecMeansTheSameOnBothMachines(t *testing.T) {
	const appWith = "networks: [{name: app, subnet: 10.77.0.0/24, "
	for text, want := range map[string][]string{
		floatingUplink + list("networks", app): nil,
		uplink:                                 {"BAD_VALUE uplink.primary"},
		"uplink: {interface: wan0, primary: 203.0.113.10}":                                {"BAD_VALUE uplink.primary"},
		floatingUplink + appWith + "mac: 02:00:00:00:00:01}]":                             {"BAD_VALUE networks[app].mac"},
		floatingUplink + appWith + "interface: lan0, nat: {addresses: [203.0.113.9]}}]":   {"BAD_VALUE networks[app].nat.addresses"},
		floatingUplink + appWith + "interface: lan0, ipv6: {prefix: 'fd77::/64'}}]":       {"BAD_VALUE networks[app].ipv6"},
		floatingUplink + appWith + "interface: lan0, ipv6: {prefix: '2001:db8:1::/64'}}]": nil,
	} {
		checkViolations(t, spec.Unchanged(gateway(t, text)).CheckForPair(false), want...)
	}
}

func TestAnAddressInUseCannotStopFloating(t *testing.T) {
	const rest = "networks: [" + app + "]\nforwards: [{name: web, public_ip: 203.0.113.9, public_port: 80, private_ip: 10.77.0.20}]"
	g := gateway(t, "uplink: {interface: wan0, primary: 203.0.113.10, addresses: [203.0.113.10/24, 203.0.113.9]}\n"+rest)
	delta, err := g.Update(message(t, floatingUplink), nil)
	if err != nil {
		t.Fatal(err)
	}
	checkViolations(t, delta.CheckForPair(true), "BAD_VALUE forwards[web].public_ip")
}
