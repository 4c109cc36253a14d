package dnsd

import (
	"encoding/binary"

	"github.com/miekg/dns"

	"github.com/gwagent/gwagent/internal/spec"
)

const (
	maxQuerySize = 4096
	// maxRecords is how many a query may have besides its question: IXFR has one, and EDNS and TSIG one each.
	maxRecords = 4

	headerLen       = 12
	questionTailLen = 4  // after its name: the type and the class
	recordTailLen   = 10 // those, the TTL and the length of its data
)

// decodeQuery returns nil for a packet that gets no reply, and an error code for a query that is not an ordinary one.
//
// It reads the question and the header of an OPT record, and nothing else. The library would
// read the data of every record, where a few kilobytes of compressed names expand to a megabyte.
func decodeQuery(packet []byte) (query *dns.Msg, rcode int) {
	if len(packet) < headerLen {
		return nil, 0
	}
	query = new(dns.Msg)
	if err := query.Unpack(packet[:headerLen]); err != nil || query.Response {
		return nil, 0
	}
	wellFormed := decodeSections(packet, query)
	opt := query.IsEdns0()
	switch {
	case query.Opcode != dns.OpcodeQuery:
		return query, dns.RcodeNotImplemented
	case !wellFormed:
		return query, dns.RcodeFormatError
	case opt != nil && opt.Version() != 0:
		return query, dns.RcodeBadVers
	}
	if q := query.Question[0]; q.Qclass != dns.ClassINET || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR {
		return query, dns.RcodeRefused
	}
	return query, dns.RcodeSuccess
}

func decodeSections(packet []byte, query *dns.Msg) (wellFormed bool) {
	number := func(at int) uint16 { return binary.BigEndian.Uint16(packet[at:]) }
	questions := number(4)
	records := int(number(6)) + int(number(8)) + int(number(10))
	name, at, err := dns.UnpackDomainName(packet, headerLen)
	if questions != 1 || records > maxRecords || err != nil || at+questionTailLen > len(packet) {
		return false
	}
	query.Question = []dns.Question{{Name: name, Qtype: number(at), Qclass: number(at + 2)}}
	at += questionTailLen

	for range records {
		name, at, err = dns.UnpackDomainName(packet, at)
		if err != nil || at+recordTailLen > len(packet) {
			return false
		}
		header := dns.RR_Header{Name: name, Rrtype: number(at), Class: number(at + 2), Ttl: binary.BigEndian.Uint32(packet[at+4:])}
		if header.Rrtype == dns.TypeOPT {
			query.Extra = append(query.Extra, &dns.OPT{Hdr: header})
		}
		at += recordTailLen + int(number(at+8))
	}
	return at <= len(packet) && len(query.Extra) <= 1
}

// encodeReply cuts a reply to what its client takes. It returns nil for one that cannot be encoded.
func encodeReply(reply, query *dns.Msg, protocol spec.Protocol) []byte {
	size := dns.MinMsgSize
	if opt := query.IsEdns0(); opt != nil {
		reply.SetEdns0(maxUDPSize, opt.Do())
		size = int(min(opt.UDPSize(), maxUDPSize))
	}
	if protocol == spec.TCP {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	encoded, err := reply.Pack()
	if err != nil {
		return nil
	}
	return encoded
}
