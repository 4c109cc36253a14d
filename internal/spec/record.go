package spec

import (
	"cmp"
	"iter"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	maxRecords = 65536
	// MaxRecordValues is how many values a record can have.
	MaxRecordValues = 64
	// maxRecordsOfHost bounds the work of one query.
	maxRecordsOfHost = 64

	// LocalTTL is how long the gateway's own answers may be cached, unless a record says otherwise. It is short because hosts move.
	LocalTTL = 5 * time.Second
	// maxTTL is RFC 2181's.
	maxTTL = math.MaxInt32 * time.Second
)

// Record is a name that the DNS server answers for.
type Record struct {
	Meta
	Host string     // lower case, no final dot; a wildcard starts with "*."
	Type RecordType // AnyAddress if it has, or may have, addresses of both families
	TTL  time.Duration

	// It has one of these.
	Values      []dns.RR // sorted, with no owner and no TTL
	Reservation *Reservation

	networks []*Network // none: all
}

// IsFor reports whether a network's hosts resolve the record.
func (r *Record) IsFor(n *Network) bool { return r.networks == nil || slices.Contains(r.networks, n) }

// ValuesAt returns the record's values while its reservation's host, if it has one, is at these addresses. They may be zero.
func (r *Record) ValuesAt(addresses []netip.Addr) []dns.RR {
	if r.Reservation == nil {
		return r.Values
	}
	var values []dns.RR
	for _, addr := range addresses {
		if addr.IsValid() && r.Type.Holds(addr) {
			values = append(values, AddressValue(addr))
		}
	}
	return values
}

// RecordsOf yields the records that have exactly this host.
func (g *Gateway) RecordsOf(host string) iter.Seq[*Record] {
	return g.recordHosts.Between(recordAt{host: host}, recordAt{host, math.MaxUint64})
}

type recordAt struct {
	host     string
	position Position
}

func (r recordAt) Compare(other recordAt) int {
	return cmp.Or(strings.Compare(r.host, other.host), r.position.Compare(other.position))
}

func (r *Record) uses() []Resource   { return Target{Reservation: r.Reservation}.uses() }
func (r *Record) release(c *holders) { c.recordHosts.Delete(recordAt{r.Host, r.Position}) }

func (p *parser) record(meta Meta) Resource {
	at := meta.place()
	src := sourceOf[pb.DnsRecord](meta)
	r := &Record{Meta: meta, TTL: LocalTTL}
	r.Host, _ = require(p, at.dot("host"), src.GetHost(), parseRecordHost)
	if given(src.GetTtl()) {
		r.TTL, _ = read(p, at.dot("ttl"), src.GetTtl(), parseTTL)
	}
	r.networks, _ = p.networkList(at.dot("networks"), src.GetNetworks())
	p.recordData(r, src)
	if r.Host != "" {
		p.takeHost(r, src.GetHost())
	}
	return r
}

func (p *parser) recordData(r *Record, src *pb.DnsRecord) {
	at := r.place()
	typeOK := true
	if given(src.GetType()) {
		r.Type, typeOK = read(p, at.dot("type"), src.GetType(), keyword(recordTypes...))
	}
	switch hasValues := len(src.GetValues()) > 0; {
	case !typeOK:
	case hasValues && given(src.GetReservation()):
		p.conflict(at.dot("reservation"), src.GetReservation(), "cannot be given together with", at.dot("values"))
	case hasValues:
		p.recordValues(r, src)
	case !given(src.GetReservation()):
		p.refuse(at, "needs values or reservation")
	case !r.Type.IsAddress():
		p.conflict(at.dot("type"), src.GetType(), "is not A or AAAA, and so cannot follow", at.dot("reservation"))
	case r.Type == AAAA:
		r.Reservation = p.reservedTarget(at.dot("reservation"), IPv6, src.GetReservation()).Reservation
	default:
		r.Reservation = p.reservedTarget(at.dot("reservation"), IPv4, src.GetReservation()).Reservation
	}
}

func (p *parser) recordValues(r *Record, src *pb.DnsRecord) {
	at := r.place().dot("values")
	texts := src.GetValues()
	if !p.checkLimit(at, len(texts), MaxRecordValues) {
		return
	}
	if r.Type == AnyAddress && len(texts) == 1 && looksLikeName(texts[0]) {
		r.Type = CNAME
	}
	if r.Type == CNAME && len(texts) > 1 {
		p.refuse(at, "has %d entries, and a CNAME has one", len(texts))
	}
	r.Values = readAll(p, at, texts, r.Type.parseValue)
	slices.SortFunc(r.Values, func(a, b dns.RR) int { return cmp.Compare(FormatAnswer(a), FormatAnswer(b)) })
	r.Values = slices.CompactFunc(r.Values, dns.IsDuplicate)

	if last := len(r.Values) - 1; last >= 0 && r.Values[0].Header().Rrtype == r.Values[last].Header().Rrtype {
		r.Type = RecordType(r.Values[0].Header().Rrtype)
	}
}

// takeHost checks a record against the others of its host. As in take, the later of two is blamed.
func (p *parser) takeHost(r *Record, text string) {
	at := r.place().dot("host")
	others := slices.Collect(p.g.RecordsOf(r.Host))
	earlier := 0
	for _, other := range others {
		if other.Position.Compare(r.Position) > 0 {
			p.recheck(other)
			continue
		}
		earlier++
		if (r.Type == CNAME || other.Type == CNAME) && r.sharesNetworkWith(other) {
			p.conflict(at, text, "cannot have both a CNAME and another record, as it does with", other.place().dot("host"))
			return
		}
	}
	if earlier == maxRecordsOfHost {
		p.badValue(at, text, "has more than the limit of %d records", maxRecordsOfHost)
		return
	}
	p.g.recordHosts.Set(recordAt{r.Host, r.Position}, r)
}

func (r *Record) sharesNetworkWith(other *Record) bool {
	return r.networks == nil || slices.ContainsFunc(r.networks, other.IsFor)
}

func parseRecordHost(text string) (string, error) {
	below, isWildcard := strings.CutPrefix(strings.TrimSpace(text), "*.")
	host, err := parseDomain(below)
	switch {
	case err != nil:
		return "", misspelt(text, "is not a name such as www.example.org or *.example.org")
	case isWildcard:
		return "*." + host, nil
	default:
		return host, nil
	}
}

func parseTTL(text string) (time.Duration, error) {
	ttl, err := ParseDuration(text)
	if err == nil && (ttl%time.Second != 0 || ttl > maxTTL) {
		return 0, misspelt(text, "is not a whole number of seconds up to %d", maxTTL/time.Second)
	}
	return ttl, err
}

func (r *Record) canonical() proto.Message {
	out := &pb.DnsRecord{Name: string(r.Name), Host: r.Host, Type: r.Type.String(), Ttl: FormatDuration(r.TTL), Networks: keysOf("", r.networks)}
	for _, value := range r.Values {
		out.Values = append(out.Values, formatValue(value))
	}
	if r.Reservation != nil {
		out.Reservation = string(r.Reservation.Name.Key())
	}
	return out
}
