package dhcpd

import (
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gwagent/gwagent/dhcpd/internal/ra"
	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/spec"
)

// endpoint is what a link's sockets are opened for. If it changes, they are opened again.
type endpoint struct {
	index      int
	mac        spec.MAC
	servesDHCP bool // or only router advertisements
	isPaired   bool
}

// link is the sockets of one family of one network. Each socket has its own queue
// and its own reader, so a flood on one network delays no other.
type link struct {
	endpoint
	scope Scope

	out        wire.Sender // for IP packets
	prober     *wire.Prober
	advertiser *ra.Advertiser // nil for IPv4

	carrier        atomic.Bool
	hasPort6       atomic.Bool
	received, sent messageCounts
	readErr        atomic.Pointer[error] // why a reader has stopped

	// Only Serve and Close use these.
	inputs  []input
	sockets []io.Closer
	readers sync.WaitGroup
}

// input is a socket, and what to do with each frame that it reads.
type input struct {
	tap     *wire.Tap
	receive func(r *reader, sender spec.MAC, packet []byte)
}

// frame is a DHCP message to send, and the MAC to send it to.
type frame struct {
	messageType uint8
	to          spec.MAC
	wire.Datagram
}

func openLink(scope Scope, e endpoint) (*link, error) {
	l := &link{endpoint: e, scope: scope}
	open := l.open4
	if scope.Family == spec.IPv6 {
		open = l.open6
	}
	if err := open(); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *link) open4() error {
	port, err := wire.HoldPort4(l.index)
	if err != nil {
		return err
	}
	l.sockets = append(l.sockets, port)
	dhcp, err := l.openInput(wire.TapDHCP4, (*reader).receiveDHCP4)
	if err != nil {
		return err
	}
	arp, err := l.openInput(wire.TapARP, (*reader).receiveARP)
	if err != nil {
		return err
	}
	l.out = dhcp
	l.prober = wire.NewProber(arp, l.mac)
	return nil
}

func (l *link) open6() error {
	tap, err := l.openInput(wire.TapIPv6, (*reader).receiveIPv6)
	if err != nil {
		return err
	}
	l.out = tap
	l.prober = wire.NewProber(tap, l.mac)
	l.advertiser = &ra.Advertiser{}
	return nil
}

func (l *link) openInput(open func(link int) (*wire.Tap, error), receive func(*reader, spec.MAC, []byte)) (*wire.Tap, error) {
	tap, err := open(l.index)
	if err != nil {
		return nil, err
	}
	l.sockets = append(l.sockets, tap)
	l.inputs = append(l.inputs, input{tap, receive})
	return tap, nil
}

// holdPort6 is apart from open6, because advertisements go on while another DHCPv6 server has the port.
func (l *link) holdPort6() error {
	if l.scope.Family != spec.IPv6 || !l.servesDHCP || l.hasPort6.Load() {
		return nil
	}
	port, err := wire.HoldPort6(l.index)
	if err != nil {
		return err
	}
	l.sockets = append(l.sockets, port)
	l.hasPort6.Store(true)
	return nil
}

func (l *link) startReading(s *Server) {
	for _, in := range l.inputs {
		r := &reader{server: s, link: l, mute: in.tap.Mute}
		l.readers.Go(func() {
			err := in.tap.Read(func(sender spec.MAC, packet []byte) { in.receive(r, sender, packet) }, r.flush)
			l.readErr.Store(&err)
		})
	}
}

// failure returns why a reader of a link that is still open has stopped, if one has.
func (l *link) failure() error {
	if err := l.readErr.Load(); err != nil {
		return *err
	}
	return nil
}

func (l *link) attached() bool {
	return !slices.ContainsFunc(l.inputs, func(in input) bool { return !in.tap.Attached() })
}

func (l *link) send(r reply) {
	for _, f := range r.frames() {
		l.sent[f.messageType].Add(1)
		_ = l.out.Send(f.to, f.Packet()) // the client asks again
	}
}

func (l *link) close() {
	for _, socket := range l.sockets {
		_ = socket.Close()
	}
	l.readers.Wait()
}

// closeLinks closes them side by side, because closing a packet socket is slow.
func closeLinks(links map[Scope]*link) {
	var closing sync.WaitGroup
	for _, l := range links {
		closing.Go(l.close)
	}
	closing.Wait()
}

// linkSet is the open links. Serve replaces the map as a whole, so reading it needs no lock.
type linkSet struct {
	current atomic.Pointer[map[Scope]*link]
}

// all returns a map that must not be changed.
func (s *linkSet) all() map[Scope]*link {
	if links := s.current.Load(); links != nil {
		return *links
	}
	return nil
}

func (s *linkSet) get(scope Scope) *link { return s.all()[scope] }

func (s *linkSet) replace(links map[Scope]*link) { s.current.Store(&links) }
