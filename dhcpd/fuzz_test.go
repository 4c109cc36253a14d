package dhcpd

import (
	"bytes"
	"net/netip"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/mdlayher/ndp"

	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var (
	nextStep = []byte("\n--\n")
	dnsLabel = regexp.MustCompile(`^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$`)
)

// FuzzPackets plays a story to a server. A step is an IP packet, or one byte:
// so many seconds pass, or with 0 the reservations change.
func FuzzPackets(f *testing.F) {
	const discover, request = dhcpv4.MessageTypeDiscover, dhcpv4.MessageTypeRequest
	rapid := dhcpv4.WithGeneric(dhcpv4.OptionRapidCommit, nil)
	named := dhcpv4.WithOption(dhcpv4.OptHostName("Build Box"))
	addStories(f, [][][]byte{
		{message(discover, macC, named), message(request, macC, ourOffer, asking("10.77.0.101"), named), {200}},
		{message(discover, macA, rapid, nonceCapable), {0}, {9}, message(request, macA, holding("10.77.0.20")), message(discover, macA, rapid)},
		{message(discover, macB, rapid), message(dhcpv4.MessageTypeDecline, macB, asking("10.77.0.100")), message(discover, macB)},
		{
			message(request, macC, asking("10.77.0.102"), dhcpv4.WithOption(dhcpv4.OptClassIdentifier("udhcp"))),
			message(dhcpv4.MessageTypeRelease, macC, holding("10.77.0.102")),
			message(request, spec.MAC{2}, holding("10.77.0.102")),
		},
		{message(discover, macC, dhcpv4.WithRelay(ip("10.77.0.2").AsSlice()), dhcpv4.WithGeneric(dhcpv4.OptionRelayAgentInformation, []byte{1, 1, 7}))},
		{message(dhcpv4.MessageTypeInform, macC, holding("10.77.0.50"), dhcpv4.WithOption(dhcpv4.OptClientIdentifier([]byte("id"))))},
		{message(discover, macC, rapid, dhcpv4.WithGeneric(dhcpv4.OptionFQDN, []byte("\x04\x00\x00\x03web\x00")), dhcpv4.WithOption(dhcpv4.OptMaxMessageSize(576)))},
		{message(discover, macA, rapid), message6(dhcpv6.MessageTypeRebind, macA, "fd77::20"), {0}, {9}},
	})
	f.Fuzz(func(t *testing.T, story []byte) { play(t, story, func(step []byte) []byte { return step }) })
}

// FuzzDHCPv6 is FuzzPackets with the IP and UDP headers taken care of. A step is a byte that picks the sender, and its message.
func FuzzDHCPv6(f *testing.F) {
	const solicit, confirm, renew = dhcpv6.MessageTypeSolicit, dhcpv6.MessageTypeConfirm, dhcpv6.MessageTypeRenew
	const rebind, release, decline = dhcpv6.MessageTypeRebind, dhcpv6.MessageTypeRelease, dhcpv6.MessageTypeDecline
	step := func(kind dhcpv6.MessageType, mac spec.MAC, addr string, modifiers ...dhcpv6.Modifier) []byte {
		d, _ := wire.ParseUDP6(message6(kind, mac, addr, modifiers...))
		return append([]byte{mac[5]}, d.Payload...)
	}
	addStories(f, [][][]byte{
		{step(solicit, macC, "", dhcpv6.WithFQDN(0, "Build Box")), step(dhcpv6.MessageTypeRequest, macC, "fd77::1:1"), step(confirm, macB, "fd77::1:1"), {200}},
		{step(solicit, macA, "", dhcpv6.WithRapidCommit), {0}, {9}, step(renew, macA, "fd77::20"), step(rebind, macB, "fd77::20")},
		{step(rebind, macB, "fd77::1:2"), step(decline, macB, "fd77::1:2"), step(solicit, macB, "", dhcpv6.WithIAPD([4]byte{1}))},
		{step(renew, macC, "fd77::1:3"), step(release, macC, "fd77::1:3"), step(dhcpv6.MessageTypeInformationRequest, macC, "")},
	})
	f.Fuzz(func(t *testing.T, story []byte) {
		play(t, story, func(step []byte) []byte {
			d, _ := wire.ParseUDP6(message6(solicit, senderOf(step), ""))
			d.Payload = step[1:]
			return d.Packet()
		})
	})
}

// FuzzNeighbourDiscovery lets a guest send any ARP packet or ICMPv6 message. A step is a byte that picks which, and the rest.
// At a shorter step, host A renews and a second passes. Its forwards must never stop leading to it.
func FuzzNeighbourDiscovery(f *testing.F) {
	sources := []string{"::", "fe80::2", "fd77::20", "fd77::1:1"}
	icmp := func(source byte, m ndp.Message) []byte {
		return append([]byte{source}, discovery(m, sources[source])[neighbour.IPv6HeaderLen:]...)
	}
	arp := func(from, target string) []byte {
		frame, _ := neighbour.Ask(macC, ip(from), ip(target))
		return append([]byte{byte(len(sources))}, frame.Payload...)
	}
	addStories(f, [][][]byte{
		{icmp(0, &ndp.RouterSolicitation{}), {4}, icmp(1, &ndp.RouterSolicitation{Options: []ndp.Option{ndp.NewMTU(1)}})},
		{icmp(2, &ndp.NeighborAdvertisement{TargetAddress: ip("fd77::20")}), {3}, icmp(0, &ndp.NeighborSolicitation{TargetAddress: ip("fd77::1:1")})},
		{arp("0.0.0.0", "10.77.0.20"), arp("10.77.0.20", "10.77.0.1"), {3}, arp("10.77.0.1", "10.77.0.1"), arp("10.77.0.9", "10.77.0.1")},
	})
	f.Fuzz(func(t *testing.T, story []byte) {
		r := newRig(t, fuzzedSpecs()[0])
		r.lease(macA, "10.77.0.20")
		r.deliver(message6(dhcpv6.MessageTypeRebind, macA, "fd77::20"))
		for step := range bytes.SplitSeq(story, nextStep) {
			if len(step) < 2 {
				r.lease(macA, "10.77.0.20")
				r.deliver(message6(dhcpv6.MessageTypeRebind, macA, "fd77::20"))
				r.pass(time.Second)
				continue
			}
			kind, body := int(step[0])%(len(sources)+1), step[1:min(len(step), maxPayload)]
			if kind == len(sources) {
				r.reader4.receiveARP(macC, body)
			} else {
				r.reader6.receiveIPv6(macC, append(neighbour.IPv6Header(ip(sources[kind]), neighbour.Router, spec.ICMPv6, len(body)), body...))
			}
			r.flush()
			for _, packet := range r.settle() {
				promises{}.check6(t, 0, packet)
			}
		}
		a := r.gateway.Reservations().Get("a")
		if v4, v6 := r.Hosts().Locate(a, spec.IPv4), r.Hosts().Locate(a, spec.IPv6); v4 != ip("10.77.0.20") || v6 != ip("fd77::20") {
			t.Errorf("the forwards to A lead to %s and %s", v4, v6)
		}
	})
}

const maxPayload = wire.MaxFrame - neighbour.IPv6HeaderLen - wire.UDPHeaderLen

func addStories(f *testing.F, stories [][][]byte) {
	for _, story := range stories {
		f.Add(bytes.Join(story, nextStep))
	}
}

func senderOf(step []byte) spec.MAC { return spec.MAC{2, 0x77, 5: step[0]} }

func fuzzedSpecs() []*pb.Spec {
	specs := []*pb.Spec{
		specWith(reserve("a", macA, "10.77.0.20"), reserve("b", macB, "10.77.0.100")),
		specWith(reserve("a", macA, "10.77.0.100"), reserve("b", macB, "10.77.0.20"), reserve("c", macC, "")),
	}
	for i, s := range specs {
		s.Reservations[i].Ipv6 = "fd77::20"
		s.Reservations[1-i].Ipv6 = "fd77::1:1"
	}
	return specs
}

// play holds the server to its promises through a story, whose longer steps asPacket turns into IP packets.
func play(t *testing.T, story []byte, asPacket func(step []byte) []byte) {
	specs := fuzzedSpecs()
	r := newRig(t, specs[0])
	promised := promises{}
	writes := 0
	for step := range bytes.SplitSeq(story, nextStep) {
		var sent [][]byte
		switch {
		case len(step) == 0:
		case len(step) > 1:
			packet := asPacket(step[:min(len(step), maxPayload)])
			promised.hear(packet)
			sent = r.deliver(packet)
		case step[0] == 0:
			writes++
			r.apply(specs[writes%len(specs)])
			sent = r.settle()
		default:
			sent = r.pass(time.Duration(step[0]) * time.Second)
		}
		for _, packet := range sent {
			if isIPv6(packet) {
				promised.check6(t, r.clock.instant(), packet)
			} else {
				promised.check(t, r.clock.instant(), packet)
			}
		}
	}
	leases, _ := r.Hosts().Leases(Filter{}, 1000)
	for _, l := range leases {
		if !dnsLabel.MatchString(l.Hostname) {
			t.Errorf("%s is named %q", l.MAC, l.Hostname)
		}
	}
}

// promises are the leases as the clients know them.
type promises map[holder]promise

type holder struct {
	spec.MAC
	family spec.Family
}

type promise struct {
	addr  netip.Addr
	until Instant
}

func (p promises) hear(packet []byte) {
	m, err := decode(packet)
	givesUp := []dhcpv4.MessageType{dhcpv4.MessageTypeRelease, dhcpv4.MessageTypeDecline}
	if err == nil && len(m.ClientHWAddr) == len(spec.MAC{}) && slices.Contains(givesUp, m.MessageType()) {
		delete(p, holder{spec.MAC(m.ClientHWAddr), spec.IPv4})
	}
	if d, _ := wire.ParseUDP6(packet); len(d.Payload) > 0 {
		if kind := dhcpv6.MessageType(d.Payload[0]); kind == dhcpv6.MessageTypeRelease || kind == dhcpv6.MessageTypeDecline {
			delete(p, holder{macIn(d.From.Addr()), spec.IPv6})
		}
	}
}

func (p promises) check(t *testing.T, now Instant, packet []byte) {
	m, err := decode(packet)
	if err != nil || m.OpCode != dhcpv4.OpcodeBootReply || addr4(m.ServerIdentifier()) != gatewayIP || !checksumsHold(packet) {
		t.Fatalf("a malformed reply (%v): %x", err, packet)
	}
	mac, addr := spec.MAC(m.ClientHWAddr), addr4(m.YourIPAddr)
	if !addr.IsValid() {
		return
	}
	if addr != ip("10.77.0.20") && (addr.Less(ip("10.77.0.100")) || ip("10.77.0.103").Less(addr)) {
		t.Fatalf("%s is given %s, which is neither reserved nor in the pool", mac, addr)
	}
	p.checkFree(t, now, mac, addr)
	if m.MessageType() == dhcpv4.MessageTypeAck {
		p[holder{mac, spec.IPv4}] = promise{addr, now.Add(m.IPAddressLeaseTime(0))}
	}
}

func (p promises) check6(t *testing.T, now Instant, packet []byte) {
	d, isUDP := wire.ParseUDP6(packet)
	if !isUDP {
		if _, err := ndp.ParseMessage(packet[neighbour.IPv6HeaderLen:]); err != nil {
			t.Fatalf("a malformed advertisement (%v): %x", err, packet)
		}
		return
	}
	m, err := dhcpv6.MessageFromBytes(d.Payload)
	if err != nil || m.Options.ServerID() == nil || d.To.Addr().IsMulticast() || !checksumsHold(packet) {
		t.Fatalf("a malformed reply (%v): %x", err, packet)
	}
	mac, given := macIn(d.To.Addr()), 0
	for _, ia := range m.Options.IANA() {
		for _, a := range ia.Options.Addresses() {
			addr, _ := netip.AddrFromSlice(a.IPv6Addr)
			if a.ValidLifetime == 0 {
				continue
			}
			given++
			if given > 1 || addr != ip("fd77::20") && !netip.MustParsePrefix("fd77::1:0/112").Contains(addr) {
				t.Fatalf("%s is given %s, which is its second, or neither reserved nor in the pool", mac, addr)
			}
			p.checkFree(t, now, mac, addr)
			if m.MessageType == dhcpv6.MessageTypeReply {
				p[holder{mac, spec.IPv6}] = promise{addr, now.Add(a.ValidLifetime)}
			}
		}
	}
}

func (p promises) checkFree(t *testing.T, now Instant, mac spec.MAC, addr netip.Addr) {
	for other, held := range p {
		if other.MAC != mac && held.addr == addr && now < held.until {
			t.Fatalf("%s is given %s, which %s holds", mac, addr, other.MAC)
		}
	}
}
