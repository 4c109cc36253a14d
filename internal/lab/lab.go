// Package lab builds a throw-away network around a gateway, out of anonymous
// network namespaces, for the demo, the tests and the benchmarks.
//
//	 Outside                      Gateway                        hosts
//	203.0.113.1/24 ──[ WAN ]── wan0      lan0 ──[ LAN ]──┬── eth0
//	198.51.100.7               203.0.113.10/24           ├── eth0
//	198.51.100.53              default via .1            └── ...
//
// It runs no other program and works in a user namespace. It knows nothing of
// the agent, so that it cannot share the agent's mistakes.
package lab

import (
	"errors"
	"net"
	"net/netip"
)

// The addresses that every lab starts with.
var (
	// Public is the address that the gateway's operating system gives wan0.
	Public = netip.MustParseAddr("203.0.113.10")
	// Router is Outside's address on the WAN, and the gateway's default route.
	Router = netip.MustParseAddr("203.0.113.1")
	// Peer is an address of Outside that stands for the Internet.
	Peer = netip.MustParseAddr("198.51.100.7")
	// Resolver is an address of Outside that is kept for a DNS server.
	Resolver = netip.MustParseAddr("198.51.100.53")
)

const wanBits = 24

// The gateway keeps its MACs across a reboot.
var (
	wanMAC     = net.HardwareAddr{0x02, 0x77, 0xff, 0, 0, 0}
	lanMAC     = net.HardwareAddr{0x02, 0x77, 0xff, 0, 0, 1}
	outsideMAC = net.HardwareAddr{0x02, 0x77, 0xff, 0, 0, 0xff}
)

// Lab is a gateway, the outside world and a private network. The gateway starts
// as a fresh VM does: forwarding is off, and lan0 is down with no address.
type Lab struct {
	Gateway  *Namespace
	Outside  *Host
	WAN, LAN *Switch

	namespaces []*Namespace
}

// New builds a lab. It needs CAP_SYS_ADMIN and CAP_NET_ADMIN, which a user
// namespace can supply.
func New() (*Lab, error) {
	l := &Lab{}
	if err := l.buildWorld(); err != nil {
		l.Close()
		return nil, err
	}
	if err := l.bootGateway(); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// buildWorld builds all but the gateway.
func (l *Lab) buildWorld() (err error) {
	l.WAN, err = l.AddSwitch()
	if err != nil {
		return err
	}
	l.LAN, err = l.AddSwitch()
	if err != nil {
		return err
	}
	l.Outside, err = l.AddHost(l.WAN, outsideMAC)
	if err != nil {
		return err
	}
	return errors.Join(
		l.Outside.AddAddress(HostLink, netip.PrefixFrom(Router, wanBits)),
		l.Outside.AddAddress("lo", netip.PrefixFrom(Peer, Peer.BitLen())),
		l.Outside.AddAddress("lo", netip.PrefixFrom(Resolver, Resolver.BitLen())),
	)
}

func (l *Lab) bootGateway() (err error) {
	l.Gateway, err = l.addNamespace()
	if err != nil {
		return err
	}
	return errors.Join(
		l.WAN.Plug(l.Gateway, "wan0", wanMAC),
		l.LAN.Plug(l.Gateway, "lan0", lanMAC),
		l.Gateway.SetUp("wan0"),
		l.Gateway.AddAddress("wan0", netip.PrefixFrom(Public, wanBits)),
		l.Gateway.SetDefaultRoute(Router),
	)
}

// RebootGateway replaces Gateway with a fresh one that has only wan0 and lan0,
// so that all of its kernel state is lost.
func (l *Lab) RebootGateway() error {
	return errors.Join(l.Gateway.DeleteLink("wan0"), l.Gateway.DeleteLink("lan0"), l.bootGateway())
}

// Close lets go of every namespace. The kernel removes each one, with its
// links, once its last socket and process are gone.
func (l *Lab) Close() {
	for _, n := range l.namespaces {
		n.close()
	}
}

func (l *Lab) addNamespace() (*Namespace, error) {
	n, err := newNamespace()
	if err != nil {
		return nil, err
	}
	l.namespaces = append(l.namespaces, n)
	// A namespace inherits IPv4 settings from the machine. Neither may do the agent's work for it.
	return n, errors.Join(
		n.SetSysctl("net/ipv4/ip_forward", "0"),
		n.SetSysctl("net/ipv4/conf/all/rp_filter", "0"),
		n.SetSysctl("net/ipv4/conf/default/rp_filter", "0"),
		n.SetUp("lo"),
	)
}
