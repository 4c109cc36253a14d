package dataplane

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/ruleset"
)

// routes is a copy of the local and main routing tables: asking the kernel
// about each of 200,000 flows would take seconds.
type routes struct {
	byPrefix map[netip.Prefix]route
	lengths  map[int][]int // of the prefixes, longest first, by the length of an address
	fallback ruleset.Link  // for an address that has no route

	// Only the kernel can follow routing rules, so if there are any it is asked, once for each address.
	kernel *netlink.Handle
	asked  map[netip.Addr]route
}

const maxAsked = 1 << 16

// stockRules are the tables that the kernel's own rules look up, by priority.
var stockRules = map[int]int{0: unix.RT_TABLE_LOCAL, 32766: unix.RT_TABLE_MAIN, 32767: unix.RT_TABLE_DEFAULT}

type route struct {
	link  ruleset.Link
	local bool
}

func readRoutes(rtnl *netlink.Handle) (*routes, error) {
	all, err := wholeDump(func() ([]netlink.Route, error) {
		return rtnl.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	// Of the routes to one prefix, the one that the kernel prefers comes last.
	slices.SortStableFunc(all, func(a, b netlink.Route) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(b.Priority, a.Priority))
	})

	r := &routes{byPrefix: map[netip.Prefix]route{}, lengths: map[int][]int{}}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		rules, _ := rtnl.RuleList(family) // a kernel without rules has none
		if slices.ContainsFunc(rules, func(rule netlink.Rule) bool { return stockRules[max(0, rule.Priority)] != rule.Table }) {
			r.kernel, r.asked = rtnl, map[netip.Addr]route{}
		}
	}
	for _, entry := range all {
		if entry.Dst == nil || entry.Table != unix.RT_TABLE_MAIN && entry.Table != unix.RT_TABLE_LOCAL {
			continue
		}
		prefix, ok := netipx.FromStdIPNet(entry.Dst)
		if !ok {
			continue
		}
		if len(entry.MultiPath) > 0 {
			entry.LinkIndex = entry.MultiPath[0].LinkIndex
		}
		r.byPrefix[prefix] = route{ruleset.Link(entry.LinkIndex), entry.Table == unix.RT_TABLE_LOCAL}
		if size := prefix.Addr().BitLen(); !slices.Contains(r.lengths[size], prefix.Bits()) {
			r.lengths[size] = append(r.lengths[size], prefix.Bits())
		}
	}
	for _, lengths := range r.lengths {
		slices.SortFunc(lengths, func(a, b int) int { return b - a })
	}
	return r, nil
}

var limitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// Route implements ruleset.Routes.
func (r *routes) Route(addr netip.Addr) (link ruleset.Link, local bool) {
	if addr.IsMulticast() || addr.IsUnspecified() || addr == limitedBroadcast || addr.Is6() && addr.IsLinkLocalUnicast() {
		return 0, true
	}
	if r.kernel != nil {
		found := r.ask(addr)
		return found.link, found.local
	}
	for _, bits := range r.lengths[addr.BitLen()] {
		if found, ok := r.byPrefix[netip.PrefixFrom(addr, bits).Masked()]; ok {
			return found.link, found.local
		}
	}
	return r.fallback, false
}

func (r *routes) ask(addr netip.Addr) route {
	found, known := r.asked[addr]
	if known {
		return found
	}
	found.link = r.fallback
	if answer, err := r.kernel.RouteGet(addr.AsSlice()); err == nil && len(answer) > 0 {
		found = route{ruleset.Link(answer[0].LinkIndex), answer[0].Type != unix.RTN_UNICAST}
	}
	if len(r.asked) == maxAsked {
		clear(r.asked)
	}
	r.asked[addr] = found
	return found
}
