package ruleset

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// This file is the vocabulary that the chains are written in. Each term is the
// bytecode that nft itself would produce, or close enough for nft to print it
// and load it again: operators save and restore rulesets.

func rule(terms ...Rule) Rule { return slices.Concat(terms...) }

// register names the n-th 32-bit register as the kernel does when it reports a
// rule: by the 128-bit register that starts there, if one does.
func register(n uint32) uint32 {
	if n%4 == 0 {
		return unix.NFT_REG_1 + n/4
	}
	return unix.NFT_REG32_00 + n
}

// A field is something that a rule can load from a packet or its flow.
type field struct {
	kind  nftables.SetDatatype
	fetch func(register uint32) expr.Any
	mask  []byte // if only some of its bits count
}

func meta(kind nftables.SetDatatype, key expr.MetaKey) field {
	return field{kind: kind, fetch: func(r uint32) expr.Any { return &expr.Meta{Key: key, Register: r} }}
}

func header(kind nftables.SetDatatype, base expr.PayloadBase, offset uint32) field {
	return field{kind: kind, fetch: func(r uint32) expr.Any {
		return &expr.Payload{DestRegister: r, Base: base, Offset: offset, Len: kind.Bytes}
	}}
}

func conntrack(kind nftables.SetDatatype, key expr.CtKey) field {
	return field{kind: kind, fetch: func(r uint32) expr.Any { return &expr.Ct{Key: key, Register: r} }}
}

var (
	iif      = meta(nftables.TypeIFIndex, expr.MetaKeyIIF)
	oif      = meta(nftables.TypeIFIndex, expr.MetaKeyOIF)
	nfproto  = meta(nftables.TypeNFProto, expr.MetaKeyNFPROTO)
	l4proto  = meta(nftables.TypeInetProto, expr.MetaKeyL4PROTO)
	sport    = header(nftables.TypeInetService, expr.PayloadBaseTransportHeader, 0)
	dport    = header(nftables.TypeInetService, expr.PayloadBaseTransportHeader, 2)
	tcpFlags = header(nftables.TypeTCPFlag, expr.PayloadBaseTransportHeader, 13)
	icmpType = header(nftables.TypeICMPType, expr.PayloadBaseTransportHeader, 0)
	icmpCode = header(nftables.TypeICMPCode, expr.PayloadBaseTransportHeader, 1)
	ctState  = conntrack(nftables.TypeCTState, expr.CtKeySTATE)
	ctStatus = conntrack(nftables.TypeCTStatus, expr.CtKeySTATUS)
	ctMark   = conntrack(nftables.TypeMark, expr.CtKeyMARK)

	iifType = meta(nftables.TypeIFIndex, expr.MetaKeyIIFTYPE)

	originalDport = conntrack(nftables.TypeInetService, expr.CtKeyPROTODST)
)

// under returns the field with only the bits of mask.
func (f field) under(mask []byte) field {
	if slices.ContainsFunc(mask, func(b byte) bool { return b != 0xff }) {
		f.mask = mask
	}
	return f
}

// load puts the field in a register.
func (f field) load(register uint32) Rule {
	if f.mask == nil {
		return Rule{f.fetch(register)}
	}
	return Rule{f.fetch(register), &expr.Bitwise{
		SourceRegister: register, DestRegister: register, Len: f.kind.Bytes, Mask: f.mask, Xor: make([]byte, len(f.mask)),
	}}
}

func (f field) compare(op expr.CmpOp, value []byte) Rule {
	return append(f.load(1), &expr.Cmp{Op: op, Register: 1, Data: value})
}

func (f field) is(value ...byte) Rule { return f.compare(expr.CmpOpEq, value) }

func (f field) has(bits uint32) Rule {
	return f.under(native(bits)).compare(expr.CmpOpNeq, native(0))
}

func (f field) lacks(bits uint32) Rule {
	return f.under(native(bits)).compare(expr.CmpOpEq, native(0))
}

func (f field) within(r netipx.IPRange) Rule {
	prefix, ok := r.Prefix()
	if !ok {
		return f.between(r.From().AsSlice(), r.To().AsSlice())
	}
	return f.under(net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())).is(prefix.Addr().AsSlice()...)
}

func (f field) between(first, last []byte) Rule {
	return append(f.load(1), compareRange(expr.CmpOpEq, first, last))
}

func (f field) inPorts(ports spec.PortRange) Rule {
	return f.between(portBytes(ports.First), portBytes(ports.Last))
}

func portBytes(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }

// compareRange tests the field that was loaded last. nft cannot reload a range of one value.
func compareRange(op expr.CmpOp, first, last []byte) expr.Any {
	if slices.Equal(first, last) {
		return &expr.Cmp{Op: op, Register: 1, Data: first}
	}
	return &expr.Range{Op: op, Register: 1, FromData: first, ToData: last}
}

func (f field) in(set string) Rule    { return fields{f}.in(set) }
func (f field) notIn(set string) Rule { return fields{f}.notIn(set) }

// fields are concatenated to form a set's key or a map's value.
type fields []field

func (fs fields) load() Rule {
	var r Rule
	var words uint32
	for _, f := range fs {
		r = append(r, f.load(register(words))...)
		words += (f.kind.Bytes + 3) / 4
	}
	return r
}

func (fs fields) in(set string) Rule {
	return append(fs.load(), &expr.Lookup{SourceRegister: 1, SetName: set})
}

func (fs fields) notIn(set string) Rule {
	return append(fs.load(), &expr.Lookup{SourceRegister: 1, SetName: set, Invert: true})
}

// note puts the packet's key into a dynamic set, and runs that element's own copy of state.
func (fs fields) note(set string, operation uint32, state expr.Any) Rule {
	return append(fs.load(), &expr.Dynset{SrcRegKey: 1, SetName: set, Operation: operation, Exprs: []expr.Any{state}})
}

// tally counts packets by key.
func (fs fields) tally(set string) Rule {
	return fs.note(set, unix.NFT_DYNSET_OP_UPDATE, &expr.Counter{})
}

func (fs fields) kind() nftables.SetDatatype {
	if len(fs) == 1 {
		return fs[0].kind
	}
	kinds := make([]nftables.SetDatatype, len(fs))
	for i, f := range fs {
		kinds[i] = f.kind
	}
	return nftables.MustConcatSetType(kinds...)
}

// mappedBy replaces the loaded key with its value in a map, or ends the rule.
func mappedBy(set string) Rule {
	return Rule{&expr.Lookup{SourceRegister: 1, DestRegister: 1, IsDestRegSet: true, SetName: set}}
}

// goToMapped goes to the chain that a verdict map has for the loaded key, or ends the rule.
func goToMapped(set string) Rule {
	return Rule{&expr.Lookup{SourceRegister: 1, DestRegister: unix.NFT_REG_VERDICT, IsDestRegSet: true, SetName: set}}
}

// A family holds what differs between IPv4 and IPv6.
type family struct {
	version       spec.Family
	number        byte
	saddr, daddr  field
	originalDaddr field // before any translation
	forwardSetNames
}

var (
	ipv4 = &family{
		version: spec.IPv4, number: unix.NFPROTO_IPV4, forwardSetNames: forwardSetsOf(spec.IPv4),
		saddr: header(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 12),
		daddr: header(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 16),

		originalDaddr: conntrack(nftables.TypeIPAddr, unix.NFT_CT_DST_IP),
	}
	ipv6 = &family{
		version: spec.IPv6, number: unix.NFPROTO_IPV6, forwardSetNames: forwardSetsOf(spec.IPv6),
		saddr: header(nftables.TypeIP6Addr, expr.PayloadBaseNetworkHeader, 8),
		daddr: header(nftables.TypeIP6Addr, expr.PayloadBaseNetworkHeader, 24),

		originalDaddr: conntrack(nftables.TypeIP6Addr, unix.NFT_CT_DST_IP6),
	}
	bothFamilies = []*family{ipv4, ipv6}
	families     = map[spec.Family]*family{spec.IPv4: ipv4, spec.IPv6: ipv6}
)

func familyOf(addr netip.Addr) *family { return families[spec.FamilyOf(addr)] }

// only must come before any use of the family's fields.
func (f *family) only() Rule { return nfproto.is(f.number) }

func to(p netip.Prefix) Rule {
	f := familyOf(p.Addr())
	return rule(f.only(), f.daddr.within(netipx.RangeOfPrefix(p)))
}

func protocol(p spec.Protocol) Rule { return l4proto.is(byte(p)) }

// translate rewrites an address to the one in the first register.
func (f *family) translate(kind expr.NATType) *expr.NAT {
	return &expr.NAT{Type: kind, Family: uint32(f.number), RegAddrMin: 1, RegAddrMax: 1}
}

func snatTo(addr netip.Addr) Rule {
	return Rule{&expr.Immediate{Register: 1, Data: addr.AsSlice()}, familyOf(addr).translate(expr.NATTypeSourceNAT)}
}

func snatToPorts(addr netip.Addr, ports spec.PortRange) Rule {
	nat := familyOf(addr).translate(expr.NATTypeSourceNAT)
	nat.RegProtoMin = 2
	nat.RegProtoMax = 3
	nat.Specified = true
	return Rule{
		&expr.Immediate{Register: 1, Data: addr.AsSlice()},
		&expr.Immediate{Register: nat.RegProtoMin, Data: portBytes(ports.First)},
		&expr.Immediate{Register: nat.RegProtoMax, Data: portBytes(ports.Last)},
		nat,
	}
}

// dnatWithPort rewrites the destination to the address and port just mapped.
func (f *family) dnatWithPort() Rule {
	nat := f.translate(expr.NATTypeDestNAT)
	port := register(f.daddr.kind.Bytes / 4)
	nat.RegProtoMin = port
	nat.RegProtoMax = port
	nat.Specified = true
	return Rule{nat}
}

// Values in packets, and bits of a conntrack entry's status.
const (
	tcpFIN = 0x01
	tcpSYN = 0x02
	tcpRST = 0x04
	tcpACK = 0x10

	packetTooBig = 2 // an ICMPv6 type

	statusConfirmed = 1 << 3
	statusDNAT      = 1 << 5
)

var (
	accept  = Rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	discard = Rule{&expr.Verdict{Kind: expr.VerdictDrop}}
	back    = Rule{&expr.Verdict{Kind: expr.VerdictReturn}}
	reset   = Rule{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}

	tcpControl = tcpFlags.under([]byte{tcpFIN | tcpSYN | tcpRST | tcpACK})
	opensTCP   = rule(protocol(spec.TCP), tcpControl.is(tcpSYN))
	midStream  = rule(protocol(spec.TCP), tcpControl.compare(expr.CmpOpNeq, []byte{tcpSYN}))

	// clampMSS lowers a SYN's segment size to what the routes both ways can carry.
	clampMSS = rule(protocol(spec.TCP), tcpFlags.under([]byte{tcpSYN | tcpRST}).is(tcpSYN), Rule{
		&expr.Rt{Register: 1, Key: expr.RtTCPMSS},
		&expr.Byteorder{SourceRegister: 1, DestRegister: 1, Op: expr.ByteorderHton, Len: 2, Size: 2},
		&expr.Exthdr{SourceRegister: 1, Op: expr.ExthdrOpTcpopt, Type: unix.TCP_MAXSEG, Offset: 2, Len: 2},
	})

	// reversePath is the link that the packet came from if its source is routed there, and otherwise 0.
	reversePath = field{kind: nftables.TypeIFIndex, fetch: func(r uint32) expr.Any {
		return &expr.Fib{Register: r, FlagSADDR: true, FlagIIF: true, ResultOIF: true}
	}}
	routedBack  = reversePath.compare(expr.CmpOpNeq, native(0))
	noRouteBack = reversePath.compare(expr.CmpOpEq, native(0))
)

func jump(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }
func goTo(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

func count(counter string) Rule {
	return Rule{&expr.Objref{Type: int(nftables.ObjTypeCounter), Name: counter}}
}

func drop(cause problem.Reason) Rule {
	return rule(count(DropCounter(cause)), discard)
}

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func (l Link) bytes() []byte { return native(uint32(l)) }
