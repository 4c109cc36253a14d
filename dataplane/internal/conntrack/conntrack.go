// Package conntrack walks and edits the kernel's connection tracking table.
// The libraries load a whole dump into memory; this streams it.
package conntrack

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/internal/spec"
)

// Flow is one entry. It is valid only during the call that receives it.
type Flow struct {
	Protocol           spec.Protocol
	Original, Reply    Tuple
	ICMPType, ICMPCode uint8
	Mark               uint32
	Assured            bool // both ends have spoken
	Closed             bool // a TCP connection that has ended

	ID             uint32
	Sent, Received uint64    // bytes, in the original direction and back
	Start, Stop    time.Time // zero if they are not known

	// A helper may open a flow on behalf of another, its master.
	Expected       bool
	Master         Tuple // the original direction
	MasterProtocol spec.Protocol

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

// TranslatedSource returns the source as the receiver sees it, or the zero value if that is the same.
func (f *Flow) TranslatedSource() netip.AddrPort {
	if f.Reply.Destination == f.Original.Source {
		return netip.AddrPort{}
	}
	return f.Reply.Destination
}

// Watch calls each with every flow that opens or ends. The flow is valid only during the call.
func Watch(each func(f *Flow, ended bool)) (*nfnl.Feed, error) {
	var flow Flow
	return nfnl.Subscribe([]int{unix.NFNLGRP_CONNTRACK_NEW, unix.NFNLGRP_CONNTRACK_DESTROY}, nil, func(messageType, family uint8, attrs nfnl.Attrs) {
		flow.decode(family, attrs)
		each(&flow, messageType == msgDelete)
	})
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

// OnProgress has f called now and then during a walk.
func (t *Table) OnProgress(f func()) { t.walker.Progress = f }

// Walk calls visit for every flow, which may edit it. It goes on after an error, and returns the first.
func (t *Table) Walk(visit func(*Flow)) error { return t.walk(dumpRequest(), visit) }

// WalkPort is Walk for the flows that were sent to one port, and those that they are the master of. Others may come too.
func (t *Table) WalkPort(port spec.PublicPort, visit func(*Flow)) error {
	if t.mayHaveExpectedFlows() {
		return t.Walk(visit) // the kernel cannot filter by master
	}
	request := dumpRequest()
	request.Family = familyOf(port.Addr)
	public := netip.AddrPortFrom(port.Addr, port.Port)
	request.Attrs = nfnl.Attrs{}.
		WithNested(attrOriginal, encodeTuple(port.Protocol, Tuple{public, public})).
		WithNested(attrFilter, nfnl.Attrs{}.With(filterOriginal, binary.NativeEndian.AppendUint32(nil, byProtocol|byDestPort)))
	return t.walk(request, visit)
}

// mayHaveExpectedFlows is false if no helper has ever expected a flow in this namespace.
func (t *Table) mayHaveExpectedFlows() bool {
	var expectations uint64
	request := nfnl.Request{Subsystem: unix.NFNL_SUBSYS_CTNETLINK_EXP, Type: msgExpectStatsPerCPU, Flags: netlink.Dump}
	err := t.walker.Do(request, func(_ uint8, stats nfnl.Attrs) { expectations += stats.Get(statExpectCreate).Uint() })
	return err != nil || expectations > 0
}

func familyOf(addr netip.Addr) uint8 {
	if addr.Is6() {
		return unix.AF_INET6
	}
	return unix.AF_INET
}

func dumpRequest() nfnl.Request {
	return nfnl.Request{Subsystem: unix.NFNL_SUBSYS_CTNETLINK, Type: msgGet, Flags: netlink.Dump}
}

func (t *Table) walk(request nfnl.Request, visit func(*Flow)) error {
	t.err = nil
	var flow Flow
	err := t.walker.Do(request, func(family uint8, attrs nfnl.Attrs) {
		flow.decode(family, attrs)
		visit(&flow)
		if len(t.edits) >= editsPerBatch {
			t.flush()
		}
	})
	t.flush()
	if err != nil {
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
			f.Assured = value.Uint()&statusAssured != 0
		case attrMaster:
			f.Expected = true
			f.Master = decodeTuple(value)
			f.MasterProtocol = spec.Protocol(value.Get(tupleProto).Get(protoNumber).Uint())
		case attrProtoInfo:
			state := value.Get(infoTCP).Get(tcpState).Uint()
			f.Closed = state == tcpTimeWait || state == tcpClose
		case attrMark:
			f.Mark = uint32(value.Uint())
		case attrID:
			f.ID = uint32(value.Uint())
		case attrSent:
			f.Sent = value.Get(counterBytes).Uint()
		case attrReceived:
			f.Received = value.Get(counterBytes).Uint()
		case attrTimes:
			f.Start = decodeTime(value.Get(timeStart))
			f.Stop = decodeTime(value.Get(timeStop))
		}
	}
}

func decodeTime(nanoseconds nfnl.Attrs) time.Time {
	if nanoseconds.Uint() == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(nanoseconds.Uint()))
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
