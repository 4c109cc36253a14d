package provider

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/cli/specfile"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/attributes"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fromYAML(t *testing.T, text string) *pb.Spec {
	t.Helper()
	part, err := specfile.Read(strings.NewReader(text))
	check(t, err)
	return part
}

func shapeNamed(name string) shape {
	return shapes()[slices.IndexFunc(shapes(), func(s shape) bool { return s.name == name })]
}

func schemaOf(t *testing.T, s shape) schema.Schema {
	var resp resource.SchemaResponse
	(&managed{shape: s}).Schema(t.Context(), resource.SchemaRequest{}, &resp)
	return resp.Schema
}

// objectOf returns the configuration that holds a part.
func objectOf(t *testing.T, s shape, part *pb.Spec) attributes.Object {
	o := attributes.ObjectOf(tftypes.NewValue(schemaOf(t, s).Type().TerraformType(t.Context()), nil))
	o.SetText(s.endpointAttribute(), "unix:///sock")
	s.encode(part, o)
	return o
}

func validate(t *testing.T, s shape, config tftypes.Value) diag.Diagnostics {
	var resp resource.ValidateConfigResponse
	(&managed{shape: s}).ValidateConfig(t.Context(), resource.ValidateConfigRequest{Config: tfsdk.Config{Raw: config}}, &resp)
	return resp.Diagnostics
}

// filled gives every field of a message, at any depth, a value that is not zero.
func filled[M proto.Message](message M) M {
	m := message.ProtoReflect()
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		switch {
		case field.IsList():
			list := m.Mutable(field).List()
			list.Append(sampleOf(field, list.NewElement()))
		default:
			m.Set(field, sampleOf(field, m.NewField(field)))
		}
	}
	return message
}

func sampleOf(field protoreflect.FieldDescriptor, blank protoreflect.Value) protoreflect.Value {
	if field.Message() != nil {
		filled(blank.Message().Interface())
		return blank
	}
	return protoreflect.ValueOf(map[protoreflect.Kind]any{
		protoreflect.StringKind: string(field.FullName()), protoreflect.BoolKind: true, protoreflect.EnumKind: protoreflect.EnumNumber(1),
		protoreflect.Uint32Kind: uint32(field.Number()), protoreflect.Uint64Kind: uint64(1 << 40), protoreflect.Int32Kind: int32(1), protoreflect.Int64Kind: int64(1),
	}[field.Kind()])
}

// partsOf splits a spec as resources of one shape would hold it.
func partsOf(s shape, whole *pb.Spec) (parts []*pb.Spec) {
	for id, message := range spec.ResourcesIn(whole) {
		if !slices.Contains(s.kinds, id.Kind) {
			continue
		}
		if s.isEntry || parts == nil {
			parts = append(parts, &pb.Spec{})
		}
		id.Kind.AddTo(parts[len(parts)-1], message)
	}
	return parts
}

func TestEveryFieldOfTheSpecHasAnAttributeThatKeepsItsValue(t *testing.T) {
	whole := filled(&pb.Spec{})
	apart := &pb.Spec{}
	for _, s := range shapes() {
		back := s.partOf(objectOf(t, s, partsOf(s, whole)[0]))
		if s.name != "config" {
			proto.Merge(apart, back)
		} else if !proto.Equal(back, whole) {
			t.Errorf("a config holds %v, want %v", back, whole)
		}
		for name := range s.ownAttributes() {
			if s.specAttributes()[name] != nil {
				t.Errorf("%s.%s hides a field", s.name, name)
			}
		}
	}
	if !proto.Equal(apart, whole) {
		t.Errorf("the single resources hold %v, want %v", apart, whole)
	}
}

func TestEveryFieldOfTheStatusIsReported(t *testing.T) {
	var resp datasource.SchemaResponse
	newStatus().Schema(t.Context(), datasource.SchemaRequest{}, &resp)
	state := attributes.ObjectOf(tftypes.NewValue(resp.Schema.Type().TerraformType(t.Context()), nil))
	state.SetText("gateway", "unix:///sock")
	state.Report(filled(&pb.Status{}))
	check(t, tftypes.Walk(state.Value(), func(at *tftypes.AttributePath, value tftypes.Value) (bool, error) {
		if value.IsNull() {
			t.Errorf("%s is null", at)
		}
		return true, nil
	}))
}

func TestTheSchemasAreValidAndDescribed(t *testing.T) {
	resp, err := providerserver.NewProtocol6(New("test")())().GetProviderSchema(t.Context(), &tfprotov6.GetProviderSchemaRequest{})
	check(t, err)
	for _, d := range resp.Diagnostics {
		t.Error(d.Detail)
	}
	names := strings.Join(slices.Sorted(maps.Keys(resp.ResourceSchemas)), " ")
	if want := "config dns_record firewall_rule forward gateway network reservation static_nat"; strings.ReplaceAll(names, typePrefix, "") != want {
		t.Errorf("the resources are %s, want %s", names, want)
	}

	var checkAll func([]*tfprotov6.SchemaAttribute)
	checkAll = func(all []*tfprotov6.SchemaAttribute) {
		for _, a := range all {
			if a.Description == "" || a.Computed && a.Optional {
				t.Errorf("%s lacks a description, or is an input that is computed", a.Name)
			}
			if a.NestedType != nil {
				checkAll(a.NestedType.Attributes)
			}
		}
	}
	for _, s := range slices.Concat(slices.Collect(maps.Values(resp.ResourceSchemas)), slices.Collect(maps.Values(resp.DataSourceSchemas))) {
		checkAll(s.Block.Attributes)
	}
}

// forEachValue calls f with each value in the configurations of a valid spec that uses every field, and a way to replace that value.
func forEachValue(t *testing.T, f func(s shape, at *tftypes.AttributePath, value tftypes.Value, with func(content any) tftypes.Value)) {
	text, err := os.ReadFile("../../../integration/machine/testdata/everything.yaml")
	check(t, err)
	for _, s := range shapes() {
		for _, part := range partsOf(s, fromYAML(t, string(text))) {
			config := objectOf(t, s, part).Value()
			if refused := validate(t, s, config); refused != nil {
				t.Fatalf("%v is refused: %v", part, refused)
			}
			check(t, tftypes.Walk(config, func(at *tftypes.AttributePath, value tftypes.Value) (bool, error) {
				if len(at.Steps()) > 0 && !value.IsNull() {
					f(s, at, value, func(content any) tftypes.Value { return replaced(t, config, at, content) })
				}
				return s.isEntry || len(at.Steps()) < 3, nil // a config's deeper values are those of the entries
			}))
		}
	}
}

func replaced(t *testing.T, config tftypes.Value, at *tftypes.AttributePath, content any) tftypes.Value {
	changed, err := tftypes.Transform(config, func(here *tftypes.AttributePath, value tftypes.Value) (tftypes.Value, error) {
		if here.Equal(at) {
			return tftypes.NewValue(value.Type(), content), nil
		}
		return value, nil
	})
	check(t, err)
	return changed
}

func TestNoUnknownValueMakesAValidResourceInvalid(t *testing.T) {
	forEachValue(t, func(s shape, at *tftypes.AttributePath, _ tftypes.Value, with func(any) tftypes.Value) {
		if refused := validate(t, s, with(tftypes.UnknownValue)); refused != nil {
			t.Errorf("%s with %s unknown: %v", s.name, at, refused)
		}
	})
}

func TestABadValueIsReportedAtItsAttribute(t *testing.T) {
	forEachValue(t, func(s shape, at *tftypes.AttributePath, value tftypes.Value, with func(any) tftypes.Value) {
		var bad any
		switch {
		case value.Type().Is(tftypes.String):
			bad = "\x07/"
		case value.Type().Is(tftypes.Number):
			bad = -1
		default:
			return
		}
		want := strings.NewReplacer(`AttributeName("`, "", `")`, "", ".ElementKeyInt(", "[", ")", "]").Replace(at.String())
		refused := validate(t, s, with(bad))
		isThere := slices.ContainsFunc(refused, func(d diag.Diagnostic) bool {
			located, hasPath := d.(diag.DiagnosticWithPath)
			return hasPath && located.Path().String() == want
		})
		if !isThere {
			t.Errorf("%s with a bad %s: %v", s.name, want, refused)
		}
	})
}

func TestOnlyWhatTheParserNeedsIsRequired(t *testing.T) {
	forEachValue(t, func(s shape, at *tftypes.AttributePath, _ tftypes.Value, with func(any) tftypes.Value) {
		attribute, err := schemaOf(t, s).AttributeAtTerraformPath(t.Context(), at)
		if err == nil && attribute.IsRequired() && at.String() != `AttributeName("uplink")` && validate(t, s, with(nil)) == nil {
			t.Errorf("%s does not need %s", s.name, at)
		}
	})
}
