package dnsmasq

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
)

// Link is a link of dnsmasq's machine.
type Link struct {
	Name      string
	Addresses []netip.Prefix // each with the length of its subnet
	IsUplink  bool           // the default route leaves by it
}

// LocalLinks reads those of this machine.
func LocalLinks() (all []Link, err error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, fmt.Errorf("list the links: %w", err)
	}
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{}, netlink.RT_FILTER_DST)
	if err != nil {
		return nil, fmt.Errorf("list the default routes: %w", err)
	}
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("list the addresses: %w", err)
	}
	for _, link := range links {
		index := link.Attrs().Index
		l := Link{Name: link.Attrs().Name, IsUplink: len(routes) > 0 && routes[0].LinkIndex == index}
		for _, a := range slices.DeleteFunc(slices.Clone(addresses), func(a netlink.Addr) bool { return a.LinkIndex != index }) {
			prefix, _ := netipx.FromStdIPNet(a.IPNet)
			l.Addresses = append(l.Addresses, prefix)
		}
		all = append(all, l)
	}
	return all, nil
}
