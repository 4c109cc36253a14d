package dnsmasq

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// dnsmasq's files say little of its links. This file makes networks of them from the user's
// spec, else from the machine, else from a guess, which it warns of.

var errNoNetwork = errors.New("no dhcp-range of the files can become a network; if they have none, give a --spec that has the networks")

// network is one of the spec's, as far as it is built.
type network struct {
	name    spec.Name
	link    string
	address netip.Addr
	subnet  netip.Prefix
	given   *pb.Network // nil unless the user has written it
	found   *pb.Network

	pool *addressRange // the IPv4 range that it serves by, or nil
}

// linkAddress is a link of the gateway, and its address in one subnet.
type linkAddress struct {
	link    string
	address netip.Prefix
}

func (s *site) addNetworks() error {
	if err := s.addUplink(); err != nil {
		return err
	}
	for i, n := range s.Into.Networks() {
		s.networks = append(s.networks, &network{
			name: n.Name, link: cmp.Or(n.Link.Interface, s.linkAddressFor(n.Address).link), address: n.Address, subnet: n.Subnet,
			given: s.given.GetNetworks()[i], found: &pb.Network{},
		})
	}

	s.listening = s.readListening()
	ranges4, ranges6 := s.readRanges()
	for _, r := range ranges4 {
		if s.networkAt(r.start) == nil {
			s.addNetwork(r.at, string(r.label), s.linkAddressForRange(r, len(ranges4)), &pb.Network{})
		}
	}
	slices.SortStableFunc(ranges4, func(a, b *addressRange) int { return cmp.Compare(a.rank(), b.rank()) })
	for _, r := range ranges4 {
		if n := s.networkAt(r.start); n != nil {
			s.addPool(n, r)
		}
	}
	s.addLinksWithoutDHCP()
	if len(s.networks) == 0 {
		return errNoNetwork
	}
	for _, r := range ranges6 {
		s.addPrefix(r)
	}
	s.addDisablingSettings()
	return nil
}

func (s *site) addUplink() (err error) {
	if s.Into != nil {
		return nil
	}
	uplink := &pb.Uplink{Interface: "wan0"}
	if i := slices.IndexFunc(s.Links, func(l Link) bool { return l.IsUplink }); i >= 0 {
		uplink.Interface = s.Links[i].Name
	} else {
		s.report(place{}, warning, `the uplink is not known; put its name in place of "wan0"`)
	}
	s.report(place{}, warning, "dnsmasq's files say nothing of NAT or the firewall: "+
		"each network goes out, and reaches no other, until you add forwards and firewall_rules")
	s.Into, err = spec.Parse(&pb.Spec{Uplink: uplink})
	return err
}

func (s *site) readRanges() (v4, v6 []*addressRange) {
	for _, line := range s.take("dhcp-range") {
		r, err := parseRange(line)
		if err != nil {
			s.report(line.at, skipped, "%v", err)
			continue
		}
		switch link, isKnown := s.linkWith(r.start); {
		case isKnown && !s.listening.includes(link):
			s.report(line.at, skipped, "dnsmasq does not listen on %s, so it does not serve this range either", spec.Quote(link.Name))
		case isKnown && link.IsUplink:
			s.report(line.at, skipped, "the range is on %s, which has the default route; a network needs a link apart from the uplink", spec.Quote(link.Name))
		case r.start.Is4():
			v4 = append(v4, r)
		default:
			v6 = append(v6, r)
		}
	}
	return v4, v6
}

func (s *site) networkAt(addr netip.Addr) *network {
	return s.findNetwork(func(n *network) bool { return n.subnet.Contains(addr) })
}

func (s *site) networkOn(link string) *network {
	return s.findNetwork(func(n *network) bool { return link != "" && n.link == link })
}

func (s *site) findNetwork(matches func(*network) bool) *network {
	if i := slices.IndexFunc(s.networks, matches); i >= 0 {
		return s.networks[i]
	}
	return nil
}

// linkAddressFor is zero unless the machine is known to have a link in addr's subnet.
func (s *site) linkAddressFor(addr netip.Addr) linkAddress {
	return s.findLinkAddress(func(p linkAddress) bool { return p.address.Contains(addr) })
}

func (s *site) findLinkAddress(matches func(linkAddress) bool) linkAddress {
	for _, l := range s.Links {
		for _, address := range l.Addresses {
			if p := (linkAddress{l.Name, address}); address.Addr().IsGlobalUnicast() && matches(p) {
				return p
			}
		}
	}
	return linkAddress{}
}

// linkAddressForRange guesses, with a warning, if no link is known to have the range.
func (s *site) linkAddressForRange(r *addressRange, ranges int) linkAddress {
	if p := s.linkAddressFor(r.start); p.link != "" {
		return p
	}
	links := slices.DeleteFunc(s.listening.links.texts(), func(link string) bool { return link == "lo" })
	link := r.link
	for _, t := range append([]tag{r.label}, r.only...) {
		if slices.Contains(links, string(t)) {
			link = cmp.Or(link, string(t))
		}
	}
	if ranges == 1 && len(links) == 1 {
		link = cmp.Or(link, links[0])
	}
	for i := 0; link == "" || r.link == "" && s.networkOn(link) != nil; i++ {
		link = fmt.Sprint("lan", i)
	}

	subnet := r.likelySubnet()
	address := subnet.Addr().Next()
	for _, text := range slices.Backward(slices.Concat(s.listening.addresses.texts(), s.dhcp.routers())) {
		if addr, _ := netip.ParseAddr(text); subnet.Contains(addr) {
			address = addr
		}
	}
	p := linkAddress{link, netip.PrefixFrom(address, subnet.Bits())}
	s.report(r.at, warning, "no link is known to have this range, so the gateway is taken to be %s on %s; "+
		"check the network's interface, subnet and address", p.address, spec.Quote(p.link))
	return p
}

func (s *site) addNetwork(at place, name string, p linkAddress, found *pb.Network) {
	n := &network{link: p.link, address: p.address.Addr(), subnet: p.address.Masked(), found: found}
	n.name = freeName(cmp.Or(label(name), notInName.ReplaceAllString(p.link, "-")), func(name spec.Name) bool { return s.Into.Network(name) != nil })
	found.Name = string(n.name)
	found.Interface = n.link
	found.Subnet = n.subnet.String()
	if n.address != n.subnet.Addr().Next() {
		found.Address = n.address.String()
	}
	accepted := s.carry(at, &pb.Spec{Networks: []*pb.Network{found}})
	if accepted {
		s.networks = append(s.networks, n)
	}
}

func (s *site) addPool(n *network, r *addressRange) {
	if n.pool != nil {
		if r.end.IsValid() {
			s.report(r.at, skipped, "a network has one dhcp.pool, which is that of %s", n.pool.at)
		}
		return
	}
	n.pool = r
	if r.end.IsValid() {
		s.amendDHCP(n, r.at, &pb.Dhcp{Pool: fmt.Sprint(r.start, "-", r.end)})
	}
	unknownHost := client{network: n}
	s.checkIgnoring(unknownHost)
	if !r.end.IsValid() || s.dhcp.ignores(unknownHost) || slices.Contains(r.only, known) {
		s.amendDHCP(n, r.at, &pb.Dhcp{Dynamic: new(false)})
	}
	for _, t := range r.only {
		if t != known && t != "!"+known && t != tag(n.link) {
			s.report(r.at, changed, "%s is left out: dhcp.pool is for all hosts", spec.Quote("tag:"+string(t)))
		}
	}
	if r.lease != 0 {
		s.amendDHCP(n, r.at, &pb.Dhcp{LeaseTime: spec.FormatDuration(r.lease)})
	}
	if r.infinite {
		s.report(r.at, warning, "dhcp.lease_time cannot be infinite, and %s", neverAsks)
	}
}

// checkIgnoring reports a dhcp-ignore that tells firmwares from other clients, which the spec cannot.
func (s *site) checkIgnoring(plain client) {
	for f := range firmwares {
		booting := client{network: plain.network, request: f.request()}
		if s.dhcp.ignores(booting) != s.dhcp.ignores(plain) {
			s.report(s.dhcp.ignored.all[0].at, changed, "dhcp-ignore cannot go by what a client sends: firmware is now served just if other clients are; see dhcp.dynamic")
			return
		}
	}
}

func (s *site) addPrefix(r *addressRange) {
	p := s.linkAddressFor(r.start)
	if hostPart.Contains(r.start) {
		p = s.findLinkAddress(func(p linkAddress) bool { return p.link == r.link && p.address.Addr().Is6() })
	}
	n := s.findNetwork(func(n *network) bool {
		return n.link == cmp.Or(p.link, r.link) || slices.Contains(r.only, tag(n.link)) || n.pool != nil && r.label != "" && n.pool.label == r.label
	})
	if n == nil && len(s.networks) == 1 {
		n = s.networks[0]
	}
	start := cmp.Or(p.address.Addr(), r.start)
	prefix := netip.PrefixFrom(start, cmp.Or(r.bits, 64)).Masked()
	switch {
	case s.Into.NetworkOf(start) != nil:
	case n == nil || hostPart.Contains(start):
		s.report(r.at, skipped, "the range's link or prefix is not known; set the network's ipv6.prefix")
		return
	case n.found.GetIpv6() != nil:
		s.report(r.at, skipped, "a network has one ipv6.prefix")
		return
	case p.link == "" || start == prefix.Addr().Next():
		s.amend(n, r.at, &pb.Network{Ipv6: &pb.Ipv6{Prefix: prefix.String()}})
	default:
		s.amend(n, r.at, &pb.Network{Ipv6: &pb.Ipv6{Prefix: prefix.String(), Address: start.String()}})
	}
	if r.slaac {
		s.report(r.at, changed, "hosts no longer make their own IPv6 addresses; they ask DHCPv6, and a reservation's ipv6 fixes one")
	} else if r.end.IsValid() {
		s.report(r.at, changed, "the agent has its own pool in ipv6.prefix; import the lease file to keep hosts' IPv6 addresses")
	}
}

// addDisablingSettings carries over the settings that turn a part of DHCP off.
func (s *site) addDisablingSettings() {
	for _, line := range s.take("no-dhcp-interface") {
		for _, link := range textsOf(line.value) {
			if n := s.networkOn(link); n != nil {
				s.amendDHCP(n, line.at, &pb.Dhcp{Enabled: new(false)})
			}
		}
	}
	noPing := s.take("no-ping")
	if noPing != nil {
		for _, n := range s.networks {
			s.amendDHCP(n, noPing[0].at, &pb.Dhcp{Probe: new(false)})
		}
	}
}
