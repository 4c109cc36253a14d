package dhcpd

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mdlayher/ndp"
	"github.com/mdlayher/packet"
	"github.com/mdlayher/socket"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	receiveBuffer = 2 << 20 // room for a thousand hosts that boot at once
	maxFrame      = 2048
	sendTimeout   = 100 * time.Millisecond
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

// tap opens a packet socket: a host without an address can be reached no other
// way. The filter's instructions may jump to the very end, which refuses.
func (l *link) tap(etherType int, filter []bpf.Instruction) (wire, error) {
	rest := uint8(len(filter) + 1)
	program := []bpf.Instruction{
		// A socket on a VLAN's parent sees the VLAN's frames too.
		bpf.LoadExtension{Num: bpf.ExtInterfaceIndex},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(l.Index), SkipTrue: rest + 2},
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: unix.PACKET_MULTICAST, SkipTrue: rest},
	}
	raw, err := bpf.Assemble(append(append(program, filter...), bpf.RetConstant{Val: maxFrame}, bpf.RetConstant{}))
	if err != nil {
		return wire{}, err
	}
	conn, err := packet.Listen(&net.Interface{Index: l.Index}, packet.Datagram, etherType, &packet.Config{Filter: raw})
	if err != nil {
		return wire{}, fmt.Errorf("open a packet socket: %w", err)
	}
	l.closers = append(l.closers, conn)
	control, err := conn.SyscallConn()
	if err != nil {
		return wire{}, err
	}
	return wire{conn}, control.Control(func(fd uintptr) {
		// The first is refused in a user namespace, and the second is capped.
		if unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, receiveBuffer) != nil {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, receiveBuffer)
		}
	})
}

// wire carries the frames of one EtherType.
type wire struct{ conn net.PacketConn }

// read passes on each frame, in a buffer that is reused, until the socket closes.
func (w wire) read(receive func(from spec.MAC, payload []byte)) {
	buffer := make([]byte, maxFrame)
	for {
		n, addr, err := w.conn.ReadFrom(buffer)
		if errors.Is(err, unix.ENETDOWN) {
			continue // said once, and the socket works again when the link comes up
		}
		if err != nil {
			return
		}
		if from, ok := addr.(*packet.Addr); ok && len(from.HardwareAddr) == len(spec.MAC{}) {
			receive(spec.MAC(from.HardwareAddr), buffer[:n])
		}
	}
}

func (w wire) send(to spec.MAC, payload []byte) error {
	// A stalled link must not hold up the replies of the others.
	if err := w.conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	_, err := w.conn.WriteTo(payload, &packet.Addr{HardwareAddr: to[:]})
	return err
}
