package spec

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	// MaxZones is how many domains can have resolvers of their own.
	MaxZones = 1024
	// MaxZoneUpstreams is how many each can have.
	MaxZoneUpstreams = 16

	dnsPort = 53

	defaultCacheSize = 10_000
	maxCacheSize     = 1_000_000

	allNetworks = "*"
)

// DNS is the DNS settings that all networks share.
type DNS struct {
	Meta
	Upstreams []netip.AddrPort // none: the gateway's own resolvers
	Zones     []Zone           // by domain
	CacheSize int
}

// Zone is a domain that has resolvers of its own.
type Zone struct {
	Domain    string // lower case, no final dot
	Upstreams []netip.AddrPort
}

// NetworkDNS is one network's DNS service.
type NetworkDNS struct {
	Enabled bool
	Clients Ranges // who may ask besides the network's own addresses

	seesAll bool
	seen    []*Network // by name
}

// Sees reports whether the network's hosts resolve the names of another's.
func (d *NetworkDNS) Sees(other *Network) bool { return d.seesAll || slices.Contains(d.seen, other) }

func (p *parser) dns(meta Meta) Resource {
	at := meta.place()
	src := sourceOf[pb.Dns](meta)
	d := &DNS{Meta: meta, CacheSize: defaultCacheSize}
	d.Upstreams = p.upstreams(at.dot("upstreams"), src.GetUpstreams())
	d.Zones = p.zones(at.dot("zones"), src.GetZones())
	if src.CacheSize != nil {
		d.CacheSize = int(src.GetCacheSize())
	}
	if d.CacheSize > maxCacheSize {
		p.badValue(at.dot("cache_size"), formatUint(src.GetCacheSize()), "is more than the limit of %d", maxCacheSize)
	}
	return d
}

func (p *parser) upstreams(list place, texts []string) (upstreams []netip.AddrPort) {
	for i, text := range texts {
		resolver, ok := read(p, list.item(i), text, parseResolver)
		if !ok {
			continue
		}
		addr := resolver.Addr()
		if n := p.g.NetworkOf(addr); n != nil && n.DNS.Enabled && n.isGateway(addr) && resolver.Port() == dnsPort {
			p.conflict(list.item(i), text, "would send queries back to the gateway, at", n.gatewayPlace(FamilyOf(addr)))
		}
		upstreams = append(upstreams, resolver)
	}
	return upstreams
}

func (p *parser) zones(list place, sources []*pb.DnsZone) (zones []Zone) {
	if !p.checkLimit(list, len(sources), MaxZones) {
		return nil
	}
	seen := map[string]place{}
	for i, src := range sources {
		domainAt := list.item(i).dot("domain")
		domain, ok := require(p, domainAt, src.GetDomain(), parseDomain)
		if earlier, taken := seen[domain]; taken {
			p.conflict(domainAt, src.GetDomain(), "repeats", earlier)
		} else if ok {
			seen[domain] = domainAt
		}

		upstreamsAt := list.item(i).dot("upstreams")
		if len(src.GetUpstreams()) == 0 {
			p.refuse(upstreamsAt, "is required")
		}
		if p.checkLimit(upstreamsAt, len(src.GetUpstreams()), MaxZoneUpstreams) {
			zones = append(zones, Zone{domain, p.upstreams(upstreamsAt, src.GetUpstreams())})
		}
	}
	slices.SortFunc(zones, func(a, b Zone) int { return cmp.Compare(a.Domain, b.Domain) })
	return zones
}

func (p *parser) networkDNS(at place, src *pb.NetworkDns, n *Network) NetworkDNS {
	d := NetworkDNS{Enabled: src == nil || orTrue(src.Enabled), Clients: p.limitedBlocks(at.dot("clients"), src.GetClients())}
	d.seen, d.seesAll = p.networkList(at.dot("sees"), src.GetSees())
	d.seen = slices.DeleteFunc(d.seen, func(other *Network) bool { return other == n })
	return d
}

// networkList reads a list of networks' names, and returns them sorted, unless it has "*".
func (p *parser) networkList(list place, texts []string) (some []*Network, all bool) {
	if !p.checkLimit(list, len(texts), kinds[KindNetwork].limit) {
		return nil, false
	}
	for i, text := range texts {
		if strings.TrimSpace(text) == allNetworks {
			all = true
		} else if n, found := resolve[*Network](p, KindNetwork, list.item(i), text); found {
			some = append(some, n)
		}
	}
	if all {
		return nil, true
	}
	return sortedByName(some), false
}

// Effective returns the settings with every default filled in, in canonical spelling.
func (d *DNS) Effective() *pb.Dns {
	out := &pb.Dns{Upstreams: formatAll(d.Upstreams), CacheSize: new(uint32(d.CacheSize))}
	for _, z := range d.Zones {
		out.Zones = append(out.Zones, &pb.DnsZone{Domain: z.Domain, Upstreams: formatAll(z.Upstreams)})
	}
	return out
}

func (d *DNS) canonical() proto.Message { return d.Effective() }

func (d *NetworkDNS) canonical() *pb.NetworkDns {
	out := &pb.NetworkDns{Enabled: new(d.Enabled), Sees: keysOf("", d.seen), Clients: d.Clients.canonical()}
	if d.seesAll {
		out.Sees = []string{allNetworks}
	}
	return out
}
