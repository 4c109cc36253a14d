package ruleset

import (
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// These chains see the packets to the gateway itself that its firewall has passed. Whatever they do with one, Judge calls it Local.

// local exists because an out-of-window segment is not translated, so it
// reaches the gateway's own stack, which would reset a good connection.
func (c *compiler) local() {
	c.chain("local", hookLocal,
		rule(ctState.has(expr.CtStateBitINVALID), protocol(spec.TCP), iif.in(namedLinks), drop(problem.Invalid)))
}

// clientPorts are those that Linux, Windows and macOS give to outgoing connections.
var clientPorts = spec.PortRange{First: 32768, Last: 65535}

// hasSocket matches if a socket would take the packet, be it a program's or a kernel tunnel's: without
// one, the load ends the rule. Of a socket's flags, only this one can also be read in TIME_WAIT.
var hasSocket = Rule{
	&expr.Socket{Key: expr.SocketKeyTransparent, Register: 1},
	&expr.Cmp{Op: expr.CmpOpLte, Register: 1, Data: []byte{1}},
}

// noSocket makes hole punching work. A peer's first packet may come before the host has
// sent its own, and is then addressed to a closed port of the gateway.
//
//   - A datagram would leave a conntrack entry, which pushes the host to another public
//     port. The chain sends the error that the kernel would, and no entry is made.
//   - A SYN leaves no entry, but the kernel's reset would end the peer's attempt (RFC 5382, REQ-4).
//     Only ports that clients use stay silent, so that a service that is down still refuses its callers.
//
// The chain runs late, so that another table's drop or IPVS has its say first.
func (c *compiler) noSocket() {
	c.chain("no_socket", hookNoSocket, append(c.discovery(),
		rule(protocol(spec.UDP), dport.is(0, DNSPort), jump("queries")),
		rule(ctState.lacks(expr.CtStateBitNEW), accept),
		rule(iif.notIn(namedLinks), accept),
		rule(hasSocket, goTo("local_limits")),
		rule(protocol(spec.UDP), Rule{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}}),
		rule(c.isUplink(iif), opensTCP, dport.inPorts(clientPorts), discard),
		goTo("local_limits"))...)
}
