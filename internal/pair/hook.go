package pair

import (
	"context"
	"time"
)

const (
	hookPatience = time.Minute
	hookPause    = 2 * time.Second
)

func (s situation) roleName() string {
	if s.phase == standby || s.phase == promoting {
		return "standby"
	}
	return "active"
}

// runHook tells the operator's program of the first role and of each change, one at a time. After a failure it tries again.
func (m *Member) runHook(ctx context.Context) {
	told := ""
	for m.OnRole != "" {
		s, ok := m.await(ctx, func(s situation) bool { return s.roleName() != told })
		if !ok {
			return
		}
		role := s.roleName()
		patient, cancel := context.WithTimeout(ctx, hookPatience)
		err := m.execute(patient, m.OnRole, role)
		cancel()
		if err == nil {
			told = role
			continue
		}
		if ctx.Err() != nil {
			return
		}
		told = ""
		m.noteFailure(hook, err)
		m.awaitWithin(ctx, hookPause, func(s situation) bool { return s.roleName() != role })
	}
}
