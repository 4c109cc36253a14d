package dhcpd

import (
	"net/netip"

	"github.com/gwagent/gwagent/dhcpd/lease"
	"github.com/gwagent/gwagent/internal/spec"
)

// config is a gateway and its pins, indexed. It does not change.
type config struct {
	gateway  *spec.Gateway
	pins     Pins
	networks map[spec.Name]*network // by key

	withheld withheld // only Configure uses it, and hands it on to the next config
}

type network struct {
	*spec.Network
	byMAC  map[spec.MAC]*spec.Reservation
	byName map[spec.Name]*spec.Reservation // by key
	byAddr map[netip.Addr]*spec.Reservation
}

// next returns the config of a new gateway, and whether its plans may differ.
func (c *config) next(g *spec.Gateway, pins Pins) (_ *config, replan bool) {
	if !g.SameButForForwards(c.gateway) {
		return newConfig(g, pins), true
	}
	s := spec.SpliceOf(c.gateway.Forwards, g.Forwards)
	added := c.withheld.count(g.Forwards[s.Start:s.NextEnd], +1)
	removed := c.withheld.count(c.gateway.Forwards[s.Start:s.OldEnd], -1)
	return &config{g, pins, c.networks, c.withheld}, added || removed
}

func newConfig(g *spec.Gateway, pins Pins) *config {
	c := &config{gateway: g, pins: pins, networks: map[spec.Name]*network{}, withheld: withheldBy(g)}
	for _, n := range g.Networks {
		c.networks[n.Name.Key()] = &network{
			Network: n,
			byMAC:   map[spec.MAC]*spec.Reservation{},
			byName:  map[spec.Name]*spec.Reservation{},
			byAddr:  map[netip.Addr]*spec.Reservation{},
		}
	}
	for _, r := range g.Reservations {
		n := c.networks[r.Network.Name.Key()]
		n.byMAC[r.MAC], n.byName[r.Name.Key()] = r, r
		for _, family := range r.Network.Families() {
			n.byAddr[c.pins.Address(r, family)] = r
		}
	}
	return c
}

func scopeOf(n *spec.Network, family spec.Family) lease.Scope {
	return lease.Scope{Network: n.Name.Key(), Family: family}
}

func hostOf(r *spec.Reservation, family spec.Family) lease.Host {
	return lease.Host{Scope: scopeOf(r.Network, family), MAC: r.MAC}
}

func (c *config) reservationOf(host lease.Host) *spec.Reservation {
	if n := c.networks[host.Network]; n != nil {
		return n.byMAC[host.MAC]
	}
	return nil
}

// plans tells the book what the config means for it.
func (c *config) plans() []lease.Plan {
	var plans []lease.Plan
	for _, n := range c.networks {
		for _, family := range n.Families() {
			plan := planOf(n.Network, family)
			plan.Reserved, plan.Withheld = make(map[spec.MAC]netip.Addr, len(n.byMAC)), map[netip.Addr]bool{}
			for mac, r := range n.byMAC {
				plan.Reserved[mac] = c.pins.Address(r, family)
			}
			for addr := range c.withheld {
				if plan.Hosts.Contains(addr) {
					plan.Withheld[addr] = true
				}
			}
			plans = append(plans, plan)
		}
	}
	return plans
}

func planOf(n *spec.Network, family spec.Family) lease.Plan {
	own := n.Addressing(family)
	return lease.Plan{
		Scope: scopeOf(n, family), Hosts: own.Hosts, Gateway: own.Gateway, Pool: own.Pool, Timers: n.DHCP.Timers,
		Enabled: n.DHCP.Enabled, Dynamic: n.DHCP.Dynamic, Probe: n.DHCP.Probe,
	}
}

// withheld counts the references to each machine that the spec names by address.
type withheld map[netip.Addr]int

func withheldBy(g *spec.Gateway) withheld {
	w := withheld{}
	w.count(g.Forwards, +1)
	for _, s := range g.StaticNATs {
		if s.Target.Reservation == nil {
			w[s.Target.IP]++
		}
	}
	for _, n := range g.Networks {
		for _, route := range n.DHCP.Routes {
			w[route.Via]++
		}
	}
	return w
}

// count reports whether an address came or went.
func (w withheld) count(forwards []*spec.Forward, n int) (changed bool) {
	for _, f := range forwards {
		if f.Target.Reservation != nil {
			continue
		}
		before := w[f.Target.IP]
		if w[f.Target.IP] = before + n; before+n == 0 {
			delete(w, f.Target.IP)
		}
		changed = changed || before == 0 || before+n == 0
	}
	return changed
}
