package plan_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/nftables/expr"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Whatever happens to the spec, the machine and the hosts, a plan that builds on
// the last must equal one made from nothing, and its change must lead to its table.
func TestAPlanThatBuildsOnTheLastEqualsAFreshOne(t *testing.T) {
	s := story{Rand: rand.New(rand.NewPCG(3, 3)), world: newWorld()}
	current, change := plan.Empty().Next(s.input(spec.Whole(written(t, "").New)))
	table := current.Policy.Elements()
	review := (*ruleset.Review)(nil).Next(change)
	seen := map[string]bool{}

	for step := range 3000 {
		delta, err := current.Gateway.Update(s.update())
		if err != nil {
			delta = spec.Unchanged(current.Gateway)
		}
		rerouted := s.moveHosts(delta)
		s.changeMachine()
		in := s.input(delta)
		in.Rerouted.Names = rerouted
		current, change = current.Next(in)
		review = review.Next(change)
		follow(table, change)

		fresh := s.plan(delta.New)
		if want, got := states(fresh), states(current); !slices.Equal(want, got) {
			t.Fatalf("step %d: the states differ (-fresh +built):\n%s", step, cmp.Diff(want, got))
		}
		if want := fresh.Policy.Elements(); !maps.EqualFunc(want, table, maps.Equal) {
			t.Fatalf("step %d: the elements differ (-fresh +built):\n%s", step, cmp.Diff(want, table))
		}
		if want, got := outline(fresh.Policy), outline(current.Policy); !slices.Equal(want, got) {
			t.Fatalf("step %d: the layouts differ (-fresh +built):\n%s", step, cmp.Diff(want, got))
		}
		if change.SameLayout() && !slices.Equal(outline(change.Before), outline(change.After)) {
			t.Fatalf("step %d: the layout changed unannounced", step)
		}
		// Not every review is asked for, so some build on one that is several changes old.
		if s.IntN(3) == 0 {
			freshReview := (*ruleset.Review)(nil).Next(fresh.Policy.Unchanged())
			if !slices.Equal(freshReview.Advice(), review.Advice()) {
				t.Fatalf("step %d: the advice is %v, want %v", step, review.Advice(), freshReview.Advice())
			}
		}
		for _, state := range states(current) {
			seen[state[strings.LastIndex(state, " ")+1:]] = true
		}
	}
	for _, reason := range []string{"PORT_CONFLICT", "TARGET_HELD", "NO_PUBLIC_ADDRESS", "SHADOWS_LISTENER", "NETWORK_NOT_READY", "PRIMARY_ADDRESS"} {
		if !seen[reason] {
			t.Errorf("nothing was ever %s", reason)
		}
	}
}

func TestAChangeHoldsOnlyWhatAWriteConcerns(t *testing.T) {
	w := newWorld()
	upsert := &pb.Spec{}
	for i := range 1000 {
		upsert.Forwards = append(upsert.Forwards, &pb.Forward{Name: fmt.Sprint("f", i), PublicPort: fmt.Sprint(i + 1), PrivateIp: "10.77.0.30"})
	}
	large, err := written(t, "").New.Update(upsert, nil)
	if err != nil {
		t.Fatal(err)
	}
	current := w.plan(large.New)
	for upsert, want := range map[string]int{
		"forwards: [{name: f7, public_port: 8, reservation: db}]":              1,
		"reservations: [{name: db, mac: 02:77:00:00:00:0a, ip: 10.77.0.21}]":   1,
		"firewall_rules: [{name: all, direction: ingress, protocol: tcp}]":     0,
		"static_nats: [{name: one, public_ip: 203.0.113.11, reservation: db}]": 0,
		"uplink: {interface: wan0, addresses: [203.0.113.11]}":                 0,
	} {
		delta, err := large.New.Update(message(t, upsert), nil)
		if err != nil {
			t.Fatal(err)
		}
		if _, change := current.Next(w.input(delta)); len(change.Come.Forwards) != want || len(change.Gone.Forwards) != want {
			t.Errorf("%s: %d forwards go and %d come, want %d", upsert, len(change.Gone.Forwards), len(change.Come.Forwards), want)
		}
	}
	if next, _ := current.Next(w.input(spec.Unchanged(large.New))); next.Policy != current.Policy {
		t.Error("a pass with nothing to do made a new policy")
	}
}

// follow does to a copy of the table's elements what the kernel is told to do.
func follow(table ruleset.Contents, change *ruleset.Change) {
	before, after := change.Elements()
	for set, elements := range before {
		for key := range elements {
			delete(table[set], key)
		}
	}
	for set, elements := range after {
		if table[set] == nil {
			table[set] = ruleset.Elements{}
		}
		maps.Copy(table[set], elements)
	}
	maps.DeleteFunc(table, func(_ string, elements ruleset.Elements) bool { return len(elements) == 0 })
}

// outline lists a layout's names, the length of each rule, and the addresses and ports that it translates to.
func outline(policy *ruleset.Policy) []string {
	layout := policy.Layout()
	lines := slices.Clone(layout.Counters)
	for _, set := range layout.Sets {
		lines = append(lines, set.Name)
	}
	for _, chain := range layout.Chains {
		line := []byte(chain.Name)
		for _, rule := range chain.Rules {
			line = append(line, 'a'+byte(len(*rule)))
			for _, e := range *rule {
				if constant, ok := e.(*expr.Immediate); ok {
					line = append(line, constant.Data...)
				}
			}
		}
		lines = append(lines, string(line))
	}
	return lines
}

// story draws from so few names, addresses and ports that they often meet.
type story struct {
	*rand.Rand
	*world
}

func (s story) pick(options ...string) string { return options[s.IntN(len(options))] }
func (s story) public() string                { return fmt.Sprint("203.0.113.", 10+s.IntN(4)) }
func (s story) private() string               { return fmt.Sprint("10.77.0.", 20+s.IntN(6)) }

func (s story) ports() string {
	first := 1 + s.IntN(10)
	return fmt.Sprint(first, "-", first+s.IntN(3))
}

func (s story) sources() []string {
	return [][]string{nil, nil, {"192.0.2.0/24"}, {"192.0.2.1", "198.51.100.0/25"}}[s.IntN(4)]
}

func (s story) orNames(addresses []string) []string {
	if s.IntN(3) > 0 {
		return addresses
	}
	return []string{fmt.Sprint("reservation:r", s.IntN(3)), s.pick("reservation:db", "reservation:r0", "network:app")}[:1+s.IntN(2)]
}

func (s story) target() (reservation, privateIP string) {
	if s.IntN(2) == 0 {
		return "", s.private()
	}
	return fmt.Sprint("r", s.IntN(3)), ""
}

func (s story) update() (*pb.Spec, *pb.ResourceNames) {
	upsert := &pb.Spec{}
	remove := &pb.ResourceNames{}
	for _, n := range s.Perm(5)[:s.IntN(3)] {
		name := fmt.Sprint("r", n)
		switch s.IntN(12) {
		case 0, 1:
			upsert.Reservations = append(upsert.Reservations, &pb.Reservation{Name: name, Mac: fmt.Sprint("02:00:00:00:00:0", n), Ip: s.private()})
		case 2, 3, 4:
			f := &pb.Forward{Name: name, Protocol: s.pick("tcp", "udp", ""), PublicIp: s.pick("", s.public()), PublicPort: s.ports(), Sources: s.sources()}
			f.Reservation, f.PrivateIp = s.target()
			upsert.Forwards = append(upsert.Forwards, f)
		case 5, 6:
			static := &pb.StaticNat{Name: name, PublicIp: s.public()}
			static.Reservation, static.PrivateIp = s.target()
			upsert.StaticNats = append(upsert.StaticNats, static)
		case 7, 8:
			upsert.FirewallRules = append(upsert.FirewallRules, &pb.FirewallRule{
				Name: name, Direction: s.pick("ingress", "ingress", "egress", "local"), Action: s.pick("allow", "allow", "drop"), Priority: new(s.Uint32N(3)),
				Protocol: s.pick("tcp", "both"), Ports: []string{s.pick(s.ports(), "1-20")},
				Sources: s.orNames(s.sources()), Destinations: s.orNames([]string{s.public()}[:s.IntN(2)]),
			})
		case 9:
			remove.Forwards = append(remove.Forwards, name)
			remove.FirewallRules = append(remove.FirewallRules, name)
		case 10:
			remove.StaticNats = append(remove.StaticNats, name)
		case 11:
			upsert.Firewall = &pb.Firewall{DefaultIngress: s.pick("allow", "drop")}
		}
	}
	if s.IntN(40) == 0 {
		upsert.Uplink = &pb.Uplink{Interface: "wan0", Primary: s.pick("", s.public())}
	}
	if s.IntN(40) == 0 {
		upsert.Networks = []*pb.Network{{Name: "app", Interface: s.pick("lan0", "lan1", "absent"), Subnet: "10.77.0.0/24", Masquerade: new(s.IntN(2) == 0)}}
		upsert.Networks[0].Nat = &pb.NetworkNat{Addresses: []string{s.public(), s.public()}[:s.IntN(3)]}
	}
	return upsert, remove
}

// moveHosts puts some hosts elsewhere, never two on one address, and returns their names.
func (s story) moveHosts(delta *spec.Delta) (rerouted []spec.Name) {
	taken := map[netip.Addr]bool{}
	for r := range delta.New.Reservations().All() {
		before := s.Locate(r, spec.IPv4)
		now := before
		if s.IntN(8) == 0 {
			now = netip.MustParseAddr(s.private())
		}
		if taken[now] {
			now = netip.Addr{}
		}
		taken[now] = true
		s.hosts[r.Name.Key()] = now
		if now != before {
			rerouted = append(rerouted, r.Name.Key())
		}
	}
	return rerouted
}

func (s story) changeMachine() {
	switch s.IntN(40) {
	case 0, 1, 2, 3:
		prefix := s.public() + "/24"
		if !s.machine().Has(plan.Address{Link: wan0, Prefix: netip.MustParsePrefix(prefix)}) {
			s.assign(wan0, prefix)
		}
	case 4:
		s.addresses = slices.DeleteFunc(s.addresses, func(plan.Assigned) bool { return s.IntN(3) == 0 })
	case 5:
		s.listeners = nil
		s.listen(fmt.Sprint("0.0.0.0:", 1+s.IntN(20)), false)
	}
}
