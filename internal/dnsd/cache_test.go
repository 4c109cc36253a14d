package dnsd

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// cachingFixture serves both networks with a cache, and a clock that only pass moves.
func cachingFixture(t *testing.T, up *upstream) (f fixture, pass func(time.Duration)) {
	t.Helper()
	f = newFixture(t)
	f.upstreams.patience = time.Hour
	var elapsed atomic.Int64
	f.cache.now = func() time.Time { return time.Unix(0, elapsed.Load()) }
	if failures := f.Configure(configOf([]Network{app(), web()}, 10, up.at)); len(failures) > 0 {
		t.Fatal(failures)
	}
	return f, func(d time.Duration) { elapsed.Add(int64(d)) }
}

func (u *upstream) wasAsked(t *testing.T, want int) {
	t.Helper()
	if got := len(u.asked()); got != want {
		t.Errorf("the upstream was asked %d times, want %d", got, want)
	}
}

func TestAnAnswerIsKeptForItsTTLAndNoLonger(t *testing.T) {
	up := newUpstream(t, records(1))
	f, pass := cachingFixture(t, up)
	conn := f.dial("udp", appHost, appDNS)

	expect(t, conn, example(), exampleAnswer)
	pass(19500 * time.Millisecond)
	expect(t, conn, query("EXAMPLE.test.", dns.TypeA), "NOERROR; EXAMPLE.test. 40 IN A 192.0.2.1")
	pass(40 * time.Second)
	expect(t, f.dial("tcp", appHost, appDNS), example(), "NOERROR; example.test. 0 IN A 192.0.2.1")
	up.wasAsked(t, 1)
	pass(500 * time.Millisecond)
	expect(t, conn, example(), exampleAnswer)
	up.wasAsked(t, 2)
}

func TestHowLongEachKindOfAnswerIsKept(t *testing.T) {
	const soa = "test. 300 SOA ns.test. root.test. 1 2 3 4 "
	for _, c := range []struct {
		rcode         int
		answer, owner string
		want          time.Duration
	}{
		{dns.RcodeSuccess, "a.test. 60 CNAME b.test.;b.test. 20 A 192.0.2.1", "", 20 * time.Second},
		{dns.RcodeSuccess, "a.test. 0 A 192.0.2.1", "", 0},
		{dns.RcodeSuccess, "a.test. 2147483648 A 192.0.2.1", "", 0},
		{dns.RcodeSuccess, "a.test. 2147483647 A 192.0.2.1", "", 24 * time.Hour},
		{dns.RcodeNameError, "", soa + "30", 30 * time.Second},
		{dns.RcodeSuccess, "", soa + "900", 300 * time.Second},
		{dns.RcodeSuccess, "a.test. 10 CNAME b.test.", soa + "30", 10 * time.Second},
		{dns.RcodeNameError, "", "", 0},
		{dns.RcodeSuccess, "a.test. 10 CNAME b.test.", "", 0},
		{dns.RcodeSuccess, "", "test. 300 NS ns.test.", 0},
	} {
		section := func(text string) (records []dns.RR) {
			for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' }) {
				records = append(records, must(dns.NewRR(line)))
			}
			return records
		}
		answer := &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: c.rcode}, Answer: section(c.answer), Ns: section(c.owner)}
		if got := limitTTLs(answer, dns.TypeA); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAnswersAreKeptApartByNetworkAndFlags(t *testing.T) {
	up := newUpstream(t, records(1))
	f, _ := cachingFixture(t, up)
	unchecked := example()
	unchecked.CheckingDisabled = true
	for range 2 {
		for _, q := range []*dns.Msg{example(), example().SetEdns0(1232, true), unchecked} {
			expect(t, f.dial("udp", appHost, appDNS), q, exampleAnswer)
			expect(t, f.dial("udp", webHost, webDNS), q, exampleAnswer)
		}
	}
	up.wasAsked(t, 6)
}

func TestAFailureIsNotKept(t *testing.T) {
	up := newUpstream(t, rcode(dns.RcodeServerFailure))
	f, _ := cachingFixture(t, up)
	for range 2 {
		expect(t, f.dial("udp", appHost, appDNS), example(), "SERVFAIL")
	}
	up.wasAsked(t, 2)
}

func TestTheCacheIsBoundedInAnswersAndBytes(t *testing.T) {
	for addresses, want := range map[int]int{1: 10, 200: 3} {
		up := newUpstream(t, records(addresses))
		f, _ := cachingFixture(t, up)
		conn := f.dial("tcp", appHost, appDNS)
		for i := range 30 {
			must(try(conn, example()))
			must(try(conn, query(fmt.Sprint(i, ".test."), dns.TypeA)))
		}
		asked := len(up.asked())
		must(try(conn, example())) // which has been in use all along
		up.wasAsked(t, asked)

		f.Close()
		if got := len(f.cache.entries); got != want || f.cache.bytes > 10*bytesPerAnswer {
			t.Errorf("of answers with %d addresses it keeps %d, in %d bytes", addresses, got, f.cache.bytes)
		}
	}
}

func TestTheCacheIsEmptiedOnlyWhenTheUpstreamsChange(t *testing.T) {
	first, second := newUpstream(t, records(1)), newUpstream(t, rcode(dns.RcodeNameError))
	f, _ := cachingFixture(t, first)
	conn := f.dial("udp", appHost, appDNS)
	expect(t, conn, example(), exampleAnswer)

	f.Configure(configOf([]Network{app()}, 20, first.at))
	expect(t, conn, example(), exampleAnswer)
	first.wasAsked(t, 1)

	f.Configure(configOf([]Network{app()}, 20, second.at))
	expect(t, conn, example(), "NXDOMAIN")
}

func TestAQueryThatRacesAChangeOfZonesLeavesNoStaleAnswer(t *testing.T) {
	stale, current := newUpstream(t, records(2)), newUpstream(t, records(1))
	f := newFixture(t)
	sendZoneTo := func(up *upstream) {
		settings := &pb.Dns{Zones: []*pb.DnsZone{{Domain: "example.test", Upstreams: []string{up.at.String()}}}}
		gateway := must(spec.Parse(&pb.Spec{Uplink: &pb.Uplink{Interface: "wan0"}, Dns: settings}))
		f.Configure(Config{Gateway: gateway, Networks: []Network{app()}})
	}
	sendZoneTo(stale)
	l := f.listeners[f.endpoints(app())[0]]
	loadedEarlier := l.view.Load()
	sendZoneTo(current)

	_, forward := l.answer(loadedEarlier, must(example().Pack()), client{}, spec.UDP)
	forward(func([]byte) {})
	stale.wasAsked(t, 1)
	expect(t, f.dial("udp", appHost, appDNS), example(), exampleAnswer)
}

func TestAChangeOfTheGatewaysOwnResolversCounts(t *testing.T) {
	u, now := newFixture(t).upstreams, time.Now()
	u.now = func() time.Time { return now }
	before := u.currentVersion()
	if err := os.WriteFile(u.system.resolvConf, []byte("nameserver 127.0.0.7\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	now = now.Add(rereadAfter)
	if after := u.currentVersion(); after == before || after != u.currentVersion() {
		t.Errorf("the version went from %d to %d", before, after)
	}
}

func TestIdenticalQueriesInFlightGoUpstreamOnce(t *testing.T) {
	mayAnswer := make(chan bool)
	up := newUpstream(t, func(q *dns.Msg) *dns.Msg {
		<-mayAnswer
		return records(1)(q)
	})
	f, _ := cachingFixture(t, up)

	var conns []*dns.Conn
	for i := range 20 {
		conn := f.dial("udp", netip.AddrFrom4([4]byte{127, 1, 0, byte(100 + i)}).String(), appDNS)
		must(conn.Write(must(example().Pack())))
		expect(t, conn, query("db.priv.", dns.TypeA), dbAnswer) // so the first has been read
		conns = append(conns, conn)
	}
	close(mayAnswer)
	for _, conn := range conns {
		if got := describe(must(conn.ReadMsg())); got != exampleAnswer {
			t.Errorf("got %s", got)
		}
	}
	up.wasAsked(t, 1)
}
