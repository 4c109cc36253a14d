package dhcpd

import (
	"net/netip"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// Directory gives DNS the names and addresses of one network's hosts. Each answer comes from the latest view.
type Directory struct {
	server  *Server
	network spec.Name
}

// Directory returns the directory of a network.
func (s *Server) Directory(n *spec.Network) Directory { return Directory{s, n.Name.Key()} }

// Addresses returns where the named host is. A reserved host that is off is at its reserved address.
func (d Directory) Addresses(name string) []netip.Addr {
	return d.server.Hosts().addressesOf(d.network, name)
}

// Name returns the name of the host at addr.
func (d Directory) Name(addr netip.Addr) (string, bool) {
	name := d.server.Hosts().nameAt(d.network, addr)
	return name, name != ""
}

// Version rises with each view.
func (d Directory) Version() uint64 { return d.server.Hosts().version }

func (h *Hosts) addressesOf(network spec.Name, name string) (found []netip.Addr) {
	n := h.gateway.Network(network)
	mac, known := h.ownerOfName(network, name)
	if n == nil || !known {
		return nil
	}
	for _, family := range n.Families() {
		if addr := h.locate(lease.Host{Scope: scopeOf(n, family), MAC: mac}); addr.IsValid() {
			found = append(found, addr)
		}
	}
	return found
}

// nameAt names the host that holds addr or, if none does, the one that it is reserved for.
func (h *Hosts) nameAt(network spec.Name, addr netip.Addr) string {
	if h.gateway.Network(network) == nil {
		return ""
	}
	if l, ok := h.leases.LeaseAt(addr); ok && l.Network == network {
		if r := h.reservationOf(l.Host); r != nil {
			return string(r.Name.Key())
		}
		return h.hostnameOf(l)
	}
	if r := h.gateway.ReservationAt(addr); r != nil && r.Network.Name.Key() == network {
		return string(r.Name.Key())
	}
	return ""
}

// ownerOfName returns the host that a name belongs to. A reservation's name comes before one that a host gave itself.
func (h *Hosts) ownerOfName(network spec.Name, name string) (spec.MAC, bool) {
	if r := h.gateway.Reservations().Get(spec.Name(name)); r != nil && r.Network.Name.Key() == network {
		return r.MAC, true
	}
	return h.leases.Named(network, name)
}

// hostnameOf returns the name that a lease's host gave itself, unless that belongs to another.
// If it gave one in each family, the IPv4 one counts.
func (h *Hosts) hostnameOf(l lease.Binding) string {
	name := l.Hostname
	if v4, ok := h.leases.LeaseOf(l.In(spec.IPv4)); ok && v4.Hostname != "" {
		name = v4.Hostname
	}
	if owner, _ := h.ownerOfName(l.Network, name); owner != l.MAC {
		return ""
	}
	return name
}
