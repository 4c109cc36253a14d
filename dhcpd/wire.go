package dhcpd

import (
	"errors"
	"fmt"
	"net"

	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	socketBuffer = 2 << 20 // room for a thousand hosts that boot at once
	maxFrame     = 2048
	vlanIDMask   = 0xfff
)

// wire carries the frames of one EtherType.
type wire struct {
	conn net.PacketConn
	send func(to spec.MAC, payload []byte) error
}

// tap opens a packet socket: a host without an address can be reached no other
// way. The filter's instructions may jump to the very end, which refuses.
//
// It binds to every EtherType, and filters. Bound to IP alone, it would get each
// packet after the IP stack, which would then copy every one that it translates.
func (l *link) tap(etherType uint16, filter []bpf.Instruction) (wire, error) {
	rest := uint8(len(filter) + 1)
	program := []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtProto},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(etherType), SkipTrue: rest + 6},
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: unix.PACKET_MULTICAST, SkipTrue: rest + 4},
		// A socket on a VLAN's parent sees the VLAN's frames too.
		bpf.LoadExtension{Num: bpf.ExtVLANTagPresent},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: 0, SkipTrue: 2},
		bpf.LoadExtension{Num: bpf.ExtVLANTag},
		bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: vlanIDMask, SkipTrue: rest},
	}
	raw, err := bpf.Assemble(append(append(program, filter...), bpf.RetConstant{Val: maxFrame}, bpf.RetConstant{}))
	if err != nil {
		return wire{}, err
	}
	conn, err := packet.Listen(&net.Interface{Index: l.Index}, packet.Datagram, unix.ETH_P_ALL, &packet.Config{Filter: raw})
	if err != nil {
		return wire{}, fmt.Errorf("open a packet socket: %w", err)
	}
	l.closers = append(l.closers, conn)
	socket, err := conn.SyscallConn()
	if err != nil {
		return wire{}, err
	}
	control := func(call func(fd int) error) (err error) {
		closed := socket.Control(func(fd uintptr) { err = call(int(fd)) })
		return errors.Join(closed, err)
	}

	send := func(to spec.MAC, payload []byte) error {
		f := neighbour.Frame{EtherType: etherType, To: to, Payload: payload}
		return control(func(fd int) error { return f.Send(fd, l.Index) })
	}
	return wire{conn, send}, control(func(fd int) error {
		// The first of each pair is refused in a user namespace, and the second is capped.
		for _, option := range [][2]int{{unix.SO_RCVBUFFORCE, unix.SO_RCVBUF}, {unix.SO_SNDBUFFORCE, unix.SO_SNDBUF}} {
			if unix.SetsockoptInt(fd, unix.SOL_SOCKET, option[0], socketBuffer) != nil {
				_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, option[1], socketBuffer)
			}
		}
		return unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1)
	})
}

// read passes on each frame, in a buffer that is reused, until the socket closes.
func (w wire) read(receive func(from spec.MAC, payload []byte)) {
	buffer := make([]byte, maxFrame)
	for {
		n, addr, err := w.conn.ReadFrom(buffer)
		if errors.Is(err, unix.ENETDOWN) {
			continue // said once, and the socket works again when the link comes up
		}
		if err != nil {
			return
		}
		if from, ok := addr.(*packet.Addr); ok && len(from.HardwareAddr) == len(spec.MAC{}) {
			receive(spec.MAC(from.HardwareAddr), buffer[:n])
		}
	}
}
