package gateway

import (
	"context"
	"fmt"
	"time"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// refreshPatience is short, so that a plan can go on to replace a VM that has died.
const refreshPatience = 30 * time.Second

// Snapshot returns the gateway as this run first saw it, so that a refresh costs the same few calls for any number of resources.
func (c *Client) Snapshot(ctx context.Context) (*Snapshot, error) {
	c.first.Do(func() { c.snapshot, c.unread = c.fetch(ctx, min(c.timeout, refreshPatience)) })
	return c.snapshot, c.unread
}

// Fetch returns the gateway as it is now.
func (c *Client) Fetch(ctx context.Context) (*Snapshot, error) { return c.fetch(ctx, c.timeout) }

func (c *Client) fetch(ctx context.Context, patience time.Duration) (*Snapshot, error) {
	var stored, withPins *pb.GetSpecResponse
	err := c.call(ctx, patience, func(ctx context.Context, agent pb.GatewayServiceClient) error {
		_, err := c.statusOf(ctx, agent)
		if err != nil {
			return err
		}
		stored, err = agent.GetSpec(ctx, &pb.GetSpecRequest{})
		if err != nil || len(stored.GetSpec().GetReservations()) == 0 {
			return err
		}
		withPins, err = agent.GetSpec(ctx, &pb.GetSpecRequest{Generation: stored.GetGeneration(), WithPins: true})
		return err
	})
	if err != nil {
		return nil, err
	}
	return NewSnapshot(stored, withPins.GetSpec()), nil
}

func (c *Client) statusOf(ctx context.Context, agent pb.GatewayServiceClient) (*pb.Status, error) {
	status, err := agent.GetStatus(ctx, &pb.GetStatusRequest{})
	if err != nil {
		return nil, err
	}
	return status, c.checkRole(status)
}

// checkRole accepts a standby only if it is up to date, and there is no other agent to ask.
func (c *Client) checkRole(status *pb.Status) error {
	pair := status.GetPair()
	if pair.GetRole() == pb.Role_ROLE_STANDBY && (len(c.agents) > 1 || !pair.GetInSync()) {
		return errStandby
	}
	return nil
}

// Status returns the gateway's status.
func (c *Client) Status(ctx context.Context) (status *pb.Status, err error) {
	err = c.call(ctx, c.timeout, func(ctx context.Context, agent pb.GatewayServiceClient) (err error) {
		status, err = c.statusOf(ctx, agent)
		return err
	})
	return status, err
}

// Leases returns every page of the leases that match.
func (c *Client) Leases(ctx context.Context, filter *pb.ListLeasesRequest) (*pb.ListLeasesResponse, error) {
	const largestPage = 10000
	all := &pb.ListLeasesResponse{}
	filter.PageSize = largestPage
	err := c.call(ctx, c.timeout, func(ctx context.Context, agent pb.GatewayServiceClient) error {
		if _, err := c.statusOf(ctx, agent); err != nil {
			return err
		}
		for {
			page, err := agent.ListLeases(ctx, filter)
			if err != nil {
				return err
			}
			all.Leases = append(all.Leases, page.GetLeases()...)
			filter.PageToken = page.GetNextPageToken()
			if filter.GetPageToken() == "" {
				return nil
			}
		}
	})
	return all, err
}

// Await asks for the status until it satisfies holds, for at most the timeout.
func (c *Client) Await(ctx context.Context, holds func(*pb.Status) bool) error {
	const interval = 500 * time.Millisecond
	timeUp := time.After(c.timeout)
	for {
		status, err := c.Status(ctx)
		if err != nil || holds(status) {
			return err
		}
		select {
		case <-time.After(interval):
		case <-timeUp:
			return fmt.Errorf("gave up after %s", c.timeout)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
