package dnsd

import (
	"slices"
	"time"
)

const (
	idLen = 2
	// maxRecentBytes is room for the thousand or two names that a busy network asks for all the time.
	maxRecentBytes = 256 << 10
	// recentOverhead is about what the map spends on an entry.
	recentOverhead = 96
)

// replyInputs is all that a reply depends on, besides its query and the time.
type replyInputs struct {
	view             *view
	hosts, upstreams uint64 // their versions
}

// recentReplies answers a query that differs from an earlier one only in its id, without decoding it. One goroutine may use it.
type recentReplies struct {
	inputs  replyInputs
	now     time.Time               // when the batch began
	byQuery map[string]encodedReply // by the query's bytes after its id
	bytes   int                     // a replaced reply still counts, so expired ones are swept out in time
}

// beginBatch forgets every reply if their inputs have changed, or if they take too much memory.
func (r *recentReplies) beginBatch(current replyInputs, now time.Time) {
	if current != r.inputs || r.bytes > maxRecentBytes {
		*r = recentReplies{inputs: current, byQuery: map[string]encodedReply{}}
	}
	r.now = now
}

func (r *recentReplies) add(query []byte, reply encodedReply) {
	if reply.packet != nil && reply.until.After(r.now) {
		r.byQuery[string(query[idLen:])] = reply
		r.bytes += len(query) + cap(reply.packet) + recentOverhead
	}
}

// repeat returns a copy of the earlier reply, with this query's id.
func (r *recentReplies) repeat(query []byte) (_ encodedReply, found bool) {
	reply := r.byQuery[string(query[min(idLen, len(query)):])]
	if !reply.until.After(r.now) {
		return encodedReply{}, false
	}
	reply.packet = slices.Clone(reply.packet)
	copy(reply.packet, query[:idLen])
	return reply, true
}
