package pair

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	wire "github.com/gwagent/gwagent/proto/gwagent/pair/v1"
)

const (
	reportInterval = 100 * time.Millisecond
	// maxSilence ends a connection. A new one is tried at once, since TCP would back off for ever longer.
	maxSilence  = 2 * time.Second
	redialPause = 200 * time.Millisecond
	// maxReply is what a call that is passed on may return.
	maxReply = 256 << 20
)

var errSilent = errors.New("it does not answer")

// watchPeer keeps a connection to the peer, and takes its reports.
func (m *Member) watchPeer(ctx context.Context) {
	for {
		err := m.listen(ctx)
		if ctx.Err() != nil {
			return
		}
		m.update(func(s *situation) {
			m.link = nil
			m.steps = nil
			s.isReachable = false
			s.sharesLeases = false
			s.peerTrouble = status.Convert(err).Message()
		})
		pause(ctx, redialPause)
	}
}

func (m *Member) listen(ctx context.Context) error {
	config, err := m.TLS()
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient("passthrough:///"+netip.AddrPortFrom(m.Peers[0], m.APIPort).String(),
		grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)), grpc.WithMaxHeaderListSize(maxReply))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	silence := time.AfterFunc(maxSilence, func() { hangUp(errSilent) })
	defer silence.Stop()

	connected := &link{conn, ctx}
	reports, err := wire.NewPairServiceClient(conn).Watch(ctx, &wire.WatchRequest{})
	for err == nil {
		var next *wire.WatchResponse
		next, err = reports.Recv()
		if err == nil {
			silence.Reset(maxSilence)
			heard := decodeReport(next, time.Now())
			m.Leases.SetPeer(heard.macs)
			m.update(func(s *situation) {
				m.link = connected
				s.hear(heard)
			})
		}
	}
	if errors.Is(context.Cause(ctx), errSilent) {
		return errSilent
	}
	return err
}

// hear takes a report.
func (s *situation) hear(r report) {
	isNew := !s.isReachable || r.session != s.peer.session
	if isNew {
		s.sharesLeases = false
		s.announcements++ // it may have been active meanwhile
	}
	if s.phase == active && s.isReachable && s.peer.isActive && !r.isActive {
		s.splitBrainsWon++
	}
	if !isNew && s.peer.lineage.Supersedes(r.lineage) { // the reply to a PutSpec has overtaken it
		r.lineage = s.peer.lineage
	}
	s.peer = r
	s.heard = s.time
	s.isReachable = true
	s.takeDeadline()
}

// takeDeadline has an unconfirmed write keep the time that the active has left for it.
func (s *situation) takeDeadline() {
	if s.confirmBy.IsZero() && s.lineage.Unconfirmed && s.peer.lineage.Equal(s.lineage) {
		s.confirmBy = s.peer.confirmBy
	}
}

// connection returns the link to the peer, or nil.
func (m *Member) connection() *link {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.link
}
