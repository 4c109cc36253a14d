package dnsd

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Every test runs on loopback: network "app" is 127.1.0.0/24, "web" is
// 127.2.0.0/24, and upstreams are on 127.0.0.1.
const (
	loopback = 1
	appDNS   = "127.1.0.1"
	appHost  = "127.1.0.50"
	webDNS   = "127.2.0.1"
	webHost  = "127.2.0.50"
)

type directory map[string][]netip.Addr

func (d directory) Addresses(name string) []netip.Addr { return d[name] }

func (directory) Version() uint64 { return 0 }

func (d directory) Name(addr netip.Addr) (string, bool) {
	for name, held := range d {
		if slices.Contains(held, addr) {
			return name, true
		}
	}
	return "", false
}

func addrs(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

// onLoopback makes a network by hand, since no spec may have its subnet.
func onLoopback(name spec.Name, subnet string, ipv6 *spec.IPv6Settings, hosts directory) Network {
	n := &spec.Network{Meta: spec.Meta{Name: name}, Subnet: netip.MustParsePrefix(subnet), IPv6: ipv6, Domain: "priv", Masquerade: true}
	n.Address = n.Hosts().From()
	n.Ranges = spec.RangesOf(n.Prefixes()...)
	return Network{Network: n, Link: loopback, Addresses: []netip.Addr{n.Address}, Hosts: hosts}
}

func app() Network {
	ipv6 := &spec.IPv6Settings{Prefix: netip.MustParsePrefix("fd00:1::/64"), Address: netip.MustParseAddr("fd00:1::1")}
	return onLoopback("app", "127.1.0.0/24", ipv6, directory{
		"db":       addrs("127.1.0.3"),
		"cache.eu": addrs("127.1.0.4", "fd00:1::4"),
		"a..b":     addrs("127.1.0.5"),
	})
}

func web() Network {
	return onLoopback("web", "127.2.0.0/24", nil, directory{"www": addrs("127.2.0.3")})
}

func configOf(networks []Network, cacheSize uint32, upstreams ...netip.AddrPort) Config {
	settings := &pb.Dns{CacheSize: &cacheSize}
	for _, upstream := range upstreams {
		settings.Upstreams = append(settings.Upstreams, upstream.String())
	}
	return Config{Gateway: must(spec.Parse(&pb.Spec{Uplink: &pb.Uplink{Interface: "wan0"}, Dns: settings})), Networks: networks}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// sockets opens one port for both protocols.
func sockets(t *testing.T, ip string) (net.PacketConn, net.Listener, netip.AddrPort) {
	t.Helper()
	var config net.ListenConfig
	for range 20 {
		tcp := must(config.Listen(t.Context(), "tcp", ip+":0"))
		t.Cleanup(func() { _ = tcp.Close() })
		if udp, err := config.ListenPacket(t.Context(), "udp", tcp.Addr().String()); err == nil {
			t.Cleanup(func() { _ = udp.Close() })
			return udp, tcp, netip.MustParseAddrPort(tcp.Addr().String())
		}
	}
	t.Fatal("no free port")
	return nil, nil, netip.AddrPort{}
}

// untracked is the conntrack of a machine that has none.
type untracked struct{}

func (untracked) Hold(spec.Protocol, netip.AddrPort, netip.AddrPort) func() { return func() {} }

type fixture struct {
	*Server
	t *testing.T
}

// newFixture returns a server on a free port that knows nothing of the machine's resolvers.
func newFixture(t *testing.T) fixture {
	t.Helper()
	udp, tcp, at := sockets(t, appDNS)
	_, _ = udp.Close(), tcp.Close()
	s := New(slog.New(slog.DiscardHandler), untracked{})
	s.port = at.Port()
	s.upstreams.system.resolvConf = filepath.Join(t.TempDir(), "resolv.conf")
	t.Cleanup(s.Close)
	return fixture{s, t}
}

// configure turns the cache off, so that each query shows upstream.
func (f fixture) configure(networks []Network, upstreams ...netip.AddrPort) {
	f.t.Helper()
	if failures := f.Configure(configOf(networks, 0, upstreams...)); len(failures) > 0 {
		f.t.Fatal(failures)
	}
}

func (f fixture) at(ip string) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(ip), f.port)
}

func (f fixture) dial(network, from, to string) *dns.Conn {
	f.t.Helper()
	dialer := net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(from)}}
	if network == "tcp" {
		dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(from)}
	}
	conn := must(dialer.DialContext(f.t.Context(), network, f.at(to).String()))
	f.t.Cleanup(func() { _ = conn.Close() })
	return &dns.Conn{Conn: conn}
}

func query(name string, qtype uint16) *dns.Msg { return new(dns.Msg).SetQuestion(name, qtype) }

func try(conn *dns.Conn, q *dns.Msg) (*dns.Msg, error) {
	reply, _, err := (&dns.Client{Timeout: 10 * time.Second}).ExchangeWithConn(q, conn)
	return reply, err
}

// expect checks a reply, given as its code, its answers and the owner of its SOA.
func expect(t *testing.T, conn *dns.Conn, q *dns.Msg, want string) *dns.Msg {
	t.Helper()
	reply, err := try(conn, q)
	if err != nil {
		t.Fatalf("%v: %v", q.Question, err)
	}
	if got := describe(reply); got != want {
		t.Errorf("%v:\n got %s\nwant %s", q.Question, got, want)
	}
	return reply
}

func describe(reply *dns.Msg) string {
	parts := []string{dns.RcodeToString[reply.Rcode]}
	for _, rr := range reply.Answer {
		parts = append(parts, strings.Join(strings.Fields(rr.String()), " "))
	}
	for _, rr := range reply.Ns {
		parts = append(parts, fmt.Sprintf("denied by %s for %d", rr.Header().Name, rr.Header().Ttl))
	}
	return strings.Join(parts, "; ")
}

// upstream is a mock resolver.
type upstream struct {
	at netip.AddrPort

	mu      sync.Mutex
	queries []*dns.Msg
}

func (u *upstream) asked() []*dns.Msg {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.queries)
}

// newUpstream sends what respond returns, if anything, cut to the query's size over UDP.
func newUpstream(t *testing.T, respond func(*dns.Msg) *dns.Msg) *upstream {
	t.Helper()
	udp, tcp, at := sockets(t, "127.0.0.1")
	u := &upstream{at: at}
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, q *dns.Msg) {
		u.mu.Lock()
		u.queries = append(u.queries, q)
		u.mu.Unlock()
		reply := respond(q)
		if reply == nil {
			return
		}
		if opt := q.IsEdns0(); opt != nil && w.RemoteAddr().Network() == "udp" {
			reply.SetEdns0(opt.UDPSize(), false).Truncate(int(opt.UDPSize()))
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = dns.ActivateAndServe(nil, udp, handler) }()
	go func() { _ = dns.ActivateAndServe(tcp, nil, handler) }()
	return u
}

// exampleAnswer is what records(1) says of example.test.
const exampleAnswer = "NOERROR; example.test. 60 IN A 192.0.2.1"

func records(count int) func(*dns.Msg) *dns.Msg {
	return func(q *dns.Msg) *dns.Msg {
		reply := new(dns.Msg).SetReply(q)
		for i := range count {
			reply.Answer = append(reply.Answer, must(dns.NewRR(fmt.Sprintf("%s 60 A 192.0.2.%d", q.Question[0].Name, i+1))))
		}
		return reply
	}
}

func rcode(code int) func(*dns.Msg) *dns.Msg {
	return func(q *dns.Msg) *dns.Msg { return new(dns.Msg).SetRcode(q, code) }
}

func silence(*dns.Msg) *dns.Msg { return nil }
