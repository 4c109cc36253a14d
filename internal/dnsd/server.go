// Package dnsd is the DNS server of the private networks. It answers for each
// network's own hosts, and forwards every other query.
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
}

// Zone is the DNS service of one network.
type Zone struct {
	Network   spec.Name
	Link      int            // the index of the only link that is answered
	Addresses []netip.Addr   // the gateway's, to listen on; none while the network is not served
	Prefixes  []netip.Prefix // the network's: who may ask, and which reverse names are local
	Domain    string
	Recurse   bool // whether other names are forwarded
	Hosts     Directory

	IsOneHost    func(spec.MAC) bool // whether all that a MAC sends counts against one host
	BehindRouter bool                // or on a tunnel: its hosts have no MACs and no neighbour entries of their own
}

// Server serves any number of zones. Its methods may be called concurrently.
type Server struct {
	port       uint16
	upstreams  *upstreams
	conntrack  Conntrack
	neighbours neighbour.Cache
	serving    sync.WaitGroup

	mu        sync.Mutex
	quotas    map[spec.Name]*quotas
	listeners map[endpoint]*listener
	recurses  bool // in any zone
}

// New returns a server that listens nowhere until it is configured.
func New(log *slog.Logger, conntrack Conntrack) *Server {
	return &Server{
		port:      53,
		upstreams: newUpstreams(log, conntrack),
		conntrack: conntrack,
		listeners: map[endpoint]*listener{},
	}
}

// Configure makes the server serve exactly these zones. Without upstreams it
// forwards to the gateway's own resolvers.
//
// It keeps the sockets that are still right, retries those that failed before,
// and waits for no query. It returns an error for each network that lacks a
// socket, which wraps [syscall.EADDRINUSE] if the port is taken. A socket that has
// failed is opened again and reported as well, so that one that keeps failing shows.
func (s *Server) Configure(zones []Zone, upstreams []netip.AddrPort) map[spec.Name]error {
	s.mu.Lock()
	defer s.mu.Unlock()

	failures := s.dropBroken()
	s.closeUnwanted(zones)
	s.recurses = slices.ContainsFunc(zones, func(z Zone) bool { return z.Recurse && len(z.Addresses) > 0 })

	var all []*zone
	for _, given := range zones {
		all = append(all, newZone(given, cmp.Or(s.quotas[given.Network], newQuotas()), s.upstreams))
	}
	kept := make(map[spec.Name]*quotas, len(zones))
	for i, z := range all {
		if len(z.Addresses) == 0 {
			continue
		}
		z.others = slices.Concat(all[:i], all[i+1:])
		kept[z.Network] = z.quotas
		if err := s.serve(z); err != nil {
			failures[z.Network] = err
		}
	}
	s.quotas = kept

	var own []netip.AddrPort
	for at := range s.listeners {
		own = append(own, at.addr)
	}
	s.upstreams.set(slices.Clone(upstreams), own)
	return failures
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

func (s *Server) endpoints(z Zone) []endpoint {
	all := make([]endpoint, len(z.Addresses))
	for i, addr := range z.Addresses {
		all[i] = endpoint{link: z.Link, addr: netip.AddrPortFrom(addr, s.port)}
	}
	return all
}

// dropBroken forgets the listeners that have failed, so that they are opened anew, and returns why they did.
func (s *Server) dropBroken() map[spec.Name]error {
	failures := map[spec.Name]error{}
	for at, l := range s.listeners {
		if l.closed() {
			failures[l.zone.Load().Network] = fmt.Errorf("a socket failed, and is being opened again: %w", context.Cause(l.ctx))
			l.close() // its own goroutine may not have yet
			delete(s.listeners, at)
		}
	}
	return failures
}

func (s *Server) closeUnwanted(zones []Zone) {
	var wanted []endpoint
	for _, z := range zones {
		wanted = append(wanted, s.endpoints(z)...)
	}
	for at, l := range s.listeners {
		if !slices.Contains(wanted, at) {
			l.close()
			delete(s.listeners, at)
		}
	}
}

func (s *Server) serve(z *zone) error {
	var failures []error
	for _, at := range s.endpoints(z.Zone) {
		if l, ok := s.listeners[at]; ok {
			l.zone.Store(z)
			continue
		}
		l, err := s.listen(at, z)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		s.listeners[at] = l
		l.start()
	}
	return errors.Join(failures...)
}
