package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Namespace is the network stack of one machine. It has no name, so nothing of
// it outlives the processes that use it.
type Namespace struct {
	// Netlink reaches the namespace's links, addresses and routes.
	Netlink *netlink.Handle

	file *os.File
}

func newNamespace() (*Namespace, error) {
	n := &Namespace{}
	err := onOwnThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		n.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		if err != nil {
			return err
		}
		n.file, err = openThreadNamespace()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("create a network namespace: %w", err)
	}
	return n, nil
}

func (n *Namespace) close() {
	// A closing TCP socket can keep the namespace for minutes, and its flows would slow every walk of conntrack's one shared table.
	_ = n.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) })
	n.Netlink.Close()
	n.file.Close()
}

// Do calls f inside the namespace. The sockets and processes that f creates
// stay there; the goroutines that it starts run outside.
func (n *Namespace) Do(f func() error) error {
	return onOwnThread(func() error {
		if err := enter(n.file); err != nil {
			return err
		}
		return f()
	})
}

// Start starts cmd inside the namespace.
func (n *Namespace) Start(cmd *exec.Cmd) error {
	return n.Do(cmd.Start)
}

// Dial connects from inside the namespace. The address must be numeric.
func (n *Namespace) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = n.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen is net.Listen inside the namespace.
func (n *Namespace) Listen(network, address string) (listener net.Listener, err error) {
	err = n.Do(func() error {
		listener, err = net.Listen(network, address)
		return err
	})
	return listener, err
}

// ListenPacket is net.ListenPacket inside the namespace.
func (n *Namespace) ListenPacket(network, address string) (conn net.PacketConn, err error) {
	err = n.Do(func() error {
		conn, err = net.ListenPacket(network, address)
		return err
	})
	return conn, err
}

// SetSysctl writes a setting, given by its path below /proc/sys.
func (n *Namespace) SetSysctl(path, value string) error {
	return n.Do(func() error { return os.WriteFile("/proc/sys/"+path, []byte(value), 0) })
}

// onOwnThread calls f on a thread that runs nothing else meanwhile, and then
// takes that thread back to the network namespace that it came from.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := openThreadNamespace()
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		err = f()
		// A thread that cannot go back stays locked, and so ends with this goroutine.
		stuck := enter(home)
		if stuck == nil {
			runtime.UnlockOSThread()
		}
		done <- errors.Join(err, stuck)
	}()
	return <-done
}

func openThreadNamespace() (*os.File, error) {
	return os.Open("/proc/thread-self/ns/net")
}

func enter(namespace *os.File) error {
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
}
