package dnsd

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/cli/specfile"
)

const siteSpec = `
uplink: {interface: wan0}
networks:
  - name: app
    interface: lan0
    subnet: 10.1.0.0/24
    routed_subnets: [{subnet: 10.244.0.0/16}]
    dns: {sees: [data, vault], clients: [10.8.0.0/24]}
  - {name: data, interface: lan1, subnet: 10.2.0.0/24, ipv6: {prefix: "fd02::/64"}}
  - {name: vault, interface: lan2, subnet: 10.3.0.0/24, domain: vault.corp.example, masquerade: false}
reservations:
  - {name: db, mac: "02:00:00:00:00:01", ip: 10.2.0.20}
  - {name: safe, mac: "02:00:00:00:00:02", ip: 10.3.0.20}
dns:
  zones:
    - {domain: corp.example, upstreams: 192.0.2.1}
    - {domain: eu.corp.example, upstreams: 192.0.2.2}
    - {domain: 3.10.in-addr.arpa, upstreams: 192.0.2.3}
    - {domain: lab.apps.priv, upstreams: 192.0.2.4}
dns_records:
  - {name: www, host: www.example.org, values: [10.1.0.80, 10.1.0.81], ttl: 60}
  - {name: www2, host: WWW.example.org., values: [10.1.0.81, 10.1.0.82], ttl: 30, networks: data}
  - {name: sql, host: sql.priv, reservation: db}
  - {name: sql4, host: sql4.priv, reservation: db, type: A}
  - {name: apps, host: "*.apps.priv", values: 10.1.0.90}
  - {name: one-app, host: one.apps.priv, values: 10.1.0.91}
  - {name: alias, host: alias.priv, values: sql4.priv}
  - {name: away, host: away.priv, values: www.example.net}
  - {name: loop, host: loop.priv, values: loop.priv}
  - {name: dangling, host: dangling.priv, values: nobody.priv}
  - {name: spf, host: example.org, type: TXT, values: "v=spf1 mx; -all"}
  - {name: mail, host: example.org, type: MX, values: 10 mail.example.org}
  - {name: ldap, host: _ldap._tcp.priv, type: SRV, values: 0 5 389 db.priv.}
  - {name: pod, host: 7.0.244.10.in-addr.arpa, type: PTR, values: pod.priv}
  - {name: note, host: db.priv, type: TXT, values: '"one" "two"'}
`

// siteViews returns those of app, data and vault. Some of app's hosts have given themselves names that are taken.
func siteViews(t testing.TB) []*view {
	g, err := specfile.Load(strings.NewReader(siteSpec))
	if err != nil {
		t.Fatal(err)
	}
	hosts := []directory{
		{"laptop": addrs("10.1.0.100"), "db": addrs("10.1.0.101"), "gateway": addrs("10.1.0.102"), "sql": addrs("10.1.0.103"), "safe": addrs("10.1.0.104"), "com": addrs("10.1.0.105")},
		{"db": addrs("10.2.0.20", "fd02::20"), "worker": addrs("10.2.0.100")},
		{"safe": addrs("10.3.0.20")},
	}
	config := Config{Gateway: g, Uplink: 9}
	for i, n := range g.Networks() {
		config.Networks = append(config.Networks, Network{Network: n, Link: 2 + i, Hosts: hosts[i]})
	}
	return newViews(config)
}

func TestWhatEachNetworkResolves(t *testing.T) {
	views := map[string]*view{}
	for _, v := range siteViews(t) {
		views[string(v.Name)] = v
	}
	const noName = "NXDOMAIN; denied by priv. for 5"
	for _, c := range [][2]string{
		// Names across networks.
		{"app worker.priv. A", "NOERROR; worker.priv. 5 IN A 10.2.0.100"},
		{"app safe.vault.corp.example. A", "NOERROR; safe.vault.corp.example. 5 IN A 10.3.0.20"},
		{"app 20.0.2.10.in-addr.arpa. PTR", "NOERROR; 20.0.2.10.in-addr.arpa. 5 IN PTR db.priv."},
		{"data laptop.priv. A", noName},
		{"data 100.0.1.10.in-addr.arpa. PTR", "NXDOMAIN; denied by 0.1.10.in-addr.arpa. for 5"},

		// No host takes a name that the spec gives.
		{"app db.priv. A", "NOERROR; db.priv. 5 IN A 10.2.0.20"},
		{"app gateway.priv. A", "NOERROR; gateway.priv. 5 IN A 10.1.0.1"},
		{"app sql.priv. A", "NOERROR; sql.priv. 5 IN A 10.2.0.20"},
		{"app 101.0.1.10.in-addr.arpa. PTR", "NXDOMAIN; denied by 0.1.10.in-addr.arpa. for 5"},
		{"app 102.0.1.10.in-addr.arpa. PTR", "NXDOMAIN; denied by 0.1.10.in-addr.arpa. for 5"},
		{"data gateway.priv. AAAA", "NOERROR; gateway.priv. 5 IN AAAA fd02::1"},
		{"data 1.0.2.10.in-addr.arpa. PTR", "NOERROR; 1.0.2.10.in-addr.arpa. 5 IN PTR gateway.priv."},

		// Bare names.
		{"app LAPTOP. A", "NOERROR; LAPTOP. 5 IN A 10.1.0.100"},
		{"app laptop. AAAA", "NOERROR; denied by laptop. for 5"},
		{"app safe. A", "NOERROR; safe. 5 IN A 10.3.0.20"},
		{"app alias. A", "NOERROR; alias. 5 IN CNAME sql4.priv.; sql4.priv. 5 IN A 10.2.0.20"},
		{"app com. DS", "NOERROR -> com. []"},
		{"data laptop. A", "NOERROR -> laptop. []"},

		// Records.
		{"app www.example.org. A", "NOERROR; www.example.org. 60 IN A 10.1.0.80; www.example.org. 60 IN A 10.1.0.81"},
		{"data www.example.org. A", "NOERROR; www.example.org. 30 IN A 10.1.0.80; www.example.org. 30 IN A 10.1.0.81; www.example.org. 30 IN A 10.1.0.82"},
		{"app www.example.org. AAAA", "NOERROR; denied by www.example.org. for 5"},
		{"vault sql.priv. AAAA", "NOERROR; sql.priv. 5 IN AAAA fd02::20"},
		{"app sql4.priv. AAAA", "NOERROR; denied by priv. for 5"},
		{"app a.b.apps.priv. A", "NOERROR; a.b.apps.priv. 5 IN A 10.1.0.90"},
		{"app one.apps.priv. A", "NOERROR; one.apps.priv. 5 IN A 10.1.0.91"},
		{"app apps.priv. A", noName},
		{"app alias.priv. CNAME", "NOERROR; alias.priv. 5 IN CNAME sql4.priv."},
		{"app away.priv. A", "NOERROR; away.priv. 5 IN CNAME www.example.net. -> www.example.net. []"},
		{"vault away.priv. A", "NOERROR; away.priv. 5 IN CNAME www.example.net."},
		{"app loop.priv. A", "SERVFAIL"},
		{"app dangling.priv. A", "NXDOMAIN; dangling.priv. 5 IN CNAME nobody.priv.; denied by priv. for 5"},
		{"app example.org. TXT", `NOERROR; example.org. 5 IN TXT "v=spf1 mx; -all"`},
		{"app example.org. MX", "NOERROR; example.org. 5 IN MX 10 mail.example.org."},
		{"app example.org. A", "NOERROR -> example.org. []"},
		{"vault example.org. A", "NOERROR; denied by example.org. for 5"},
		{"app _ldap._tcp.priv. SRV", "NOERROR; _ldap._tcp.priv. 5 IN SRV 0 5 389 db.priv."},
		{"app db.priv. TXT", `NOERROR; db.priv. 5 IN TXT "one" "two"`},

		// A routed subnet's reverse names are the network's.
		{"app 7.0.244.10.in-addr.arpa. PTR", "NOERROR; 7.0.244.10.in-addr.arpa. 5 IN PTR pod.priv."},
		{"app 8.0.244.10.in-addr.arpa. PTR", "NXDOMAIN; denied by 244.10.in-addr.arpa. for 5"},

		// Zones.
		{"app wiki.corp.example. A", "NOERROR -> wiki.corp.example. [192.0.2.1:53]"},
		{"app wiki.EU.corp.example. A", "NOERROR -> wiki.EU.corp.example. [192.0.2.2:53]"},
		{"app notcorp.example. A", "NOERROR -> notcorp.example. []"},
		{"app x.lab.apps.priv. A", "NOERROR -> x.lab.apps.priv. [192.0.2.4:53]"},
		{"vault wiki.corp.example. A", "NOERROR -> wiki.corp.example. [192.0.2.1:53]"},
		{"vault nobody.vault.corp.example. A", "NOERROR -> nobody.vault.corp.example. [192.0.2.1:53]"},
		{"vault 9.0.3.10.in-addr.arpa. PTR", "NOERROR -> 9.0.3.10.in-addr.arpa. [192.0.2.3:53]"},
		{"vault 20.0.3.10.in-addr.arpa. PTR", "NOERROR; 20.0.3.10.in-addr.arpa. 5 IN PTR safe.vault.corp.example."},
		{"vault example.net. A", "REFUSED"},
	} {
		words := strings.Fields(c[0])
		q := query(words[1], dns.StringToType[words[2]])
		reply := new(dns.Msg).SetReply(q)
		rest := views[words[0]].resolve(reply, q.Question[0])
		got := describe(reply)
		if rest != nil {
			got += fmt.Sprint(" -> ", rest.question.Name, " ", rest.zone)
		}
		if got != c[1] {
			t.Errorf("%s:\n got %s\nwant %s", c[0], got, c[1])
		}
	}
}

func TestWhoMayAsk(t *testing.T) {
	const own, otherNetwork, tunnel, uplink = 2, 3, 7, 9
	app := siteViews(t)[0]
	for _, c := range []struct {
		link   int
		source string
		want   bool
	}{
		{own, "10.1.0.100", true},
		{own, "10.244.3.7", true},
		{own, "10.8.0.2", true},
		{tunnel, "10.8.0.2", true},
		{otherNetwork, "10.8.0.2", true},
		{uplink, "10.8.0.2", false},
		{0, "10.8.0.2", false},
		{tunnel, "10.1.0.100", false},
		{otherNetwork, "10.2.0.20", false},
	} {
		if got := app.admits(c.link, netip.MustParseAddr(c.source)); got != c.want {
			t.Errorf("%s on link %d: got %t", c.source, c.link, got)
		}
	}
	app.Uplink = 0
	if app.admits(tunnel, netip.MustParseAddr("10.8.0.2")) {
		t.Error("a link that may be the uplink is answered")
	}
}
