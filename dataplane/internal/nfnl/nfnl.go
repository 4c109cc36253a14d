// Package nfnl speaks raw netfilter netlink, for what the libraries lack:
// dumps that stream, and reads that lose nothing of what the kernel said.
package nfnl

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"github.com/mdlayher/netlink"
	"github.com/mdlayher/socket"
	"golang.org/x/sys/unix"
)

// The kernel fills each datagram of a dump up to the reader's buffer size, at
// most 32 KiB, and resumes a set's dump by counting from its start. With
// page-sized reads, dumping 100,000 elements takes many seconds.
const readBuffer = 64 << 10

// HeaderLen is the size of struct nfgenmsg, which comes before the attributes of every message.
const HeaderLen = 4

// kernel returns a new address each time, because a send writes to it.
func kernel() unix.Sockaddr { return &unix.SockaddrNetlink{Family: unix.AF_NETLINK} }

// endMarker does nothing but ask to be acknowledged, which shows that all earlier replies have been read.
var endMarker = Request{Type: unix.NLMSG_NOOP, Flags: netlink.Acknowledge}

// Conn is a netfilter netlink socket, dialled when first needed. One goroutine may use it at a time.
type Conn struct {
	// Progress, if set, is called whenever the kernel has answered. A dump can take many seconds.
	Progress func()

	conn   *socket.Conn
	buffer []byte
}

// Request is a message to one of netfilter's subsystems.
type Request struct {
	Subsystem, Type uint8
	Family          uint8
	Resource        uint16 // such as an nflog group
	Flags           netlink.HeaderFlags
	Attrs           Attrs
	MaxReplies      int // if set, a longer dump ends with ErrTooLong
}

// ErrTooLong means that a dump has more replies than its request allows.
var ErrTooLong = errors.New("the dump is too long")

func (r Request) appendTo(b []byte) []byte {
	b = binary.NativeEndian.AppendUint32(b, uint32(unix.NLMSG_HDRLEN+HeaderLen+len(r.Attrs)))
	b = binary.NativeEndian.AppendUint16(b, uint16(r.Subsystem)<<8|uint16(r.Type))
	b = binary.NativeEndian.AppendUint16(b, uint16(netlink.Request|r.Flags))
	b = binary.NativeEndian.AppendUint64(b, 0) // the sequence number and the port
	b = binary.BigEndian.AppendUint16(append(b, r.Family, unix.NFNETLINK_V0), r.Resource)
	return append(b, r.Attrs...)
}

// Do sends a request and calls each with the attributes of every reply. They are valid only during the call.
func (c *Conn) Do(r Request, each func(family uint8, attrs Attrs)) error {
	// Conntrack flags even a lone reply as one of many, so the request says how many there are.
	dump := r.Flags&netlink.Dump == netlink.Dump
	var refusal error
	replies := 0
	err := c.exchange(r.appendTo(nil), func(m syscall.NetlinkMessage) (more bool) {
		if m.Header.Type == unix.NLMSG_ERROR || m.Header.Type == unix.NLMSG_DONE {
			refusal = errnoOf(m)
			return false
		}
		replies++
		if r.MaxReplies > 0 && replies > r.MaxReplies {
			refusal = ErrTooLong
			c.Close() // which ends the dump
			return false
		}
		each(m.Data[0], m.Data[HeaderLen:])
		return dump
	})
	if err != nil {
		return err
	}
	return refusal
}

// DoAll sends requests in one datagram, calls each with the attributes of every
// reply, and returns the errors of the requests that failed. The replies all queue
// before the first is read, so they must fit the socket's default buffer.
func (c *Conn) DoAll(requests []Request, each func(Attrs)) (errs []error) {
	var datagram []byte
	for _, r := range requests {
		datagram = r.appendTo(datagram)
	}
	datagram = endMarker.appendTo(datagram)
	err := c.exchange(datagram, func(m syscall.NetlinkMessage) (more bool) {
		if m.Header.Type != unix.NLMSG_ERROR {
			each(m.Data[HeaderLen:])
			return true
		}
		refusal := errnoOf(m)
		if refusal != nil {
			errs = append(errs, refusal)
		}
		return refusal != nil
	})
	if err != nil {
		errs = append(errs, err)
	}
	return errs
}

func errnoOf(m syscall.NetlinkMessage) error {
	if errno := -int32(binary.NativeEndian.Uint32(m.Data)); errno > 0 {
		return unix.Errno(errno)
	}
	return nil
}

// exchange sends a datagram, and passes each reply to receive until that wants no more.
func (c *Conn) exchange(datagram []byte, receive func(syscall.NetlinkMessage) (more bool)) error {
	if err := c.dial(); err != nil {
		return err
	}
	err := c.conn.Sendto(context.Background(), datagram, 0, kernel())
	for err == nil {
		var messages []syscall.NetlinkMessage
		messages, err = c.read()
		for _, m := range messages {
			if !receive(m) {
				return nil
			}
		}
	}
	c.Close() // replies may still be queued
	return err
}

func (c *Conn) dial() error {
	if c.conn != nil {
		return nil
	}
	conn, err := socket.Socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER, "netfilter", nil)
	if err != nil {
		return fmt.Errorf("dial netfilter: %w", err)
	}
	c.conn = conn
	c.buffer = make([]byte, readBuffer)
	return nil
}

func (c *Conn) read() ([]syscall.NetlinkMessage, error) {
	n, err := c.conn.Read(c.buffer)
	if err != nil {
		return nil, err
	}
	if c.Progress != nil {
		c.Progress()
	}
	return syscall.ParseNetlinkMessage(c.buffer[:n])
}

// Close closes the socket. The next request dials again.
func (c *Conn) Close() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}
