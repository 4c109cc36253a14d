package render

import (
	"fmt"
	"strings"
	"time"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// History gives a row for each revision.
func (v View) History(revisions []*pb.Revision) string {
	if len(revisions) == 0 {
		return "no revisions\n"
	}
	t := newTable([]string{"GENERATION", "TIME", "CALLER", "CHANGES"}, "COMMENT")
	for _, r := range revisions {
		counts := fmt.Sprintf("+%d ~%d -%d", r.GetCreated(), r.GetUpdated(), r.GetDeleted())
		t.row([]string{fmt.Sprint(r.GetGeneration()), v.timeOf(r), r.GetCaller(), counts}, orElse(noteOf(r), "-"))
	}
	return t.String()
}

// HistoryInFull gives each revision with its changes.
func (v View) HistoryInFull(revisions []*pb.Revision) string {
	if len(revisions) == 0 {
		return "no revisions\n"
	}
	var b strings.Builder
	for _, r := range revisions {
		fmt.Fprintf(&b, "generation %d, %s, by %s", r.GetGeneration(), orElse(v.timeOf(r), "at an unknown time"), orElse(r.GetCaller(), "an unknown caller"))
		if note := noteOf(r); note != "" {
			b.WriteString(": " + Line(note))
		}
		b.WriteString("\n" + v.changes(r.GetChanges(), "  "))
	}
	return b.String()
}

func (v View) timeOf(r *pb.Revision) string {
	if r.GetTime() == nil {
		return ""
	}
	return r.GetTime().AsTime().In(v.Now.Location()).Format(time.DateTime)
}

func noteOf(r *pb.Revision) string {
	if r.GetRolledBackTo() == 0 {
		return r.GetComment()
	}
	return strings.TrimSpace(fmt.Sprintf("%s (back to %d)", r.GetComment(), r.GetRolledBackTo()))
}

// Confirmation says when the status's generation is undone, if it awaits a confirmation.
func (v View) Confirmation(s *pb.Status) string {
	if s.GetConfirmDeadline() == nil {
		return ""
	}
	if s.GetConfirmDeadline().AsTime().Before(v.Now) {
		return fmt.Sprintf("%s: generation %d is due to be undone\n", v.paint(yellow, "unconfirmed"), s.GetGeneration())
	}
	at := s.GetConfirmDeadline().AsTime().In(v.Now.Location()).Format(time.TimeOnly)
	return fmt.Sprintf("%s: generation %d is undone %s, at %s, unless you run \"gwagent confirm\"\n",
		v.paint(yellow, "unconfirmed"), s.GetGeneration(), v.relative(s.GetConfirmDeadline()), at)
}
