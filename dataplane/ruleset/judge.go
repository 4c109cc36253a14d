package ruleset

import (
	"net/netip"
	"slices"

	"github.com/gwagent/gwagent/internal/spec"
)

// Packet is the first packet of a flow, and the link that it arrives on.
type Packet struct {
	spec.Packet
	In Link
	// LeftFrom is the public address of a flow that is live already, which may be draining.
	LeftFrom netip.Addr
}

// opensFlow is false for an ICMP reply or error that answers nothing: conntrack finds it invalid.
func (p Packet) opensFlow() bool {
	switch p.Protocol {
	case spec.ICMP:
		return p.Source.Addr().Is4() && slices.Contains([]uint8{8, 13, 15, 17}, p.ICMPType)
	case spec.ICMPv6:
		return p.Source.Addr().Is6() && slices.Contains([]uint8{128, 139}, p.ICMPType)
	default:
		return true
	}
}

func (p Packet) isTooBig() bool { return p.Protocol == spec.ICMPv6 && p.ICMPType == packetTooBig }

// Routes is the kernel's routing, as far as a verdict depends on it.
type Routes interface {
	// Route returns the link that leads to addr, or local if the gateway takes it itself.
	Route(addr netip.Addr) (link Link, local bool)
}

// Outcome is what becomes of a flow.
type Outcome int

// The outcomes. The last two are not the agent's to decide.
const (
	Drop Outcome = iota
	Reject
	Allow
	Local    // for the gateway itself
	Unjudged // from an unnamed link, to another or to the uplink
)

// Verdict is what the table does to a flow, and why.
type Verdict struct {
	Outcome Outcome
	Cause   Cause // of a Drop or a Reject

	Direction spec.Direction // if the flow got as far as the firewall
	Rule      *spec.Rule     // if one matched
	Forward   *Forward
	StaticNAT *StaticNAT
	From      *Network // if it comes from one

	// Of a flow that passes:
	Out  Link
	DNAT netip.AddrPort
	SNAT netip.Addr
}

// Keeps reports whether a live flow that has these translations may go on as it is.
func (v *Verdict) Keeps(dnat netip.AddrPort, snat netip.Addr) bool {
	pooled := v.Direction == spec.Egress && v.StaticNAT == nil && snat.Is4()
	return dnat == v.DNAT && (snat == v.SNAT || pooled && (slices.Contains(v.From.Pool, snat) || slices.Contains(v.From.Draining, snat)))
}

// Judge follows a packet through the chains that Compile renders. It cannot
// know whether the sender is over its connection limit.
func (p *Policy) Judge(packet Packet, routes Routes) Verdict {
	j := judgement{Policy: p, packet: packet, routes: routes}
	j.From = p.networkOn(packet.In)
	if j.Forward, j.StaticNAT = p.translationOf(packet); j.Forward != nil || j.StaticNAT != nil {
		j.ingress()
	} else {
		j.transit()
	}
	return j.Verdict
}

// Translates reports whether the policy claims the packet's destination as a public one.
func (p *Policy) Translates(packet Packet) bool {
	forward, static := p.translationOf(packet)
	return forward != nil || static != nil
}

func (p *Policy) translationOf(packet Packet) (*Forward, *StaticNAT) {
	if !p.names(packet.In) || !packet.opensFlow() {
		return nil, nil
	}
	if f := p.forwardAt(packet.Protocol, packet.Destination); f != nil {
		return f, nil
	}
	return nil, p.index().staticByPublic[packet.Destination.Addr()]
}

// judgement is a verdict in the making. It starts out as a Drop.
type judgement struct {
	*Policy
	packet Packet
	routes Routes
	Verdict
}

func (j *judgement) ingress() {
	class, port := toHost, j.packet.Destination.Port()
	var target netip.Addr
	if f := j.Forward; f != nil {
		class, target, port = toForward, f.To, f.PrivatePort(port)
	} else {
		target = j.StaticNAT.To
	}

	switch {
	case j.spoofed():
		j.Cause = Spoofed
	case j.Forward != nil && j.Forward.Sources != nil && !j.Forward.Sources.Contains(j.packet.Source.Addr()):
		j.Cause = SourceNotListed
	case !j.firewall(class):
	case !target.IsValid():
		j.Outcome, j.Cause = Drop, NoTarget
	default:
		j.DNAT = netip.AddrPortFrom(target, port)
		if j.Out, _ = j.routes.Route(target); j.From != nil && j.Out == j.From.Link {
			j.SNAT = j.From.Addressing(spec.FamilyOf(target)).Gateway
		}
	}
}

func (j *judgement) transit() {
	in := j.packet.In
	out, local := j.routes.Route(j.packet.Destination.Addr())
	toRouted := slices.ContainsFunc(j.Networks, func(n Network) bool { return n.Link != 0 && n.routes(j.packet.Destination.Addr()) })
	switch j.Out = out; {
	case local:
		j.Outcome, j.Out = Local, 0
	case out == 0:
		j.Cause = NoRoute
	case slices.Contains(j.Closed, in) || slices.Contains(j.Closed, out):
		j.Cause = NetworkFailed
	case !j.names(in) && !j.names(out):
		j.Outcome = Unjudged
	case j.spoofed():
		j.Cause = Spoofed
	case j.packet.isTooBig() && (in == j.Uplink && toRouted || out == j.Uplink && j.From != nil && j.From.routes(j.packet.Source.Addr())):
		j.Outcome = Allow
	case !j.packet.opensFlow() && (j.names(in) || out != j.Uplink):
		j.Cause = Invalid
	case in == j.Uplink && toRouted:
		j.firewall(toHost)
	case in == j.Uplink:
		j.Cause = Unsolicited
	case out == j.Uplink && j.From == nil:
		if j.Outcome = Unjudged; !j.routedBack() {
			j.Outcome, j.Cause = Drop, Spoofed
		}
	case out == j.Uplink:
		j.egress()
	case out == in:
		j.Outcome = Allow
	case j.Uplink == 0 && (j.From == nil || j.networkOn(out) == nil):
		j.Cause = InternalDefault
	default:
		j.firewall(internal)
	}
}

func (j *judgement) egress() {
	source, destination := j.packet.Source.Addr(), j.packet.Destination.Addr()
	var leaveFrom netip.Addr
	if source.Is6() {
		leaveFrom = j.Primary6
	} else if static := j.index().staticByPrivate[source]; static != nil && j.From.Masquerade {
		j.StaticNAT, leaveFrom = static, static.PublicIP
	} else if len(j.From.Pool) > 0 && j.From.NAT.Sources.Contains(source) {
		leaveFrom = stickyAddress(j.From.Pool, source)
	} else if j.From.Masquerade && j.From.NAT.Sources.Contains(source) && slices.Contains(j.From.Draining, j.packet.LeftFrom) {
		leaveFrom = j.packet.LeftFrom
	}
	class := toUplink
	if spec.LinkLocal.Contains(destination) {
		class = toLinkLocal
	}

	switch {
	case j.Inside(destination):
		j.Cause = NoTarget
	case j.From.routes(source):
		j.firewall(class)
	case !leaveFrom.IsValid():
		j.Cause = NoOutbound
	case j.firewall(class):
		j.SNAT = leaveFrom
	}
}

// firewall lets the class's rules decide, and reports whether they allow the flow.
func (j *judgement) firewall(c class) bool {
	j.Direction, j.Cause = c.direction(), c.fallback(j.Firewall)
	rules := j.rulesOf(c)
	if i := slices.IndexFunc(rules, func(r *spec.Rule) bool { return matches(r, j.packet) }); i >= 0 {
		if j.Rule, j.Cause = rules[i], DeniedByRule; j.Rule.Action == spec.Allow {
			j.Cause = ""
		}
	}
	if j.Cause == "" {
		j.Outcome = Allow
	} else if j.Rule != nil && j.Rule.Action == spec.Reject {
		j.Outcome = Reject
	}
	return j.Outcome == Allow
}

func (j *judgement) spoofed() bool {
	if j.From != nil {
		return !j.From.Contains(j.packet.Source.Addr())
	}
	return j.Inside(j.packet.Source.Addr())
}

func (j *judgement) routedBack() bool {
	link, _ := j.routes.Route(j.packet.Source.Addr())
	return link == j.packet.In
}

func (p *Policy) names(link Link) bool {
	return link != 0 && link == p.Uplink || p.networkOn(link) != nil
}
