package host

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

// ipv6RouteMetric is the metric that the kernel gives the route of an IPv6 address.
const ipv6RouteMetric = 256

// Refused reports whether the kernel refused the address when it was last to be added.
func (h *Host) Refused(a plan.Address) bool { return h.refused[a] }

// AddAddresses adds those that are missing, and records them as the agent's.
func (h *Host) AddAddresses(wanted []plan.Address) error {
	missing := h.machine.Missing(wanted)
	if len(missing) == 0 {
		return nil
	}
	addedBefore := maps.Clone(h.ledger.owned)
	for _, a := range missing {
		h.ledger.own(a)
	}
	h.ledger.save()

	var errs []error
	for _, a := range missing {
		h.progress()
		h.announcer.forget(a)
		link := h.machine.Link(a.Link)
		if err := h.fence.add(a, h.placeOf(a)); err != nil {
			h.ledger.disown(a)
			h.refused[a] = true
			errs = append(errs, fmt.Errorf("add %s to %s: %w", a.Prefix, link.Name, err))
			continue
		}
		delete(h.refused, a)
		if addedBefore[a] {
			h.noteDrift("address %s on %s", a.Prefix, link.Name)
		}
	}

	h.changes.raise() // the kernel sends the event of a new IPv6 address later, from a work queue
	if err := h.Refresh(); err != nil {
		return err
	}
	if absent := h.machine.Missing(wanted); len(absent) > 0 && len(errs) == 0 {
		return fmt.Errorf("%s does not read back from its link", absent[0].Prefix)
	}
	return errors.Join(errs...)
}

// RemoveAddresses removes the addresses that the agent added, but for those to keep.
func (h *Host) RemoveAddresses(keep func(plan.Address) bool) error {
	maps.DeleteFunc(h.refused, func(a plan.Address, _ bool) bool { return !keep(a) })
	var unwanted []plan.Address
	for a := range h.ledger.owned {
		if !keep(a) {
			unwanted = append(unwanted, a)
		}
	}
	if len(unwanted) == 0 {
		return nil
	}

	// The last goes first: removing a subnet's first address makes the kernel promote the next.
	slices.SortFunc(unwanted, compareAddresses)
	var errs []error
	links := map[ruleset.Link]bool{}
	for _, a := range slices.Backward(unwanted) {
		h.progress()
		errs = append(errs, h.removeAddress(a))
		links[a.Link] = true
	}
	// A link's routes go with its last address, and putting those back is no drift.
	maps.DeleteFunc(h.routed, func(r plan.Route, _ bool) bool { return links[r.Link] })
	return errors.Join(errors.Join(errs...), h.Refresh())
}

func (h *Host) removeAddress(a plan.Address) error {
	link := h.machine.Link(a.Link)
	err := h.fence.remove(a, link)
	alreadyGone := !h.machine.Has(a) || errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.ENODEV)
	if err != nil && !alreadyGone {
		return fmt.Errorf("remove %s from %s: %w", a.Prefix, link.Name, err)
	}
	h.ledger.disown(a)
	return nil
}

func (h *Host) placeOf(a plan.Address) heldAddress {
	return heldAddress{link: h.machine.Link(a.Link), isPublic: a.Link == h.sysctls.uplink}
}

// HoldAddresses has the fence take the agent's addresses as they are now.
func (h *Host) HoldAddresses() {
	held := map[plan.Address]heldAddress{}
	for a := range h.ledger.owned {
		if h.machine.Has(a) {
			held[a] = h.placeOf(a)
		}
	}
	h.fence.hold(held)
}

// SetUp brings a link up, if it is down.
func (h *Host) SetUp(link plan.Link) error {
	if link.Up {
		return nil
	}
	if err := h.rtnl.LinkSetUp(handleOf(link)); err != nil {
		return fmt.Errorf("bring %s up: %w", link.Name, err)
	}
	return h.Refresh()
}

// BringUp gives a network's link all that it needs: to be up, its addresses and their routes.
func (h *Host) BringUp(n plan.Network) error {
	link := n.On
	addresses := n.Addresses()
	if err := h.SetUp(link); err != nil {
		return err
	}
	if !link.Up && h.ledger.owned[addresses[0]] {
		h.noteDrift("link %s down", link.Name)
	}

	// The kernel adds the route of a new address, or of a link that gains carrier, in its own time.
	before := h.machine
	if err := h.AddAddresses(addresses); err != nil {
		return err
	}
	for _, a := range n.WithSubnetRoutes() {
		if !link.Carrier || !before.Has(a) {
			continue
		}
		if err := h.restoreRoute(link, a); err != nil {
			return err
		}
	}
	return nil
}

// restoreRoute puts back the route that came with an address, if someone has deleted it.
func (h *Host) restoreRoute(link plan.Link, a plan.Address) error {
	subnet := a.Prefix.Masked()
	found, err := h.rtnl.RouteGet(plan.SomeHost(subnet, a.Prefix.Addr()).AsSlice())
	if err == nil && len(found) > 0 && found[0].LinkIndex == int(link.Index) {
		return nil
	}

	route := &netlink.Route{LinkIndex: int(link.Index), Dst: netipx.PrefixIPNet(subnet), Protocol: unix.RTPROT_KERNEL}
	if subnet.Addr().Is4() {
		route.Scope = netlink.SCOPE_LINK
		route.Src = a.Prefix.Addr().AsSlice()
	} else {
		route.Priority = ipv6RouteMetric
	}
	err = h.rtnl.RouteAdd(route)
	switch {
	case errors.Is(err, unix.EEXIST):
		return nil // it is there, and a narrower route of the operator's has that host
	case err != nil:
		return fmt.Errorf("route %s to %s: %w", subnet, link.Name, err)
	default:
		h.noteDrift("route %s on %s", subnet, link.Name)
		return nil
	}
}

// ForgetNeighbour makes the gateway ask afresh who has an address.
func (h *Host) ForgetNeighbour(link ruleset.Link, addr netip.Addr) error {
	h.progress()
	err := h.rtnl.NeighDel(&netlink.Neigh{LinkIndex: int(link), IP: addr.AsSlice()})
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("forget neighbour %s: %w", addr, err)
	}
	return nil
}
