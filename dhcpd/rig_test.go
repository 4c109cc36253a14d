package dhcpd

import (
	"log/slog"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/dhcpd/internal/ra"
	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var (
	ip        = netip.MustParseAddr
	gatewayIP = ip("10.77.0.1")

	macA, macB, macC = spec.MAC{2, 0x77, 0, 0, 0, 0xa}, spec.MAC{2, 0x77, 0, 0, 0, 0xb}, spec.MAC{2, 0x77, 0, 0, 0, 0xc}
)

// fataler is what testing.TB and rapid.T have in common.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// rig is a server with no sockets or goroutines, a map for a disk, and a clock that the test turns.
// It has links for the network "app". They have no carrier, so no probe goes out.
type rig struct {
	*Server
	t       fataler
	now     time.Time
	gateway *spec.Gateway
	disk    map[netip.Addr]lease.Record

	link6            *link
	reader4, reader6 *reader
	muted            []spec.MAC
	sent             [][]byte
	onSend           func(packet []byte)
}

func newRig(t fataler, source *pb.Spec) *rig {
	r := blankRig(t, nil)
	r.apply(source)
	r.link6.advertiser.Set(r.now, ra.SettingsOf(r.gateway.Networks()[0]))
	return r
}

func blankRig(t fataler, stored []lease.Record) *rig {
	r := &rig{t: t, now: time.Unix(1e9, 0), gateway: spec.Blank(), disk: map[netip.Addr]lease.Record{}}
	events := Events{Rerouted: func() {}, Changed: func() {}, Moved: func(time.Duration) {}, Received: func(_, _ netip.AddrPort) {}}
	r.Server = newServer(slog.New(slog.DiscardHandler), events, newClock(func() time.Time { return r.now }), stored, r.commit)

	link4 := &link{scope: Scope{Network: "app", Family: spec.IPv4}, out: r, prober: wire.NewProber(r, spec.MAC{})}
	r.link6 = &link{scope: Scope{Network: "app", Family: spec.IPv6}, out: r, advertiser: &ra.Advertiser{}, prober: wire.NewProber(r, spec.MAC{})}
	r.link6.hasPort6.Store(true)
	r.addLink(link4)
	r.addLink(r.link6)
	mute := func(sender spec.MAC) { r.muted = append(r.muted, sender) }
	r.reader4 = &reader{server: r.Server, link: link4, mute: mute}
	r.reader6 = &reader{server: r.Server, link: r.link6, mute: mute}
	return r
}

func (r *rig) flush() {
	r.reader4.flush()
	r.reader6.flush()
}

// Send stands in for a packet socket.
func (r *rig) Send(_ spec.MAC, packet []byte) error {
	r.sent = append(r.sent, packet)
	if r.onSend != nil {
		r.onSend(packet)
	}
	return nil
}

func (r *rig) commit(writes []lease.Write) error {
	for _, w := range writes {
		switch {
		case !w.Addr.IsValid():
		case w.Delete:
			delete(r.disk, w.Addr)
		default:
			r.disk[w.Addr] = w.Record
		}
	}
	return nil
}

// specWith has one network, "app", with the pool 10.77.0.100-103, the prefix fd77::/64 and no probes.
func specWith(reservations ...*pb.Reservation) *pb.Spec {
	return &pb.Spec{
		Uplink: &pb.Uplink{Interface: "wan0"},
		Networks: []*pb.Network{{Name: "app", Interface: "lan0", Subnet: "10.77.0.0/24", Ipv6: &pb.Ipv6{Prefix: "fd77::/64"}, Dhcp: &pb.Dhcp{
			Pool: "10.77.0.100-10.77.0.103", LeaseTime: "2m", Probe: new(false),
			Routes: []*pb.Route{{Destination: "10.99.0.0/16"}},
		}}},
		Reservations: reservations,
	}
}

func reserve(name string, mac spec.MAC, addr string) *pb.Reservation {
	return &pb.Reservation{Name: name, Network: "app", Mac: mac.String(), Ip: addr}
}

func (r *rig) apply(source *pb.Spec) {
	delta, err := r.gateway.Apply(source)
	check(r.t, err)
	r.write(delta)
}

// write does what the agent does: it changes nothing if a pin cannot be chosen.
func (r *rig) write(delta *spec.Delta) {
	pins, violations := r.ChoosePins(delta)
	if violations != nil {
		return
	}
	delta = delta.WithPins(pins)
	r.Configure(delta)
	r.gateway = delta.New
}

// deliver gives the server an IP packet from the host that it names, and returns those that it sends.
func (r *rig) deliver(packet []byte) [][]byte {
	if isIPv6(packet) {
		return r.deliverFrom(macIn(netip.AddrFrom16([16]byte(packet[8:]))), packet)
	}
	sender := macA
	if m, err := decode(packet); err == nil && len(m.ClientHWAddr) == len(sender) {
		sender = spec.MAC(m.ClientHWAddr)
	}
	return r.deliverFrom(sender, packet)
}

func (r *rig) deliverFrom(sender spec.MAC, packet []byte) [][]byte {
	if isIPv6(packet) {
		r.reader6.receiveIPv6(sender, packet)
	} else {
		r.reader4.receiveDHCP4(sender, packet)
	}
	r.flush()
	return r.settle()
}

// pass lets time go by, and returns the packets that the server sends.
func (r *rig) pass(d time.Duration) [][]byte {
	r.now = r.now.Add(d)
	r.tick()
	return r.settle()
}

// settle plays the disk and the dataplane until neither has work, and returns the packets sent since it last did.
func (r *rig) settle() [][]byte {
	for r.writer.Pending() || len(r.Pending().Vacancies)+len(r.Pending().Arrivals) > 0 {
		r.writer.CommitBatch()
		r.Cleared(r.Pending())
	}
	sent := r.sent
	r.sent = nil
	return sent
}

// message returns a client's broadcast as an IP packet.
func message(kind dhcpv4.MessageType, mac spec.MAC, modifiers ...dhcpv4.Modifier) []byte {
	m, _ := dhcpv4.New(dhcpv4.WithMessageType(kind), dhcpv4.WithHwAddr(mac[:]), dhcpv4.WithTransactionID([4]byte{1, 2, 3, 4}))
	for _, modify := range modifiers {
		modify(m)
	}
	return wire.Datagram{From: netip.MustParseAddrPort("0.0.0.0:68"), To: netip.AddrPortFrom(broadcast4, wire.ServerPort4), Payload: m.ToBytes()}.Packet()
}

func holding(addr string) dhcpv4.Modifier { return dhcpv4.WithClientIP(ip(addr).AsSlice()) }

func asking(addr string) dhcpv4.Modifier {
	return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(ip(addr).AsSlice()))
}

var nonceCapable = dhcpv4.WithGeneric(optionNonceCapable, []byte{algorithmHMACMD5})

func decode(packet []byte) (*dhcpv4.DHCPv4, error) {
	d, _ := wire.ParseUDP4(packet)
	return dhcpv4.FromBytes(d.Payload)
}
