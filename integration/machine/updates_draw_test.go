package machine

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// comingAddress is an address that the operating system adds to the uplink and takes away again.
const comingAddress = "203.0.113.20"

// updateDraw is a random Update in the making. Like the specs, it draws on few
// names, addresses and ports, so that it often collides with what is there.
type updateDraw struct {
	*SpecDraw // its spec is the current one, and does not change
	request   *pb.UpdateRequest
}

// resourceDrawers draw one resource of each list of the spec. Forwards and
// reservations come up more often, since they refer to the most.
var resourceDrawers = []struct {
	list   string
	weight int
	draw   func(*updateDraw) resource
}{
	{"networks", 2, (*updateDraw).network},
	{"reservations", 4, (*updateDraw).reservation},
	{"forwards", 5, (*updateDraw).forward},
	{"static_nats", 2, (*updateDraw).staticNAT},
	{"firewall_rules", 3, (*updateDraw).rule},
	{"dns_records", 2, (*updateDraw).record},
}

// drawUpdate returns an Update of one or several things. It need not be valid.
func drawUpdate(random *rand.Rand, current *pb.Spec) *pb.UpdateRequest {
	d := &updateDraw{SpecDraw: &SpecDraw{Rand: random, Spec: current}, request: emptyUpdate()}
	for range OneOf(d.SpecDraw, 1, 1, 1, 2, 3, 6) {
		switch n := d.IntN(20); {
		case n < 13:
			d.editResource()
		case n < 17:
			d.replaceSetting()
		case n < 18:
			d.swapTwo()
		default:
			d.editManyForwards()
		}
	}
	return d.request
}

// drawRipple returns an Update of one thing that others follow.
func drawRipple(random *rand.Rand, current *pb.Spec) *pb.UpdateRequest {
	d := &updateDraw{SpecDraw: &SpecDraw{Rand: random, Spec: current}, request: emptyUpdate()}
	if d.IntN(2) == 0 {
		d.moveReservation()
	} else {
		d.request.Upsert.Uplink = DrawSpec(random).Spec.GetUplink()
	}
	return d.request
}

func emptyUpdate() *pb.UpdateRequest {
	return &pb.UpdateRequest{Upsert: &pb.Spec{}, Delete: &pb.ResourceNames{}}
}

func (d *updateDraw) editResource() {
	var choices []int
	for i, drawer := range resourceDrawers {
		choices = append(choices, slices.Repeat([]int{i}, drawer.weight)...)
	}
	drawer := resourceDrawers[OneOf(d.SpecDraw, choices...)]
	drawn := drawer.draw(d)
	existing := slices.DeleteFunc(resourcesOf(d.Spec, drawer.list), isFiller)

	switch n := d.IntN(20); {
	case n < 8 || len(existing) == 0:
		upsertIn(d.request, drawer.list, drawn)
	case n < 15:
		changed := proto.CloneOf(OneOf(d.SpecDraw, existing...))
		d.copyOneField(changed.ProtoReflect(), drawn.ProtoReflect())
		upsertIn(d.request, drawer.list, changed)
	case n < 18:
		deleteIn(d.request, drawer.list, d.respelled(OneOf(d.SpecDraw, existing...).GetName()))
	case n < 19:
		deleteIn(d.request, drawer.list, drawn.GetName()) // which may be absent
	default:
		d.spoil(drawn.ProtoReflect())
		upsertIn(d.request, drawer.list, drawn)
	}
}

// moveReservation gives another address to a host that a forward or a static NAT names.
func (d *updateDraw) moveReservation() {
	var named []string
	for _, f := range d.Spec.GetForwards() {
		named = append(named, f.GetReservation())
	}
	for _, s := range d.Spec.GetStaticNats() {
		named = append(named, s.GetReservation())
	}
	movable := slices.DeleteFunc(slices.Clone(d.Spec.GetReservations()), func(r *pb.Reservation) bool {
		return r.GetIp() == "" || !slices.ContainsFunc(named, func(name string) bool { return hasName(name)(r) })
	})
	if len(movable) == 0 {
		return
	}
	moved := proto.CloneOf(OneOf(d.SpecDraw, movable...))
	stem := moved.GetIp()[:strings.LastIndex(moved.GetIp(), ".")+1]
	last := fmt.Sprint(40 + d.IntN(10))
	moved.Ip = stem + last
	if moved.GetIpv6() != "" {
		moved.Ipv6 = OneOf(d.SpecDraw, moved.GetIpv6(), Stem6(stem)+last)
	}
	upsertIn(d.request, "reservations", moved)
}

// copyOneField changes a single field, at any depth, so that a comparison which forgets one shows.
func (d *updateDraw) copyOneField(to, from protoreflect.Message) {
	differing := slices.DeleteFunc(fieldsOf(to), func(f protoreflect.FieldDescriptor) bool {
		return f.Name() == "name" || to.Get(f).Equal(from.Get(f))
	})
	if len(differing) == 0 {
		return
	}
	switch field := OneOf(d.SpecDraw, differing...); {
	case !from.Has(field):
		to.Clear(field)
	case field.Message() != nil && !field.IsList() && to.Has(field):
		d.copyOneField(to.Mutable(field).Message(), from.Get(field).Message())
	default:
		to.Set(field, from.Get(field))
	}
}

// spoil gives one text field a value that no field accepts.
func (d *updateDraw) spoil(m protoreflect.Message) {
	texts := slices.DeleteFunc(fieldsOf(m), func(f protoreflect.FieldDescriptor) bool {
		return f.Kind() != protoreflect.StringKind || f.IsList()
	})
	m.Set(OneOf(d.SpecDraw, texts...), protoreflect.ValueOfString("no such/value"))
}

// respelled sometimes changes a name's case, which never changes what it names.
func (d *updateDraw) respelled(name string) string {
	return OneOf(d.SpecDraw, name, name, name, strings.ToUpper(name), strings.ToLower(name))
}

// replaceSetting replaces one of the parts of the spec that are not lists.
func (d *updateDraw) replaceSetting() {
	other := DrawSpec(d.Rand).Spec
	upsert := d.request.GetUpsert()
	switch d.IntN(5) {
	case 0:
		upsert.Firewall = other.GetFirewall()
	case 1:
		upsert.Nat = other.GetNat()
	case 2:
		upsert.Dns = other.GetDns()
		upsert.Dns.Upstreams = OneOf(d.SpecDraw, nil, []string{"198.51.100.53", fmt.Sprint("198.51.100.7:", 5300+d.IntN(9))})
	case 3:
		upsert.FlowLog = other.GetFlowLog()
	default:
		upsert.Uplink = other.GetUplink()
	}
}

// swapTwo trades what two resources may not share. Only the end state is valid.
func (d *updateDraw) swapTwo() {
	swap := OneOf(d.SpecDraw,
		[]string{"forwards", "public_port", "private_port", "public_ip", "protocol"},
		[]string{"reservations", "ip", "ipv6", "network"},
		[]string{"reservations", "mac"},
		[]string{"static_nats", "public_ip"},
		[]string{"networks", "interface"},
	)
	list, fields := swap[0], swap[1:]
	pair := Shuffled(d.SpecDraw, slices.DeleteFunc(resourcesOf(d.Spec, list), isFiller)...)
	if len(pair) < 2 {
		return
	}
	for i, r := range pair[:2] {
		changed := proto.CloneOf(r)
		other := pair[1-i].ProtoReflect()
		for _, name := range fields {
			field := fieldNamed(other, name)
			changed.ProtoReflect().Set(field, other.Get(field))
		}
		upsertIn(d.request, list, changed)
	}
}

// editManyForwards adds, retargets or deletes enough forwards to fill several records of the store.
func (d *updateDraw) editManyForwards() {
	first := d.IntN(100)
	count := OneOf(d.SpecDraw, 2, 63, 65, 130)
	deleting := d.IntN(3) == 0
	model := d.forward().(*pb.Forward)
	model.Sources = model.GetSources()[:min(2, len(model.GetSources()))] // long lists on so many would only take time
	for n := first; n < first+count; n++ {
		filler := proto.CloneOf(model)
		filler.Name = fmt.Sprint("filler", n)
		filler.PublicPort = fmt.Sprint(2000 + n)
		filler.PrivatePort = ""
		if deleting {
			deleteIn(d.request, "forwards", filler.GetName())
		} else {
			upsertIn(d.request, "forwards", filler)
		}
	}
}

func isFiller(r resource) bool { return strings.HasPrefix(r.GetName(), "filler") }

// stemOf returns the first three octets of a network's subnet.
func stemOf(n *pb.Network) string {
	return n.GetSubnet()[:strings.LastIndex(n.GetSubnet(), ".")+1]
}

// someNetwork is a network of the current spec, if it has any.
func (d *updateDraw) someNetwork() *pb.Network {
	if len(d.Spec.GetNetworks()) == 0 {
		return &pb.Network{Name: "app", Subnet: Subnet.String()}
	}
	return OneOf(d.SpecDraw, d.Spec.GetNetworks()...)
}

// someReservation names a reservation, which is now and then one that does not exist.
func (d *updateDraw) someReservation() string {
	known := slices.Concat(d.Spec.GetReservations(), d.request.GetUpsert().GetReservations())
	if len(known) == 0 || d.IntN(8) == 0 {
		return "nobody"
	}
	return d.respelled(OneOf(d.SpecDraw, known...).GetName())
}

func (d *updateDraw) network() resource {
	other := DrawSpec(d.Rand).Spec
	for len(other.GetNetworks()) == 0 {
		other = DrawSpec(d.Rand).Spec
	}
	n := OneOf(d.SpecDraw, other.GetNetworks()...)
	n.Domain = OneOf(d.SpecDraw, "", "example.internal")
	n.Dhcp.LeaseTime = OneOf(d.SpecDraw, "", "2h")
	keepPinsApart(n)
	return n
}

// keepPinsApart moves the pool, where new pins come from, away from the addresses that specs name.
func keepPinsApart(n *pb.Network) {
	n.Dhcp.Pool = stemOf(n) + "100-" + stemOf(n) + "120"
}

func (d *updateDraw) reservation() resource {
	n := d.someNetwork()
	last := OneOf(d.SpecDraw, "20", "21", "22", "23", "24", "25", "30")
	r := &pb.Reservation{
		Name:    d.respelled(fmt.Sprint("host", d.IntN(8))),
		Network: OneOf(d.SpecDraw, "", d.respelled(n.GetName())),
		Mac:     fmt.Sprintf("02:00:00:00:00:%02x", d.IntN(16)),
		Ip:      stemOf(n) + last,
	}
	if n.GetIpv6() != nil {
		r.Ipv6 = OneOf(d.SpecDraw, "", Stem6(stemOf(n))+last)
	}
	if d.IntN(4) == 0 {
		r.Network = n.GetName()
		r.Ip = "" // a pin
	}
	return r
}

// sourceLists are shared by many forwards. They overlap, touch, and differ in their prefix lengths.
var sourceLists = [][]string{
	nil, nil, nil,
	{"198.51.100.0/24"},
	{"198.51.100.7", "198.51.101.0/24"},
	{"198.51.101.0/24", "198.51.100.7/32"},
	{"198.51.100.0/24", "198.51.101.0/24", "198.51.100.7"},
	{"192.0.2.0/25", "192.0.2.128/26", "10.0.0.0/8"},
	{"0.0.0.0/0"},
	LongList("198.51.100.%d", 1, 41),
}

var sourceLists6 = [][]string{nil, nil, {"2001:db8:ffff::/48"}, {"2001:db8:ffff::7", "fd77::/64"}, {"::/0"}}

func (d *updateDraw) forward() resource {
	n := d.someNetwork()
	first := 1000 + d.IntN(80)
	width := OneOf(d.SpecDraw, 0, 0, 1, 4)
	f := &pb.Forward{
		Name:        d.respelled(fmt.Sprint("forward", d.IntN(12))),
		Protocol:    OneOf(d.SpecDraw, "", "tcp", "udp"),
		PublicIp:    OneOf(d.SpecDraw, "", "", "", "203.0.113.10", "203.0.113.11", "192.0.2.2", comingAddress),
		PublicPort:  fmt.Sprint(first, "-", first+width),
		PrivateIp:   stemOf(n) + OneOf(d.SpecDraw, "20", "30", "31", "110"),
		PrivatePort: OneOf(d.SpecDraw, "", "22", fmt.Sprint(8000, "-", 8000+width)),
		Sources:     OneOf(d.SpecDraw, sourceLists...),
		ShadowLocal: d.IntN(8) == 0,
	}
	if n.GetIpv6() != nil && d.IntN(3) == 0 {
		f.PublicIp = OneOf(d.SpecDraw, "2001:db8::10", "2001:db8::11")
		f.PrivateIp = Stem6(stemOf(n)) + "30"
		f.Sources = OneOf(d.SpecDraw, sourceLists6...)
	}
	if d.IntN(2) == 0 {
		f.PrivateIp = ""
		f.Reservation = d.someReservation()
	}
	return f
}

func (d *updateDraw) staticNAT() resource {
	s := &pb.StaticNat{
		Name:     OneOf(d.SpecDraw, "by-address", "by-name", "third"),
		PublicIp: OneOf(d.SpecDraw, "192.0.2.1", "192.0.2.2", "203.0.113.12", comingAddress, comingAddress, "203.0.113.10"),
	}
	if d.IntN(3) == 0 {
		s.PrivateIp = stemOf(d.someNetwork()) + OneOf(d.SpecDraw, "20", "30", "31")
	} else {
		s.Reservation = d.someReservation()
	}
	return s
}

// withCurrentNames returns a draw whose resources may name the current spec's.
func (d *updateDraw) withCurrentNames() *SpecDraw {
	return &SpecDraw{Rand: d.Rand, Spec: proto.CloneOf(&pb.Spec{Networks: d.Spec.GetNetworks(), Reservations: d.Spec.GetReservations()})}
}

func (d *updateDraw) record() resource {
	other := d.withCurrentNames()
	for len(other.Spec.GetDnsRecords()) == 0 {
		other.DNS()
	}
	return OneOf(d.SpecDraw, other.Spec.GetDnsRecords()...)
}

func (d *updateDraw) rule() resource {
	other := d.withCurrentNames()
	for len(other.Spec.GetFirewallRules()) == 0 {
		other.Firewall()
	}
	r := OneOf(d.SpecDraw, other.Spec.GetFirewallRules()...)
	if d.IntN(3) == 0 {
		r.Sources = OneOf(d.SpecDraw, sourceLists...) // rules with equal lists share a set
	}
	return r
}

// resource is an entry of one of the spec's lists.
type resource interface {
	proto.Message
	GetName() string
}

func fieldsOf(m protoreflect.Message) (fields []protoreflect.FieldDescriptor) {
	for i := range m.Descriptor().Fields().Len() {
		fields = append(fields, m.Descriptor().Fields().Get(i))
	}
	return fields
}

func fieldNamed(m protoreflect.Message, name string) protoreflect.FieldDescriptor {
	return m.Descriptor().Fields().ByName(protoreflect.Name(name))
}

// resourcesOf returns a copy of one list of a spec, or of a status.
func resourcesOf(m proto.Message, list string) (resources []resource) {
	entries := m.ProtoReflect().Get(fieldNamed(m.ProtoReflect(), list)).List()
	for i := range entries.Len() {
		resources = append(resources, entries.Get(i).Message().Interface().(resource))
	}
	return resources
}

func setResources(spec *pb.Spec, list string, resources []resource) {
	field := fieldNamed(spec.ProtoReflect(), list)
	spec.ProtoReflect().Clear(field)
	for _, r := range resources {
		spec.ProtoReflect().Mutable(field).List().Append(protoreflect.ValueOfMessage(r.ProtoReflect()))
	}
}

func hasName(name string) func(resource) bool {
	return func(r resource) bool { return strings.EqualFold(r.GetName(), name) }
}

// find returns a resource of a spec or a status, or nil.
func find(m proto.Message, list, name string) resource {
	resources := resourcesOf(m, list)
	if i := slices.IndexFunc(resources, hasName(name)); i >= 0 {
		return resources[i]
	}
	return nil
}

// deletes reports whether the request deletes a resource.
func deletes(request *pb.UpdateRequest, list, name string) bool {
	all := request.GetDelete().ProtoReflect()
	names := all.Get(fieldNamed(all, list)).List()
	for i := range names.Len() {
		if strings.EqualFold(names.Get(i).String(), name) {
			return true
		}
	}
	return false
}

// touches reports whether the request upserts or deletes a resource. It may do only one, once.
func touches(request *pb.UpdateRequest, list, name string) bool {
	return deletes(request, list, name) || slices.ContainsFunc(resourcesOf(request.GetUpsert(), list), hasName(name))
}

func upsertIn(request *pb.UpdateRequest, list string, r resource) {
	if !touches(request, list, r.GetName()) {
		setResources(request.GetUpsert(), list, append(resourcesOf(request.GetUpsert(), list), r))
	}
}

func deleteIn(request *pb.UpdateRequest, list, name string) {
	if !touches(request, list, name) {
		all := request.GetDelete().ProtoReflect()
		all.Mutable(fieldNamed(all, list)).List().Append(protoreflect.ValueOfString(name))
	}
}

// updated is the spec that the API's documentation says that a request leads to.
func updated(current *pb.Spec, request *pb.UpdateRequest) *pb.Spec {
	next := proto.CloneOf(current)
	request.GetUpsert().ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if !field.IsList() {
			next.ProtoReflect().Set(field, value)
		}
		return true
	})
	for _, drawer := range resourceDrawers {
		list := drawer.list
		resources := slices.DeleteFunc(resourcesOf(next, list), func(r resource) bool { return deletes(request, list, r.GetName()) })
		for _, r := range resourcesOf(request.GetUpsert(), list) {
			if i := slices.IndexFunc(resources, hasName(r.GetName())); i >= 0 {
				resources[i] = r
			} else {
				resources = append(resources, r)
			}
		}
		setResources(next, list, resources)
	}
	return next
}

// updateTo is one Update that turns the current spec into quite another.
func updateTo(current, next *pb.Spec) *pb.UpdateRequest {
	request := &pb.UpdateRequest{Upsert: next, Delete: &pb.ResourceNames{}}
	for _, drawer := range resourceDrawers {
		for _, r := range resourcesOf(current, drawer.list) {
			deleteIn(request, drawer.list, r.GetName())
		}
	}
	return request
}

// resourcePath matches the start of a path such as "forwards[ssh].public_port".
var resourcePath = regexp.MustCompile(`^(\w+)\[([^]]+)\]`)

// withoutObstacles also deletes the resources that stood in a refused request's way, as
// an operator would. That is how networks and reservations that are in use get to go.
func withoutObstacles(request *pb.UpdateRequest, violations []*pb.Violation) *pb.UpdateRequest {
	mended := proto.CloneOf(request)
	for _, v := range violations {
		for _, path := range []string{v.GetPath(), v.GetOtherPath()} {
			match := resourcePath.FindStringSubmatch(path)
			// A network gives way only to another, or few would last.
			if match != nil && (match[1] != "networks" || strings.HasPrefix(v.GetPath(), "networks")) {
				deleteIn(mended, match[1], match[2])
			}
		}
	}
	return mended
}
