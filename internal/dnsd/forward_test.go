package dnsd

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/spec"
)

func example() *dns.Msg { return query("example.test.", dns.TypeA) }

func TestForwardingPassesOnlyTheQuestion(t *testing.T) {
	up, f := newUpstream(t, records(1)), newFixture(t)
	f.configure([]Network{app()}, up.at)

	q := example().SetEdns0(4096, true)
	q.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"}}
	for range 3 {
		if reply := expect(t, f.dial("udp", appHost, appDNS), q, exampleAnswer); len(reply.Extra) != 1 || !reply.RecursionAvailable {
			t.Errorf("want recursion and one OPT record:\n%v", reply)
		}
	}
	if !slices.ContainsFunc(up.asked(), func(got *dns.Msg) bool { return got.Id != q.Id }) {
		t.Error("the client chose the id")
	}
	if got := up.asked()[0]; !got.RecursionDesired || !got.IsEdns0().Do() || len(got.IsEdns0().Option) > 0 {
		t.Errorf("want the flags, and no options:\n%v", got)
	}
	if reply := expect(t, f.dial("udp", appHost, appDNS), example(), exampleAnswer); len(reply.Extra) > 0 {
		t.Errorf("a client without EDNS got %v", reply.Extra)
	}
}

func TestLargeAnswers(t *testing.T) {
	for _, c := range []struct {
		network string
		edns    uint16
		records int
		cut     bool
	}{
		{"udp", 0, 40, true},
		{"udp", 600, 40, true},
		{"udp", 1232, 40, false},
		{"udp", 4096, 200, true},
		{"tcp", 0, 40, false},
		{"tcp", 512, 200, false},
	} {
		f := newFixture(t)
		f.configure([]Network{app()}, newUpstream(t, records(c.records)).at)
		q := example()
		if c.edns > 0 {
			q.SetEdns0(c.edns, false)
		}
		reply := must(try(f.dial(c.network, appHost, appDNS), q))
		if reply.Rcode != dns.RcodeSuccess || reply.Truncated != c.cut || (len(reply.Answer) < c.records) != c.cut {
			t.Errorf("%+v: got code %d, %d records, truncated %t", c, reply.Rcode, len(reply.Answer), reply.Truncated)
		}
	}
}

func TestFailover(t *testing.T) {
	for name, c := range map[string]struct {
		first      func(*dns.Msg) *dns.Msg
		want       string
		firstAsked int // in two queries
	}{
		"silent":   {silence, exampleAnswer, 1},
		"failing":  {rcode(dns.RcodeServerFailure), exampleAnswer, 2},
		"refusing": {rcode(dns.RcodeRefused), exampleAnswer, 2},
		"denying":  {rcode(dns.RcodeNameError), "NXDOMAIN", 2},
		"off the subject": {func(q *dns.Msg) *dns.Msg {
			other := query("other.test.", dns.TypeA)
			other.Id = q.Id
			return records(1)(other)
		}, exampleAnswer, 1},
		"without EDNS": {func(q *dns.Msg) *dns.Msg {
			if q.IsEdns0() != nil {
				return new(dns.Msg).SetRcodeFormatError(q)
			}
			return rcode(dns.RcodeNameError)(q)
		}, "NXDOMAIN", 4},
	} {
		t.Run(name, func(t *testing.T) {
			first, f := newUpstream(t, c.first), newFixture(t)
			f.upstreams.patience = 500 * time.Millisecond
			f.configure([]Network{app()}, first.at, newUpstream(t, records(1)).at)
			for range 2 {
				expect(t, f.dial("udp", appHost, appDNS), example(), c.want)
			}
			if got := len(first.asked()); got != c.firstAsked {
				t.Errorf("the first upstream was asked %d times, want %d", got, c.firstAsked)
			}
		})
	}
}

func TestNoUpstreamAnswers(t *testing.T) {
	f := newFixture(t)
	f.upstreams.patience = 10 * time.Millisecond
	for _, upstreams := range [][]netip.AddrPort{nil, {newUpstream(t, silence).at}} {
		f.configure([]Network{app()}, upstreams...)
		expect(t, f.dial("udp", appHost, appDNS), example(), "SERVFAIL")
	}
}

func TestForwardedQueriesAreBounded(t *testing.T) {
	arrived := make(chan struct{}, maxForwarded)
	up, f := newUpstream(t, func(q *dns.Msg) *dns.Msg {
		if strings.HasSuffix(q.Question[0].Name, ".slow.test.") {
			arrived <- struct{}{}
			return nil
		}
		return records(1)(q)
	}), newFixture(t)
	f.upstreams.patience = time.Hour // Close must not wait for it
	f.configure([]Network{app(), web()}, up.at)

	// Each address gets no more than it leaves.
	for host, share := range []int{maxForwardedPerHost, maxForwardedPerHost, maxForwardedPerHost, 64, 32} {
		conn := f.dial("udp", fmt.Sprintf("127.1.0.%d", 100+host), appDNS)
		for i := range share {
			must(conn.Write(must(query(fmt.Sprintf("%d.%d.slow.test.", i, host), dns.TypeA).Pack())))
			<-arrived
		}
		expect(t, conn, example(), "SERVFAIL")
		expect(t, conn, query("db.priv.", dns.TypeA), dbAnswer)
	}
	expect(t, f.dial("udp", appHost, appDNS), example(), exampleAnswer)
	expect(t, f.dial("udp", webHost, webDNS), example(), exampleAnswer)
}

func TestASlowQueryHoldsUpNoOtherOnItsConnection(t *testing.T) {
	mayAnswer := make(chan bool)
	up, f := newUpstream(t, func(q *dns.Msg) *dns.Msg {
		if q.Question[0].Name == "slow.test." {
			<-mayAnswer
		}
		return records(1)(q)
	}), newFixture(t)
	f.upstreams.patience = time.Hour
	f.configure([]Network{app()}, up.at)

	conn := f.dial("tcp", appHost, appDNS)
	slow := query("slow.test.", dns.TypeA)
	if err := conn.WriteMsg(slow); err != nil {
		t.Fatal(err)
	}
	expect(t, conn, query("db.priv.", dns.TypeA), dbAnswer)
	expect(t, conn, example(), exampleAnswer)

	// A client may close its half as soon as it has asked.
	if err := conn.Conn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	close(mayAnswer)
	if reply := must(conn.ReadMsg()); reply.Id != slow.Id || len(reply.Answer) != 1 {
		t.Errorf("the last reply is %v", reply)
	}
}

func TestASlowNameDoesNotDiscreditAnUpstreamThatAnswersOthers(t *testing.T) {
	u, now := newFixture(t).upstreams, time.Now()
	u.now = func() time.Time { return now }
	first, second := netip.MustParseAddrPort("127.0.0.7:53"), netip.MustParseAddrPort("127.0.0.8:53")
	u.set(&spec.DNS{Upstreams: []netip.AddrPort{first, second}}, nil)

	asked := now
	now = now.Add(time.Second)
	u.markAlive(first)
	u.markDead(first, asked, os.ErrDeadlineExceeded)
	if got := u.ordered(nil)[0]; got != first {
		t.Errorf("%s is tried first", got)
	}
}

func TestNeverForwardsToItself(t *testing.T) {
	up, f := newUpstream(t, records(1)), newFixture(t)
	f.configure([]Network{app(), web()}, f.at(appDNS), f.at(webDNS), up.at)
	if got := f.upstreams.ordered(nil); !slices.Equal(got, []netip.AddrPort{up.at}) {
		t.Errorf("got %v, want only %v", got, up.at)
	}
}

func TestChoiceOfUpstreams(t *testing.T) {
	u, now := newFixture(t).upstreams, time.Now()
	u.now = func() time.Time { return now }
	write := func(text string) {
		t.Helper()
		if err := os.WriteFile(u.system.resolvConf, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		now = now.Add(rereadAfter)
	}
	want := func(want string) {
		t.Helper()
		if got := fmt.Sprint(u.ordered(nil)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}

	want("[]")
	write("nameserver 127.0.0.7\nnameserver junk\nnameserver ::1\n")
	want("[127.0.0.7:53 [::1]:53]")

	u.markDead(netip.MustParseAddrPort("127.0.0.7:53"), now, os.ErrDeadlineExceeded)
	want("[[::1]:53 127.0.0.7:53]")
	now = now.Add(deadFor)
	want("[127.0.0.7:53 [::1]:53]")

	u.set(&spec.DNS{}, []netip.AddrPort{netip.MustParseAddrPort("127.1.0.1:53")})
	write("nameserver 127.1.0.1\nnameserver 127.0.0.8\n")
	want("[127.0.0.8:53]")

	u.set(&spec.DNS{Upstreams: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.9:5353")}}, nil)
	want("[127.0.0.9:5353]")
}
