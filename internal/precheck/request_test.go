package precheck

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func encode(t *testing.T, m proto.Message) []byte {
	t.Helper()
	encoded, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func checkRequest(t *testing.T, request proto.Message) spec.Violations {
	t.Helper()
	return Request(request.ProtoReflect().Descriptor(), encode(t, request))
}

func fieldNamed(t *testing.T, name protoreflect.FullName) protoreflect.FieldDescriptor {
	t.Helper()
	field, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if err != nil {
		t.Fatal(err)
	}
	return field.(protoreflect.FieldDescriptor)
}

// specWith returns a valid spec, to one of whose lists it has added n copies
// of entry. A list of messages gets empty ones.
func specWith(list protoreflect.FieldDescriptor, entry string, n int) *pb.Spec {
	option := &pb.DhcpOption{Code: 150, Ips: []string{"10.0.0.5"}}
	network := &pb.Network{
		Name: "app", Interface: "lan0", Subnet: "10.0.0.0/24", Nat: &pb.NetworkNat{}, Dns: &pb.NetworkDns{},
		Dhcp: &pb.Dhcp{Options: []*pb.DhcpOption{option}},
	}
	reservation := &pb.Reservation{Name: "db", Mac: "02:00:00:00:00:01", Ip: "10.0.0.8"}
	forward := &pb.Forward{Name: "web", PublicPort: "80", PrivateIp: "10.0.0.9"}
	rule := &pb.FirewallRule{Name: "out", Direction: "egress", Protocol: "tcp"}
	zone := &pb.DnsZone{Domain: "corp", Upstreams: []string{"192.0.2.53"}}
	record := &pb.DnsRecord{Name: "www", Host: "www.priv", Values: []string{"10.0.0.9"}}
	s := &pb.Spec{
		Uplink: &pb.Uplink{Interface: "wan0"}, Dns: &pb.Dns{Zones: []*pb.DnsZone{zone}}, DnsRecords: []*pb.DnsRecord{record},
		Networks: []*pb.Network{network}, Reservations: []*pb.Reservation{reservation}, Forwards: []*pb.Forward{forward}, FirewallRules: []*pb.FirewallRule{rule},
	}
	for _, m := range []proto.Message{s, s.Uplink, s.Dns, network, network.Nat, network.Dns, network.Dhcp, option, reservation, forward, rule, zone, record} {
		if m.ProtoReflect().Descriptor() != list.ContainingMessage() {
			continue
		}
		entries := m.ProtoReflect().Mutable(list).List()
		for range n {
			if list.Message() != nil {
				entries.AppendMutable()
			} else {
				entries.Append(protoreflect.ValueOfString(entry))
			}
		}
	}
	return s
}

// large pads a request until it is worth a check.
func large(s *pb.Spec) *pb.ApplyRequest {
	return &pb.ApplyRequest{Spec: s, StoreId: strings.Repeat("x", smallRequest)}
}

func refusesAnUpdateWith(t *testing.T, list protoreflect.FieldDescriptor, n int) {
	t.Helper()
	request := &pb.UpdateRequest{}
	for range n {
		request.ProtoReflect().Mutable(list).List().AppendMutable()
	}
	if found := checkRequest(t, request); len(found) != 1 || found[0].Path != list.TextName() {
		t.Errorf("got %v", found)
	}
}

func TestAListOverItsLimitIsRefusedAsTheValidatorWould(t *testing.T) {
	for name, limit := range listLimits {
		t.Run(string(name), func(t *testing.T) {
			list := fieldNamed(t, name)
			if list.ContainingMessage().Name() == "UpdateRequest" {
				refusesAnUpdateWith(t, list, limit.entries+1)
				return
			}
			over := specWith(list, "10.0.0.2", limit.entries+1)
			found := checkRequest(t, large(over))
			if len(found) != 1 || !strings.HasSuffix(found[0].Path, list.TextName()) {
				t.Fatalf("got %v", found)
			}

			_, err := spec.Parse(over)
			validators, refused := errors.AsType[spec.Violations](err)
			if !refused {
				t.Fatal("the validator takes the spec")
			}
			if list.ContainingMessage().Name() == "Spec" && validators[0] != found[0] {
				t.Errorf("got %v, but the validator says %v", found[0], validators[0])
			}
		})
	}
}

func TestAListAtItsLimitPasses(t *testing.T) {
	full := &pb.Spec{Networks: slices.Repeat([]*pb.Network{{}}, listLimits["gwagent.v1.Spec.networks"].entries)}
	if found := checkRequest(t, large(full)); found != nil {
		t.Error(found)
	}
}

func TestAFloodOfMalformedEntriesIsRefused(t *testing.T) {
	for name := range entryForms {
		list := fieldNamed(t, name)
		if found := checkRequest(t, large(specWith(list, "x", MaxMalformed))); found != nil {
			t.Errorf("%s: these few are for the validator to list, yet: %v", name, found)
		}
		found := checkRequest(t, large(specWith(list, "x", MaxMalformed+1)))
		if len(found) != 1 || !strings.Contains(found.Error(), list.TextName()+`: "x" is not a`) {
			t.Errorf("%s: got %v", name, found)
		}
	}
}

func TestTheValidatorRefusesEveryMalformedEntry(t *testing.T) {
	entries := []string{"", " ", "0", "1", "0-0", "x", "any", "all", "ssh", "*", "localhost", "167772162", "0/0", "app", "::", "10.0.0.2"}
	for name, form := range entryForms {
		list := fieldNamed(t, name)
		if _, err := spec.Parse(specWith(list, "", 0)); err != nil {
			t.Fatal(err)
		}
		for _, entry := range entries {
			_, err := spec.Parse(specWith(list, entry, 1))
			if err == nil && form.Excludes([]byte(entry)) {
				t.Errorf("%s: %q is valid, yet counts as malformed", name, entry)
			}
		}
	}
}

func TestLongValidListsPass(t *testing.T) {
	const n = 3 * MaxMalformed
	for _, request := range []proto.Message{
		&pb.ApplyRequest{Spec: specWith(fieldNamed(t, "gwagent.v1.FirewallRule.ports"), "1", n)},
		&pb.ApplyRequest{Spec: specWith(fieldNamed(t, "gwagent.v1.FirewallRule.sources"), "::", n)},
		&pb.UpdateRequest{Delete: &pb.ResourceNames{Networks: make([]string, n)}},
	} {
		if found := checkRequest(t, request); found != nil {
			t.Error(found)
		}
	}
}

// Protobuf merges a message that is sent several times, and joins its lists.
func TestAListThatComesInPiecesIsCountedWhole(t *testing.T) {
	piece := &pb.UpdateRequest{Upsert: &pb.Spec{Forwards: []*pb.Forward{{}}}}
	found := Request(piece.ProtoReflect().Descriptor(), bytes.Repeat(encode(t, piece), 200_000))
	if got, want := found.Error(), "forwards: has 200000 protocol-port pairs, and the limit is 131072"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFloodOfUnknownFields(t *testing.T) {
	unknown := protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1)
	flood := bytes.Repeat(unknown, 200_000)
	if found := Request(new(pb.ApplyRequest).ProtoReflect().Descriptor(), flood); !strings.Contains(found.Error(), "200000 protobuf fields") {
		t.Errorf("got %v", found)
	}
	if found := Request(new(pb.GetStatusRequest).ProtoReflect().Descriptor(), flood); found != nil {
		t.Errorf("GetStatus ignores unknown fields, yet: %v", found)
	}
}

func TestABrokenEncodingIsLeftToTheDecoder(t *testing.T) {
	request := large(&pb.Spec{})
	encoded := encode(t, request)
	for _, broken := range [][]byte{encoded[:len(encoded)-1], append(encoded, 0xff)} {
		if found := Request(request.ProtoReflect().Descriptor(), broken); found != nil {
			t.Error(found)
		}
	}
}
