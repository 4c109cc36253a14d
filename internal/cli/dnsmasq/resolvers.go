package dnsmasq

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"
	"go4.org/netipx"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file carries over where dnsmasq sends the queries that it cannot answer.

const (
	systemResolvers = "/etc/resolv.conf"
	// usualServers stands in a zone for the servers of all other names.
	usualServers = "#"
)

// forwarding is what the server lines and their like come to.
type forwarding struct {
	found    *pb.Dns
	usual    []string // also those of the machine
	followed bool     // those are the machine's alone, and the agent goes on following them
	zones    []*zone
	byName   map[string]*zone
}

// zone is a domain with servers of its own. With none, its names are never forwarded.
type zone struct {
	at      place
	domain  string
	servers []string
}

func (s *site) addResolvers() error {
	f := &forwarding{found: &pb.Dns{}, byName: map[string]*zone{}}
	for _, line := range s.take("server", "local", "rev-server") {
		s.readServer(f, line)
	}
	if err := s.addMachinesResolvers(f); err != nil {
		return err
	}
	s.forwardUnknownNames(f)
	for _, z := range f.zones {
		s.addZone(f, z)
	}
	line := s.take("cache-size").last()
	if line.name != "" {
		if size, err := strconv.ParseUint(parseField(line.value).text, 10, 32); err == nil {
			s.amendDNS(f, line.at, &pb.Dns{CacheSize: new(uint32(size))})
		} else {
			s.report(line.at, skipped, "%s is not a number for dns.cache_size", spec.Quote(line.value))
		}
	}
	s.addService()
	return nil
}

func (s *site) amendDNS(f *forwarding, at place, patch *pb.Dns) {
	found := proto.CloneOf(f.found)
	proto.Merge(found, patch)
	accepted := s.carry(at, &pb.Spec{Dns: filledIn(s.given.GetDns(), found)})
	if accepted {
		f.found = found
	}
}

// splitDomains reads a value such as /a.example/b.example/10.0.0.1.
func splitDomains(value string) (domains []string, rest string) {
	parts := strings.Split(parseField(value).text, "/")
	if len(parts) < 3 || parts[0] != "" {
		return nil, parseField(value).text
	}
	for _, d := range parts[1 : len(parts)-1] {
		domains = append(domains, canonical(d))
	}
	return domains, parts[len(parts)-1]
}

func (s *site) readServer(f *forwarding, line setting) {
	domains, server := splitDomains(line.value)
	if line.name == "rev-server" {
		texts := textsOf(line.value)
		prefix, err := netip.ParsePrefix(texts[0])
		if err != nil {
			s.report(line.at, skipped, "%s is not a subnet; name its reverse zone in dns.zones", spec.Quote(texts[0]))
			return
		}
		domains = reverseZones(prefix)
		server = nth(texts, 1)
	}
	server, source, hasSource := strings.Cut(server, "@")
	if hasSource {
		s.report(line.at, changed, "%s is left out: queries leave as the machine's routes say", spec.Quote("@"+source))
	}
	if host, port, hasPort := strings.Cut(server, "#"); hasPort && host != "" {
		server = net.JoinHostPort(host, port)
	}

	if domains == nil || slices.Contains(domains, "#") {
		s.addUsualServer(f, line.at, server)
		return
	}
	for _, d := range domains {
		if d == "" {
			s.report(line.at, skipped, "bare names have no resolvers of their own; dns.zones takes domains")
			continue
		}
		z := f.zoneFor(line.at, d)
		if server != "" && !slices.Contains(z.servers, server) && len(z.servers) <= spec.MaxZoneUpstreams {
			z.servers = append(z.servers, server)
		}
	}
}

func (s *site) addUsualServer(f *forwarding, at place, server string) {
	switch {
	case slices.Contains(f.usual, server):
	case len(f.usual) == spec.MaxZoneUpstreams:
		s.report(at, skipped, "dns.upstreams has %d resolvers already, which are tried in order", len(f.usual))
	default:
		s.amendDNS(f, at, &pb.Dns{Upstreams: []string{server}})
		f.usual = f.found.GetUpstreams()
	}
}

func (f *forwarding) zoneFor(at place, domain string) *zone {
	if f.byName[domain] == nil {
		f.byName[domain] = &zone{at: at, domain: domain}
		f.zones = append(f.zones, f.byName[domain])
	}
	return f.byName[domain]
}

// reverseZones returns the fewest zones that make up a prefix. A label stands for 8 bits of IPv4, or 4 of IPv6.
func reverseZones(prefix netip.Prefix) (zones []string) {
	perLabel := 4
	if prefix.Addr().Is4() {
		perLabel = 8
	}
	bits := (prefix.Bits() + perLabel - 1) / perLabel * perLabel
	for addr := prefix.Masked().Addr(); prefix.Contains(addr); addr = netipx.PrefixLastIP(netip.PrefixFrom(addr, bits)).Next() {
		labels := strings.Split(reverseName(addr), ".")
		zones = append(zones, strings.Join(labels[(addr.BitLen()-bits)/perLabel:], "."))
	}
	return zones
}

func reverseName(addr netip.Addr) string {
	name, _ := dns.ReverseAddr(addr.WithZone("").String())
	return canonical(name)
}

// addMachinesResolvers reads resolv.conf. If its servers are the only ones, the agent goes on following that file.
func (s *site) addMachinesResolvers(f *forwarding) error {
	file := s.take("resolv-file").last()
	path := cmp.Or(parseField(file.value).text, systemResolvers)
	noResolv := s.take("no-resolv")
	if noResolv != nil {
		return nil
	}
	if err := s.follow(include{at: file.at, path: path, setting: "resolv.conf"}); err != nil {
		return err
	}
	isFollowed := path == systemResolvers && f.usual == nil
	for _, line := range s.take("resolv.conf") {
		words := strings.Fields(line.value)
		addr, err := netip.ParseAddr(nth(words, 1))
		n := s.networkAt(addr)
		switch {
		case words[0] != "nameserver" || err != nil:
		case addr.String() == "127.0.0.1" || addr == netip.IPv6Loopback() || n != nil && n.address == addr:
			s.report(line.at, warning, "the gateway itself resolves through dnsmasq; give it another resolver before the switch")
		case isFollowed && addr.IsLoopback(): // a stub resolver, such as systemd-resolved's; the agent finds the servers behind it
			f.followed = true
		case isFollowed:
			f.followed = true
			f.usual = append(f.usual, addr.String())
		default:
			s.addUsualServer(f, line.at, addr.String())
		}
	}
	return nil
}

// forwardUnknownNames makes a zone of each network's domain that dnsmasq forwards, since the agent would deny the names there that it lacks.
func (s *site) forwardUnknownNames(f *forwarding) {
	var settled []string
	for _, z := range f.zones {
		settled = append(settled, z.domain)
	}
	for _, d := range s.domains {
		if d.isLocal {
			settled = append(settled, d.name)
		}
	}
	for _, n := range s.networks {
		if name := n.found.GetDomain(); name != "" && (f.usual != nil || f.followed) && !isWithin(name, settled...) {
			f.zoneFor(s.domainAt(n.address).at, name).servers = []string{usualServers}
		}
	}
}

func (s *site) addZone(f *forwarding, z *zone) {
	servers := z.servers
	isUsual := slices.Contains(servers, usualServers)
	if isUsual {
		servers = f.usual
	}
	if isUsual && servers != nil && f.followed {
		s.report(z.at, warning, "dnsmasq forwards unknown names under %s, so it is in dns.zones, with the resolvers that the machine has now; "+
			"delete that zone if it has no names elsewhere", spec.Quote(z.domain))
	}
	switch {
	case isUsual && servers == nil:
		s.report(z.at, changed, "the resolvers for unknown names under %s are not known; if it has names elsewhere, put it in dns.zones", spec.Quote(z.domain))
	case z.servers == nil && s.isOwnZone(z.domain):
	case z.servers == nil:
		s.report(z.at, skipped, "unknown names under %s are forwarded, since it is no network's domain; to block them, give dns_records the value 0.0.0.0", spec.Quote(z.domain))
	case len(f.found.GetZones()) == spec.MaxZones:
		s.report(z.at, skipped, "dns.zones is at its limit of %d", spec.MaxZones)
	default:
		s.amendDNS(f, z.at, &pb.Dns{Zones: []*pb.DnsZone{{Domain: z.domain, Upstreams: servers}}})
	}
}

// isOwnZone reports whether the agent denies unknown names in a domain by itself.
func (s *site) isOwnZone(domain string) bool {
	return isWithin(domain, "localhost", "invalid", "onion") || slices.ContainsFunc(s.Into.Networks(), func(n *spec.Network) bool {
		return isWithin(domain, n.Domain) || isWithin(domain, reverseZones(n.Subnet)...)
	})
}

// addService lets every network resolve all names, as under dnsmasq, unless that serves no DNS.
func (s *site) addService() {
	port := s.take("port").last()
	number := cmp.Or(parseField(port.value).text, "53")
	if number != "0" && number != "53" {
		s.report(port.at, skipped, "the agent serves DNS on port 53 only; to leave that to another program, turn off the networks' dns.enabled")
	}
	for _, n := range s.networks {
		switch {
		case number == "0" && n.found.GetDhcp().GetDnsServers() == nil:
			s.amend(n, port.at, &pb.Network{Dns: &pb.NetworkDns{Enabled: new(false)}, Dhcp: &pb.Dhcp{PushDns: new(false)}})
		case number == "0":
			s.amend(n, port.at, &pb.Network{Dns: &pb.NetworkDns{Enabled: new(false)}})
		case len(s.networks) > 1:
			s.amend(n, port.at, &pb.Network{Dns: &pb.NetworkDns{Sees: []string{"*"}}})
		}
		dhcp := n.found.GetDhcp()
		if dhcp != nil && dhcp.PushDns != nil && n.pool != nil && (n.found.GetDomain() != "" || dhcp.GetDnsSearch() != nil) {
			s.report(n.pool.at, changed, "hosts that get no DNS server get no domain or search list either; for those, set dhcp.dns_servers and drop push_dns")
		}
	}
}
