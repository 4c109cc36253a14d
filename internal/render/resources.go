package render

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// lists says how each kind of resource looks. Everything that shows a status
// goes through it, so a new kind needs only an entry here.
func lists(s *pb.Status) []list {
	var uplinks []*pb.UplinkStatus
	if s.GetUplink() != nil {
		uplinks = append(uplinks, s.GetUplink())
	}
	return []list{
		listOf("", uplinks, []string{"UPLINK", "PRIMARY", "OTHER ADDRESSES"}, func(u *pb.UplinkStatus) details {
			others := slices.DeleteFunc(slices.Clone(u.GetAddresses()), func(address string) bool {
				ip, _, _ := strings.Cut(address, "/")
				return ip == u.GetPrimaryAddress()
			})
			return details{cells: []string{u.GetInterface(), u.GetPrimaryAddress(), strings.Join(others, " ")}}
		}),
		listOf("networks", s.GetNetworks(), []string{"NETWORK", "INTERFACE", "SUBNET", "GATEWAY", "POOL"}, func(n *pb.NetworkStatus) details {
			e, pool := n.GetEffective(), ""
			if p := n.GetPool(); p != nil {
				pool = fmt.Sprintf("%d/%d used", p.GetUsed(), p.GetSize())
			}
			return details{cells: []string{n.GetName(), n.GetInterface(), both(e.GetSubnet(), e.GetIpv6().GetPrefix()), both(e.GetAddress(), e.GetIpv6().GetAddress()), pool}}
		}).neverSummarised(),
		listOf("reservations", s.GetReservations(), []string{"RESERVATION", "NETWORK", "ADDRESS", "HOLDS"}, func(r *pb.ReservationStatus) details {
			holds := both(r.GetCurrentIp(), r.GetCurrentIpv6())
			return details{
				cells:    []string{r.GetName(), r.GetNetwork(), both(r.GetEffectiveIp(), r.GetEffectiveIpv6()), holds},
				outcome:  "holds " + orElse(holds, "no lease"),
				deadline: r.GetMoveDeadline(),
			}
		}),
		listOf("forwards", s.GetForwards(), []string{"FORWARD", "PUBLIC", "TARGET", "CONNECTIONS"}, func(f *pb.ForwardStatus) details {
			return details{cells: []string{f.GetName(), f.GetPublicIp(), f.GetTargetIp(), fmt.Sprint(f.GetConnections())}}
		}),
		listOf("static_nats", s.GetStaticNats(), []string{"STATIC NAT", "PUBLIC", "TARGET"}, func(n *pb.StaticNatStatus) details {
			return details{cells: []string{n.GetName(), n.GetPublicIp(), n.GetTargetIp()}}
		}),
		listOf("firewall_rules", s.GetFirewallRules(), []string{"RULE", "HITS"}, func(r *pb.FirewallRuleStatus) details {
			return details{cells: []string{r.GetName(), fmt.Sprint(r.GetHits())}}
		}),
	}
}

// both puts the two families in one cell.
func both(v4, v6 string) string { return strings.TrimSpace(v4 + " " + v6) }

// list is the resources of one kind.
type list struct {
	field     string // in the spec; empty for the uplink, which is in no list
	headings  []string
	resources []resource
	whole     bool
}

func (l list) neverSummarised() list {
	l.whole = true
	return l
}

// stated is what the status of every resource has.
type stated interface {
	GetName() string
	GetState() pb.State
	GetReason() string
	GetMessage() string
}

// details is what differs between kinds.
type details struct {
	cells    []string               // one for each heading
	outcome  string                 // optional: what to say when it becomes applied
	deadline *timestamppb.Timestamp // optional: when it should be applied
}

type resource struct {
	stated
	details
	path string
}

func (r resource) applied() bool { return r.GetState() == pb.State_STATE_APPLIED }

func listOf[T stated](field string, items []T, headings []string, describe func(T) details) list {
	l := list{field: field, headings: headings}
	for _, item := range items {
		path := "uplink"
		if field != "" {
			path = field + "[" + Line(item.GetName()) + "]"
		}
		l.resources = append(l.resources, resource{item, describe(item), path})
	}
	return l
}

func resources(s *pb.Status) []resource {
	var all []resource
	for _, l := range lists(s) {
		all = append(all, l.resources...)
	}
	return all
}

func unapplied(s *pb.Status) []resource {
	return slices.DeleteFunc(resources(s), resource.applied)
}

// Failures returns how many of the status's resources have failed.
func Failures(s *pb.Status) int {
	n := 0
	for _, r := range resources(s) {
		if r.GetState() == pb.State_STATE_FAILED {
			n++
		}
	}
	return n
}

// state gives a resource's state and, unless it is applied, the reason.
func (v View) state(r resource) string {
	word := v.paint(yellow, "pending")
	if r.applied() {
		return v.paint(green, "applied")
	} else if r.GetState() == pb.State_STATE_FAILED {
		word = v.paint(red, "failed")
	}
	if why := explain(r.GetMessage(), r.GetReason()); why != "" {
		word += ": " + why
	}
	return word + v.due(r.deadline)
}

// line describes a resource outside of a table.
func (v View) line(r resource) string {
	text := r.path + " " + v.state(r)
	if r.applied() && r.outcome != "" {
		text += ": " + Line(r.outcome)
	}
	return text + "\n"
}
