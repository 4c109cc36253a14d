package dataplane

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/arp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/spec"
)

// Reasons of obstacles, besides ForeignDropPolicy.
const (
	NoNeighbourReply Reason = "NO_ARP_REPLY"
	NotInForce       Reason = "NOT_IN_FORCE"
)

// Explanation is the verdict on one packet, and what else stands in its way.
type Explanation struct {
	ruleset.Verdict
	InName, OutName string
	Obstacles       []*Problem
}

// Explain judges a packet by the policy that the report put in force: the very
// function that judges live flows. The packet arrives on the named link or, by
// default, on the one that leads to its source. Any goroutine may call it.
func (r *Report) Explain(packet ruleset.Packet, in string) (*Explanation, error) {
	rtnl, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("dial rtnetlink: %w", err)
	}
	defer rtnl.Close()
	routes, err := readRoutes(rtnl)
	if err != nil {
		return nil, err
	}
	if packet.In, err = r.arrival(packet.Source.Addr(), in, routes); err != nil {
		return nil, err
	}

	e := &Explanation{Verdict: r.policy.Judge(packet, routes), InName: r.machine.link(packet.In).Name}
	if !r.InForce {
		e.Obstacles = append(e.Obstacles, warning(NotInForce, "the kernel refused the last change, and may still follow an earlier spec"))
	}
	hooks := []string{"prerouting", "forward", "postrouting"}
	switch e.Outcome {
	case ruleset.Drop, ruleset.Reject:
		return e, nil
	case ruleset.Local:
		hooks = []string{"prerouting", "input"}
	default:
		e.OutName = r.machine.link(e.Out).Name
		if host := cmp.Or(e.DNAT.Addr(), packet.Destination.Addr()); r.policy.Inside(host) && !answers(e.Out, host) {
			e.Obstacles = append(e.Obstacles, warning(NoNeighbourReply, "nothing on %s answers for %s", e.OutName, host))
		}
	}
	for _, c := range r.foreign {
		if slices.Contains(hooks, c.Hook) && c.Filters(spec.FamilyOf(packet.Source.Addr())) {
			e.Obstacles = append(e.Obstacles, foreignDrop(c))
		}
	}
	return e, nil
}

func (r *Report) arrival(source netip.Addr, name string, routes *routes) (ruleset.Link, error) {
	refuse := func(path, value, why string) error {
		return spec.Violations{{Reason: spec.BadValue, Path: path, Value: value, Message: spec.Quote(value) + " " + why}}
	}
	link, local := routes.Route(source)
	if local {
		return 0, refuse("from", source.String(), "is the gateway itself, whose own traffic the agent does not filter")
	}
	if name == "" {
		return cmp.Or(link, r.policy.Uplink), nil
	}
	found, problem := r.machine.find(spec.LinkSelector{Interface: name})
	if problem != nil {
		return 0, refuse("interface", name, "is not a link of the gateway")
	}
	return found.Index, nil
}

// answers asks the link itself, since the kernel's neighbour cache can be a minute old.
func answers(link ruleset.Link, host netip.Addr) bool {
	ifi, err := net.InterfaceByIndex(int(link))
	if err != nil {
		return false
	}
	client, err := arp.Dial(ifi)
	if err != nil {
		return false
	}
	defer client.Close()
	for range 2 {
		_ = client.SetDeadline(time.Now().Add(500 * time.Millisecond)) // Resolve reports a closed socket too
		if _, err := client.Resolve(host); err == nil {
			return true
		}
	}
	return false
}
