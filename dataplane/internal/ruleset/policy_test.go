package ruleset

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/internal/cli/specfile"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	wan Link = iota + 1
	app
	dmz
	unnamed
)

const site = `
uplink: {interface: wan0}
networks:
- {name: app, interface: lan0, subnet: 10.77.0.0/24}
- {name: dmz, interface: lan1, subnet: 10.78.0.0/24, masquerade: false, nat: {exempt: 10.200.0.0/16}}
reservations: [{name: web, mac: "02:00:00:00:00:01", ip: 10.77.0.20}, {name: idle, mac: "02:00:00:00:00:02", ip: 10.77.0.22}]
forwards: [{name: web, protocol: tcp, public_ip: 192.0.2.1, public_port: 80-89, private_ip: 10.77.0.20, sources: [198.51.100.0/24, 10.77.0.0/24]}]
static_nats: [{name: one, public_ip: 192.0.2.2, private_ip: 10.77.0.21}]
`

// policyOf returns the policy of the site, with more text in its spec.
func policyOf(t *testing.T, more string) *Policy {
	t.Helper()
	g, err := specfile.Load(strings.NewReader(site + more))
	if err != nil {
		t.Fatal(err)
	}
	change := Empty().Edit()
	for f := range g.Forwards().All() {
		change.AddForward(&Forward{Forward: f, Public: f.PublicIP, To: f.Target.IP})
	}
	for s := range g.StaticNATs().All() {
		change.AddStaticNAT(&StaticNAT{StaticNAT: s, To: s.Target.IP})
	}
	change.SetFirewall(g)
	for host := range change.After.NamedHosts() {
		change.SetHost(host, []netip.Addr{g.Reservations().Get(host).IP})
	}
	change.Finish(Frame{Uplink: wan, Networks: []Network{
		{Network: g.Network("app"), Link: app, Pool: []netip.Addr{netip.MustParseAddr("192.0.2.1")}},
		{Network: g.Network("dmz"), Link: dmz},
	}})
	return change.After
}

type siteRoutes struct{}

func (r siteRoutes) Forward(_ Link, _, destination netip.Addr) (Link, bool) {
	return r.Route(destination)
}

func (siteRoutes) Route(addr netip.Addr) (Link, bool) {
	for prefix, link := range map[string]Link{"10.77.": app, "10.78.": dmz, "10.99.": unnamed, "192.0.2.": 0} {
		if strings.HasPrefix(addr.String(), prefix) {
			return link, link == 0
		}
	}
	return wan, false
}

func TestJudgeNamesTheStepThatDecides(t *testing.T) {
	const rules = `
firewall_rules:
- {name: mail, direction: egress, action: reject, protocol: tcp, ports: 25}
- {name: in, direction: ingress, protocol: tcp, ports: 22, destinations: 192.0.2.2}
- {name: across, direction: internal, protocol: tcp, ports: 5432}
- {name: by-target, direction: ingress, action: drop, protocol: tcp, ports: 89, destinations: reservation:web}
- {name: by-name, direction: egress, action: drop, sources: reservation:idle}
- {name: peers, direction: ingress, sources: 10.200.1.0/24, destinations: 10.78.0.9}
- {name: sshd, direction: local, action: reject, protocol: tcp, ports: 22}
`
	policy := policyOf(t, rules)
	for _, test := range []struct {
		in       Link
		from, to string
		outcome  Outcome
		want     string // the cause, what decides, and the translations
	}{
		{wan, "198.51.100.7", "192.0.2.1:85", Allow, "forwards[web] to 10.77.0.20:85"},
		{app, "10.77.0.9", "192.0.2.1:80", Allow, "forwards[web] to 10.77.0.20:80 from 10.77.0.1"},
		{wan, "203.0.113.7", "192.0.2.1:85", Drop, "SOURCE_NOT_LISTED forwards[web]"},
		{wan, "10.77.0.9", "192.0.2.1:85", Drop, "SPOOFED"},
		{wan, "198.51.100.7", "192.0.2.1:90", Local, "firewall.default_local"},
		{wan, "198.51.100.7", "192.0.2.1:22", Reject, "FIREWALL_RULE firewall_rules[sshd]"},
		{wan, "10.77.0.9", "192.0.2.1:90", Drop, "SPOOFED"},
		{wan, "198.51.100.7", "192.0.2.1:89", Drop, "FIREWALL_RULE firewall_rules[by-target]"},
		{app, "10.77.0.22", "198.51.100.7:443", Drop, "FIREWALL_RULE firewall_rules[by-name]"},
		{dmz, "10.78.0.9", "10.200.0.1:443", Allow, "firewall.default_egress"},
		{wan, "10.200.1.1", "10.78.0.9:22", Allow, "firewall_rules[peers]"},
		{wan, "10.200.1.1", "10.78.0.10:22", Drop, "UNSOLICITED"},
		{wan, "10.200.1.1", "10.77.0.9:22", Drop, "UNSOLICITED"},
		{wan, "198.51.100.7", "192.0.2.2:22", Allow, "firewall_rules[in] to 10.77.0.21:22"},
		{wan, "198.51.100.7", "192.0.2.2:23", Drop, "UNSOLICITED static_nats[one]"},
		{wan, "198.51.100.7", "10.77.0.20:80", Drop, "UNSOLICITED"},
		{app, "10.77.0.9", "198.51.100.7:443", Allow, "firewall.default_egress from 192.0.2.1"},
		{app, "10.77.0.21", "198.51.100.7:443", Allow, "firewall.default_egress from 192.0.2.2"},
		{app, "10.77.0.9", "198.51.100.7:25", Reject, "FIREWALL_RULE firewall_rules[mail]"},
		{app, "10.77.0.9", "169.254.77.1:80", Drop, "LINK_LOCAL"},
		{app, "10.78.0.9", "198.51.100.7:443", Drop, "SPOOFED networks[app]"},
		{dmz, "10.78.0.9", "198.51.100.7:443", Drop, "NO_OUTBOUND networks[dmz]"},
		{dmz, "10.78.0.9", "10.77.0.9:5432", Allow, "firewall_rules[across]"},
		{dmz, "10.78.0.9", "10.77.0.9:22", Drop, "INTERNAL_DEFAULT"},
		{dmz, "10.78.0.9", "10.78.0.10:22", Allow, "networks[dmz]"},
		{unnamed, "10.99.0.9", "198.51.100.7:443", Unjudged, ""},
		{unnamed, "203.0.113.7", "198.51.100.7:443", Drop, "SPOOFED"},
	} {
		packet := spec.Packet{Protocol: spec.TCP, Source: netip.MustParseAddrPort(test.from + ":40000"), Destination: netip.MustParseAddrPort(test.to)}
		v := policy.Judge(Packet{Packet: packet, In: test.in}, siteRoutes{})
		got := string(v.Cause) + " " + v.DecidedBy()
		if v.DNAT.IsValid() {
			got += " to " + v.DNAT.String()
		}
		if v.SNAT.IsValid() {
			got += " from " + v.SNAT.String()
		}
		if v.Outcome != test.outcome || strings.TrimSpace(got) != test.want || v.Why == "" {
			t.Errorf("%s to %s: got outcome %d and %q, want %d and %q", test.from, test.to, v.Outcome, got, test.outcome, test.want)
		}
	}
}

func TestSourcesTakeOneElementForEachBlockOfPorts(t *testing.T) {
	elements := policyOf(t, "").Elements()
	// Ports 80 to 87 and 88 to 89, each with two sources.
	if len(elements["sources4_24_x8"]) != 2 || len(elements["sources4_24_x2"]) != 2 || len(elements["restricted4"]) != 10 {
		t.Errorf("got %q", elements)
	}
}
