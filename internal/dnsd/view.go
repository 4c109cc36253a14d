package dnsd

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/miekg/dns"
)

// view is DNS as one network sees it. It is replaced, never changed.
type view struct {
	Network
	*site
	*quotas
	origin       string // the domain, with its final dot
	zonesVersion uint64 // changes with the zones' upstreams

	visible []*view // itself, then the networks that it sees
	hidden  []*view // the others
}

// site is what all views share.
type site struct {
	Config
	zones map[string][]netip.AddrPort // by canonical name
	links map[int]bool                // of the networks
}

// newViews returns a view for each network, in the order of the configuration, without its quotas and zonesVersion.
func newViews(config Config) (views []*view) {
	shared := &site{Config: config, zones: map[string][]netip.AddrPort{}, links: map[int]bool{}}
	for _, z := range config.Gateway.DNS().Zones {
		shared.zones[dns.Fqdn(z.Domain)] = z.Upstreams
	}
	for _, n := range config.Networks {
		shared.links[n.Link] = true
		views = append(views, &view{Network: n, site: shared, origin: dns.CanonicalName(n.Domain)})
	}

	byName := slices.SortedFunc(slices.Values(views), func(a, b *view) int { return cmp.Compare(a.Name.Key(), b.Name.Key()) })
	for _, v := range views {
		v.visible = []*view{v}
		for _, other := range byName {
			switch {
			case other == v:
			case v.DNS.Sees(other.Network.Network):
				v.visible = append(v.visible, other)
			default:
				v.hidden = append(v.hidden, other)
			}
		}
	}
	return views
}

// admits reports whether a query that arrives on a link is answered. While the uplink is absent, any unnamed link may be it.
func (v *view) admits(link int, source netip.Addr) bool {
	if link == v.Link && v.Contains(source) {
		return true
	}
	isInside := v.links[link] || v.Uplink != 0 && link != v.Uplink
	return link != 0 && isInside && v.DNS.Clients.Contains(source)
}

// zoneOf returns the resolvers of the longest zone that has a canonical name, or nil.
func (s *site) zoneOf(name string) []netip.AddrPort {
	if len(s.zones) == 0 {
		return nil
	}
	for _, start := range dns.Split(name) {
		if upstreams := s.zones[name[start:]]; upstreams != nil {
			return upstreams
		}
	}
	return nil
}
