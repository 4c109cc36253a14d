package spec

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/gwagent/gwagent/internal/problem"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Parsing blames the later of two resources that conflict, and the user of one that has changed under it. Whoever
// updates single resources can mend only what they sent, so this file moves the blame there.

// resourceOf returns the start of a path that names its resource.
func resourceOf(path string) string {
	end := strings.IndexAny(path, ".[")
	switch {
	case end < 0:
		return path
	case path[end] == '.':
		return path[:end]
	default:
		return path[:strings.IndexByte(path, ']')+1]
	}
}

// DependsOn returns the path of another resource whose creation, change or deletion may mend the violation, if there is one.
func (v Violation) DependsOn() string {
	other := resourceOf(v.Other)
	if other == resourceOf(v.Path) || other == "upsert" || other == "delete" {
		return v.Missing
	}
	return cmp.Or(other, v.Missing)
}

// blameUpserts rewrites the violations of an update's error, so that none is reported on a resource that the update left alone.
func (g *Gateway) blameUpserts(err error, upsert *pb.Spec) {
	violations, _ := errors.AsType[Violations](err)
	if len(violations) == 0 {
		return
	}
	var written []string
	isWritten := map[string]bool{}
	for kind := range kindCount {
		for _, message := range kind.messagesIn(upsert) {
			path := Path(kind, nameOf(nameIn(message)))
			written = append(written, path)
			isWritten[strings.ToLower(path)] = true
		}
	}
	for i, v := range violations {
		victim := g.resourceAt(v.Path)
		if victim == nil || v.Reason == problem.InUse || isWritten[strings.ToLower(victim.Info().Path())] {
			continue
		}
		suspects := []string{v.Other}
		for _, used := range victim.uses() {
			suspects = append(suspects, used.Info().Path())
		}
		suspects = append(suspects, written[:min(1, len(written))]...) // a network, if there is one
		if at := slices.IndexFunc(suspects, func(path string) bool { return isWritten[strings.ToLower(resourceOf(path))] }); at >= 0 {
			violations[i] = Violation{Reason: v.Reason, Path: suspects[at], Value: v.Value, Other: v.Path, Message: "breaks " + v.Path + ": " + v.Message}
		}
	}
}

// resourceAt returns the resource within which a path lies, or nil.
func (g *Gateway) resourceAt(path string) Resource {
	id, found := IDAt(path)
	if !found {
		return nil
	}
	return g.Get(id)
}
