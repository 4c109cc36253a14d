package spec_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/gwagent/gwagent/internal/cli/specfile"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	uplink = "uplink: {interface: wan0}\n"
	app    = "{name: app, interface: lan0, subnet: 10.77.0.0/24}"
	db     = "{name: db, mac: 02:77:00:00:00:0a, ip: 10.77.0.20}"
	ssh    = "{name: ssh, protocol: tcp, public_port: 2023, reservation: db, private_port: 22}"
)

func list(name string, items ...string) string {
	return name + ": [" + strings.Join(items, ", ") + "]\n"
}

// Each of these returns a whole spec around the given part.
func withNetworks(items ...string) string { return uplink + list("networks", items...) }

func withDHCP(fields string) string {
	return withNetworks("{name: app, interface: lan0, subnet: 10.77.0.0/24, dhcp: {" + fields + "}}")
}

func withReservations(items ...string) string {
	return withNetworks(app) + list("reservations", items...)
}

func withForwards(items ...string) string { return withReservations(db) + list("forwards", items...) }

func message(t *testing.T, text string) *pb.Spec {
	t.Helper()
	src, err := specfile.Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return src
}

func gateway(t *testing.T, text string) *spec.Gateway {
	t.Helper()
	src := message(t, text)
	g, err := spec.Parse(src)
	if err != nil {
		t.Fatal(err)
	}
	if !proto.Equal(src, message(t, text)) {
		t.Fatal("Parse changed its input")
	}
	return g
}

// checkViolations compares err with lines of "REASON path [other]".
func checkViolations(t *testing.T, err error, want ...string) {
	t.Helper()
	var violations spec.Violations
	if err != nil && !errors.As(err, &violations) {
		t.Fatalf("got %v, want Violations", err)
	}
	var got []string
	for _, v := range violations {
		got = append(got, strings.TrimSpace(fmt.Sprint(v.Reason, " ", v.Path, " ", v.Other)))
		if !strings.Contains(v.Message, v.Other) || (v.Value != "" && !strings.Contains(v.Message, spec.Quote(v.Value))) {
			t.Errorf("the message leaves out the value or the other path: %+v", v)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("violations (-want +got):\n%s\n%v", diff, err)
	}
}

func TestNetworkDefaults(t *testing.T) {
	want := message(t, `networks:
- name: app
  interface: lan0
  subnet: 10.77.0.0/24
  address: 10.77.0.1
  masquerade: true
  dns: {enabled: true}
  nat: {sources: [10.77.0.0/24]}
  domain: priv
  dhcp: {enabled: true, dynamic: true, pool: 10.77.0.2-10.77.0.254, probe: true,
    lease_time: 1h, renew_time: 30s, rebind_time: 2m, settle_time: 10m,
    push_default_route: true, push_dns: true, dns_servers: [10.77.0.1], dns_search: [priv]}
`).GetNetworks()[0]
	g := gateway(t, withNetworks(app))
	if diff := cmp.Diff(want, g.Network("APP").Effective(), protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if got := g.Networks()[0].Hosts().String(); got != "10.77.0.1-10.77.0.254" {
		t.Errorf("hosts: got %s", got)
	}
	if n := g.Network("other"); n != nil {
		t.Errorf("found %v under another name", n)
	}
}

func TestTimers(t *testing.T) {
	for fields, want := range map[string]string{
		"lease_time: 3":                    "{3s 1s 2s 10m0s}",
		"lease_time: 4s":                   "{4s 2s 3s 10m0s}",
		"lease_time: 5s":                   "{5s 2s 4s 10m0s}",
		"lease_time: 10s, settle_time: 0s": "{10s 5s 8s 0s}",
		"lease_time: 2m":                   "{2m0s 30s 1m45s 10m0s}",
		"renew_time: 10m":                  "{1h0m0s 10m0s 20m0s 10m0s}",
		"renew_time: 30m":                  "{1h0m0s 30m0s 52m30s 10m0s}",
		"rebind_time: 21s":                 "{1h0m0s 10s 21s 10m0s}",
		"lease_time: 4294967294":           "{1193046h28m14s 30s 2m0s 10m0s}",
	} {
		if got := fmt.Sprint(gateway(t, withDHCP(fields)).Networks()[0].DHCP.Timers); got != want {
			t.Errorf("%s: got %s, want %s", fields, got, want)
		}
	}
}

func TestForwards(t *testing.T) {
	g := gateway(t, withForwards(
		`{name: " a ", protocol: " TCP", public_port: 0022, reservation: " DB ", sources: [0.0.0.0/0, 192.0.2.1]}`,
		`{name: b, protocol: udp, public_port: 22, private_ip: 10.77.0.30, sources: [192.0.2.7, 198.51.100.1, 192.0.2.0/24]}`,
		`{name: c, public_ip: 203.0.113.11, public_port: 20 - 29, private_ip: 10.77.0.30, private_port: "120:129"}`,
		`{name: d, public_ip: 203.0.113.12, public_port: 65530-65535, private_ip: 10.77.0.30, private_port: 80}`,
	))
	want := []string{
		"a [tcp] 22 to db app 22 from []",
		"b [udp] 22 to 10.77.0.30 app 22 from [192.0.2.0-192.0.2.255 198.51.100.1-198.51.100.1]",
		"c [tcp udp] 20-29 to 10.77.0.30 app 120-129 from []",
		"d [tcp udp] 65530-65535 to 10.77.0.30 app 80 from []",
	}
	var got []string
	for f := range g.Forwards().All() {
		target := f.Target.IP.String()
		if r := f.Target.Reservation; r != nil {
			target = string(r.Name)
		}
		got = append(got, fmt.Sprintf("%s %v %v to %s %s %v from %v",
			f.Name, f.Protocols, f.PublicPorts, target, f.Target.Network.Name, f.PrivatePorts, f.Sources))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestViolationText(t *testing.T) {
	src := message(t, withForwards(ssh, "{name: web, public_port: 2020-2030, reservation: db}"))
	src.Reservations[0].Mac = "a\n" + strings.Repeat("é", 1000)
	_, err := spec.Parse(src)
	want := `reservations[db].mac: "a\n` + strings.Repeat("é", 49) + `..." is not a MAC address such as 02:00:5e:10:00:0a
forwards[web].public_port: "2020-2030" overlaps forwards[ssh].public_port`
	var violations spec.Violations
	if !errors.As(err, &violations) || err.Error() != want {
		t.Fatalf("got\n%v\nwant\n%s", err, want)
	}
	wantDetail := &pb.Violation{
		Reason: "CONFLICT", Path: "forwards[web].public_port", Value: "2020-2030",
		OtherPath: "forwards[ssh].public_port", Message: `"2020-2030" overlaps forwards[ssh].public_port`, DependsOn: "forwards[ssh]",
	}
	if got := violations.Proto().GetViolations()[1]; !proto.Equal(got, wantDetail) {
		t.Errorf("got %v, want %v", got, wantDetail)
	}
}

func addUnknownField(m proto.Message) {
	m.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
}

func TestUnknownFields(t *testing.T) {
	src := message(t, withDHCP("routes: [{destination: 10.88.0.0/16}]"))
	request := &pb.ApplyRequest{Spec: src}
	if got := spec.UnknownFields(request); got != nil {
		t.Fatalf("a clean request has %v", got)
	}
	for _, m := range []proto.Message{request, src, src.GetUplink(), src.GetNetworks()[0].GetDhcp().GetRoutes()[0]} {
		addUnknownField(m)
	}
	inSpec := []string{"BAD_VALUE spec", "BAD_VALUE uplink", "BAD_VALUE networks[app].dhcp.routes[0]"}
	_, err := spec.Parse(src)
	checkViolations(t, err, inSpec...)
	checkViolations(t, spec.UnknownFields(request), append([]string{"BAD_VALUE request"}, inSpec...)...)
}

// large returns a valid spec of the given size.
func large(reservations, forwards int) *pb.Spec {
	src := &pb.Spec{
		Uplink:   &pb.Uplink{Interface: "wan0"},
		Networks: []*pb.Network{{Name: "app", Interface: "lan0", Subnet: "10.0.0.0/8"}},
	}
	for i := range reservations {
		src.Reservations = append(src.Reservations, &pb.Reservation{
			Name: fmt.Sprint("r", i), Mac: fmt.Sprintf("02%010x", i), Ip: fmt.Sprintf("10.%d.%d.%d", 1+i>>16, i>>8&255, i&255),
		})
	}
	for i := range forwards {
		src.Forwards = append(src.Forwards, &pb.Forward{
			Name: fmt.Sprint("f", i), Protocol: "tcp", PublicIp: fmt.Sprint("203.0.113.", 1+i/50000),
			PublicPort: fmt.Sprint(1 + i%50000), Reservation: fmt.Sprint("r", i%reservations),
		})
	}
	return src
}

func TestLimits(t *testing.T) {
	src := large(65536, 131072)
	_, err := spec.Parse(src)
	checkViolations(t, err)

	// Past a limit nothing else is checked, or these empty resources would be reported.
	src.Networks = make([]*pb.Network, 65)
	src.Reservations = append(src.Reservations, &pb.Reservation{})
	src.Forwards[0].Protocol = "both"
	_, err = spec.Parse(src)
	want := `networks: has 65 networks, and the limit is 64
reservations: has 65537 reservations, and the limit is 65536
forwards: has 131073 protocol-port pairs, and the limit is 131072`
	if err == nil || err.Error() != want {
		t.Errorf("got\n%v\nwant\n%s", err, want)
	}

	_, err = spec.Parse(&pb.Spec{Uplink: &pb.Uplink{Interface: strings.Repeat(" ", spec.MaxBytes)}})
	checkViolations(t, err, "BAD_VALUE spec")
}

func BenchmarkParse(b *testing.B) {
	src := large(65536, 100000)
	for b.Loop() {
		if _, err := spec.Parse(src); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkUnknownFields(b *testing.B) {
	src := large(1, 100000)
	for b.Loop() {
		if found := spec.UnknownFields(src); found != nil {
			b.Fatal(found)
		}
	}
}

func BenchmarkUpdateOneReservation(b *testing.B) {
	for _, reservations := range []int{500, 50000} {
		b.Run(fmt.Sprint(reservations), func(b *testing.B) {
			g, err := spec.Parse(large(reservations, 2*reservations))
			if err != nil {
				b.Fatal(err)
			}
			upsert := &pb.Spec{Reservations: []*pb.Reservation{{Name: "r7", Mac: "02:00:00:00:00:07", Ip: "10.9.9.9"}}}
			for b.Loop() {
				if _, err := g.Update(upsert, nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
