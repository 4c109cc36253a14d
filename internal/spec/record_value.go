package spec

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/miekg/dns"
)

// maxText is how many bytes a TXT value can have. It holds a DKIM key of 4,096 bits several times.
const maxText = 4096

// RecordType is the type of a DNS record.
type RecordType uint16

// The types that a record can have.
const (
	AnyAddress RecordType = 0

	A     = RecordType(dns.TypeA)
	AAAA  = RecordType(dns.TypeAAAA)
	CNAME = RecordType(dns.TypeCNAME)
	TXT   = RecordType(dns.TypeTXT)
	SRV   = RecordType(dns.TypeSRV)
	MX    = RecordType(dns.TypeMX)
	PTR   = RecordType(dns.TypePTR)
)

var recordTypes = []RecordType{A, AAAA, CNAME, TXT, SRV, MX, PTR}

func (t RecordType) String() string {
	if t == AnyAddress {
		return ""
	}
	return dns.TypeToString[uint16(t)]
}

// IsAddress reports whether records of the type hold addresses.
func (t RecordType) IsAddress() bool { return t == AnyAddress || t == A || t == AAAA }

// Holds reports whether a record of the type can have addr.
func (t RecordType) Holds(addr netip.Addr) bool {
	return t == AnyAddress || t == A && addr.Is4() || t == AAAA && addr.Is6()
}

// AddressValue returns an A or an AAAA record, with no owner and no TTL.
func AddressValue(addr netip.Addr) dns.RR {
	if addr.Is4() {
		return &dns.A{Hdr: A.header(), A: addr.AsSlice()}
	}
	return &dns.AAAA{Hdr: AAAA.header(), AAAA: addr.AsSlice()}
}

// FormatAnswer writes a record's type and its data: "A 10.77.0.20".
func FormatAnswer(value dns.RR) string {
	return RecordType(value.Header().Rrtype).String() + " " + formatValue(value)
}

func formatValue(value dns.RR) string {
	return strings.TrimPrefix(value.String(), value.Header().String())
}

func (t RecordType) header() dns.RR_Header {
	return dns.RR_Header{Rrtype: uint16(t), Class: dns.ClassINET}
}

// parseValue takes every name as a full one, with or without its final dot.
func (t RecordType) parseValue(text string) (dns.RR, error) {
	switch t {
	case CNAME:
		name, err := parseDomain(text)
		return &dns.CNAME{Hdr: t.header(), Target: name + "."}, err
	case PTR:
		name, err := parseDomain(text)
		return &dns.PTR{Hdr: t.header(), Ptr: name + "."}, err
	case MX:
		numbers, name, err := parseNumbersAndName(text, 1, `a preference and a name, such as "10 mail.example.org"`)
		return &dns.MX{Hdr: t.header(), Preference: numbers[0], Mx: name}, err
	case SRV:
		numbers, name, err := parseNumbersAndName(text, 3, `a priority, a weight, a port and a name, such as "0 5 389 ldap.example.org"`)
		return &dns.SRV{Hdr: t.header(), Priority: numbers[0], Weight: numbers[1], Port: numbers[2], Target: name}, err
	case TXT:
		texts, err := parseTexts(text)
		return &dns.TXT{Hdr: t.header(), Txt: texts}, err
	default:
		return t.parseAddress(text)
	}
}

func (t RecordType) parseAddress(text string) (dns.RR, error) {
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	switch {
	case err == nil && isPlain(addr) && t.Holds(addr):
		return AddressValue(addr), nil
	case t == AnyAddress:
		return nil, misspelt(text, "is not an address; for other data, give a type")
	default:
		return nil, misspelt(text, "is not an address that an %s record can have", t)
	}
}

// looksLikeName is false for a mistyped address, whose last label is a number.
func looksLikeName(text string) bool {
	name, err := parseDomain(text)
	last := name[strings.LastIndex(name, ".")+1:]
	return err == nil && unicode.IsLetter(rune(last[0]))
}

// parseNumbersAndName returns count numbers even with an error. The name "." says that there is no such service.
func parseNumbersAndName(text string, count int, form string) (numbers []uint16, name string, err error) {
	numbers = make([]uint16, count)
	words := strings.Fields(text)
	if len(words) != count+1 {
		return numbers, "", misspelt(text, "is not %s", form)
	}
	for i := range numbers {
		n, err := strconv.ParseUint(words[i], 10, 16)
		if err != nil {
			return numbers, "", misspelt(text, "is not %s", form)
		}
		numbers[i] = uint16(n)
	}
	if words[count] != "." {
		name, err = parseDomain(words[count])
	}
	return numbers, name + ".", err
}

var textEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// parseTexts reads quoted strings as a zone file has them. Anything else is one text, since a spec file's own quotes
// are gone by now: a zone file would split it at each space, and drop all that follows a semicolon.
func parseTexts(text string) (texts []string, err error) {
	s, err := parseText(text)
	switch {
	case err != nil:
		return nil, err
	case s == "":
		return []string{""}, nil
	case len(s) > maxText:
		return nil, misspelt(text, "is longer than the limit of %d bytes", maxText)
	case !strings.HasPrefix(s, `"`):
		for part := range slices.Chunk([]byte(s), 255) {
			texts = append(texts, textEscapes.Replace(string(part)))
		}
		return texts, nil
	}
	record, err := dns.NewRR(". TXT " + s)
	if err != nil {
		return nil, misspelt(text, `is not a list of quoted strings, such as "one" "two"`)
	}
	return record.(*dns.TXT).Txt, nil
}
