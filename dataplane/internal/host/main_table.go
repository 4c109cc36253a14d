package host

import (
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

// This file reads routes for the plan, which has to know what they are. routes.go only says where a packet goes.

func (h *Host) readMainTable() (routes []plan.Route, err error) {
	dumped, err := wholeDump(func() ([]netlink.Route, error) { return h.rtnl.RouteList(nil, netlink.FAMILY_ALL) })
	for _, entry := range dumped {
		for _, r := range nextHopsOf(entry) {
			if r.Destination.Bits() == 0 && r.Destination.Addr().Is4() && r.Link != 0 && !r.Source.IsValid() {
				r.Source = h.sourceToward(r)
			}
			routes = append(routes, r)
		}
	}
	return routes, err
}

// sourceToward asks which address the kernel picks for a route that names none: it goes by the router's.
func (h *Host) sourceToward(r plan.Route) netip.Addr {
	toward := r.Via
	if !toward.Is4() {
		toward = limitedBroadcast // which is on every link
	}
	found, err := h.rtnl.RouteGetWithOptions(toward.AsSlice(), &netlink.RouteGetOptions{OifIndex: int(r.Link)})
	if err != nil || len(found) == 0 {
		return netip.Addr{}
	}
	return addrOf(found[0].Src)
}

// nextHopsOf returns a route for each of the entry's next hops that is in use.
func nextHopsOf(entry netlink.Route) (routes []plan.Route) {
	destination, ok := destinationOf(entry)
	if !ok || routeOf(entry).local || hidesNextHop(entry) {
		return nil
	}
	hops := entry.MultiPath
	if len(hops) == 0 {
		hops = []*netlink.NexthopInfo{{LinkIndex: int(routeOf(entry).link), Gw: entry.Gw, Via: entry.Via, Flags: entry.Flags}}
	}
	for _, hop := range hops {
		if hop.Flags&unix.RTNH_F_DEAD != 0 {
			continue
		}
		r := plan.Route{
			Destination: destination, Link: ruleset.Link(hop.LinkIndex), Via: addrOf(hop.Gw), Source: addrOf(entry.Src), Metric: entry.Priority,
			OnLink: hop.Flags&unix.RTNH_F_ONLINK != 0, FromAddress: entry.Protocol == unix.RTPROT_KERNEL, Ours: entry.Protocol == routeProtocol,
		}
		if otherFamily, ok := hop.Via.(*netlink.Via); ok {
			r.Via = addrOf(otherFamily.Addr)
		}
		routes = append(routes, r)
	}
	return routes
}

// hidesNextHop is true of a route that names only a next hop object, as it does with nexthop_compat_mode off.
func hidesNextHop(entry netlink.Route) bool {
	return entry.Type == unix.RTN_UNICAST && entry.LinkIndex == 0 && len(entry.MultiPath) == 0
}

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// HasRoutingRules reports whether the operator routes by more than the destination.
func (h *Host) HasRoutingRules() bool { return h.hasRules }

// Lookup implements plan.Lookup.
func (h *Host) Lookup(in ruleset.Link, source, destination netip.Addr) []plan.Route {
	q := query{destination: destination}
	// The kernel follows an arriving packet only once the link forwards, so it is asked to only if that can matter.
	if h.hasRules {
		q = newQuery(in, source, destination)
	}
	options := q.options()
	options.FIBMatch = true
	found, err := h.rtnl.RouteGetWithOptions(destination.AsSlice(), options)
	if err != nil || len(found) == 0 {
		return nil
	}
	entry := found[0]
	if hidesNextHop(entry) {
		resolved, err := h.rtnl.RouteGetWithOptions(destination.AsSlice(), q.options())
		if err != nil || len(resolved) == 0 {
			return nil
		}
		entry.LinkIndex = resolved[0].LinkIndex
		entry.Gw = resolved[0].Gw
	}
	return nextHopsOf(entry)
}
