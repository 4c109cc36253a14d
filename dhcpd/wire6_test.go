package dhcpd

import (
	"bytes"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"
	"github.com/mdlayher/ndp"

	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

func isIPv6(packet []byte) bool { return len(packet) >= neighbour.IPv6HeaderLen && packet[0]>>4 == 6 }

// macIn is the MAC of the rig's machine at addr: its last six bytes, made a host's.
func macIn(addr netip.Addr) spec.MAC {
	mac := spec.MAC(addr.AsSlice()[10:])
	mac[0] = mac[0]&^1 | 2
	return mac
}

// message6 returns a client's multicast as an IP packet. The address may be empty.
func message6(kind dhcpv6.MessageType, mac spec.MAC, addr string, modifiers ...dhcpv6.Modifier) []byte {
	m := &dhcpv6.Message{MessageType: kind}
	m.AddOption(dhcpv6.OptClientID(&dhcpv6.DUIDUUID{}))
	if !slices.Contains([]dhcpv6.MessageType{dhcpv6.MessageTypeSolicit, dhcpv6.MessageTypeConfirm, dhcpv6.MessageTypeRebind}, kind) {
		m.AddOption(dhcpv6.OptServerID(&dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: make([]byte, len(mac))}))
	}
	if addr != "" {
		dhcpv6.WithIANA(dhcpv6.OptIAAddress{IPv6Addr: ip(addr).AsSlice()})(m)
	} else if kind != dhcpv6.MessageTypeInformationRequest {
		m.AddOption(&dhcpv6.OptIANA{})
	}
	for _, modify := range modifiers {
		modify(m)
	}
	from, _ := netip.AddrFromSlice(append([]byte{0xfe, 0x80, 9: 0}, mac[:]...))
	return datagram{netip.AddrPortFrom(from, clientPort6), netip.AddrPortFrom(allServers6, serverPort6), m.ToBytes()}.packet()
}

func discovery(m ndp.Message, from string) []byte {
	f, _ := neighbour.Discovery(m, ip(from), netip.IPv6LinkLocalAllNodes())
	return f.Payload
}

func TestACompressedNameCostsNoMoreThanItsSize(t *testing.T) {
	// One long name, then pointers to it: expanded label by label, they take some 50 MB.
	names := slices.Concat(bytes.Repeat([]byte{1, 'a'}, 450), []byte{0}, bytes.Repeat([]byte{0xc0, 0}, 225))
	search := &dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionDomainSearchList, OptionData: names}
	inside := dhcpv6.Options{search}
	for where, option := range map[string]dhcpv6.Option{
		"the message": search,
		"an IA_NA":    &dhcpv6.OptIANA{Options: dhcpv6.IdentityOptions{Options: inside}},
		"an IA_PD":    &dhcpv6.OptIAPD{Options: dhcpv6.PDOptions{Options: inside}},
		"an address": &dhcpv6.OptIANA{Options: dhcpv6.IdentityOptions{Options: dhcpv6.Options{
			&dhcpv6.OptIAAddress{Options: dhcpv6.AddressOptions{Options: inside}},
		}}},
	} {
		r, packet := newRig(gatewayWith(t)), message6(dhcpv6.MessageTypeSolicit, macA, "", dhcpv6.WithOption(option))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		replies := len(r.deliver(packet))
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; replies != 1 || allocated > 1<<20 {
			t.Errorf("in %s, it drew %d replies and took %d bytes", where, replies, allocated)
		}
	}
}

func TestAdvertisementsRepeatLongBeforeTheyLapse(t *testing.T) {
	r := newRig(gatewayWith(t))
	r.link6.Carrier = true
	var gaps []time.Duration
	for gap := time.Second; len(gaps) < 20 && gap < advertLifetime; gap += time.Second {
		if len(r.pass(time.Second)) > 0 {
			gaps, gap = append(gaps, gap), 0
		}
	}
	if len(gaps) < 20 || slices.Max(gaps[:3]) > 3*time.Second || slices.Min(gaps[3:]) < time.Minute || slices.Max(gaps) > 3*time.Minute {
		t.Errorf("want a burst of three, then one every 1 to 3 minutes; the gaps are %v", gaps)
	}
}
