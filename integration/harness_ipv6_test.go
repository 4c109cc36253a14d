package integration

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
	masqueraded = prefixed("fd77::/64")
	routed      = prefixed("2001:db8:77::/64")
)

func prefixed(prefix string) *pb.Network { return &pb.Network{Ipv6: &pb.Ipv6{Prefix: prefix}} }

// reserved6 is a reservation in "app" whose IPv4 address is a pin.
func reserved6(name, mac, address string) *pb.Reservation {
	return &pb.Reservation{Name: name, Network: "app", Mac: mac, Ipv6: address}
}

// start6 is start with IPv6 on the WAN: 2001:db8::10 on wan0, and the peer at 2001:db8:ffff::7.
func start6(t testing.TB, parts ...proto.Message) *gateway {
	t.Helper()
	gw := newGateway(t)
	check(t, gw.lab.AddIPv6())
	gw.start()
	gw.apply(parts...)
	return gw
}

// dualStackClients are the stock clients that speak DHCPv6.
var dualStackClients = []string{"dhclient", "dhcpcd", "networkd", "NetworkManager"}

// bootDualStack starts a stock client, and returns the addresses that it configures.
func (h *host) bootDualStack(name string) (v4, v6 string) {
	h.t.Helper()
	v4 = h.boot(name, "--dual-stack")
	return v4, h.movesIntoPool("")
}

// movesIntoPool waits until the host's one IPv6 address is usable, automatic and not the former.
func (h *host) movesIntoPool(former string) (address string) {
	h.t.Helper()
	eventually(h.t, "the host has only an automatic IPv6 address", func() bool {
		address = strings.Join(h.addresses6(), " ")
		parsed, err := netip.ParseAddr(address)
		return err == nil && address != former && parsed.As16()[13] == 1
	})
	return address
}

// addresses6 returns the global IPv6 addresses on the host's link. One that it cannot use yet ends in "?".
func (h *host) addresses6() (addresses []string) {
	h.t.Helper()
	link, err := h.Netlink.LinkByName(lab.HostLink)
	check(h.t, err)
	all, err := h.Netlink.AddrList(link, netlink.FAMILY_V6)
	check(h.t, err)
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
func (h *host) addressesLike(other netip.Addr) []string {
	h.t.Helper()
	if other.Is6() {
		return h.addresses6()
	}
	return h.addresses()
}

// routes6 waits until the host's IPv6 routes include, or no longer include, one such as "default via fe80::1".
func (h *host) routes6(route string, present bool) {
	h.t.Helper()
	eventually(h.t, "the route "+route+" comes or goes", func() bool {
		routes, err := h.Netlink.RouteList(nil, netlink.FAMILY_V6)
		return err == nil && present == slices.ContainsFunc(routes, func(r netlink.Route) bool {
			return strings.HasPrefix(strings.Replace(r.Dst.String(), "::/0", "default", 1)+" via "+r.Gw.String(), route)
		})
	})
}

// write6 puts a packet for a multicast group on the host's link, past its own addresses.
func (h *host) write6(p lab.Packet) {
	h.t.Helper()
	tap, err := h.Tap()
	check(h.t, err)
	h.t.Cleanup(func() { go tap.Close() }) // each close waits out a grace period
	check(h.t, tap.Write(append([]byte{0x33, 0x33}, p.To.Addr().AsSlice()[12:]...), p))
}

func isICMPv6(f lab.Frame, kind byte) bool {
	return f.Protocol == lab.ICMPv6 && len(f.Payload) > 0 && f.Payload[0] == kind
}
