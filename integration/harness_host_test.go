package integration

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"github.com/gwagent/gwagent/internal/lab"
)

const (
	tcp = lab.TCP
	udp = lab.UDP
)

// host is a machine of the lab. It records every frame on its link.
type host struct {
	*lab.Host
	t testing.TB

	mu     sync.Mutex
	frames []lab.Frame
}

// host adds a host with no address to the LAN.
func (gw *gateway) host(mac string) *host {
	gw.t.Helper()
	return gw.hostOn(gw.lab.LAN, mac)
}

func (gw *gateway) hostOn(segment *lab.Switch, mac string) *host {
	gw.t.Helper()
	h, err := gw.lab.AddHost(segment, hardware(mac))
	check(gw.t, err)
	return newHost(gw.t, h)
}

func newHost(t testing.TB, machine *lab.Host) *host {
	t.Helper()
	tap, err := machine.Tap()
	check(t, err)
	t.Cleanup(func() { tap.Close() })
	h := &host{Host: machine, t: t}
	go h.record(tap)
	return h
}

// at configures the host by hand: an address in a /24 or a /64, whose first is the router.
func (h *host) at(address string) *host {
	h.t.Helper()
	prefix := netip.PrefixFrom(ip(address), 24)
	if prefix.Addr().Is6() {
		prefix = netip.PrefixFrom(prefix.Addr(), 64)
	}
	check(h.t, h.AddAddress(lab.HostLink, prefix))
	check(h.t, h.SetDefaultRoute(prefix.Masked().Addr().Next()))
	return h
}

// addresses returns the IPv4 addresses on the host's link.
func (h *host) addresses() (addresses []string) {
	h.t.Helper()
	all, err := h.Netlink.AddrList(nil, netlink.FAMILY_V4)
	check(h.t, err)
	for _, a := range all {
		if a.Label == lab.HostLink {
			addresses = append(addresses, a.IP.String())
		}
	}
	return addresses
}

// movesTo waits until the host can use this address, and has no other of its family.
func (h *host) movesTo(address string) {
	h.t.Helper()
	eventually(h.t, "the host has only "+address, func() bool { return slices.Equal(h.addressesLike(ip(address)), []string{address}) })
}

func (h *host) run(program string, args ...string) string {
	h.t.Helper()
	return run(h.t, h.Namespace, program, args...)
}

// serve starts a service that answers each caller with its name and the addresses of the call.
func (h *host) serve(name string, protocol lab.Protocol, address string) {
	h.t.Helper()
	serve(h.t, h.Namespace, name, protocol, address)
}

func serve(t testing.TB, in *lab.Namespace, name string, protocol lab.Protocol, address string) {
	t.Helper()
	service, err := in.Serve(name, protocol.String(), address)
	check(t, err)
	t.Cleanup(func() { service.Close() })
}

// call makes one call to a service, which must succeed.
func (h *host) call(protocol lab.Protocol, address string) lab.Answer {
	h.t.Helper()
	_, answer := h.connect(protocol, address)
	return answer
}

// connect is call for a test that goes on using the connection.
func (h *host) connect(protocol lab.Protocol, address string) (net.Conn, lab.Answer) {
	h.t.Helper()
	conn, err := h.Dial(patiently(h.t), protocol.String(), address)
	check(h.t, err)
	h.t.Cleanup(func() { conn.Close() })
	check(h.t, conn.SetDeadline(time.Now().Add(*patience)))
	answer, err := lab.Ask(conn)
	check(h.t, err)
	return conn, answer
}

// reaches calls until a service answers, for a path that is still coming up.
func (h *host) reaches(protocol lab.Protocol, address string) (answer lab.Answer) {
	h.t.Helper()
	eventually(h.t, fmt.Sprint(protocol, " ", address, " answers"), func() bool {
		ctx, cancel := context.WithTimeout(h.t.Context(), time.Second)
		defer cancel()
		var err error
		answer, err = h.Call(ctx, protocol.String(), address)
		return err == nil
	})
	return answer
}

// serveDNS starts a resolver for which every name has the peer's address.
func (h *host) serveDNS(address netip.Addr) {
	h.t.Helper()
	conn, err := h.ListenPacket("udp", netip.AddrPortFrom(address, 53).String())
	check(h.t, err)
	h.t.Cleanup(func() { conn.Close() })
	answer := func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: lab.Peer.AsSlice()}}
		_ = w.WriteMsg(reply) // the asker notices
	}
	go dns.ActivateAndServe(nil, conn, dns.HandlerFunc(answer)) //nolint:errcheck // It ends when conn closes.
}

// resolve asks a DNS server for the IPv4 addresses of a name.
func (h *host) resolve(server netip.Addr, name string) []string {
	h.t.Helper()
	return h.lookUp(udp, server, name, dns.TypeA)
}

// lookUp asks a DNS server for the records of one type.
func (h *host) lookUp(protocol lab.Protocol, server netip.Addr, name string, kind uint16) (values []string) {
	h.t.Helper()
	conn, err := h.Dial(patiently(h.t), protocol.String(), netip.AddrPortFrom(server, 53).String())
	check(h.t, err)
	defer conn.Close()
	client := dns.Client{Timeout: *patience}
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(dns.Fqdn(name), kind), &dns.Conn{Conn: conn})
	check(h.t, err)
	for _, record := range reply.Answer {
		values = append(values, dns.Field(record, 1))
	}
	return values
}
