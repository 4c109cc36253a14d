package dnsmasq

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/gwagent/gwagent/internal/cli/specfile"
	"github.com/gwagent/gwagent/internal/spec"
)

// What real dnsmasq makes of options and names is compared in integration/migration. These are the rest.

var testLinks = []Link{
	{Name: "eth0", Addresses: prefixes("192.0.2.7/24"), IsUplink: true},
	{Name: "eth1", Addresses: prefixes("10.0.0.1/23", "fe80::1/64", "fd00::2/64")},
	{Name: "wg0", Addresses: prefixes("10.8.0.254/24")},
}

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func importSite(file string, into *spec.Gateway, links []Link) (*Result, error) {
	machine := fstest.MapFS{
		"etc/hosts":       {},
		"etc/resolv.conf": {Data: []byte("search x\nnameserver 192.0.2.53\n")},
		"etc/upstream":    {Data: []byte("nameserver 127.0.0.1\nnameserver 192.0.2.54\n")},
		"etc/options":     {Data: []byte("42,10.0.0.6 # time\noption:mtu,1400\n")},
	}
	input := Input{Reader: strings.NewReader(macs.Replace(file))}
	return Import([]Input{input}, Options{Full: true, Into: into, Links: links, Machine: machine, Dir: "/etc", Now: time.Unix(50, 0)})
}

func load(t *testing.T, text string) *spec.Gateway {
	t.Helper()
	g, err := specfile.Load(strings.NewReader(macs.Replace(text)))
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestImportOfAWholeSite(t *testing.T) {
	const (
		pool = "dhcp-range=10.0.0.9,10.0.0.99\n"
		eth1 = "uplink: {interface: eth0}\nnetworks:\n- name: eth1\n  interface: eth1\n  subnet: 10.0.0.0/23\n  "
		dhcp = eth1 + "dhcp: {pool: 10.0.0.9-10.0.0.99"
	)
	for _, c := range []struct {
		name, file, given, want string
		elsewhere               bool     // so the links are not known
		losses                  []string // how each begins, but for those of no line
	}{
		{name: "the link has the subnet", file: pool, want: dhcp + "}"},
		{
			name: "guessed links", elsewhere: true,
			file: "interface=br0,lo\ndhcp-range=br0,10.1.0.9,10.1.1.9\ndhcp-range=set:b,10.2.0.0,static,255.255.0.0,1d\ndhcp-option=b,3,10.2.0.254",
			want: `uplink: {interface: wan0}
networks:
- {name: br0, interface: br0, subnet: 10.1.0.0/23, dhcp: {pool: 10.1.0.9-10.1.1.9}, dns: {sees: ["*"]}}
- {name: b, interface: lan0, subnet: 10.2.0.0/16, address: 10.2.0.254, dhcp: {dynamic: false, lease_time: 24h}, dns: {sees: ["*"]}}`,
			losses: []string{"1: warning: the agent answers no queries on loopback", "2: warning: no link is known", "3: warning: no link is known"},
		},
		{
			name: "the given spec wins", elsewhere: true, file: "dhcp-range=10.0.0.9,10.0.0.99,12h\nno-resolv\nserver=192.0.2.1\ncache-size=0\ndhcp-host=@a,a",
			given: "uplink: {interface: up}\nnetworks: [{name: app, interface: in, subnet: 10.0.0.0/16, dhcp: {lease_time: 1m}}]\ndns: {upstreams: [192.0.2.2]}",
			want: `uplink: {interface: up}
networks: [{name: app, interface: in, subnet: 10.0.0.0/16, dhcp: {lease_time: 1m, pool: 10.0.0.9-10.0.0.99, push_hostname: true}}]
reservations: [{name: a, network: app, mac: "@a"}]
dns: {upstreams: [192.0.2.2], cache_size: 0}`,
		},
		{
			name: "links with DNS alone", file: pool + "interface=eth1,wg0\ninterface=eth0\ninterface=gone",
			want: dhcp + `}
  dns: {sees: ["*"]}
- {name: wg0, interface: wg0, subnet: 10.8.0.0/24, address: 10.8.0.254, dhcp: {enabled: false}, dns: {sees: ["*"]}}`,
			losses: []string{`3: skipped: "eth0" is the uplink`, `4: skipped: "gone" has no range`},
		},
		{
			name: "IPv6", file: pool + "dhcp-range=::9,::99,constructor:eth1,slaac,64,12h\ndhcp-option=option6:dns-server,[::],[fd00::53]\ndhcp-option=option6:59,x\ndhcp-host=@a,a,[fd00::5]",
			want: dhcp + `, dns_servers: [10.0.0.1, "fd00::2", "fd00::53"], push_hostname: true}
  ipv6: {prefix: "fd00::/64", address: "fd00::2"}
reservations: [{name: a, mac: "@a", ipv6: "fd00::5"}]`,
			losses: []string{"2: changed: hosts no longer make their own", "4: skipped: of DHCPv6's options"},
		},
		{
			name: "ranges without an equal", want: dhcp + "}",
			file:   "dhcp-range=tag:red,10.0.0.99,10.0.0.9,infinite\ndhcp-range=tag:blue,10.0.1.9,10.0.1.99\ndhcp-range=10.0.0.0,proxy\ndhcp-range=10.0.0.300,10.0.0.9",
			losses: []string{`1: changed: "tag:red"`, "1: warning: dhcp.lease_time cannot", "2: skipped: a network has one", "3: skipped: the agent is no proxy", `4: skipped: "10.0.0.300"`},
		},
		{
			name: "who is not served", file: pool + "dhcp-ignore=tag:!known\ndhcp-ignore=tag:bad\ndhcp-host=@a,ignore\ndhcp-host=@b,set:bad,10.0.0.5\nno-ping\ndhcp-ignore=tag:x",
			want:   dhcp + `, dynamic: false, probe: false, ignore: ["@a", "@b"]}`,
			losses: []string{"7: skipped: dhcp-ignore: it picks no"},
		},
		{
			name: "no router and no DNS", file: pool + "dhcp-option=3\nport=0\ndhcp-option=option:T1,1m\ndhcp-optsfile=options",
			want: dhcp + ", push_default_route: false, push_dns: false, renew_time: 1m, ntp_servers: [10.0.0.6], mtu: 1400}\n  dns: {enabled: false}",
		},
		{
			name: "options without an equal",
			file: pool + "dhcp-option=encap:175,1,2\ndhcp-option=26,9\ndhcp-option=tag:r,6,10.0.0.53\ndhcp-option=tag:!r,224,1\ndhcp-option=option:what,1\ndhcp-host=@a,set:r,10.0.0.5",
			want: dhcp + ", options: [{code: 224, hex: '01'}]}\nreservations: [{name: host-02000000000a, mac: '@a', ip: 10.0.0.5}]",
			losses: []string{
				"2: skipped: an option within", "3: skipped: networks[eth1].dhcp.mtu", "4: skipped: option 6 cannot differ",
				`5: changed: "host-02000000000a" gets this option too`, `6: skipped: "what"`,
			},
		},
		{
			name: "no host is told a made-up name", file: pool + "dhcp-host=@a,10.0.0.5\ndhcp-host=@b,10.0.0.6,b",
			want:   dhcp + "}\nreservations: [{name: host-02000000000a, mac: '@a', ip: 10.0.0.5}, {name: b, mac: '@b', ip: 10.0.0.6}]",
			losses: []string{`2: warning: no host of "eth1" is told its name`},
		},
		{
			name: "a domain that is not local", file: pool + "domain=example.com",
			want:   dhcp + "}\n  domain: example.com\ndns: {zones: [{domain: example.com, upstreams: [192.0.2.53]}]}",
			losses: []string{`2: warning: dnsmasq forwards unknown names under "example.com"`},
		},
		{
			name: "ranges that dnsmasq does not serve", file: pool + "except-interface=wg*\ndhcp-range=10.8.0.9,10.8.0.99\ndhcp-range=192.0.2.9,192.0.2.99", want: dhcp + "}",
			losses: []string{`3: skipped: dnsmasq does not listen on "wg0"`, `4: skipped: the range is on "eth0", which has the default route`},
		},
		{
			name: "the pool of strangers", file: "dhcp-range=tag:known,10.0.1.9,10.0.1.99\ndhcp-range=tag:!known,10.0.0.9,10.0.0.99", want: dhcp + "}",
			losses: []string{"1: skipped: a network has one dhcp.pool"},
		},
		{
			name: "only some hosts, or only firmware", file: pool + "dhcp-ignore=tag:!ok\ndhcp-vendorclass=set:ok,PXEClient\ndhcp-host=@a,a,10.0.0.5\ndhcp-host=@b,set:ok,b,10.0.0.6",
			want:   dhcp + ", dynamic: false, ignore: ['@a'], push_hostname: true}\nreservations: [{name: b, mac: '@b', ip: 10.0.0.6}]",
			losses: []string{"2: changed: dhcp-ignore cannot go by what a client sends"},
		},
		{
			name: "what a field cannot withhold", file: pool + "dhcp-match=set:bios,93,0\ndhcp-boot=tag:bios,pxelinux.0\ndhcp-option=3,10.0.0.1,10.0.0.3\ndhcp-option=6\ndhcp-option=119,x.example",
			want:   dhcp + ", push_dns: false, dns_search: [x.example], boot: {file: pxelinux.0}}",
			losses: []string{"1: changed: hosts that get no DNS server", "3: changed: a firmware that dnsmasq gives no file", "4: changed: hosts get only the first router"},
		},
		{
			name: "blocks come last, and stock names not at all", file: pool + "127.0.0.1 localhost\n127.0.1.1 gw\n0.0.0.0 ads.example\naddress=/*.a.example/10.0.0.5",
			want: dhcp + "}\ndns_records: [{name: any.a.example, host: '*.a.example', type: A, values: [10.0.0.5]}, {name: ads.example, host: ads.example, type: A, values: [0.0.0.0]}]",
		},
		{
			name: "logging", file: pool + "log-queries", want: dhcp + "}",
			losses: []string{"2: skipped: log-queries: the agent logs no queries"},
		},
		{
			name: "resolvers", file: pool + "resolv-file=/etc/upstream\nserver=fd09::1#5353\nlocal=/ads.example/\nserver=10.0.0.1\nenable-tftp\nuser=nobody\nfrob",
			want: dhcp + "}\ndns: {upstreams: ['[fd09::1]:5353', 192.0.2.54]}",
			losses: []string{
				`4: skipped: unknown names under "ads.example"`, "5: skipped: dns.upstreams[1]",
				"6: skipped: enable-tftp: the agent serves no files", "8: skipped: frob: the spec has nothing", "/etc/upstream, line 1: warning: the gateway itself",
			},
		},
		{
			name: "records without an equal", file: pool + "address=/#/10.0.0.5\naddress=/gone.example/\ncname=a.example,b.example\nhost-record=a.example,10.0.0.5\ninterface-name=gw.example,eth1",
			want: dhcp + `}
dns_records:
- {name: a.example, host: a.example, type: CNAME, values: [b.example]}
- {name: ptr.a.example, host: 5.0.0.10.in-addr.arpa, type: PTR, values: [a.example]}
- {name: gw.example, host: gw.example, type: A, values: [10.0.0.1]}
- {name: ptr.gw.example, host: 1.0.0.10.in-addr.arpa, type: PTR, values: [gw.example]}`,
			losses: []string{"2: skipped: dns_records has no wildcard", "3: skipped: dns_records cannot deny", "5: skipped: dns_records[a.example-2].host"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			var into *spec.Gateway
			if c.given != "" {
				into = load(t, c.given)
			}
			links := testLinks
			if c.elsewhere {
				links = nil
			}
			result, err := importSite(c.file, into, links)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(load(t, c.want).Message(), result.Spec, protocmp.Transform()); diff != "" {
				t.Errorf("the spec (-want +got):\n%s", diff)
			}
			losses := slices.DeleteFunc(result.Losses, func(l Loss) bool { return l.at == place{} })
			begins := func(l Loss, start string) bool {
				return strings.HasPrefix(strings.TrimPrefix(l.String(), "line "), start)
			}
			if !slices.EqualFunc(losses, c.losses, begins) {
				t.Errorf("got the losses %q, want %q", losses, c.losses)
			}
		})
	}
}

func TestASiteWithoutANetworkSaysWhy(t *testing.T) {
	result, err := importSite("dhcp-range=10.0.0.0,proxy", nil, testLinks)
	if err == nil || !strings.Contains(fmt.Sprint(result.Losses), "no proxy") {
		t.Errorf("got the error %v and the losses %v", err, result.Losses)
	}
}

func TestLossesAreSummarisedByKind(t *testing.T) {
	file := "dhcp-range=10.0.0.9,10.0.0.99\nipset=/a/b\n"
	for i := range spec.MaxZones + 8 {
		file += fmt.Sprintf("server=/z%d.example/192.0.2.1\n", i)
	}
	result, err := importSite(file+"dhcp-host=@a,a,10.0.0.5,1h\ndhcp-host=@b,b,10.0.0.6,2d", nil, testLinks)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"line 2: skipped: ipset: a rule in firewall_rules can name addresses, reservations and networks, but no domain",
		"line 1027: skipped: dns.zones is at its limit of 1024 (and 7 more like it: line 1028; line 1029; line 1030; line 1031; line 1032; ...)",
		`line 1035: changed: "1h" is left out: the lease time is the network's dhcp.lease_time (and 1 more like it: line 1036)`,
	}
	if diff := cmp.Diff(want, Summarise(result.Losses)[2:]); diff != "" {
		t.Errorf("the summary (-want +got):\n%s", diff)
	}
}
