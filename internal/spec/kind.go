package spec

import (
	"iter"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Kind is a kind of resource: one field of the Spec message.
type Kind uint8

// The kinds, in the order in which they are checked and listed. A resource
// refers only to kinds that come before its own.
const (
	KindUplink Kind = iota
	KindNetwork
	KindReservation
	KindForward
	KindStaticNAT
	KindRule
	KindRecord
	KindFirewall
	KindDNS
	KindNAT
	KindFlowLog

	kindCount
)

// kindInfo is all that the shared machinery needs to know of a kind.
type kindInfo struct {
	// field names it in the Spec message. A repeated field is a list of named
	// resources, and any other is a single resource without a name.
	field protoreflect.Name
	parse func(*parser, Meta) Resource

	// The resources of a list may weigh this much together. Each weighs one, unless weigh says otherwise.
	limit int
	unit  string
	weigh func(proto.Message) int

	// fallback stands in for a single resource that the spec leaves out. Without one, it is required.
	fallback Resource
	// hasState is set if the status says whether its resources are applied.
	hasState bool
	// followsNetworks is set if the same message can come to mean something else when the networks change.
	followsNetworks bool
}

// kinds is filled by init, because the parsers that it names refer to it in turn.
var kinds [kindCount]kindInfo

func init() {
	kinds = [kindCount]kindInfo{
		KindUplink:      {field: "uplink", parse: (*parser).uplink, hasState: true},
		KindNetwork:     {field: "networks", parse: (*parser).network, limit: 64, unit: "networks", hasState: true},
		KindReservation: {field: "reservations", parse: (*parser).reservation, limit: 65536, unit: "reservations", hasState: true, followsNetworks: true},
		KindForward:     {field: "forwards", parse: (*parser).forward, limit: MaxPortPairs, unit: "protocol-port pairs", weigh: portPairs, hasState: true},
		KindStaticNAT:   {field: "static_nats", parse: (*parser).staticNAT, limit: MaxStaticNATs, unit: "static NATs", hasState: true},
		KindRule:        {field: "firewall_rules", parse: (*parser).rule, limit: 1000, unit: "rules", hasState: true},
		KindRecord:      {field: "dns_records", parse: (*parser).record, limit: maxRecords, unit: "records", hasState: true},
		KindFirewall:    {field: "firewall", parse: (*parser).firewall, fallback: &Firewall{Meta: single(KindFirewall)}},
		KindDNS:         {field: "dns", parse: (*parser).dns, fallback: &DNS{Meta: single(KindDNS), CacheSize: defaultCacheSize}},
		KindNAT:         {field: "nat", parse: (*parser).nat, fallback: &NAT{Meta: single(KindNAT)}},
		KindFlowLog:     {field: "flow_log", parse: (*parser).flowLog, fallback: &FlowLog{Meta: single(KindFlowLog)}},
	}
	fields := (&pb.Spec{}).ProtoReflect().Descriptor().Fields()
	for kind := range kindCount {
		specFields[kind] = fields.ByName(kinds[kind].field)
	}
}

var specFields [kindCount]protoreflect.FieldDescriptor

func single(kind Kind) Meta { return Meta{Slot: Slot{Kind: kind}} }

// Kinds yields every kind.
func Kinds() iter.Seq[Kind] {
	return func(yield func(Kind) bool) {
		for kind := range kindCount {
			if !yield(kind) {
				return
			}
		}
	}
}

// String returns the kind's name in the spec and in paths, such as "static_nats".
func (k Kind) String() string { return string(kinds[k].field) }

// HasState reports whether the status says if resources of this kind are applied.
func (k Kind) HasState() bool { return kinds[k].hasState }

// Limit returns how much the kind's list may hold, and in what unit. Each resource counts at least one. It is 0 for a single resource.
func (k Kind) Limit() (most int, unit string) { return kinds[k].limit, kinds[k].unit }

// NewMessage returns an empty message of the kind.
func (k Kind) NewMessage() proto.Message {
	value := (&pb.Spec{}).ProtoReflect().NewField(specFields[k])
	if k.IsList() {
		value = value.List().NewElement()
	}
	return value.Message().Interface()
}

// Field returns the kind's field in the Spec message.
func (k Kind) Field() protoreflect.FieldDescriptor { return specFields[k] }

// IsList reports whether a spec has any number of such resources, each with a name.
func (k Kind) IsList() bool { return specFields[k].IsList() }

// countIn returns how many resources of the kind src has.
func (k Kind) countIn(src *pb.Spec) int {
	switch {
	case !src.ProtoReflect().Has(specFields[k]):
		return 0
	case k.IsList():
		return src.ProtoReflect().Get(specFields[k]).List().Len()
	default:
		return 1
	}
}

// messagesIn yields the kind's resources in src, with their indexes.
func (k Kind) messagesIn(src *pb.Spec) iter.Seq2[int, proto.Message] {
	return func(yield func(int, proto.Message) bool) {
		for i := range k.countIn(src) {
			value := src.ProtoReflect().Get(specFields[k])
			if k.IsList() {
				value = value.List().Get(i)
			}
			if !yield(i, value.Message().Interface()) {
				return
			}
		}
	}
}

// AddTo puts one of the kind's resources into dst.
func (k Kind) AddTo(dst *pb.Spec, message proto.Message) {
	value := protoreflect.ValueOfMessage(message.ProtoReflect())
	if k.IsList() {
		dst.ProtoReflect().Mutable(specFields[k]).List().Append(value)
	} else {
		dst.ProtoReflect().Set(specFields[k], value)
	}
}

// namesIn returns the names that an update deletes from the kind's list.
func (k Kind) namesIn(names *pb.ResourceNames) []string {
	field := names.ProtoReflect().Descriptor().Fields().ByName(kinds[k].field)
	if field == nil {
		return nil
	}
	list := names.ProtoReflect().Get(field).List()
	texts := make([]string, list.Len())
	for i := range texts {
		texts[i] = list.Get(i).String()
	}
	return texts
}

func (k Kind) addNameTo(names *pb.ResourceNames, name string) {
	field := names.ProtoReflect().Descriptor().Fields().ByName(kinds[k].field)
	names.ProtoReflect().Mutable(field).List().Append(protoreflect.ValueOfString(name))
}
