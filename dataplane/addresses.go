package dataplane

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/neighbour"
	"github.com/gwagent/gwagent/internal/spec"
)

// uplinkAddresses returns the extra public addresses, less those that the operating system has put there.
func (p *pass) uplinkAddresses(uplink Link) (wanted []address) {
	for _, prefix := range p.gateway.Uplink.Addresses {
		foreign := slices.ContainsFunc(p.machine.addresses, func(a address) bool {
			return a.Link == uplink.Index && a.Prefix.Addr() == prefix.Addr() && !slices.Contains(p.ledger.Addresses, a)
		})
		if uplink.Index != 0 && !foreign {
			wanted = append(wanted, address{uplink.Index, prefix})
		}
	}
	return wanted
}

var routerPrefix = netip.PrefixFrom(neighbour.Router, 64)

// networkAddresses returns the gateway's addresses on a network's link, the IPv4 one first.
func networkAddresses(n *spec.Network, r *NetworkReport) []address {
	addresses := []address{{r.Link.Index, netip.PrefixFrom(n.Address, n.Subnet.Bits())}}
	if r.IPv6 {
		addresses = append(addresses, address{r.Link.Index, netip.PrefixFrom(n.IPv6.Address, 64)}, address{r.Link.Index, routerPrefix})
	}
	return addresses
}

func (a address) netlink() *netlink.Addr {
	addr := &netlink.Addr{IPNet: netipx.PrefixIPNet(a.Prefix)}
	if a.Prefix.Addr().Is6() {
		addr.Flags = unix.IFA_F_NODAD // or it could not be used for a second
	}
	return addr
}

// addAddresses adds those that are missing, and records them as the agent's.
func (p *pass) addAddresses(wanted []address) error {
	missing := slices.DeleteFunc(slices.Clone(wanted), p.machine.has)
	if len(missing) == 0 {
		return nil
	}
	before := slices.Clone(p.ledger.Addresses)
	for _, a := range missing {
		if !slices.Contains(before, a) {
			p.ledger.Addresses = append(p.ledger.Addresses, a)
		}
	}
	p.ledger.save()

	var errs []error
	for _, a := range missing {
		link := p.machine.link(a.Link)
		if err := p.rtnl.AddrAdd(link.handle(), a.netlink()); err != nil {
			p.disown(a)
			errs = append(errs, fmt.Errorf("add %s to %s: %w", a.Prefix, link.Name, err))
		} else if slices.Contains(before, a) {
			p.drift = append(p.drift, fmt.Sprintf("address %s on %s", a.Prefix, link.Name))
		}
		p.announcer.forget(a)
	}
	if err := p.lookAgain(); err != nil {
		return err
	}
	if i := slices.IndexFunc(wanted, func(a address) bool { return !p.machine.has(a) }); i >= 0 && len(errs) == 0 {
		return fmt.Errorf("%s does not read back from its link", wanted[i].Prefix)
	}
	return errors.Join(errs...)
}

// removeAddresses removes the addresses that the agent added, but for those to keep.
func (p *pass) removeAddresses(keep func(address) bool) error {
	unwanted := slices.DeleteFunc(slices.Clone(p.ledger.Addresses), keep)
	if len(unwanted) == 0 {
		return nil
	}
	var errs []error
	for _, a := range unwanted {
		link := p.machine.link(a.Link)
		if p.machine.has(a) {
			err := p.rtnl.AddrDel(link.handle(), a.netlink())
			if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) {
				errs = append(errs, fmt.Errorf("remove %s from %s: %w", a.Prefix, link.Name, err))
				continue
			}
		}
		p.disown(a)
	}
	return errors.Join(append(errs, p.lookAgain())...)
}

func (p *pass) disown(a address) {
	p.ledger.Addresses = slices.DeleteFunc(p.ledger.Addresses, func(other address) bool { return other == a })
}

// bringUp readies a network's link.
func (p *pass) bringUp(link Link, addresses []address) error {
	if !link.Up {
		if err := p.rtnl.LinkSetUp(link.handle()); err != nil {
			return fmt.Errorf("bring %s up: %w", link.Name, err)
		}
		if slices.Contains(p.ledger.Addresses, addresses[0]) {
			p.drift = append(p.drift, "link "+link.Name+" down")
		}
		if err := p.lookAgain(); err != nil {
			return err
		}
	}
	// The kernel adds the route of a new address, or of a link that gains carrier, in its own time.
	settled := slices.DeleteFunc(slices.Clone(addresses), func(a address) bool { return !link.Carrier || !p.machine.has(a) })
	if err := p.addAddresses(addresses); err != nil {
		return err
	}
	for _, a := range settled {
		if err := p.keepRoute(link, a); err != nil {
			return err
		}
	}
	return nil
}

// keepRoute puts back the route that came with an address, if someone has deleted it.
func (p *pass) keepRoute(link Link, a address) error {
	subnet := a.Prefix.Masked()
	if a.Prefix == routerPrefix {
		return nil
	}
	host := subnet.Addr().Next()
	if host == a.Prefix.Addr() {
		host = host.Next()
	}
	if found, err := p.rtnl.RouteGet(host.AsSlice()); err == nil && len(found) > 0 && found[0].LinkIndex == int(link.Index) {
		return nil
	}
	route := &netlink.Route{LinkIndex: int(link.Index), Dst: netipx.PrefixIPNet(subnet), Protocol: unix.RTPROT_KERNEL, Priority: 256}
	if subnet.Addr().Is4() {
		route.Scope, route.Src, route.Priority = netlink.SCOPE_LINK, a.Prefix.Addr().AsSlice(), 0
	}
	switch err := p.rtnl.RouteAdd(route); {
	case err == nil:
		p.drift = append(p.drift, fmt.Sprintf("route %s on %s", subnet, link.Name))
	case !errors.Is(err, unix.EEXIST): // if it is there, a narrower one of the operator's has that host
		return fmt.Errorf("route %s to %s: %w", subnet, link.Name, err)
	}
	return nil
}

// forgetNeighbours makes the gateway ask afresh who has these addresses.
func (p *pass) forgetNeighbours(policy *ruleset.Policy, addrs []netip.Addr) error {
	for _, addr := range addrs {
		for _, n := range policy.Networks {
			if n.Link == 0 || !n.Contains(addr) {
				continue
			}
			err := p.rtnl.NeighDel(&netlink.Neigh{LinkIndex: int(n.Link), IP: addr.AsSlice()})
			if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
				return fmt.Errorf("forget neighbour %s: %w", addr, err)
			}
		}
	}
	return nil
}
