package spec

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/gwagent/gwagent/internal/problem"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file checks resources without the gateway that they are meant for, as a plan must before that exists.

// Undecided stands for a string whose value is not known yet. No parser takes it, so the checks that need it are skipped.
const Undecided = "\x00"

// CheckPart returns the violations that some resources have, whatever else their gateway holds.
func CheckPart(part *pb.Spec) Violations {
	return slices.DeleteFunc(checkPart(part, false), Violation.mayBeElsewhere)
}

// mayBeElsewhere reports whether the violation is only that a name, which could be one, is missing.
func (v Violation) mayBeElsewhere() bool {
	return v.Reason == problem.MissingReference && isWord(string(nameOf(v.Value)))
}

// CheckValues is CheckPart for resources that lack some values or have Undecided ones. It returns only those that are wrong by themselves.
func CheckValues(part *pb.Spec) Violations {
	return slices.DeleteFunc(checkPart(part, true), func(v Violation) bool {
		return v.Reason == problem.Conflict || v.mayBeElsewhere() || v.Value == "" || v.Value == Undecided
	})
}

func checkPart(part *pb.Spec, lacksValues bool) Violations {
	w := &write{base: Blank(), lacksResources: true, lacksValues: lacksValues}
	for kind := range kindCount {
		if kind.IsList() {
			w.replaceList(kind, part)
		} else if kind.countIn(part) > 0 {
			w.replaceSingle(kind, part)
		}
	}
	_, err := w.parse()
	violations, _ := errors.AsType[Violations](err)
	return violations
}

// NeverEmpty reports whether a list's absence means "anything". Whatever can tell an empty list from an
// absent one refuses such a list, or taking out its last entry would open what it kept closed.
func NeverEmpty(list protoreflect.FieldDescriptor) bool {
	return slices.Contains(neverEmpty, list.FullName())
}

var neverEmpty = []protoreflect.FullName{
	"gwagent.v1.NetworkNat.sources", "gwagent.v1.Forward.sources", "gwagent.v1.DnsRecord.networks",
	"gwagent.v1.FirewallRule.sources", "gwagent.v1.FirewallRule.destinations", "gwagent.v1.FirewallRule.ports",
}
