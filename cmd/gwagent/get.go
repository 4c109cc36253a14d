package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gwagent/gwagent/internal/cli/render"
	"github.com/gwagent/gwagent/internal/cli/specfile"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newGetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get",
		Short: "Print the spec as it was sent, in a form that apply takes",
		Args:  cobra.NoArgs,
	}
	c := newClient(cmd, askTimeout)
	asJSON := cmd.Flags().Bool("json", false, "print JSON instead of YAML")
	generation := c.addGenerationFlag(cmd, "print generation `n` of the history")
	pins := cmd.Flags().Bool("pins", false, "write each address that the agent has pinned into its reservation")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return c.run(cmd, func(ctx context.Context) error {
			// The first release would ignore these two options. It has no ListRevisions, which is how to tell.
			if *generation != 0 || *pins {
				if _, err := c.ListRevisions(ctx, &pb.ListRevisionsRequest{Path: "uplink"}); status.Code(err) == codes.Unimplemented {
					return c.friendlyError(err)
				}
			}
			stored, err := c.GetSpec(ctx, &pb.GetSpecRequest{Generation: *generation, WithPins: *pins})
			switch {
			case err != nil:
				return c.friendlyError(err)
			case stored.GetSpec() == nil:
				return errors.New(`the agent has no spec yet: send one with "gwagent apply -f FILE"`)
			case *asJSON:
				return outputOf(cmd).printJSON(render.JSON{Sparse: true}, stored.GetSpec())
			default:
				return printYAML(outputOf(cmd), stored.GetSpec())
			}
		})
	}
	return cmd
}

func printYAML(out *output, s *pb.Spec) error {
	yaml, err := specfile.YAML(s)
	if err != nil {
		return err
	}
	if out.terminal != nil { // anywhere else, the text must read back exactly
		return out.print(render.Lines(string(yaml)))
	}
	return out.print(string(yaml))
}
