package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

const (
	// handoverPoll is how often the roles are read.
	handoverPoll = 100 * time.Millisecond
	// handoverPatience is how long to wait for the other gateway. It outlasts the agent's own attempt.
	handoverPatience = 10 * time.Second
)

func newHandoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "handover",
		Short: "Have the active of a pair give its role to the standby",
		Long:  "Handover returns once the other gateway is active. It exits 1 if that could not serve all that this one does.",
		Args:  cobra.NoArgs,
	}
	c := newClient(cmd, askTimeout)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return c.run(cmd, func(ctx context.Context) error {
			before, err := c.GetStatus(ctx, &pb.GetStatusRequest{})
			if err == nil {
				_, err = c.Handover(ctx, &pb.HandoverRequest{})
			}
			if err != nil {
				return c.friendlyError(err)
			}
			if !c.awaitOtherActive(ctx, before.GetPair()) {
				return errors.New(`the other gateway has not taken over; see "gwagent status" on both`)
			}
			return outputOf(cmd).print("the other gateway is active\n")
		})
	}
	return cmd
}

// awaitOtherActive ignores errors: a connection to a floating address is reset, and the next one reaches the other gateway.
func (c *client) awaitOtherActive(ctx context.Context, before *pb.PairStatus) bool {
	ctx, cancel := context.WithTimeout(ctx, handoverPatience)
	defer cancel()
	for await(ctx, time.After(handoverPoll)) {
		s, _ := c.GetStatus(ctx, &pb.GetStatusRequest{})
		now := s.GetPair()
		isOther := now.GetPeer() != before.GetPeer()
		if isOther && now.GetRole() == pb.Role_ROLE_ACTIVE || !isOther && now.GetPeerRole() == pb.Role_ROLE_ACTIVE {
			return true
		}
	}
	return false
}
