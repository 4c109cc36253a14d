package dhcpd

import (
	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	// chaddrOffset is where the client's MAC is in a DHCPv4 message.
	chaddrOffset = 28
	// floodSize is the number of messages in one second after which their sender is muted.
	floodSize = 10 * wire.MessagesPerSecond
)

// reader is the goroutine of one socket. It limits and parses what comes in, and passes the rest on.
type reader struct {
	server *Server
	link   *link
	mute   func(sender spec.MAC)
	meter  wire.Meter
}

// withinLimit counts a message that sender has sent in client's name.
func (r *reader) withinLimit(sender, client spec.MAC) bool {
	n := r.server.Hosts().gateway.Network(r.link.scope.Network)
	if n == nil {
		return false
	}
	isRelay := n.DHCP.Relays.Lists(sender)
	if n.DHCP.Relays.Restricted && !isRelay {
		client = sender // it gains nothing by inventing clients
	}
	count := r.meter.Count(wire.Source{Sender: sender, Client: client}, r.server.clock.now())
	if count%floodSize == 0 && client == sender && !isRelay {
		r.mute(sender)
		r.server.update(func(now Instant) { r.server.responder.noticeFlood(now, r.link.scope, sender) })
	}
	return count <= wire.MessagesPerSecond
}

func (r *reader) submit(host lease.Host, req request) {
	r.server.update(func(now Instant) { r.server.responder.receive(now, host, req) })
}

func (r *reader) receiveDHCP4(sender spec.MAC, packet []byte) {
	d, ok := wire.ParseUDP4(packet)
	client := sender
	if len(d.Payload) >= chaddrOffset+len(client) {
		client = spec.MAC(d.Payload[chaddrOffset:])
	}
	if !r.withinLimit(sender, client) || !ok {
		return
	}
	if req, ok := parseRequest4(r.link.scope, sender, d); ok {
		r.link.received[req.MessageType()].Add(1)
		r.submit(req.host, req)
		r.server.events.Received(d.From, d.To)
	}
}

func (r *reader) receiveARP(sender spec.MAC, packet []byte) {
	r.overhear(sender, neighbour.ReadClaim(unix.ETH_P_ARP, packet))
}

func (r *reader) receiveIPv6(sender spec.MAC, packet []byte) {
	if !r.overhear(sender, neighbour.ReadClaim(unix.ETH_P_IPV6, packet)) {
		return
	}
	if d, isUDP := wire.ParseUDP6(packet); isUDP {
		r.receiveDHCP6(sender, d)
		return
	}
	message, from := neighbour.ReadDiscovery(packet)
	if _, ok := message.(*ndp.RouterSolicitation); ok {
		r.server.answerSolicitation(r.link, from, sender)
	}
}

func (r *reader) receiveDHCP6(sender spec.MAC, d wire.Datagram) {
	if !r.link.hasPort6.Load() {
		return // DHCP is off, or another server has the port
	}
	if req, ok := parseRequest6(r.link, sender, d); ok {
		r.link.received[req.MessageType].Add(1)
		r.submit(req.host, req)
		r.server.events.Received(d.From, d.To)
	}
}

// overhear passes on what a frame says about an address, and reports whether its sender is a host within its limit.
func (r *reader) overhear(sender spec.MAC, claim neighbour.Claim) bool {
	r.link.prober.Heard(claim.InUse(), sender) // even from a machine that is over its limit
	within := r.withinLimit(sender, sender)
	user := lease.Host{Scope: r.link.scope, MAC: sender}
	// The kernel heeds every frame, so a guest must not hide a false claim behind a hundred true ones.
	if !sender.IsHost() || sender == r.link.mac || !within && !r.server.Hosts().isAnothers(claim.InUse(), user) {
		return false
	}
	switch {
	case claim.InUse() == neighbour.Router:
		r.server.update(func(now Instant) {
			r.server.responder.noticeImpostor(now, lease.Impostor{Host: user, Addr: claim.Addr})
		})
	case claim.Addr.IsGlobalUnicast():
		r.server.update(func(now Instant) { r.server.responder.book.Overheard(now, user, lease.Hearing(claim)) })
	}
	return within
}
