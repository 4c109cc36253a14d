package spec

import (
	"fmt"
	"strconv"
	"strings"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Reason is the stable kind of a violation.
type Reason string

// The reasons for refusing a spec.
const (
	BadValue         Reason = "BAD_VALUE"
	Conflict         Reason = "CONFLICT"
	MissingReference Reason = "MISSING_REFERENCE"
	InUse            Reason = "IN_USE"
)

// Violation is one thing wrong with a spec.
type Violation struct {
	Reason  Reason
	Path    string // such as "forwards[db-ssh].public_port"
	Value   string // as sent, but cut short if it is very long
	Other   string // the path of the other side of a Conflict, or of the user of what is InUse
	Message string // for people; it quotes Value and names Other
}

// Violations is everything wrong with a spec.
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
		out[i] = &pb.Violation{Reason: string(v.Reason), Path: v.Path, Value: v.Value, OtherPath: v.Other, Message: v.Message}
	}
	return &pb.Violations{Violations: out}
}

// add records a violation whose message is the quoted value, then the complaint.
func (vs *Violations) add(reason Reason, at place, value, other, complaint string) {
	*vs = append(*vs, Violation{reason, at.String(), clip(value), other, Quote(value) + " " + complaint})
}

func (vs *Violations) badValue(at place, value, format string, args ...any) {
	vs.add(BadValue, at, value, "", fmt.Sprintf(format, args...))
}

// conflict records that value stands in the given relation to another field.
func (vs *Violations) conflict(at place, value, relation string, other place) {
	vs.add(Conflict, at, value, other.String(), relation+" "+other.String())
}

// refuse records a violation that has no single value to quote.
func (vs *Violations) refuse(at place, format string, args ...any) {
	*vs = append(*vs, Violation{Reason: BadValue, Path: at.String(), Message: fmt.Sprintf(format, args...)})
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

// Path returns the path of a resource, such as "forwards[db-ssh]".
func Path(list string, name Name) string { return list + "[" + string(name) + "]" }

// place is a path that has not been rendered yet. Nearly all never are.
type place struct {
	list  string // empty outside the lists of resources
	index int
	name  Name // empty if unusable, and then the index stands in

	field string
	nth   int // 1-based position in a repeated field, or 0
}

// dot returns the place of a field within at.
func (at place) dot(field string) place {
	if at.field != "" {
		field = at.fieldPath() + "." + field
	}
	at.field, at.nth = field, 0
	return at
}

// item returns the place of the repeated field's element i.
func (at place) item(i int) place {
	at.nth = i + 1
	return at
}

func (at place) fieldPath() string {
	if at.nth == 0 {
		return at.field
	}
	return at.field + "[" + strconv.Itoa(at.nth-1) + "]"
}

func (at place) String() string {
	if at.list == "" {
		return at.fieldPath()
	}
	if at.name == "" {
		at.name = Name(strconv.Itoa(at.index))
	}
	if at.field == "" {
		return Path(at.list, at.name)
	}
	return Path(at.list, at.name) + "." + at.fieldPath()
}
