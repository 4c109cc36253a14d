package dnsd

import (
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

	// The parts of the send buffer that may wait for ARP: for anyone, and with each host's ration.
	// Both lie within the size that the kernel gives a socket that may not force another.
	sharedBacklog, maxBacklog = 64 << 10, 192 << 10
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
	control := make([]byte, controlSpace)
	for {
		n, controlLen, _, peer, err := l.udp.ReadMsgUDPAddrPort(packet, control)
		if err != nil {
			return err
		}
		peer = onTheWire(peer)
		release := l.server.conntrack.Hold(spec.UDP, peer, l.addr)
		v := l.view.Load()
		came := l.readArrival(control[:controlLen])
		if !v.admits(came.link, peer.Addr()) {
			release()
			continue
		}
		from := client{addr: peer.Addr()}
		if came.mark != 0 && v.links[came.link] { // on any other link, a mark is another program's
			from = client{mark: came.mark}
		}
		l.answer(packet[:n], from, spec.UDP, func(reply []byte) {
			defer release()
			if reply != nil && l.maySendTo(peer.Addr(), from, raw) {
				_, _ = l.udp.WriteToUDPAddrPort(reply, peer) // the client asks again
			}
		})
	}
}

// maySendTo keeps the socket open for everybody. A reply to an address that answers
// no ARP stays in the send buffer for 3 s, and once that is full no reply can leave.
func (l *listener) maySendTo(host netip.Addr, asker client, socket syscall.RawConn) bool {
	backlog := 0
	_ = socket.Control(func(fd uintptr) { backlog, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }) // if it has closed, so will the write fail
	if backlog < sharedBacklog || l.view.Load().BehindRouter || l.server.neighbours.Get(l.link, host).Resolved() {
		return true
	}
	return backlog < maxBacklog && l.unresolved.take(asker) // it may be an honest host's first query from this address
}
