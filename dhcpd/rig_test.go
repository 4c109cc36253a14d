package dhcpd

import (
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var (
	ip        = netip.MustParseAddr
	gatewayIP = ip("10.77.0.1")

	macA, macB, macC = spec.MAC{2, 0x77, 0, 0, 0, 0xa}, spec.MAC{2, 0x77, 0, 0, 0, 0xb}, spec.MAC{2, 0x77, 0, 0, 0, 0xc}
)

// rig is a server with no sockets, disk or goroutines, whose clock the test turns.
type rig struct {
	*Server
	now         lease.Instant
	link, link6 *link
	limit       senderLimit
	out         recorder
}

// recorder stands in for a packet socket.
type recorder struct {
	packets [][]byte
}

func (r *recorder) send(_ spec.MAC, p []byte) error {
	r.packets = append(r.packets, p)
	return nil
}

func newRig(g *spec.Gateway) *rig {
	r := &rig{now: lease.Instant(time.Second)}
	clock := lease.Clock{Now: func() lease.Instant { return r.now }, Wall: time.Now}
	r.Server = newServer(slog.New(slog.DiscardHandler), Events{func() {}, func() {}, func(time.Duration) {}}, clock, &lease.Store{}, nil)
	r.link = &link{scope: lease.Scope{Network: "app", Family: spec.IPv4}, dhcp: wire{send: r.out.send}}
	// It has no carrier, so it sends no probes.
	r.link6 = &link{scope: lease.Scope{Network: "app", Family: spec.IPv6}, dhcp: wire{send: r.out.send}, advertiser: &advertiser{}, prober: newProber(nil)}
	r.links[r.link.scope], r.links[r.link6.scope] = r.link, r.link6
	r.apply(g)
	r.link6.advertiser.change(r.now, advertOf(g.Networks[0]))
	return r
}

// gatewayWith has one network, "app", with the pool 10.77.0.100-103, the prefix fd77::/64 and no probes.
func gatewayWith(t testing.TB, reservations ...*pb.Reservation) *spec.Gateway {
	t.Helper()
	g, err := spec.Parse(&pb.Spec{
		Uplink: &pb.Uplink{Interface: "wan0"},
		Networks: []*pb.Network{{Name: "app", Interface: "lan0", Subnet: "10.77.0.0/24", Ipv6: &pb.Ipv6{Prefix: "fd77::/64"}, Dhcp: &pb.Dhcp{
			Pool: "10.77.0.100-10.77.0.103", LeaseTime: "2m", Probe: new(false),
			Routes: []*pb.Route{{Destination: "10.99.0.0/16"}},
		}}},
		Reservations: reservations,
	})
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func reserve(name string, mac spec.MAC, addr string) *pb.Reservation {
	return &pb.Reservation{Name: name, Network: "app", Mac: mac.String(), Ip: addr}
}

func (r *rig) apply(g *spec.Gateway) Pins {
	pins, _ := r.Pin(g)
	r.Configure(g, pins)
	return pins
}

// deliver gives the server an IP packet, and returns those that it sends.
func (r *rig) deliver(packet []byte) [][]byte {
	if isIPv6(packet) {
		r.receive6(r.link6, &r.limit, macIn(netip.AddrFrom16([16]byte(packet[8:]))), packet)
	} else {
		r.receive4(r.link, &r.limit, macA, packet)
	}
	return r.settle()
}

// pass lets time go by, and returns the packets that the server sends.
func (r *rig) pass(d time.Duration) [][]byte {
	r.now = r.now.Add(d)
	r.update(r.tick)
	return r.settle()
}

// settle plays the disk and the dataplane until neither has work.
func (r *rig) settle() (sent [][]byte) {
	for len(r.writer.queue) > 0 || len(r.Vacancies()) > 0 {
		batch := r.writer.queue
		r.writer.queue = nil
		r.stored(batch, nil)
		r.Cleared(r.Vacancies())
	}
	sent, r.out.packets = r.out.packets, nil
	return sent
}

// message returns a client's broadcast as an IP packet.
func message(kind dhcpv4.MessageType, mac spec.MAC, modifiers ...dhcpv4.Modifier) []byte {
	m, _ := dhcpv4.New(dhcpv4.WithMessageType(kind), dhcpv4.WithHwAddr(mac[:]), dhcpv4.WithTransactionID([4]byte{1, 2, 3, 4}))
	for _, modify := range modifiers {
		modify(m)
	}
	return datagram{netip.MustParseAddrPort("0.0.0.0:68"), netip.AddrPortFrom(broadcast4, serverPort4), m.ToBytes()}.packet()
}

func holding(addr string) dhcpv4.Modifier { return dhcpv4.WithClientIP(ip(addr).AsSlice()) }

func asking(addr string) dhcpv4.Modifier {
	return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(ip(addr).AsSlice()))
}

var nonceCapable = dhcpv4.WithGeneric(optionNonceCapable, []byte{algorithmHMACMD5})

func decode(packet []byte) (*dhcpv4.DHCPv4, error) {
	d, _ := parseUDP4(packet)
	return dhcpv4.FromBytes(d.payload)
}
