package spec

import (
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/problem"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// A request of 32 MiB can hold millions of mistakes. These bound the memory and the time that refusing it takes.
const (
	maxKept    = 10000
	maxCounted = 100000
)

// Violation is one thing wrong with a spec.
type Violation struct {
	Reason  problem.Reason
	Path    string // such as "forwards[db-ssh].public_port"
	Value   string // as sent, but cut short if it is very long
	Other   string // the path of the other side of a conflict, or of the user of what is in use
	Message string // for people; it quotes Value and names Other
	Missing string // the path of the resource that a reference lacks
}

// Violations is what is wrong with a spec.
type Violations []Violation //nolint:errname // named after the API's message

// Error returns one line for each violation.
func (vs Violations) Error() string {
	lines := make([]string, len(vs))
	for i, v := range vs {
		lines[i] = v.Path + ": " + v.Message
	}
	return strings.Join(lines, "\n")
}

// Proto returns vs as the API's error detail.
func (vs Violations) Proto() *pb.Violations {
	out := make([]*pb.Violation, len(vs))
	for i, v := range vs {
		out[i] = &pb.Violation{Reason: string(v.Reason), Path: v.Path, Value: v.Value, OtherPath: v.Other, Message: v.Message, DependsOn: v.DependsOn()}
	}
	return &pb.Violations{Violations: out}
}

// TruncatedError wraps the first violations of a spec that has too many to keep.
type TruncatedError struct {
	First   Violations
	Total   int
	AtLeast bool // the check stopped at Total, so there may be more
}

func (e *TruncatedError) Error() string {
	if e.AtLeast {
		return fmt.Sprintf("%v\n(at least %d violations in all)", e.First, e.Total)
	}
	return fmt.Sprintf("%v\n(%d violations in all)", e.First, e.Total)
}

func (e *TruncatedError) Unwrap() error { return e.First }

// findings collects violations.
type findings struct {
	kept  Violations
	total int
}

// count notes one more violation, whether or not there is room to keep it.
func (f *findings) count() {
	if !f.gaveUp() {
		f.total++
	}
}

// hasRoom lets a caller skip formatting a violation that would not be kept.
func (f *findings) hasRoom() bool { return len(f.kept) < maxKept }

func (f *findings) keep(v Violation) { f.kept = append(f.kept, v) }

func (f *findings) gaveUp() bool { return f.total == maxCounted }

func (f *findings) err() error {
	switch f.total {
	case 0:
		return nil
	case len(f.kept):
		return f.kept
	default:
		return &TruncatedError{First: f.kept, Total: f.total, AtLeast: f.gaveUp()}
	}
}

func (f *findings) record(v Violation) {
	f.count()
	if f.hasRoom() {
		f.keep(v)
	}
}

// add records a violation whose message is the quoted value, then the complaint.
func (f *findings) add(reason problem.Reason, at place, value, other, complaint string) {
	f.count()
	if f.hasRoom() {
		f.keep(Violation{Reason: reason, Path: at.String(), Value: clip(value), Other: other, Message: Quote(value) + " " + complaint})
	}
}

func (f *findings) badValue(at place, value, format string, args ...any) {
	if !f.gaveUp() {
		f.add(problem.BadValue, at, value, "", fmt.Sprintf(format, args...))
	}
}

// conflict records that value stands in the given relation to another field.
func (f *findings) conflict(at place, value, relation string, other place) {
	if !f.gaveUp() {
		f.add(problem.Conflict, at, value, other.String(), relation+" "+other.String())
	}
}

// refuse records a violation that has no single value to quote.
func (f *findings) refuse(at place, format string, args ...any) {
	f.count()
	if f.hasRoom() {
		f.keep(Violation{Reason: problem.BadValue, Path: at.String(), Message: fmt.Sprintf(format, args...)})
	}
}

// addUnknown refuses the fields that this version does not know. Dropping them would half obey a newer control plane.
func (f *findings) addUnknown(m proto.Message) {
	for _, v := range UnknownFields(m) {
		f.record(v)
	}
}

// Quote makes a user's text safe and short enough for one line of a message.
func Quote(text string) string { return strconv.Quote(clip(text)) }

// clip bounds text and leaves it valid UTF-8, as a protobuf string must be.
func clip(text string) string {
	const limit = 100
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
