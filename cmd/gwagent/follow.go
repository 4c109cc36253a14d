package main

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/apiclient"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// A statusEvent is a status from the agent, or the error that ended a watch.
type statusEvent struct {
	status *pb.Status
	err    error
}

// follow watches the status until ctx ends, and connects again after each error.
func (c *client) follow(ctx context.Context) <-chan statusEvent {
	events := make(chan statusEvent)
	send := func(event statusEvent) {
		select {
		case events <- event:
		case <-ctx.Done():
		}
	}
	go func() {
		for ctx.Err() == nil {
			err := c.watchOnce(ctx, func(s *pb.Status) { send(statusEvent{status: s}) })
			code := status.Code(err)
			switch {
			case ctx.Err() != nil || code == codes.DeadlineExceeded: // the caller sees ctx end
			case errors.Is(err, io.EOF) || code == codes.Canceled:
				send(statusEvent{err: c.unreachable("it ended the watch")})
			default:
				send(statusEvent{err: c.friendlyError(err)})
			}
			await(ctx, time.After(apiclient.RetryPause))
		}
	}()
	return events
}

func (c *client) watchOnce(ctx context.Context, each func(*pb.Status)) error {
	stream, err := c.WatchStatus(ctx, &pb.WatchStatusRequest{})
	if err != nil {
		return err
	}
	for {
		s, err := stream.Recv()
		if err != nil {
			return err
		}
		each(s)
	}
}
