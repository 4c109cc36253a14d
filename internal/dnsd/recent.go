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

// basis is all that a reply depends on, besides its query and the time.
type basis struct {
	view             *view
	hosts, upstreams uint64 // their versions
}

// recentReplies answers a query that differs from an earlier one only in its id, without decoding it. One goroutine may use it.
type recentReplies struct {
	basis   basis
	now     time.Time
	byQuery map[string]encodedReply
	bytes   int
}

// keepIf forgets every reply, unless their basis is still this.
func (r *recentReplies) keepIf(current basis, now time.Time) {
	if current != r.basis || r.bytes > maxRecentBytes {
		*r = recentReplies{basis: current, byQuery: map[string]encodedReply{}}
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
