package main

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const retryPause = 100 * time.Millisecond

// news is a status, or why there is none.
type news struct {
	status *pb.Status
	err    error
}

// passing reports whether the error may go away by itself, as when the agent restarts.
func passing(err error) bool {
	e, ok := errors.AsType[*unreachableError](err)
	return ok && !e.lasting
}

// follow watches the status until ctx ends, and connects again after each error.
func (c *client) follow(ctx context.Context) <-chan news {
	feed := make(chan news)
	send := func(n news) {
		select {
		case feed <- n:
		case <-ctx.Done():
		}
	}
	go func() {
		for ctx.Err() == nil {
			err := c.watchOnce(ctx, func(s *pb.Status) { send(news{status: s}) })
			switch code := status.Code(err); {
			case ctx.Err() != nil || code == codes.DeadlineExceeded: // the caller sees ctx end
			case errors.Is(err, io.EOF) || code == codes.Canceled:
				send(news{err: c.unreachable("it ended the watch")})
			default:
				send(news{err: c.explain(err)})
			}
			select {
			case <-time.After(retryPause):
			case <-ctx.Done():
			}
		}
	}()
	return feed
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
