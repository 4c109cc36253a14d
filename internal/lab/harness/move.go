package harness

import (
	"fmt"
	"slices"
	"sync"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/vishvananda/netlink"

	"github.com/gwagent/gwagent/internal/lab"
)

// ForceRenew is the DHCP message type of RFC 3203.
const ForceRenew = dhcpv4.MessageType(9)

// DHCPMessages returns the messages of one kind that the host has sent or heard about itself.
func (h *Host) DHCPMessages(kind dhcpv4.MessageType) (messages []*dhcpv4.DHCPv4) {
	for _, frame := range h.Seen(func(f lab.Frame) bool { return f.Protocol == UDP }) {
		m, err := dhcpv4.FromBytes(frame.Payload)
		if err == nil && m.MessageType() == kind && slices.Equal(m.ClientHWAddr, h.MAC) {
			messages = append(messages, m)
		}
	}
	return messages
}

// NthDHCP waits for a message of a kind, counting from 0.
func (h *Host) NthDHCP(kind dhcpv4.MessageType, n int) *dhcpv4.DHCPv4 {
	h.T.Helper()
	Eventually(h.T, fmt.Sprint("the host sees DHCP ", kind, " number ", n), func() bool { return len(h.DHCPMessages(kind)) > n })
	return h.DHCPMessages(kind)[n]
}

// NextDHCP waits for one more message of a kind.
func (h *Host) NextDHCP(kind dhcpv4.MessageType) *dhcpv4.DHCPv4 {
	h.T.Helper()
	return h.NthDHCP(kind, len(h.DHCPMessages(kind)))
}

// Renews waits for the host's next renewal to be acknowledged.
func (h *Host) Renews() {
	h.T.Helper()
	h.NextDHCP(dhcpv4.MessageTypeAck)
}

// WatchAddresses returns a function that lists the IPv4 addresses that the
// host has lost from now on, however briefly.
func (h *Host) WatchAddresses() (lost func() []string) {
	h.T.Helper()
	updates := make(chan netlink.AddrUpdate)
	Check(h.T, h.Do(func() error { return netlink.AddrSubscribe(updates, h.T.Context().Done()) }))
	var mu sync.Mutex
	var gone []string
	go func() {
		for u := range updates {
			if !u.NewAddr && u.LinkAddress.IP.To4() != nil {
				mu.Lock()
				gone = append(gone, u.LinkAddress.IP.String())
				mu.Unlock()
			}
		}
	}()
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(gone)
	}
}

// AllMoveTo waits until each host has its address, and fails if two ever share one.
func (gw *Gateway) AllMoveTo(want map[*Host]string) {
	gw.T.Helper()
	Eventually(gw.T, "every host has its address", func() bool {
		arrived := true
		holders := map[string]*Host{}
		for h, target := range want {
			addresses := h.addressesLike(IP(target))
			arrived = arrived && slices.Equal(addresses, []string{target})
			for _, address := range addresses {
				// The other may have left since it was read, so it is read again.
				other := holders[address]
				if other != nil && slices.Contains(other.addressesLike(IP(target)), address) {
					gw.T.Fatalf("%s and %s both have %s", other.MAC, h.MAC, address)
				}
				holders[address] = h
			}
		}
		return arrived
	})
}

// LoseIncoming drops the UDP datagrams that arrive on a link for a port. A tap still sees them.
func (gw *Gateway) LoseIncoming(in *lab.Namespace, link string, port int) (mend func()) {
	gw.T.Helper()
	run(gw.T, in, "nft", fmt.Sprintf(
		"table netdev lossy { chain lose { type filter hook ingress device %s priority 0; udp dport %d drop; }; }", link, port))
	return func() { run(gw.T, in, "nft", "delete table netdev lossy") }
}

// LoseOnTheLAN has the switch drop the UDP datagrams for a port. The agent hears them ahead of any filter on the gateway.
func (gw *Gateway) LoseOnTheLAN(port int) (mend func()) {
	gw.T.Helper()
	in := gw.Lab.LAN.Namespace()
	run(gw.T, in, "nft", fmt.Sprintf("table bridge lossy { chain lose { type filter hook forward priority 0; udp dport %d drop; }; }", port))
	return func() { run(gw.T, in, "nft", "delete table bridge lossy") }
}
