package dnsmasq

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// listening is where dnsmasq answers: on the links and addresses that are named, or with none on all, but never on the excepted links.
type listening struct {
	links, addresses, excepted settings
}

func (im *importer) readListening() listening {
	return listening{im.take("interface"), im.take("listen-address"), im.take("except-interface")}
}

func (l listening) includes(link Link) bool {
	matches := func(pattern string) bool {
		matched, _ := path.Match(pattern, link.Name)
		return matched
	}
	isOwn := func(text string) bool {
		addr, _ := netip.ParseAddr(text)
		return slices.ContainsFunc(link.Addresses, func(p netip.Prefix) bool { return p.Addr() == addr })
	}
	isNamed := slices.ContainsFunc(l.links.texts(), matches) || slices.ContainsFunc(l.addresses.texts(), isOwn)
	return (isNamed || l.links == nil && l.addresses == nil) && !slices.ContainsFunc(l.excepted.texts(), matches)
}

func (s *site) linkWith(addr netip.Addr) (_ Link, isKnown bool) {
	name := s.linkAddressFor(addr).link
	if i := slices.IndexFunc(s.Links, func(l Link) bool { return l.Name == name }); i >= 0 {
		return s.Links[i], true
	}
	return Link{}, false
}

// addLinksWithoutDHCP makes a network of each link that is named and has no range, such as a tunnel.
// Of those that dnsmasq answers on without their being named, such as a container bridge, it only warns.
func (s *site) addLinksWithoutDHCP() {
	named := slices.Concat(s.listening.links, s.listening.addresses)
	for _, line := range named {
		for _, text := range textsOf(line.value) {
			s.addLinkNamed(line.at, text)
		}
	}
	for _, link := range s.Links {
		p := s.findLinkAddress(func(p linkAddress) bool { return p.link == link.Name })
		if p.link != "" && !link.IsUplink && s.listening.includes(link) && s.networkOn(link.Name) == nil {
			s.report(place{}, warning, "dnsmasq also answers DNS on %s; if that is used, name it as a network, "+
				"or list its users in a network's dns.clients", spec.Quote(link.Name))
		}
	}
}

func (s *site) addLinkNamed(at place, text string) {
	addr, _ := netip.ParseAddr(text)
	p := s.findLinkAddress(func(p linkAddress) bool { return p.address.Addr().Is4() && p.link == text || p.address.Addr() == addr })
	link, isKnown := s.linkWith(p.address.Addr())
	switch {
	case text == "lo" || addr.IsLoopback():
		s.report(at, warning, "the agent answers no queries on loopback; give the gateway itself another resolver")
	case s.networkOn(cmp.Or(p.link, text)) != nil || s.networkAt(addr) != nil || strings.HasSuffix(text, "*"):
	case !isKnown:
		s.report(at, skipped, "%s has no range and no known subnet; name it as a network, or list its users in a network's dns.clients", spec.Quote(text))
	case link.IsUplink:
		s.report(at, skipped, "%s is the uplink, on which the agent answers nobody", spec.Quote(link.Name))
	case s.listening.includes(link):
		s.addNetwork(at, "", p, &pb.Network{Dhcp: &pb.Dhcp{Enabled: new(false)}})
	}
}
