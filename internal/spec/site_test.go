package spec_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// withSite returns a spec with two networks and a host in each. fields are those of the first network.
func withSite(fields, rest string) string {
	return withNetworks("{name: app, interface: lan0, subnet: 10.77.0.0/24, "+fields+"}", "{name: far, interface: lan1, subnet: 10.78.0.0/24}") +
		list("reservations", db, "{name: other, mac: 02:77:00:00:00:0b, ip: 10.78.0.20}") + rest
}

func TestViolationsOfASite(t *testing.T) {
	const routed, record = "networks[app].routed_subnets", "dns_records[r]"
	pods := "routed_subnets: [{subnet: 10.244.0.0/16}]"
	records := func(fields ...string) string {
		for i := range fields {
			fields[i] = fmt.Sprintf("{name: %s, %s}", strings.Repeat("r", i+1), fields[i])
		}
		return list("dns_records", fields...)
	}
	many := func(n int, format string) string {
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprintf(format, i/256, i%256)
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	for _, c := range []struct{ fields, rest, want string }{
		{"routed_subnets: [{subnet: 10.77.0.128/25}]", "", "CONFLICT " + routed + "[0].subnet networks[app].subnet"},
		{"routed_subnets: [{subnet: 10.78.0.128/25}]", "", "CONFLICT networks[far].subnet " + routed + "[0].subnet"},
		{"routed_subnets: [{subnet: 10.9.0.0/16}, {subnet: 10.9.1.0/24}]", "", "CONFLICT " + routed + "[1].subnet " + routed + "[0].subnet"},
		{"routed_subnets: [{subnet: 'fd09::/64'}]", "", "CONFLICT " + routed + "[0].subnet networks[app].ipv6.prefix"},
		{"routed_subnets: [{subnet: 0.0.0.0/0}]", "", "BAD_VALUE " + routed + "[0].subnet"},
		{"routed_subnets: [{subnet: 169.254.1.0/24}]", "", "BAD_VALUE " + routed + "[0].subnet"},
		{"routed_subnets: [{subnet: 10.9.0.0/16, via: 10.78.0.5}]", "", "BAD_VALUE " + routed + "[0].via"},
		{"routed_subnets: [{subnet: 10.9.0.0/16, via: 10.77.0.1}]", "", "CONFLICT " + routed + "[0].via networks[app].address"},
		{"routed_subnets: [{subnet: 10.9.0.0/16, via: 10.77.0.5, reservation: db}]", "", "CONFLICT " + routed + "[0].via " + routed + "[0].reservation"},
		{"routed_subnets: [{subnet: 10.9.0.0/16, reservation: nobody}]", "", "MISSING_REFERENCE " + routed + "[0].reservation"},
		{"routed_subnets: [{subnet: 10.9.0.0/16, reservation: other}]", "", "CONFLICT " + routed + "[0].reservation networks[far]"},
		{"routed_subnets: " + many(1025, "{subnet: 11.%d.%d.0/24}"), "", "BAD_VALUE " + routed},
		{"routed_subnets: " + many(1024, "{subnet: 11.%d.%d.0/24}"), "", ""},
		{pods + ", nat: {sources: [10.244.1.0/24]}", "forwards: [{name: f, public_port: 80, private_ip: 10.244.0.0}]", ""},
		{pods, "forwards: [{name: f, public_ip: 10.244.0.1, public_port: 80, reservation: db}]", "CONFLICT forwards[f].public_ip " + routed + "[0].subnet"},
		{"nat: {exempt: " + many(4097, "11.%d.%d.0") + "}", "", "BAD_VALUE networks[app].nat.exempt"},

		{"", "firewall_rules: [{name: r, direction: local, sources: [' Reservation: DB', network:far, 10.0.0.0/8]}]", ""},
		{"", "firewall_rules: [{name: r, direction: egress, sources: reservation:nobody}]", "MISSING_REFERENCE firewall_rules[r].sources[0]"},
		{"", "firewall_rules: [{name: r, direction: egress, destinations: [network:db]}]", "MISSING_REFERENCE firewall_rules[r].destinations[0]"},
		{"", "firewall_rules: [{name: r, direction: egress, sources: db}]", "BAD_VALUE firewall_rules[r].sources[0]"},
		{"", "firewall_rules: [{name: r, direction: egress, sources: [" + strings.Repeat("network:app, ", 257) + "]}]", "BAD_VALUE firewall_rules[r].sources"},
		{"", "firewall: {default_local: reject}", "BAD_VALUE firewall.default_local"},

		{"dns: {sees: [nobody]}", "", "MISSING_REFERENCE networks[app].dns.sees[0]"},
		{"dns: {enabled: false}", "dns: {upstreams: 10.77.0.1}", ""},
		{"", "dns: {zones: [{domain: corp, upstreams: 10.77.0.1}]}", "CONFLICT dns.zones[0].upstreams[0] networks[app].address"},
		{"", "dns: {zones: [{domain: corp}]}", "BAD_VALUE dns.zones[0].upstreams"},
		{"", "dns: {zones: [{domain: corp, upstreams: 192.0.2.1}, {domain: Corp., upstreams: 192.0.2.1}]}", "CONFLICT dns.zones[1].domain dns.zones[0].domain"},
		{"", "dns: {cache_size: 1000001}", "BAD_VALUE dns.cache_size"},

		{"", records("host: a.priv"), "BAD_VALUE " + record},
		{"", records("host: a.*.priv, values: 10.0.0.1"), "BAD_VALUE " + record + ".host"},
		{"", records("host: a.priv, values: 10.0.0.256"), "BAD_VALUE " + record + ".values[0]"},
		{"", records("host: a.priv, values: 10 mail.priv"), "BAD_VALUE " + record + ".values[0]"},
		{"", records("host: a.priv, type: NS, values: b.priv"), "BAD_VALUE " + record + ".type"},
		{"", records("host: a.priv, type: AAAA, values: 10.0.0.1"), "BAD_VALUE " + record + ".values[0]"},
		{"", records("host: a.priv, type: CNAME, values: [b.priv, c.priv]"), "BAD_VALUE " + record + ".values"},
		{"", records("host: a.priv, type: SRV, values: 0 5 70000 b.priv"), "BAD_VALUE " + record + ".values[0]"},
		{"", records(`host: a.priv, type: TXT, values: '"open'`), "BAD_VALUE " + record + ".values[0]"},
		{"", records(`host: a.priv, type: TXT, values: "\"a\"\n$INCLUDE /etc/passwd"`), "BAD_VALUE " + record + ".values[0]"},
		{"", records("host: a.priv, values: 10.0.0.1, ttl: 1.5s"), "BAD_VALUE " + record + ".ttl"},
		{"", records("host: a.priv, type: MX, reservation: db"), "CONFLICT " + record + ".type " + record + ".reservation"},
		{"", records("host: a.priv, type: AAAA, reservation: db"), "CONFLICT " + record + ".reservation networks[app].ipv6.prefix"},
		{"", records("host: a.priv, values: b.priv", "host: A.priv., reservation: db"), "CONFLICT dns_records[rr].host " + record + ".host"},
		{"", records("host: a.priv, values: b.priv, networks: app", "host: a.priv, reservation: db, networks: far"), ""},
		{"", "dns_records: " + many(65, "{name: r%d-%d, host: a.priv, values: 10.0.0.1}"), "BAD_VALUE dns_records[r0-64].host"},
	} {
		t.Run(fmt.Sprintf("%.80s", c.fields+c.rest), func(t *testing.T) {
			_, err := spec.Parse(message(t, withSite(c.fields, c.rest)))
			checkViolations(t, err, slices.Collect(strings.Lines(c.want))...)
		})
	}
}

func TestWhatANameIsUsedByCannotBeDeleted(t *testing.T) {
	for fields, user := range map[[2]string]string{
		{"routed_subnets: [{subnet: 10.9.0.0/16, reservation: db}]", ""}:                "networks[app].routed_subnets[0].reservation",
		{"", "firewall_rules: [{name: r, direction: egress, sources: reservation:db}]"}: "firewall_rules[r].sources[0]",
		{"", "dns_records: [{name: r, host: sql.priv, reservation: db}]"}:               "dns_records[r].reservation",
	} {
		_, err := gateway(t, withSite(fields[0], fields[1])).Update(&pb.Spec{}, &pb.ResourceNames{Reservations: []string{"db"}})
		checkViolations(t, err, "IN_USE reservations[db] "+user)
	}
}

func TestRespellingASiteChangesNothing(t *testing.T) {
	before := withSite("routed_subnets: [{subnet: 10.9.0.0/16, reservation: db}, {subnet: 10.8.0.0/16}], dns: {sees: [far]}", `
firewall_rules: [{name: r, direction: local, sources: [reservation:db, network:far]}]
dns: {zones: [{domain: a, upstreams: 192.0.2.1}, {domain: b, upstreams: 192.0.2.1}]}
dns_records: [{name: a, host: a.priv, values: [10.0.0.1, 10.0.0.2]}, {name: t, host: a.priv, type: TXT, values: 'say "hi"'}]`)
	after := withSite("routed_subnets: [{subnet: 10.8.0.0/16}, {subnet: 10.9.0.0/16, reservation: DB}], dns: {enabled: true, sees: [app, FAR]}", `
firewall_rules: [{name: r, direction: Local, sources: [network:Far, reservation:DB, reservation:db]}]
firewall: {default_local: allow}
dns: {zones: [{domain: B., upstreams: "192.0.2.1:53"}, {domain: a, upstreams: 192.0.2.1}], cache_size: 10000}
dns_records:
- {name: a, host: A.priv., type: a, values: [10.0.0.2, 10.0.0.1], ttl: 5, networks: "*"}
- {name: t, host: a.priv, type: TXT, values: '"say \"hi\""'}`)
	delta, err := gateway(t, before).Apply(message(t, after))
	if err != nil {
		t.Fatal(err)
	}
	if changes, _ := delta.Changes(); len(changes) > 0 {
		t.Error(changes)
	}
}

func TestALongTextIsSplitAndLosesNothing(t *testing.T) {
	text := strings.Repeat(`k=rsa; p=\"`, 60)
	g := gateway(t, withSite("", "dns_records: [{name: r, host: a.priv, type: TXT, values: '"+text+"'}]"))
	answer := spec.FormatAnswer(g.Records().Get("r").Values[0])
	got := strings.NewReplacer(`" "`, "", `\\`, `\`, `\"`, `"`).Replace(strings.TrimSuffix(strings.TrimPrefix(answer, `TXT "`), `"`))
	if got != text || strings.Count(answer, `" "`) != 2 {
		t.Errorf("got %s", answer)
	}
}

func TestARuleIsLeftBehindUntilSomebodyLooksAtIt(t *testing.T) {
	const byAddress = "firewall_rules: [{name: r, direction: egress, sources: [10.77.0.20, 10.77.0.150]}]"
	at := func(ip string) string { return "reservations: [{name: db, mac: 02:77:00:00:00:0a, ip: " + ip + "}]" }
	g := gateway(t, withSite("", byAddress))
	var left []spec.LeftBehind
	for _, step := range []struct{ upsert, leased, want string }{
		{at("10.77.0.21"), "10.77.0.20", "[{r 10.77.0.20 db}]"},
		{at("10.77.0.22"), "10.77.0.21", "[{r 10.77.0.20 db}]"},
		{"networks: [{name: far, interface: lan2, subnet: 10.78.0.0/24}]", "10.77.0.22", "[{r 10.77.0.20 db}]"},
		{at("10.77.0.20"), "10.77.0.22", "[]"},
		{at("10.77.0.23"), "10.77.0.150", "[{r 10.77.0.20 db} {r 10.77.0.150 db}]"},
		{strings.Replace(byAddress, "egress", "egress, priority: 5", 1), "10.77.0.23", "[]"},
	} {
		delta, err := g.Update(message(t, step.upsert), nil)
		if err != nil {
			t.Fatal(err)
		}
		left = delta.LeftBehind(left, func(r *spec.Reservation, _ spec.Family) netip.Addr {
			return map[spec.Name]netip.Addr{"db": netip.MustParseAddr(step.leased)}[r.Name]
		})
		if got := fmt.Sprint(left); got != step.want {
			t.Errorf("after %s: got %s, want %s", step.upsert, got, step.want)
		}
		g = delta.New
	}
}
