package dhcpd

import (
	"sync"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// Serve makes the server listen on exactly these links, keyed by the network's
// key. It keeps the sockets that are still right, and returns why it could not
// open others. Only one goroutine may call it, or Close, at a time.
func (s *Server) Serve(links map[spec.Name]Link) map[spec.Name]error {
	wanted := map[lease.Scope]endpoint{}
	var stale []*link
	inherited := map[int]*advertiser{} // by link, so that a renamed network withdraws nothing

	s.update(func(now lease.Instant) {
		advertised := map[int]bool{}
		for name, l := range links {
			n := s.config.networks[name]
			if n.DHCP.Enabled {
				wanted[scopeOf(n.Network, spec.IPv4)] = endpoint{l.Index, l.MAC, true}
			}
			if l.IPv6 {
				wanted[scopeOf(n.Network, spec.IPv6)], advertised[l.Index] = endpoint{l.Index, l.MAC, n.DHCP.Enabled}, true
			}
		}
		for scope, l := range s.links {
			if wanted[scope] == l.endpoint {
				continue
			}
			stale = append(stale, l)
			delete(s.links, scope)
			if l.advertiser != nil && advertised[l.Index] {
				inherited[l.Index] = l.advertiser
			} else if l.advertiser != nil {
				l.advertiser.change(now, advert{})
				s.advertise(now, l)
			}
		}
	})
	closeAll(stale)

	failures := map[spec.Name]error{}
	for scope, e := range wanted {
		if s.links[scope] != nil {
			continue
		}
		l, err := openLink(scope, e)
		if err != nil {
			failures[scope.Network] = err
			continue
		}
		if scope.Family == spec.IPv6 && inherited[l.Index] != nil {
			l.advertiser = inherited[l.Index]
		}
		s.update(func(now lease.Instant) {
			s.links[scope] = l
			s.refresh(now, l, links[scope.Network].Carrier)
		})
		l.serve(s)
	}
	for scope, l := range s.links {
		if err := l.holdPort6(); err != nil {
			failures[scope.Network] = err
		}
	}

	s.update(func(now lease.Instant) {
		for scope, l := range s.links {
			s.refresh(now, l, links[scope.Network].Carrier)
		}
	})
	return failures
}

func (s *Server) refresh(now lease.Instant, l *link, carrier bool) {
	regained := carrier && !l.Carrier
	if l.Carrier = carrier; l.advertiser == nil {
		return
	}
	if l.advertiser.change(now, advertOf(s.config.networks[l.scope.Network].Network)); regained {
		l.advertiser.hurry(now)
	}
	s.advertise(now, l)
}

// Closing a packet socket waits out a grace period, so they close side by side.
func closeAll(links []*link) {
	var closing sync.WaitGroup
	for _, l := range links {
		closing.Go(l.close)
	}
	closing.Wait()
}
