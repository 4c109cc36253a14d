package agent

import (
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	"github.com/gwagent/gwagent/internal/status"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// maxLogged bounds the lines that one pass or one write puts in the log.
const maxLogged = 50

// journal logs what the passes find. It logs a problem when it first shows, and not again while it lasts.
type journal struct {
	log            *slog.Logger
	known, current map[finding]bool // in the last pass, and in this one
}

type finding struct{ resource, message string }

func (j *journal) pass(s *status.Snapshot) {
	if len(s.Kernel.Drift) > 0 {
		j.log.Warn("repaired drift", "what", s.Activity.LastDrift)
	}
	j.known = j.current
	j.current = map[finding]bool{}

	for _, warning := range s.Warnings() {
		j.note("gateway", warning)
	}
	j.note("uplink", s.Kernel.Uplink.Problem)
	for _, n := range s.Gateway.Networks() {
		j.note(n.Path(), s.NetworkProblem(n))
	}
	j.noteEach(s.Kernel.Failed())
	j.noteEach(s.Kernel.Pending())
}

func (j *journal) noteEach(problems iter.Seq2[spec.Resource, *problem.Problem]) {
	for r, p := range problems {
		if len(j.current) == maxLogged {
			return
		}
		j.note(r.Info().Path(), p)
	}
}

func (j *journal) note(resource string, p *problem.Problem) {
	if p == nil || len(j.current) == maxLogged {
		return
	}
	f := finding{resource, p.Message}
	j.current[f] = true
	if !j.known[f] {
		j.log.Warn(p.Message, "resource", resource, "reason", p.Reason)
	}
}

func logWrite(log *slog.Logger, w Write, generation uint64, changes []*pb.Change) {
	attrs := []any{"caller", w.Caller, "generation", generation, "changes", len(changes)}
	if w.Comment != "" {
		attrs = append(attrs, "comment", w.Comment)
	}
	if w.rollsBackTo != 0 {
		attrs = append(attrs, "rolled_back_to", w.rollsBackTo)
	}
	if w.ConfirmWithin != 0 {
		attrs = append(attrs, "confirm_within", w.ConfirmWithin)
	}
	log.Info("write", attrs...)
	for _, change := range changes[:min(len(changes), maxLogged)] {
		action := strings.ToLower(strings.TrimPrefix(change.GetAction().String(), "CHANGE_ACTION_"))
		attrs := []any{"caller", w.Caller, "generation", generation, "action", action, "resource", change.GetPath()}
		for _, f := range change.GetFields() {
			value := fmt.Sprintf("%.200s", f.GetOldValue()+f.GetNewValue()) // of which one is empty
			if change.GetAction() == pb.ChangeAction_CHANGE_ACTION_UPDATE {
				value = fmt.Sprintf("%.200s -> %.200s", f.GetOldValue(), f.GetNewValue())
			}
			attrs = append(attrs, logKeyOf(f), value)
		}
		log.Info("change", attrs...)
	}
}

// logEffects leaves out the warnings that the pass has logged.
func logEffects(log *slog.Logger, r Result) {
	for _, e := range r.Effects[:min(len(r.Effects), maxLogged)] {
		log.Info("effect", "generation", r.Generation, "reason", e.GetReason(), "resource", e.GetPath(), "what", e.GetMessage())
	}
	for _, w := range r.Warnings[:min(len(r.Warnings), maxLogged)] {
		if slices.Contains(adviceReasons, problem.Reason(w.GetReason())) {
			log.Warn(w.GetMessage(), "generation", r.Generation, "reason", w.GetReason())
		}
	}
}

// adviceReasons are the warnings that no pass works out.
var adviceReasons = []problem.Reason{
	problem.RuleHidden, problem.AllowOpensNothing, problem.RuleNamesAddress,
	problem.ConntrackTableSmall, problem.MaxFlowsNotInForce, problem.NeighbourTableSmall,
}

func logRefusal(log *slog.Logger, caller string, err error) {
	firstLine, _, _ := strings.Cut(err.Error(), "\n")
	log.Warn("write refused", "caller", caller, "error", firstLine)
}

// logKeyOf keeps a rule's action apart from the change's.
func logKeyOf(f *pb.FieldChange) string {
	if f.GetField() == "action" {
		return "rule_action"
	}
	return f.GetField()
}
