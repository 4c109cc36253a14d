package dnsd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/spec"
)

// endpoint is an address on a link. The address alone is not enough: Linux
// takes a packet for any of its addresses from any link, the uplink included.
type endpoint struct {
	link int
	addr netip.AddrPort
	// anyLink is for a network that has clients elsewhere. The server then has to ask which link each query came by.
	anyLink bool
}

// bind ties a socket to the link, and lets it take an IPv6 address that is still tentative.
func (e endpoint) bind(_, _ string, raw syscall.RawConn) error {
	if e.link <= 0 { // the kernel reads 0 as every link
		return fmt.Errorf("link %d: %w", e.link, syscall.ENODEV)
	}
	var sockErr error
	err := raw.Control(func(fd uintptr) {
		set := func(level, option, value int) {
			sockErr = errors.Join(sockErr, unix.SetsockoptInt(int(fd), level, option, value))
		}
		set(unix.SOL_IP, unix.IP_FREEBIND, 1)
		switch {
		case !e.anyLink:
			set(unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, e.link)
		case e.addr.Addr().Is4():
			set(unix.SOL_IP, unix.IP_PKTINFO, 1)
		default:
			set(unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1)
		}
	})
	return errors.Join(err, sockErr)
}

// listener is the UDP and TCP sockets of one endpoint.
type listener struct {
	endpoint
	server     *Server
	view       atomic.Pointer[view]
	udp        *net.UDPConn
	tcp        *net.TCPListener
	unresolved ration

	// ctx ends with the listener, and with it connections and forwarded queries.
	// If a socket failed, its cause says how.
	ctx    context.Context
	cancel context.CancelCauseFunc

	closing sync.Once
}

func (s *Server) listen(at endpoint, v *view) (*listener, error) {
	plainTCP := net.ListenConfig{Control: at.bindTCP}
	plainTCP.SetMultipathTCP(false) // a multipath socket keeps no SYN
	tcp, err := plainTCP.Listen(context.Background(), "tcp", at.addr.String())
	if err != nil {
		return nil, err
	}
	udp, err := (&net.ListenConfig{Control: at.bindUDP}).ListenPacket(context.Background(), "udp", at.addr.String())
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	l := &listener{endpoint: at, server: s, udp: udp.(*net.UDPConn), tcp: tcp.(*net.TCPListener)}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.view.Store(v)
	return l, nil
}

func (l *listener) start() {
	for _, serve := range []func() error{l.serveUDP, l.serveTCP} {
		l.server.serving.Go(func() {
			l.cancel(serve())
			l.close()
		})
	}
}

func (l *listener) closed() bool { return l.ctx.Err() != nil }

// close returns once the ports are free, even if another goroutine began to close them.
func (l *listener) close() {
	l.closing.Do(func() {
		l.cancel(nil)
		_ = l.udp.Close()
		_ = l.tcp.Close()
	})
}

// encodedReply is a reply that is ready to be sent. Its packet is nil if the query gets none.
type encodedReply struct {
	packet []byte
	rcode  int
	until  time.Time // the same query gets the same reply, unless its replyInputs change
}

// A forwarding asks the upstreams, and then calls send once. It is run on a goroutine of its own, so that it holds up no other query.
type forwarding func(send func(reply []byte))

// answer returns either the reply to a packet, or a forwarding that must be run.
func (l *listener) answer(v *view, packet []byte, from client, protocol spec.Protocol) (encodedReply, forwarding) {
	query, rcode := decodeQuery(packet)
	if query == nil {
		return encodedReply{}, nil
	}
	reply := new(dns.Msg).SetRcode(query, rcode)
	reply.RecursionAvailable = v.Masquerade || len(v.zones) > 0
	finish := func(until time.Time) encodedReply {
		v.replies.add(reply.Rcode)
		return encodedReply{encodeReply(reply, query, protocol), reply.Rcode, until}
	}

	s := l.server
	var rest *referral
	if rcode == dns.RcodeSuccess {
		rest = v.resolve(reply, query.Question[0])
	}
	if rest == nil {
		return finish(s.cache.now().Add(time.Second)), nil
	}
	key := cacheKey{
		upstreams: s.upstreams.currentVersion(), zones: v.zonesVersion, network: v.Name.Key(),
		name: dns.CanonicalName(rest.question.Name), qtype: rest.question.Qtype, flags: flagsOf(query),
	}
	if kept, until := s.cache.get(key); kept != nil {
		rest.complete(reply, kept)
		return finish(until), nil
	}
	withinQuota := v.forwarded.take(from)
	if !withinQuota {
		rest.complete(reply, nil)
		return finish(time.Time{}), nil
	}
	return encodedReply{}, func(send func([]byte)) {
		defer v.forwarded.release(from) // only once it is sent, or a client that does not read could pile replies up
		rest.complete(reply, s.cache.fetch(key, func() *dns.Msg { return s.upstreams.resolve(l.ctx, rest, key.flags) }))
		send(finish(time.Time{}).packet)
	}
}
