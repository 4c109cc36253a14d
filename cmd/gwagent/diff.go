package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// errWouldChange makes the program exit 2, and print nothing more.
var errWouldChange = errors.New("the spec would change")

func newDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff [-f] FILE | --generation N",
		Short: "Show what apply or rollback would change, and what would follow",
	}
	c := newClient(cmd, askTimeout)
	generation := c.addGenerationFlag(cmd, "show what a rollback to generation `n` would change")
	file := addFileFlag(cmd, "generation")
	exitCode := cmd.Flags().Bool("exit-code", false, "exit 2 if anything would change")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		validate := func(ctx context.Context) (render.Write, error) {
			return c.Rollback(ctx, &pb.RollbackRequest{Generation: *generation, ValidateOnly: true})
		}
		if !cmd.Flags().Changed("generation") {
			wanted, err := file.read(cmd)
			if err != nil {
				return err
			}
			validate = func(ctx context.Context) (render.Write, error) {
				return c.Apply(ctx, &pb.ApplyRequest{Spec: wanted, ValidateOnly: true})
			}
		}
		return c.run(cmd, func(ctx context.Context) error {
			plan, err := validate(ctx)
			if err != nil {
				return c.friendlyError(err)
			}
			out := outputOf(cmd)
			if err := out.print(out.view().Plan(plan)); err != nil {
				return err
			}
			if *exitCode && len(plan.GetChanges())+len(plan.GetEffects()) > 0 {
				return errWouldChange
			}
			return nil
		})
	}
	return cmd
}
