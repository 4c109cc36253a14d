package agent

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	// A revision keeps the path of every change, but only this many bytes of their values.
	maxStoredValues = 1 << 20
	// ListRevisions cuts each revision to these, so that a hundred fit in the 4 MiB that clients accept by default.
	maxListedChanges = 100
	maxListedValues  = 24 << 10 // bytes
)

func revisionOf(w Write, changes []*pb.Change) *pb.Revision {
	r := &pb.Revision{
		Time: timestamppb.Now(), Caller: w.Caller, Comment: w.Comment, Changes: withValuesUpTo(maxStoredValues, changes),
		RolledBackTo: w.rollsBackTo, UndidUnconfirmed: w.undoesUnconfirmed,
	}
	for _, c := range changes {
		switch c.GetAction() {
		case pb.ChangeAction_CHANGE_ACTION_CREATE:
			r.Created++
		case pb.ChangeAction_CHANGE_ACTION_DELETE:
			r.Deleted++
		default:
			r.Updated++
		}
	}
	return r
}

// withValuesUpTo returns the changes, without the fields of those that do not fit in so many bytes.
func withValuesUpTo(room int, changes []*pb.Change) []*pb.Change {
	fitting := slices.Clone(changes)
	for i, c := range changes {
		switch {
		case c.GetFields() == nil:
		case proto.Size(c) > room:
			fitting[i] = &pb.Change{Action: c.GetAction(), Path: c.GetPath()}
		default:
			room -= proto.Size(c)
		}
	}
	return fitting
}

// Revisions returns the history, the latest first. A path, unless it is empty, picks one resource or one kind.
func (a *Agent) Revisions(path string) (*pb.ListRevisionsResponse, error) {
	a.awaitReceived()
	s := a.current.Load()
	if s.Unreadable != nil {
		return nil, ErrUnreadable
	}
	isOther := func(c *pb.Change) bool {
		kind, _, _ := strings.Cut(c.GetPath(), "[")
		return path != "" && !strings.EqualFold(c.GetPath(), path) && !strings.EqualFold(kind, path)
	}
	response := &pb.ListRevisionsResponse{StoreId: s.StoreID}
	for _, revision := range slices.Backward(s.History) {
		entry, err := revision.Entry()
		if err != nil {
			return nil, err
		}
		entry.AwaitsConfirmation = s.Unconfirmed && revision.Generation == s.Generation
		changes := slices.DeleteFunc(entry.GetChanges(), isOther)
		entry.Changes = withValuesUpTo(maxListedValues, changes[:min(len(changes), maxListedChanges)])
		if path == "" || len(changes) > 0 {
			response.Revisions = append(response.Revisions, entry)
		}
	}
	return response, nil
}
