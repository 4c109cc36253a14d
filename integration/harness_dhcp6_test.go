package integration

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/gwagent/gwagent/internal/lab"
)

// The gateway's DUID holds the MAC of lan0.
var serverDUID = &dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: hardware("02:77:ff:00:00:01")}

const (
	solicit     = dhcpv6.MessageTypeSolicit
	request     = dhcpv6.MessageTypeRequest
	confirm     = dhcpv6.MessageTypeConfirm
	renew       = dhcpv6.MessageTypeRenew
	rebind      = dhcpv6.MessageTypeRebind
	release     = dhcpv6.MessageTypeRelease
	decline     = dhcpv6.MessageTypeDecline
	informAbout = dhcpv6.MessageTypeInformationRequest
)

// message6 is a well-formed message about some addresses. Every host sends the same DUID, as clones do.
func message6(kind dhcpv6.MessageType, addresses ...string) *dhcpv6.Message {
	m, _ := dhcpv6.NewMessage(dhcpv6.WithClientID(&dhcpv6.DUIDUUID{}))
	m.MessageType = kind
	if kind == request || kind == renew || kind == release || kind == decline {
		m.AddOption(dhcpv6.OptServerID(serverDUID))
	}
	if kind != informAbout {
		ia := &dhcpv6.OptIANA{IaId: [4]byte{3: 1}}
		for _, address := range addresses {
			ia.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: ip(address).AsSlice()})
		}
		m.AddOption(ia)
	}
	return m
}

func with6(m *dhcpv6.Message, modifiers ...dhcpv6.Modifier) *dhcpv6.Message {
	for _, modify := range modifiers {
		modify(m)
	}
	return m
}

func (h *host) send6(m dhcpv6.DHCPv6) {
	h.t.Helper()
	h.write6(lab.Packet{
		Protocol: udp, Payload: m.ToBytes(),
		From: netip.MustParseAddrPort("[fe80::c1]:546"), To: netip.MustParseAddrPort("[ff02::1:2]:547"),
	})
}

// heard6 returns the messages that a DHCPv6 server has sent to the host.
func (h *host) heard6() (messages []*dhcpv6.Message) {
	h.t.Helper()
	for _, f := range h.seen(func(f lab.Frame) bool { return f.From.Port() == 547 && f.ToMAC.String() == h.MAC.String() }) {
		m, err := dhcpv6.MessageFromBytes(f.Payload)
		check(h.t, err)
		messages = append(messages, m)
	}
	return messages
}

// exchange6 sends a message until it is answered.
func (h *host) exchange6(m *dhcpv6.Message) (reply *dhcpv6.Message) {
	h.t.Helper()
	var sent time.Time
	eventually(h.t, fmt.Sprint("the server answers ", m.MessageType), func() bool {
		if time.Since(sent) > time.Second {
			h.send6(m)
			sent = time.Now()
		}
		for _, reply = range h.heard6() {
			if reply.TransactionID == m.TransactionID {
				return true
			}
		}
		return false
	})
	return reply
}

// hears6 demands a reply that reads as want: its kind, each status, and each
// address. One with no lifetime left has a "-" before it.
func (h *host) hears6(m *dhcpv6.Message, want string) *dhcpv6.Message {
	h.t.Helper()
	reply := h.exchange6(m)
	words := []string{reply.MessageType.String()}
	if status := reply.Options.Status(); status != nil {
		words = append(words, status.StatusCode.String())
	}
	for _, ia := range reply.Options.IANA() {
		if status := ia.Options.Status(); status != nil {
			words = append(words, status.StatusCode.String())
		}
		for _, a := range ia.Options.Addresses() {
			if a.ValidLifetime == 0 {
				words = append(words, "-"+a.IPv6Addr.String())
			} else {
				words = append(words, a.IPv6Addr.String())
			}
		}
	}
	reads(h.t, fmt.Sprint("the answer to ", m.MessageType), strings.Join(words, " "), want)
	return reply
}

// lease6 solicits and requests, and demands this address both times.
func (h *host) lease6(want string, modifiers ...dhcpv6.Modifier) *dhcpv6.Message {
	h.t.Helper()
	h.hears6(with6(message6(solicit), modifiers...), "ADVERTISE "+want)
	return h.hears6(with6(message6(request, want), modifiers...), "REPLY "+want)
}

// renews6 waits for a stock client's next renewal to be answered.
func (h *host) renews6() {
	h.t.Helper()
	before := len(h.heard6())
	eventually(h.t, "a DHCPv6 renewal is answered", func() bool { return len(h.heard6()) > before })
}
