package dnsd

import (
	"errors"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/datagram"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	// The kernel doubles both. The first holds the burst that the nftables table lets one host send.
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
		datagram.EnlargeBuffers(int(fd), receiveBuffer, sendBuffer)
		// Some kernels keep this for those who may administer the network. Hosts are then told apart by address.
		if err := unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVMARK, 1); !errors.Is(err, unix.EPERM) {
			sockErr = err
		}
	})
	return errors.Join(err, sockErr, e.bind(network, address, raw))
}

// udpServer is the goroutine of a listener's UDP socket.
type udpServer struct {
	*listener
	socket syscall.RawConn
	recent recentReplies

	// Of the batch that is being served.
	outbox   []datagram.Message
	releases []func() // of its conntrack entries
}

// serveUDP starts afresh now and then, so that what a busy spell has taken of memory is given back.
func (l *listener) serveUDP() error {
	for {
		err := l.serveUDPUntil(time.Now().Add(l.server.bufferLifetime))
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}

func (l *listener) serveUDPUntil(deadline time.Time) error {
	socket, err := l.udp.SyscallConn()
	if err != nil {
		return err
	}
	if err := l.udp.SetReadDeadline(deadline); err != nil {
		return err
	}
	s := &udpServer{listener: l, socket: socket}
	reader := datagram.NewReader(socket, maxQuerySize, controlSpace)
	for {
		queries, err := reader.Read()
		if err != nil {
			return err
		}
		s.serve(queries)
	}
}

func (s *udpServer) serve(queries []datagram.Message) {
	v := s.view.Load()
	s.recent.beginBatch(replyInputs{v, v.Hosts.Version(), s.server.upstreams.currentVersion()}, s.server.cache.now())
	backlog := s.backlog() // once is enough: the send buffer has room for a batch above maxBacklog
	for _, q := range queries {
		peer := q.Peer.AddrPort()
		release := s.server.conntrack.Hold(spec.UDP, peer, s.addr)
		from, isAdmitted := s.clientOf(v, q)
		if !isAdmitted {
			release()
			continue
		}
		reply, forward := s.replyTo(v, q.Payload, from)
		if forward != nil {
			s.startForwarding(forward, q.Peer, from, release)
			continue
		}
		isAllowed := reply != nil && s.allowReply(peer.Addr(), from, backlog)
		if isAllowed {
			s.outbox = append(s.outbox, datagram.Message{Peer: q.Peer, Payload: reply})
		}
		s.releases = append(s.releases, release)
	}
	s.flush()
}

// flush sends the replies, which need their conntrack entries until then.
func (s *udpServer) flush() {
	_ = datagram.Send(s.socket, s.outbox...) // a client that gets nothing asks again
	for _, release := range s.releases {
		release()
	}
	s.outbox = s.outbox[:0]
	s.releases = s.releases[:0]
}

func (s *udpServer) clientOf(v *view, q datagram.Message) (_ client, isAdmitted bool) {
	came := s.readArrival(q.Control)
	source := q.Peer.AddrPort().Addr()
	if came.mark != 0 && v.links[came.link] { // on any other link, a mark is another program's
		return client{mark: came.mark}, v.admits(came.link, source)
	}
	return client{addr: source}, v.admits(came.link, source)
}

func (s *udpServer) replyTo(v *view, query []byte, from client) ([]byte, forwarding) {
	if reply, found := s.recent.repeat(query); found {
		v.replies.add(reply.rcode)
		return reply.packet, nil
	}
	reply, forward := s.answer(v, query, from, spec.UDP)
	s.recent.add(query, reply)
	return reply.packet, forward
}

// startForwarding answers a query outside its batch. Within serve, its closure would move every query to the heap.
func (s *udpServer) startForwarding(forward forwarding, peer datagram.Sockaddr, asker client, release func()) {
	s.server.serving.Go(func() {
		defer release()
		forward(func(reply []byte) {
			isAllowed := reply != nil && s.allowReply(peer.AddrPort().Addr(), asker, s.backlog())
			if isAllowed {
				_ = datagram.Send(s.socket, datagram.Message{Peer: peer, Payload: reply}) // the client asks again
			}
		})
	})
}

// backlog returns how many bytes of replies have yet to leave.
func (s *udpServer) backlog() (bytes int) {
	_ = s.socket.Control(func(fd uintptr) { bytes, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }) // if it has closed, so will the send fail
	return bytes
}

// allowReply keeps the socket open for everybody. A reply to an address that answers
// no ARP stays in the send buffer for 3 s, and once that is full no reply can leave.
func (l *listener) allowReply(host netip.Addr, asker client, backlog int) bool {
	if backlog < sharedBacklog || l.view.Load().BehindRouter || l.server.neighbours.Get(l.link, host).Resolved() {
		return true
	}
	return backlog < maxBacklog && l.unresolved.take(asker) // it may be an honest host's first query from this address
}
