package foreign

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

// This file decodes the matches and targets of iptables, which both of its backends use.

// Bits of the kernel's include/uapi/linux/netfilter/xt_*.h that the library lacks.
const (
	addrtypeInvertDestination = 2
	conntrackStateSNAT        = 1 << 6
	conntrackStateDNAT        = 1 << 7
	ctNotrack                 = 1
	icmpAnyType               = 0xff
)

func xtMatch(name string, family byte, revision uint64, data []byte) test {
	switch name {
	case "comment":
		return always(yes)
	case "rt": // no packet in question has an IPv6 routing header
		return always(no)
	case "multiport":
		return multiport(data)
	case "icmp", "icmp6":
		return icmp(data)
	case "state":
		return inStates(binary.NativeEndian.Uint32(padded(data, 4)))
	}

	info, _ := xt.Unmarshal(name, xt.TableFamily(family), uint32(revision), data)
	switch info := info.(type) {
	case *xt.Tcp:
		return tcp(info)
	case *xt.Udp:
		return all(
			portRange(sourcePort, info.SrcPorts).invertedIf(info.InvFlags&xt.UdpInvSrcPorts != 0),
			portRange(destinationPort, info.DstPorts).invertedIf(info.InvFlags&xt.UdpInvDestPorts != 0))
	case *xt.AddrTypeV1:
		return addrtype(info)
	case *xt.ConntrackMtinfo3:
		if xt.ConntrackFlags(info.MatchFlags)&^xt.ConntrackStateAlias == xt.ConntrackState {
			return inStates(uint32(info.StateMask)).invertedIf(xt.ConntrackFlags(info.InvertFlags)&xt.ConntrackState != 0)
		}
	}
	return always(maybe)
}

func portRange(port value, bounds [2]uint16) test {
	if bounds == [2]uint16{0, 65535} {
		return always(yes)
	}
	return port.between(portBytes(bounds[0]), portBytes(bounds[1]))
}

func tcp(info *xt.Tcp) test {
	tests := []test{
		portRange(sourcePort, info.SrcPorts).invertedIf(info.InvFlags&xt.TcpInvSrcPorts != 0),
		portRange(destinationPort, info.DstPorts).invertedIf(info.InvFlags&xt.TcpInvDestPorts != 0),
	}
	if info.FlagsMask != 0 {
		flags := tcpFlags.masked([]byte{info.FlagsMask}, nil).equals([]byte{info.FlagsCmp})
		tests = append(tests, flags.invertedIf(info.InvFlags&xt.TcpInvFlags != 0))
	}
	if info.Option != 0 {
		tests = append(tests, always(maybe))
	}
	return all(tests...)
}

func multiport(data []byte) test {
	var info struct { // xt_multiport_v1
		Side, Count uint8
		Ports       [15]uint16
		StartsRange [15]bool
		Invert      bool
	}
	_, err := binary.Decode(data, binary.NativeEndian, &info)
	sides := []value{sourcePort, destinationPort}
	if err != nil || int(info.Side) >= len(sides) {
		return always(maybe)
	}
	listed := sides[info.Side].satisfies(func(b []byte) bool {
		port := binary.BigEndian.Uint16(b)
		ports := info.Ports[:min(int(info.Count), len(info.Ports))]
		for i := 1; i < len(ports); i++ {
			if info.StartsRange[i-1] && ports[i-1] <= port && port <= ports[i] {
				return true
			}
		}
		return slices.Contains(ports, port)
	})
	return listed.invertedIf(info.Invert)
}

func icmp(data []byte) test {
	info := padded(data, 4) // the type, the first and the last code, and whether to invert
	matches := icmpTypeAndCode.between([]byte{info[0], info[1]}, []byte{info[0], info[2]})
	if info[0] == icmpAnyType {
		matches = always(yes)
	}
	return matches.invertedIf(info[3] != 0)
}

func addrtype(info *xt.AddrTypeV1) test {
	if info.Source != 0 || info.Flags&^addrtypeInvertDestination != 0 {
		return always(maybe)
	}
	listed := destinationType.satisfies(func(b []byte) bool { return info.Dest>>binary.NativeEndian.Uint32(b)&1 != 0 })
	return listed.invertedIf(info.Flags != 0)
}

// inStates takes a mask of conntrack states, in which iptables also has a bit for each kind of translation.
func inStates(mask uint32) test {
	listed := state.satisfies(func(b []byte) bool { return binary.NativeEndian.Uint32(b)&mask != 0 })
	return func(p *Packet) Truth {
		outcome := listed(p)
		if mask&conntrackStateDNAT != 0 {
			outcome = max(outcome, p.Translated)
		}
		if mask&conntrackStateSNAT != 0 {
			outcome = max(outcome, maybe)
		}
		return outcome
	}
}

// xtTarget returns what a target does, if it decides the packet's fate. LOG and MARK do not.
func xtTarget(name string, family byte, revision uint64, data []byte) (r rule, matters bool) {
	switch name {
	case "REJECT":
		return rule{action: drop}, true
	case "NFQUEUE", "TPROXY":
		return rule{action: undecided}, true
	case "NOTRACK":
		return rule{action: untrack}, true
	case "CT":
		flags := binary.NativeEndian.Uint16(padded(data, 2))
		return rule{action: untrack}, flags&ctNotrack != 0
	case "SNAT", "MASQUERADE":
		return rule{action: snat}, true
	case "REDIRECT":
		return rule{action: dnat, target: Target{Redirect: true}}, true
	case "DNAT", "NETMAP":
		return rule{action: dnat, target: dnatTarget(name, family, revision, data)}, true
	default:
		return rule{}, false
	}
}

// dnatTarget gives the first address and port of a range.
func dnatTarget(name string, family byte, revision uint64, data []byte) Target {
	if name == "NETMAP" && family == unix.NFPROTO_IPV6 {
		revision = 1 // the revision of DNAT that has the same layout
	}
	info, _ := xt.Unmarshal("DNAT", xt.TableFamily(family), uint32(revision), data)
	switch info := info.(type) {
	case *xt.NatRange:
		return targetAt(info.MinIP, info.MinPort)
	case *xt.NatRange2:
		return targetAt(info.MinIP, info.MinPort)
	case *xt.NatIPv4MultiRangeCompat:
		if len(*info) > 0 {
			return targetAt((*info)[0].MinIP, (*info)[0].MinPort)
		}
	}
	return Target{}
}

func targetAt(ip net.IP, port uint16) Target {
	addr, _ := netip.AddrFromSlice(ip)
	if !addr.IsValid() || addr.IsUnspecified() {
		return Target{}
	}
	return Target{Addr: addr, Port: port}
}
