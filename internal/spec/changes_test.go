package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func changesBetween(t *testing.T, old, next *spec.Gateway) []*pb.Change {
	t.Helper()
	if old == nil {
		old = spec.Blank()
	}
	delta, err := old.Apply(next.Message())
	if err != nil {
		t.Fatal(err)
	}
	changes, _ := delta.Changes()
	return changes
}

func checkDiff(t *testing.T, old, next *spec.Gateway, want ...string) {
	t.Helper()
	var got []string
	for _, c := range changesBetween(t, old, next) {
		got = append(got, strings.TrimPrefix(c.GetAction().String(), "CHANGE_ACTION_")+" "+c.GetPath())
		if c.GetAction() != pb.ChangeAction_CHANGE_ACTION_UPDATE {
			continue // it lists all of its fields
		}
		for _, f := range c.GetFields() {
			got = append(got, fmt.Sprintf("  %s: %s => %s", f.GetField(), f.GetOldValue(), f.GetNewValue()))
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("changes (-want +got):\n%s", diff)
	}
}

func TestDiffIgnoresForm(t *testing.T) {
	terse := gateway(t, `
uplink: {interface: wan0, addresses: [203.0.113.11, 2001:db8::1]}
networks:
- {name: app, interface: lan0, subnet: 10.77.0.0/24, dhcp: {routes: [{destination: 10.8.0.0/16}, {destination: 10.9.0.1}]}}
reservations: [{name: db, mac: 02:77:00:00:00:0a, ip: 10.77.0.20}]
forwards:
- {name: a, public_port: 22, reservation: db}
- {name: b, public_port: 1-2, reservation: db, sources: [192.0.2.0/24, 198.51.100.1]}
`)
	verbose := gateway(t, `
uplink: {interface: " wan0", addresses: [2001:DB8:0::1/128, 203.0.113.11/32]}
networks:
- name: APP
  interface: lan0
  subnet: 10.77.0.0/24
  address: 10.77.0.1
  masquerade: yes
  domain: Priv.
  dhcp: {pool: 10.77.0.1 - 10.77.0.254, lease_time: 3600, dns_servers: [10.77.0.1], dns_search: [priv],
    routes: [{destination: 10.9.0.1/32, via: 10.77.0.1}, {destination: 10.8.0.0/16}]}
reservations: [{name: DB, network: App, mac: 0277.0000.000A, ip: 10.77.0.20}]
forwards:
- {name: B, public_port: "1:2", reservation: dB, sources: [198.51.100.1/32, 192.0.2.128/25, 192.0.2.0/25, 192.0.2.9]}
- {name: a, protocol: BOTH, public_port: 0022, reservation: db, private_port: 22, sources: [0.0.0.0/0]}
dns: {}
`)
	checkDiff(t, terse, verbose)
	checkDiff(t, verbose, terse)
}

func TestDiff(t *testing.T) {
	old := gateway(t, withForwards(ssh, "{name: gone, public_port: 1, reservation: db}"))
	checkDiff(t, nil, old,
		"CREATE uplink", "CREATE networks[app]", "CREATE reservations[db]", "CREATE forwards[ssh]", "CREATE forwards[gone]")

	checkDiff(t, old, gateway(t, `
uplink: {mac: 2:0:0:0:0:A}
networks:
- {name: app, interface: lan0, subnet: 10.77.0.0/24, masquerade: no,
   dhcp: {lease_time: 5400, mtu: 1400, routes: [{destination: 10.8.0.0/16}]}}
reservations: [{name: db, network: app, mac: 02:77:00:00:00:0a}]
forwards:
- {name: new, public_port: 1, reservation: db}
- {name: ssh, public_port: 2023, reservation: db, private_port: 22, sources: [192.0.2.9, 192.0.2.1], shadow_local: yes}
dns: {upstreams: [192.0.2.53]}
`),
		"UPDATE uplink",
		"  interface: wan0 => ",
		"  mac:  => 02:00:00:00:00:0a",
		"UPDATE networks[app]",
		"  masquerade: true => false",
		"  dhcp.lease_time: 1h => 1h30m",
		"  dhcp.routes:  => {destination: 10.8.0.0/16, via: 10.77.0.1}",
		"  dhcp.mtu:  => 1400",
		"UPDATE reservations[db]",
		"  ip: 10.77.0.20 => ",
		"CREATE forwards[new]",
		"UPDATE forwards[ssh]",
		"  protocol: tcp => both",
		"  sources:  => 192.0.2.1/32, 192.0.2.9/32",
		"  shadow_local: false => true",
		"DELETE forwards[gone]",
		"UPDATE dns",
		"  upstreams:  => 192.0.2.53:53")
}

func TestRenamingANetworkChangesItsReservations(t *testing.T) {
	old, err := spec.Parse(large(1, 5))
	if err != nil {
		t.Fatal(err)
	}
	delta, err := old.Update(
		message(t, list("networks", "{name: new, interface: lan0, subnet: 10.0.0.0/8}")),
		&pb.ResourceNames{Networks: []string{"app"}, Forwards: []string{"f1", "f3"}})
	if err != nil {
		t.Fatal(err)
	}
	checkDiff(t, old, delta.New,
		"CREATE networks[new]", "DELETE networks[app]",
		"UPDATE reservations[r0]", "  network: app => new",
		"DELETE forwards[f1]", "DELETE forwards[f3]")
}
