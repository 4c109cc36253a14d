package ruleset

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// Another table, such as Docker's, may translate a flow that ingress has left alone. Transit then sees it with its new destination:
//
//	from         to                                       is judged
//	uplink       a network                                as ingress to a forward, as its sender addressed it
//	network      itself, or any by a gateway's address    likewise
//	uplink       any other link                           not at all
//	network      an unnamed link, by a gateway's address  not at all: for the sender it is the gateway itself
//	any other                                             like an untranslated flow to its new destination

// A label is a bit of a conntrack entry's labels. With these, ingress tells transit what it saw before translation.
// Bits of the mark would not do: other programs copy that to packets, and route by its exact value.
type label int

const (
	toGatewayAddress label = 126
	translatedByUs   label = 127
)

var (
	ctLabels = conntrack(nftables.TypeCTLabel, expr.CtKeyLABELS)

	// toLocalAddress matches a packet for one of the gateway's own addresses.
	toLocalAddress = Rule{
		&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: native(unix.RTN_LOCAL)},
	}

	stepPublished = Step{Local, "", "it is addressed to the gateway itself, and another table passes it on", byNothing}
)

// bits is the label as the kernel of a little-endian machine stores it.
func (l label) bits() []byte {
	bits := make([]byte, ctLabels.kind.Bytes)
	bits[l/8] = 1 << (l % 8)
	return bits
}

func (l label) set() Rule {
	return Rule{&expr.Immediate{Register: 1, Data: l.bits()}, &expr.Ct{Key: expr.CtKeyLABELS, Register: 1, SourceRegister: true}}
}

func (l label) isSet() Rule {
	return ctLabels.under(l.bits()).compare(expr.CmpOpNeq, make([]byte, ctLabels.kind.Bytes))
}

// ForeignDNAT is a kind of flow that another table translates. Each kind has a counter.
type ForeignDNAT struct {
	Family      spec.Family
	IntoNetwork bool
}

// ForeignDNATs lists the kinds.
var ForeignDNATs = []ForeignDNAT{{spec.IPv4, true}, {spec.IPv4, false}, {spec.IPv6, true}, {spec.IPv6, false}}

// Counter names the counter of the kind's new flows.
func (d ForeignDNAT) Counter() string {
	if d.IntoNetwork {
		return counterName("foreign_dnat", d.Family, "into_network")
	}
	return counterName("foreign_dnat", d.Family, "elsewhere")
}

// foreignDNAT sees each new flow whose destination is translated. Those that it does not decide go on in the chain flows.
func (c *compiler) foreignDNAT() {
	rules := []Rule{rule(translatedByUs.isSet(), back)}
	for _, kind := range ForeignDNATs {
		leadsTo := oif.notIn(networkLinks)
		if kind.IntoNetwork {
			leadsTo = oif.in(networkLinks)
		}
		c.Counters = append(c.Counters, kind.Counter())
		rules = append(rules, rule(families[kind.Family].only(), leadsTo, count(kind.Counter())))
	}
	asIngress := goTo(classes[toForward].chain)
	for _, n := range c.present() {
		rules = append(rules, rule(n.toItself(), asIngress))
	}
	c.chain("foreign_dnat", Hook{}, append(rules,
		rule(c.isUplink(iif), oif.in(networkLinks), asIngress),
		rule(toGatewayAddress.isSet(), oif.in(networkLinks), asIngress),
		rule(iif.in(networkLinks), oif.in(networkLinks), goTo(classes[internal].chain)),
		rule(toGatewayAddress.isSet(), oif.notIn(namedLinks), goTo("limits")),
	)...)

	// A translated flow from the uplink is routed back there while its network's link is away. Another table's relay is too, and may pass.
	astray := []Rule{rule(translatedByUs.isSet(), drop(problem.NoTarget))}
	astray = append(astray, c.toAny(c.inside).then(drop(problem.NoTarget))...)
	c.chain("back_to_uplink", Hook{}, astray...)
}

// IsPublic reports whether addr is one that the policy lets hosts leave from.
func (p *Policy) IsPublic(addr netip.Addr) bool {
	inPool := func(n Network) bool { return includes(n.Pool, addr) || includes(n.Draining, addr) }
	return addr == p.Primary6 || p.StaticNATOn(addr) != nil || slices.ContainsFunc(p.Networks, inPool)
}

func (j *judgement) foreignDNAT() Step {
	addressed := j.packet.Destination
	j.DNAT = j.packet.ForeignDNAT
	j.packet.Destination = j.DNAT
	step, decided := j.checkPath()
	if decided {
		return step
	}
	_, toGateway := j.routeTo(addressed.Addr())
	isHairpin := j.From != nil && (toGateway || j.Out == j.packet.In)

	switch {
	case (j.packet.In == j.Uplink || isHairpin) && j.NetworkOn(j.Out) != nil:
		j.packet.Destination = addressed
		return j.filterTo(j.DNAT.Addr(), toForward)
	case j.Out == j.Uplink && j.Inside(j.DNAT.Addr()):
		return stepNoTarget
	case j.packet.In == j.Uplink:
		return stepUnjudged
	case toGateway && j.From != nil && !j.names(j.Out):
		return stepPublished
	default:
		return j.newFlow()
	}
}
