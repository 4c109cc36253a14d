package ruleset

import (
	"net/netip"
	"reflect"
	"slices"
	"sync"

	"github.com/gwagent/gwagent/internal/spec"
)

// Change is the step from one policy to the next. The plan builds it, and the
// table, the live flows and the review of the rules each follow it.
type Change struct {
	Before, After *Policy
	// A translation that is replaced is in both, even if it comes back the same.
	Gone, Come Translations

	frameChanged bool
	changedExits []netip.Addr // those that come, go or have other free ports
	movedHosts   []spec.Name  // that rules name
}

// Translations are forwards and static NATs.
type Translations struct {
	Forwards   []*Forward
	StaticNATs []*StaticNAT
}

func (t Translations) len() int { return len(t.Forwards) + len(t.StaticNATs) }

// Empty returns the policy that a first change starts from.
func Empty() *Policy {
	p := &Policy{firewall: newFirewall(spec.Blank(), &firewall{})}
	p.setFrame(Frame{})
	return p
}

func (p *Policy) setFrame(frame Frame) {
	p.Frame = frame
	p.frameLayout = sync.OnceValue(func() *Layout { return compileFrame(&frame) })
}

// Unchanged returns the change from p to itself.
func (p *Policy) Unchanged() *Change { return &Change{Before: p, After: p} }

// Edit starts a change. Its other methods edit After, until Finish.
func (p *Policy) Edit() *Change {
	next := *p
	next.forwards = p.forwards.Fork()
	next.sourceShapes = p.sourceShapes.Fork()
	next.staticByPublic = p.staticByPublic.Fork()
	next.staticByPrivate = p.staticByPrivate.Fork()
	next.exits = p.exits.Fork()
	next.hosts = p.hosts.fork()
	return &Change{Before: p, After: &next}
}

// AddForward installs a forward, whose ports must be free.
func (c *Change) AddForward(f *Forward) {
	for _, protocol := range f.Protocols {
		c.After.forwards.Set(f.lastPort(protocol), f)
	}
	c.After.countSourceShapes(f, +1)
	c.Come.Forwards = append(c.Come.Forwards, f)
}

// RemoveForward removes one of Before's forwards.
func (c *Change) RemoveForward(f *Forward) {
	for _, protocol := range f.Protocols {
		c.After.forwards.Delete(f.lastPort(protocol))
	}
	c.After.countSourceShapes(f, -1)
	c.Gone.Forwards = append(c.Gone.Forwards, f)
}

func (f *Forward) lastPort(protocol spec.Protocol) spec.PublicPort {
	return spec.PublicPort{Addr: f.Public, Protocol: protocol, Port: f.PublicPorts.Last}
}

// AddStaticNAT installs a static NAT, whose two addresses must be free.
func (c *Change) AddStaticNAT(s *StaticNAT) {
	c.After.staticByPublic.Set(s.PublicIP, s)
	if s.To.IsValid() {
		c.After.staticByPrivate.Set(s.To, s)
	}
	c.Come.StaticNATs = append(c.Come.StaticNATs, s)
}

// RemoveStaticNAT removes one of Before's static NATs.
func (c *Change) RemoveStaticNAT(s *StaticNAT) {
	c.After.staticByPublic.Delete(s.PublicIP)
	c.After.staticByPrivate.Delete(s.To)
	c.Gone.StaticNATs = append(c.Gone.StaticNATs, s)
}

// RemoveAll removes every forward and static NAT. It must be the first edit.
func (c *Change) RemoveAll() {
	c.Gone = c.Before.translations()
	c.After = &Policy{Frame: c.Before.Frame, frameLayout: c.Before.frameLayout, firewall: c.Before.firewall, hosts: c.After.hosts, exits: c.After.exits}
}

// SetListeners takes the ports that the gateway's own sockets have on pool addresses.
func (c *Change) SetListeners(ports []spec.PublicPort) {
	c.After.listeners = slices.Compact(slices.SortedFunc(slices.Values(ports), spec.PublicPort.Compare))
}

func (c *Change) listenersChanged() bool { return !slices.Equal(c.Before.listeners, c.After.listeners) }

// NewListeners returns the ports that a socket of the gateway has only after the change.
func (c *Change) NewListeners() []spec.PublicPort {
	return slices.DeleteFunc(slices.Clone(c.After.listeners), c.Before.hasListener)
}

// SetFirewall takes the gateway's rules and defaults. The hosts that they name need SetHost.
func (c *Change) SetFirewall(g *spec.Gateway) {
	c.After.firewall = newFirewall(g, c.Before.firewall)
	for host := range c.Before.NamedHosts() {
		if !c.After.NamesHost(host) {
			c.SetHost(host, nil)
		}
	}
}

// HasNewFirewall reports whether SetFirewall has been called.
func (c *Change) HasNewFirewall() bool { return c.Before.firewall != c.After.firewall }

// Finish gives After its frame. If nothing has changed, After is then Before itself.
func (c *Change) Finish(frame Frame) {
	frame.hasStaticNATs = c.After.staticByPublic.Len() > 0
	frame.filtersLocal = c.After.firewall.filtersLocal()
	frame.namesTargets = c.After.firewall.namesTargets()
	c.frameChanged = !frame.equal(c.Before.Frame)
	if c.frameChanged {
		c.After.setFrame(frame)
	}
	c.updateExits()
	if c.OnlyForwards() && c.Gone.len()+c.Come.len() == 0 && !c.listenersChanged() {
		c.After = c.Before
	}
}

// equal uses reflection so that no field can be forgotten. The networks are
// compared by pointer first, which keeps it from descending into their specs.
func (f Frame) equal(other Frame) bool {
	sameSpec := func(a, b Network) bool { return a.Network == b.Network }
	return slices.EqualFunc(f.Networks, other.Networks, sameSpec) && reflect.DeepEqual(f, other)
}

// OnlyForwards reports whether the change concerns no flows but those on the ports of NewListeners, and of the forwards in Gone and Come.
func (c *Change) OnlyForwards() bool {
	return !c.frameChanged && !c.HasNewFirewall() && len(c.Gone.StaticNATs)+len(c.Come.StaticNATs)+len(c.movedHosts) == 0
}

// SameLayout reports whether the change leaves the table's chains and sets as they are, but for their elements.
func (c *Change) SameLayout() bool {
	return !c.frameChanged && !c.HasNewFirewall() && len(c.changedExits) == 0 &&
		slices.Equal(c.Before.shapes(), c.After.shapes())
}

// Elements returns the parts of Before's and After's elements that may differ.
func (c *Change) Elements() (before, after Contents) {
	before = c.Before.elementsOf(c.Gone)
	after = c.After.elementsOf(c.Come)
	c.addHostElements(before, after)
	// An exit that comes or goes takes along the elements of translations that stay.
	for _, public := range c.changedExits {
		switch {
		case c.Before.exits.Get(public) == nil:
			after.addToExits(c.After, c.After.translationsOn(public))
		case c.After.exits.Get(public) == nil:
			before.addToExits(c.Before, c.Before.translationsOn(public))
		}
	}
	return before, after
}

// StopsDraining reports whether the change ends flows that were left to drain. That shows nowhere in the table.
func (c *Change) StopsDraining() bool {
	return c.frameChanged && slices.ContainsFunc(c.Before.Networks, func(before Network) bool {
		after := c.After.NetworkOn(before.Link)
		if after == nil {
			return false
		}
		for _, addr := range before.Draining {
			if !includes(after.Draining, addr) {
				return true
			}
		}
		return false
	})
}
