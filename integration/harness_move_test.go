package integration

import (
	"fmt"
	"slices"
	"sync"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/vishvananda/netlink"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const forceRenew = dhcpv4.MessageType(9)

// reserved is a reservation in "app". Without an address, it is a pin.
func reserved(name, mac, address string) *pb.Reservation {
	return &pb.Reservation{Name: name, Network: "app", Mac: mac, Ip: address}
}

// dhcpMessages returns the messages of one kind that the host has sent or heard about itself.
func (h *host) dhcpMessages(kind dhcpv4.MessageType) (messages []*dhcpv4.DHCPv4) {
	for _, frame := range h.seen(func(f lab.Frame) bool { return f.Protocol == udp }) {
		m, err := dhcpv4.FromBytes(frame.Payload)
		if err == nil && m.MessageType() == kind && slices.Equal(m.ClientHWAddr, h.MAC) {
			messages = append(messages, m)
		}
	}
	return messages
}

// nthDHCP waits for a message of a kind, counting from 0.
func (h *host) nthDHCP(kind dhcpv4.MessageType, n int) *dhcpv4.DHCPv4 {
	h.t.Helper()
	eventually(h.t, fmt.Sprint("the host sees DHCP ", kind, " number ", n), func() bool { return len(h.dhcpMessages(kind)) > n })
	return h.dhcpMessages(kind)[n]
}

// nextDHCP waits for one more message of a kind.
func (h *host) nextDHCP(kind dhcpv4.MessageType) *dhcpv4.DHCPv4 {
	h.t.Helper()
	return h.nthDHCP(kind, len(h.dhcpMessages(kind)))
}

// renews waits for the host's next renewal to be acknowledged.
func (h *host) renews() {
	h.t.Helper()
	h.nextDHCP(dhcpv4.MessageTypeAck)
}

// watchAddresses returns a function that lists the IPv4 addresses that the
// host has lost from now on, however briefly.
func (h *host) watchAddresses() (lost func() []string) {
	h.t.Helper()
	updates := make(chan netlink.AddrUpdate)
	check(h.t, h.Do(func() error { return netlink.AddrSubscribe(updates, h.t.Context().Done()) }))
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

// allMoveTo waits until each host has its address, and fails if two ever share one.
func (gw *gateway) allMoveTo(want map[*host]string) {
	gw.t.Helper()
	eventually(gw.t, "every host has its address", func() bool {
		arrived, holders := true, map[string]*host{}
		for h, target := range want {
			addresses := h.addressesLike(ip(target))
			arrived = arrived && slices.Equal(addresses, []string{target})
			for _, address := range addresses {
				// The other may have left since it was read, so it is read again.
				if other := holders[address]; other != nil && slices.Contains(other.addressesLike(ip(target)), address) {
					gw.t.Fatalf("%s and %s both have %s", other.MAC, h.MAC, address)
				}
				holders[address] = h
			}
		}
		return arrived
	})
}

// loseIncoming drops the UDP datagrams that arrive on a link for a port. A tap still sees them.
func (gw *gateway) loseIncoming(in *lab.Namespace, link string, port int) (mend func()) {
	gw.t.Helper()
	run(gw.t, in, "nft", fmt.Sprintf(
		"table netdev lossy { chain lose { type filter hook ingress device %s priority 0; udp dport %d drop; }; }", link, port))
	return func() { run(gw.t, in, "nft", "delete table netdev lossy") }
}

// loseOnTheLAN has the switch drop the UDP datagrams for a port. The agent hears them ahead of any filter on the gateway.
func (gw *gateway) loseOnTheLAN(port int) (mend func()) {
	gw.t.Helper()
	in := gw.lab.LAN.Namespace()
	run(gw.t, in, "nft", fmt.Sprintf("table bridge lossy { chain lose { type filter hook forward priority 0; udp dport %d drop; }; }", port))
	return func() { run(gw.t, in, "nft", "delete table bridge lossy") }
}

// dbShows waits until the reservation "db" is pending for a reason.
func (gw *gateway) dbShows(reason string) (found *pb.ReservationStatus) {
	gw.t.Helper()
	gw.awaitStatus("db shows "+reason, func(s *pb.Status) bool {
		return slices.ContainsFunc(s.GetReservations(), func(r *pb.ReservationStatus) bool {
			found = r
			return r.GetName() == "db" && r.GetReason() == reason
		})
	})
	return found
}

// warnsOf waits for a warning, and returns its message.
func (gw *gateway) warnsOf(reason string) (message string) {
	gw.t.Helper()
	gw.awaitStatus("the status warns of "+reason, func(s *pb.Status) bool {
		return slices.ContainsFunc(s.GetWarnings(), func(w *pb.Warning) bool {
			message = w.GetMessage()
			return w.GetReason() == reason
		})
	})
	return message
}

// stopsWarning waits until the status has no warnings.
func (gw *gateway) stopsWarning() {
	gw.t.Helper()
	gw.awaitStatus("no warning is left", func(s *pb.Status) bool { return len(s.GetWarnings()) == 0 })
}
