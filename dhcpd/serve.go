package dhcpd

import (
	"fmt"
	"io"
	"maps"
	"sync"

	"github.com/gwagent/gwagent/dhcpd/internal/ra"
	"github.com/gwagent/gwagent/dhcpd/internal/wire"
	"github.com/gwagent/gwagent/internal/spec"
)

// Link is a network's interface.
type Link struct {
	Index   int
	MAC     spec.MAC
	Carrier bool
	IPv6    bool // it has the gateway's IPv6 addresses
}

// Serve makes the server listen on exactly these links, keyed by the network's
// key. It keeps the sockets that are still right, and returns why it could not
// open others. The IPv6 hosts of a link that is left out are told to drop their
// route and prefix. Only one goroutine may call it, or Close, at a time.
//
// A socket that has failed is opened again and reported as well, so that one that keeps failing shows.
func (s *Server) Serve(links map[spec.Name]Link) map[spec.Name]error {
	gateway := s.Hosts().gateway
	wanted := s.endpointsOf(gateway, links)
	failures := map[spec.Name]error{}
	advertisers := s.closeUnwanted(wanted, failures)
	neighbours := sync.OnceValue(s.neighbours)

	for scope, e := range wanted {
		l := s.links.get(scope)
		isNew := l == nil
		if isNew {
			var err error
			l, err = openLink(scope, e)
			if err != nil {
				failures[scope.Network] = err
				continue
			}
			if earlier := advertisers[e.index]; earlier != nil && scope.Family == spec.IPv6 {
				l.advertiser = earlier
			}
		}
		if err := l.holdPort6(); err != nil {
			failures[scope.Network] = err
		}
		s.refresh(l, gateway.Network(scope.Network), links[scope.Network].Carrier)
		if isNew {
			s.addLink(l)
			s.sightAll(l, neighbours())
		}
	}
	return failures
}

// Try returns why a network could not be served on a link, as far as its ports tell. It keeps nothing open.
func (s *Server) Try(n *spec.Network, on Link) error {
	holds := func(family spec.Family) bool {
		for scope, l := range s.links.all() {
			if l.index == on.Index && scope.Family == family && (family == spec.IPv4 || l.hasPort6.Load()) {
				return true
			}
		}
		return false
	}
	for family, hold := range map[spec.Family]func(int) (io.Closer, error){spec.IPv4: wire.HoldPort4, spec.IPv6: wire.HoldPort6} {
		if !n.DHCP.Enabled || family == spec.IPv6 && !on.IPv6 || holds(family) {
			continue
		}
		port, err := hold(on.Index)
		if err != nil {
			return err
		}
		_ = port.Close()
	}
	return nil
}

// Broken reports whether a socket has failed, which Serve mends.
func (s *Server) Broken() bool {
	for _, l := range s.links.all() {
		if l.failure() != nil {
			return true
		}
	}
	return false
}

// endpointsOf returns the scopes that need sockets.
func (s *Server) endpointsOf(g *spec.Gateway, links map[spec.Name]Link) map[Scope]endpoint {
	wanted := map[Scope]endpoint{}
	for _, n := range g.Networks() {
		l, ok := links[n.Name.Key()]
		if !ok {
			continue
		}
		e := endpoint{index: l.Index, mac: l.MAC, servesDHCP: n.DHCP.Enabled, isPaired: s.isPaired}
		if n.DHCP.Enabled {
			wanted[scopeOf(n, spec.IPv4)] = e
		}
		if l.IPv6 && n.IPv6 != nil {
			wanted[scopeOf(n, spec.IPv6)] = e
		}
	}
	return wanted
}

// closeUnwanted closes the links that are not wanted as they are, and those that have failed, which it adds to failures.
// It returns, by interface, the advertisers of those where IPv6 goes on under another link, so that renaming a network withdraws nothing.
func (s *Server) closeUnwanted(wanted map[Scope]endpoint, failures map[spec.Name]error) (advertisers map[int]*ra.Advertiser) {
	kept := map[Scope]*link{}
	unwanted := map[Scope]*link{}
	for scope, l := range s.links.all() {
		err := l.failure()
		if err != nil {
			failures[scope.Network] = fmt.Errorf("a socket failed, and is being opened again: %w", err)
		}
		if err == nil && wanted[scope] == l.endpoint && l.attached() {
			kept[scope] = l
		} else {
			unwanted[scope] = l
		}
	}
	s.links.replace(kept)

	keepsIPv6 := map[int]bool{}
	for scope, e := range wanted {
		if scope.Family == spec.IPv6 {
			keepsIPv6[e.index] = true
		}
	}
	advertisers = map[int]*ra.Advertiser{}
	for _, l := range unwanted {
		switch {
		case l.advertiser == nil, s.isStandby:
		case keepsIPv6[l.index]:
			advertisers[l.index] = l.advertiser
		default:
			l.advertiser.Set(s.clock.now(), ra.Settings{})
			s.advertiseIfDue(l)
		}
	}
	closeLinks(unwanted)
	return advertisers
}

// refresh brings an open link up to date with its carrier and its network's settings.
func (s *Server) refresh(l *link, n *spec.Network, carrier bool) {
	cameUp := carrier && !l.carrier.Load()
	if l.advertiser != nil {
		l.advertiser.Set(s.clock.now(), ra.SettingsOf(n))
		if cameUp {
			l.advertiser.Burst(s.clock.now())
		}
	}
	l.carrier.Store(carrier)
	s.advertiseIfDue(l)
}

// addLink lists a link before it reads, because replies find their link by the list.
func (s *Server) addLink(l *link) {
	links := map[Scope]*link{l.scope: l}
	maps.Copy(links, s.links.all())
	s.links.replace(links)
	l.startReading(s)
}
