package dnsmasq

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file carries over the names that dnsmasq answers for by itself.

var (
	notInRecordName = regexp.MustCompile(`[^a-z0-9._-]+`)

	// Every machine's hosts file has these, and they mean nothing to another.
	stockName = regexp.MustCompile(`^(localhost[46]?|ip6-[a-z]+|broadcasthost)$`)
	// Debian lists the machine's own name at this address.
	debianHostAddress = netip.MustParseAddr("127.0.1.1")

	textEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
)

// recordID tells records apart. Lines with the same one make one record.
type recordID struct {
	host string
	kind spec.RecordType
}

type record struct {
	recordID
	at     place
	values []string
	ttl    string
}

// records are in the order in which they are first named.
type records struct {
	all  []*record
	byID map[recordID]*record
}

func (rs *records) add(at place, host string, kind spec.RecordType, value string) *record {
	id := recordID{canonical(host), kind}
	r := rs.byID[id]
	if r == nil {
		r = &record{recordID: id, at: at}
		rs.byID[id] = r
		rs.all = append(rs.all, r)
	}
	if len(r.values) <= spec.MaxRecordValues && !slices.Contains(r.values, value) { // one too many is enough to be refused
		r.values = append(r.values, value)
	}
	return r
}

func (rs *records) addAddress(at place, host string, addr netip.Addr) *record {
	if addr.Is4() {
		return rs.add(at, host, spec.A, addr.String())
	}
	return rs.add(at, host, spec.AAAA, addr.String())
}

// addPointer does nothing for an address that has a name already.
func (rs *records) addPointer(at place, addr netip.Addr, host string) {
	if addr.IsGlobalUnicast() && rs.byID[recordID{reverseName(addr), spec.PTR}] == nil {
		rs.add(at, reverseName(addr), spec.PTR, canonical(host))
	}
}

func (rs *records) hasAddress(host string) bool {
	return rs.byID[recordID{host, spec.A}] != nil || rs.byID[recordID{host, spec.AAAA}] != nil
}

func (s *site) addRecords() {
	rs := &records{byID: map[recordID]*record{}}
	mxTarget := parseField(s.take("mx-target").last().value).text
	for _, line := range s.take("cname", "txt-record", "srv-host", "mx-host", "ptr-record") {
		s.readRecord(rs, line, mxTarget)
	}
	for _, line := range s.take("host-record") {
		s.readHostRecord(rs, line)
	}
	for _, line := range s.take("interface-name") {
		s.readInterfaceName(rs, line)
	}
	s.readHostsFiles(rs, s.take("expand-hosts") != nil)
	s.readWildcards(rs, s.take("address"))

	ttl := parseField(s.take("local-ttl").last().value).text
	given := map[string]bool{}
	for r := range s.Into.Records().All() {
		given[r.Host] = true
	}
	for _, blocks := range []bool{false, true} { // so that a block list which is over the limit costs no other name
		for _, r := range rs.all {
			if r.blocks() == blocks && !given[r.host] && !s.isImplied(r) {
				s.carry(r.at, &pb.Spec{DnsRecords: []*pb.DnsRecord{s.recordMessage(r, ttl)}})
			}
		}
	}
}

func (r *record) blocks() bool {
	addr, _ := netip.ParseAddr(r.values[0])
	return addr.IsUnspecified() || addr.IsLoopback()
}

func (s *site) readRecord(rs *records, line setting, mxTarget string) {
	texts := textsOf(line.value)
	switch line.name {
	case "cname":
		names, ttl := cutNumber(texts)
		if len(names) < 2 {
			s.report(line.at, skipped, "a cname has an alias and a target")
			return
		}
		for _, alias := range names[:len(names)-1] {
			rs.add(line.at, alias, spec.CNAME, names[len(names)-1]).ttl = ttl
		}
	case "txt-record":
		rs.add(line.at, texts[0], spec.TXT, textValue(texts[1:]))
	case "srv-host":
		name := texts[0]
		if usual := s.domainAt(netip.Addr{}).name; strings.Count(name, ".") == 1 && usual != "" {
			name += "." + usual
		}
		target, port, priority, weight := nth(texts, 1), nth(texts, 2), nth(texts, 3), nth(texts, 4)
		rs.add(line.at, name, spec.SRV, fmt.Sprint(cmp.Or(priority, "0"), " ", cmp.Or(weight, "0"), " ", cmp.Or(port, "1"), " ", cmp.Or(target, ".")))
	case "mx-host":
		fields, preference := cutNumber(texts)
		rs.add(line.at, texts[0], spec.MX, cmp.Or(preference, "1")+" "+cmp.Or(nth(fields, 1), mxTarget))
	default:
		rs.add(line.at, texts[0], spec.PTR, nth(texts, 1))
	}
}

// cutNumber takes a number off the end, if there is one.
func cutNumber(texts []string) (rest []string, number string) {
	if last := len(texts) - 1; last > 0 && decimal.MatchString(texts[last]) {
		return texts[:last], texts[last]
	}
	return texts, ""
}

func textValue(texts []string) string {
	if len(texts) == 1 && texts[0] == strings.TrimSpace(texts[0]) && !strings.HasPrefix(texts[0], `"`) {
		return texts[0]
	}
	var quoted []string
	for _, text := range texts {
		quoted = append(quoted, `"`+textEscaper.Replace(text)+`"`)
	}
	return strings.Join(quoted, " ")
}

func (s *site) readHostRecord(rs *records, line setting) {
	texts, ttl := cutNumber(textsOf(line.value))
	names := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return text == "" || isAddress(text) })
	addresses := slices.DeleteFunc(texts, func(text string) bool { return !isAddress(text) })
	if len(names) == 0 || len(addresses) == 0 || len(addresses) > 2 {
		s.report(line.at, skipped, "a host-record has names, and an address of one family or both")
		return
	}
	for _, text := range addresses {
		addr := netip.MustParseAddr(text)
		for _, name := range names {
			rs.addAddress(line.at, name, addr).ttl = ttl
		}
		rs.addPointer(line.at, addr, names[0])
	}
}

func (s *site) readInterfaceName(rs *records, line setting) {
	texts := textsOf(line.value)
	link, _, _ := strings.Cut(nth(texts, 1), "/")
	addr := s.findLinkAddress(func(p linkAddress) bool { return p.link == link && p.address.Addr().Is4() }).address.Addr()
	if n := s.networkOn(link); n != nil {
		addr = n.address
	}
	if !addr.IsValid() {
		s.report(line.at, skipped, "the address of %s is not known; put it in dns_records", spec.Quote(link))
		return
	}
	rs.addAddress(line.at, texts[0], addr)
	rs.addPointer(line.at, addr, texts[0])
}

func (s *site) readHostsFiles(rs *records, expand bool) {
	for _, line := range s.lines.names.lines {
		if line.addr == debianHostAddress || slices.ContainsFunc(line.aliases, stockName.MatchString) {
			continue
		}
		suffix := s.domainAt(line.addr).name
		for _, name := range line.aliases {
			if expand && suffix != "" && !strings.Contains(name, ".") {
				if !s.isOwnZone(suffix) { // else the bare name follows
					rs.addAddress(line.at, name, line.addr)
				}
				name += "." + suffix
			}
			rs.addAddress(line.at, name, line.addr)
			rs.addPointer(line.at, line.addr, name)
		}
	}
}

// readWildcards comes last, since an address line yields to all other names.
func (s *site) readWildcards(rs *records, lines settings) {
	wildcards := &records{byID: map[recordID]*record{}}
	for _, line := range lines {
		domains, value := splitDomains(line.value)
		addr, _ := netip.ParseAddr(value)
		addresses := []netip.Addr{addr}
		if value == "#" {
			addresses = []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
		}
		for _, d := range domains {
			switch {
			case value == "" && s.isOwnZone(d):
			case d == "#":
				s.report(line.at, skipped, "dns_records has no wildcard for all names; give one for each top-level domain, such as *.com")
			case !addresses[0].IsValid():
				s.report(line.at, skipped, "dns_records cannot deny %s; to block it, give it the value 0.0.0.0", spec.Quote(d))
			default:
				for _, addr := range addresses {
					wildcards.addAddress(line.at, d, addr)
					wildcards.addAddress(line.at, "*."+strings.TrimPrefix(d, "*."), addr)
				}
			}
		}
		if domains == nil {
			s.report(line.at, skipped, "an address line has domains between slashes, and then an address")
		}
	}
	for _, r := range wildcards.all {
		if !rs.hasAddress(r.host) && s.reservationNamed(r.host) == nil {
			rs.all = append(rs.all, r)
		}
	}
}

// reservationNamed returns the reservation that a name leads to without any record, or nil.
func (s *site) reservationNamed(host string) *spec.Reservation {
	first, rest, _ := strings.Cut(host, ".")
	if r := s.Into.Reservations().Get(spec.Name(first)); r != nil && (rest == "" || rest == r.Network.Domain) {
		return r
	}
	return nil
}

// reservationOf returns the reservation whose address is all that a record has, or nil.
func (s *site) reservationOf(r *record) *spec.Reservation {
	addr, err := netip.ParseAddr(r.values[0])
	if err != nil || len(r.values) > 1 || !r.kind.IsAddress() {
		return nil
	}
	return s.Into.ReservationAt(addr)
}

// isImplied reports whether a reservation gives the same answer already.
func (s *site) isImplied(r *record) bool {
	if r.kind != spec.PTR {
		return s.reservationOf(r) != nil && s.reservationOf(r) == s.reservationNamed(r.host)
	}
	named := s.reservationNamed(r.values[0])
	return named != nil && slices.ContainsFunc(named.Network.Families(), func(f spec.Family) bool {
		return named.Declared(f).IsValid() && reverseName(named.Declared(f)) == r.host
	})
}

func (s *site) recordMessage(r *record, usualTTL string) *pb.DnsRecord {
	stem := strings.Replace(r.host, "*", "any", 1)
	if r.kind == spec.PTR {
		stem = r.values[0]
	}
	if r.kind != spec.A && r.kind != spec.CNAME {
		stem = r.kind.String() + "." + stem
	}
	stem = notInRecordName.ReplaceAllString(strings.ToLower(stem), "-")
	name := freeName(cmp.Or(strings.Trim(stem, ".-"), "record"), func(name spec.Name) bool { return s.Into.Records().Get(name) != nil })

	out := &pb.DnsRecord{Name: string(name), Host: r.host, Type: r.kind.String(), Values: r.values, Ttl: cmp.Or(r.ttl, usualTTL)}
	if followed := s.reservationOf(r); followed != nil {
		out.Values = nil
		out.Reservation = string(followed.Name)
	}
	return out
}
