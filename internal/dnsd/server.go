// Package dnsd is the DNS server of the private networks. It answers for the
// hosts and the records that each network sees, and forwards every other query.
package dnsd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// Directory knows one network's hosts. It is asked on every query, from many
// goroutines, so answers follow a host as it moves.
type Directory interface {
	// Addresses returns a host's addresses, of either family, or none if the
	// name is unknown. The name is in lower case, lacks the domain and may hold dots.
	Addresses(name string) []netip.Addr
	// Name returns the name, without the domain, of the host at addr.
	Name(addr netip.Addr) (string, bool)
	// Version changes whenever an answer of any network's directory may have.
	Version() uint64
}

// Config is what the server is to do.
type Config struct {
	Gateway  *spec.Gateway
	Networks []Network // all of the gateway's
	Uplink   int       // the link's index, or 0
}

// Network is one network, and where it is served.
type Network struct {
	*spec.Network
	Link      int
	Addresses []netip.Addr // the gateway's, to listen on; none while it is not served
	Hosts     Directory

	BehindRouter bool // or on a tunnel: its hosts have no MACs and no neighbour entries of their own
}

// Server serves any number of networks. Its methods may be called concurrently.
type Server struct {
	port       uint16
	upstreams  *upstreams
	cache      *cache
	conntrack  Conntrack
	neighbours neighbour.Cache
	serving    sync.WaitGroup
	// bufferLifetime is how long a UDP socket's buffers and recent replies are kept.
	bufferLifetime time.Duration

	mu        sync.Mutex
	quotas    map[spec.Name]*quotas
	listeners map[endpoint]*listener
	recurses  bool // for any network
}

// New returns a server that listens nowhere until it is configured.
func New(log *slog.Logger, conntrack Conntrack) *Server {
	return &Server{
		port:      53,
		upstreams: newUpstreams(log, conntrack),
		cache:     newCache(),
		conntrack: conntrack,
		listeners: map[endpoint]*listener{},

		bufferLifetime: time.Minute,
	}
}

// Configure makes the server serve exactly these networks. Without upstreams it
// forwards to the gateway's own resolvers.
//
// It keeps the sockets that are still right, retries those that failed before,
// and waits for no query. It returns an error for each network that lacks a
// socket, which wraps [syscall.EADDRINUSE] if the port is taken. A socket that has
// failed is opened again and reported as well, so that one that keeps failing shows.
func (s *Server) Configure(config Config) map[spec.Name]error {
	s.mu.Lock()
	defer s.mu.Unlock()

	failures := s.dropBroken()
	s.closeUnwanted(config.Networks)
	s.recurses = slices.ContainsFunc(config.Networks, func(n Network) bool { return n.Masquerade && len(n.Addresses) > 0 })

	var own []netip.AddrPort
	for _, n := range config.Networks {
		for _, at := range s.endpoints(n) {
			own = append(own, at.addr)
		}
	}
	zonesVersion := s.upstreams.set(config.Gateway.DNS(), own)
	s.cache.resize(config.Gateway.DNS().CacheSize)

	kept := make(map[spec.Name]*quotas, len(config.Networks))
	for _, v := range newViews(config) {
		if len(v.Addresses) == 0 {
			continue
		}
		key := v.Name.Key()
		v.quotas = cmp.Or(s.quotas[key], newQuotas())
		v.zonesVersion = zonesVersion
		kept[key] = v.quotas
		if err := s.serve(v); err != nil {
			failures[key] = err
		}
	}
	s.quotas = kept
	return failures
}

// Try returns why a network could not be served. It keeps nothing open.
func (s *Server) Try(n Network) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := map[netip.AddrPort]bool{}
	for at := range s.listeners {
		held[at.addr] = true
	}
	for _, at := range s.endpoints(n) {
		if held[at.addr] {
			continue
		}
		l, err := s.listen(at, nil)
		if err != nil {
			return err
		}
		l.close()
	}
	return nil
}

// Broken reports whether a socket has failed, which Configure mends.
func (s *Server) Broken() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.listeners {
		if l.closed() {
			return true
		}
	}
	return false
}

// Warning says what is wrong with the gateway's own resolvers, if any name is forwarded to them.
func (s *Server) Warning() *problem.Problem {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.recurses {
		return nil
	}
	return s.upstreams.warning()
}

// Close closes every socket, and returns once no Directory is in use.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeUnwanted(nil)
	s.serving.Wait()
	s.neighbours.Close()
}

func (s *Server) endpoints(n Network) []endpoint {
	all := make([]endpoint, len(n.Addresses))
	for i, addr := range n.Addresses {
		all[i] = endpoint{link: n.Link, addr: netip.AddrPortFrom(addr, s.port), anyLink: n.DNS.Clients != nil}
	}
	return all
}

// dropBroken forgets the listeners that have failed, so that they are opened anew, and returns why they did.
func (s *Server) dropBroken() map[spec.Name]error {
	failures := map[spec.Name]error{}
	for at, l := range s.listeners {
		if l.closed() {
			failures[l.view.Load().Name.Key()] = fmt.Errorf("a socket failed, and is being opened again: %w", context.Cause(l.ctx))
			l.close() // its own goroutine may not have yet
			delete(s.listeners, at)
		}
	}
	return failures
}

func (s *Server) closeUnwanted(networks []Network) {
	var wanted []endpoint
	for _, n := range networks {
		wanted = append(wanted, s.endpoints(n)...)
	}
	for at, l := range s.listeners {
		if !slices.Contains(wanted, at) {
			l.close()
			delete(s.listeners, at)
		}
	}
}

func (s *Server) serve(v *view) error {
	var failures []error
	for _, at := range s.endpoints(v.Network) {
		if l, ok := s.listeners[at]; ok {
			l.view.Store(v)
			continue
		}
		l, err := s.listen(at, v)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		s.listeners[at] = l
		l.start()
	}
	return errors.Join(failures...)
}
