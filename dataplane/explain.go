package dataplane

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/host"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
)

// Outcome is what becomes of a flow.
type Outcome = ruleset.Outcome

// The outcomes. The last two are not the agent's to decide.
const (
	Drop     = ruleset.Drop
	Reject   = ruleset.Reject
	Allow    = ruleset.Allow
	Local    = ruleset.Local
	Unjudged = ruleset.Unjudged
)

// Explanation is the verdict on one packet, and what else stands in its way.
type Explanation struct {
	ruleset.Verdict
	InName, OutName string
	Obstacles       []*problem.Problem
}

// Explain judges a packet by a pass's policy, with the very function that judges
// live flows. The packet arrives on the named link or, by default, on the one
// that leads to its source. Any goroutine may call it.
func Explain(r *Result, packet spec.Packet, linkName string) (*Explanation, error) {
	rtnl, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("dial rtnetlink: %w", err)
	}
	defer rtnl.Close()
	routes, err := host.ReadRoutes(rtnl)
	if err != nil {
		return nil, err
	}
	in, err := r.arrivalLink(packet.Source.Addr(), linkName, routes)
	if err != nil {
		return nil, err
	}

	first := ruleset.Packet{Packet: packet, In: in}
	e := &Explanation{Verdict: r.plan.Policy.Judge(first, routes), InName: r.machine.Link(in).Name}
	if !r.InForce() {
		e.Obstacles = append(e.Obstacles, problem.Warning(problem.NotInForce, "the kernel refused the last change, and may still follow an earlier spec"))
	}
	if e.Outcome == Allow || e.Outcome == Unjudged {
		e.OutName = r.machine.Link(e.Out).Name
		receiver := cmp.Or(e.DNAT.Addr(), packet.Destination.Addr())
		e.Obstacles = append(e.Obstacles, r.unansweredNextHop(e.Out, routes.NextHop(in, packet.Source.Addr(), receiver), receiver)...)
		e.Obstacles = append(e.Obstacles, r.strayReplies(routes, in, e.Out, packet.Source.Addr(), receiver)...)
		e.Obstacles = append(e.Obstacles, r.bridgedHairpin(in, &e.Verdict)...)
	}
	if e.Cause == problem.DefaultRouteElsewhere {
		e.Obstacles = append(e.Obstacles, r.wayOut[spec.FamilyOf(packet.Source.Addr())]...)
	}
	e.Obstacles = append(e.Obstacles, r.foreignObstacles(first, &e.Verdict, routes)...)
	return e, nil
}

func (r *Result) arrivalLink(source netip.Addr, name string, routes *host.Routes) (ruleset.Link, error) {
	refuse := func(path, value, why string) error {
		return spec.Violations{{Reason: problem.BadValue, Path: path, Value: value, Message: spec.Quote(value) + " " + why}}
	}
	routed, local := routes.Route(source)
	if local {
		return 0, refuse("from", source.String(), "is the gateway itself, whose own traffic the agent does not filter")
	}
	if n := r.plan.Gateway.NetworkOf(source); routed == 0 && n != nil { // in a routed subnet that is unreachable
		routed = r.plan.Network(n).On.Index
	}
	if name == "" {
		return cmp.Or(routed, r.plan.Policy.Uplink), nil
	}
	named, absent := r.machine.Find(spec.LinkSelector{Interface: name})
	if absent != nil {
		return 0, refuse("interface", name, "is not a link of the gateway")
	}
	return named.Index, nil
}
