package store

import "slices"

// Two agents that each count generations can come to the same number by different writes. So each
// run of writes by one process is a term with a random id, and a term and a generation name one state.

// maxTerms bounds a lineage. A state from before all of its terms passes for a fork.
const maxTerms = 64

// Mark is one generation of one term.
type Mark struct {
	Term       string `json:"term"`
	Generation uint64 `json:"generation"`
}

// Lineage says which writes a state has come from.
type Lineage struct {
	Generation  uint64
	Unconfirmed bool   // this generation is to be undone unless it is confirmed
	Terms       []Mark // each with its first generation, the oldest first
	Absorbed    Mark   // the last write of a fork whose spec is in the history
}

func (l Lineage) markOf(generation uint64) Mark {
	for _, term := range slices.Backward(l.Terms) {
		if term.Generation <= generation {
			return Mark{term.Term, generation}
		}
	}
	return Mark{Generation: generation}
}

func (l Lineage) last() Mark { return l.markOf(l.Generation) }

// Contains reports whether l has every write and confirmation of other.
func (l Lineage) Contains(other Lineage) bool {
	lacksConfirmation := l.Generation == other.Generation && l.Unconfirmed && !other.Unconfirmed
	return other.Generation == 0 || l.Generation >= other.Generation && l.markOf(other.Generation) == other.last() && !lacksConfirmation
}

// Equal reports whether both are of the same state.
func (l Lineage) Equal(other Lineage) bool { return l.Contains(other) && other.Contains(l) }

// Supersedes reports whether l is to take the place of other.
func (l Lineage) Supersedes(other Lineage) bool {
	return !other.Contains(l) && (l.Contains(other) || l.Absorbed == other.last())
}

// ForksFrom reports whether each has writes that the other has not taken into account.
func (l Lineage) ForksFrom(other Lineage) bool {
	return !l.Equal(other) && !l.Supersedes(other) && !other.Supersedes(l)
}

// next returns the lineage after one more write.
func (l Lineage) next(inNewTerm bool) Lineage {
	l.Generation++
	l.Unconfirmed = false
	if inNewTerm {
		l.Terms = append(slices.Clone(l.Terms[max(0, len(l.Terms)-maxTerms+1):]), Mark{newID(), l.Generation})
	}
	return l
}
