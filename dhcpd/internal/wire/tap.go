// Package wire is how DHCP reaches a link: packet sockets and their filters,
// the framing of UDP, probes, and a limit on each sender. It knows nothing of leases.
package wire

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/datagram"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	// MaxFrame is the most of a frame that is read.
	MaxFrame = 2048

	socketBuffer = 2 << 20 // room for a thousand hosts that boot at once

	muteTime = time.Second
	maxMuted = 32
)

// Tap is a packet socket for one EtherType on one link. A host that has no address yet can be reached no other way.
type Tap struct {
	conn      *packet.Conn
	socket    syscall.RawConn
	link      int
	etherType uint16
	filter    []bpf.Instruction

	mu    sync.Mutex
	muted []spec.MAC
}

// TapDHCP4 opens a tap for what clients send to a DHCPv4 server.
func TapDHCP4(link int) (*Tap, error) { return openTap(link, unix.ETH_P_IP, filterDHCP4) }

// TapARP opens a tap for ARP.
func TapARP(link int) (*Tap, error) { return openTap(link, unix.ETH_P_ARP, nil) }

// TapIPv6 opens a tap for what clients send to a DHCPv6 server, and for neighbour discovery.
func TapIPv6(link int) (*Tap, error) { return openTap(link, unix.ETH_P_IPV6, filterIPv6) }

// protocolToBind returns the EtherType that a tap's socket is bound to. ARP's own keeps forwarded packets away from it.
// The IP taps bind to all, and filter: bound to IP alone, a socket would get each packet after
// the IP stack, which would then have to copy every one that it translates.
func protocolToBind(etherType uint16) int {
	if etherType == unix.ETH_P_ARP {
		return unix.ETH_P_ARP
	}
	return unix.ETH_P_ALL
}

func openTap(link int, etherType uint16, filter []bpf.Instruction) (*Tap, error) {
	program, err := assemble(link, etherType, filter, nil)
	if err != nil {
		return nil, err
	}
	conn, err := packet.Listen(&net.Interface{Index: link}, packet.Datagram, protocolToBind(etherType), &packet.Config{Filter: program})
	if err != nil {
		return nil, fmt.Errorf("open a packet socket: %w", err)
	}
	t := &Tap{conn: conn, link: link, etherType: etherType, filter: filter}
	t.socket, err = conn.SyscallConn()
	if err == nil {
		err = t.control(setOptions)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return t, nil
}

func setOptions(fd int) error {
	datagram.EnlargeBuffers(fd, socketBuffer, socketBuffer)
	return unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1)
}

// control runs call on the socket's descriptor, unless the socket is closed.
func (t *Tap) control(call func(fd int) error) error {
	var callErr error
	err := t.socket.Control(func(fd uintptr) { callErr = call(int(fd)) })
	return errors.Join(err, callErr)
}

// Send puts a frame on the link. It never waits.
func (t *Tap) Send(to spec.MAC, payload []byte) error {
	return datagram.Send(t.socket, datagram.Message{Peer: datagram.OnLink(t.link, t.etherType, to), Payload: payload})
}

// Read passes on each frame, in a buffer that is reused, until the tap is closed or fails. It calls flush after each batch.
func (t *Tap) Read(receive func(from spec.MAC, payload []byte), flush func()) error {
	reader := datagram.NewReader(t.socket, MaxFrame, 0)
	for {
		frames, err := reader.Read()
		if errors.Is(err, unix.ENETDOWN) {
			continue // reported once, and the socket works again when the link comes up
		}
		if err != nil {
			return err
		}
		for _, f := range frames {
			if from := f.Peer.HardwareAddr(); len(from) == len(spec.MAC{}) {
				receive(spec.MAC(from), f.Payload)
			}
		}
		flush()
	}
}

// Mute has the kernel drop a sender's frames for a second. A flood that only the
// reader sheds would fill the socket's queue, and leave no room for other senders.
func (t *Tap) Mute(sender spec.MAC) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.muted) == maxMuted || slices.Contains(t.muted, sender) {
		return
	}
	t.setMuted(append(t.muted, sender))
	time.AfterFunc(muteTime, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.setMuted(slices.DeleteFunc(t.muted, func(mac spec.MAC) bool { return mac == sender }))
	})
}

func (t *Tap) setMuted(muted []spec.MAC) {
	t.muted = muted
	if program, err := assemble(t.link, t.etherType, t.filter, muted); err == nil {
		_ = t.conn.SetBPF(program) // it fails once the tap is closed
	}
}

// Attached reports whether the tap is still on its link. The kernel takes it off for good, with no
// error of its own, when the link leaves the namespace, even if that comes back with the same index.
func (t *Tap) Attached() bool {
	var bound unix.Sockaddr
	_ = t.control(func(fd int) (err error) { // a socket that cannot say is not attached
		bound, err = unix.Getsockname(fd)
		return err
	})
	at, ok := bound.(*unix.SockaddrLinklayer)
	return ok && at.Ifindex == t.link
}

// Close closes the socket. The kernel waits out an RCU grace period first, some tens of milliseconds.
func (t *Tap) Close() error { return t.conn.Close() }
