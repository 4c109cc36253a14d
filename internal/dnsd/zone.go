package dnsd

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// ttl is how long, in seconds, a local answer or denial may be cached. It is
// short because hosts move.
const ttl = 5

// zone answers one network's queries. It is replaced, never changed.
type zone struct {
	Zone
	*quotas
	origin    string // the domain, with its final dot
	upstreams *upstreams
	others    []*zone // of the gateway's other networks
}

func newZone(z Zone, q *quotas, u *upstreams) *zone {
	z.Prefixes = slices.Clone(z.Prefixes)
	return &zone{Zone: z, quotas: q, origin: dns.CanonicalName(z.Domain), upstreams: u}
}

func (z *zone) contains(addr netip.Addr) bool {
	return slices.ContainsFunc(z.Prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// answerLocally fills in the reply, unless the question is to be forwarded.
func (z *zone) answerLocally(reply *dns.Msg, question dns.Question) (answered bool) {
	n, local := z.lookup(question.Name)
	if !local {
		n, local = lookupSpecial(question.Name)
	}
	if !local && z.Recurse {
		n, local = z.hideOthers(question.Name)
	}
	switch {
	case local:
		z.answer(reply, question, n)
	case !z.Recurse:
		reply.Rcode = dns.RcodeRefused
	}
	return local || !z.Recurse
}

// lookupSpecial knows the names that no resolver may pass on (RFC 6761, RFC 7686).
func lookupSpecial(spelled string) (node, bool) {
	name := dns.CanonicalName(spelled)
	for _, apex := range []string{"invalid.", "onion."} {
		if dns.IsSubDomain(apex, name) {
			return node{apex: apex}, true
		}
	}
	if !dns.IsSubDomain("localhost.", name) {
		return node{}, false
	}
	loopbacks := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	return node{apex: "localhost.", exists: true, records: addressRecords(spelled, loopbacks)}, true
}

// hideOthers denies the names of other networks' hosts, which an upstream has no business hearing.
// The rest of their domains is forwarded, since a network's domain may also be a public one.
func (z *zone) hideOthers(spelled string) (node, bool) {
	name := dns.CanonicalName(spelled)
	reverse, isReverse := parseReverse(name)
	for _, other := range z.others {
		if network, within := other.prefixOf(reverse); isReverse && within {
			return node{apex: reverse.apex(network), exists: !reverse.stray && !reverse.prefix.IsSingleIP()}, true
		}
		if host, under := other.hostIn(name); under && len(other.Hosts.Addresses(host)) > 0 {
			return node{apex: other.origin}, true
		}
	}
	return node{}, false
}

// node is what the zone knows of one name.
type node struct {
	apex    string // the owner of the SOA record above it
	exists  bool   // true also for a name with no records, but names below it
	records []dns.RR
}

// lookup reports false if the name is not the network's to answer. Records
// carry the name as it was spelled, since some resolvers check its case.
func (z *zone) lookup(spelled string) (node, bool) {
	name := dns.CanonicalName(spelled)
	reverse, isReverse := parseReverse(name)
	if network, within := z.prefixOf(reverse); isReverse && within {
		return z.pointer(spelled, reverse, network), true
	}
	if name == z.origin {
		return node{apex: z.origin, exists: true}, true
	}
	host, under := z.hostIn(name)
	if !under {
		return node{}, false
	}
	records := addressRecords(spelled, z.Hosts.Addresses(host))
	return node{apex: z.origin, exists: len(records) > 0, records: records}, true
}

func (z *zone) prefixOf(reverse reverseName) (_ netip.Prefix, within bool) {
	i := slices.IndexFunc(z.Prefixes, reverse.within)
	if i < 0 {
		return netip.Prefix{}, false
	}
	return z.Prefixes[i], true
}

// hostIn returns a canonical name without the zone's domain, if it is under that.
func (z *zone) hostIn(name string) (host string, under bool) {
	host, under = strings.CutSuffix(name, z.origin)
	// IsSubDomain compares labels, so an escaped dot inside one separates nothing.
	return strings.TrimSuffix(host, "."), under && host != "" && dns.IsSubDomain(z.origin, name)
}

func addressRecords(name string, addresses []netip.Addr) (records []dns.RR) {
	for _, addr := range addresses {
		if addr.Is4() {
			records = append(records, &dns.A{Hdr: header(name, dns.TypeA), A: addr.AsSlice()})
		} else {
			records = append(records, &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: addr.AsSlice()})
		}
	}
	return records
}

func (z *zone) pointer(spelled string, reverse reverseName, network netip.Prefix) node {
	n := node{apex: reverse.apex(network)}
	switch {
	case reverse.stray:
	case !reverse.prefix.IsSingleIP():
		n.exists = true
	default:
		host, known := z.Hosts.Name(reverse.prefix.Addr())
		target := host + "." + z.origin
		// A reservation's name, such as "a..b", need not be a domain name.
		if _, valid := dns.IsDomainName(target); known && valid {
			n.exists = true
			n.records = []dns.RR{&dns.PTR{Hdr: header(spelled, dns.TypePTR), Ptr: target}}
		}
	}
	return n
}

func (z *zone) answer(reply *dns.Msg, question dns.Question, n node) {
	reply.Authoritative = true
	if n.exists && strings.EqualFold(question.Name, n.apex) {
		n.records = append(n.records, z.soa(question.Name))
	}
	for _, rr := range n.records {
		if question.Qtype == rr.Header().Rrtype || question.Qtype == dns.TypeANY {
			reply.Answer = append(reply.Answer, rr)
		}
	}
	if len(reply.Answer) == 0 {
		reply.Ns = []dns.RR{z.soa(n.apex)}
	}
	if !n.exists {
		reply.Rcode = dns.RcodeNameError
	}
}

// soa exists to say how long a denial may be cached. Nothing transfers the
// zone, so its other fields are those of RFC 6303.
func (z *zone) soa(apex string) dns.RR {
	return &dns.SOA{
		Hdr: header(apex, dns.TypeSOA), Ns: z.origin, Mbox: "nobody.invalid.",
		Serial: 1, Refresh: 3600, Retry: 1200, Expire: 604800, Minttl: ttl,
	}
}

func header(name string, rrtype uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: rrtype, Class: dns.ClassINET, Ttl: ttl}
}
