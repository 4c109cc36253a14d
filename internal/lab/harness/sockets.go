package harness

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// SocketKind is a socket's domain and type, as socket(2) takes them.
type SocketKind struct{ Domain, Type int }

// StartWithSockets is Start for a test that breaks the agent's sockets.
// From fail until mend, each read or accept on a socket of that kind returns EIO.
func (gw *Gateway) StartWithSockets() (fail func(SocketKind) (mend func())) {
	gw.T.Helper()
	var failing atomic.Pointer[SocketKind]
	gw.startIntercepted([]uint32{unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG, unix.SYS_ACCEPT4}, func(fd int) unix.Errno {
		if kind := failing.Load(); kind != nil && *kind == gw.Agent.kindOf(fd) {
			return unix.EIO
		}
		return 0
	})
	return func(kind SocketKind) (mend func()) {
		failing.Store(&kind)
		return func() { failing.Store(nil) }
	}
}

// kindOf returns the kind of one of the process's sockets, or none if it has gone.
func (p *Process) kindOf(fd int) (kind SocketKind) {
	pidfd, err := unix.PidfdOpen(p.Cmd.Process.Pid, 0)
	if err != nil {
		return kind
	}
	defer unix.Close(pidfd)
	socket, err := unix.PidfdGetfd(pidfd, fd, 0)
	if err != nil {
		return kind
	}
	defer unix.Close(socket)
	kind.Domain, _ = unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind.Type, _ = unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_TYPE)
	return kind
}
