package harness

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/lab"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Parts of a spec that give "app" a prefix.
var (
	Masqueraded = prefixed("fd77::/64")
	Routed      = prefixed("2001:db8:77::/64")
)

func prefixed(prefix string) *pb.Network { return &pb.Network{Ipv6: &pb.Ipv6{Prefix: prefix}} }

// Reserved6 is a reservation in "app" whose IPv4 address is a pin.
func Reserved6(name, mac, address string) *pb.Reservation {
	return &pb.Reservation{Name: name, Network: "app", Mac: mac, Ipv6: address}
}

// Start6 is Start with IPv6 on the WAN: 2001:db8::10 on wan0, and the peer at 2001:db8:ffff::7.
func Start6(t testing.TB, parts ...proto.Message) *Gateway {
	t.Helper()
	gw := NewGateway(t)
	Check(t, gw.Lab.AddIPv6())
	gw.Start()
	gw.Apply(parts...)
	return gw
}

// DualStackClients are the stock clients that speak DHCPv6.
var DualStackClients = []string{"dhclient", "dhcpcd", "networkd", "NetworkManager"}

// BootDualStack starts a stock client, and returns the addresses that it configures.
func (h *Host) BootDualStack(name string) (v4, v6 string) {
	h.T.Helper()
	v4 = h.Boot(name, "--dual-stack")
	return v4, h.MovesIntoPool("")
}

// MovesIntoPool waits until the host's one IPv6 address is usable, automatic and not the former.
func (h *Host) MovesIntoPool(former string) (address string) {
	h.T.Helper()
	Eventually(h.T, "the host has only an automatic IPv6 address", func() bool {
		address = strings.Join(h.Addresses6(), " ")
		parsed, err := netip.ParseAddr(address)
		return err == nil && address != former && parsed.As16()[13] == 1
	})
	return address
}

// Addresses6 returns the global IPv6 addresses on the host's link. One that it cannot use yet ends in "?".
func (h *Host) Addresses6() (addresses []string) {
	h.T.Helper()
	link, err := h.Netlink.LinkByName(lab.HostLink)
	Check(h.T, err)
	all, err := h.Netlink.AddrList(link, netlink.FAMILY_V6)
	Check(h.T, err)
	for _, a := range slices.DeleteFunc(all, func(a netlink.Addr) bool { return a.Scope != unix.RT_SCOPE_UNIVERSE }) {
		if a.Flags&unix.IFA_F_TENTATIVE != 0 {
			addresses = append(addresses, a.IP.String()+"?")
		} else {
			addresses = append(addresses, a.IP.String())
		}
	}
	return addresses
}

// addressesLike returns the host's addresses of the same family as other.
func (h *Host) addressesLike(other netip.Addr) []string {
	h.T.Helper()
	if other.Is6() {
		return h.Addresses6()
	}
	return h.Addresses()
}

// Routes6 waits until the host's IPv6 routes include, or no longer include, one such as "default via fe80::1".
func (h *Host) Routes6(route string, present bool) {
	h.T.Helper()
	Eventually(h.T, "the route "+route+" comes or goes", func() bool {
		routes, err := h.Netlink.RouteList(nil, netlink.FAMILY_V6)
		return err == nil && present == slices.ContainsFunc(routes, func(r netlink.Route) bool {
			return strings.HasPrefix(strings.Replace(r.Dst.String(), "::/0", "default", 1)+" via "+r.Gw.String(), route)
		})
	})
}

// Write6 puts a packet for a multicast group on the host's link, past its own addresses.
func (h *Host) Write6(p lab.Packet) {
	h.T.Helper()
	tap, err := h.Tap()
	Check(h.T, err)
	h.T.Cleanup(func() { go tap.Close() }) // each close waits out a grace period
	Check(h.T, tap.Write(append([]byte{0x33, 0x33}, p.To.Addr().AsSlice()[12:]...), p))
}

// IsICMPv6 reports whether a frame is an ICMPv6 message of one type.
func IsICMPv6(f lab.Frame, kind byte) bool {
	return f.Protocol == lab.ICMPv6 && len(f.Payload) > 0 && f.Payload[0] == kind
}

// Peer6 is the IPv6 address of the peer outside, ready for a ":port".
const Peer6 = "[2001:db8:ffff::7]"

// Mode6 is one way to carry a prefix, with A on ::20 and B on ::21.
type Mode6 struct {
	Network    *pb.Network
	Prefix     string
	LeavesFrom string
}

// InEachMode runs a test with a masqueraded prefix, and with a routed one.
func InEachMode(t *testing.T, test func(*testing.T, Mode6)) {
	t.Parallel()
	t.Run("masqueraded", func(t *testing.T) { test(t, Mode6{Masqueraded, "fd77::", "2001:db8::10"}) })
	t.Run("routed", func(t *testing.T) { test(t, Mode6{Routed, "2001:db8:77::", "2001:db8:77::20"}) })
}

// Start starts a gateway with that prefix, and returns it with A, B and the outside.
func (m Mode6) Start(t *testing.T, parts ...proto.Message) (gw *Gateway, a, b, x *Host) {
	t.Helper()
	gw = Start6(t, append(parts, m.Network)...)
	return gw, gw.Host(MacA).At(m.Prefix + "20"), gw.Host(MacB).At(m.Prefix + "21"), gw.Outside
}

// Forward leads a port of the public address to port 22 of a host.
func (m Mode6) Forward(port, host string, sources ...string) *pb.Forward {
	return &pb.Forward{Name: "to" + port, PublicIp: "2001:db8::10", PublicPort: port, PrivateIp: m.Prefix + host, PrivatePort: "22", Sources: sources}
}

// Of returns "[address]:port" for a host of the prefix, given the end of its address.
func (m Mode6) Of(host, port string) string { return "[" + m.Prefix + host + "]:" + port }

// WithdrawsRouter matches a router advertisement whose router lifetime is 0.
func WithdrawsRouter(f lab.Frame) bool {
	const routerAdvertisement = 134
	return IsICMPv6(f, routerAdvertisement) && f.Payload[6]|f.Payload[7] == 0
}
