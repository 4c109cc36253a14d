package pair

import (
	"context"
	"time"
)

const (
	hookPatience       = time.Minute
	hookPatienceAtStop = 10 * time.Second
	hookPause          = 2 * time.Second
)

func (s situation) roleName() string {
	if s.phase == standby || s.phase == promoting {
		return "standby"
	}
	return "active"
}

// hookNews is what the operator's program is to hear of. On the active it runs again after a
// split brain, since the loser's hook may have had the cloud route the addresses to the loser.
type hookNews struct {
	role           string
	splitBrainsWon int
}

func (s situation) hookNews() hookNews {
	if s.roleName() == "standby" {
		return hookNews{role: "standby"}
	}
	return hookNews{"active", s.splitBrainsWon}
}

func (s situation) isHookDue() bool { return s.hookNews() != s.hookHasHeard }

// runHook runs the operator's program for the first role and for each change, one at a time. After a failure it tries again.
func (m *Member) runHook(ctx context.Context) {
	for m.OnRole != "" {
		s, ok := m.await(ctx, situation.isHookDue)
		if !ok {
			return
		}
		news := s.hookNews()
		m.update(func(s *situation) { s.hookHasHeard = hookNews{} })
		patient, cancel := context.WithTimeout(ctx, hookPatience)
		err := m.execute(patient, m.OnRole, news.role)
		cancel()
		if err == nil {
			m.update(func(s *situation) { s.hookHasHeard = news })
			continue
		}
		if ctx.Err() != nil {
			return
		}
		m.noteFailure(hook, err)
		m.awaitWithin(ctx, hookPause, func(s situation) bool { return s.hookNews() != news })
	}
}

// finishHook lets the program hear of the last change before the agent stops.
func (m *Member) finishHook(ctx context.Context) {
	m.awaitWithin(ctx, hookPatienceAtStop, func(s situation) bool { return m.OnRole == "" || !s.isHookDue() })
}
