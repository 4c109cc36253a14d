package ruleset

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/gwagent/gwagent/internal/sorted"
	"github.com/gwagent/gwagent/internal/spec"
)

// The reservations that a rule names are a set of addresses for each family, so a host
// that moves changes an element, and no rule. Lists that name the same hosts share their sets.

type groupID [10]byte

// hostGroup is one such list.
type hostGroup struct {
	id      groupID
	members []spec.Name // keys
	hasIPv6 bool
}

func groupOf(hosts []*spec.Reservation) *hostGroup {
	g := &hostGroup{}
	for _, r := range hosts {
		g.members = append(g.members, r.Name.Key())
		g.hasIPv6 = g.hasIPv6 || r.Network.IPv6 != nil
	}
	digest := sha256.Sum256(fmt.Append(nil, g.members))
	copy(g.id[:], digest[:])
	return g
}

// groupsIn returns those of a rule's views, which may be nil.
func groupsIn(views []*spec.Rule) (groups []*hostGroup) {
	for _, view := range views {
		if view == nil {
			continue
		}
		for _, hosts := range [][]*spec.Reservation{view.Sources.Hosts, view.Destinations.Hosts} {
			if hosts != nil {
				groups = append(groups, groupOf(hosts))
			}
		}
	}
	return groups
}

func (g *hostGroup) has(f *family) bool { return g.members != nil && (f == ipv4 || g.hasIPv6) }

func (g *hostGroup) setName(f *family) string {
	if len(g.members) == 1 {
		return fmt.Sprintf("host%d_%s", f.version, g.members[0])
	}
	return fmt.Sprintf("hosts%d_%x", f.version, g.id)
}

func (g *hostGroup) definitions() (sets []*Set) {
	for _, f := range bothFamilies {
		if g.has(f) {
			sets = append(sets, &Set{Set: nftables.Set{Name: g.setName(f), KeyType: f.saddr.kind}})
		}
	}
	return sets
}

func (f *firewall) indexGroups() {
	f.groups = map[groupID]*hostGroup{}
	f.groupsOf = map[spec.Name][]*hostGroup{}
	for _, r := range f.rules {
		for _, g := range r.groups {
			if f.groups[g.id] != nil {
				continue
			}
			f.groups[g.id] = g
			for _, member := range g.members {
				f.groupsOf[member] = append(f.groupsOf[member], g)
			}
		}
	}
}

// namedHosts is where the hosts that rules name are. No two stand for the same address.
type namedHosts struct {
	addresses sorted.Map[spec.Name, []netip.Addr]
	owners    sorted.Map[netip.Addr, spec.Name]
}

func (h namedHosts) fork() namedHosts { return namedHosts{h.addresses.Fork(), h.owners.Fork()} }

func (h *namedHosts) set(host spec.Name, addresses []netip.Addr) {
	for _, addr := range h.addresses.Get(host) {
		if h.owners.Get(addr) == host { // another may have taken it over already
			h.owners.Delete(addr)
		}
	}
	h.addresses.Delete(host)
	if len(addresses) > 0 {
		h.addresses.Set(host, addresses)
	}
	for _, addr := range addresses {
		h.owners.Set(addr, host)
	}
}

// NamedHosts yields the keys of the reservations that the rules name.
func (p *Policy) NamedHosts() iter.Seq[spec.Name] { return maps.Keys(p.firewall.groupsOf) }

// NamesHost reports whether a rule names the reservation with this key.
func (p *Policy) NamesHost(key spec.Name) bool { return p.firewall.groupsOf[key] != nil }

// AddressesOf returns what such a reservation stands for. The caller must not change the slice.
func (p *Policy) AddressesOf(key spec.Name) []netip.Addr { return p.hosts.addresses.Get(key) }

// SetHost takes the addresses that a reservation stands for.
func (c *Change) SetHost(key spec.Name, addresses []netip.Addr) {
	if !slices.Equal(c.After.AddressesOf(key), addresses) {
		c.After.hosts.set(key, addresses)
		c.movedHosts = append(c.movedHosts, key)
	}
}

// addHostElements adds the elements of the groups that come or go, and of the hosts that move.
func (c *Change) addHostElements(before, after Contents) {
	for _, side := range []struct {
		contents   Contents
		own, other *Policy
	}{{before, c.Before, c.After}, {after, c.After, c.Before}} {
		for _, host := range c.movedHosts {
			for _, group := range side.own.firewall.groupsOf[host] {
				side.contents.addHost(side.own, group, host)
			}
		}
		if side.own.firewall == side.other.firewall {
			continue
		}
		for id, group := range side.own.firewall.groups {
			if side.other.firewall.groups[id] == nil {
				side.contents.addGroup(side.own, group)
			}
		}
	}
}

func (c Contents) addGroup(p *Policy, group *hostGroup) {
	for _, host := range group.members {
		c.addHost(p, group, host)
	}
}

func (c Contents) addHost(p *Policy, group *hostGroup, host spec.Name) {
	for _, addr := range p.AddressesOf(host) {
		c.add(group.setName(familyOf(addr)), Key(addr.AsSlice()), "")
	}
}
