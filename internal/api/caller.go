package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/gwagent/gwagent/internal/mtls"
)

// callerCredentials learn who is calling: from the kernel on the Unix socket,
// and from a client certificate on any other. There is no plaintext TCP.
type callerCredentials struct {
	credentials.TransportCredentials
	log     *slog.Logger
	refusal *rate.Sometimes
}

func newCallerCredentials(config *tls.Config, log *slog.Logger) callerCredentials {
	return callerCredentials{credentials.NewTLS(config), log, &rate.Sometimes{First: 20, Interval: time.Second}}
}

type unixCaller struct {
	credentials.CommonAuthInfo
	uid uint32
}

func (unixCaller) AuthType() string { return "unix" }

func (c callerCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	local, ok := conn.(*net.UnixConn)
	if !ok {
		secured, info, err := c.TransportCredentials.ServerHandshake(conn)
		if err != nil && !errors.Is(err, io.EOF) {
			c.refusal.Do(func() { c.log.Warn("connection refused", "from", conn.RemoteAddr(), "error", err) })
		}
		return secured, info, err
	}

	raw, err := local.SyscallConn()
	if err != nil {
		return nil, nil, err
	}
	var cred *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(controlErr, err); err != nil {
		return nil, nil, err
	}
	return conn, unixCaller{uid: cred.Uid}, nil
}

func callerOf(ctx context.Context) string {
	p, _ := peer.FromContext(ctx)
	if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
		return "cert:" + mtls.PeerName(info.State)
	}
	return fmt.Sprint("uid:", p.AuthInfo.(unixCaller).uid)
}
