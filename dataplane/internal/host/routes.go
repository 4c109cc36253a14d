package host

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

// maxAsked bounds the memory of the kernel's answers.
const maxAsked = 1 << 16

// stockRules are the tables that the kernel's own routing rules look up, by priority.
var stockRules = map[int]int{0: unix.RT_TABLE_LOCAL, 32766: unix.RT_TABLE_MAIN, 32767: unix.RT_TABLE_DEFAULT}

var limitedBroadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// Routes is a copy of the local and main routing tables: asking the kernel
// about each of 200,000 flows would take seconds.
type Routes struct {
	// Fallback is the link for an address that has no route.
	Fallback ruleset.Link

	all   []netlink.Route
	rules []netlink.Rule // the operator's

	byPrefix map[netip.Prefix]route
	lengths  map[int][]int // of the prefixes, longest first, by the length of an address

	// Only the kernel can follow routing rules, or pick one of several paths. If there are any it is asked, once for each query.
	kernel *netlink.Handle
	asked  map[query]route
	mark   uint32 // of the arriving packets that it is asked about
}

// route is the answer to a query. Its zero value is no route.
type route struct {
	link  ruleset.Link
	via   netip.Addr
	local bool
}

// query asks for the route of a packet. Without a link and a source, it is the gateway's own.
type query struct {
	in                  ruleset.Link
	source, destination netip.Addr
}

func newQuery(in ruleset.Link, source, destination netip.Addr) query {
	if in == 0 {
		return query{destination: destination}
	}
	return query{in, source, destination}
}

func (q query) options() *netlink.RouteGetOptions {
	return &netlink.RouteGetOptions{IifIndex: int(q.in), SrcAddr: q.source.AsSlice()}
}

// Routes reads the routing tables.
func (h *Host) Routes() (*Routes, error) { return ReadRoutes(h.rtnl) }

// ReadRoutes reads the routing tables over rtnl, which must stay open while the result is used.
func ReadRoutes(rtnl *netlink.Handle) (*Routes, error) {
	all, err := wholeDump(func() ([]netlink.Route, error) {
		return rtnl.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	// Of the routes to one prefix, the one that the kernel prefers comes first.
	slices.SortStableFunc(all, func(a, b netlink.Route) int {
		return cmp.Or(cmp.Compare(b.Table, a.Table), cmp.Compare(a.Priority, b.Priority))
	})

	r := &Routes{all: all, rules: customRules(rtnl), byPrefix: map[netip.Prefix]route{}, lengths: map[int][]int{}}
	for _, entry := range all {
		r.add(entry)
	}
	for _, lengths := range r.lengths {
		slices.Sort(lengths)
		slices.Reverse(lengths)
	}
	if len(r.rules) > 0 || slices.ContainsFunc(all, needsKernel) {
		r.kernel = rtnl
		r.asked = map[query]route{}
	}
	return r, nil
}

func needsKernel(entry netlink.Route) bool {
	return len(entry.MultiPath) > 0 || entry.Table == unix.RT_TABLE_DEFAULT || hidesNextHop(entry)
}

func (r *Routes) add(entry netlink.Route) {
	inStockTable := entry.Table == unix.RT_TABLE_MAIN || entry.Table == unix.RT_TABLE_LOCAL
	prefix, ok := destinationOf(entry)
	if !ok || !inStockTable || entry.Flags&unix.RTNH_F_DEAD != 0 {
		return
	}
	if _, outranked := r.byPrefix[prefix]; outranked {
		return
	}
	r.byPrefix[prefix] = routeOf(entry)
	if size := prefix.Addr().BitLen(); !slices.Contains(r.lengths[size], prefix.Bits()) {
		r.lengths[size] = append(r.lengths[size], prefix.Bits())
	}
}

// destinationOf fails for a route that is not IP, or that only packets with one type of service take.
func destinationOf(entry netlink.Route) (prefix netip.Prefix, ok bool) {
	isIP := entry.Family == netlink.FAMILY_V4 || entry.Family == netlink.FAMILY_V6
	if !isIP || entry.Dst == nil || entry.Tos != 0 {
		return prefix, false
	}
	return netipx.FromStdIPNet(entry.Dst)
}

func routeOf(entry netlink.Route) route {
	switch entry.Type {
	case unix.RTN_UNICAST:
		return route{link: ruleset.Link(entry.LinkIndex), via: addrOf(entry.Gw)}
	case unix.RTN_BLACKHOLE, unix.RTN_UNREACHABLE, unix.RTN_PROHIBIT, unix.RTN_THROW:
		return route{} // in IPv6 these name the loopback link
	default:
		return route{link: ruleset.Link(entry.LinkIndex), local: true}
	}
}

// customRules returns the routing rules that the kernel did not start with.
func customRules(rtnl *netlink.Handle) (custom []netlink.Rule) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		rules, _ := rtnl.RuleList(family) // a kernel without rules has none
		for _, rule := range rules {
			if table, stock := stockRules[max(0, rule.Priority)]; !stock || table != rule.Table {
				custom = append(custom, rule)
			}
		}
	}
	return custom
}

// Equal reports whether two readings have the same routes and rules.
func (r *Routes) Equal(other *Routes) bool {
	return slices.EqualFunc(r.all, other.all, netlink.Route.Equal) && reflect.DeepEqual(r.rules, other.rules)
}

// ForEachMark returns the routes as they are for packets with each mark that a routing rule names.
func (r *Routes) ForEachMark() (all []ruleset.Routes) {
	seen := map[uint32]bool{0: true}
	for _, rule := range r.rules {
		if seen[rule.Mark] {
			continue
		}
		seen[rule.Mark] = true
		marked := *r
		marked.mark = rule.Mark
		marked.asked = map[query]route{}
		all = append(all, &marked)
	}
	return all
}

// Route implements ruleset.Routes.
func (r *Routes) Route(addr netip.Addr) (link ruleset.Link, local bool) {
	return r.Forward(0, netip.Addr{}, addr)
}

// Forward implements ruleset.Routes.
func (r *Routes) Forward(in ruleset.Link, source, destination netip.Addr) (link ruleset.Link, local bool) {
	if destination.IsMulticast() || destination.IsUnspecified() || destination == limitedBroadcast ||
		destination.Is6() && destination.IsLinkLocalUnicast() {
		return 0, true
	}
	found := r.answer(newQuery(in, source, destination))
	return cmp.Or(found.link, r.Fallback), found.local
}

// IsOwn reports whether the gateway has addr, on any link.
func (r *Routes) IsOwn(addr netip.Addr) bool {
	return !addr.IsMulticast() && r.longestMatch(addr).local
}

// NextHop returns the neighbour that a forwarded packet is handed to: a router, or its destination.
func (r *Routes) NextHop(in ruleset.Link, source, destination netip.Addr) netip.Addr {
	return cmp.Or(r.answer(newQuery(in, source, destination)).via, destination)
}

func (r *Routes) answer(q query) route {
	if r.kernel != nil {
		return r.ask(q)
	}
	return r.longestMatch(q.destination)
}

func (r *Routes) longestMatch(addr netip.Addr) route {
	for _, bits := range r.lengths[addr.BitLen()] {
		if found, ok := r.byPrefix[netip.PrefixFrom(addr, bits).Masked()]; ok {
			return found
		}
	}
	return route{}
}

func (r *Routes) ask(q query) route {
	if known, ok := r.asked[q]; ok {
		return known
	}
	var found route
	options := q.options()
	if q.in != 0 {
		options.Mark = r.mark
	}
	answer, err := r.kernel.RouteGetWithOptions(q.destination.AsSlice(), options)
	if err == nil && len(answer) > 0 {
		found = routeOf(answer[0])
	}
	if len(r.asked) == maxAsked {
		clear(r.asked)
	}
	r.asked[q] = found
	return found
}
