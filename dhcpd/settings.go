package dhcpd

import (
	"maps"
	"net"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/rfc1035label"
	"go4.org/netipx"

	"github.com/gwagent/gwagent/internal/spec"
)

// settings4 returns the DHCPv4 options that are the same for all of a network's hosts.
func settings4(n *spec.Network) dhcpv4.Options {
	options := dhcpv4.OptionsFromList(dhcpv4.OptSubnetMask(net.CIDRMask(n.Subnet.Bits(), 32)))
	if n.DHCP.PushDefaultRoute {
		options.Update(dhcpv4.OptRouter(n.Address.AsSlice()))
	}
	for _, route := range n.DHCP.Routes {
		if route.Destination.Bits() == 0 { // for the clients that do not know option 121
			options.Update(dhcpv4.OptRouter(route.Via.AsSlice()))
		}
	}
	if len(n.DHCP.Routes) > 0 {
		options.Update(dhcpv4.OptClasslessStaticRoute(classlessRoutes(n)...))
	}
	if n.DHCP.PushDNS {
		if servers := ofFamily(n.DHCP.DNSServers, spec.IPv4); len(servers) > 0 {
			options.Update(dhcpv4.OptDNS(servers...))
		}
		options.Update(dhcpv4.OptDomainName(n.Domain))
		options.Update(dhcpv4.OptDomainSearch(&rfc1035label.Labels{Labels: n.DHCP.DNSSearch}))
	}
	if n.DHCP.MTU != 0 {
		options.Update(dhcpv4.Option{Code: dhcpv4.OptionInterfaceMTU, Value: dhcpv4.Uint16(n.DHCP.MTU)})
	}
	if servers := ofFamily(n.DHCP.NTPServers, spec.IPv4); len(servers) > 0 {
		options.Update(dhcpv4.OptNTPServers(servers...))
	}
	maps.Copy(options, n.DHCP.OptionsFor(nil))
	return options
}

// options4 is some options, and their bytes in a message.
type options4 struct {
	byCode  dhcpv4.Options
	encoded []byte
}

func encodeOptions4(options dhcpv4.Options) options4 { return options4{options, options.ToBytes()} }

// hostSettings is what one host is told besides its address.
type hostSettings struct {
	options options4 // may be the network's own
	boot    bootFile
}

// settingsOf takes a nil reservation for a host that has none.
func (req *request4) settingsOf(n *network, reserved *spec.Reservation) hostSettings {
	var overrides *spec.Overrides
	if reserved != nil {
		overrides = reserved.Overrides
	}
	s := hostSettings{n.settings4, req.bootFile(n.DHCP.BootFor(overrides), n.Address)}

	own := dhcpv4.Options{}
	if overrides != nil {
		maps.Copy(own, n.DHCP.OptionsFor(overrides))
	}
	if reserved != nil && n.DHCP.PushHostname {
		own.Update(dhcpv4.OptHostName(string(reserved.Name)))
	}
	if s.boot.name != "" && req.asksFor(dhcpv4.OptionBootfileName.Code()) { // the header has it for the others
		own.Update(dhcpv4.OptBootFileName(s.boot.name))
	}
	if len(own) > 0 {
		all := maps.Clone(s.options.byCode)
		maps.Copy(all, own)
		s.options = encodeOptions4(all)
	}
	return s
}

// classlessRoutes repeats the default route, because a client that gets these ignores the router option (RFC 3442).
func classlessRoutes(n *spec.Network) (routes []*dhcpv4.Route) {
	add := func(destination netip.Prefix, via netip.Addr) {
		routes = append(routes, &dhcpv4.Route{Dest: netipx.PrefixIPNet(destination), Router: via.AsSlice()})
	}
	for _, route := range n.DHCP.Routes {
		add(route.Destination, route.Via)
	}
	if n.DHCP.PushDefaultRoute {
		add(netip.PrefixFrom(netip.IPv4Unspecified(), 0), n.Address)
	}
	return routes
}

// settings6 is settings4 for DHCPv6. Routes and the MTU go in router advertisements.
func settings6(n *spec.Network) (options dhcpv6.Options) {
	if n.DHCP.PushDNS {
		if servers := ofFamily(n.DHCP.DNSServers, spec.IPv6); len(servers) > 0 {
			options.Add(dhcpv6.OptDNS(servers...))
		}
		options.Add(dhcpv6.OptDomainSearchList(&rfc1035label.Labels{Labels: n.DHCP.DNSSearch}))
	}

	// RFC 5908 has an option for each server. dhclient knows only the older list of RFC 4075.
	var list []byte
	for _, server := range ofFamily(n.DHCP.NTPServers, spec.IPv6) {
		options.Add(&dhcpv6.OptNTPServer{Suboptions: dhcpv6.Options{new(dhcpv6.NTPSuboptionSrvAddr(server))}})
		list = append(list, server...)
	}
	if list != nil {
		options.Add(&dhcpv6.OptionGeneric{OptionCode: dhcpv6.OptionSNTPServerList, OptionData: list})
	}
	return options
}

func ofFamily(addrs []netip.Addr, family spec.Family) (ips []net.IP) {
	for _, addr := range addrs {
		if spec.FamilyOf(addr) == family {
			ips = append(ips, addr.AsSlice())
		}
	}
	return ips
}
