package wire

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/neighbour"
)

// accepts runs a filter by itself. The rest of what assemble builds needs the kernel's extensions.
func accepts(t *testing.T, filter []bpf.Instruction, packet []byte) bool {
	t.Helper()
	vm, err := bpf.NewVM(slices.Concat(filter, []bpf.Instruction{bpf.RetConstant{Val: MaxFrame}, bpf.RetConstant{Val: 0}}))
	if err != nil {
		t.Fatal(err)
	}
	kept, err := vm.Run(packet)
	if err != nil {
		t.Fatal(err)
	}
	return kept > 0
}

func udpTo(port uint16) []byte {
	header := make([]byte, 8)
	binary.BigEndian.PutUint16(header[udpDestination:], port)
	return header
}

func inIPv4(headerWords, protocol byte, fragment uint16, payload []byte) []byte {
	header := make([]byte, 4*headerWords)
	header[0] = 4<<4 | headerWords
	header[ipv4Protocol] = protocol
	binary.BigEndian.PutUint16(header[ipv4Fragment:], fragment)
	return slices.Concat(header, payload)
}

func inIPv6(protocol byte, payload []byte) []byte {
	header := make([]byte, neighbour.IPv6HeaderLen)
	header[ipv6NextHeader] = protocol
	return slices.Concat(header, payload)
}

func TestTheFiltersAcceptOnlyWhatTheServerReads(t *testing.T) {
	const dontFragment, moreFragments = 0x4000, 0x2000
	icmp := func(kind ipv6.ICMPType) []byte { return inIPv6(unix.IPPROTO_ICMPV6, []byte{byte(kind), 0, 0, 0}) }
	for _, c := range []struct {
		name   string
		filter []bpf.Instruction
		packet []byte
		want   bool
	}{
		{"DHCP", filterDHCP4, inIPv4(5, unix.IPPROTO_UDP, 0, udpTo(ServerPort4)), true},
		{"DHCP behind IP options", filterDHCP4, inIPv4(7, unix.IPPROTO_UDP, 0, udpTo(ServerPort4)), true},
		{"DHCP that may not be fragmented", filterDHCP4, inIPv4(5, unix.IPPROTO_UDP, dontFragment, udpTo(ServerPort4)), true},
		{"a first fragment", filterDHCP4, inIPv4(5, unix.IPPROTO_UDP, moreFragments, udpTo(ServerPort4)), false},
		{"a last fragment", filterDHCP4, inIPv4(5, unix.IPPROTO_UDP, 1, udpTo(ServerPort4)), false},
		{"another port", filterDHCP4, inIPv4(5, unix.IPPROTO_UDP, 0, udpTo(53)), false},
		{"TCP to the server's port", filterDHCP4, inIPv4(5, unix.IPPROTO_TCP, 0, udpTo(ServerPort4)), false},

		{"DHCPv6", filterIPv6, inIPv6(unix.IPPROTO_UDP, udpTo(ServerPort6)), true},
		{"another port over IPv6", filterIPv6, inIPv6(unix.IPPROTO_UDP, udpTo(53)), false},
		{"TCP to DHCPv6's port", filterIPv6, inIPv6(unix.IPPROTO_TCP, udpTo(ServerPort6)), false},
		{"a multicast listener leaving", filterIPv6, icmp(ipv6.ICMPTypeMulticastListenerDone), false},
		{"a router solicitation", filterIPv6, icmp(ipv6.ICMPTypeRouterSolicitation), true},
		{"a neighbour advertisement", filterIPv6, icmp(ipv6.ICMPTypeNeighborAdvertisement), true},
		{"a redirect", filterIPv6, icmp(ipv6.ICMPTypeRedirect), false},
	} {
		if got := accepts(t, c.filter, c.packet); got != c.want {
			t.Errorf("%s: accepted is %v, want %v", c.name, got, c.want)
		}
	}
}
