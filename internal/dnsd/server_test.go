package dnsd

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func TestStrangersGetNoAnswer(t *testing.T) {
	f := newFixture(t)
	f.configure([]Network{app(), web()})
	q := query("db.priv.", dns.TypeA)

	if reply, err := try(f.dial("tcp", webHost, appDNS), q); err == nil {
		t.Errorf("over TCP: %v", reply)
	}

	stranger, packed := f.dial("udp", webHost, appDNS), must(q.Pack())
	must(stranger.Write(packed))
	must(stranger.Write(packed[:14])) // malformed
	expect(t, f.dial("udp", appHost, appDNS), q, dbAnswer)
	f.Close() // waits for any reply to be sent
	_ = stranger.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	if reply, err := stranger.ReadMsg(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("over UDP: %v, %v", reply, err)
	}
}

func TestOtherLinksGetNoAnswer(t *testing.T) {
	f, z := newFixture(t), app()
	f.configure([]Network{z})
	z.Link = 1 << 30
	f.configure([]Network{z})

	if reply, err := try(f.dial("udp", appHost, appDNS), query("db.priv.", dns.TypeA)); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("over UDP: %v, %v", reply, err)
	}
	if _, err := new(net.Dialer).DialContext(t.Context(), "tcp", f.at(appDNS).String()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("over TCP: %v", err)
	}

	z.Link = 0
	if err := f.Configure(configOf([]Network{z}, 0))["app"]; !errors.Is(err, syscall.ENODEV) {
		t.Errorf("without a link: %v", err)
	}
}

func TestConfigureKeepsSockets(t *testing.T) {
	f, z := newFixture(t), app()
	f.configure([]Network{z})
	conn := f.dial("tcp", appHost, appDNS)
	expect(t, conn, query("db.priv.", dns.TypeA), dbAnswer)

	z = onLoopback("renamed", "127.1.0.0/24", nil, directory{"db": addrs("127.1.0.9")})
	z.Domain = "corp.test"
	f.configure([]Network{web(), z})
	expect(t, conn, query("db.corp.test.", dns.TypeA), "NOERROR; db.corp.test. 5 IN A 127.1.0.9")

	f.configure([]Network{web()})
	if reply, err := conn.ReadMsg(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the connection outlived its network: %v, %v", reply, err)
	}
}

func TestPortTaken(t *testing.T) {
	f := newFixture(t)
	other := must(new(net.ListenConfig).ListenPacket(t.Context(), "udp", f.at(appDNS).String()))
	zones := []Network{app(), web()}

	if failures := f.Configure(configOf(zones, 0)); len(failures) != 1 || !errors.Is(failures["app"], syscall.EADDRINUSE) {
		t.Fatalf("got %v, want app's port in use", failures)
	}
	expect(t, f.dial("udp", webHost, webDNS), query("www.priv.", dns.TypeA), "NOERROR; www.priv. 5 IN A 127.2.0.3")

	_ = other.Close()
	f.configure(zones)
	expect(t, f.dial("udp", appHost, appDNS), query("db.priv.", dns.TypeA), dbAnswer)
}

func TestConnectionsAreBounded(t *testing.T) {
	f := newFixture(t)
	f.configure([]Network{app(), web()})
	q := query("db.priv.", dns.TypeA)

	for host, share := range []int{maxConnsPerHost, maxConnsPerHost, maxConnsPerHost, 16} {
		from := fmt.Sprintf("127.1.0.%d", 100+host)
		for range share {
			expect(t, f.dial("tcp", from, appDNS), q, dbAnswer)
		}
		f.configure([]Network{app(), web()})
		if _, err := try(f.dial("tcp", from, appDNS), q); err == nil {
			t.Errorf("%s went over its share", from)
		}
	}
	expect(t, f.dial("tcp", appHost, appDNS), q, dbAnswer)
	expect(t, f.dial("udp", appHost, appDNS), q, dbAnswer)
	expect(t, f.dial("tcp", webHost, webDNS), query("www.priv.", dns.TypeA), "NOERROR; www.priv. 5 IN A 127.2.0.3")

	conns := f.quotas["app"].conns
	f.Close()
	if conns.held != 0 || len(conns.byHost) != 0 {
		t.Errorf("closed connections still count: %v", conns.byHost)
	}
}
