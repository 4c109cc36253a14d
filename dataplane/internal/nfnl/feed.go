package nfnl

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// feedBuffer holds some 50,000 events, and takes memory only while it does. The kernel doubles it.
const feedBuffer = 32 << 20

// Feed is a socket on which the kernel reports events. What does not fit its buffer is dropped
// and counted, so a reader that falls behind holds up no packet.
type Feed struct {
	conn    Conn
	stopped chan struct{}
	dropped uint32
}

// Subscribe joins multicast groups and sends requests. It then calls each, from one goroutine, with every message.
func Subscribe(groups []int, requests []Request, each func(messageType, family uint8, attrs Attrs)) (*Feed, error) {
	f := &Feed{stopped: make(chan struct{})}
	if err := f.conn.dial(); err != nil {
		return nil, err
	}
	socket := f.conn.conn
	if err := socket.SetsockoptInt(unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, feedBuffer); err != nil {
		// A user namespace may not force the size, and gets what net.core.rmem_max allows.
		_ = socket.SetsockoptInt(unix.SOL_SOCKET, unix.SO_RCVBUF, feedBuffer)
	}
	errs := []error{socket.Bind(kernel()), socket.SetsockoptInt(unix.SOL_NETLINK, unix.NETLINK_NO_ENOBUFS, 1)}
	errs = append(errs, f.conn.DoAll(requests, func(Attrs) {})...)
	for _, group := range groups {
		errs = append(errs, socket.SetsockoptInt(unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, group))
	}
	if err := errors.Join(errs...); err != nil {
		f.conn.Close()
		return nil, fmt.Errorf("subscribe: %w", err)
	}
	go f.read(each)
	return f, nil
}

func (f *Feed) read(each func(messageType, family uint8, attrs Attrs)) {
	defer close(f.stopped)
	for {
		messages, err := f.conn.read()
		if err != nil {
			return
		}
		for _, m := range messages {
			if m.Header.Type >= unix.NLMSG_MIN_TYPE && len(m.Data) >= HeaderLen {
				each(uint8(m.Header.Type), m.Data[0], m.Data[HeaderLen:])
			}
		}
	}
}

// Broken reports whether reading has failed.
func (f *Feed) Broken() bool {
	select {
	case <-f.stopped:
		return true
	default:
		return false
	}
}

// TakeDropped returns how many datagrams the kernel has dropped since the last call. One goroutine may call it at a time.
func (f *Feed) TakeDropped() uint64 {
	var info [unix.SK_MEMINFO_VARS * 4]byte
	size := uint32(len(info))
	raw, err := f.conn.conn.SyscallConn()
	if err != nil {
		return 0
	}
	errno := unix.EBADF
	_ = raw.Control(func(fd uintptr) { // package unix has no call for an option of this size
		_, _, errno = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	})
	if errno != 0 {
		return 0
	}
	earlier := f.dropped
	f.dropped = binary.NativeEndian.Uint32(info[unix.SK_MEMINFO_DROPS*4:])
	return uint64(f.dropped - earlier)
}

// Close returns once each is no longer called.
func (f *Feed) Close() {
	_ = f.conn.conn.Close()
	<-f.stopped
}
