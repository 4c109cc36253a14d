package provider

import (
	"errors"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/gateway"
)

// diagnoseWrite explains why a part, which may be nil, was not written.
func (s shape) diagnoseWrite(part *pb.Spec, err error) (diags diag.Diagnostics) {
	refused, _ := errors.AsType[*gateway.RefusedError](err)
	switch {
	case refused != nil && refused.Reason == string(problem.NotConfigured):
		diags.AddError("The gateway has no spec", "Declare a gwagent_gateway for it, and give that resource's id as gateway.")
	case refused == nil || refused.Violations == nil:
		diags.AddError("Cannot write to the gateway", err.Error())
	default:
		for _, v := range refused.Violations {
			diags.Append(s.diagnose(part, v, "The gateway refuses this", s.adviceOn(v)))
		}
	}
	return diags
}

func (s shape) adviceOn(v *pb.Violation) string {
	const atomic = "What must change at once, such as a ring of swaps or the name of something in use, takes a gwagent_config."
	switch {
	case v.GetReason() == string(problem.Claimed):
		return "Import it, or set adopt = true to take it over."
	case strings.Contains(v.GetMessage(), "confirm_within"):
		return "The provider has no confirm_within. Put the rules that admit it, and those that close the gateway, into one gwagent_config."
	case v.GetDependsOn() == "" || !s.isEntry:
		return ""
	case v.GetReason() == string(problem.InUse):
		return "If this apply also changes " + v.GetDependsOn() + ", create_before_destroy on this resource makes that come first. " + atomic
	default:
		return "If this apply also writes " + v.GetDependsOn() + ", refer to it or name it in depends_on. " + atomic
	}
}

// diagnose reports a violation at its attribute, if the part has one for it.
func (s shape) diagnose(part *pb.Spec, v *pb.Violation, summary, advice string) diag.Diagnostic {
	detail := strings.TrimSpace(v.GetPath() + ": " + v.GetMessage() + "\n\n" + advice)
	at := s.attributeAt(part, v.GetPath())
	if at.Equal(path.Empty()) {
		return diag.NewErrorDiagnostic(summary, detail)
	}
	return diag.NewAttributeErrorDiagnostic(at, summary, detail)
}

// attributeAt turns a path of the API, such as "forwards[db.ssh].sources[1]", into Terraform's.
func (s shape) attributeAt(part *pb.Spec, apiPath string) path.Path {
	id, isResource := spec.IDAt(apiPath)
	index, isInPart := indexIn(part, id)
	if !isResource || !isInPart {
		return path.Empty()
	}
	if !id.Kind.IsList() {
		return within(path.Empty(), apiPath)
	}
	_, fields, _ := strings.Cut(apiPath, "]")
	if s.isEntry {
		return within(path.Empty(), fields)
	}
	return within(path.Root(id.Kind.String()).AtListIndex(index), fields)
}

// indexIn finds a resource in its list. One whose name cannot be used has its index for a name.
func indexIn(part *pb.Spec, id spec.ID) (index int, found bool) {
	for other := range spec.ResourcesIn(part) {
		if other == id {
			return index, true
		}
		if other.Kind == id.Kind {
			index++
		}
	}
	given, err := strconv.Atoi(string(id.Key))
	return given, err == nil && given < index
}

func within(at path.Path, fields string) path.Path {
	for step := range strings.FieldsFuncSeq(fields, func(r rune) bool { return strings.ContainsRune(".[]", r) }) {
		if index, err := strconv.Atoi(step); err == nil {
			at = at.AtListIndex(index)
		} else {
			at = at.AtName(step)
		}
	}
	return at
}
