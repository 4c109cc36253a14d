// Package conntrack walks and edits the kernel's connection tracking table.
// The libraries load a whole dump into memory; this streams it.
package conntrack

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/internal/spec"
)

// From linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_common.h.
const (
	msgNew, msgGet, msgDelete = 0, 1, 2

	attrOriginal, attrReply, attrStatus, attrNATSource, attrTimeout = 1, 2, 3, 6, 7
	attrMark, attrID, attrNATDestination, attrZone, attrMarkMask    = 8, 12, 13, 18, 21

	tupleIP, tupleProto                                  = 1, 2
	ipV4Source, ipV4Dest, ipV6Source, ipV6Dest           = 1, 2, 3, 4
	protoNumber, protoSourcePort, protoDestPort          = 1, 2, 3
	protoICMPType, protoICMPCode                         = 5, 6
	protoICMPv6Type, protoICMPv6Code                     = 8, 9
	natV4Min, natProto, natV6Min, natPortMin, natPortMax = 1, 3, 4, 1, 2

	attrProtoInfo, infoTCP, tcpState, tcpTimeWait, tcpClose = 4, 1, 1, 7, 8

	attrFilter, filterOriginal, byProtocol, byDestPort = 25, 1, 1 << 3, 1 << 5

	statusExpected, statusAssured = 1 << 0, 1 << 2
)

// Flow is one entry. It is valid only during the call that receives it.
type Flow struct {
	Protocol           spec.Protocol
	Original, Reply    Tuple
	ICMPType, ICMPCode uint8
	Mark               uint32
	Assured            bool // both ends have spoken
	Closed             bool // a TCP connection that has ended
	Expected           bool // opened by a helper, on behalf of another flow

	family uint8
	attrs  nfnl.Attrs
}

// Tuple is one direction of a flow, as its packets arrive.
type Tuple struct{ Source, Destination netip.AddrPort }

// DNAT returns what the destination is translated to, or the zero value.
func (f *Flow) DNAT() netip.AddrPort {
	if f.Reply.Source == f.Original.Destination {
		return netip.AddrPort{}
	}
	return f.Reply.Source
}

// SNAT returns the address that the source is translated to, or the zero value.
func (f *Flow) SNAT() netip.Addr {
	if f.Reply.Destination.Addr() == f.Original.Source.Addr() {
		return netip.Addr{}
	}
	return f.Reply.Destination.Addr()
}

// Table is the connection tracking table. One goroutine may use it at a time.
type Table struct {
	walker, editor nfnl.Conn
	edits          []nfnl.Request
	err            error // the first of this walk
}

// Close releases the sockets.
func (t *Table) Close() {
	t.walker.Close()
	t.editor.Close()
}

// Port narrows a walk to the flows sent to one port. Its zero value narrows nothing.
type Port struct {
	Protocol spec.Protocol
	Public   netip.AddrPort
}

// Walk calls visit for every flow, which may edit it. It goes on after an error, and returns the first.
func (t *Table) Walk(only Port, visit func(*Flow)) error {
	request := nfnl.Request{Subsystem: unix.NFNL_SUBSYS_CTNETLINK, Type: msgGet, Flags: netlink.Dump}
	if only != (Port{}) {
		if request.Family = unix.AF_INET; only.Public.Addr().Is6() {
			request.Family = unix.AF_INET6
		}
		request.Attrs = nfnl.Attrs{}.
			WithNested(attrOriginal, encodeTuple(only.Protocol, Tuple{only.Public, only.Public})).
			WithNested(attrFilter, nfnl.Attrs{}.With(filterOriginal, binary.NativeEndian.AppendUint32(nil, byProtocol|byDestPort)))
	}

	t.err = nil
	var flow Flow
	err := t.walker.Do(request, func(family uint8, attrs nfnl.Attrs) {
		flow.decode(family, attrs)
		if visit(&flow); len(t.edits) >= editsPerBatch {
			t.flush()
		}
	})
	if t.flush(); err != nil {
		return fmt.Errorf("list live flows: %w", err)
	}
	return t.err
}

func (f *Flow) decode(family uint8, attrs nfnl.Attrs) {
	*f = Flow{family: family, attrs: attrs}
	for attr, value := range attrs.All() {
		switch attr.Type() {
		case attrOriginal:
			f.Original = decodeTuple(value)
			proto := value.Get(tupleProto)
			f.Protocol = spec.Protocol(proto.Get(protoNumber).Uint())
			f.ICMPType = uint8(proto.Get(protoICMPType).Uint() | proto.Get(protoICMPv6Type).Uint())
			f.ICMPCode = uint8(proto.Get(protoICMPCode).Uint() | proto.Get(protoICMPv6Code).Uint())
		case attrReply:
			f.Reply = decodeTuple(value)
		case attrStatus:
			f.Assured, f.Expected = value.Uint()&statusAssured != 0, value.Uint()&statusExpected != 0
		case attrProtoInfo:
			state := value.Get(infoTCP).Get(tcpState).Uint()
			f.Closed = state == tcpTimeWait || state == tcpClose
		case attrMark:
			f.Mark = uint32(value.Uint())
		}
	}
}

func decodeTuple(tuple nfnl.Attrs) Tuple {
	var source, destination netip.Addr
	for attr, value := range tuple.Get(tupleIP).All() {
		switch attr.Type() {
		case ipV4Source, ipV6Source:
			source, _ = netip.AddrFromSlice(value)
		case ipV4Dest, ipV6Dest:
			destination, _ = netip.AddrFromSlice(value)
		}
	}
	proto := tuple.Get(tupleProto)
	return Tuple{
		netip.AddrPortFrom(source, uint16(proto.Get(protoSourcePort).Uint())),
		netip.AddrPortFrom(destination, uint16(proto.Get(protoDestPort).Uint())),
	}
}
