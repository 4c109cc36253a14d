package dnsd

import (
	"net"
	"net/netip"

	"github.com/gwagent/gwagent/internal/spec"
)

// Conntrack is told which flows the server still needs, so that the others do not fill the kernel's table.
type Conntrack interface {
	// Hold marks a flow as in use until release is called.
	Hold(protocol spec.Protocol, client, server netip.AddrPort) (release func())
}

// holdFlow is Hold for the two ends of a socket.
func holdFlow(c Conntrack, client, server net.Addr) (release func()) {
	protocol := spec.UDP
	if _, isTCP := client.(*net.TCPAddr); isTCP {
		protocol = spec.TCP
	}
	return c.Hold(protocol, addrPortOf(client), addrPortOf(server))
}

// addrPortOf returns one end of a socket as it is on the wire.
func addrPortOf(end net.Addr) netip.AddrPort {
	withPort, ok := end.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	return onTheWire(withPort.AddrPort())
}

func onTheWire(at netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(at.Addr().Unmap().WithZone(""), at.Port())
}
