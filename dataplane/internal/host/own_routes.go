package host

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
)

// routeProtocol marks the routes of routed subnets as the agent's, so they need no entry in the ledger. No routing daemon uses it.
const routeProtocol netlink.RouteProtocol = 103

// SetRoutes makes the agent's routes exactly the wanted ones. It returns why the kernel refused any, by its destination.
func (h *Host) SetRoutes(wanted []plan.Route) (refused map[netip.Prefix]error, err error) {
	if err := h.Refresh(); err != nil {
		return nil, err
	}
	refused = map[netip.Prefix]error{}
	changed := false
	stale := h.machine.OwnRoutes()
	for _, r := range wanted {
		present := stale[r.Destination]
		delete(stale, r.Destination)
		if present == r {
			continue
		}
		changed = true
		if err := h.putRoute(r, present); err != nil {
			refused[r.Destination] = fmt.Errorf("add the route \"%s\": %w", h.machine.Describe(r), err)
		} else if h.routed[r] {
			h.noteDrift("route %s", r.Destination)
		}
	}
	for _, r := range stale {
		changed = true
		err = errors.Join(err, h.removeRoute(r))
	}
	if changed {
		err = errors.Join(err, h.Refresh())
	}
	h.readRoutesBack(wanted, refused)
	return refused, err
}

func (h *Host) readRoutesBack(wanted []plan.Route, refused map[netip.Prefix]error) {
	h.routed = map[plan.Route]bool{}
	present := h.machine.OwnRoutes()
	for _, r := range wanted {
		switch {
		case present[r.Destination] == r:
			h.routed[r] = true
		case refused[r.Destination] == nil:
			refused[r.Destination] = fmt.Errorf("the route \"%s\" does not read back", h.machine.Describe(r))
		}
	}
}

// putRoute makes a route the first to its subnet. present is the agent's there now, or zero.
// Where that is the first, it is replaced in one step, so that no packet takes the default route meanwhile.
func (h *Host) putRoute(r, present plan.Route) error {
	h.progress()
	isIPv6 := r.Destination.Addr().Is6()
	if present.Ours && (isIPv6 || !present.Outranked) {
		return h.rtnl.RouteReplace(netlinkRoute(r))
	}
	if isIPv6 { // where nothing comes before a route of the same metric
		err := h.rtnl.RouteAdd(netlinkRoute(r))
		if errors.Is(err, unix.EEXIST) {
			return errors.New("the system has one with the same metric; remove that, or raise its metric")
		}
		return err
	}
	if present.Ours {
		if err := h.removeRoute(present); err != nil {
			return err
		}
	}
	return h.rtnl.RouteAddEcmp(netlinkRoute(r)) // which for IPv4 is `ip route prepend`
}

func (h *Host) removeRoute(r plan.Route) error {
	h.progress()
	if err := h.rtnl.RouteDel(netlinkRoute(r)); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("remove the route \"%s\": %w", h.machine.Describe(r), err)
	}
	return nil
}

func netlinkRoute(r plan.Route) *netlink.Route {
	route := &netlink.Route{Dst: netipx.PrefixIPNet(r.Destination), Protocol: routeProtocol, Priority: r.Metric, Type: unix.RTN_UNREACHABLE}
	if r.Link != 0 {
		route.Type = unix.RTN_UNICAST
		route.LinkIndex = int(r.Link)
		route.Gw = r.Via.AsSlice()
		route.Flags = unix.RTNH_F_ONLINK // the route to the router's own subnet may come only with the link's carrier
	}
	return route
}
