package dhcpd

import (
	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

// floodSize is the number of messages in one second after which their sender is muted.
const floodSize = 10 * wire.MessagesPerSecond

// reader is the goroutine of one socket. It limits and parses what comes in, and passes the rest on.
type reader struct {
	server *Server
	link   *link
	mute   func(sender spec.MAC)
	meter  wire.Meter
	queued []func(now Instant)
}

// queue keeps a change for the end of the batch, so that all of its frames share one lock and one published view.
func (r *reader) queue(change func(now Instant)) { r.queued = append(r.queued, change) }

// flush ends a batch: it runs the queued changes, and sends their replies.
func (r *reader) flush() {
	if len(r.queued) > 0 {
		r.server.update(r.queued...)
	}
	clear(r.queued)
	r.queued = r.queued[:0]
}

// countMessage counts one that sender has sent in client's name, and mutes a sender that floods.
func (r *reader) countMessage(sender, client spec.MAC) (withinLimit bool) {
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
		r.queue(func(now Instant) { r.server.responder.noticeFlood(now, r.link.scope, sender) })
	}
	return count <= wire.MessagesPerSecond
}

func (r *reader) submit(host lease.Host, req request) {
	r.queue(func(now Instant) { r.server.responder.receive(now, host, req) })
}

func (r *reader) receiveDHCP4(sender spec.MAC, packet []byte) {
	d, ok := wire.ParseUDP4(packet)
	client := sender
	if len(d.Payload) >= chaddrOffset+len(client) {
		client = spec.MAC(d.Payload[chaddrOffset:])
	}
	within := r.countMessage(sender, client)
	if !within || !ok {
		return
	}
	if req, ok := parseRequest4(r.link.scope, sender, d); ok {
		r.link.received[req.kind].Add(1)
		r.submit(req.host, req)
		r.server.events.Received(d.From, d.To)
	}
}

func (r *reader) receiveARP(sender spec.MAC, packet []byte) {
	r.overhear(sender, neighbour.ReadClaim(unix.ETH_P_ARP, packet))
}

func (r *reader) receiveIPv6(sender spec.MAC, packet []byte) {
	mayBeAnswered := r.overhear(sender, neighbour.ReadClaim(unix.ETH_P_IPV6, packet))
	if !mayBeAnswered {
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
	within := r.countMessage(sender, sender)
	user := lease.Host{Scope: r.link.scope, MAC: sender}
	// The kernel heeds every frame, so a guest must not hide a false claim behind a hundred true ones.
	if !sender.IsHost() || sender == r.link.mac || !within && !r.server.Hosts().isAnothers(claim.InUse(), user) {
		return false
	}
	switch {
	case claim.InUse() == neighbour.Router:
		r.queue(func(now Instant) {
			r.server.responder.noticeImpostor(now, lease.Impostor{Host: user, Addr: claim.Addr})
		})
	case claim.Addr.IsGlobalUnicast():
		r.queue(func(now Instant) { r.server.responder.book.Overheard(now, user, lease.Hearing(claim)) })
	}
	return within
}
