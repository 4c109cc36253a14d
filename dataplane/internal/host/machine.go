package host

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/plan"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// dumpRetryTime is how long a dump is retried on a machine that never stops changing.
const dumpRetryTime = 10 * time.Second

// Machine returns the links, addresses and routes as they were last read.
func (h *Host) Machine() *plan.Machine { return h.machine }

// Refresh brings that reading up to date. If it cannot, the last one stands.
func (h *Host) Refresh() error {
	err := h.read()
	if err != nil {
		h.changes.raise()
		h.redial() // the rest of a failed dump would be in the next one's way
	}
	return err
}

// read spares a machine that has not changed the listing of its addresses and routes, which can be
// thousands. It always lists the links, since the event of a lost carrier can come a second late.
func (h *Host) read() error {
	changed := h.changes.take()
	links, err := h.readLinks()
	if err != nil {
		return fmt.Errorf("list links: %w", err)
	}
	if !changed && slices.Equal(links, h.machine.Links) {
		return nil
	}
	addresses, err := h.readAddresses()
	if err != nil {
		return fmt.Errorf("list addresses: %w", err)
	}
	routes, err := h.readMainTable()
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	h.hasRules = len(customRules(h.rtnl)) > 0
	h.machine = plan.NewMachine(links, addresses, routes...)
	return nil
}

// redial keeps the old socket if it cannot have a new one.
func (h *Host) redial() {
	if fresh, err := netlink.NewHandle(unix.NETLINK_ROUTE); err == nil {
		h.rtnl.Close()
		h.rtnl = fresh
	}
}

// printable returns a link's name, quoted and escaped if it is not plain text.
func printable(name string) string {
	if utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl) {
		return name
	}
	return strconv.Quote(name)
}

func (h *Host) readLinks() ([]plan.Link, error) {
	dumped, err := wholeDump(h.rtnl.LinkList)
	links := make([]plan.Link, len(dumped))
	for i, l := range dumped {
		attrs := l.Attrs()
		links[i] = plan.Link{
			Index:      ruleset.Link(attrs.Index),
			Name:       printable(attrs.Name),
			KernelName: attrs.Name,
			MTU:        attrs.MTU,
			Up:         attrs.Flags&net.FlagUp != 0,
			Carrier:    attrs.RawFlags&unix.IFF_LOWER_UP != 0,
			Bond:       l.Type() == "bond",
			Master:     ruleset.Link(attrs.MasterIndex),
			Bridge:     l.Type() == "bridge",
			Loopback:   attrs.Flags&net.FlagLoopback != 0,
		}
		if len(attrs.HardwareAddr) == len(spec.MAC{}) {
			links[i].MAC = spec.MAC(attrs.HardwareAddr)
		}
	}
	return links, err
}

func (h *Host) readAddresses() (addresses []plan.Assigned, err error) {
	const unstable = unix.IFA_F_TEMPORARY | unix.IFA_F_DEPRECATED | unix.IFA_F_TENTATIVE
	dumped, err := wholeDump(func() ([]netlink.Addr, error) { return h.rtnl.AddrList(nil, netlink.FAMILY_ALL) })
	for _, a := range dumped {
		prefix, ok := netipx.FromStdIPNet(a.IPNet)
		if !ok || a.Scope != unix.RT_SCOPE_UNIVERSE && prefix != plan.RouterPrefix {
			continue
		}
		address := plan.Address{Link: ruleset.Link(a.LinkIndex), Prefix: prefix}
		addresses = append(addresses, plan.Assigned{
			Address:  address,
			Ours:     h.ledger.owned[address],
			Unstable: prefix.Addr().Is6() && a.Flags&unstable != 0,
		})
	}
	return addresses, err
}

// wholeDump repeats a dump that a change interrupted, since it may have skipped entries.
func wholeDump[T any](dump func() ([]T, error)) ([]T, error) {
	for start := time.Now(); ; {
		entries, err := dump()
		if !errors.Is(err, netlink.ErrDumpInterrupted) || time.Since(start) > dumpRetryTime {
			return entries, err
		}
	}
}

// RunsIPv6 is false if IPv6 is off on the link, or in the whole kernel.
func (h *Host) RunsIPv6(link ruleset.Link) bool {
	disabled, _ := readSysctl(h.pathOf(sysctl{"ipv6/conf/*/disable_ipv6", link}))
	return disabled == "0"
}

// FiltersBridges reports whether br_netfilter shows bridged packets of a family to the IP hooks. Any goroutine may call it.
func FiltersBridges(family spec.Family) bool {
	tables := map[spec.Family]string{spec.IPv4: "iptables", spec.IPv6: "ip6tables"}[family]
	on, _ := readSysctl("net/bridge/bridge-nf-call-" + tables) // absent until the module is loaded
	return on == "1"
}

func handleOf(link plan.Link) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: int(link.Index), Name: link.KernelName}}
}
