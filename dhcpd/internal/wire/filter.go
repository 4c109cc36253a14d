package wire

import (
	"encoding/binary"

	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

// A filter is a piece of classic BPF that reads the packet from its IP header on.
// To accept, it runs off its own end. To refuse, it jumps one instruction further.

// filterDHCP4 accepts whole UDP datagrams to the server's port.
var filterDHCP4 = []bpf.Instruction{
	bpf.LoadAbsolute{Off: ipv4Protocol, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_UDP, SkipTrue: 6},
	bpf.LoadAbsolute{Off: ipv4Fragment, Size: 2},
	bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: 0x3fff, SkipTrue: 4}, // "more fragments", or an offset
	bpf.LoadMemShift{Off: 0},                                    // the length of the IP header
	bpf.LoadIndirect{Off: udpDestination, Size: 2},
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: ServerPort4, SkipTrue: 1},
}

// filterIPv6 accepts UDP to the server's port, and neighbour discovery.
var filterIPv6 = []bpf.Instruction{
	bpf.LoadAbsolute{Off: ipv6NextHeader, Size: 1},
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_UDP, SkipTrue: 2},
	bpf.LoadAbsolute{Off: neighbour.IPv6HeaderLen + udpDestination, Size: 2},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: ServerPort6, SkipTrue: 4, SkipFalse: 5},
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_ICMPV6, SkipTrue: 4},
	bpf.LoadAbsolute{Off: neighbour.IPv6HeaderLen, Size: 1}, // the ICMPv6 type
	bpf.JumpIf{Cond: bpf.JumpLessThan, Val: uint32(ipv6.ICMPTypeRouterSolicitation), SkipTrue: 2},
	bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: uint32(ipv6.ICMPTypeNeighborAdvertisement), SkipTrue: 1},
}

// sourceMAC is where a filter finds the frame's sender: SKF_LL_OFF, and then past the destination.
const sourceMAC = 1<<32 - 0x200000 + 6

// assemble returns the program that puts a link's own frames of one EtherType through a filter, unless their sender is muted.
// It runs for each forwarded packet, so the tests that refuse those come first.
func assemble(link int, etherType uint16, filter []bpf.Instruction, muted []spec.MAC) ([]bpf.RawInstruction, error) {
	const vlanID = 0xfff
	refuse := bpf.RetConstant{Val: 0}
	program := []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtProto},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(etherType), SkipTrue: uint8(len(filter) + 1)},
	}
	program = append(program, filter...)
	program = append(program,
		bpf.Jump{Skip: 1}, // where the filter accepts
		refuse,            // where it refuses
		// A socket that is bound to one EtherType also sees the frames of the links that are stacked on this one.
		bpf.LoadExtension{Num: bpf.ExtInterfaceIndex},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(link), SkipTrue: 1},
		refuse,
		// A promiscuous link also sees frames for other machines.
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: bpf.JumpLessOrEqual, Val: unix.PACKET_MULTICAST, SkipTrue: 1},
		refuse,
		// A VLAN's parent also sees the VLAN's frames.
		bpf.LoadExtension{Num: bpf.ExtVLANTagPresent},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: 0, SkipTrue: 3},
		bpf.LoadExtension{Num: bpf.ExtVLANTag},
		bpf.JumpIf{Cond: bpf.JumpBitsNotSet, Val: vlanID, SkipTrue: 1},
		refuse)
	for _, mac := range muted {
		program = append(program,
			bpf.LoadAbsolute{Off: sourceMAC, Size: 2},
			bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(binary.BigEndian.Uint16(mac[:2])), SkipTrue: 3},
			bpf.LoadAbsolute{Off: sourceMAC + 2, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: binary.BigEndian.Uint32(mac[2:]), SkipTrue: 1},
			refuse)
	}
	return bpf.Assemble(append(program, bpf.RetConstant{Val: MaxFrame}))
}
