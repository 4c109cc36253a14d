package dnsd

import (
	"cmp"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/spec"
)

// maxAliases ends a loop of CNAME records.
const maxAliases = 8

// referral is the part of a query that only an upstream can answer.
type referral struct {
	question dns.Question
	zone     []netip.AddrPort // nil for the usual upstreams
	exists   bool             // the gateway has records of other types for the name, whatever the upstream says
}

// resolve fills in the reply as far as the gateway can, and returns what is left, if anything is.
func (v *view) resolve(reply *dns.Msg, question dns.Question) *referral {
	for range maxAliases {
		name := dns.CanonicalName(question.Name)
		n, isLocal := v.find(name, question.Qtype)
		if !isLocal {
			return v.refer(reply, referral{question, v.zoneOf(name), n.exists})
		}
		alias := v.answer(reply, question, n)
		if alias == "" {
			return nil
		}
		question.Name = alias
	}
	reply.Answer = nil
	reply.Rcode = dns.RcodeServerFailure
	return nil
}

// find reports false if the question is not the gateway's to answer.
func (v *view) find(name string, qtype uint16) (n node, isLocal bool) {
	n = v.known(name)
	if !n.isWhole && !n.has(qtype) {
		// Unlike in a zone, a record of another type hides no wildcard: the question would go upstream, around it.
		if wildcard := v.wildcardOf(name); !n.exists || wildcard.has(qtype) {
			n = wildcard
		}
	}
	isAnswered := n.isWhole || n.has(qtype)
	if !isAnswered && v.zoneOf(name) != nil {
		return n, false
	}
	if zone, found := v.authorityInSight(name); found {
		n.apex = zone.apex
		n.exists = n.exists || zone.exists
		return n, true
	}
	if isAnswered {
		return n, true
	}
	return v.findOutside(name, qtype, n)
}

// findOutside is find for a name outside the networks' domains, of which the gateway knows n.
func (v *view) findOutside(name string, qtype uint16, n node) (_ node, isLocal bool) {
	if reserved, found := special(name); found {
		return reserved, true
	}
	// Only for addresses, or a host that calls itself "com" would take that zone's keys and servers from its neighbours.
	if (qtype == dns.TypeA || qtype == dns.TypeAAAA) && dns.CountLabel(name) == 1 {
		if host := v.bare(name); host.exists {
			return host, true
		}
	}
	if !v.Masquerade {
		return n, n.exists
	}
	if denial, found := v.hide(name); found {
		denial.exists = denial.exists || n.exists
		return denial, true
	}
	return n, false
}

// authorityInSight picks the closest, if the domains are nested.
func (v *view) authorityInSight(name string) (closest node, found bool) {
	for _, other := range v.visible {
		if n, has := other.authority(name); has && len(n.apex) > len(closest.apex) {
			closest = n
		}
	}
	return closest, closest.apex != ""
}

// refer refuses a name that the network may not ask about. An alias that leads to one is still an answer.
func (v *view) refer(reply *dns.Msg, r referral) *referral {
	if r.zone != nil || v.Masquerade {
		return &r
	}
	if len(reply.Answer) == 0 {
		reply.Rcode = dns.RcodeRefused
	}
	return nil
}

// answer adds what n has for the question, and returns the name that it is an alias of, if that has to be followed.
// Records carry the name as it was spelled, since some resolvers check its case.
func (v *view) answer(reply *dns.Msg, question dns.Question, n node) (alias string) {
	reply.Authoritative = true
	if n.exists && strings.EqualFold(question.Name, n.apex) && !n.has(dns.TypeCNAME) {
		n.add([]dns.RR{v.soa(n.apex)}, spec.LocalTTL)
	}
	var records []dns.RR
	for _, value := range n.values {
		isAsked := question.Qtype == value.Header().Rrtype || question.Qtype == dns.TypeANY
		cname, isAlias := value.(*dns.CNAME)
		if isAlias && !isAsked {
			alias = cname.Target
		}
		if isAsked || isAlias {
			records = append(records, owned(value, question.Name, n.ttl))
		}
	}
	if len(records) > 1 {
		records = dns.Dedup(records, nil)
	}
	reply.Answer = append(reply.Answer, records...)
	if len(records) == 0 {
		reply.Ns = []dns.RR{v.soa(cmp.Or(n.apex, question.Name))}
	}
	if !n.exists {
		reply.Rcode = dns.RcodeNameError
	}
	return alias
}

func owned(value dns.RR, owner string, ttl time.Duration) dns.RR {
	record := dns.Copy(value)
	record.Header().Name = owner
	record.Header().Ttl = seconds(ttl)
	return record
}

func seconds(d time.Duration) uint32 { return uint32(d / time.Second) }

// soa exists to say how long a denial may be cached. Nothing transfers the
// zone, so its other fields are those of RFC 6303.
func (v *view) soa(apex string) dns.RR {
	ttl := seconds(spec.LocalTTL)
	return &dns.SOA{
		Hdr: dns.RR_Header{Name: apex, Rrtype: dns.TypeSOA, Class: dns.ClassINET, Ttl: ttl}, Ns: v.origin, Mbox: "nobody.invalid.",
		Serial: 1, Refresh: 3600, Retry: 1200, Expire: 604800, Minttl: ttl,
	}
}

// complete adds an upstream's answer, which is nil if there was none, to a reply that may hold aliases.
func (r *referral) complete(reply, upstream *dns.Msg) {
	if upstream == nil {
		reply.Answer = nil
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	for _, record := range upstream.Answer {
		if header := record.Header(); strings.EqualFold(header.Name, r.question.Name) {
			header.Name = r.question.Name // another client may have asked first, in its own spelling
		}
	}
	reply.Rcode = upstream.Rcode
	if r.exists {
		reply.Rcode = dns.RcodeSuccess
	}
	reply.AuthenticatedData = upstream.AuthenticatedData && len(reply.Answer) == 0 && reply.Rcode == upstream.Rcode
	reply.Answer = append(reply.Answer, upstream.Answer...)
	reply.Ns = upstream.Ns
	reply.Extra = upstream.Extra
}
