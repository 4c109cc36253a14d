package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gwagent/gwagent/internal/cli/render"
	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

func newHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "history [RESOURCE]",
		Short:   "List the last 100 generations, or those that changed a resource",
		Example: "  gwagent history 'firewall_rules[ssh]'\n  gwagent history forwards",
		Args:    cobra.MaximumNArgs(1),
	}
	c := newClient(cmd, askTimeout)
	asJSON := cmd.Flags().Bool("json", false, "print the API's response")
	changes := cmd.Flags().Bool("changes", false, "show the first 100 changes of each, as for a resource")
	cmd.ValidArgsFunction = c.completing(resourcePaths)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := &pb.ListRevisionsRequest{}
		if len(args) == 1 {
			request.Path = args[0]
		}
		return c.run(cmd, func(ctx context.Context) error {
			history, err := c.ListRevisions(ctx, request)
			out := outputOf(cmd)
			switch {
			case err != nil:
				return c.friendlyError(err)
			case *asJSON:
				return out.printJSON(render.JSON{}, history)
			case *changes || len(args) == 1:
				return out.print(out.view().HistoryInFull(history.GetRevisions()))
			default:
				return out.print(out.view().History(history.GetRevisions()))
			}
		})
	}
	return cmd
}
