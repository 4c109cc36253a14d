package dhcpd

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"
	"pgregory.net/rapid"

	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

var ourOffer = dhcpv4.WithOption(dhcpv4.OptServerIdentifier(gatewayIP.AsSlice()))

func withRelays(source *pb.Spec, relays ...string) *pb.Spec {
	source.Networks[0].Dhcp.Relays = relays
	return source
}

func (r *rig) warnings() (reasons []problem.Reason) {
	for _, w := range r.Hosts().Health().Warnings {
		reasons = append(reasons, w.Reason)
	}
	return reasons
}

// drawMessage draws anything that B can put in a frame.
func drawMessage(t *rapid.T) []byte {
	mac := rapid.SampledFrom([]spec.MAC{macA, macA, macB, macC, nthMAC(1)}).Draw(t, "chaddr")
	name := rapid.SampledFrom([]string{"", "db", "web"}).Draw(t, "name")
	if rapid.Bool().Draw(t, "IPv6") {
		addr := rapid.SampledFrom([]string{"", "fd77::20", "fd77::1:1", "fd77::1:2"}).Draw(t, "address")
		kind := dhcpv6.MessageType(rapid.ByteRange(1, 13).Draw(t, "type"))
		return message6(kind, mac, addr, dhcpv6.WithFQDN(0, name), dhcpv6.WithRapidCommit)
	}
	address := rapid.SampledFrom([]string{"0.0.0.0", "0.0.0.0", "10.77.0.1", "10.77.0.20", "10.77.0.100", "10.77.0.101"})
	return message(dhcpv4.MessageType(rapid.ByteRange(1, 8).Draw(t, "type")), mac,
		holding(address.Draw(t, "ciaddr")),
		dhcpv4.WithGatewayIP(ip(address.Draw(t, "giaddr")).AsSlice()),
		asking(address.Draw(t, "requested")),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(ip(address.Draw(t, "server")).AsSlice())),
		dhcpv4.WithOption(dhcpv4.OptHostName(name)),
		dhcpv4.WithGeneric(dhcpv4.OptionRapidCommit, nil))
}

func TestNoFrameOfAGuestTouchesItsNeighbours(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := specWith(&pb.Reservation{Name: "db", Mac: macA.String(), Ip: "10.77.0.20", Ipv6: "fd77::20"})
		relays := rapid.SampledFrom([][]string{nil, {"none"}, {nthMAC(9).String()}}).Draw(t, "relays")
		r := newRig(t, withRelays(source, relays...))
		r.lease(macA, "10.77.0.20", nonceCapable)
		r.deliver(message6(dhcpv6.MessageTypeRebind, macA, "fd77::20"))
		r.lease(macC, "10.77.0.100", dhcpv4.WithOption(dhcpv4.OptHostName("web")))
		r.deliver(message6(dhcpv6.MessageTypeRebind, macC, "fd77::1:1"))

		neighbours := func() string {
			a, _ := r.Hosts().Leases(Filter{MAC: macA}, 9)
			c, _ := r.Hosts().Leases(Filter{MAC: macC}, 9)
			names := r.Directory(r.gateway.Network("app"))
			return fmt.Sprint(a, c, names.Addresses("db"), names.Addresses("web"), r.disk[ip("10.77.0.20")], r.disk[ip("10.77.0.100")])
		}
		before := neighbours()
		for range 40 {
			for _, reply := range r.deliverFrom(macB, drawMessage(t)) {
				if m, err := decode(reply); err == nil && slices.Contains([]spec.MAC{macA, macC}, spec.MAC(m.ClientHWAddr)) {
					t.Fatalf("the guest has drawn a reply for a neighbour: %s", m.Summary())
				}
			}
			r.pass(time.Second)
			if after := neighbours(); after != before {
				t.Fatalf("the neighbours were\n%s, and are\n%s", before, after)
			}
		}
	})
}

func TestARefusedRelayIsNamedUntilItIsListed(t *testing.T) {
	r := newRig(t, withRelays(specWith(), "none"))
	relayed := message(dhcpv4.MessageTypeDiscover, macA, dhcpv4.WithRelay(ip("10.77.0.2").AsSlice()))
	equal(t, "the replies", len(r.deliverFrom(macB, relayed)), 0)
	equal(t, "whether the warning names the sender", strings.Contains(r.Hosts().Health().Warnings[0].Message, macB.String()), true)

	r.apply(withRelays(specWith(), macB.String()))
	equal(t, "the replies once it is listed", len(r.deliverFrom(macB, relayed)), 1)
	equal(t, "the warnings", len(r.warnings()), 0)
}

func TestARenewalOutOfASecondCardDrawsNoWarning(t *testing.T) {
	r := newRig(t, specWith())
	r.lease(macA, "10.77.0.100")
	rebind := message(dhcpv4.MessageTypeRequest, macA, holding("10.77.0.100"))
	renewal, _ := wire.ParseUDP4(rebind)
	renewal.To = netip.AddrPortFrom(gatewayIP, wire.ServerPort4)

	equal(t, "the replies to the other card", len(r.deliverFrom(macB, renewal.Packet())), 0)
	equal(t, "the warnings", len(r.warnings()), 0)
	equal(t, "the reply to its own", only(t, r.deliver(rebind)).MessageType(), dhcpv4.MessageTypeAck)
}

func TestAGuestCannotSpendANeighboursAllowance(t *testing.T) {
	r := newRig(t, specWith())
	r.lease(macA, "10.77.0.100")
	renewal := message(dhcpv4.MessageTypeRequest, macA, holding("10.77.0.100"))
	for range 3 * floodSize {
		r.deliverFrom(macB, renewal)
	}
	equal(t, "the replies to the neighbour", len(r.deliver(renewal)), 1)
}

func TestAFloodMutesItsSenderUnlessThatMayBeARelay(t *testing.T) {
	for _, c := range []struct {
		relays []string
		client func(i int) spec.MAC
		muted  bool
	}{
		{nil, func(int) spec.MAC { return macB }, true},
		{nil, nthMAC, false},
		{[]string{"none"}, nthMAC, true},
		{[]string{macB.String()}, func(int) spec.MAC { return macC }, false},
	} {
		r := newRig(t, withRelays(specWith(), c.relays...))
		for i := range floodSize {
			r.deliverFrom(macB, message(dhcpv4.MessageTypeDiscover, c.client(i)))
		}
		equal(t, fmt.Sprint("whether it is muted with the relays ", c.relays), slices.Equal(r.muted, []spec.MAC{macB}), c.muted)
	}
}

func TestNoGuestFloodsTheLog(t *testing.T) {
	r := newRig(t, crowdSpec(0))
	var log bytes.Buffer
	r.log = slog.New(slog.NewTextHandler(&log, nil))
	churn := func(mac spec.MAC, first, second string) {
		r.deliverFrom(macB, message(dhcpv4.MessageTypeDiscover, mac, asking(first)))
		r.deliverFrom(macB, message(dhcpv4.MessageTypeDiscover, mac, asking(second)))
		r.deliverFrom(macB, message(dhcpv4.MessageTypeRequest, mac, asking(first), ourOffer))
		r.deliverFrom(macB, message(dhcpv4.MessageTypeRequest, mac, asking(second), ourOffer))
		r.deliverFrom(macB, message(dhcpv4.MessageTypeRequest, mac, asking(second), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(ip(second).AsSlice()))))
		r.deliverFrom(macB, message(dhcpv4.MessageTypeRelease, mac, holding(first)))
	}
	linesIn := func(seconds int, client func(int) spec.MAC) int {
		log.Reset()
		for i := range 100 * seconds {
			churn(client(i), fmt.Sprint("10.77.1.", 1+i%200), fmt.Sprint("10.77.2.", 1+i%200))
			r.pass(10 * time.Millisecond)
		}
		return strings.Count(log.String(), "\n")
	}

	equal(t, "the lines that one MAC causes, with one for another server", linesIn(5, func(int) spec.MAC { return macB }), linesPerClientAndMinute+1)
	r.lease(macA, "10.77.3.1")
	equal(t, "whether a neighbour's line follows, and counts the rest", strings.Contains(log.String(), "ip=10.77.3.1 lines_left_out="), true)
	if lines, most := linesIn(5, nthMAC), linesInBurst+5*linesPerSecond+1; lines > most {
		t.Errorf("invented MACs cause %d lines, want at most %d", lines, most)
	}
}

func TestAFalseClaimIsHeardAmongManyTrueOnes(t *testing.T) {
	r := newRig(t, specWith())
	say := func(addr string, times int) {
		for range times {
			r.reader4.overhear(macB, neighbour.Claim{Addr: ip(addr)})
			r.flush()
		}
	}
	say("10.77.0.21", 2*wire.MessagesPerSecond)
	say("10.77.0.1", 1)
	equal(t, "the warnings", fmt.Sprint(r.warnings()), "[ADDRESS_CLAIMED]")
	say("10.77.0.21", floodSize)
	equal(t, "the warnings once it is muted", fmt.Sprint(r.warnings()), "[ADDRESS_CLAIMED HOST_FLOODING]")
}
