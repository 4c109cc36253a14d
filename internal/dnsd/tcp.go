package dnsd

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/spec"
)

const (
	firstQueryTimeout = 2 * time.Second
	nextQueryTimeout  = 8 * time.Second
	writeTimeout      = 5 * time.Second
	maxQueriesPerConn = 128
)

var errQueryTooLarge = errors.New("the query is too large")

// bindTCP also has the kernel keep each connection's SYN, with its Ethernet header.
func (e endpoint) bindTCP(network, address string, raw syscall.RawConn) error {
	const withMACHeader = 2
	var sockErr error
	err := raw.Control(func(fd uintptr) {
		sockErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_SAVE_SYN, withMACHeader)
	})
	return errors.Join(err, sockErr, e.bind(network, address, raw))
}

// senderOfSYN returns the MAC that opened a connection, or zero if that came by a SYN cookie.
// The neighbour cache would not do: it holds whatever MAC the host has put into its ARP packets.
func senderOfSYN(conn *net.TCPConn) (sender spec.MAC) {
	if frame := socketOption(conn, unix.IPPROTO_TCP, unix.TCP_SAVED_SYN); len(frame) >= 2*len(sender) {
		return spec.MAC(frame[len(sender):])
	}
	return sender
}

// serveTCP hangs up on strangers, and on hosts that are over their quota.
func (l *listener) serveTCP() error {
	for {
		conn, err := l.tcp.AcceptTCP()
		if err != nil {
			return err
		}
		peer := addrPortOf(conn.RemoteAddr())
		releaseFlow := l.server.conntrack.Hold(spec.TCP, peer, l.addr)
		hangUp := func() {
			_ = conn.Close()
			releaseFlow()
		}
		v := l.view.Load()
		link := l.linkOf(conn)
		from := client{addr: peer.Addr()}
		if mac := senderOfSYN(conn); link == v.Link && !v.BehindRouter && v.DHCP.IsOneHost(mac) {
			from = clientAt(mac) // all whose MAC is unknown count as one
		}
		accepted := v.admits(link, peer.Addr()) && v.conns.take(from)
		if !accepted {
			hangUp()
			continue
		}
		l.server.serving.Go(func() {
			defer hangUp()
			defer v.conns.release(from)
			l.serveConn(conn, from)
		})
	}
}

// serveConn sends each reply as soon as it is ready, in whatever order (RFC 7766, section 6.2.1.1).
func (l *listener) serveConn(conn net.Conn, from client) {
	defer context.AfterFunc(l.ctx, func() { _ = conn.Close() })()
	var unanswered sync.WaitGroup
	defer unanswered.Wait()
	send := func(reply []byte) {
		if reply == nil {
			return
		}
		if err := writeMessage(conn, reply); err != nil {
			_ = conn.Close() // half a reply would garble the rest of the stream
		}
	}

	timeout := firstQueryTimeout
	for range maxQueriesPerConn {
		query, err := readMessage(conn, timeout)
		if err != nil {
			return
		}
		timeout = nextQueryTimeout
		reply, forward := l.answer(l.view.Load(), query, from, spec.TCP)
		if forward != nil {
			unanswered.Go(func() { forward(send) })
		} else {
			send(reply.packet)
		}
	}
}

func readMessage(conn net.Conn, timeout time.Duration) ([]byte, error) {
	if err := conn.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	var length uint16
	if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	if length > maxQuerySize {
		return nil, errQueryTooLarge
	}
	message := make([]byte, length)
	_, err := io.ReadFull(conn, message)
	return message, err
}

// writeMessage makes one call, which Go does not interleave with another goroutine's.
func writeMessage(conn net.Conn, message []byte) error {
	if err := conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	_, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...))
	return err
}
