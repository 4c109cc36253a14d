package dnsd

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

const (
	firstQueryTimeout = 2 * time.Second
	nextQueryTimeout  = 8 * time.Second
	writeTimeout      = 5 * time.Second
	maxQueriesPerConn = 128
)

var errQueryTooLarge = errors.New("the query is too large")

// serveTCP hangs up on strangers, and on hosts that are over their quota.
func (l *listener) serveTCP() error {
	for {
		conn, err := l.tcp.Accept()
		if err != nil {
			return err
		}
		peer := addrPortOf(conn.RemoteAddr())
		releaseFlow := l.server.conntrack.Hold(spec.TCP, peer, l.addr)
		hangUp := func() {
			_ = conn.Close()
			releaseFlow()
		}
		z := l.zone.Load()
		from := client{addr: peer.Addr()}
		if mac := l.server.neighbours.Get(l.link, peer.Addr()).MAC; mac.IsHost() && z.IsOneHost(mac) {
			from = clientAt(mac)
		}
		if !z.contains(peer.Addr()) || !z.conns.take(from) {
			hangUp()
			continue
		}
		l.server.serving.Go(func() {
			defer hangUp()
			defer z.conns.release(from)
			l.serveConn(conn, from)
		})
	}
}

// serveConn sends each reply as soon as it is ready, in whatever order (RFC 7766, section 6.2.1.1).
func (l *listener) serveConn(conn net.Conn, from client) {
	defer context.AfterFunc(l.ctx, func() { _ = conn.Close() })()
	var unanswered sync.WaitGroup
	defer unanswered.Wait()

	timeout := firstQueryTimeout
	for range maxQueriesPerConn {
		query, err := readMessage(conn, timeout)
		if err != nil {
			return
		}
		timeout = nextQueryTimeout
		unanswered.Add(1)
		l.answer(query, from, spec.TCP, func(reply []byte) {
			defer unanswered.Done()
			if reply != nil && writeMessage(conn, reply) != nil {
				_ = conn.Close() // half a reply would garble the rest of the stream
			}
		})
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
