package dataplane

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// listener is a socket on the gateway that a forward could shadow.
type listener struct {
	protocol spec.Protocol
	addr     netip.AddrPort
	link     ruleset.Link // if it is bound to one
	v6Only   bool
	isAPI    bool
}

// hears reports whether the listener takes what arrives on the uplink for the public address.
func (l listener) hears(public netip.Addr, uplink ruleset.Link) bool {
	switch addr := l.addr.Addr(); {
	case l.link != 0 && l.link != uplink:
		return false
	case addr == netip.IPv6Unspecified():
		return public.Is6() || !l.v6Only
	case addr == netip.IPv4Unspecified():
		return !public.Is6()
	default:
		return addr == public
	}
}

// The layouts of inet_diag_req_v2 and inet_diag_msg, from linux/inet_diag.h.
const (
	diagRequestLen, diagStatesAt                     = 56, 4
	diagReplyLen, diagPortAt, diagAddrAt, diagLinkAt = 72, 4, 8, 40
	diagAttrV6Only                                   = 11
)

// readListeners asks for listening sockets only, which spares the kernel a walk
// of every connection. An unconnected UDP socket counts as listening.
func (d *Dataplane) readListeners() ([]listener, error) {
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return nil, fmt.Errorf("list listening sockets: %w", err)
	}
	defer conn.Close()

	var found []listener
	for protocol, state := range map[spec.Protocol]uint32{spec.TCP: unix.BPF_TCP_LISTEN, spec.UDP: unix.BPF_TCP_CLOSE} {
		for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
			request := make([]byte, diagRequestLen)
			request[0], request[1] = family, byte(protocol)
			binary.NativeEndian.PutUint32(request[diagStatesAt:], 1<<state)
			replies, err := conn.Execute(netlink.Message{
				Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump},
				Data:   request,
			})
			if err != nil {
				return nil, fmt.Errorf("list listening %s sockets: %w", protocol, err)
			}
			for _, reply := range replies {
				l := decodeListener(protocol, reply.Data)
				l.isAPI = protocol == spec.TCP && l.addr.Port() == d.apiPort
				found = append(found, l)
			}
		}
	}
	slices.SortFunc(found, func(a, b listener) int {
		return cmp.Or(cmp.Compare(a.protocol, b.protocol), a.addr.Compare(b.addr), cmp.Compare(a.link, b.link))
	})
	return slices.Compact(found), nil
}

func decodeListener(protocol spec.Protocol, b []byte) listener {
	addr := netip.AddrFrom16([16]byte(b[diagAddrAt:])).Unmap()
	if b[0] == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(b[diagAddrAt:]))
	}
	return listener{
		protocol: protocol,
		addr:     netip.AddrPortFrom(addr, binary.BigEndian.Uint16(b[diagPortAt:])),
		link:     ruleset.Link(binary.NativeEndian.Uint32(b[diagLinkAt:])),
		v6Only:   nfnl.Attrs(b[diagReplyLen:]).Get(diagAttrV6Only).Uint() != 0,
	}
}

// listenerWatch follows the listeners that can fail a forward that is in force.
// A mere client's socket must not, so one counts once it has been seen twice
// running, and never on a UDP port that the kernel hands out to clients.
type listenerWatch struct {
	latest, steady []listener
	err            error
}

// see takes in a new reading.
func (w *listenerWatch) see(now []listener, err error) {
	var ephemeral spec.PortRange
	if text, err := (sysctl{Path: "ipv4/ip_local_port_range"}).read(&machine{}); err == nil {
		_, _ = fmt.Sscan(text, &ephemeral.First, &ephemeral.Last)
	}
	steady := slices.DeleteFunc(slices.Clone(now), func(l listener) bool {
		return !slices.Contains(w.latest, l) || l.protocol == spec.UDP && ephemeral.Contains(l.addr.Port())
	})
	w.latest, w.steady, w.err = now, steady, err
}

// forget drops at once the listeners that are missing from a new reading.
func (w *listenerWatch) forget(now []listener) {
	w.steady = slices.DeleteFunc(slices.Clone(w.steady), func(l listener) bool { return !slices.Contains(now, l) })
}
