package render

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// lists says how each kind of resource looks. Everything that shows a status
// goes through it, so a new kind needs only an entry here.
func lists(s *pb.Status, sent *pb.Spec) []list {
	var uplinks []*pb.UplinkStatus
	if s.GetUplink() != nil {
		uplinks = append(uplinks, s.GetUplink())
	}
	networks := listOf("networks", s.GetNetworks(), describeNetwork, "NETWORK", "INTERFACE", "SUBNET", "GATEWAY", "POOL")
	networks.neverSummarised = true
	return []list{
		listOf("", uplinks, describeUplink, "UPLINK", "PRIMARY", "OTHER ADDRESSES"),
		networks,
		listOf("reservations", s.GetReservations(), describeReservation, "RESERVATION", "NETWORK", "ADDRESS", "HOLDS"),
		listOf("forwards", s.GetForwards(), withSource(describeForward, sent.GetForwards()), "FORWARD", "PROTOCOL", "PUBLIC", "TARGET", "CONNECTIONS"),
		listOf("static_nats", s.GetStaticNats(), describeStaticNAT, "STATIC NAT", "PUBLIC", "TARGET"),
		listOf("firewall_rules", s.GetFirewallRules(), withSource(describeRule, sent.GetFirewallRules()), "RULE", "DIRECTION", "ACTION", "PROTOCOL", "PORTS", "HITS"),
		listOf("dns_records", s.GetDnsRecords(), describeRecord, "DNS RECORD", "HOST", "ANSWERS"),
	}
}

func describeUplink(u *pb.UplinkStatus) details {
	var others []string
	for _, address := range u.GetAddresses() {
		ip, _, _ := strings.Cut(address, "/")
		if ip != u.GetPrimaryAddress() {
			others = append(others, address)
		}
	}
	return details{cells: []string{u.GetInterface(), u.GetPrimaryAddress(), strings.Join(others, " ")}}
}

func describeNetwork(n *pb.NetworkStatus) details {
	effective := n.GetEffective()
	subnets := both(effective.GetSubnet(), effective.GetIpv6().GetPrefix())
	gateways := both(effective.GetAddress(), effective.GetIpv6().GetAddress())
	usage := ""
	if pool := n.GetPool(); pool != nil {
		usage = fmt.Sprintf("%d/%d used", pool.GetUsed(), pool.GetSize())
	}
	return details{cells: []string{n.GetName(), n.GetInterface(), subnets, gateways, usage}}
}

func describeReservation(r *pb.ReservationStatus) details {
	holds := both(r.GetCurrentIp(), r.GetCurrentIpv6())
	return details{
		cells:    []string{r.GetName(), r.GetNetwork(), both(r.GetEffectiveIp(), r.GetEffectiveIpv6()), holds},
		outcome:  "holds " + orElse(holds, "no lease"),
		deadline: r.GetMoveDeadline(),
	}
}

// withSource passes each resource's status on with its namesake in the spec, which is nil if there is none.
func withSource[T, S interface{ GetName() string }](describe func(T, S) details, sources []S) func(T) details {
	byName := make(map[string]S, len(sources))
	for _, source := range sources {
		byName[strings.TrimSpace(source.GetName())] = source
	}
	return func(status T) details { return describe(status, byName[status.GetName()]) }
}

func describeForward(f *pb.ForwardStatus, sent *pb.Forward) details {
	protocol := ""
	if sent != nil {
		protocol = cmp.Or(sent.GetProtocol(), "both")
	}
	public := withPort(f.GetPublicIp(), sent.GetPublicPort())
	target := withPort(f.GetTargetIp(), cmp.Or(sent.GetPrivatePort(), sent.GetPublicPort()))
	return details{cells: []string{f.GetName(), protocol, public, target, fmt.Sprint(f.GetConnections())}}
}

// withPort takes an address or a port that may be absent.
func withPort(address, port string) string {
	if port == "" {
		return address
	}
	return net.JoinHostPort(address, port)
}

func describeStaticNAT(n *pb.StaticNatStatus) details {
	return details{cells: []string{n.GetName(), n.GetPublicIp(), n.GetTargetIp()}}
}

func describeRule(r *pb.FirewallRuleStatus, sent *pb.FirewallRule) details {
	var action, protocol string
	if sent != nil {
		action = cmp.Or(sent.GetAction(), "allow")
		protocol = cmp.Or(sent.GetProtocol(), "all")
	}
	ports := shortened(strings.Join(sent.GetPorts(), ","), 24)
	return details{cells: []string{r.GetName(), sent.GetDirection(), action, protocol, ports, fmt.Sprint(r.GetHits())}}
}

func describeRecord(r *pb.DnsRecordStatus) details {
	return details{cells: []string{r.GetName(), r.GetHost(), shortened(strings.Join(r.GetAnswers(), ", "), 60)}}
}

// both puts the two families in one cell.
func both(v4, v6 string) string { return strings.TrimSpace(v4 + " " + v6) }

// list is the resources of one kind.
type list struct {
	field     string // in the spec; empty for the uplink, which is in no list
	headings  []string
	resources []resource

	neverSummarised bool // every applied one is shown, however many there are
}

// resourceStatus is what the status of every resource has.
type resourceStatus interface {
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
	resourceStatus
	details
	path string // such as "forwards[db-ssh]"
}

func (r resource) applied() bool { return r.GetState() == pb.State_STATE_APPLIED }

func listOf[T resourceStatus](field string, items []T, describe func(T) details, headings ...string) list {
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
	for _, l := range lists(s, nil) {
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
	if r.applied() {
		return v.paint(green, "applied")
	}
	word := v.paint(yellow, "pending")
	if r.GetState() == pb.State_STATE_FAILED {
		word = v.paint(red, "failed")
	}
	if why := withReason(r.GetMessage(), r.GetReason()); why != "" {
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
