package dnsmasq

import (
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// domain is what dnsmasq puts after the names of some hosts, or of all.
type domain struct {
	at      place
	name    string
	hosts   netipx.IPRange
	link    string
	isLocal bool // names under it are never forwarded
}

func (d domain) isForAll() bool { return !d.hosts.IsValid() && d.link == "" }

func (im *importer) readDomains() (domains []domain) {
	for _, s := range im.take("domain") {
		texts := textsOf(s.value)
		d := domain{at: s.at, name: canonical(texts[0]), isLocal: nth(texts, 2) == "local"}
		prefix, _ := netip.ParsePrefix(nth(texts, 1))
		first, _ := netip.ParseAddr(nth(texts, 1))
		last, _ := netip.ParseAddr(nth(texts, 2))
		switch {
		case prefix.IsValid():
			d.hosts = netipx.RangeOfPrefix(prefix.Masked())
		case last.IsValid():
			d.hosts = netipx.IPRangeFrom(first, last)
		case first.IsValid():
			d.hosts = netipx.IPRangeFrom(first, first)
		default:
			d.link = nth(texts, 1)
		}
		domains = append(domains, d)
	}
	return domains
}

func canonical(name string) string { return strings.ToLower(strings.Trim(name, ".")) }

// domainAt returns the last domain that is for addr in particular, else the last that is for all, else zero.
func (s *site) domainAt(addr netip.Addr) (found domain) {
	for _, d := range s.domains {
		n := s.networkOn(d.link)
		if d.hosts.Contains(addr) || n != nil && n.subnet.Contains(addr) || d.isForAll() && found.isForAll() {
			found = d
		}
	}
	return found
}

func (s *site) addDomain(n *network) {
	typical := n.address
	if n.pool != nil {
		typical = n.pool.start
	}
	chosen := s.domainAt(typical)
	if chosen.name != "" {
		s.amend(n, chosen.at, &pb.Network{Domain: chosen.name})
	}
	hosts := netipx.RangeOfPrefix(n.subnet)
	for _, d := range s.domains {
		isPartial := d.hosts.Overlaps(hosts) && (hosts.From().Next().Less(d.hosts.From()) || d.hosts.To().Less(hosts.To().Prev()))
		if isPartial {
			s.report(d.at, changed, "a network has one domain for all its hosts, here %s; other names go in dns_records", spec.Quote(s.Into.Network(n.name).Domain))
		}
	}
}

// addDomainOption carries over option 15, which in dnsmasq need not be the domain that it answers for.
func (s *site) addDomainOption(n *network, r *rule) {
	told := canonical(string(s.dhcp.parsed[r].bytes))
	switch {
	case told == "" || told == n.found.GetDomain():
	case n.found.GetDomain() == "":
		s.amend(n, r.at, &pb.Network{Domain: told})
	default:
		s.report(r.at, changed, "hosts are told the network's domain, and %s only in dhcp.dns_search", spec.Quote(told))
		s.amendDHCP(n, r.at, &pb.Dhcp{DnsSearch: []string{told}})
	}
}

// isWithin reports whether a name is one of the domains, or under one.
func isWithin(name string, domains ...string) bool {
	return slices.ContainsFunc(domains, func(d string) bool { return name == d || strings.HasSuffix(name, "."+d) })
}
