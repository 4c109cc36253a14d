package dnsmasq

import (
	"bytes"
	"net"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file puts the options that dnsmasq sends into the spec's fields.

const defaultRoute = "0.0.0.0/0"

// addOptions gives a network what dnsmasq tells a host that it has no line for.
func (s *site) addOptions(n *network) {
	if n.pool == nil {
		return
	}
	unknownHost := client{network: n}
	winners := s.dhcp.optionsFor(unknownHost)
	for _, r := range winners {
		for _, patch := range s.fieldsFor(n, r, winners) {
			s.amendDHCP(n, r.at, patch)
		}
	}
	boot := s.bootsFor(unknownHost)
	if boot.at != (place{}) {
		s.checkWithheld(boot, boots{})
		s.amendDHCP(n, boot.at, &pb.Dhcp{Boot: boot.message(boots{}, n)})
	}
}

func (s *site) fieldsFor(n *network, r *rule, winners []*rule) []*pb.Dhcp {
	o := s.dhcp.parsed[r]
	patch := &pb.Dhcp{}
	switch o.optionID {
	case optionID{code: optionRouter}:
		if s.listsDefaultRoute(winners) {
			return nil // clients go by that (RFC 3442)
		}
		if len(o.texts) > 1 {
			s.report(r.at, changed, "hosts get only the first router: dhcp.routes has one default route")
		}
		return routeTo(n, defaultRoute, nth(s.addressesIn(n, o), 0))
	case optionID{code: optionRoutes}:
		return s.routesIn(n, r)
	case optionID{code: optionDNS}:
		patch.DnsServers = s.addressesIn(n, o)
		if o.texts == nil {
			patch.PushDns = new(false)
		}
	case optionID{true, option6DNS}:
		if n.found.GetDhcp().GetDnsServers() == nil {
			patch.DnsServers = []string{n.address.String()}
		}
		patch.DnsServers = append(patch.DnsServers, s.addressesIn(n, o)...)
	case optionID{code: optionNTP}, optionID{true, option6SNTP}, optionID{true, option6NTP}:
		patch.NtpServers = s.addressesIn(n, o)
	case optionID{code: optionDomain}:
		s.addDomainOption(n, r)
		return nil
	case optionID{code: optionSearch}, optionID{true, option6Search}:
		patch.DnsSearch = slices.DeleteFunc(slices.Clone(o.texts), func(d string) bool { return slices.Contains(n.found.GetDhcp().GetDnsSearch(), d) })
	case optionID{code: optionMTU}:
		patch.Mtu = o.number()
	case optionID{code: optionRenew}:
		patch.RenewTime = spec.FormatDuration(time.Duration(o.number()) * time.Second)
	case optionID{code: optionRebind}:
		patch.RebindTime = spec.FormatDuration(time.Duration(o.number()) * time.Second)
	default:
		patch.Options = s.freeOption(n, r)
	}
	if proto.Size(patch) == 0 {
		return nil
	}
	return []*pb.Dhcp{patch}
}

// addressesIn puts the gateway where dnsmasq would put itself. It leaves out IPv6 addresses if the network has none.
func (s *site) addressesIn(n *network, o option) (addresses []string) {
	has := s.Into.Network(n.name)
	if o.isIPv6 && has.IPv6 == nil {
		return nil
	}
	for _, text := range o.texts {
		switch text {
		case "0.0.0.0":
			text = n.address.String()
		case "::", "fd00::", "fe80::":
			text = has.Addressing(spec.IPv6).Gateway.String()
		}
		addresses = append(addresses, text)
	}
	return addresses
}

func (s *site) listsDefaultRoute(winners []*rule) bool {
	return slices.ContainsFunc(winners, func(r *rule) bool {
		o := s.dhcp.parsed[r]
		return o.optionID == optionID{code: optionRoutes} && slices.Contains(o.texts, defaultRoute)
	})
}

func (s *site) routesIn(n *network, r *rule) (patches []*pb.Dhcp) {
	texts := s.dhcp.parsed[r].texts
	if len(texts)%2 != 0 {
		s.report(r.at, skipped, "the routes are not pairs of a subnet and a router; list them in dhcp.routes")
		return nil
	}
	for pair := range slices.Chunk(texts, 2) {
		patches = append(patches, routeTo(n, pair[0], pair[1])...)
	}
	return patches
}

// routeTo takes "" for no router at all.
func routeTo(n *network, destination, via string) []*pb.Dhcp {
	isGateway := via == n.address.String()
	route := []*pb.Route{{Destination: destination, Via: via}}
	switch {
	case destination != defaultRoute && isGateway:
		return []*pb.Dhcp{{Routes: []*pb.Route{{Destination: destination}}}}
	case destination != defaultRoute:
		return []*pb.Dhcp{{Routes: route}}
	case isGateway:
		return nil
	case via == "":
		return []*pb.Dhcp{{PushDefaultRoute: new(false)}}
	default:
		return []*pb.Dhcp{{PushDefaultRoute: new(false), Routes: route}}
	}
}

// freeOption returns an entry of dhcp.options, or none for what the spec says elsewhere.
func (s *site) freeOption(n *network, r *rule) []*pb.DhcpOption {
	o := s.dhcp.parsed[r]
	free := &pb.DhcpOption{Code: uint32(o.code)}
	text := string(o.bytes)
	switch {
	case o.isIPv6:
		s.report(r.at, skipped, "a reservation's options are DHCPv4's; for all hosts, see dhcp.dns_servers and dhcp.ntp_servers")
		return nil
	case o.code == optionBootFile || o.code == optionBootServer:
		return nil
	case o.code == optionNetmask && bytes.Equal(o.bytes, net.CIDRMask(n.subnet.Bits(), 32)):
		return nil
	case len(o.bytes) == 0:
		s.report(r.at, skipped, "an entry of dhcp.options cannot be empty")
		return nil
	case o.form == asAddresses:
		free.Ips = s.addressesIn(n, o)
	case o.form == asText && utf8.ValidString(text) && text == strings.TrimSpace(text) && !strings.ContainsFunc(text, unicode.IsControl):
		free.Text = text
	default:
		free.Hex = net.HardwareAddr(o.bytes).String()
	}
	return []*pb.DhcpOption{free}
}
