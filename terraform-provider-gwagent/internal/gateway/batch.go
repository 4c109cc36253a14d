package gateway

import (
	"cmp"
	"strings"

	"github.com/gwagent/gwagent/internal/problem"
	"github.com/gwagent/gwagent/internal/spec"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// This file makes one request of many changes, and shares out the answer.

// requestFor leaves out the removal of whatever this run upserts. That is the old half of a replacement.
func (q *queue) requestFor(batch []*job) *pb.UpdateRequest {
	request := &pb.UpdateRequest{Upsert: &pb.Spec{}, Delete: &pb.ResourceNames{}}
	isWritten := map[spec.ID]bool{}
	claim := func(t Target) {
		isWritten[t.ID] = true
		request.Claims = append(request.Claims, &pb.Claim{Path: t.ID.String(), Owner: t.Claim.Owner, Uid: t.Claim.UID, Adopt: t.Adopts})
	}
	for _, j := range batch {
		request.PreferredPins = append(request.PreferredPins, j.Pins...)
		for _, u := range j.Upserts {
			u.ID.Kind.AddTo(request.Upsert, u.Message)
			claim(u.Target)
		}
	}
	for _, j := range batch {
		for _, t := range j.Removals {
			if isWritten[t.ID] || q.upserted[t.ID] {
				continue
			}
			if t.ID.Kind.IsList() {
				t.ID.AddTo(request.Delete)
			} else {
				t.ID.Kind.AddTo(request.Upsert, t.ID.Kind.NewMessage())
			}
			claim(t)
		}
	}
	return request
}

// writers has the job that writes each resource.
type writers map[spec.ID]*job

func writersIn(batch []*job) writers {
	w := writers{}
	for _, j := range batch {
		for _, t := range j.Removals {
			w[t.ID] = cmp.Or(w[t.ID], j)
		}
		for _, u := range j.Upserts {
			w[u.ID] = j
		}
	}
	return w
}

// at returns the job that writes the resource within which a path lies, or nil.
func (w writers) at(path string) *job {
	id, found := spec.IDAt(path)
	if !found {
		return nil
	}
	return w[id]
}

// blame returns each job's violations. It leaves out those that are about none of several jobs.
func blame(batch []*job, violations []*pb.Violation) map[*job][]*pb.Violation {
	if len(batch) == 1 {
		return map[*job][]*pb.Violation{batch[0]: violations}
	}
	writers := writersIn(batch)
	blamed := map[*job][]*pb.Violation{}
	for _, v := range violations {
		if j := cmp.Or(writers.at(v.GetPath()), writers.at(v.GetOtherPath())); j != nil {
			blamed[j] = append(blamed[j], v)
		}
	}
	return blamed
}

// shareOut gives each warning to the job that it names, or else to the first.
func shareOut(batch []*job, response *pb.UpdateResponse) map[*job]*Outcome {
	outcomes := map[*job]*Outcome{}
	for _, j := range batch {
		outcomes[j] = &Outcome{Status: response.GetStatus()}
	}
	writers := writersIn(batch)
	for _, w := range warningsIn(response) {
		path, _, _ := strings.Cut(w.GetMessage(), ":")
		outcome := outcomes[cmp.Or(writers.at(path), batch[0])]
		outcome.Warnings = append(outcome.Warnings, w)
	}
	for _, c := range response.GetChanges() {
		if j := writers.at(c.GetPath()); j != nil && c.GetAction() == pb.ChangeAction_CHANGE_ACTION_UPDATE {
			outcomes[j].Overwrote = true
		}
	}
	return outcomes
}

func warningsIn(response *pb.UpdateResponse) []*pb.Warning {
	warnings := response.GetWarnings()
	for _, e := range response.GetEffects() {
		if e.GetReason() == string(problem.PinChanges) {
			message := e.GetPath() + ": " + e.GetMessage() + ". Apply again if anything uses that address."
			warnings = append(warnings, &pb.Warning{Reason: e.GetReason(), Message: message})
		}
	}
	if response.GetStatus().GetPair() != nil && !response.GetReplicated() {
		warnings = append(warnings, &pb.Warning{Reason: "NOT_REPLICATED", Message: "Only one VM of the pair has stored the write, which is lost if that VM is."})
	}
	return warnings
}
