package agent

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// Watch sends the status, and then each change of it, until send fails or ctx
// ends. Changes that come while send blocks collapse into the latest.
func (a *Agent) Watch(ctx context.Context, send func(*pb.Status) error) error {
	var last *pb.Status
	for {
		changed, started := a.changed.wait(), time.Now()
		status := a.Status()
		differs := last == nil || !sameButForCounters(last, status)
		// On a large gateway, a watcher takes no more than a fifth of a core.
		rested := time.After(max(minRest, 4*time.Since(started)))
		if differs {
			if err := send(status); err != nil {
				return err
			}
			last = status
		}
		for changed != nil || rested != nil {
			select {
			case <-changed:
				changed = nil
			case <-rested:
				rested = nil
			case <-ctx.Done():
				return ctx.Err()
			case <-a.stopped:
				return ErrStopped
			}
		}
	}
}

func sameButForCounters(a, b *pb.Status) bool {
	bare := func(s *pb.Status) *pb.Status {
		s = proto.CloneOf(s)
		s.Activity, s.Drops, s.Conntrack = &pb.Activity{DriftRepairs: s.Activity.DriftRepairs}, nil, nil
		for _, n := range s.Networks {
			n.Draining, n.OverLimit = nil, nil
		}
		for _, f := range s.Forwards {
			f.Connections = 0
		}
		for _, r := range s.FirewallRules {
			r.Hits = 0
		}
		return s
	}
	return proto.Equal(bare(a), bare(b))
}
