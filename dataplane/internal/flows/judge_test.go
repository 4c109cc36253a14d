package flows

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/gwagent/gwagent/dataplane/internal/conntrack"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/cli/specfile"
	"github.com/gwagent/gwagent/internal/spec"
)

const (
	wan ruleset.Link = iota + 1
	lan
	docker
)

var primary = netip.MustParseAddr("203.0.113.10")

type routes struct{}

func (routes) Route(addr netip.Addr) (ruleset.Link, bool) {
	switch {
	case addr == primary, addr.String() == "10.77.0.1", addr.IsLinkLocalUnicast():
		return 0, true
	case strings.HasPrefix(addr.String(), "10.77."):
		return lan, false
	case strings.HasPrefix(addr.String(), "172.17."):
		return docker, false
	default:
		return wan, false
	}
}

func (r routes) Forward(_ ruleset.Link, _, destination netip.Addr) (ruleset.Link, bool) {
	return r.Route(destination)
}

// changeTo returns the change from nothing to a gateway with one network and the given further text.
func changeTo(t *testing.T, more string) *ruleset.Change {
	t.Helper()
	g, err := specfile.Load(strings.NewReader("uplink: {interface: wan0}\nnetworks: [{name: app, interface: lan0, subnet: 10.77.0.0/24}]\n" + more))
	if err != nil {
		t.Fatal(err)
	}
	change := ruleset.Empty().Edit()
	for f := range g.Forwards().All() {
		change.AddForward(&ruleset.Forward{Forward: f, Public: primary, To: f.Target.IP})
	}
	change.SetFirewall(g)
	change.Finish(ruleset.Frame{Uplink: wan, Networks: []ruleset.Network{{Network: g.Networks()[0], Link: lan, Pool: []netip.Addr{primary}}}})
	return change
}

// flow is a conntrack entry: the source and destination of the original direction, then those of the reply.
func flow(protocol spec.Protocol, ends ...string) conntrack.Flow {
	at := func(i int) netip.AddrPort { return netip.MustParseAddrPort(ends[i]) }
	return conntrack.Flow{
		Protocol: protocol,
		Original: conntrack.Tuple{Source: at(0), Destination: at(1)},
		Reply:    conntrack.Tuple{Source: at(2), Destination: at(3)},
	}
}

// The outside peer X, the public port P, and the hosts A and B.
const (
	x = "198.51.100.7:4000"
	p = "203.0.113.10:500"
	a = "10.77.0.20:500"
	b = "10.77.0.21:500"

	toA       = "forwards: [{name: f, public_port: 500, private_ip: 10.77.0.20}]\n"
	toB       = "forwards: [{name: f, public_port: 500, private_ip: 10.77.0.21}]\n"
	noEgress  = "firewall: {default_egress: drop}\n"
	noIngress = "firewall: {default_ingress: drop}\n"
	noLocal   = "firewall: {default_local: drop}\n"
	router    = "[fe80::1]:22"
	neighbour = "[fe80::2]:4000"
	internal  = "firewall_rules: [{name: all, direction: internal}]\n"
	container = "172.17.0.2:80"
	unknown   = "after a restart"
	onlyFTP   = "firewall_rules: [{name: ftp, direction: egress, protocol: tcp, ports: 21}]\n"
)

func with(f conntrack.Flow, edit func(*conntrack.Flow)) conntrack.Flow {
	edit(&f)
	return f
}

func wasCut(f *conntrack.Flow)  { f.Mark = ruleset.DeniedMark }
func assured(f *conntrack.Flow) { f.Assured = true }

func expectedBy(master conntrack.Flow) func(*conntrack.Flow) {
	return func(f *conntrack.Flow) {
		f.Expected = true
		f.Master = master.Original
		f.MasterProtocol = master.Protocol
	}
}

func TestWhatBecomesOfALiveFlow(t *testing.T) {
	forwardedTCP := flow(spec.TCP, x, p, a, x)
	forwardedUDP := flow(spec.UDP, x, p, a, x)
	masqueraded := flow(spec.TCP, a, x, x, p)
	toGateway := flow(spec.TCP, x, p, p, x)
	data := with(masqueraded, expectedBy(flow(spec.TCP, "10.77.0.20:4000", "198.51.100.7:21", x, p)))
	servedData := with(flow(spec.TCP, "10.77.0.20:20", x, x, "203.0.113.10:20"), expectedBy(forwardedTCP))
	for _, test := range []struct {
		name          string
		before, after string
		ownsDNAT      bool
		foreignRule   bool // another table has a rule for it
		departed      string
		flow          conntrack.Flow
		want          action
		wantTarget    string
	}{
		{name: "its forward stays", before: toA, after: toA, flow: forwardedTCP, want: leave},
		{name: "its forward is deleted", before: toA, flow: forwardedTCP, want: cut},
		{name: "it was cut already", before: toA, flow: with(forwardedTCP, wasCut), want: leave},
		{name: "its forward is back", after: toA, flow: with(forwardedTCP, wasCut), want: restore},
		{name: "TCP, with a new target", before: toA, after: toB, flow: forwardedTCP, want: forget},
		{name: "UDP, with a new target", before: toA, after: toB, flow: forwardedUDP, want: retarget, wantTarget: b},
		{name: "UDP that the old target opened", before: toA, after: toB, flow: flow(spec.UDP, a, x, x, p), want: retarget, wantTarget: b},
		{name: "egress that stays open", flow: masqueraded, want: leave},
		{name: "egress that is closed", after: noEgress, flow: masqueraded, want: cut},
		{name: "egress from an address that is gone", flow: flow(spec.TCP, a, x, x, "203.0.113.99:500"), want: forget},
		{name: "a helper opened it for an allowed flow", after: noEgress + onlyFTP, flow: data, want: leave},
		{name: "a helper opened it for a flow that is now denied", after: noEgress, flow: data, want: cut},
		{name: "its master is allowed again", flow: with(data, wasCut), want: restore},
		{name: "its master's forward stays", before: toA, after: toA + noEgress, flow: servedData, want: leave},
		{name: "its master's forward is deleted", before: toA, flow: servedData, want: cut},
		{name: "UDP from a port that is now forwarded to another host", after: toB, flow: flow(spec.UDP, a, x, x, p), want: forget},
		{name: "the same, though it was cut", after: toB + noEgress, flow: with(flow(spec.UDP, a, x, x, p), wasCut), want: forget},
		{name: "UDP from a port that is now forwarded to its host", after: toA, flow: flow(spec.UDP, a, x, x, p), want: leave},
		{name: "TCP from a port that is now forwarded to another host", after: toB, flow: masqueraded, want: leave},
		{name: "its host has left the address", before: toA, after: toA, departed: "10.77.0.20", flow: forwardedTCP, want: forget},
		{name: "the gateway opened it", after: noEgress, flow: flow(spec.TCP, p, x, x, p), want: leave},
		{name: "a new forward takes a port that was tried", after: toA, flow: toGateway, want: forget},
		{name: "a new forward spares a session on the gateway", after: toA, flow: with(toGateway, assured), want: leave},
		{name: "to the gateway, which closes", after: noLocal, flow: with(toGateway, assured), want: cut},
		{name: "to the gateway, which opens again", before: noLocal, flow: with(toGateway, wasCut), want: restore},
		{name: "the gateway opened it, and closes", after: noLocal, flow: flow(spec.TCP, p, x, x, p), want: leave},
		{name: "from a link-local address", after: noLocal, flow: flow(spec.TCP, neighbour, router, router, neighbour), want: cut},
		{name: "from the gateway's link-local address", after: noLocal, flow: flow(spec.TCP, router, neighbour, neighbour, router), want: leave},
		{name: "a query to the agent", after: noLocal, flow: flow(spec.UDP, a, "10.77.0.1:53", "10.77.0.1:53", a), want: leave},
		{name: "another table translated it", flow: forwardedTCP, want: leave},
		{name: "another table translated it, and ingress closes", after: noIngress, flow: forwardedTCP, want: cut},
		{name: "ingress opens again", before: noIngress, foreignRule: true, flow: with(forwardedTCP, wasCut), want: restore},
		{name: "its forward was deleted long ago", flow: with(forwardedTCP, wasCut), want: leave},
		{name: "to a container's published port", after: noEgress, flow: flow(spec.TCP, a, p, container, a), want: leave},
		{name: "diverted to a container", flow: flow(spec.TCP, a, x, container, a), want: cut},
		{name: "another table masqueraded it into the network", after: internal, flow: flow(spec.TCP, container, a, a, "10.77.0.1:1"), want: leave},
		{name: "to a second router", after: noEgress, flow: flow(spec.TCP, a, b, b, a), want: leave},
		{name: "after a restart, one that another table's rule explains", before: unknown, ownsDNAT: true, foreignRule: true, flow: forwardedTCP, want: leave},
		{name: "between links that the spec does not name", after: noEgress, flow: flow(spec.TCP, "172.17.0.2:1", x, x, p), want: leave},
		{name: "after a restart, a translation that must be the agent's", before: unknown, ownsDNAT: true, flow: forwardedTCP, want: cut},
		{name: "after a restart, one that may be another table's", before: unknown, flow: forwardedTCP, want: leave},
	} {
		t.Run(test.name, func(t *testing.T) {
			j := judge{policy: changeTo(t, test.after).After, routes: routes{}, ownsDNAT: test.ownsDNAT}
			j.isOwn = func(addr netip.Addr) bool { return addr.String() == "fe80::1" }
			j.maySend = func(ruleset.Packet, netip.AddrPort) bool { return test.foreignRule }
			if test.before != unknown {
				j.previous = changeTo(t, test.before).After
			}
			if test.departed != "" {
				j.departed = map[netip.Addr]bool{netip.MustParseAddr(test.departed): true}
			}
			got := j.decide(&test.flow)
			if got.action != test.want {
				t.Fatalf("got action %d, want %d", got.action, test.want)
			}
			if test.want == retarget && (got.dnat.String() != test.wantTarget || got.inbound != forwardedUDP.Original) {
				t.Errorf("%v is sent to %s", got.inbound, got.dnat)
			}
		})
	}
}

func TestAChangeOfForwardsPutsOnlyTheirFlowsInDoubt(t *testing.T) {
	first := changeTo(t, "forwards: [{name: f, protocol: udp, public_port: 500, private_ip: 10.77.0.20}]")
	change := first.After.Edit()
	change.RemoveForward(first.Come.Forwards[0])
	change.Finish(first.After.Frame)

	var s scope
	s.add(change)
	for want, flows := range map[bool][]conntrack.Flow{
		true:  {flow(spec.UDP, x, p, a, x), flow(spec.UDP, a, x, x, p)},
		false: {flow(spec.TCP, x, p, a, x), flow(spec.UDP, a, x, x, "203.0.113.10:501")},
	} {
		for _, f := range flows {
			if s.includes(&f) != want {
				t.Errorf("includes %v is %t", f, !want)
			}
		}
	}
	if _, ok := s.onlyTCPPort(); ok {
		t.Error("a filter by destination port would miss the UDP flow that the target opened")
	}

	s.add(first)
	if other := flow(spec.TCP, b, x, x, "203.0.113.10:9"); !s.includes(&other) {
		t.Error("a change of networks leaves a flow out")
	}
}
