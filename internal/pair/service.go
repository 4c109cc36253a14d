package pair

import (
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/gwagent/gwagent/internal/store"
	wire "github.com/gwagent/gwagent/proto/gwagent/pair/v1"
)

// service answers the peer. Whoever serves it must admit nobody else.
type service struct {
	wire.UnimplementedPairServiceServer
	m *Member
}

// Service returns the gRPC service that the peer calls.
func (m *Member) Service() wire.PairServiceServer { return service{m: m} }

func (s service) Watch(_ *wire.WatchRequest, stream grpc.ServerStreamingServer[wire.WatchResponse]) error {
	tick := time.NewTicker(reportInterval)
	defer tick.Stop()
	var sent *wire.WatchResponse
	for {
		now, changed := s.m.look()
		if next := now.encodeReport(); sent == nil || isNews(next, sent) {
			if err := stream.Send(next); err != nil {
				return err
			}
			sent = next
		}
		select {
		case <-changed:
		case <-tick.C:
			sent = nil
		case <-s.m.stopped:
			return nil
		case <-stream.Context().Done():
			return nil
		}
	}
}

// isNews leaves what changes all the time to the next regular report.
func isNews(next, sent *wire.WatchResponse) bool {
	settled := proto.CloneOf(next)
	settled.LeasesBehind = sent.GetLeasesBehind()
	if next.GetConfirmWithin() != nil && sent.GetConfirmWithin() != nil {
		settled.ConfirmWithin = sent.GetConfirmWithin()
	}
	return !proto.Equal(settled, sent)
}

func (s service) PutSpec(stream grpc.ClientStreamingServer[wire.PutSpecRequest, wire.PutSpecResponse]) error {
	records, last, err := receiveAll(stream.Recv)
	if err != nil {
		return err
	}
	var base *store.Lineage
	if last.GetBase() != nil {
		base = new(decodeLineage(last.GetBase()))
	}
	if last.GetFormat() == store.Format {
		err = s.m.Gateway.Receive(stream.Context(), base, records)
	} else {
		err = fmt.Errorf("cannot read a spec of format %d", last.GetFormat())
	}
	if err != nil && stream.Context().Err() == nil {
		s.m.update(func(s *situation) { s.refusal = fmt.Sprintf("%.500s", err) })
	}
	if err != nil {
		return err
	}
	now, _ := s.m.look()
	return stream.SendAndClose(&wire.PutSpecResponse{Lineage: encodeLineage(now.lineage)})
}

func (s service) GetLeases(_ *wire.GetLeasesRequest, stream grpc.ServerStreamingServer[wire.GetLeasesResponse]) error {
	for _, part := range inParts(s.m.Leases.Export()) {
		if err := stream.Send(&wire.GetLeasesResponse{Records: part}); err != nil {
			return err
		}
	}
	return nil
}

func (s service) PutLeases(stream grpc.ClientStreamingServer[wire.PutLeasesRequest, wire.PutLeasesResponse]) error {
	records, last, err := receiveAll(stream.Recv)
	if err != nil {
		return err
	}
	if err := s.m.Leases.Mirror(records, last.GetWhole()); err != nil {
		return err
	}
	if last.GetWhole() { // the active has found this standby, which may have missed flows too
		s.m.tellConntrackd(stream.Context(), askForFlows)
	}
	return stream.SendAndClose(&wire.PutLeasesResponse{})
}
