package lease

// Backlog counts the hosts that have yet to move.
type Backlog struct {
	Moving  int
	Overdue int // of those
}

// Backlogs returns the backlog of every scope.
func (b *Book) Backlogs(now Instant) map[Scope]*Backlog {
	backlogs := make(map[Scope]*Backlog, len(b.scopes))
	for id := range b.scopes {
		backlogs[id] = &Backlog{}
	}
	for host := range b.moving {
		backlogs[host.Scope].Moving++
		if move, _ := b.MoveOf(now, host); move.Reason == Overdue {
			backlogs[host.Scope].Overdue++
		}
	}
	return backlogs
}
