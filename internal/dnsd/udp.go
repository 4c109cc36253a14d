package dnsd

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/spec"
)

const (
	// The kernel doubles both. The first holds the burst that the table lets one host send.
	receiveBuffer = 2 << 20
	sendBuffer    = 1 << 20

	// maxBacklog is the part of the send buffer that may wait for ARP. It is well within the kernel's default size.
	maxBacklog = 64 << 10
)

// bindUDP also asks for each packet's mark, in which the agent's table passes on its sender's MAC.
func (e endpoint) bindUDP(network, address string, raw syscall.RawConn) error {
	var sockErr error
	err := raw.Control(func(fd uintptr) {
		enlarge := func(forced, capped, size int) {
			// The forced option is refused in a user namespace. The other gives as much as the sysctl allows.
			if unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, forced, size) != nil {
				_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, capped, size)
			}
		}
		enlarge(unix.SO_RCVBUFFORCE, unix.SO_RCVBUF, receiveBuffer)
		enlarge(unix.SO_SNDBUFFORCE, unix.SO_SNDBUF, sendBuffer)
		// Some kernels keep this for those who may administer the network. Hosts are then told apart by address.
		if err := unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVMARK, 1); !errors.Is(err, unix.EPERM) {
			sockErr = err
		}
	})
	return errors.Join(err, sockErr, e.bind(network, address, raw))
}

func (l *listener) serveUDP() error {
	raw, err := l.udp.SyscallConn()
	if err != nil {
		return err
	}
	packet := make([]byte, maxQuerySize)
	control := make([]byte, unix.CmsgSpace(4))
	for {
		n, controlLen, _, peer, err := l.udp.ReadMsgUDPAddrPort(packet, control)
		if err != nil {
			return err
		}
		peer = onTheWire(peer)
		release := l.server.conntrack.Hold(spec.UDP, peer, l.addr)
		if !l.zone.Load().contains(peer.Addr()) {
			release()
			continue
		}
		l.answer(packet[:n], clientMarked(markIn(control[:controlLen]), peer.Addr()), spec.UDP, func(reply []byte) {
			defer release()
			if reply != nil && l.maySendTo(peer.Addr(), raw) {
				_, _ = l.udp.WriteToUDPAddrPort(reply, peer) // the client asks again
			}
		})
	}
}

// markIn reads the only control message that the socket asks for.
func markIn(control []byte) uint32 {
	if len(control) < unix.CmsgLen(4) {
		return 0
	}
	return binary.NativeEndian.Uint32(control[unix.CmsgLen(0):])
}

// maySendTo keeps the socket open for everybody. A reply to an address that answers
// no ARP stays in the send buffer for 3 s, and once that is full no reply can leave.
func (l *listener) maySendTo(host netip.Addr, socket syscall.RawConn) bool {
	backlog := 0
	_ = socket.Control(func(fd uintptr) { backlog, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }) // if it has closed, so will the write fail
	// An honest host is resolved by its own question for the gateway.
	return backlog < maxBacklog || l.zone.Load().BehindRouter || l.server.neighbours.Get(l.link, host).Resolved()
}
