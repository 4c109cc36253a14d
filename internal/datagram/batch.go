// Package datagram reads and sends many datagrams with one system call, for the DHCP and DNS servers.
package datagram

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Message is one datagram.
type Message struct {
	Peer    Sockaddr
	Payload []byte
	Control []byte // of one that has been received
}

// Sockaddr is a socket address as the kernel has it, with room for one of IPv6 or of a link.
type Sockaddr struct {
	bytes [unix.SizeofSockaddrInet6]byte
	len   uint32
}

// AddrPort returns an address of either IP family, without its zone.
func (s *Sockaddr) AddrPort() netip.AddrPort {
	port := binary.BigEndian.Uint16(s.bytes[2:])
	if binary.NativeEndian.Uint16(s.bytes[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(s.bytes[4:])), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(s.bytes[8:])).Unmap(), port)
}

// Where the fields are in a struct sockaddr_ll.
const linkProtocol, linkIndex, linkAddrLen, linkAddr = 2, 4, 11, 12

// HardwareAddr returns the link-layer address of a packet socket's peer.
func (s *Sockaddr) HardwareAddr() []byte { return s.bytes[linkAddr:][:min(s.bytes[linkAddrLen], 8)] }

// OnLink returns the address to which a packet socket sends a frame.
func OnLink(link int, etherType uint16, mac [6]byte) Sockaddr {
	s := Sockaddr{len: unix.SizeofSockaddrLinklayer}
	binary.NativeEndian.PutUint16(s.bytes[:], unix.AF_PACKET)
	binary.BigEndian.PutUint16(s.bytes[linkProtocol:], etherType)
	binary.NativeEndian.PutUint32(s.bytes[linkIndex:], uint32(link))
	s.bytes[linkAddrLen] = uint8(copy(s.bytes[linkAddr:], mac[:]))
	return s
}

// MaxBatch is how many datagrams one call carries.
const MaxBatch = 32

// header is a struct mmsghdr.
type header struct {
	unix.Msghdr
	transferred uint32
}

// vector describes a batch to the kernel.
type vector struct {
	headers [MaxBatch]header
	parts   [MaxBatch]unix.Iovec
}

// call makes one recvmmsg or sendmmsg. It never waits, so it can be a raw call:
// telling the Go scheduler of it would wake another thread. On an error the count is -1.
func (v *vector) call(trap, socket uintptr, messages []Message) (int, syscall.Errno) {
	for i := range messages {
		m := &messages[i]
		v.parts[i].Base = unsafe.SliceData(m.Payload)
		v.parts[i].SetLen(len(m.Payload))
		v.headers[i].Msghdr = unix.Msghdr{Name: &m.Peer.bytes[0], Namelen: m.Peer.len, Iov: &v.parts[i], Iovlen: 1, Control: unsafe.SliceData(m.Control)}
		v.headers[i].SetControllen(len(m.Control))
	}
	n, _, errno := unix.RawSyscall6(trap, socket, uintptr(unsafe.Pointer(&v.headers)), uintptr(len(messages)), unix.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}

// Send puts messages on a socket. It skips those that the socket does not take at once, and returns why.
func Send(socket syscall.RawConn, messages ...Message) error {
	var refusal error
	closed := socket.Control(func(fd uintptr) {
		v := vectors.Get().(*vector)
		defer vectors.Put(v)
		for len(messages) > 0 {
			sent, errno := v.call(unix.SYS_SENDMMSG, fd, messages[:min(len(messages), MaxBatch)])
			if errno != 0 {
				refusal = os.NewSyscallError("sendmmsg", errno)
			}
			messages = messages[max(sent, 1):] // an error is about the first message, which is skipped
		}
	})
	return errors.Join(closed, refusal)
}

var vectors = sync.Pool{New: func() any { return new(vector) }}

// Reader receives from one socket. Its buffers grow with the load, so that an idle socket costs little memory.
type Reader struct {
	socket                   syscall.RawConn
	payloadSize, controlSize int

	vector   vector
	messages []Message
	received int
}

// NewReader takes how much of each datagram, and of its control messages, is to be read.
func NewReader(socket syscall.RawConn, payloadSize, controlSize int) *Reader {
	return &Reader{socket: socket, payloadSize: payloadSize, controlSize: controlSize}
}

// Read waits for some messages, which are good until the next call.
func (r *Reader) Read() ([]Message, error) {
	wasFull := r.received == len(r.messages)
	if wasFull && len(r.messages) < MaxBatch {
		r.messages = append(r.messages, Message{Payload: make([]byte, r.payloadSize), Control: make([]byte, r.controlSize)})
	}
	for i := range r.messages {
		m := &r.messages[i]
		m.Peer.len = uint32(len(m.Peer.bytes))
		m.Payload = m.Payload[:r.payloadSize]
		m.Control = m.Control[:r.controlSize]
	}

	var errno syscall.Errno
	err := r.socket.Read(func(fd uintptr) (isDone bool) {
		r.received, errno = r.vector.call(unix.SYS_RECVMMSG, fd, r.messages)
		return errno != unix.EAGAIN
	})
	if err == nil && errno != 0 {
		err = os.NewSyscallError("recvmmsg", errno)
	}
	if err != nil {
		return nil, err
	}
	for i, h := range r.vector.headers[:r.received] {
		m := &r.messages[i]
		m.Peer.len = h.Namelen
		m.Payload = m.Payload[:h.transferred]
		m.Control = m.Control[:h.Controllen]
	}
	return r.messages[:r.received], nil
}

// EnlargeBuffers sets the sizes of a socket's receive and send buffers, which the kernel then doubles.
func EnlargeBuffers(socket, receive, send int) {
	enlarge := func(forced, capped, size int) {
		// The forced option is refused in a user namespace. The other gives as much as the sysctl allows.
		if err := unix.SetsockoptInt(socket, unix.SOL_SOCKET, forced, size); err != nil {
			_ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, capped, size)
		}
	}
	enlarge(unix.SO_RCVBUFFORCE, unix.SO_RCVBUF, receive)
	enlarge(unix.SO_SNDBUFFORCE, unix.SO_SNDBUF, send)
}
