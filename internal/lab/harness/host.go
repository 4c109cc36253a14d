package harness

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/gwagent/gwagent/internal/lab"
)

// The protocols that have ports.
const (
	TCP = lab.TCP
	UDP = lab.UDP
)

// Host is a machine of the lab. It records every frame on its link.
type Host struct {
	*lab.Host
	T testing.TB

	mu     sync.Mutex
	frames []lab.Frame
}

// Host adds a host with no address to the LAN.
func (gw *Gateway) Host(mac string) *Host {
	gw.T.Helper()
	return gw.HostOn(gw.Lab.LAN, mac)
}

// HostOn adds a host with no address to any segment.
func (gw *Gateway) HostOn(segment *lab.Switch, mac string) *Host {
	gw.T.Helper()
	h, err := gw.Lab.AddHost(segment, MAC(mac))
	Check(gw.T, err)
	// The kernel notices a new carrier in its own time, and until then drops the host's frames.
	Eventually(gw.T, "both ends of the host's link are up", func() bool {
		near, err := h.Netlink.LinkByName(lab.HostLink)
		Check(gw.T, err)
		far, err := segment.Namespace().Netlink.LinkByIndex(near.Attrs().ParentIndex)
		Check(gw.T, err)
		return near.Attrs().OperState == netlink.OperUp && far.Attrs().OperState == netlink.OperUp
	})
	return newHost(gw.T, h)
}

func newHost(t testing.TB, machine *lab.Host) *Host {
	t.Helper()
	tap, err := machine.Tap()
	Check(t, err)
	t.Cleanup(func() { tap.Close() })
	h := &Host{Host: machine, T: t}
	go h.record(tap)
	return h
}

// At configures the host by hand: an address in a /24 or a /64, whose first is the router.
func (h *Host) At(address string) *Host {
	h.T.Helper()
	prefix := netip.PrefixFrom(IP(address), 24)
	if prefix.Addr().Is6() {
		prefix = netip.PrefixFrom(prefix.Addr(), 64)
	}
	Check(h.T, h.AddAddress(lab.HostLink, prefix))
	Check(h.T, h.SetDefaultRoute(prefix.Masked().Addr().Next()))
	return h
}

// Addresses returns the IPv4 addresses on the host's link.
func (h *Host) Addresses() (addresses []string) {
	h.T.Helper()
	all, err := h.Netlink.AddrList(nil, netlink.FAMILY_V4)
	Check(h.T, err)
	for _, a := range all {
		if a.Label == lab.HostLink {
			addresses = append(addresses, a.IP.String())
		}
	}
	return addresses
}

// MovesTo waits until the host can use this address, and has no other of its family.
func (h *Host) MovesTo(address string) {
	h.T.Helper()
	Eventually(h.T, "the host has only "+address, func() bool { return slices.Equal(h.addressesLike(IP(address)), []string{address}) })
}

// Run runs a program that must succeed on the host, and returns its output.
func (h *Host) Run(program string, args ...string) string {
	h.T.Helper()
	return run(h.T, h.Namespace, program, args...)
}

// IP runs ip commands on the host, one a line.
func (h *Host) IP(commands string) {
	h.T.Helper()
	runIP(h.T, h.Namespace, commands)
}

// Serve starts a service that answers each caller with its name and the addresses of the call.
func (h *Host) Serve(name string, protocol lab.Protocol, address string) {
	h.T.Helper()
	Serve(h.T, h.Namespace, name, protocol, address)
}

// Serve is Host.Serve for any namespace, such as the gateway's.
func Serve(t testing.TB, in *lab.Namespace, name string, protocol lab.Protocol, address string) {
	t.Helper()
	service, err := in.Serve(name, protocol.String(), address)
	Check(t, err)
	t.Cleanup(func() { service.Close() })
}

// Call makes one call to a service, which must succeed.
func (h *Host) Call(protocol lab.Protocol, address string) lab.Answer {
	h.T.Helper()
	_, answer := h.Connect(protocol, address)
	return answer
}

// Connect is Call for a test that goes on using the connection.
func (h *Host) Connect(protocol lab.Protocol, address string) (net.Conn, lab.Answer) {
	h.T.Helper()
	conn, err := h.Dial(Patiently(h.T), protocol.String(), address)
	Check(h.T, err)
	h.T.Cleanup(func() { conn.Close() })
	Check(h.T, conn.SetDeadline(time.Now().Add(*Patience)))
	answer, err := lab.Ask(conn)
	Check(h.T, err)
	return conn, answer
}

// Reaches calls until a service answers, for a path that is still coming up.
func (h *Host) Reaches(protocol lab.Protocol, address string) (answer lab.Answer) {
	h.T.Helper()
	Eventually(h.T, fmt.Sprint(protocol, " ", address, " answers"), func() bool {
		ctx, cancel := context.WithTimeout(h.T.Context(), time.Second)
		defer cancel()
		var err error
		answer, err = h.Namespace.Call(ctx, protocol.String(), address)
		return err == nil
	})
	return answer
}

// UnnamedHost adds a host behind a link that the operating system configures
// and the spec does not name.
func (gw *Gateway) UnnamedHost(link, linkMAC, address string) *Host {
	gw.T.Helper()
	h := gw.HostOn(gw.AddLink(link, linkMAC), MacC).At(address)
	router := netip.PrefixFrom(IP(address), 24).Masked().Addr().Next()
	Check(gw.T, gw.Lab.Gateway.SetUp(link))
	Check(gw.T, gw.Lab.Gateway.AddAddress(link, netip.PrefixFrom(router, 24)))
	return h
}
