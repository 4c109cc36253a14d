// Package nfnl speaks raw netfilter netlink, for what the libraries lack:
// dumps that stream, and reads that lose nothing of what the kernel said.
package nfnl

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// The kernel fills each datagram of a dump up to the reader's buffer size, at
// most 32 KiB, and resumes a set's dump by counting from its start. With
// page-sized reads, dumping 100,000 elements takes many seconds.
const readBuffer = 64 << 10

// Conn is a netfilter netlink socket, dialled when first needed. One goroutine may use it at a time.
type Conn struct{ conn *netlink.Conn }

// Request is a message to one of netfilter's subsystems.
type Request struct {
	Subsystem, Type uint8
	Family          uint8
	Flags           netlink.HeaderFlags
	Attrs           Attrs
}

func (r Request) message() netlink.Message {
	return netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(r.Subsystem)<<8 | netlink.HeaderType(r.Type), Flags: netlink.Request | r.Flags},
		Data:   append([]byte{r.Family, unix.NFNETLINK_V0, 0, 0}, r.Attrs...),
	}
}

func (c *Conn) send(messages ...netlink.Message) error {
	if c.conn == nil {
		conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{MessageBufferSize: readBuffer})
		if err != nil {
			return fmt.Errorf("dial netfilter: %w", err)
		}
		c.conn = conn
	}
	_, err := c.conn.SendMessages(messages)
	return err
}

// DoAll sends requests that have no replies in one datagram, and returns the errors of those that failed.
func (c *Conn) DoAll(requests []Request) (errs []error) {
	messages := make([]netlink.Message, 0, len(requests)+1)
	for _, r := range requests {
		messages = append(messages, r.message())
	}
	last := netlink.Message{Header: netlink.Header{Type: netlink.Noop, Flags: netlink.Request | netlink.Acknowledge}}
	if err := c.send(append(messages, last)...); err != nil {
		return []error{err}
	}
	for {
		_, err := c.conn.Receive()
		if err == nil {
			return errs
		}
		if errs = append(errs, err); errors.Is(err, unix.ENOBUFS) || len(errs) > len(requests) {
			c.Close() // the last acknowledgement is lost
			return errs
		}
	}
}

// Do sends a request and calls each with the attributes of every reply.
func (c *Conn) Do(r Request, each func(family uint8, attrs Attrs)) error {
	if err := c.send(r.message()); err != nil {
		return err
	}
	for reply, err := range c.conn.ReceiveIter() {
		if err != nil {
			if r.Flags&netlink.Dump == netlink.Dump {
				c.Close() // the rest of the dump may still be queued
			}
			return err
		}
		if reply.Header.Type != netlink.Error {
			each(reply.Data[0], reply.Data[4:])
		}
	}
	return nil
}

// Close closes the socket. The next request dials again.
func (c *Conn) Close() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}

// Attrs is an encoded list of netlink attributes, or the payload of one.
// Reading it allocates nothing, which matters in a dump of 200,000 flows.
type Attrs []byte

// Attr is an attribute's type, with its flags.
type Attr uint16

// Type returns the attribute's type without its flags.
func (a Attr) Type() uint16 { return uint16(a) &^ (unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER) }

// Nested reports whether the attribute is flagged as holding attributes. The kernel often leaves that out.
func (a Attr) Nested() bool { return a&unix.NLA_F_NESTED != 0 }

// All yields each attribute and its payload.
func (a Attrs) All() iter.Seq2[Attr, Attrs] {
	return func(yield func(Attr, Attrs) bool) {
		for rest := a; len(rest) >= unix.NLA_HDRLEN; {
			length := int(binary.NativeEndian.Uint16(rest))
			if length < unix.NLA_HDRLEN || length > len(rest) {
				return
			}
			if !yield(Attr(binary.NativeEndian.Uint16(rest[2:])), rest[unix.NLA_HDRLEN:length]) {
				return
			}
			rest = rest[min(align(length), len(rest)):]
		}
	}
}

// Get returns the payload of the first attribute of the given type, or nil.
func (a Attrs) Get(kind uint16) Attrs {
	for attr, payload := range a.All() {
		if attr.Type() == kind {
			return payload
		}
	}
	return nil
}

// Uint reads a payload as a big-endian number. An absent one is 0.
func (a Attrs) Uint() (n uint64) {
	for _, b := range a {
		n = n<<8 | uint64(b)
	}
	return n
}

// Text reads a payload as a C string.
func (a Attrs) Text() string { return strings.TrimRight(string(a), "\x00") }

// With appends an attribute.
func (a Attrs) With(kind uint16, payload []byte) Attrs {
	length := unix.NLA_HDRLEN + len(payload)
	a = binary.NativeEndian.AppendUint16(a, uint16(length))
	a = binary.NativeEndian.AppendUint16(a, kind)
	return append(append(a, payload...), make([]byte, align(length)-length)...)
}

// WithText appends a C string.
func (a Attrs) WithText(kind uint16, s string) Attrs { return a.With(kind, append([]byte(s), 0)) }

// WithUint32 appends a big-endian number.
func (a Attrs) WithUint32(kind uint16, n uint32) Attrs {
	return a.With(kind, binary.BigEndian.AppendUint32(nil, n))
}

// WithNested appends an attribute that holds attributes.
func (a Attrs) WithNested(kind uint16, inner Attrs) Attrs {
	return a.With(kind|unix.NLA_F_NESTED, inner)
}

func align(n int) int { return (n + unix.NLA_ALIGNTO - 1) &^ (unix.NLA_ALIGNTO - 1) }
