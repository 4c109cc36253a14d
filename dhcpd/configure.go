package dhcpd

import (
	"slices"

	"github.com/gwagent/gwagent/dhcpd/internal/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// network is a network of the spec, ready to answer from.
type network struct {
	*spec.Network
	settings4 options4
}

// Configure puts a write in force, with its pins, and returns once Hosts shows it.
// It must be given every delta, in order, starting from the blank gateway.
//
// It holds up clients for as long as the changed reservations take. Only a change
// to a network's addresses, timers or switches has it look at every lease.
func (s *Server) Configure(delta *spec.Delta) {
	change := changeOf(delta)
	var networks map[spec.Name]*network
	if delta.Touches(spec.KindNetwork) {
		networks = networksOf(delta.New)
		change.Plans = plansOf(delta.New)
	}
	edited := editedReservations(delta)

	s.update(func(now Instant) {
		r := s.responder
		for _, gone := range change.Unreserve {
			r.noteUnreserved(now, gone)
		}
		hosts := r.editHosts()
		hosts.gateway = delta.New
		r.book.Configure(now, change)
		if networks == nil {
			hosts.reroutes.add(edited...)
			return
		}
		hosts.reroutes.addAll()
		r.networks = networks
		r.reviewNotices(delta)
		for host := range r.waiting {
			r.wake(now, host)
		}
	})
}

// changeOf returns what a delta means for the lease book, but for the plans.
func changeOf(delta *spec.Delta) (change lease.Change) {
	for old, next := range spec.EditsOf[*spec.Reservation](delta) {
		before := reservedBy(delta.Old, old)
		after := reservedBy(delta.New, next)
		change.Unreserve = append(change.Unreserve, difference(before, after)...)
		change.Reserve = append(change.Reserve, difference(after, before)...)
	}
	for _, addr := range delta.NamedHostsChanged() {
		if delta.New.NamesHostAt(addr) {
			change.Withhold = append(change.Withhold, addr)
		} else {
			change.Unwithhold = append(change.Unwithhold, addr)
		}
	}
	for old, next := range spec.EditsOf[*spec.Rule](delta) {
		change.Unfollow = append(change.Unfollow, hostsNamedBy(old)...)
		change.Follow = append(change.Follow, hostsNamedBy(next)...)
	}
	return change
}

// hostsNamedBy takes a rule that may be nil.
func hostsNamedBy(rule *spec.Rule) (hosts []lease.Host) {
	if rule == nil {
		return nil
	}
	for _, r := range rule.Hosts() {
		for _, family := range r.Network.Families() {
			hosts = append(hosts, hostOf(r, family))
		}
	}
	return hosts
}

// reservedBy returns the address in each family of one of g's reservations, which may be nil.
func reservedBy(g *spec.Gateway, r *spec.Reservation) (reserved []lease.Reservation) {
	if r == nil {
		return nil
	}
	for _, family := range r.Network.Families() {
		if addr := g.Address(r, family); addr.IsValid() {
			reserved = append(reserved, lease.Reservation{Host: hostOf(r, family), Addr: addr})
		}
	}
	return reserved
}

func difference(these, those []lease.Reservation) []lease.Reservation {
	return slices.DeleteFunc(slices.Clone(these), func(r lease.Reservation) bool { return slices.Contains(those, r) })
}

func editedReservations(delta *spec.Delta) (keys []spec.Name) {
	for _, e := range delta.Edits {
		if meta := e.Info(); meta.Kind == spec.KindReservation {
			keys = append(keys, meta.Name.Key())
		}
	}
	return keys
}

func networksOf(g *spec.Gateway) map[spec.Name]*network {
	networks := map[spec.Name]*network{}
	for _, n := range g.Networks() {
		networks[n.Name.Key()] = &network{Network: n, settings4: encodeOptions4(settings4(n))}
	}
	return networks
}

// plansOf never returns nil, which to the book would mean "no change".
func plansOf(g *spec.Gateway) []lease.Plan {
	plans := []lease.Plan{}
	for _, n := range g.Networks() {
		for _, family := range n.Families() {
			plans = append(plans, planOf(n, family))
		}
	}
	return plans
}

func planOf(n *spec.Network, family spec.Family) lease.Plan {
	own := n.Addressing(family)
	return lease.Plan{
		Scope:   scopeOf(n, family),
		Hosts:   own.Hosts,
		Gateway: own.Gateway,
		Pool:    own.Pool,
		Timers:  n.DHCP.Timers,
		Enabled: n.DHCP.Enabled,
		Dynamic: n.DHCP.Dynamic,
		Probe:   n.DHCP.Probe,
	}
}

func scopeOf(n *spec.Network, family spec.Family) Scope {
	return Scope{Network: n.Name.Key(), Family: family}
}

func hostOf(r *spec.Reservation, family spec.Family) lease.Host {
	return lease.Host{Scope: scopeOf(r.Network, family), MAC: r.MAC}
}
