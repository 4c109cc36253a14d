package dnsd

import (
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
)

// movingHost is a directory in which any name is at an address that ends in its version.
type movingHost struct {
	directory
	version atomic.Uint64
}

func (h *movingHost) Version() uint64 { return h.version.Load() }

func (h *movingHost) Addresses(string) []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 1, 0, byte(h.Version())})}
}

// countedHost is a directory that counts how often it is asked.
type countedHost struct {
	movingHost
	lookups atomic.Uint64
}

func (h *countedHost) Addresses(name string) []netip.Addr {
	h.lookups.Add(1)
	return h.movingHost.Addresses(name)
}

func TestRecentRepliesAreNotKeptForEver(t *testing.T) {
	f, n, host := newFixture(t), app(), &countedHost{}
	f.bufferLifetime = 10 * time.Millisecond
	stopped := time.Now()
	f.cache.now = func() time.Time { return stopped } // so that no reply expires
	n.Hosts = host
	f.configure([]Network{n})
	conn := f.dial("udp", appHost, appDNS)
	ask := func() { expect(t, conn, query("db.priv.", dns.TypeA), "NOERROR; db.priv. 5 IN A 127.1.0.0") }

	ask()
	first := host.lookups.Load()
	for host.lookups.Load() == first {
		if time.Since(stopped) > time.Minute {
			t.Fatal("the first reply is still repeated")
		}
		ask()
	}
}

func TestARepeatedQueryFollowsAMoveAndANewSpecAtOnce(t *testing.T) {
	f, n, host := newFixture(t), app(), &movingHost{}
	n.Hosts = host
	f.configure([]Network{n})
	conn := f.dial("udp", appHost, appDNS)
	asksTwice := func(want string) {
		t.Helper()
		for range 2 {
			expect(t, conn, query("db.priv.", dns.TypeA), want) // with a new id each time
		}
	}

	host.version.Store(3)
	asksTwice("NOERROR; db.priv. 5 IN A 127.1.0.3")
	host.version.Store(4)
	asksTwice("NOERROR; db.priv. 5 IN A 127.1.0.4")
	if counted := f.Replies()["app"]["NOERROR"]; counted != 4 {
		t.Errorf("%d replies are counted", counted)
	}

	n.Network = app().Network
	n.Domain = "other"
	n.Masquerade = false
	f.configure([]Network{n})
	asksTwice("REFUSED")
}

func TestARepeatedQueryHasTheTTLThatIsLeft(t *testing.T) {
	up := newUpstream(t, records(1))
	f, pass := cachingFixture(t, up)
	conn := f.dial("udp", appHost, appDNS)
	expect(t, conn, example(), exampleAnswer)
	for _, ttl := range []string{"59", "59", "58", "58"} {
		pass(450 * time.Millisecond)
		expect(t, conn, example(), "NOERROR; example.test. "+ttl+" IN A 192.0.2.1")
	}
	pass(time.Minute)
	expect(t, conn, example(), exampleAnswer)
	up.wasAsked(t, 2)
}
