package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newConfirmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "confirm [N]",
		Short: "Keep the change that was made with --confirm-within",
		Long:  "Confirm keeps generation N, by default the one that awaits it. It exits 1 if that has been undone.",
		Args:  cobra.MaximumNArgs(1),
	}
	c := newClient(cmd, askTimeout)
	cmd.ValidArgsFunction = c.completing(generations)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		generation, err := generationIn(args)
		if err != nil {
			return err
		}
		return c.run(cmd, func(ctx context.Context) error {
			if generation == 0 {
				generation, err = c.unconfirmedWrite(ctx)
				if err != nil {
					return err
				}
			}
			if _, err := c.Confirm(ctx, &pb.ConfirmRequest{Generation: generation}); err != nil {
				return c.friendlyError(err)
			}
			return outputOf(cmd).print(fmt.Sprintf("generation %d stays\n", generation))
		})
	}
	return cmd
}

// unconfirmedWrite returns the generation that awaits a confirmation. If that has just been undone, it
// returns it all the same, so that the agent answers that the confirmation is too late.
func (c *client) unconfirmedWrite(ctx context.Context) (uint64, error) {
	latest, err := c.latestRevision(ctx)
	switch {
	case err != nil:
		return 0, c.friendlyError(err)
	case latest.GetUndidUnconfirmed():
		return latest.GetGeneration() - 1, nil
	case latest.GetAwaitsConfirmation():
		return latest.GetGeneration(), nil
	default:
		return 0, errors.New(`no write awaits a confirmation; "gwagent history" shows whether yours was undone`)
	}
}
