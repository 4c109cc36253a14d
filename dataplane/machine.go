package dataplane

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// Link is a network interface. The zero value is an absent one.
type Link struct {
	Index       ruleset.Link
	Name        string
	MAC         spec.MAC
	Up, Carrier bool
	loopback    bool
}

// address is an address on a link. Its fields are stored in the ledger.
type address struct {
	Link   ruleset.Link `json:"link"`
	Prefix netip.Prefix `json:"prefix"`
}

// machine is the kernel's links and their addresses at one moment.
type machine struct {
	links     []Link
	addresses []address // of global scope, and the router's link-local one, in the kernel's order
	fleeting  []address // those that are temporary, deprecated or unconfirmed
}

func (d *Dataplane) readMachine() (*machine, error) {
	links, err := wholeDump(d.rtnl.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list links: %w", err)
	}
	m := &machine{}
	for _, l := range links {
		attrs := l.Attrs()
		link := Link{
			Index: ruleset.Link(attrs.Index), Name: attrs.Name,
			Up: attrs.Flags&net.FlagUp != 0, Carrier: attrs.RawFlags&unix.IFF_LOWER_UP != 0,
			loopback: attrs.Flags&net.FlagLoopback != 0,
		}
		if len(attrs.HardwareAddr) == len(link.MAC) {
			link.MAC = spec.MAC(attrs.HardwareAddr)
		}
		m.links = append(m.links, link)
	}

	addresses, err := wholeDump(func() ([]netlink.Addr, error) { return d.rtnl.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	for _, a := range addresses {
		if prefix, ok := netipx.FromStdIPNet(a.IPNet); ok && (a.Scope == unix.RT_SCOPE_UNIVERSE || prefix == routerPrefix) {
			found := address{ruleset.Link(a.LinkIndex), prefix}
			m.addresses = append(m.addresses, found)
			if prefix.Addr().Is6() && a.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DEPRECATED|unix.IFA_F_TENTATIVE) != 0 {
				m.fleeting = append(m.fleeting, found)
			}
		}
	}
	return m, nil
}

// wholeDump repeats a dump that a change interrupted, since it may have skipped entries.
func wholeDump[T any](dump func() ([]T, error)) ([]T, error) {
	for start := time.Now(); ; {
		entries, err := dump()
		if !errors.Is(err, netlink.ErrDumpInterrupted) || time.Since(start) > 10*time.Second {
			return entries, err
		}
	}
}

func (m *machine) matching(selector spec.LinkSelector) (found []Link) {
	for _, link := range m.links {
		if link.Name == selector.Interface || selector.Interface == "" && link.MAC == selector.MAC {
			found = append(found, link)
		}
	}
	return found
}

// find returns the one link that the selector names, or why there is none.
func (m *machine) find(selector spec.LinkSelector) (Link, *Problem) {
	switch found := m.matching(selector); len(found) {
	case 0:
		return Link{}, pending(LinkAbsent, "waiting for link %s", selector)
	case 1:
		return found[0], nil
	default:
		return Link{}, failed(LinkAmbiguous, "%s and %s both have MAC %s; name the link by its interface",
			found[0].Name, found[1].Name, selector.MAC)
	}
}

func (m *machine) link(index ruleset.Link) Link {
	if i := slices.IndexFunc(m.links, func(l Link) bool { return l.Index == index }); i >= 0 {
		return m.links[i]
	}
	return Link{}
}

func (m *machine) has(a address) bool { return slices.Contains(m.addresses, a) }

// runsIPv6 is false if IPv6 is off on the link, or in the whole kernel.
func (m *machine) runsIPv6(link ruleset.Link) bool {
	disabled, _ := sysctl{"ipv6/conf/*/disable_ipv6", link}.read(m)
	return disabled == "0"
}

func (l Link) handle() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: int(l.Index), Name: l.Name}}
}
