package pair

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
)

// pathInterval is how often the machine's addresses are looked at again. At boot they may come after the agent.
const pathInterval = 2 * time.Second

// path is one way between the two machines.
type path struct {
	Own, Peer netip.Addr
	Link      string
	isDirect  bool // the two are in one subnet
}

// findPaths returns a path to each of the peer's addresses that the machine has a source address for.
func findPaths(peers []netip.Addr) (paths []path, err error) {
	addresses, _ := netlink.AddrList(nil, netlink.FAMILY_ALL) // without them, the routes tell
	for _, peer := range peers {
		if p, found := pathTo(peer, addresses); found {
			paths = append(paths, p)
		}
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("the machine has no route to %s", peers[0])
	}
	return paths, nil
}

// pathTo prefers an address in the peer's subnet. While its link is down, the route would be the default one.
func pathTo(peer netip.Addr, addresses []netlink.Addr) (path, bool) {
	var routed path
	if routes, err := netlink.RouteGet(peer.AsSlice()); err == nil && len(routes) > 0 {
		own, _ := netipx.FromStdIP(routes[0].Src)
		routed = path{Own: own, Peer: peer, Link: nameOfLink(routes[0].LinkIndex)}
	}
	var direct []path
	for _, a := range addresses {
		if prefix, ok := netipx.FromStdIPNet(a.IPNet); ok && prefix.Contains(peer) {
			direct = append(direct, path{prefix.Addr(), peer, nameOfLink(a.LinkIndex), true})
		}
	}
	if len(direct) == 0 {
		return routed, routed.Own.IsValid()
	}
	return direct[max(0, slices.IndexFunc(direct, func(p path) bool { return p.Own == routed.Own }))], true
}

// watchPaths calls changed once the machine has a path that it lacked, or a direct one in place of another; or once a link has gone.
func watchPaths(ctx context.Context, peers []netip.Addr, inUse []path, changed func()) {
	for pause(ctx, pathInterval) {
		now, _ := findPaths(peers)
		isBetter := func(p path) bool {
			i := slices.IndexFunc(inUse, func(old path) bool { return old.Peer == p.Peer })
			return i < 0 || p.isDirect && p != inUse[i]
		}
		hasLostItsLink := func(p path) bool {
			_, err := netlink.LinkByName(p.Link)
			return errors.As(err, new(netlink.LinkNotFoundError))
		}
		if slices.ContainsFunc(now, isBetter) || slices.ContainsFunc(inUse, hasLostItsLink) {
			changed()
			return
		}
	}
}

// nameOfLink is empty for a link that has just gone.
func nameOfLink(index int) string {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return ""
	}
	return link.Attrs().Name
}
