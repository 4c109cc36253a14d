package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/cli/render"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newRollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback [N]",
		Short: "Go back to generation N, or to the one before the last",
		Long:  `Rollback makes an earlier spec, with its pins, the next generation. "gwagent diff --generation N" shows what that would change.`,
		Args:  cobra.MaximumNArgs(1),
	}
	w := newWriter(cmd)
	cmd.ValidArgsFunction = w.completing(generations)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		generation, err := generationIn(args)
		if err != nil {
			return err
		}
		return w.write(cmd, `see "gwagent history"`, func(ctx context.Context) (render.Write, error) {
			request := &pb.RollbackRequest{
				Generation: generation, StoreId: w.storeID, ExpectedGeneration: w.expectedGeneration(cmd), Comment: w.comment, ConfirmWithin: w.confirmation(),
			}
			if generation == 0 {
				latest, err := w.latestRevision(ctx)
				current := latest.GetGeneration()
				switch {
				case err != nil:
					return nil, err
				case current < 2:
					return nil, status.Error(codes.NotFound, "there is no earlier generation")
				case latest.GetUndidUnconfirmed():
					return nil, status.Errorf(codes.Aborted, "generation %d has been undone already; to bring it back, give its number", current-1)
				}
				request.Generation = current - 1
				request.ExpectedGeneration = cmp.Or(request.ExpectedGeneration, &current)
			}
			return w.Rollback(ctx, request)
		})
	}
	return cmd
}

// generationIn returns 0 if there is no argument.
func generationIn(args []string) (uint64, error) {
	if len(args) == 0 {
		return 0, nil
	}
	generation, err := strconv.ParseUint(args[0], 10, 64)
	if err != nil || generation == 0 {
		return 0, fmt.Errorf(`%q is not a generation; "gwagent history" lists them`, args[0])
	}
	return generation, nil
}

// latestRevision returns nil before the first spec.
func (c *client) latestRevision(ctx context.Context) (*pb.Revision, error) {
	history, err := c.ListRevisions(ctx, &pb.ListRevisionsRequest{})
	if len(history.GetRevisions()) == 0 {
		return nil, err
	}
	return history.GetRevisions()[0], nil
}
