// Package conntrack walks and edits the kernel's connection tracking table.
// The libraries load a whole dump into memory; this streams it.
package conntrack

import (
	"encoding/binary"
	"errors"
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
type Table struct{ walker, editor nfnl.Conn }

// Close releases the sockets.
func (t *Table) Close() {
	t.walker.Close()
	t.editor.Close()
}

// Walk calls visit for every flow. It goes on after an error, and returns the first.
func (t *Table) Walk(visit func(*Flow) error) error {
	var first error
	var flow Flow
	request := nfnl.Request{Subsystem: unix.NFNL_SUBSYS_CTNETLINK, Type: msgGet, Flags: netlink.Dump}
	err := t.walker.Do(request, func(family uint8, attrs nfnl.Attrs) {
		flow.decode(family, attrs)
		if err := visit(&flow); first == nil {
			first = err
		}
	})
	if err != nil {
		return fmt.Errorf("list live flows: %w", err)
	}
	return first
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

// SetMark sets the bits of the flow's mark that are in mask.
func (t *Table) SetMark(f *Flow, mark, mask uint32) error {
	return t.edit(f, msgNew, 0, f.key().WithUint32(attrMark, mark).WithUint32(attrMarkMask, mask))
}

// Delete forgets the flow, so that its next packet is judged and translated afresh.
func (t *Table) Delete(f *Flow) error {
	return t.edit(f, msgDelete, 0, f.key().With(attrID, f.attrs.Get(attrID)))
}

// Retarget replaces a UDP flow with one that has the given translations; snat may be unset.
func (t *Table) Retarget(f *Flow, dnat netip.AddrPort, snat netip.Addr) error {
	port := binary.BigEndian.AppendUint16(nil, dnat.Port())
	entry := f.key().
		WithNested(attrReply, encodeTuple(f.Protocol, Tuple{f.Original.Destination, f.Original.Source})).
		With(attrTimeout, f.attrs.Get(attrTimeout)).
		WithNested(attrNATDestination,
			encodeNAT(dnat.Addr()).WithNested(natProto, nfnl.Attrs{}.With(natPortMin, port).With(natPortMax, port)))
	if snat.IsValid() {
		entry = entry.WithNested(attrNATSource, encodeNAT(snat))
	}
	if !snat.IsValid() {
		if err := t.deleteOpenedBy(f, Tuple{dnat, f.Original.Source}); err != nil {
			return err
		}
	}
	if err := t.Delete(f); err != nil {
		return err
	}
	return t.edit(f, msgNew, netlink.Create|netlink.Excl, entry)
}

// deleteOpenedBy deletes the flow that the new target itself opened to f's
// sender, if there is one. Its tuple would push the new entry to another port.
func (t *Table) deleteOpenedBy(f *Flow, original Tuple) error {
	var other Flow
	err := t.editor.Do(nfnl.Request{
		Subsystem: unix.NFNL_SUBSYS_CTNETLINK, Type: msgGet, Family: f.family,
		Attrs: nfnl.Attrs{}.WithNested(attrOriginal, encodeTuple(f.Protocol, original)),
	}, other.decode)
	if errors.Is(err, unix.ENOENT) || err == nil && other.Original != original {
		return nil
	}
	if err != nil {
		return fmt.Errorf("look up the flow from %s to %s: %w", original.Source, original.Destination, err)
	}
	return t.Delete(&other)
}

func (t *Table) edit(f *Flow, kind uint8, flags netlink.HeaderFlags, attrs nfnl.Attrs) error {
	err := t.editor.Do(nfnl.Request{
		Subsystem: unix.NFNL_SUBSYS_CTNETLINK, Type: kind, Family: f.family, Flags: flags | netlink.Acknowledge, Attrs: attrs,
	}, nil)
	// Flows end, and packets start new ones, while we work.
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("edit the flow from %s to %s: %w", f.Original.Source, f.Original.Destination, err)
	}
	return nil
}

func (f *Flow) key() nfnl.Attrs {
	key := nfnl.Attrs{}.WithNested(attrOriginal, f.attrs.Get(attrOriginal))
	if zone := f.attrs.Get(attrZone); zone != nil {
		key = key.With(attrZone, zone)
	}
	return key
}

func encodeTuple(protocol spec.Protocol, t Tuple) nfnl.Attrs {
	source, destination := uint16(ipV4Source), uint16(ipV4Dest)
	if t.Source.Addr().Is6() {
		source, destination = ipV6Source, ipV6Dest
	}
	return nfnl.Attrs{}.
		WithNested(tupleIP, nfnl.Attrs{}.With(source, t.Source.Addr().AsSlice()).With(destination, t.Destination.Addr().AsSlice())).
		WithNested(tupleProto, nfnl.Attrs{}.With(protoNumber, []byte{byte(protocol)}).
			With(protoSourcePort, binary.BigEndian.AppendUint16(nil, t.Source.Port())).
			With(protoDestPort, binary.BigEndian.AppendUint16(nil, t.Destination.Port())))
}

func encodeNAT(addr netip.Addr) nfnl.Attrs {
	if addr.Is6() {
		return nfnl.Attrs{}.With(natV6Min, addr.AsSlice())
	}
	return nfnl.Attrs{}.With(natV4Min, addr.AsSlice())
}
