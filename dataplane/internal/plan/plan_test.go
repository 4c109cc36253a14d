package plan_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/cli/specfile"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	lo ruleset.Link = iota + 1
	wan0
	lan0
	lan1
)

// world is a machine and its hosts, for a test to edit.
type world struct {
	links     []plan.Link
	addresses []plan.Assigned
	routes    []plan.Route
	listeners []plan.Listener
	noIPv6    bool
	hosts     map[spec.Name]netip.Addr // those that are not at their declared address
}

func newWorld() *world {
	w := &world{hosts: map[spec.Name]netip.Addr{}}
	for i, name := range []string{"lo", "wan0", "lan0", "lan1"} {
		w.links = append(w.links, plan.Link{Index: ruleset.Link(i + 1), Name: name, MAC: spec.MAC{2, 0, 0, 0, 0, byte(i + 1)}, Up: true, Loopback: i == 0})
	}
	w.assign(wan0, "203.0.113.10/24")
	return w
}

func (w *world) assign(link ruleset.Link, prefix string) *plan.Assigned {
	w.addresses = append(w.addresses, plan.Assigned{Address: plan.Address{Link: link, Prefix: netip.MustParsePrefix(prefix)}})
	return &w.addresses[len(w.addresses)-1]
}

func (w *world) listen(addr string, isAPI bool) {
	w.listeners = append(w.listeners, plan.Listener{Protocol: spec.TCP, Addr: netip.MustParseAddrPort(addr), IsAPI: isAPI})
}

func (w *world) Locate(r *spec.Reservation, family spec.Family) netip.Addr {
	if addr, moved := w.hosts[r.Name.Key()]; moved {
		return addr
	}
	return r.Declared(family)
}

func (w *world) AddressesOf(r *spec.Reservation) []netip.Addr {
	if addr := w.Locate(r, spec.IPv4); addr.IsValid() {
		return []netip.Addr{addr}
	}
	return nil
}

func (w *world) machine() *plan.Machine {
	return plan.NewMachine(slices.Clone(w.links), slices.Clone(w.addresses), w.routes...)
}

func (w *world) input(delta *spec.Delta) plan.Input {
	runsIPv6 := func(ruleset.Link) bool { return !w.noIPv6 }
	return plan.Input{Delta: delta, Machine: w.machine(), RunsIPv6: runsIPv6, Lookup: w.lookup, Listeners: slices.Clone(w.listeners), Hosts: w}
}

func (w *world) plan(g *spec.Gateway) *plan.Plan {
	p, _ := plan.Empty().Next(w.input(spec.Whole(g)))
	return p
}

func message(t *testing.T, text string) *pb.Spec {
	t.Helper()
	src, err := specfile.Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return src
}

const base = `
uplink: {interface: wan0}
networks: [{name: app, interface: lan0, subnet: 10.77.0.0/24}]
reservations: [{name: db, mac: 02:77:00:00:00:0a, ip: 10.77.0.20}]
forwards: [{name: ssh, protocol: tcp, public_port: 2023, reservation: db}]
`

// written returns the delta of an upsert into the base spec.
func written(t *testing.T, upsert string) *spec.Delta {
	t.Helper()
	g, err := spec.Parse(message(t, base))
	if err != nil {
		t.Fatal(err)
	}
	delta, err := g.Update(message(t, "dns: {}\n"+upsert), nil)
	if err != nil {
		t.Fatal(err)
	}
	return delta
}

// states lists each resource with its reason, or else where it leads.
func states(p *plan.Plan) (lines []string) {
	add := func(name spec.Name, why *problem.Problem, applied any) {
		if why != nil {
			applied = why.Reason
		}
		lines = append(lines, fmt.Sprint(name, " ", applied))
	}
	add("uplink", p.Uplink.Problem, p.Uplink.Primary)
	for _, n := range p.Networks {
		add(n.Name, n.Problem, n.Pool)
	}
	for f := range p.Gateway.Forwards().All() {
		add(f.Name, p.Forward(f).Problem, p.Forward(f).Target)
	}
	for s := range p.Gateway.StaticNATs().All() {
		add(s.Name, p.StaticNAT(s).Problem, p.StaticNAT(s).Target)
	}
	if len(p.Policy.Closed) > 0 {
		add("closed", nil, p.Policy.Closed)
	}
	return lines
}

func TestFittingAGatewayToAMachine(t *testing.T) {
	const applied = "uplink 203.0.113.10, app [203.0.113.10], ssh 10.77.0.20"
	for _, test := range []struct {
		name, upsert string
		machine      func(*world)
		want         string
	}{
		{name: "all is there", want: applied},
		{
			name:    "the uplink is absent",
			machine: func(w *world) { w.links[1].Name = "eth0" },
			want:    "uplink LINK_ABSENT, app NO_PUBLIC_ADDRESS, ssh NO_PUBLIC_ADDRESS",
		},
		{
			name:    "the uplink is down",
			machine: func(w *world) { w.links[1].Up = false },
			want:    "uplink LINK_DOWN, app [203.0.113.10], ssh LINK_DOWN",
		},
		{
			name:    "the agent's own address is never the primary",
			machine: func(w *world) { w.addresses[0].Ours = true },
			want:    "uplink invalid IP, app NO_PUBLIC_ADDRESS, ssh NO_PUBLIC_ADDRESS",
		},
		{
			name:    "a network's link is absent",
			machine: func(w *world) { w.links[2].Name = "eth1" },
			want:    "uplink 203.0.113.10, app LINK_ABSENT, ssh NETWORK_NOT_READY",
		},
		{
			name:    "two links have the network's MAC",
			upsert:  "networks: [{name: app, mac: 02:00:00:00:00:03, subnet: 10.77.0.0/24}]",
			machine: func(w *world) { w.links[3].MAC = w.links[2].MAC },
			want:    "uplink 203.0.113.10, app LINK_AMBIGUOUS, ssh NETWORK_NOT_READY, closed [3 4]",
		},
		{
			name:   "a network on the uplink",
			upsert: "networks: [{name: dmz, mac: 02:00:00:00:00:02, subnet: 10.78.0.0/24}]",
			want:   "uplink 203.0.113.10, app [203.0.113.10], dmz LINK_IN_USE, ssh 10.77.0.20",
		},
		{
			name:    "another link has the subnet",
			machine: func(w *world) { w.assign(lan1, "10.77.0.9/16") },
			want:    "uplink 203.0.113.10, app SUBNET_OVERLAP, ssh NETWORK_NOT_READY, closed [3]",
		},
		{
			name:    "IPv6 is off, and IPv4 goes on",
			upsert:  "networks: [{name: app, interface: lan0, subnet: 10.77.0.0/24, ipv6: {prefix: 'fd00::/64'}}]",
			machine: func(w *world) { w.noIPv6 = true },
			want:    "uplink 203.0.113.10, app IPV6_DISABLED, ssh 10.77.0.20",
		},
		{
			name:   "half of a pool is there",
			upsert: "networks: [{name: app, interface: lan0, subnet: 10.77.0.0/24, nat: {addresses: [203.0.113.10, 203.0.113.11]}}]",
			want:   "uplink 203.0.113.10, app NO_PUBLIC_ADDRESS, ssh 10.77.0.20",
		},
		{
			name:    "a forward follows its host",
			machine: func(w *world) { w.hosts["db"] = netip.MustParseAddr("10.77.0.99") },
			want:    "uplink 203.0.113.10, app [203.0.113.10], ssh 10.77.0.99",
		},
		{
			name:    "another machine has the host's address",
			machine: func(w *world) { w.hosts["db"] = netip.Addr{} },
			want:    "uplink 203.0.113.10, app [203.0.113.10], ssh TARGET_HELD",
		},
		{
			name:    "a service has the port",
			machine: func(w *world) { w.listen("0.0.0.0:2023", false) },
			want:    "uplink 203.0.113.10, app [203.0.113.10], ssh SHADOWS_LISTENER",
		},
		{name: "a service has the port on loopback", machine: func(w *world) { w.listen("127.0.0.1:2023", false) }, want: applied},
		{
			name:    "shadow_local does not take the API's port",
			upsert:  "forwards: [{name: ssh, public_port: 2023, reservation: db, shadow_local: true}]",
			machine: func(w *world) { w.listen("[::]:2023", true) },
			want:    "uplink 203.0.113.10, app [203.0.113.10], ssh SHADOWS_API",
		},
		{
			name:   "a forward that names the primary outranks one that defaults to it",
			upsert: "forwards: [{name: web, public_ip: 203.0.113.10, public_port: 2020-2029, private_ip: 10.77.0.30}]",
			want:   "uplink 203.0.113.10, app [203.0.113.10], ssh PORT_CONFLICT, web 10.77.0.30",
		},
		{
			name:   "static NATs on the primary, and on an absent address",
			upsert: "static_nats: [{name: a, public_ip: 203.0.113.10, reservation: db}, {name: b, public_ip: 203.0.113.11, private_ip: 10.77.0.30}]",
			want:   applied + ", a PRIMARY_ADDRESS, b NO_PUBLIC_ADDRESS",
		},
		{
			name:   "a reserved host is on the address that another static NAT names",
			upsert: "static_nats: [{name: b, public_ip: 203.0.113.12, private_ip: 10.77.0.30}, {name: a, public_ip: 203.0.113.11, reservation: db}]",
			machine: func(w *world) {
				w.assign(wan0, "203.0.113.11/32")
				w.assign(wan0, "203.0.113.12/32")
				w.hosts["db"] = netip.MustParseAddr("10.77.0.30")
			},
			want: "uplink 203.0.113.10, app [203.0.113.10], ssh 10.77.0.30, b TARGET_HELD, a 10.77.0.30",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			if test.machine != nil {
				test.machine(w)
			}
			if got := strings.Join(states(w.plan(written(t, test.upsert).New)), ", "); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestIPv6LeavesFromTheAddressThatLastsLongest(t *testing.T) {
	w := newWorld()
	g := written(t, "").New
	for _, better := range []func(){
		func() { w.assign(wan0, "2001:db8::1/64").Unstable = true },
		func() { w.assign(wan0, "fd00:9::1/64") },
		func() { w.assign(wan0, "2001:db8::2/64").Ours = true },
		func() { w.assign(wan0, "2001:db8::9/64") },
		func() { w.assign(wan0, "2001:db8::3/64") },
	} {
		better()
		want := w.addresses[len(w.addresses)-1].Prefix.Addr()
		if got := w.plan(g).Policy.Primary6; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestOnlyANewConflictRefusesAWrite(t *testing.T) {
	w := newWorld()
	w.listen("0.0.0.0:22", false)
	w.listen("0.0.0.0:2023", false) // which the stored spec shadows already
	for upsert, want := range map[string][]string{
		"forwards: [{name: web, public_port: 80, reservation: db}]":                                                nil,
		"forwards: [{name: ssh, protocol: tcp, public_port: 2023, reservation: db, private_port: 22}]":             nil,
		"forwards: [{name: web, public_port: 22, reservation: db}]":                                                {"forwards[web].public_port"},
		"static_nats: [{name: a, public_ip: 203.0.113.10, reservation: db}]":                                       {"static_nats[a].public_ip"},
		"networks: [{name: dmz, interface: lo, subnet: 10.78.0.0/24}]":                                             {"networks[dmz].interface"},
		"networks: [{name: dmz, interface: lan1, subnet: 203.0.0.0/16}]":                                           {"networks[dmz].subnet"},
		"forwards: [{name: web, public_ip: 203.0.113.10, public_port: 2023, reservation: db, shadow_local: true}]": {"forwards[web].public_port"},
		"uplink: {mac: 02:00:00:00:00:03}":                                                                         {"networks[app].interface"},
	} {
		var got []string
		for _, v := range plan.Conflicts(written(t, upsert), w.machine(), w.listeners) {
			got = append(got, v.Path)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: (-want +got):\n%s", upsert, diff)
		}
	}
}
