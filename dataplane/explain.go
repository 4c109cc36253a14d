package dataplane

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/packet"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/ruleset"
	"github.com/gwagent/gwagent/internal/neighbour"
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
func (r *Report) Explain(first ruleset.Packet, in string) (*Explanation, error) {
	rtnl, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("dial rtnetlink: %w", err)
	}
	defer rtnl.Close()
	routes, err := readRoutes(rtnl)
	if err != nil {
		return nil, err
	}
	if first.In, err = r.arrival(first.Source.Addr(), in, routes); err != nil {
		return nil, err
	}

	e := &Explanation{Verdict: r.policy.Judge(first, routes), InName: r.machine.link(first.In).Name}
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
		host := cmp.Or(e.DNAT.Addr(), first.Destination.Addr())
		for _, n := range r.policy.Networks {
			if n.Contains(host) && !answers(r.machine.link(n.Link), n.Addressing(spec.FamilyOf(host)).Gateway, host) {
				e.Obstacles = append(e.Obstacles, warning(NoNeighbourReply, "nothing on %s answers for %s", e.OutName, host))
			}
		}
	}
	for _, c := range r.foreign {
		if slices.Contains(hooks, c.Hook) && c.Filters(spec.FamilyOf(first.Source.Addr())) {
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
func answers(link Link, gateway, host netip.Addr) bool {
	question, err := neighbour.Ask(link.MAC, gateway, host)
	if err != nil {
		return false
	}
	conn, err := packet.Listen(&net.Interface{Index: int(link.Index)}, packet.Datagram, int(question.EtherType), nil)
	if err != nil {
		return false
	}
	defer conn.Close()
	buffer := make([]byte, 256)
	for range 2 {
		if err = conn.SetDeadline(time.Now().Add(500 * time.Millisecond)); err == nil {
			_, err = conn.WriteTo(question.Payload, &packet.Addr{HardwareAddr: question.To[:]})
		}
		for err == nil {
			var n int
			if n, _, err = conn.ReadFrom(buffer); err == nil && neighbour.Claim(question.EtherType, buffer[:n]) == host {
				return true
			}
		}
	}
	return false
}
