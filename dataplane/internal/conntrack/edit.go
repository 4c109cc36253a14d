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

// editsPerBatch leaves room in the socket's default buffer for every one to fail.
const editsPerBatch = 64

// SetMark sets the bits of the flow's mark that are in mask.
func (t *Table) SetMark(f *Flow, mark, mask uint32) {
	t.edit(f, msgNew, 0, f.key().WithUint32(attrMark, mark).WithUint32(attrMarkMask, mask))
}

// Delete forgets the flow, so that its next packet is judged and translated afresh.
func (t *Table) Delete(f *Flow) { t.edit(f, msgDelete, 0, f.key().With(attrID, f.attrs.Get(attrID))) }

// Retarget replaces a UDP flow with one that its sender opened as inbound, and that has
// the given translations; snat may be unset.
// Both steps go in one system call, which leaves a packet microseconds to come between.
func (t *Table) Retarget(f *Flow, inbound Tuple, dnat netip.AddrPort, snat netip.Addr) {
	port := encodePort(dnat.Port())
	entry := f.keyOf(encodeTuple(f.Protocol, inbound)).
		WithNested(attrReply, encodeTuple(f.Protocol, Tuple{inbound.Destination, inbound.Source})).
		With(attrTimeout, f.attrs.Get(attrTimeout)).
		WithNested(attrNATDestination,
			encodeNAT(dnat.Addr()).WithNested(natProto, nfnl.Attrs{}.With(natPortMin, port).With(natPortMax, port)))
	if snat.IsValid() {
		entry = entry.WithNested(attrNATSource, encodeNAT(snat))
	} else {
		t.deleteOpenedBy(f, Tuple{dnat, inbound.Source})
	}
	t.Delete(f)
	t.edit(f, msgNew, netlink.Create|netlink.Excl, entry)
}

// deleteOpenedBy deletes the flow that the new target itself opened to f's
// sender, if there is one. Its tuple would push the new entry to another port.
func (t *Table) deleteOpenedBy(f *Flow, original Tuple) {
	var other Flow
	t.note(t.editor.Do(nfnl.Request{
		Subsystem: unix.NFNL_SUBSYS_CTNETLINK, Type: msgGet, Family: f.family,
		Attrs: nfnl.Attrs{}.WithNested(attrOriginal, encodeTuple(f.Protocol, original)),
	}, other.decode))
	if other.Original == original {
		t.Delete(&other)
	}
}

func (t *Table) edit(f *Flow, kind uint8, flags netlink.HeaderFlags, attrs nfnl.Attrs) {
	t.edits = append(t.edits, nfnl.Request{Subsystem: unix.NFNL_SUBSYS_CTNETLINK, Type: kind, Family: f.family, Flags: flags, Attrs: attrs})
}

func (t *Table) flush() {
	if len(t.edits) == 0 {
		return
	}
	for _, err := range t.editor.DoAll(t.edits, func(nfnl.Attrs) {}) {
		t.note(err)
	}
	t.edits = t.edits[:0]
}

func (t *Table) note(err error) {
	// Flows end, and packets start new ones, while we work.
	if t.err == nil && err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EEXIST) {
		t.err = fmt.Errorf("edit a live flow: %w", err)
	}
}

func (f *Flow) key() nfnl.Attrs { return f.keyOf(f.attrs.Get(attrOriginal)) }

func (f *Flow) keyOf(original nfnl.Attrs) nfnl.Attrs {
	key := nfnl.Attrs{}.WithNested(attrOriginal, original)
	if zone := f.attrs.Get(attrZone); zone != nil {
		key = key.With(attrZone, zone)
	}
	return key
}

func encodeTuple(protocol spec.Protocol, t Tuple) nfnl.Attrs {
	source := uint16(ipV4Source)
	destination := uint16(ipV4Dest)
	if t.Source.Addr().Is6() {
		source = ipV6Source
		destination = ipV6Dest
	}
	return nfnl.Attrs{}.
		WithNested(tupleIP, nfnl.Attrs{}.With(source, t.Source.Addr().AsSlice()).With(destination, t.Destination.Addr().AsSlice())).
		WithNested(tupleProto, nfnl.Attrs{}.With(protoNumber, []byte{byte(protocol)}).
			With(protoSourcePort, encodePort(t.Source.Port())).
			With(protoDestPort, encodePort(t.Destination.Port())))
}

func encodePort(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }

func encodeNAT(addr netip.Addr) nfnl.Attrs {
	if addr.Is6() {
		return nfnl.Attrs{}.With(natV6Min, addr.AsSlice())
	}
	return nfnl.Attrs{}.With(natV4Min, addr.AsSlice())
}
