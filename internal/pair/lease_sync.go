package pair

import (
	"context"
	"time"

	"github.com/gwagent/gwagent/internal/boltfile"
	wire "github.com/gwagent/gwagent/proto/gwagent/pair/v1"
)

// leasePause gathers the changes of a busy network.
const leasePause = 10 * time.Millisecond

// LeasesChanged never waits.
func (m *Member) LeasesChanged() {
	select {
	case m.leasesChanged <- struct{}{}:
	default:
	}
}

// mayShareLeases waits for the spec, so that the standby's leases from before it are judged by the right one.
func (s situation) mayShareLeases() bool {
	return s.phase == active && s.isReachable && !s.peer.isActive && s.unfitSpec == nil && s.peer.lineage.Equal(s.lineage)
}

func (m *Member) sendLeases(ctx context.Context) {
	for {
		s, ok := m.await(ctx, situation.mayShareLeases)
		if !ok {
			return
		}
		var err error
		if to := m.connection(); to != nil {
			err = m.shareLeases(to, s)
		}
		m.Leases.Unshare()
		m.update(func(s *situation) {
			s.sharesLeases = false
			s.leasesBehind = 0
		})
		if err != nil {
			pause(ctx, redialPause)
		}
	}
}

// shareLeases merges the standby's leases, sends it the result, and then each change, until the link or either role ends.
func (m *Member) shareLeases(to *link, began situation) error {
	client := wire.NewPairServiceClient(to)
	put := func(records []boltfile.Record, whole bool) error {
		stream, err := client.PutLeases(to.ctx)
		if err != nil {
			return err
		}
		_, err = sendAll(stream, records, func(part []*wire.Record) *wire.PutLeasesRequest {
			return &wire.PutLeasesRequest{Records: part, Whole: whole}
		})
		return err
	}
	if err := m.mergeLeases(to); err != nil {
		return err
	}
	if err := put(m.Leases.Share(), true); err != nil {
		return err
	}

	goesOn := func(s situation) bool {
		return s.session == began.session && s.peer.session == began.peer.session && to.ctx.Err() == nil
	}
	m.update(func(s *situation) { s.sharesLeases = goesOn(*s) })
	for {
		s, changed := m.look()
		if !goesOn(s) {
			return nil
		}
		select {
		case <-changed:
			continue
		case <-to.ctx.Done():
			return nil
		case <-m.leasesChanged:
		}
		changes := m.Leases.TakeChanges()
		m.update(func(s *situation) { s.leasesBehind = len(changes) })
		if err := put(changes, false); err != nil {
			return err
		}
		left := m.Leases.Unshared()
		m.update(func(s *situation) { s.leasesBehind = left })
		pause(to.ctx, leasePause)
	}
}

func (m *Member) mergeLeases(from *link) error {
	stream, err := wire.NewPairServiceClient(from).GetLeases(from.ctx, &wire.GetLeasesRequest{})
	if err != nil {
		return err
	}
	theirs, _, err := receiveAll(stream.Recv)
	if err != nil {
		return err
	}
	return m.Leases.Merge(theirs)
}
