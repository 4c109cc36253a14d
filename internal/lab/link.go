package lab

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// SetUp brings a link up.
func (n *Namespace) SetUp(link string) error {
	return n.onLink(link, "bring up", n.Netlink.LinkSetUp)
}

// DeleteLink unplugs a link.
func (n *Namespace) DeleteLink(link string) error {
	return n.onLink(link, "delete", n.Netlink.LinkDel)
}

// AddAddress gives a link an address, which it can use at once.
func (n *Namespace) AddAddress(link string, address netip.Prefix) error {
	return n.onLink(link, "add "+address.String()+" to", func(l netlink.Link) error {
		a := &netlink.Addr{IPNet: netipx.PrefixIPNet(address)}
		if address.Addr().Is6() {
			a.Flags = unix.IFA_F_NODAD
		}
		return n.Netlink.AddrAdd(l, a)
	})
}

// deleteAddress takes an address from a link, and with it the routes that need it.
func (n *Namespace) deleteAddress(link string, address netip.Prefix) error {
	return n.onLink(link, "delete "+address.String()+" from", func(l netlink.Link) error {
		return n.Netlink.AddrDel(l, &netlink.Addr{IPNet: netipx.PrefixIPNet(address)})
	})
}

// SetDefaultRoute adds or replaces the default route.
func (n *Namespace) SetDefaultRoute(via netip.Addr) error {
	if err := n.Netlink.RouteReplace(&netlink.Route{Gw: net.IP(via.AsSlice())}); err != nil {
		return fmt.Errorf("route via %s: %w", via, err)
	}
	return nil
}

func (n *Namespace) onLink(name, verb string, f func(netlink.Link) error) error {
	link, err := n.Netlink.LinkByName(name)
	if err == nil {
		err = f(link)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, name, err)
	}
	return nil
}
