package render

import (
	"fmt"
	"strings"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Write is the response to any write.
type Write interface {
	GetGeneration() uint64
	GetStoreId() string
	GetChanges() []*pb.Change
	GetEffects() []*pb.Effect
	GetWarnings() []*pb.Warning
	GetStatus() *pb.Status
	GetReplicated() bool
}

// Plan gives what a write would change, and what would follow.
func (v View) Plan(w Write) string {
	summary := "no changes\n"
	if len(w.GetChanges())+len(w.GetEffects()) > 0 {
		summary = tally(w.GetChanges(), "%d to add, %d to change, %d to remove\n")
	}
	return v.changes(w.GetChanges(), "") + v.effects(w.GetEffects()) + v.warnings(w.GetWarnings()) + summary
}

// Written gives what a write changed, what followed, and the generation that it left.
func (v View) Written(w Write) string {
	summary := "no changes"
	if len(w.GetChanges())+len(w.GetEffects()) > 0 {
		summary = tally(w.GetChanges(), "%d added, %d changed, %d removed")
	}
	return fmt.Sprintf("%s%sgeneration %d: %s\n", v.changes(w.GetChanges(), ""), v.effects(w.GetEffects()), w.GetGeneration(), summary)
}

func (v View) changes(changes []*pb.Change, indent string) string {
	var b strings.Builder
	for _, c := range changes {
		sign := v.paint(yellow, "~")
		switch c.GetAction() {
		case pb.ChangeAction_CHANGE_ACTION_CREATE:
			sign = v.paint(green, "+")
		case pb.ChangeAction_CHANGE_ACTION_DELETE:
			sign = v.paint(red, "-")
		}
		fmt.Fprintf(&b, "%s%s %s\n", indent, sign, Line(c.GetPath()))
		for _, f := range c.GetFields() {
			value := Line(f.GetOldValue() + f.GetNewValue()) // of which one is empty
			if c.GetAction() == pb.ChangeAction_CHANGE_ACTION_UPDATE {
				value = orElse(f.GetOldValue(), "(none)") + " -> " + orElse(f.GetNewValue(), "(none)")
			}
			fmt.Fprintf(&b, "%s    %s: %s\n", indent, Line(f.GetField()), value)
		}
	}
	return b.String()
}

func (v View) effects(effects []*pb.Effect) string {
	var b strings.Builder
	for _, e := range effects {
		text := e.GetMessage()
		if e.GetPath() != "" {
			text = e.GetPath() + ": " + text
		}
		fmt.Fprintf(&b, "%s: %s\n", v.paint(yellow, "effect"), withReason(text, e.GetReason()))
	}
	return b.String()
}

// tally fills format with how many changes create, update and delete.
func tally(changes []*pb.Change, format string) string {
	n := map[pb.ChangeAction]int{}
	for _, c := range changes {
		n[c.GetAction()]++
	}
	return fmt.Sprintf(format,
		n[pb.ChangeAction_CHANGE_ACTION_CREATE], n[pb.ChangeAction_CHANGE_ACTION_UPDATE], n[pb.ChangeAction_CHANGE_ACTION_DELETE])
}

// Violations gives a line for each violation, with its value and the other side
// of its conflict unless the message names them.
func Violations(violations []*pb.Violation) string {
	var b strings.Builder
	for _, v := range violations {
		text := v.GetMessage()
		if !strings.Contains(text, v.GetValue()) {
			text = fmt.Sprintf("%q: %s", v.GetValue(), text)
		}
		if !strings.Contains(text, v.GetOtherPath()) {
			text += "; see " + v.GetOtherPath()
		}
		fmt.Fprintf(&b, "%s: %s\n", orElse(v.GetPath(), "spec"), withReason(text, v.GetReason()))
	}
	return b.String()
}
