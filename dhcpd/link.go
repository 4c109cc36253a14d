package dhcpd

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net"
	"sync"
	"time"

	"github.com/mdlayher/packet"
	"github.com/mdlayher/socket"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/spec"
)

const (
	receiveBuffer = 2 << 20 // room for a thousand hosts that boot at once
	maxFrame      = 2048
	sendTimeout   = 100 * time.Millisecond
)

var broadcastMAC = spec.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// Link is a network's interface.
type Link struct {
	Index   int
	MAC     spec.MAC
	Carrier bool
}

// link is the sockets of one network. Each has its own queue and its own
// reader, so a flood on one network delays no other.
type link struct {
	Link    // Carrier is guarded by the server's lock
	network spec.Name

	v4, arp wire
	prober  *prober
	closers []io.Closer
	readers sync.WaitGroup
}

func openLink(network spec.Name, id Link) (_ *link, err error) {
	l := &link{Link: id, network: network}
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	if err := l.holdPort(unix.AF_INET, &unix.SockaddrInet4{Port: serverPort4}); err != nil {
		return nil, fmt.Errorf("listen on udp port %d: %w", serverPort4, err)
	}
	if l.v4, err = l.tap(unix.ETH_P_IP, filterDHCP4); err != nil {
		return nil, err
	}
	if l.arp, err = l.tap(unix.ETH_P_ARP, nil); err != nil {
		return nil, err
	}
	l.prober = newProber(l.askARP)
	return l, nil
}

func (l *link) serve(s *Server) {
	var limit senderLimit
	l.readers.Go(func() { l.v4.read(func(from spec.MAC, p []byte) { s.receive4(l, &limit, from, p) }) })
	l.readers.Go(func() { l.arp.read(func(_ spec.MAC, p []byte) { l.hearARP(p) }) })
}

func (l *link) close() {
	for _, c := range l.closers {
		_ = c.Close()
	}
	l.readers.Wait()
}

// holdPort binds a UDP socket that takes nothing in. Without it, each unicast
// renewal would draw an ICMP error, and a second server would go unnoticed.
func (l *link) holdPort(family int, port unix.Sockaddr) error {
	conn, err := socket.Socket(family, unix.SOCK_DGRAM, 0, "dhcp", nil)
	if err != nil {
		return err
	}
	l.closers = append(l.closers, conn)
	return errors.Join(
		conn.SetBPF([]bpf.RawInstruction{{Op: unix.BPF_RET}}),
		conn.SetsockoptInt(unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, l.Index),
		conn.Bind(port),
	)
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

// senderLimit sheds a flood from one MAC before it is parsed, in fixed memory.
// Two MACs that share a slot only reset each other's count.
type senderLimit [1024]struct {
	mac    spec.MAC
	count  uint16
	second time.Duration
}

const messagesPerSecond = 100

var limitSeed = maphash.MakeSeed()

func (l *senderLimit) allow(mac spec.MAC, now time.Duration) bool {
	slot := &l[maphash.Comparable(limitSeed, mac)%uint64(len(l))]
	if second := now.Truncate(time.Second); slot.mac != mac || slot.second != second {
		slot.mac, slot.second, slot.count = mac, second, 0
	}
	if slot.count == messagesPerSecond {
		return false
	}
	slot.count++
	return true
}
