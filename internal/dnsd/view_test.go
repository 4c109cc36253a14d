package dnsd

import (
	"net/netip"
	"testing"

	"github.com/miekg/dns"
)

const dbAnswer = "NOERROR; db.priv. 5 IN A 127.1.0.3"

func TestLocalNames(t *testing.T) {
	const (
		noData    = "NOERROR; denied by priv. for 5"
		noName    = "NXDOMAIN; denied by priv. for 5"
		noData4   = "NOERROR; denied by 0.1.127.in-addr.arpa. for 5"
		noName4   = "NXDOMAIN; denied by 0.1.127.in-addr.arpa. for 5"
		reverse64 = "0.0.0.0.0.0.0.0.1.0.0.0.0.0.d.f.ip6.arpa."
	)
	cache6 := must(dns.ReverseAddr("fd00:1::4"))
	up, f := newUpstream(t, records(1)), newFixture(t)
	f.configure([]Network{app(), web()}, up.at)

	for _, network := range []string{"udp", "tcp"} {
		conn := f.dial(network, appHost, appDNS)
		for _, c := range []struct {
			name  string
			qtype uint16
			want  string
		}{
			{"db.priv.", dns.TypeA, dbAnswer},
			{"dB.PriV.", dns.TypeA, "NOERROR; dB.PriV. 5 IN A 127.1.0.3"},
			{"dB.PriV.", dns.TypeAAAA, noData},
			{"dB.PriV.", dns.TypeHTTPS, noData},
			{"db.priv.", dns.TypeANY, dbAnswer},
			{"cache.eu.priv.", dns.TypeAAAA, "NOERROR; cache.eu.priv. 5 IN AAAA fd00:1::4"},
			{`cache\.eu.priv.`, dns.TypeA, noName},
			{`db\000.priv.`, dns.TypeA, noName},
			{"nobody.priv.", dns.TypeA, noName},
			{"www.priv.", dns.TypeA, noName}, // another network's
			{"priv.", dns.TypeA, noData},
			{"PRIV.", dns.TypeSOA, "NOERROR; PRIV. 5 IN SOA priv. nobody.invalid. 1 3600 1200 604800 5"},

			{"3.0.1.127.IN-addr.arpa.", dns.TypePTR, "NOERROR; 3.0.1.127.IN-addr.arpa. 5 IN PTR db.priv."},
			{"3.0.1.127.in-addr.arpa.", dns.TypeTXT, noData4},
			{"0.1.127.in-addr.arpa.", dns.TypePTR, noData4},
			{"9.0.1.127.in-addr.arpa.", dns.TypePTR, noName4},
			{"5.0.1.127.in-addr.arpa.", dns.TypePTR, noName4}, // its name is no domain name
			{"03.0.1.127.in-addr.arpa.", dns.TypePTR, noName4},
			{"1.3.0.1.127.in-addr.arpa.", dns.TypePTR, noName4},
			{"b._dns-sd._udp.0.0.1.127.in-addr.arpa.", dns.TypePTR, noName4},
			{cache6, dns.TypePTR, "NOERROR; " + cache6 + " 5 IN PTR cache.eu.priv."},
			{"0.0." + reverse64, dns.TypePTR, "NOERROR; denied by " + reverse64 + " for 5"},
			{"5" + cache6[1:], dns.TypePTR, "NXDOMAIN; denied by " + reverse64 + " for 5"},
		} {
			reply := expect(t, conn, query(c.name, c.qtype), c.want)
			if !reply.Authoritative || reply.Question[0].Name != c.name {
				t.Errorf("%s: the reply must be authoritative and echo the question:\n%v", c.name, reply)
			}
		}
	}
	if asked := up.asked(); len(asked) > 0 {
		t.Errorf("local names went upstream: %v", asked)
	}
}

func TestNamesThatAreNobodysBusinessUpstreamStayOnTheGateway(t *testing.T) {
	other, absent := web(), onLoopback("absent", "127.3.0.0/24", nil, nil)
	other.Domain = "corp.test"
	absent.Addresses = nil
	up, f := newUpstream(t, records(1)), newFixture(t)
	f.configure([]Network{app(), other, absent}, up.at)
	conn := f.dial("udp", appHost, appDNS)

	for _, c := range []struct {
		name  string
		qtype uint16
		want  string
	}{
		{"WWW.corp.test.", dns.TypeA, "NXDOMAIN; denied by corp.test. for 5"},
		{"3.0.2.127.in-addr.arpa.", dns.TypePTR, "NXDOMAIN; denied by 0.2.127.in-addr.arpa. for 5"},
		{"9.0.2.127.in-addr.arpa.", dns.TypePTR, "NXDOMAIN; denied by 0.2.127.in-addr.arpa. for 5"},
		{"9.0.3.127.in-addr.arpa.", dns.TypePTR, "NXDOMAIN; denied by 0.3.127.in-addr.arpa. for 5"},
		{"LocalHost.", dns.TypeA, "NOERROR; LocalHost. 5 IN A 127.0.0.1"},
		{"app.localhost.", dns.TypeAAAA, "NOERROR; app.localhost. 5 IN AAAA ::1"},
		{"localhost.", dns.TypeMX, "NOERROR; denied by localhost. for 5"},
		{"invalid.", dns.TypeSOA, "NXDOMAIN; denied by invalid. for 5"},
		{"secret.onion.", dns.TypeA, "NXDOMAIN; denied by onion. for 5"},
	} {
		expect(t, conn, query(c.name, c.qtype), c.want)
	}
	if asked := up.asked(); len(asked) > 0 {
		t.Errorf("these went upstream: %v", asked)
	}
	for _, name := range []string{"corp.test.", "mail.corp.test.", "localhost.example.", "notonion.", "9.0.4.127.in-addr.arpa."} {
		expect(t, conn, query(name, dns.TypeA), "NOERROR; "+name+" 60 IN A 192.0.2.1")
	}
}

func TestLookalikesAreNotLocal(t *testing.T) {
	v := newViews(configOf([]Network{app()}, 0))[0]
	for _, name := range []string{".", "notpriv.", `db\.priv.`, "priv.example.test.", "1.127.in-addr.arpa.", "3.1.1.127.in-addr.arpa.", "ip6.arpa."} {
		if _, local := v.find(name, dns.TypeA); local {
			t.Errorf("%s is local", name)
		}
	}
}

func TestReverseApex(t *testing.T) {
	name, _ := parseReverse("70.5.0.10.in-addr.arpa.")
	for network, want := range map[string]string{
		"10.0.0.0/8":   "10.in-addr.arpa.",
		"10.0.4.0/22":  "5.0.10.in-addr.arpa.",
		"10.0.5.64/26": "5.0.10.in-addr.arpa.",
	} {
		if got := name.apex(netip.MustParsePrefix(network)); got != want {
			t.Errorf("%s: got %s, want %s", network, got, want)
		}
	}
}

func TestWithoutRecursion(t *testing.T) {
	up, f, z := newUpstream(t, records(1)), newFixture(t), app()
	z.Masquerade = false
	f.configure([]Network{z}, up.at)
	conn := f.dial("udp", appHost, appDNS)

	expect(t, conn, query("db.priv.", dns.TypeA), dbAnswer)
	if reply := expect(t, conn, query("example.test.", dns.TypeA), "REFUSED"); reply.RecursionAvailable || len(up.asked()) > 0 {
		t.Error("recursion was offered or used")
	}
}

func TestUnusualQueries(t *testing.T) {
	f := newFixture(t)
	f.configure([]Network{app()})
	conn := f.dial("udp", appHost, appDNS)

	chaos := query("version.bind.", dns.TypeTXT)
	chaos.Question[0].Qclass = dns.ClassCHAOS
	expect(t, conn, chaos, "REFUSED")
	expect(t, conn, query("priv.", dns.TypeAXFR), "REFUSED")
	expect(t, conn, new(dns.Msg).SetNotify("priv."), "NOTIMP")

	future := query("db.priv.", dns.TypeA).SetEdns0(1232, false)
	future.IsEdns0().SetVersion(1)
	expect(t, conn, future, dns.RcodeToString[dns.RcodeBadVers])

	headerOnly := must(query("db.priv.", dns.TypeA).Pack())[:12]
	must(conn.Write(headerOnly))
	if reply := must(conn.ReadMsg()); reply.Rcode != dns.RcodeFormatError {
		t.Errorf("a query without its question got %v", reply)
	}
}
