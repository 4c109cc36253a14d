package dhcpd

import (
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"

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
	settings4 dhcpv4.Options // encoded once
	byMAC     map[spec.MAC]*spec.Reservation
	byName    map[spec.Name]*spec.Reservation // by key
	byAddr    map[netip.Addr]*spec.Reservation
}

// withForwardsOf returns the config of a gateway that differs only in its
// forwards, and the addresses that may have come to be withheld, or ceased to be.
func (c *config) withForwardsOf(g *spec.Gateway) (_ *config, touched []netip.Addr) {
	s := spec.SpliceOf(c.gateway.Forwards, g.Forwards)
	come, gone := g.Forwards[s.Start:s.NextEnd], c.gateway.Forwards[s.Start:s.OldEnd]
	c.withheld.count(come, +1)
	c.withheld.count(gone, -1)
	for _, f := range slices.Concat(come, gone) {
		touched = append(touched, f.Target.IP)
	}
	return &config{g, c.pins, c.networks, c.withheld}, touched
}

func newConfig(g *spec.Gateway, pins Pins) *config {
	c := &config{gateway: g, pins: pins, networks: map[spec.Name]*network{}, withheld: withheldBy(g)}
	for _, n := range g.Networks {
		c.networks[n.Name.Key()] = &network{
			Network: n, settings4: settings4(n),
			byMAC:  map[spec.MAC]*spec.Reservation{},
			byName: map[spec.Name]*spec.Reservation{},
			byAddr: map[netip.Addr]*spec.Reservation{},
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

func (w withheld) count(forwards []*spec.Forward, n int) {
	for _, f := range forwards {
		if w[f.Target.IP] += n; w[f.Target.IP] == 0 || f.Target.Reservation != nil {
			delete(w, f.Target.IP)
		}
	}
}
