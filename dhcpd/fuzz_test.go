package dhcpd

import (
	"bytes"
	"net/netip"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

var (
	nextStep = []byte("\n--\n")
	dnsLabel = regexp.MustCompile(`^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$`)
)

// FuzzPackets plays a story to a server. A step is an IP packet, or one byte:
// so many seconds pass, or with 0 the reservations change.
func FuzzPackets(f *testing.F) {
	const discover, request = dhcpv4.MessageTypeDiscover, dhcpv4.MessageTypeRequest
	ours := dhcpv4.WithOption(dhcpv4.OptServerIdentifier(gatewayIP.AsSlice()))
	rapid := dhcpv4.WithGeneric(dhcpv4.OptionRapidCommit, nil)
	named := dhcpv4.WithOption(dhcpv4.OptHostName("Build Box"))
	for _, story := range [][][]byte{
		{message(discover, macC, named), message(request, macC, ours, asking("10.77.0.101"), named), {200}},
		{message(discover, macA, rapid, nonceCapable), {0}, {9}, message(request, macA, holding("10.77.0.20")), message(discover, macA, rapid)},
		{message(discover, macB, rapid), message(dhcpv4.MessageTypeDecline, macB, asking("10.77.0.100")), message(discover, macB)},
		{
			message(request, macC, asking("10.77.0.102"), dhcpv4.WithOption(dhcpv4.OptClassIdentifier("udhcp"))),
			message(dhcpv4.MessageTypeRelease, macC, holding("10.77.0.102")),
			message(request, spec.MAC{2}, holding("10.77.0.102")),
		},
		{message(discover, macC, dhcpv4.WithRelay(ip("10.77.0.2").AsSlice()), dhcpv4.WithGeneric(dhcpv4.OptionRelayAgentInformation, []byte{1, 1, 7}))},
		{message(dhcpv4.MessageTypeInform, macC, holding("10.77.0.50"), dhcpv4.WithOption(dhcpv4.OptClientIdentifier([]byte("id"))))},
	} {
		f.Add(bytes.Join(story, nextStep))
	}
	gateways := []*spec.Gateway{
		gatewayWith(f, reserve("a", macA, "10.77.0.20"), reserve("b", macB, "10.77.0.100")),
		gatewayWith(f, reserve("a", macA, "10.77.0.100"), reserve("b", macB, "10.77.0.20"), reserve("c", macC, "")),
	}

	f.Fuzz(func(t *testing.T, story []byte) {
		r, promised, writes := newRig(gateways[0]), promises{}, 0
		for step := range bytes.SplitSeq(story, nextStep) {
			var sent [][]byte
			switch {
			case len(step) != 1:
				promised.hear(step)
				sent = r.deliver(step[:min(len(step), maxFrame)])
			case step[0] == 0:
				writes++
				r.apply(gateways[writes%len(gateways)])
				sent = r.settle()
			default:
				sent = r.pass(time.Duration(step[0]) * time.Second)
			}
			for _, packet := range sent {
				promised.check(t, r.now, packet)
			}
		}
		leases, _ := r.Leases(Filter{}, 1000)
		for _, l := range leases {
			if !dnsLabel.MatchString(l.Hostname) {
				t.Errorf("%s is named %q", l.MAC, l.Hostname)
			}
		}
	})
}

// promises are the leases as the clients know them.
type promises map[spec.MAC]promise

type promise struct {
	addr  netip.Addr
	until lease.Instant
}

func (p promises) hear(packet []byte) {
	m, err := decode(packet)
	givesUp := []dhcpv4.MessageType{dhcpv4.MessageTypeRelease, dhcpv4.MessageTypeDecline}
	if err == nil && len(m.ClientHWAddr) == len(spec.MAC{}) && slices.Contains(givesUp, m.MessageType()) {
		delete(p, spec.MAC(m.ClientHWAddr))
	}
}

func (p promises) check(t *testing.T, now lease.Instant, packet []byte) {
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
	for other, held := range p {
		if other != mac && held.addr == addr && now < held.until {
			t.Fatalf("%s is given %s, which %s holds", mac, addr, other)
		}
	}
	if m.MessageType() == dhcpv4.MessageTypeAck {
		p[mac] = promise{addr, now.Add(m.IPAddressLeaseTime(0))}
	}
}
