package nfnl

import (
	"encoding/binary"
	"iter"
	"strings"

	"golang.org/x/sys/unix"
)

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
