package lab

import (
	"errors"
	"net/netip"
)

// The addresses that AddIPv6 gives a lab, each in the role of its IPv4 namesake.
var (
	Public6 = netip.MustParseAddr("2001:db8::10")
	Router6 = netip.MustParseAddr("2001:db8::1")
	Peer6   = netip.MustParseAddr("2001:db8:ffff::7")
)

// AddIPv6 makes the WAN dual stack. Outside sends every prefix that it does not
// have to the gateway, private ones too, as a hostile neighbour could.
func (l *Lab) AddIPv6() error { return errors.Join(l.addOutsideIPv6(), l.AddGatewayIPv6()) }

func (l *Lab) addOutsideIPv6() error {
	return errors.Join(
		l.Outside.AddAddress(HostLink, netip.PrefixFrom(Router6, 64)),
		l.Outside.AddAddress("lo", netip.PrefixFrom(Peer6, Peer6.BitLen())),
		l.Outside.SetDefaultRoute(Public6),
		l.Outside.AddAddress(HostLink, netip.MustParsePrefix("fe80::ff/64")),
	)
}

// AddGatewayIPv6 is the gateway's half of AddIPv6, which a reboot undoes.
func (l *Lab) AddGatewayIPv6() error {
	return errors.Join(
		l.Gateway.AddAddress("wan0", netip.PrefixFrom(Public6, 64)),
		l.Gateway.SetDefaultRoute(Router6),
		// A router finds its neighbours from a link-local address, and the kernel's own takes 2 s to confirm.
		l.Gateway.AddAddress("wan0", netip.MustParsePrefix("fe80::10/64")),
	)
}
