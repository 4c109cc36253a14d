package dhcpd

import (
	"net/netip"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// Directory gives the names and addresses of one network's hosts, as they are now.
type Directory struct {
	server  *Server
	network spec.Name
}

// Directory returns the directory of a network.
func (s *Server) Directory(n *spec.Network) Directory { return Directory{s, n.Name.Key()} }

// Addresses returns where the named host is. A reserved host that is off is at its reserved address.
func (d Directory) Addresses(name string) (found []netip.Addr) {
	s := d.server
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.config.networks[d.network]
	if n == nil {
		return nil
	}
	mac, known := s.book.Named(d.network, name)
	if r := n.byName[spec.Name(name)]; r != nil {
		mac, known = r.MAC, true
	}
	if !known {
		return nil
	}
	for _, family := range n.Families() {
		host := lease.Host{Scope: scopeOf(n.Network, family), MAC: mac}
		if addr := s.book.Locate(host); addr.IsValid() {
			found = append(found, addr)
		}
	}
	return found
}

// Name returns the name of the host at addr.
func (d Directory) Name(addr netip.Addr) (string, bool) {
	s := d.server
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.config.networks[d.network]
	if n == nil {
		return "", false
	}
	r := n.byAddr[addr]
	if l := s.book.LeaseAt(addr); l != nil && l.Network == d.network {
		if r = n.byMAC[l.MAC]; r == nil {
			name := s.hostname(n, l)
			return name, name != ""
		}
	}
	if r == nil {
		return "", false
	}
	return string(r.Name.Key()), true
}

// hostname returns the name that a host gave itself, unless that belongs to another.
func (s *Server) hostname(n *network, l *lease.Lease) string {
	if l.Family != spec.IPv4 {
		if v4 := s.book.LeaseOf(lease.Host{Scope: scopeOf(n.Network, spec.IPv4), MAC: l.MAC}); v4 != nil && v4.Hostname != "" {
			l = v4
		}
	}
	owner, _ := s.book.Named(l.Network, l.Hostname)
	if r := n.byName[spec.Name(l.Hostname)]; r != nil {
		owner = r.MAC
	}
	if owner != l.MAC {
		return ""
	}
	return l.Hostname
}
