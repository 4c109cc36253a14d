package spec_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// A write checks only what it concerns. It must still accept just what parsing
// the whole spec anew accepts, give the same gateway, and refuse in the same words.
func TestAWriteAgreesWithParsingTheWholeSpec(t *testing.T) {
	d := dice{rand.New(rand.NewPCG(7, 7))}
	current := gateway(t, withNetworks("{name: n0, interface: lan0, subnet: 10.0.0.0/24}"))
	outcomes := map[problem.Reason]int{}
	for range 6000 {
		upsert, remove := d.update()
		merged := merge(current.Message(), upsert, remove)
		var delta *spec.Delta
		var err error
		if d.IntN(10) == 0 {
			d.Shuffle(len(merged.Forwards), func(i, j int) { merged.Forwards[i], merged.Forwards[j] = merged.Forwards[j], merged.Forwards[i] })
			slices.Reverse(merged.Reservations)
			delta, err = current.Apply(merged)
		} else {
			delta, err = current.Update(upsert, remove)
		}

		whole, wholeErr := spec.Parse(merged)
		got, _ := errors.AsType[spec.Violations](err)
		want, _ := errors.AsType[spec.Violations](wholeErr)
		if !slices.EqualFunc(got, want, sameViolation) {
			t.Fatalf("upsert %v, delete %v:\ngot\n%v\nwant\n%v", upsert, remove, err, wholeErr)
		}
		if err != nil {
			outcomes[got[0].Reason]++
			continue
		}
		if !proto.Equal(delta.New.Message(), merged) {
			t.Fatalf("upsert %v, delete %v: got %v, want %v", upsert, remove, delta.New.Message(), merged)
		}
		if want, got := describe(whole), describe(delta.New); !slices.Equal(want, got) {
			t.Fatalf("upsert %v, delete %v: (-whole +written):\n%s", upsert, remove, cmp.Diff(want, got))
		}
		checkEditsAreComplete(t, delta)
		current = delta.New
		outcomes["valid"]++
	}
	for _, outcome := range []problem.Reason{"valid", problem.BadValue, problem.Conflict, problem.MissingReference, problem.InUse} {
		if outcomes[outcome] < 100 {
			t.Errorf("only %d writes were %s", outcomes[outcome], outcome)
		}
	}
}

// sameViolation allows that an update blames a broken reference on the deletion that broke it.
func sameViolation(written, whole spec.Violation) bool {
	return written == whole || written.Reason == problem.InUse && written.Other == whole.Path
}

// describe lists what a gateway's indexes say, and checks that each reference is to the gateway's own resource.
func describe(g *spec.Gateway) (lines []string) {
	for r := range g.Reservations().All() {
		lines = append(lines, fmt.Sprint(r.Path(), r.Network == g.Network(r.Network.Name), r.Network.Name, g.ReservationOf(r.Network.Name, r.MAC) == r))
		for user := range g.UsersOf(r) {
			lines = append(lines, fmt.Sprint("  used by ", user.Info().Path(), g.Resources(user.Info().Kind).Get(user.Info().Name) == user))
		}
	}
	for f := range g.Forwards().All() {
		r := f.Target.Reservation
		lines = append(lines, fmt.Sprint(f.Path(), f.Target.Network == g.Network(f.Target.Network.Name), r == nil || r == g.Reservations().Get(r.Name)))
	}
	for r := range g.Records().All() {
		lines = append(lines, fmt.Sprint(r.Path(), slices.Index(slices.Collect(g.RecordsOf(r.Host)), r), len(slices.Collect(g.RecordsOf(r.Host)))))
	}
	return append(lines, fmt.Sprint(slices.Collect(g.NamedHosts())))
}

func checkEditsAreComplete(t *testing.T, delta *spec.Delta) {
	t.Helper()
	resources := map[spec.Resource]bool{}
	for r := range delta.Old.All() {
		resources[r] = true
	}
	for _, e := range delta.Edits {
		if e.Old != nil && !resources[e.Old] {
			t.Fatalf("the edit of %s starts from a resource that was not there", e.Info().Path())
		}
		delete(resources, e.Old)
		if e.New != nil {
			resources[e.New] = true
		}
	}
	for r := range delta.New.All() {
		if !resources[r] {
			t.Fatalf("no edit brings %s", r.Info().Path())
		}
		delete(resources, r)
	}
	if len(resources) > 0 {
		t.Fatalf("%d resources went without an edit", len(resources))
	}
}

// merge is what an update means, at its plainest.
func merge(current, upsert *pb.Spec, remove *pb.ResourceNames) *pb.Spec {
	merged := proto.CloneOf(current)
	upsert.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if !field.IsList() {
			merged.ProtoReflect().Set(field, value)
		}
		return true
	})
	merged.Networks = mergeList(merged.Networks, upsert.Networks, remove.Networks)
	merged.Reservations = mergeList(merged.Reservations, upsert.Reservations, remove.Reservations)
	merged.Forwards = mergeList(merged.Forwards, upsert.Forwards, remove.Forwards)
	merged.StaticNats = mergeList(merged.StaticNats, upsert.StaticNats, remove.StaticNats)
	merged.FirewallRules = mergeList(merged.FirewallRules, upsert.FirewallRules, remove.FirewallRules)
	merged.DnsRecords = mergeList(merged.DnsRecords, upsert.DnsRecords, remove.DnsRecords)
	return merged
}

func mergeList[R interface{ GetName() string }](list, upserts []R, deletions []string) []R {
	named := func(name string) func(R) bool {
		return func(r R) bool { return strings.EqualFold(r.GetName(), name) }
	}
	for _, name := range deletions {
		list = slices.DeleteFunc(list, named(name))
	}
	for _, r := range upserts {
		if i := slices.IndexFunc(list, named(r.GetName())); i >= 0 {
			list[i] = r
		} else {
			list = append(list, r)
		}
	}
	return list
}

// dice draws from so few names, addresses and ports that resources often collide.
type dice struct{ *rand.Rand }

func (d dice) pick(options ...string) string { return options[d.IntN(len(options))] }

func (d dice) host() string {
	return fmt.Sprintf("10.0.%s.%d", d.pick("0", "0", "0", "1"), 1+d.IntN(12))
}

func (d dice) public() string { return fmt.Sprint("192.0.2.", 1+d.IntN(6)) }

func (d dice) target() (reservation, privateIP string) {
	if d.IntN(3) == 0 {
		return "", d.host()
	}
	return fmt.Sprint(d.pick("r", "R"), d.IntN(6)), ""
}

// longOptions now and then returns one of which a reply cannot hold two.
func (d dice) longOptions() []*pb.DhcpOption {
	if d.IntN(3) > 0 {
		return nil
	}
	return []*pb.DhcpOption{{Code: 200 + d.Uint32N(2), Text: strings.Repeat("x", 600)}}
}

func (d dice) update() (*pb.Spec, *pb.ResourceNames) {
	upsert := &pb.Spec{}
	remove := &pb.ResourceNames{}
	for _, n := range d.Perm(6)[:1+d.IntN(3)] {
		name := func(prefix string) string { return fmt.Sprint(d.pick(prefix, strings.ToUpper(prefix)), n) }
		switch d.IntN(20) {
		case 0:
			upsert.Networks = append(upsert.Networks, &pb.Network{
				Name: name("n"), Interface: d.pick("lan0", "lan1"), Subnet: d.pick("10.0.0.0/24", "10.0.1.0/24", "10.0.0.0/23"),
				Nat:  &pb.NetworkNat{Addresses: []string{d.public()}},
				Dhcp: &pb.Dhcp{Ignore: []string{fmt.Sprintf("02:00:00:00:00:%02x", d.IntN(20))}, Options: d.longOptions()},

				RoutedSubnets: []*pb.RoutedSubnet{{Subnet: d.pick("10.0.1.0/24", "10.9.0.0/24"), Reservation: d.pick("", "r0", "r1")}}[:d.IntN(4)/3],
				Dns:           &pb.NetworkDns{Sees: []string{d.pick("n0", "*")}[:d.IntN(2)]},
			})
		case 1:
			remove.Networks = append(remove.Networks, name("n"))
		case 2, 3, 4:
			upsert.Reservations = append(upsert.Reservations, &pb.Reservation{
				Name: name("r"), Network: d.pick("", "", "n0"), Mac: fmt.Sprint("02:00:00:00:00:0", d.IntN(10)), Ip: d.pick(d.host(), d.host(), ""),
				Options: d.longOptions(),
			})
		case 5:
			remove.Reservations = append(remove.Reservations, name("r"))
		case 6, 7, 8:
			first := 1 + d.IntN(12)
			f := &pb.Forward{
				Name: name("f"), Protocol: d.pick("tcp", "udp", ""), PublicIp: d.pick("", "192.0.2.1"), PublicPort: fmt.Sprint(first, "-", first+d.IntN(4)),
			}
			f.Reservation, f.PrivateIp = d.target()
			upsert.Forwards = append(upsert.Forwards, f)
		case 9, 10:
			remove.Forwards = append(remove.Forwards, name("f"))
		case 11, 12:
			s := &pb.StaticNat{Name: name("s"), PublicIp: d.public()}
			s.Reservation, s.PrivateIp = d.target()
			upsert.StaticNats = append(upsert.StaticNats, s)
		case 13:
			remove.StaticNats = append(remove.StaticNats, name("s"))
		case 14:
			upsert.FirewallRules = append(upsert.FirewallRules, &pb.FirewallRule{
				Name: name("rule"), Direction: d.pick("ingress", "egress"),
				Sources: []string{d.pick("reservation:r0", "reservation:R1", "network:n0", "network:n1")}[:d.IntN(2)],
			})
			upsert.Dns = &pb.Dns{Upstreams: []string{d.host()}}
		case 16, 17:
			r := &pb.DnsRecord{Name: name("d"), Host: d.pick("a.priv", "b.priv"), Networks: []string{d.pick("n0", "n1")}[:d.IntN(4)/3]}
			r.Reservation, _ = d.target()
			if r.Reservation == "" {
				r.Values = []string{d.pick("10.0.0.1", "c.priv", "c.priv")}
			}
			upsert.DnsRecords = append(upsert.DnsRecords, r)
		case 18:
			remove.DnsRecords = append(remove.DnsRecords, name("d"))
		case 19:
			remove.FirewallRules = append(remove.FirewallRules, name("rule"))
		case 15:
			upsert.Uplink = &pb.Uplink{Interface: d.pick("wan0", "lan0", "lan1"), Addresses: []string{d.pick(d.public(), "10.0.1.9")}}
		}
	}
	return upsert, remove
}
