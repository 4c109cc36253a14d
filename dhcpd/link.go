package dhcpd

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mdlayher/ndp"
	"github.com/mdlayher/socket"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

// Link is a network's interface.
type Link struct {
	Index   int
	MAC     spec.MAC
	Carrier bool
	IPv6    bool // it has the gateway's IPv6 addresses
}

// endpoint is what a link's sockets are opened for.
type endpoint struct {
	Index      int
	MAC        spec.MAC
	servesDHCP bool // or only router advertisements
}

// link is the sockets of one family of one network. Each has its own queue and
// its own reader, so a flood on one network delays no other.
type link struct {
	endpoint
	scope lease.Scope

	dhcp, neighbours wire // for IPv6, the same
	prober           *prober
	closers          []io.Closer
	readers          sync.WaitGroup
	portless         atomic.Bool // it does not have the DHCPv6 port
	received, sent   tally

	// Guarded by the server's lock.
	Carrier    bool
	advertiser *advertiser // for IPv6
}

func openLink(scope lease.Scope, e endpoint) (*link, error) {
	l := &link{endpoint: e, scope: scope}
	l.prober = newProber(l.ask)
	open := l.open4
	if scope.Family == spec.IPv6 {
		open = l.open6
	}
	if err := open(); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *link) open4() (err error) {
	if _, err := l.holdPort(unix.AF_INET, &unix.SockaddrInet4{Port: serverPort4}); err != nil {
		return fmt.Errorf("listen on udp port %d: %w", serverPort4, err)
	}
	if l.dhcp, err = l.tap(unix.ETH_P_IP, filterDHCP4); err != nil {
		return err
	}
	l.neighbours, err = l.tap(unix.ETH_P_ARP, nil)
	return err
}

func (l *link) open6() (err error) {
	l.dhcp, err = l.tap(unix.ETH_P_IPV6, filterIPv6)
	l.neighbours, l.advertiser = l.dhcp, &advertiser{}
	l.portless.Store(true)
	return err
}

// holdPort6 is apart from open6, because advertisements go on while another server has the port.
func (l *link) holdPort6() error {
	if !l.servesDHCP || !l.portless.Load() {
		return nil
	}
	conn, err := l.holdPort(unix.AF_INET6, &unix.SockaddrInet6{Port: serverPort6})
	if err != nil {
		return fmt.Errorf("listen on udp port %d: %w", serverPort6, err)
	}
	l.portless.Store(false)
	// Joining is what makes the card and snooping switches pass the group on.
	group := unix.IPv6Mreq{Multiaddr: allServers6.As16(), Interface: uint32(l.Index)}
	request, _ := binary.Append(nil, binary.NativeEndian, group) // cannot fail: its size is fixed
	return conn.SetsockoptString(unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, string(request))
}

func (l *link) serve(s *Server) {
	var limit senderLimit
	if l.scope.Family == spec.IPv6 {
		l.readers.Go(func() { l.dhcp.read(func(from spec.MAC, p []byte) { s.receive6(l, &limit, from, p) }) })
		return
	}
	l.readers.Go(func() { l.dhcp.read(func(from spec.MAC, p []byte) { s.receive4(l, &limit, from, p) }) })
	l.readers.Go(func() {
		var limit senderLimit
		l.neighbours.read(func(from spec.MAC, p []byte) { s.overhear(l, &limit, from, neighbour.Claim(unix.ETH_P_ARP, p)) })
	})
}

// overhear takes note of the address, if any, that a machine shows it is using.
// It reports whether the machine is within its limit.
func (s *Server) overhear(l *link, limit *senderLimit, sender spec.MAC, addr netip.Addr) bool {
	l.prober.heard(addr, sender) // even of a machine that floods
	if !sender.IsHost() || !limit.allow(sender, time.Duration(s.clock.Now())) {
		return false
	}
	if addr.IsGlobalUnicast() {
		s.update(func(now lease.Instant) { s.book.Overheard(now, lease.Host{Scope: l.scope, MAC: sender}, addr) })
	}
	return true
}

func (s *Server) receive6(l *link, limit *senderLimit, sender spec.MAC, packet []byte) {
	if !s.overhear(l, limit, sender, neighbour.Claim(unix.ETH_P_IPV6, packet)) {
		return
	}
	if d, ok := parseUDP6(packet); ok && !l.portless.Load() {
		s.receiveDHCP6(l, sender, d)
		return
	}
	m, from := neighbour.ReadDiscovery(packet)
	if _, ok := m.(*ndp.RouterSolicitation); ok {
		s.update(func(now lease.Instant) { s.solicited(now, l, from, sender) })
	}
}

func (l *link) ask(gateway, target netip.Addr) error {
	f, err := neighbour.Ask(l.MAC, gateway, target)
	if err != nil {
		return err
	}
	return l.neighbours.send(f.To, f.Payload)
}

func (l *link) close() {
	for _, c := range l.closers {
		_ = c.Close()
	}
	l.readers.Wait()
}

// holdPort binds a UDP socket that takes nothing in. Without it, each unicast
// renewal would draw an ICMP error, and a second server would go unnoticed.
func (l *link) holdPort(family int, port unix.Sockaddr) (*socket.Conn, error) {
	conn, err := socket.Socket(family, unix.SOCK_DGRAM, 0, "dhcp", nil)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		conn.SetBPF([]bpf.RawInstruction{{Op: unix.BPF_RET}}),
		conn.SetsockoptInt(unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, l.Index),
		conn.Bind(port),
	)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	l.closers = append(l.closers, conn)
	return conn, nil
}
