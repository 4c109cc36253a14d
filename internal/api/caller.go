package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/gwagent/gwagent/internal/agent"
	"github.com/gwagent/gwagent/internal/mtls"
)

// callerCredentials learn who is calling: from the kernel on the Unix socket,
// and from a client certificate on any other. There is no plaintext TCP.
type callerCredentials struct {
	credentials.TransportCredentials // TLS

	log      *slog.Logger
	logLimit *rate.Sometimes // so that a port scan cannot flood the log
}

func newCallerCredentials(config *tls.Config, log *slog.Logger) callerCredentials {
	return callerCredentials{
		TransportCredentials: credentials.NewTLS(config),
		log:                  log,
		logLimit:             &rate.Sometimes{First: 20, Interval: time.Second},
	}
}

// unixCaller is the user at the other end of the Unix socket.
type unixCaller struct {
	credentials.CommonAuthInfo
	uid uint32
}

func (unixCaller) AuthType() string { return "unix" }

func (c callerCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	local, isLocal := conn.(*net.UnixConn)
	if !isLocal {
		return c.tlsHandshake(conn)
	}
	uid, err := peerUID(local)
	if err != nil {
		return nil, nil, err
	}
	return conn, unixCaller{uid: uid}, nil
}

func (c callerCredentials) tlsHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, info, err := c.TransportCredentials.ServerHandshake(conn)
	// EOF is a peer that connects and says nothing, as a TCP health check does.
	if err != nil && !errors.Is(err, io.EOF) {
		c.logLimit.Do(func() { c.log.Warn("connection refused", "from", conn.RemoteAddr(), "error", err) })
	}
	return secured, info, err
}

func peerUID(conn *net.UnixConn) (uint32, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *unix.Ucred
	var credErr error
	controlErr := raw.Control(func(fd uintptr) {
		cred, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, credErr); err != nil {
		return 0, err
	}
	return cred.Uid, nil
}

// callerOf names the caller for the log, as "cert:NAME" or "uid:N".
func callerOf(ctx context.Context) string {
	if caller, isPassedOn := ctx.Value(firstCaller{}).(firstCaller); isPassedOn {
		return caller.name
	}
	p, _ := peer.FromContext(ctx)
	if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
		return "cert:" + mtls.PeerName(info.State)
	}
	return fmt.Sprint("uid:", p.AuthInfo.(unixCaller).uid)
}

// connectionOf returns zero for a caller on the Unix socket.
func connectionOf(ctx context.Context) agent.Connection {
	if caller, isPassedOn := ctx.Value(firstCaller{}).(firstCaller); isPassedOn {
		return caller.connection
	}
	p, _ := peer.FromContext(ctx)
	return agent.Connection{From: tcpEnd(p.Addr), To: tcpEnd(p.LocalAddr)}
}

func tcpEnd(addr net.Addr) netip.AddrPort {
	tcp, isTCP := addr.(*net.TCPAddr)
	if !isTCP {
		return netip.AddrPort{}
	}
	end := tcp.AddrPort()
	return netip.AddrPortFrom(end.Addr().Unmap().WithZone(""), end.Port())
}
