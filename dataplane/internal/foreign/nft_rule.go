package foreign

import (
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
)

// This file turns the bytecode of an nftables rule into tests and an action.

// table is what a rule can refer to.
type table struct {
	family byte // as netfilter numbers it
	chains map[string]*Chain
	sets   map[string]*set // nil if its elements are not known
}

// decoder is a rule as far as it has been read.
type decoder struct {
	*table
	tests     []test
	registers map[int]register // by their first 32-bit word
	forked    bool             // it follows one element of a map
}

// register is what was last loaded at one place.
type register struct {
	value
	length     int
	isCtStatus bool // of which only one bit is known
}

var metaValues = map[expr.MetaKey]register{
	expr.MetaKeyIIF:     {value: inIndex, length: 4},
	expr.MetaKeyOIF:     {value: outIndex, length: 4},
	expr.MetaKeyIIFNAME: {value: inName, length: unix.IFNAMSIZ},
	expr.MetaKeyOIFNAME: {value: outName, length: unix.IFNAMSIZ},
	expr.MetaKeyNFPROTO: {value: family, length: 1},
	expr.MetaKeyL4PROTO: {value: protocol, length: 1},
}

const statusDNAT = 1 << 5

// rules decodes a rule's expressions. One that only counts or logs gives none, and one with a map gives one for each element.
func (t *table) rules(expressions nfnl.Attrs) []rule {
	var list []nfnl.Attrs
	for _, e := range expressions.All() {
		list = append(list, e)
	}
	d := decoder{table: t, registers: map[int]register{}}
	return d.decode(list)
}

func (d *decoder) decode(expressions []nfnl.Attrs) []rule {
	for i, e := range expressions {
		a := e.Get(unix.NFTA_EXPR_DATA)
		switch name := e.Get(unix.NFTA_EXPR_NAME).Text(); name {
		case "immediate":
			data := a.Get(unix.NFTA_IMMEDIATE_DATA)
			if verdict := data.Get(unix.NFTA_DATA_VERDICT); verdict != nil {
				return d.verdict(verdict)
			}
			d.storeConstant(a.Get(unix.NFTA_IMMEDIATE_DREG), dataOf(data))
		case "lookup":
			if a.Get(unix.NFTA_LOOKUP_DREG) != nil {
				return d.mapped(a, expressions[i+1:])
			}
			d.tests = append(d.tests, d.lookup(a))
		case "target":
			if r, matters := xtTarget(a.Get(unix.NFTA_TARGET_NAME).Text(), d.family, a.Get(unix.NFTA_TARGET_REV).Uint(), a.Get(unix.NFTA_TARGET_INFO)); matters {
				return d.ending(r)
			}
		case "notrack":
			untracking := d.ending(rule{action: untrack})
			return append(untracking, d.decode(expressions[i+1:])...)
		case "nat":
			return d.ending(d.nat(a))
		case "redir":
			return d.ending(rule{action: dnat, target: Target{Redirect: true}})
		case "masq":
			return d.ending(rule{action: snat})
		case "reject":
			return d.ending(rule{action: drop})
		case "queue", "synproxy":
			return d.ending(rule{action: undecided})
		default:
			d.step(name, a)
		}
	}
	return nil
}

// step decodes an expression after which the rule may go on.
func (d *decoder) step(name string, a nfnl.Attrs) {
	switch name {
	case "counter", "log", "flow_offload":
	case "meta":
		d.store(a.Get(unix.NFTA_META_DREG), metaValues[expr.MetaKey(a.Get(unix.NFTA_META_KEY).Uint())])
	case "payload":
		length := int(a.Get(unix.NFTA_PAYLOAD_LEN).Uint())
		loaded := payload(expr.PayloadBase(a.Get(unix.NFTA_PAYLOAD_BASE).Uint()), int(a.Get(unix.NFTA_PAYLOAD_OFFSET).Uint()), length)
		d.store(a.Get(unix.NFTA_PAYLOAD_DREG), register{value: loaded, length: length})
	case "ct":
		d.store(a.Get(unix.NFTA_CT_DREG), ctValue(expr.CtKey(a.Get(unix.NFTA_CT_KEY).Uint())))
	case "fib":
		d.store(a.Get(unix.NFTA_FIB_DREG), fibValue(a.Get(unix.NFTA_FIB_RESULT).Uint(), a.Get(unix.NFTA_FIB_FLAGS).Uint()))
	case "bitwise":
		d.store(a.Get(unix.NFTA_BITWISE_DREG), d.bitwise(a))
	case "cmp":
		d.tests = append(d.tests, d.cmp(a))
	case "range":
		within := d.load(a.Get(unix.NFTA_RANGE_SREG)).between(dataOf(a.Get(unix.NFTA_RANGE_FROM_DATA)), dataOf(a.Get(unix.NFTA_RANGE_TO_DATA)))
		d.tests = append(d.tests, within.invertedIf(a.Get(unix.NFTA_RANGE_OP).Uint() == unix.NFT_RANGE_NEQ))
	case "match":
		d.tests = append(d.tests, xtMatch(a.Get(unix.NFTA_MATCH_NAME).Text(), d.family, a.Get(unix.NFTA_MATCH_REV).Uint(), a.Get(unix.NFTA_MATCH_INFO)))
	default:
		// It may end the rule, and may have written to any register.
		d.tests = append(d.tests, always(maybe))
		clear(d.registers)
	}
}

func dataOf(data nfnl.Attrs) []byte { return slices.Clone(data.Get(unix.NFTA_DATA_VALUE)) }

// wordOf places a register, which may have a number of the old 128-bit kind or the new 32-bit one.
func wordOf(number nfnl.Attrs) int {
	n := int(number.Uint())
	if n >= unix.NFT_REG32_00 {
		return n - unix.NFT_REG32_00
	}
	return (n - unix.NFT_REG_1) * 4
}

// store does nothing without a register: the expression then sets something, and loads nothing.
func (d *decoder) store(number nfnl.Attrs, r register) {
	if number != nil {
		d.registers[wordOf(number)] = r
	}
}

// storeConstant lets each word of a map's value be read by itself, as the port after an address is.
func (d *decoder) storeConstant(number nfnl.Attrs, data []byte) {
	for offset := 0; offset < len(data); offset += 4 {
		d.registers[wordOf(number)+offset/4] = register{value: constant(data[offset:]), length: len(data) - offset}
	}
}

func (d *decoder) load(number nfnl.Attrs) value {
	if r := d.registers[wordOf(number)]; number != nil && r.value != nil {
		return r.value
	}
	return unknown
}

// loadKey reads the fields of a set's key, each of which fills whole words.
func (d *decoder) loadKey(number nfnl.Attrs, length int) value {
	var fields []register
	for offset := 0; offset < length; {
		field := d.registers[wordOf(number)+offset/4]
		if field.value == nil {
			return unknown
		}
		field.length = (field.length + 3) &^ 3
		fields = append(fields, field)
		offset += field.length
	}
	return func(p *Packet) (key []byte) {
		for _, field := range fields {
			b := field.value(p)
			if b == nil {
				return nil
			}
			key = append(key, padded(b, field.length)...)
		}
		return key[:length]
	}
}

func ctValue(key expr.CtKey) register {
	if key == expr.CtKeySTATE {
		return register{value: state, length: 4}
	}
	return register{isCtStatus: key == expr.CtKeySTATUS}
}

func fibValue(result, flags uint64) register {
	ofSource := flags&unix.NFTA_FIB_F_SADDR != 0
	switch {
	case result == unix.NFT_FIB_RESULT_ADDRTYPE && !ofSource:
		return register{value: destinationType, length: 4}
	case result == unix.NFT_FIB_RESULT_OIF && ofSource && flags&unix.NFTA_FIB_F_PRESENT != 0:
		return register{value: constant([]byte{1}), length: 4}
	case result == unix.NFT_FIB_RESULT_OIF && ofSource:
		return register{value: inIndex, length: 4}
	default:
		return register{}
	}
}

func (d *decoder) bitwise(a nfnl.Attrs) register {
	mask := dataOf(a.Get(unix.NFTA_BITWISE_MASK))
	source := d.load(a.Get(unix.NFTA_BITWISE_SREG))
	if mask == nil {
		return register{} // a shift
	}
	if d.registers[wordOf(a.Get(unix.NFTA_BITWISE_SREG))].isCtStatus && slices.Equal(mask, native(statusDNAT)) {
		source = func(p *Packet) []byte { return map[Truth][]byte{yes: mask, no: native(0)}[p.Translated] }
	}
	return register{value: source.masked(mask, dataOf(a.Get(unix.NFTA_BITWISE_XOR))), length: len(mask)}
}

func (d *decoder) cmp(a nfnl.Attrs) test {
	op := expr.CmpOp(a.Get(unix.NFTA_CMP_OP).Uint())
	operand := dataOf(a.Get(unix.NFTA_CMP_DATA))
	return d.load(a.Get(unix.NFTA_CMP_SREG)).satisfies(func(b []byte) bool {
		switch compare(b, operand) {
		case -1:
			return op == expr.CmpOpNeq || op == expr.CmpOpLt || op == expr.CmpOpLte
		case +1:
			return op == expr.CmpOpNeq || op == expr.CmpOpGt || op == expr.CmpOpGte
		default:
			return op == expr.CmpOpEq || op == expr.CmpOpLte || op == expr.CmpOpGte
		}
	})
}

func (d *decoder) lookup(a nfnl.Attrs) test {
	s := d.sets[a.Get(unix.NFTA_LOOKUP_SET).Text()]
	if s == nil {
		return always(maybe)
	}
	isMember := d.loadKey(a.Get(unix.NFTA_LOOKUP_SREG), s.keyLength).satisfies(s.has)
	return isMember.invertedIf(a.Get(unix.NFTA_LOOKUP_FLAGS).Uint()&unix.NFT_LOOKUP_F_INV != 0)
}

// mapped decodes the rest of a rule once for each element of a map.
func (d *decoder) mapped(a nfnl.Attrs, rest []nfnl.Attrs) (rules []rule) {
	destination := a.Get(unix.NFTA_LOOKUP_DREG)
	givesVerdict := destination.Uint() == unix.NFT_REG_VERDICT
	s := d.sets[a.Get(unix.NFTA_LOOKUP_SET).Text()]
	if s == nil || d.forked {
		d.tests = append(d.tests, always(maybe))
		if givesVerdict {
			return d.ending(rule{action: undecided})
		}
		clear(d.registers)
		return d.decode(rest)
	}

	key := d.loadKey(a.Get(unix.NFTA_LOOKUP_SREG), s.keyLength)
	for _, e := range s.elements {
		fork := decoder{table: d.table, tests: append(slices.Clip(d.tests), key.satisfies(e.has)), registers: maps.Clone(d.registers), forked: true}
		if givesVerdict {
			rules = append(rules, fork.verdict(e.data.Get(unix.NFTA_DATA_VERDICT))...)
			continue
		}
		fork.storeConstant(destination, dataOf(e.data))
		rules = append(rules, fork.decode(rest)...)
	}
	return rules
}

// The verdicts that netfilter shares with nftables.
const (
	verdictDrop   = 0
	verdictAccept = 1
)

func (d *decoder) verdict(v nfnl.Attrs) []rule {
	code := int32(v.Get(unix.NFTA_VERDICT_CODE).Uint())
	chain := d.chains[v.Get(unix.NFTA_VERDICT_CHAIN).Text()]
	switch {
	case code == unix.NFT_CONTINUE:
		return nil
	case code == verdictAccept:
		return d.ending(rule{action: accept})
	case code == verdictDrop:
		return d.ending(rule{action: drop})
	case code == unix.NFT_RETURN:
		return d.ending(rule{action: back})
	case code == unix.NFT_JUMP && chain != nil:
		return d.ending(rule{action: jump, chain: chain})
	case code == unix.NFT_GOTO && chain != nil:
		return d.ending(rule{action: goTo, chain: chain})
	default:
		return d.ending(rule{action: undecided})
	}
}

func (d *decoder) nat(a nfnl.Attrs) rule {
	// In an inet table, a translation for one family lets the other go on.
	only := byte(a.Get(unix.NFTA_NAT_FAMILY).Uint())
	if only != unix.NFPROTO_INET {
		d.tests = append(d.tests, family.equals([]byte{only}))
	}
	if a.Get(unix.NFTA_NAT_TYPE).Uint() == unix.NFT_NAT_SNAT {
		return rule{action: snat}
	}
	var target Target
	anyPacket := &Packet{}
	length := 4
	if only == unix.NFPROTO_IPV6 {
		length = 16
	}
	target.Addr, _ = netip.AddrFromSlice(d.load(a.Get(unix.NFTA_NAT_REG_ADDR_MIN)).slice(0, length)(anyPacket))
	port := d.load(a.Get(unix.NFTA_NAT_REG_PROTO_MIN)).slice(0, 2)(anyPacket)
	if port != nil && target.Addr.IsValid() {
		target.Port = binary.BigEndian.Uint16(port)
	}
	return rule{action: dnat, target: target}
}

func (d *decoder) ending(r rule) []rule {
	r.tests = d.tests
	return []rule{r}
}
