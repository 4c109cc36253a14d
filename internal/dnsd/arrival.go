package dnsd

import (
	"encoding/binary"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"
)

// controlSpace holds the control messages that the sockets ask for: a mark, and the link that a packet came by.
var controlSpace = unix.CmsgSpace(4) + unix.CmsgSpace(unix.SizeofInet6Pktinfo)

// arrival is what the kernel says of a query besides its addresses.
type arrival struct {
	link int // 0 if it is unknown
	mark uint32
}

func (e endpoint) readArrival(control []byte) (a arrival) {
	if !e.anyLink {
		a.link = e.link
	}
	for len(control) >= unix.CmsgLen(0) {
		header, data, rest, err := unix.ParseOneSocketControlMessage(control)
		switch {
		case err != nil:
			return a
		case header.Level == unix.SOL_SOCKET && header.Type == unix.SO_MARK:
			a.mark = binary.NativeEndian.Uint32(data)
		case header.Level == unix.SOL_IP && header.Type == unix.IP_PKTINFO:
			a.link = int(binary.NativeEndian.Uint32(data))
		case header.Level == unix.SOL_IPV6 && header.Type == unix.IPV6_PKTINFO:
			a.link = int(binary.NativeEndian.Uint32(data[net.IPv6len:]))
		}
		control = rest
	}
	return a
}

// linkOf returns the link that a connection was opened by.
func (e endpoint) linkOf(conn *net.TCPConn) int {
	if !e.anyLink {
		return e.link
	}
	level, option := unix.SOL_IP, unix.IP_PKTOPTIONS
	if e.addr.Addr().Is6() {
		level, option = unix.SOL_IPV6, unix.IPV6_2292PKTOPTIONS
	}
	return e.readArrival(socketOption(conn, level, option)).link
}

// socketOption reads one that is a string of bytes. It returns nothing if that fails.
func socketOption(conn *net.TCPConn, level, option int) []byte {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil
	}
	var value [256]byte
	length := uint32(len(value))
	var errno unix.Errno
	err = raw.Control(func(fd uintptr) {
		_, _, errno = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, uintptr(level), uintptr(option),
			uintptr(unsafe.Pointer(&value)), uintptr(unsafe.Pointer(&length)), 0)
	})
	if err != nil || errno != 0 {
		return nil
	}
	return value[:length]
}
