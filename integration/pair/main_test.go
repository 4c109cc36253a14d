// Package pair tests two gateways with real keepalived and conntrackd.
package pair

import (
	"testing"

	. "github.com/gwagent/gwagent/internal/lab/harness"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func TestMain(m *testing.M) { Main(m, PairPrograms) }

const (
	isActive  = pb.Role_ROLE_ACTIVE
	isStandby = pb.Role_ROLE_STANDBY
)

// room bounds how many pairs run at once. An agent that is kept from the CPU for long is rightly taken for dead.
var room = make(chan struct{}, 6)

func newPair(t *testing.T) *Pair {
	t.Helper()
	t.Parallel()
	room <- struct{}{}
	t.Cleanup(func() { <-room })
	return NewPair(t)
}
